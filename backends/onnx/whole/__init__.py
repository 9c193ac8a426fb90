"""Compound primitives that are taken whole, where ONNX gives their values in fewer steps."""

from . import distance, elementwise, layers, layout, rows  # noqa: F401
