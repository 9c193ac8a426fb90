"""Primitives, the nodes that apply them and the values that flow between nodes."""

from __future__ import annotations

import enum
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from opgraph.ir.dims import Shape
from opgraph.ir.dtypes import DType, Number, as_dtype
from opgraph.ir.errors import GraphError, NeedsFixedSize
from opgraph.ir.spec import TensorSpec


class Kind(enum.Enum):
    """How a node's results depend on its operands, which decides what it can fuse with.

    REDUCE, SCAN and ROW nodes work along their `axes` attribute (all axes if they have none) of
    the shape that their operands broadcast to.
    """

    SOURCE = "source"  # no operands
    POINTWISE = "pointwise"  # operands broadcast
    VIEW = "view"  # picks elements of its one operand, and computes nothing
    REDUCE = "reduce"
    SCAN = "scan"
    ROW = "row"  # reduces along the axes and spreads the result back over them, as softmax does
    CONTRACTION = "contraction"  # sums products of two operands, as a matrix product does
    OPAQUE = "opaque"


@dataclass(frozen=True, eq=False, slots=True)
class Origin:
    """One step of the user's program. The nodes that came from it share this object."""

    api: str | None = None  # None for a view
    file: str = ""
    line: int = 0
    module: str = ""  # the path of the torch module, or the name of the ONNX node
    decomposed: str = ""  # the ATen or ONNX operator, where it has no API of its own
    difference: str = ""  # how torch_npu's result differs from PyTorch's, beyond rounding
    backward: str = ""  # in a backward pass, autograd's node; the line is then its forward one
    wait: str = ""  # why the host waits for the device here
    operator: str = ""  # the ATen operator, for the explorer's search; graph text leaves it out

    @property
    def notes(self) -> tuple[str, ...]:
        """In the order of `NOTES`."""
        return self.module, self.decomposed, self.difference, self.backward, self.wait

    @property
    def source(self) -> str:
        return f"{short_path(self.file)}:{self.line}" if self.file else ""


def short_path(file: str) -> str:
    """An installed file's path from its package's name on. It may be another system's path."""
    return re.split(r"[/\\](?:site|dist)-packages[/\\]", file)[-1]


NOTES = ("module", "decomposed", "difference", "backward", "wait")

PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False)
class Primitive:
    """A name, a type rule and a meaning. Calling it builds a node.

    A core op has `evaluate`, its NumPy meaning. Any other has `define`, which builds it from
    other primitives. All three functions take the operands, then the attributes by keyword.
    """

    name: str
    kind: Kind | Callable[[Mapping[str, Any]], Kind]
    infer: Callable[..., TensorSpec | Sequence[TensorSpec]]
    evaluate: Callable[..., Any] | None = None
    define: Callable[..., Value | Sequence[Value]] | None = None
    widens: bool = False  # half types compute in float32 and round once
    exact: bool = False  # every back end gives the same bits, so it may be folded
    costly: bool = False  # fusion must not repeat it
    doc: str = ""  # what it computes, unless a one-line definition says that
    operands: tuple[str, ...] = ()  # their names, if neither `define` nor `infer` has them

    def __post_init__(self) -> None:
        if PRIMITIVES.setdefault(self.name, self) is not self:
            raise GraphError(f"primitive {self.name} is defined twice")

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Operand, **attrs: Any) -> Value:
        """The node's first result. A number takes the dtype of the last value among operands."""
        return self.results(*operands, **attrs)[0]

    def results(self, *operands: Operand, **attrs: Any) -> tuple[Value, ...]:
        values = [operand for operand in operands if isinstance(operand, Value)]
        if len(values) < len(operands):
            if not values:
                raise GraphError(f"{self.name}: at least one operand must be a value")
            like = values[-1]
            values = [item if isinstance(item, Value) else like.like(item) for item in operands]
        return Node(self, values, attrs).results


_serials = itertools.count()


