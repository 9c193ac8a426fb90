"""Removes and moves casts, where that changes no value."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from opgraph.ir import DType, GraphError, Kind, Node, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core import arithmetic as ops
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.sources import constant
from opgraph.l0.core.structural import Concat
from opgraph.l0.families.reduce import ReduceMax, ReduceMin
from opgraph.l0.families.shape import ConcatD, Pack
from opgraph.l0.families.ternary import ClipByValueV2, MaskedFill
from opgraph.passes.analysis.patterns import (
    beneath_views,
    broadcast,
    constant_of,
    estimate,
    reapply_views,
    source_type,
)
from opgraph.passes.analysis.value_sets import (
    can_skip,
    holds,
    holds_number,
    keeps_nonzero,
    keeps_order,
)
from opgraph.passes.analysis.witnesses import explain_casts
from opgraph.passes.rewrite import Outcome, Rewrites, Sweep, rule

COMPARISONS = (ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual)
_EXTREMES = (ops.Maximum, ops.Minimum, ClipByValueV2)
# Each element of their result is an element of an operand.
_CHOICES = (ops.SelectV2, MaskedFill, Concat, ConcatD, Pack, *_EXTREMES)
_MASK_POSITION = {ops.SelectV2: 0, MaskedFill: 1}
_ROUNDED_ONCE = frozenset({ops.Add, ops.Sub, ops.Mul, ops.RealDiv, ops.Sqrt})
_NEVER_ROUNDED = frozenset({ops.Neg, ops.Abs, ops.Floor, ops.Ceil, ops.Trunc, ops.Rint, ops.Mod})
_MODULAR = frozenset(
    {ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Invert, ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor}
)
_BY_WIDTH = sorted(dt.in_order(dt.REAL), key=lambda dtype: (dtype.itemsize, dtype.is_float))


def _recast(value: Value, dtype: DType) -> Value:
    """Cast `value` to `dtype`, bypassing the cast that produced it. Constants are folded."""
    if value.dtype is dtype:
        return value
    if (number := constant_of(value)) is not None:
        return broadcast(constant(number, dtype), value.shape)
    base, views = beneath_views(value)
    return (reapply_views(views, base.node.operands[0]) if base.op is Cast else value).to(dtype)


def _fits(value: Value, dtype: DType) -> bool:
    """Whether `dtype` is known to hold every element of `value` exactly."""
    if value.dtype is dtype:
        return True
    if (number := constant_of(value)) is not None:
        return holds_number(dtype, number)
    source = source_type(value)
    return source is not None and holds(value.dtype, source) and holds(dtype, source)


def _has_one_reader(value: Value, sweep: Sweep) -> bool:
    """Whether `value`, and each value that it is a view of, is read only once."""
    base, views = beneath_views(value)
    return all(sweep.readers(item) == 1 for item in (base, *(view.result for view in views)))


def _alternatives(node: Node) -> Sequence[Value]:
    mask = _MASK_POSITION.get(node.op)
    return [operand for position, operand in enumerate(node.operands) if position != mask]


def _with_alternatives(node: Node, chosen: Sequence[Value]) -> Value | None:
    operands = list(chosen)
    if (mask := _MASK_POSITION.get(node.op)) is not None:
        operands.insert(mask, node.operands[mask])
    return _try_operands(node, operands)


@rule(Cast)
def fold_chain(node: Node) -> Outcome:
    """The middle type loses nothing that the last cast would have kept."""
    x, target = node.operands[0], node.result.dtype
    source = source_type(x)
    return _recast(x, target) if source and can_skip(source, x.dtype, target) else None


@rule(Cast)
def operate_narrow(node: Node, sweep: Sweep) -> Outcome:
    """Widening, operating and narrowing again gives what the narrow operation gives: integers wrap
    alike, and rounding twice is harmless with more than twice the digits in between."""
    x, narrow = node.operands[0], node.result.dtype
    inner, views = beneath_views(x)
    operation = inner.node
    if not (_same_when_narrow(operation, narrow) and _has_one_reader(x, sweep)):
        return None
    fitting = takewhile(lambda operand: _fits(operand, narrow), operation.operands)
    narrowed = [_recast(operand, narrow) for operand in fitting]
    # Trailing scalars, such as the factor of Muls, may have to stay wide.
    while narrowed and not any(rest.ndim for rest in operation.operands[len(narrowed) :]):
        made = _try_operands(operation, [*narrowed, *operation.operands[len(narrowed) :]])
        if made is not None and made.dtype is narrow:
            return reapply_views(views, made)
        narrowed.pop()
    return None


def _same_when_narrow(node: Node, narrow: DType) -> bool:
    op, wide = node.op, node.result.dtype
    if wide.is_integer and narrow.is_integer:
        return op in _MODULAR and narrow.bits < wide.bits
    if not (wide.is_float and narrow.is_float and wide is not narrow and holds(wide, narrow)):
        return False
    if op in _ROUNDED_ONCE:
        return wide.precision >= 2 * narrow.precision + 2
    widens_by_definition = (
        op.exact and op.widens and wide is narrow.widened and len(node.results) == 1
    )
    return widens_by_definition or op in _NEVER_ROUNDED


def _try_operands(node: Node, operands: Sequence[Value]) -> Value | None:
    """The node's result on other operands, if its primitive takes their types."""
    try:
        return node.with_operands(operands).result
    except GraphError:
        return None


