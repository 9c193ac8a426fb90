"""The shapes that a model declares, as specs."""

from __future__ import annotations

import itertools
import keyword
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import onnx

from opgraph.ir import Dim, Expr, GraphError, OpgraphError, TensorSpec, dims
from opgraph.ir.errors import Unsupported
from opgraph.lowering.tracing import arrays
from opgraph.onnx_import.reading import dtype_of

Declared = list[int | str | None]  # a shape: sizes, the texts of named ones, and gaps


def declared_shape(declared: onnx.TypeProto) -> Declared | None:
    """None without a rank. Some exporters mark a free size with -1, `?` or `None`."""
    if not declared.tensor_type.HasField("shape"):
        return None
    sizes = [
        dim.dim_value if dim.HasField("dim_value") else str(dim.dim_param)
        for dim in declared.tensor_type.shape.dim
    ]
    return [None if size in ("", "?", "None", -1) else size for size in sizes]


def as_expression(text: str) -> Expr | None:
    """A name, or a size such as `2*N + 1`. None for other text."""
    with suppress(GraphError):
        if isinstance(size := dims.as_dim(text), Expr):
            return size
    return None


def input_specs(
    inputs: Sequence[onnx.ValueInfoProto], given: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, TensorSpec]:
    """By name, in the model's order. The examples replace what the model declares."""
    names = [item.name for item in inputs]
    examples = {**dict(zip(names, given, strict=False)), **named}
    if len(examples) < len(given) + len(named) or not examples.keys() <= set(names):
        raise OpgraphError(f"the model's inputs are ({', '.join(map(str, names))})")
    shapes = {item.name: declared_shape(item.type) for item in inputs}
    specs = {name: arrays.spec(example).dense() for name, example in examples.items()}
    sizes = _named_sizes(shapes, specs)
    taken = dims.names_in([*sizes.values(), *[n for spec in specs.values() for n in spec.shape]])
    for item in inputs:
        try:
            specs[item.name] = _spec(item, shapes[item.name], specs.get(item.name), sizes, taken)
        except OpgraphError as error:
            raise type(error)(f"the input {item.name!r}: {error}") from None
    return {name: specs[name] for name in names}


def _spec(
    item: onnx.ValueInfoProto,
    shape: Declared | None,
    given: TensorSpec | None,
    sizes: Mapping[str, Dim],
    taken: set[str],
) -> TensorSpec:
    if (kind := item.type.WhichOneof("value")) != "tensor_type":
        raise Unsupported(f"it has {kind or 'no type'}, and a graph takes only tensors")
    dtype = dtype_of(item.type.tensor_type.elem_type)
    if given:
        if given.dtype is not dtype or (shape is not None and len(shape) != given.ndim):
            rank = "" if shape is None else f" of rank {len(shape)}"
            raise OpgraphError(f"it is given as {given}; expected {dtype}{rank}")
        return given
    if shape is None:
        raise Unsupported(f"it has no declared rank; give its shape, as in {dtype}[N,3]")

    def size(axis: int, declared: int | str | None) -> Dim:
        if declared is None:
            return _new_name(f"{item.name}_{axis}", taken)
        return sizes[declared] if isinstance(declared, str) else declared

    return TensorSpec(itertools.starmap(size, enumerate(shape)), dtype)


def _named_sizes(
    shapes: Mapping[str, Declared | None], given: Mapping[str, TensorSpec]
) -> dict[str, Dim]:
    """The size for each text. One that is no expression, or that no input solves, is a new name."""
    sizes = {
        text: size
        for name, spec in given.items()
        for text, size in zip(shapes[name] or (), spec.shape, strict=False)
        if isinstance(text, str)
    }
    texts = [x for shape in shapes.values() for x in shape or () if isinstance(x, str)]
    free = {text: as_expression(text) for text in texts if text not in sizes}
    solved = dims.solutions(*filter(None, free.values()))
    values = {name: dims.named(name) for name, *_ in solved} | sizes
    taken = dims.names_in(values.values())
    for text, size in free.items():
        is_solved = size and all(name in values for name in size.names)
        sizes[text] = dims.substitute(size, values) if is_solved else _new_name(text, taken)
    return sizes


def _new_name(text: str, taken: set[str]) -> Dim:
    name = re.sub(r"[^A-Za-z0-9]+", "_", text)
    if not name.isidentifier() or keyword.iskeyword(name):
        name = f"size_{name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return dims.named(name)
