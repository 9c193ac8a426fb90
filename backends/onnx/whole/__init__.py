"""Compound primitives that are taken whole, where ONNX gives their values in fewer steps."""

from . import attention, distance, elementwise, layers, layout, resizing, rows  # noqa: F401
