"""The values of a model during import, and the aclnn calls that are recorded on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opgraph.ir import Dim, DType, Expr, Shape, TensorSpec, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.cached import cached_property
from opgraph.ir.conditions import REQUIRED
from opgraph.ir.errors import Unsupported
from opgraph.ir.graph import Array
from opgraph.ir.limits import MAX_RANK
from opgraph.lowering.registry import find_api
from opgraph.lowering.tracing.tape import Handle
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer, undone_on_error

# What stands in for a dtype that an API lacks: the first of these that holds all of its values.
_WIDER = {
    dt.bool_: (dt.uint8, dt.int32, dt.int64),
    **dict.fromkeys((dt.int8, dt.uint8, dt.int16, dt.uint16), (dt.int32, dt.int64)),
    **dict.fromkeys((dt.int32, dt.uint32), (dt.int64,)),
    **dict.fromkeys((dt.float16, dt.bfloat16, *dt.FLOAT8), (dt.float32,)),
    dt.int4: (dt.int8, dt.int32),
}
# Nothing holds uint64. These APIs give it the same bits as they give int64,
_IGNORE_SIGN = {
    *("Add", "Sub", "Mul", "ReduceSum", "ProdDim", "CumsumV2", "EqTensor", "BitwiseNot"),
    *("BitwiseAndTensor", "BitwiseOrTensor", "BitwiseXorTensor"),
    *("Cat", "Stack", "Gather", "GatherV2", "Index", "Flip"),
}
# and these only compare, so an offset that maps it onto int64 in order will do.
_ONLY_COMPARE = {"Maximum", "Minimum", "Amax", "Amin"}


@dataclass(frozen=True, eq=False)
class Known:
    """A tensor whose elements the import knows: numbers, or expressions of named sizes."""

    array: Array  # of Python objects, if any element is named
    dtype: DType
    name: str = ""

    @classmethod
    def of(cls, elements: Any, dtype: DType = dt.int64) -> Known:
        array = np.asarray(elements, object)
        return cls(array if dims.names_in(array.flat) else array.astype(dtype.numpy), dtype)

    @property
    def is_named(self) -> bool:
        return self.array.dtype == object

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.array.shape, self.dtype)

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)


Tensor: TypeAlias = Traced | Known


class Recorder:
    """A tracer that takes every dtype which ONNX's operators do, and known tensors."""

    def __init__(self) -> None:
        self.tracer = Tracer()
        # The operands of each Concat of vectors, since a shape may be known only in part.
        self.pieces: dict[Handle, Sequence[Tensor]] = {}
        # For floats such as N / 2, which rounding makes sizes again: the dividends and the divisor.
        self.quotients: dict[Handle, tuple[Array, Array]] = {}
        self._elements: dict[Handle, list[Dim | Traced]] = {}
        self._sizes: dict[Handle, Dim] = {}

    @contextmanager
    def attempt(self) -> Iterator[list[Dim]]:
        """One that fails leaves no calls and no conditions. It gives the margins that it notes."""
        try:
            with undone_on_error(self.tracer), REQUIRED.collected() as margins:
                yield margins
        except Exception:
            self._elements.clear()
            self._sizes.clear()
            raise
        for margin in margins:
            REQUIRED.note(margin)

    @cached_property
    def input_names(self) -> set[str]:
        """The named dimensions that do not come from data."""
        return {name for _, handle, _ in self.tracer.arguments for name in handle.spec.names}

    def has_name(self, name: str) -> bool:
        from_data = (size for size, _, _ in reversed(self.tracer.data_sizes))
        return name in self.input_names or dims.named(name) in from_data

    def call(self, api: str, *inputs: Any, out: Any = None) -> Any:
        """`api` may leave out `aclnn`. The result may have a wider dtype than an input."""
        if api in _ONLY_COMPARE and inputs[0].spec.dtype is dt.uint64:
            offset = dt.int64.min
            moved = [x.to(dt.int64) + offset if isinstance(x, Traced) else x for x in inputs]
            return (self.call(api, *moved) + offset).to(dt.uint64)
        found = find_api(api)
        pairs = zip(found.inputs, inputs, strict=False)
        widened = [_widened(given, item.dtypes or dt.ALL, api) for item, given in pairs]
        return self.tracer.call(found, found.arrange(widened, {}, out))

    def filled(self, number: Any, dtype: DType, shape: Sequence[Dim] = ()) -> Traced:
        if dtype in dt.QUANTIZED:
            return self.filled(number, dt.float32, shape).to(dtype)
        made: Traced = self.call(
            "InplaceFillScalar", self.tracer.empty(tuple(shape), dtype), number
        )
        return made

    def tensor(self, given: Tensor) -> Traced:
        """A lone number becomes a fill, which passes can see into; more become a weight."""
        if isinstance(given, Traced):
            return given
        if given.array.size == 1 and given.dtype in dt.ALL:
            return self.filled(given.array.item(), given.dtype, given.shape)
        if not given.is_named:
            return self.tracer.weight(given.array, given.name)
        elements = [self.filled(size, given.dtype, [1]) for size in given.array.flat]
        joined: Traced = self.call("Cat", elements)
        return joined.to(given.dtype).reshape(given.shape)

    def elements(self, given: Tensor) -> list[Dim | Traced]:
        """Of a shape or the like: sizes, and a 0-d int64 for each that the data decides."""
        if isinstance(given, Known):
            return [x if isinstance(x, Expr) else int(x) for x in given.array.flat]
        if given.handle in self.pieces:
            return [x for piece in self.pieces[given.handle] for x in self.elements(piece)]
        if given.handle not in self._elements:
            count = dims.fixed(given.size, "it is the length of a shape")
            if count > 2 * MAX_RANK:
                raise Unsupported(f"{count} sizes would be read from the data")
            vector = given.to(dt.int64).reshape(-1)
            self._elements[given.handle] = [vector[i, ...] for i in range(count)]
        return self._elements[given.handle]

    def size(self, element: Dim | Traced) -> Dim:
        """One that the data decides is a new named dimension, so a run refuses a negative one."""
        if not isinstance(element, Traced):
            return element
        if element.handle not in self._sizes:
            self._sizes[element.handle] = self.tracer.read_size(element)
        return self._sizes[element.handle]


def _widened(given: Any, accepted: dt.DTypes, api: str) -> Any:
    if isinstance(given, list):
        return [_widened(member, accepted, api) for member in given]
    if not isinstance(given, Traced) or (dtype := given.spec.dtype) in accepted:
        return given
    if dtype is dt.uint64 and api in _IGNORE_SIGN:
        return given.to(dt.int64)
    return given.to(next((wider for wider in _WIDER.get(dtype, ()) if wider in accepted), dtype))
