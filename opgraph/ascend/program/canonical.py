"""A canonical form of what calls compute, without the casts and copies that change nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opgraph.ascend.chips import DEFAULT_CHIP, Chip
from opgraph.ascend.model.expansion import lower_on_chip
from opgraph.ir import DType, Kind, Node, Primitive, Value
from opgraph.ir.node import reachable, watermark
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.sources import Constant
from opgraph.l0.families.layout import Contiguous, ViewCopy
from opgraph.lowering.program import Call, lower_call
from opgraph.passes.analysis.value_sets import can_skip, holds
from opgraph.passes.rules.casts import COMPARISONS, mix_types


class Form(NamedTuple):
    """A value's expression tree. Equal forms give equal bits, so none narrows arithmetic."""

    op: Primitive | None
    dtype: DType
    operands: tuple[Any, ...] = ()  # forms, and in a comparison also numbers
    detail: object = None


def canonical_forms(
    values: Iterable[Value], region: Mapping[Node, Sequence[Value]], chip: Chip = DEFAULT_CHIP
) -> list[Form]:
    """`region` gives the nodes to look through, with their operands. Other values are leaves."""
    mark = watermark()
    known: dict[Value, Form] = {}

    def form_of(value: Value) -> Form:
        node = value.node
        if node.serial < mark and node not in region:
            return Form(None, value.dtype, detail=value)
        if value not in known:
            operands = region.get(node, node.operands)
            if node.op is Call:
                stored = lower_on_chip(node, operands, chip)
                known.update(zip(node.results, [form_of(x.value) for x in stored], strict=True))
            else:
                known[value] = _form(value, list(map(form_of, operands)))
        return known[value]

    return list(map(form_of, values))


def are_equal(old: Sequence[Form], new: Sequence[Form]) -> bool:
    """`==` would recurse down a long chain of calls, and compare a shared operand once per use."""
    pending: list[tuple[Any, Any]] = list(zip(old, new, strict=True))
    compared = set()
    while pending:
        x, y = pending.pop()
        if not (isinstance(x, Form) and isinstance(y, Form)):
            if x is not y and x != y:
                return False
        elif (id(x), id(y)) not in compared:
            compared.add((id(x), id(y)))
            if len(x.operands) != len(y.operands) or x._replace(operands=y.operands) != y:
                return False
            pending += zip(x.operands, y.operands, strict=True)
    return True


def is_pointwise(call: Node) -> bool:
    mark = watermark()
    stored = [value for _, _, value, _ in lower_call(call).stored]
    nodes = reachable(stored, stop=lambda node: node.serial < mark)
    return all(node.kind in (Kind.POINTWISE, Kind.SOURCE) for node in nodes)


def _form(value: Value, operands: list[Form]) -> Form:
    op, dtype = value.op, value.dtype
    detail = repr(value.node.attrs), value.index
    if op in (Contiguous, ViewCopy, Cast):
        return _cast(operands[0], dtype)
    if op.kind is Kind.VIEW:
        return _viewed(op, operands[0], detail)
    if op in mix_types.targets:  # these widen a half operand themselves
        operands = [_cast(operand, dtype) for operand in operands]
    if op in COMPARISONS:
        return Form(op, dtype, tuple(map(_number, value.node.operands, operands)))
    return Form(op, dtype, tuple(operands), detail)


def _viewed(op: Primitive, x: Form, detail: object) -> Form:
    """The form of a view of `x`. Views commute with casts, so the casts are moved outermost."""
    if x.op is Cast:
        return x._replace(operands=(_viewed(op, x.operands[0], detail),))
    return Form(op, x.dtype, (x,), detail)


def _cast(x: Form, dtype: DType) -> Form:
    while x.op is Cast and can_skip(x.operands[0].dtype, x.dtype, dtype):
        x = x.operands[0]
    return x if x.dtype is dtype else Form(Cast, dtype, (x,))


def _number(value: Value, x: Form) -> object:
    """A comparison's operand without its exact casts, which cannot change the outcome."""
    if value.op is Constant:
        return value.node.attrs["value"]
    while x.op is Cast and holds(x.dtype, x.operands[0].dtype):
        x = x.operands[0]
    return x
