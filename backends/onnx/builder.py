"""Builds ONNX nodes on typed tensors. It reuses equal nodes, and casts around missing kernels."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from onnx import defs, helper

from opgraph.ir import Dim, DType, Number, Origin, Shape, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.ir.graph import Array
from opgraph.l0.core.casts import cast_array

from .kernels import COMPARISONS, ORDERING, running_dtype
from .sizes import Sizes

_FIRST_OPSETS = {dt.float8_e4m3fn: 19, dt.float8_e5m2: 19, dt.int4: 21}


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


def _operator(name: str, reflected: bool = False) -> Callable[[OnnxValue, Operand], OnnxValue]:
    def apply(self: OnnxValue, other: Operand) -> OnnxValue:
        return self.builder.apply(name, *((other, self) if reflected else (self, other)))

    return apply


@dataclass(eq=False, repr=False)
class OnnxValue:
    """A value in the model. Each Python operator adds the plain ONNX operator of that meaning."""

    builder: Builder
    dtype: DType
    shape: Shape
    step: Step | None = None
    value: Array | None = None  # of a constant

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def number(self) -> Any:
        """The value of a constant of one element, or else None."""
        return self.value.item() if self.value is not None and self.value.size == 1 else None

    def source(self, operator: str) -> OnnxValue | None:
        """The first input of the step that made this tensor, if that step is an `operator`."""
        return self.step.inputs[0] if self.step and self.step.operator == operator else None

    def is_made_by(self, operator: str, *inputs: OnnxValue) -> bool:
        step = self.step
        return bool(step and step.operator == operator and tuple(step.inputs) == inputs)

    def apply(self, operator: str, *others: Operand, **keywords: Any) -> OnnxValue:
        return self.builder.apply(operator, self, *others, **keywords)

    def like(self, number: Number) -> OnnxValue:
        return self.builder.constant(self.dtype.convert(number), self.dtype)

    def to(self, dtype: DType) -> OnnxValue:
        """ONNX's Cast: integers wrap, and a float must lie in the range of an integer target."""
        if dtype is self.dtype:
            return self
        if self.value is not None:
            with np.errstate(all="ignore"):
                return self.builder.constant(cast_array(self.value, dtype=dtype), dtype)
        source = self.source("Cast")
        if source and source.dtype is dtype and dtype.is_half and self.dtype is dt.float32:
            return source
        for needed in {self.dtype, dtype} & dt.QUANTIZED:
            if self.builder.opset < _FIRST_OPSETS[needed]:
                raise Unsupported(f"ONNX has {needed} from opset {_FIRST_OPSETS[needed]}")
        attrs: dict[str, Any] = {"saturate": 0} if dtype in dt.FLOAT8 else {}
        results = [(dtype, self.shape)]
        return self.builder.add("Cast", [self], results, to=element_type(dtype), **attrs)[0]

    def equals(self, other: Operand) -> OnnxValue:
        return self.apply("Equal", other)

    def is_nan(self) -> OnnxValue:
        return self.apply("IsNaN", dtype=dt.bool_)

    def __neg__(self) -> OnnxValue:
        return self.apply("Neg")

    def __abs__(self) -> OnnxValue:
        return self.apply("Abs")

    def __invert__(self) -> OnnxValue:
        if self.builder.in_function:  # onnxruntime folds a Not into a Where, which then loses a -0
            return self.apply("Xor", True)
        return self.source("Not") or self.apply("Not")

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __and__, __or__ = _operator("And"), _operator("Or")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")


Operand: TypeAlias = OnnxValue | Number


@dataclass(frozen=True)
class Label:
    """The l0 node that a step comes from."""

    primitive: str = ""
    origin: Origin | None = None


@dataclass(eq=False, repr=False)
class Step:
    """One ONNX node. With a `function`, it is a call."""

    operator: str
    inputs: Sequence[OnnxValue | None]
    attrs: dict[str, Any]
    label: Label
    function: Body | None = None
    outputs: list[OnnxValue] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Body:
    """A graph, a subgraph or a function. Steps that no output needs are dropped later."""

    inputs: list[OnnxValue]
    steps: list[Step]
    outputs: list[OnnxValue]