class Node:
    """One application of a primitive: typed when built, and never changed once in a graph."""

    __slots__ = ("attrs", "op", "operands", "origin", "results", "serial")

    def __init__(
        self,
        op: Primitive,
        operands: Iterable[Value],
        attrs: Mapping[str, Any],
        origin: Origin | None = None,
        typed_as: Node | None = None,
    ) -> None:
        """`typed_as` differs only in its operands, whose specs are equal, so no rule need run."""
        self.op = op
        self.operands = tuple(operands)
        self.attrs = attrs
        self.origin = origin
        try:
            if typed_as is None:
                specs = op.infer(*[operand.spec for operand in self.operands], **attrs)
            else:
                specs = [value.spec for value in typed_as.results]
        except NeedsFixedSize:
            raise
        except GraphError as error:
            raise GraphError(f"{op.name}: {error}") from None
        self.serial = next(_serials)  # creation order is a topological order
        if isinstance(specs, TensorSpec):
            self.results: tuple[Value, ...] = (Value(self, 0, specs),)
        else:
            self.results = tuple([Value(self, index, spec) for index, spec in enumerate(specs)])

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def kind(self) -> Kind:
        kind = self.op.kind
        return kind if isinstance(kind, Kind) else kind(self.attrs)

    def with_operands(self, operands: Iterable[Value]) -> Node:
        """The same node on other operands; itself if they are the ones it has."""
        operands = tuple(operands)
        if operands == self.operands:
            return self
        is_alike = [x.spec for x in operands] == [x.spec for x in self.operands]
        return Node(self.op, operands, self.attrs, self.origin, self if is_alike else None)

    def __repr__(self) -> str:
        return f"<{self.op.name} {', '.join(str(value.spec) for value in self.results)}>"


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        return PRIMITIVES[name](other, self) if reflected else PRIMITIVES[name](self, other)

    return apply


class Value:
    """One result of a node. Operators build l0 nodes and never promote; `==` is identity."""

    __slots__ = ("index", "node", "spec")

    def __init__(self, node: Node, index: int, spec: TensorSpec) -> None:
        self.node = node
        self.index = index
        self.spec = spec

    @property
    def op(self) -> Primitive:
        return self.node.op

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    def like(self, number: Number) -> Value:
        """A constant of this value's dtype."""
        return PRIMITIVES["Constant"](value=self.dtype.convert(number), dtype=self.dtype)

    def to(self, dtype: object) -> Value:
        """A Cast, unless the value has that dtype, which may be in any spelling."""
        dtype = as_dtype(dtype)
        return self if dtype is self.spec.dtype else PRIMITIVES["Cast"](self, dtype=dtype)

    def __repr__(self) -> str:
        return f"<{self.op.name} result {self.spec}>"

    def __bool__(self) -> bool:
        raise GraphError("a graph value has no truth value; choose with SelectV2")

    def __neg__(self) -> Value:
        return PRIMITIVES["Neg"](self)

    def __abs__(self) -> Value:
        return PRIMITIVES["Abs"](self)

    def __invert__(self) -> Value:
        return PRIMITIVES["Invert"](self)

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("RealDiv"), _operator("RealDiv", reflected=True)
    __and__, __or__ = _operator("BitwiseAnd"), _operator("BitwiseOr")
    __xor__ = _operator("BitwiseXor")
    __lshift__, __rshift__ = _operator("LeftShift"), _operator("RightShift")
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")


Operand: TypeAlias = Value | Number

Input = Primitive("Input", Kind.SOURCE, lambda *, spec, name: spec)


def reachable(values: Iterable[Value], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes that `values` depend on, in creation order, without crossing a `stop` node."""
    found: set[Node] = set()
    pending = [value.node for value in values]
    while pending:
        node = pending.pop()
        if node not in found and not (stop and stop(node)):
            found.add(node)
            pending.extend([operand.node for operand in node.operands])
    return sorted(found, key=lambda node: node.serial)


def watermark() -> int:
    """A serial number above that of every node so far, and below that of every later one."""
    return next(_serials)


def adopt(values: Iterable[Value], mark: int, origin: Origin | None) -> list[Node]:
    """The nodes built for `values` since `mark`, in order. Those without an origin get this one."""
    nodes = reachable(values, stop=lambda node: node.serial < mark)
    for node in nodes:
        node.origin = node.origin or origin
    return nodes
