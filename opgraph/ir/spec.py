"""A tensor without its data: shape, dtype and layout."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from opgraph.ir import dims
from opgraph.ir.dims import Dim, Shape, as_dim, format_shape
from opgraph.ir.dtypes import DType, as_dtype, int4
from opgraph.ir.errors import GraphError
from opgraph.ir.limits import MAX_ELEMENTS, MAX_RANK, MAX_SPEC_LENGTH

# How a device arranges a tensor's storage. Shapes, strides and values stay those of ND.
ND, FRACTAL_NZ = FORMATS = "ND", "FRACTAL_NZ"


def row_major(shape: Shape) -> Shape:
    strides: list[Dim] = []
    step: Dim = 1
    for size in reversed(shape):
        strides.append(step)
        step = step * (size or 1)
    return tuple(reversed(strides))


@lru_cache(maxsize=4096, typed=True)  # the nodes of a graph have few distinct shapes
def _dense_layout(*sizes: Dim | str) -> tuple[Shape, Shape, Dim]:
    """The checked shape, its row-major strides and its number of elements."""
    shape = tuple(map(as_dim, sizes))
    if len(shape) > MAX_RANK:
        raise GraphError(f"rank {len(shape)} is above the limit of {MAX_RANK:,}")
    numbers = [size for size in shape if isinstance(size, int) and size]
    if math.prod(numbers) > MAX_ELEMENTS or min(numbers, default=0) < 0:
        raise GraphError(f"shape {format_shape(shape)} has a negative or impossible size")
    return shape, row_major(shape), dims.product(shape)


@dataclass(init=False, unsafe_hash=True, slots=True)
class TensorSpec:
    """A tensor's type and layout, counted in elements. Never change a spec: nodes share them.

    Without `storage`, the storage ends with the view's last element.
    """

    shape: Shape
    dtype: DType
    strides: Shape
    offset: Dim
    storage: Dim
    format: str

    def __init__(
        self,
        shape: Iterable[Dim | str],
        dtype: object,
        strides: Iterable[Dim | str] | None = None,
        offset: Dim | str = 0,
        storage: Dim | str | None = None,
        format: str = ND,
    ) -> None:
        try:
            self.shape, self.strides, size = _dense_layout(*shape)
        except TypeError:
            raise GraphError(f"{shape!r} is not a shape") from None
        self.dtype = dtype if type(dtype) is DType else as_dtype(dtype)
        self.offset = offset if type(offset) is int else as_dim(offset)
        if format not in FORMATS:
            raise GraphError(f"format {format} is not modelled; expected {' or '.join(FORMATS)}")
        self.format = format
        if strides is not None:
            self.strides = tuple(map(as_dim, strides))
        if len(self.strides) != len(self.shape):
            raise GraphError(
                f"shape {format_shape(self.shape)} and strides {format_shape(self.strides)}"
                " differ in length"
            )
        if storage is not None:
            self.storage = as_dim(storage)
        else:
            self.storage = self.offset + size if strides is None else self.bounds[1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def nbytes(self) -> Dim:
        """On a device, where two int4 share a byte."""
        return (self.size + 1) // 2 if self.dtype is int4 else self.size * self.dtype.itemsize

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def is_contiguous(self) -> bool:
        """CANN's meaning: row-major once size-1 dimensions are ignored, at any offset."""
        dense = _dense_layout(*self.shape)[1]
        if self.strides == dense or self.is_empty:
            return True
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
        )

    @property
    def bounds(self) -> tuple[Dim, Dim]:
        """The lowest storage index that the view touches, and one past the highest."""
        low = high = self.offset
        if self.is_empty:
            return low, high
        for size, stride in zip(self.shape, self.strides, strict=True):
            if isinstance(stride, int) and stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high + 1

    @property
    def names(self) -> set[str]:
        return dims.names_in(self.shape)

    def dense(self, dtype: DType | None = None) -> TensorSpec:
        """The same shape in a buffer of its own."""
        return _dense_spec(self.shape, dtype or self.dtype)

    def at(self, sizes: Mapping[str, int]) -> TensorSpec:
        """This spec with its named dimensions given sizes."""
        fields = (self.shape, self.dtype, self.strides, self.offset, self.storage)
        shape, dtype, strides, offset, storage = dims.substitute(fields, sizes)
        return TensorSpec(shape, dtype, strides, offset, storage, self.format)

    def __str__(self) -> str:
        layout = []
        if self.strides != row_major(self.shape):
            layout.append(f"strides={format_shape(self.strides)}")
        if self.offset != 0:
            layout.append(f"offset={self.offset}")
        if self.storage != self.bounds[1]:
            layout.append(f"storage={self.storage}")
        if self.format != ND:
            layout.append(f"format={self.format}")
        suffix = f"{{{','.join(layout)}}}" if layout else ""
        return f"{self.dtype}{format_shape(self.shape)}{suffix}"

    def __repr__(self) -> str:
        return f"spec({str(self)!r})"


@lru_cache(maxsize=4096)
def _dense_spec(shape: Shape, dtype: DType) -> TensorSpec:
    return TensorSpec(shape, dtype)


_SPEC = re.compile(r"\s*([\w.]+)\s*(\[[^\]]*\])\s*(?:\{(.*)\}\s*)?", re.DOTALL)
_FORM = "expected a form such as float16[2,3] or float32[4,3]{strides=[6,2],offset=1,storage=24}"


def looks_like_spec(text: str) -> bool:
    return _SPEC.fullmatch(text) is not None


def refuse_thousands_separators(text: str) -> None:
    """Python reads 50,000 as the two numbers 50 and 0."""
    if found := re.search(r"\d+,0\d\d\b", text):
        raise GraphError(f"write {found[0]} without a thousands separator")


def parse_spec(text: str) -> TensorSpec:
    """Read what `str(spec)` writes."""
    if len(text) > MAX_SPEC_LENGTH:
        raise GraphError(f"a spec is longer than the limit of {MAX_SPEC_LENGTH:,} characters")
    found = _SPEC.fullmatch(text)
    try:
        refuse_thousands_separators(text)
        tree = ast.parse(f"f({found[2]}, {found[3] or ''})", mode="eval").body if found else None
        if found and isinstance(tree, ast.Call) and len(tree.args) == 1:
            layout = {str(item.arg).lower(): _read_field(item) for item in tree.keywords}
            if len(layout) < len(tree.keywords):
                raise GraphError("a field is given twice")
            return TensorSpec(_read_dims(tree.args[0]), found[1], **layout)
    except GraphError as error:
        raise GraphError(f"bad spec {text!r}: {error}") from None
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        pass
    raise GraphError(f"bad spec {text!r}: {_FORM}")


def _read_field(field: ast.keyword) -> Any:
    is_format = str(field.arg).lower() == "format"
    return ast.unparse(field.value).upper() if is_format else _read_dims(field.value)


def _read_dims(tree: ast.expr) -> Any:
    if isinstance(tree, ast.List | ast.Tuple):
        return [dims.read_dim(member) for member in tree.elts]
    return dims.read_dim(tree)