class Builder:
    def __init__(self, opset: int, in_function: bool = False) -> None:
        self.opset = opset
        self.in_function = in_function
        self.label = Label()
        self.steps: list[Step] = []
        self.sizes = Sizes(self)
        self._made: ChainMap[Hashable, list[OnnxValue]] = ChainMap()
        self._constants: dict[Hashable, OnnxValue] = {}

    def input(self, dtype: DType, shape: Shape) -> OnnxValue:
        return OnnxValue(self, dtype, shape)

    def constant(self, value: Any, dtype: DType = dt.int64) -> OnnxValue:
        array = np.asarray(value, dtype.numpy)
        made = OnnxValue(self, dtype, array.shape, value=array)
        return self._constants.setdefault((dtype, array.shape, array.tobytes()), made)

    def add(
        self,
        operator: str,
        inputs: Sequence[OnnxValue | None],
        results: Sequence[tuple[DType, Shape]],
        function: Body | None = None,
        **attrs: Any,
    ) -> list[OnnxValue]:
        """Add a node exactly as given, or reuse an equal one. Returns its outputs."""
        key = (operator, function, *inputs, repr(attrs))
        if key not in self._made:
            step = Step(operator, inputs, attrs, self.label, function)
            self._made[key] = step.outputs = [OnnxValue(self, *result, step) for result in results]
            self.steps.append(step)
        return self._made[key]

    def apply(self, operator: str, *operands: Operand, **keywords: Any) -> OnnxValue:
        return self.results(operator, *operands, **keywords)[0]

    def results(
        self,
        operator: str,
        *operands: Operand,
        sized: Shape | None = None,
        dtype: DType | None = None,
        more: Sequence[tuple[DType, Shape]] = (),
        **keywords: Any,
    ) -> list[OnnxValue]:
        """An operator on `operands` of one dtype, through a wider one where it has no kernel.

        A keyword is an input or an attribute, whichever the opset makes it. The first result has
        the operands' dtype and broadcast shape, unless `dtype` and `sized` say otherwise.
        """
        like = next(operand for operand in operands if isinstance(operand, OnnxValue))
        data = [x if isinstance(x, OnnxValue) else like.like(x) for x in operands]
        shape = dims.broadcast_shapes(*[x.shape for x in data]) if sized is None else sized
        dtype = dt.bool_ if operator in COMPARISONS else dtype
        running = running_dtype(operator, like.dtype)
        shifted = like.dtype is dt.uint64 and operator in ORDERING
        data = [x.to(running) + dt.int64.min if shifted else x.to(running) for x in data]
        inputs = self._inputs(operator, data, keywords)
        first, *others = self.add(operator, inputs, [(dtype or running, shape), *more], **keywords)
        if dtype is None:
            first = (first + dt.int64.min if shifted else first).to(like.dtype)
        return [first, *others]

    def _inputs(
        self, operator: str, data: list[OnnxValue], keywords: dict[str, Any]
    ) -> list[OnnxValue | None]:
        """The node's inputs in the schema's order: named ones from `keywords`, then `data`."""
        inputs: list[OnnxValue | None] = []
        for name in _input_names(operator, self.opset):
            if name in keywords:
                given = keywords.pop(name)
                inputs.append(given if isinstance(given, OnnxValue) else self.integers(given))
            else:
                inputs.append(data.pop(0) if data else None)
        while inputs[-1] is None:
            inputs.pop()
        return [*inputs, *data]

    def integers(self, given: Dim | Sequence[Dim]) -> OnnxValue:
        return self.sizes.vector(given) if isinstance(given, Sequence) else self.sizes.scalar(given)

    def choose(
        self,
        condition: OnnxValue,
        then: Callable[[], Sequence[OnnxValue]],
        otherwise: Callable[[], Sequence[OnnxValue]],
    ) -> list[OnnxValue]:
        """ONNX's If, which runs one of two branches whose results have the same types."""
        first, second = self.subgraph([], then), self.subgraph([], otherwise)
        results = [(x.dtype, x.shape) for x in first.outputs]
        return self.add("If", [condition], results, then_branch=first, else_branch=second)

    def subgraph(self, inputs: list[OnnxValue], build: Callable[..., Sequence[OnnxValue]]) -> Body:
        """The body of a loop or a branch. It may use the tensors around it."""
        outer = self.steps, self._made
        self.steps, self._made = [], self._made.new_child()
        body = Body(inputs, self.steps, list(build(*inputs)))
        self.steps, self._made = outer
        return body


@cache
def _input_names(operator: str, opset: int) -> list[str]:
    if not defs.has(operator, opset):
        first = next(
            n for n in range(opset, defs.onnx_opset_version() + 1) if defs.has(operator, n)
        )
        raise Unsupported(f"ONNX has {operator} from opset {first}")
    return [formal.name for formal in defs.get_schema(operator, opset).inputs]
