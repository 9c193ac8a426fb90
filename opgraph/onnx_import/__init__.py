"""The ONNX front end. Only the modules below this one import onnx, which is slow to load."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from opgraph.ir import Graph

if TYPE_CHECKING:
    import onnx


def from_onnx(model_or_path: onnx.ModelProto | str | Path, *examples: Any, **named: Any) -> Graph:
    """An ONNX model, or the file of one, as aclnn calls.

    The compiled graph takes the model's inputs in order, initializers aside, and returns its one
    output or a tuple of them. Arrays or specs for the inputs, in order or by name, replace the
    shapes that the model declares.
    """
    from opgraph.onnx_import import program, reading

    return program.Program(reading.read_model(model_or_path), examples, named).graph()