@rule(ops.Add, ops.Mul, ops.RealDiv)
def mix_types(node: Node, sweep: Sweep) -> Outcome:
    """The primitive takes a half type beside float32, and widens it itself."""
    if node.result.dtype is not dt.float32:
        return None
    operands = tuple([_as_half(operand, sweep) for operand in node.operands])
    made = None if operands == node.operands else _try_operands(node, operands)
    return made if made is not None and made.dtype is dt.float32 else None


def _as_half(value: Value, sweep: Sweep) -> Value:
    source = source_type(value) if value.dtype is dt.float32 else None
    if source and source.is_half and _has_one_reader(value, sweep):
        return _recast(value, source)
    return value


@rule(ReduceMax, ReduceMin)
def reduce_narrow(node: Node, sweep: Sweep) -> Outcome:
    """The extreme of exactly widened values is the widened extreme."""
    x = node.operands[0]
    source = source_type(x)
    if source is None or source.itemsize >= x.dtype.itemsize or not _has_one_reader(x, sweep):
        return None
    # Floats of two widths may break a tie of 0 and -0 differently; integers differ when empty.
    has_elements = isinstance(x.spec.size, int) and x.spec.size > 0
    widens_integers = source.is_integer and x.dtype.is_integer and holds(x.dtype, source)
    if x.dtype is source.widened or (widens_integers and has_elements):
        made = _try_operands(node, [_recast(x, source)])
        return None if made is None else made.to(x.dtype)
    return None


@rule(*COMPARISONS)
def compare_narrow(node: Node) -> Outcome:
    """Both sides were widened exactly, so a narrower type orders them the same."""
    sources = [source for source in map(source_type, node.operands) if source]
    comparable = [source for source in sources if source not in dt.QUANTIZED]
    for dtype in (*comparable, *_BY_WIDTH) if sources else ():
        saves = dtype in sources or dtype.itemsize < node.operands[0].dtype.itemsize
        is_new = dtype is not node.operands[0].dtype and (dtype in sources or len(sources) == 2)
        if saves and is_new and all(_fits(operand, dtype) for operand in node.operands):
            return node.with_operands([_recast(side, dtype) for side in node.operands]).result
    return None


@rule(*_CHOICES)
def choose_narrow(node: Node, sweep: Sweep) -> Outcome:
    """Picking among exactly widened values commutes with widening them, and moves fewer bytes."""
    chosen, wide = _alternatives(node), node.result.dtype
    sources = {value: source for value in chosen if (source := source_type(value))}
    freed = sum(_has_one_reader(value, sweep) for value in sources)
    for dtype in dict.fromkeys(sources.values()):
        needed = 1 + sum(source is not dtype for source in sources.values())
        saves = needed <= freed and dtype.itemsize < wide.itemsize
        if saves and holds(wide, dtype) and all(_fits(value, dtype) for value in chosen):
            made = _with_alternatives(node, [_recast(value, dtype) for value in chosen])
            return None if made is None else made.to(wide)
    return None


@rule(Cast)
def cast_the_choices(node: Node, sweep: Sweep) -> Outcome:
    """A cast commutes with a select, and a monotonic one with max and min; there it cancels."""
    x, target = node.operands[0], node.result.dtype
    if x.op not in _CHOICES or sweep.readers(x) > 1:
        return None
    if x.op in _EXTREMES and not keeps_order(x.dtype, target):
        return None
    if x.op is ClipByValueV2 and any(_may_vanish(value, target) for value in x.node.operands):
        return None  # it does not order the zeros: -0.0 is below 1e-12, but not below 0.0
    chosen = []
    saved = 1
    for value in _alternatives(x.node):
        source = source_type(value)
        if source and can_skip(source, x.dtype, target):
            saved += _has_one_reader(value, sweep) - (source is not target)
            chosen.append(_recast(value, target))
        elif constant_of(value) is not None:
            chosen.append(_recast(value, target))
        else:
            saved -= 1
            chosen.append(value.to(target))
    return _with_alternatives(x.node, chosen) if saved > 0 else None


def _may_vanish(value: Value, dtype: DType) -> bool:
    """Whether a cast to `dtype` may round an element of `value` to 0."""
    if (number := constant_of(value)) is not None:
        return number != 0 and dtype.convert(number) == 0
    return not keeps_nonzero(source_type(value) or value.dtype, dtype)


@rule(Cast)
def cast_before_repeating(node: Node) -> Outcome:
    """A cast commutes with a view, and before this one it converts fewer elements."""
    view = node.operands[0].node
    if view.op.kind is not Kind.VIEW or _growth(view) <= 0:
        return None
    return reapply_views([view], node.with_operands(view.operands).result)


@rule(Kind.VIEW)
def cast_after_slicing(node: Node, sweep: Sweep) -> Outcome:
    """A cast commutes with a view, and after this one it converts fewer elements."""
    x = node.operands[0]
    if x.op is not Cast or sweep.readers(x) > 1 or _growth(node) >= 0:
        return None
    return x.node.with_operands([reapply_views([node], x.node.operands[0])]).result


def _growth(view: Node) -> int:
    return estimate(view.result.spec.size) - estimate(view.operands[0].spec.size)


PASS = Rewrites(
    "casts",
    *(fold_chain, operate_narrow, cast_the_choices, cast_before_repeating),
    *(cast_after_slicing, compare_narrow, choose_narrow, reduce_narrow, mix_types),
    explain=explain_casts,
)
