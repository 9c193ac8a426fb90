"""Arguments of `scaled_dot_product_attention` that cost kernels: repeated heads, float masks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from opgraph.advice.edits import Model, make_call, make_results
from opgraph.advice.fusions import Fusion, Rewrite
from opgraph.advice.patterns import (
    Match,
    Pattern,
    anything,
    api_of,
    call,
    copy,
    equal,
    maybe_cast,
    named,
    one_of,
    through,
    where,
)
from opgraph.ascend.program.rewrites import source_of
from opgraph.ascend.program.trials import Rejected
from opgraph.ascend.storage import same_elements
from opgraph.ir import Node, Value
from opgraph.ir.calls import TypedNumber
from opgraph.ir.dtypes import bool_
from opgraph.l0.core.views import Reshape, View, Window, broadcast_to, permute, reshaped
from opgraph.l0.families.layout import Empty
from opgraph.passes.analysis.patterns import beneath_views

_HIDES = -1e4  # a score this much lower has a weight of 0 after the softmax
_MENDS_HIDDEN_ROWS = 2  # an innerPrecise
_DEEPEST_MASK = 12  # calls and views


def _repeated(name: str) -> Pattern:
    """Each head of a tensor several times in a row. The tensor gets the name."""

    def expanded(given: Value, match: Match) -> Iterator[Match]:
        if given.ndim == 5 and given.spec.strides[2] == 0:
            heads = Window.of((*given.shape[:2], *given.shape[3:]), (0, 1, 3, 4), 5)(given)
            yield from named(name)(heads, match)

    def keeps_other_axes(given: Value, match: Match) -> bool:
        heads = match.names[name]
        return bool((given.shape[0], *given.shape[2:]) == (heads.shape[0], *heads.shape[2:]))

    interleaved = call("RepeatInterleaveIntWithDim", named(name))
    return where(one_of(through(Reshape, copy(expanded)), interleaved), keeps_other_axes)


def _summed_over_repeats(name: str, result: int) -> Pattern:
    operands = anything, named("keys"), named("values")
    backward = named(f"all_{name}", call("FlashAttentionScoreGrad", *operands, result=result))
    return named(name, call("ReduceSum", through(Reshape, backward), equal((2,))))


def _enable_gqa(model: Model, m: Match) -> Rewrite:
    if m.key.shape[1] != m.value.shape[1] or m.keys.shape[1] != m.query.shape[1]:
        raise Rejected("the heads are repeated unevenly")
    given = {m.keys: m.key, m.values: m.value}
    new = _on_operands(m.y.node, given)
    if m.has("dkey"):
        if not m.has("dvalue"):
            raise Rejected("the values' gradient is not summed as the keys' is")
        gradients = _on_operands(m.all_dkey.node, given | new)
        new[m.dkey] = reshaped(gradients[m.all_dkey], m.dkey.shape)
        new[m.dvalue] = reshaped(gradients[m.all_dvalue], m.dvalue.shape)
        new |= gradients | _placeholders([m.all_dkey, m.all_dvalue])
    text = "pass enable_gqa=True with the other arguments, and do not repeat the keys and values"
    code = "y = F.scaled_dot_product_attention(query, key, value, ..., enable_gqa=True)"
    return Rewrite(text, code, new)


def _on_operands(node: Node, given: dict[Value, Value]) -> dict[Value, Value]:
    results = node.with_operands([given.get(x, x) for x in node.operands]).results
    return dict(zip(node.results, results, strict=True))


def _unfused() -> Pattern:
    """The calls that stand for attention with a float mask."""

    def transposed(given: Value, match: Match) -> Iterator[Match]:
        if given.ndim == 4:
            key = permute(given, (0, 1, 3, 2))
            beneath = beneath_views(given, limit=None)[0]
            yield from heads("key")(beneath if same_elements(key, beneath) else key, match)

    def heads(name: str) -> Pattern:
        plain = maybe_cast(named(name))
        return one_of(call("RepeatInterleaveIntWithDim", plain), plain)

    query = call("Muls", maybe_cast(named("query")), named("root_of_scale"))
    products = call("Matmul", query, call("Muls", transposed, named("root_of_scale")))
    scores = call("Add", products, named("mask"), equal(1))
    weights = named("weights", call("SWhere", call("All"), call("Zero"), call("Softmax", scores)))
    return where(maybe_cast(call("Matmul", weights, heads("value"))), _is_one_operator)


def _is_one_operator(y: Value, m: Match) -> bool:
    is_inside = all(x.origin and "scaled_dot_product" in x.origin.decomposed for x in m.calls)
    return is_inside and {x.ndim for x in (m.query, m.key, m.value)} == {4}


def _bool_mask(model: Model, m: Match) -> Rewrite:
    hiding = _numbers_in(m.mask, _DEEPEST_MASK) - {0}
    if not all(number <= _HIDES for number in hiding):
        raise Rejected("the mask is a bias")
    batch, heads, rows, _ = m.query.shape
    matrix = rows, m.key.shape[2]
    taken = [(*leading, *matrix) for leading in ((), (batch, heads), (batch, 1), (1, 1))]
    seen = make_call("aclnnEqScalar", m.mask, 0)
    seen = seen if seen.shape in taken else broadcast_to(seen, taken[1])
    *_, y = make_results(
        "aclnnFlashAttentionScore",
        *(m.query, m.key, m.value),
        attenMask=make_call("aclnnLogicalNot", seen),
        scaleValue=m.root_of_scale**2,
        headNum=heads,
        inputLayout="BNSD",
        innerPrecise=0 if rows == 1 else _MENDS_HIDDEN_ROWS,
    )
    text = "pass a bool mask with the other arguments, so that attention is one kernel"
    text += "" if hiding <= {-math.inf} else "; a row that hides every key then gives zeros"
    code = "y = F.scaled_dot_product_attention(query, key, value, mask == 0, ...)"
    # The operator also casts the weights, which nothing reads.
    unread = [x.result for x in model.program.users[m.weights] if x not in m.calls]
    return Rewrite(text, code, {m.y: y} | _placeholders(unread))


def _placeholders(values: Iterable[Value]) -> dict[Value, Value]:
    """New memory for results that go with the edit, and that nothing reads after it."""
    return {x: Empty(shape=x.shape, dtype=x.dtype) for x in values}


def _numbers_in(x: Value, depth: int) -> set[float]:
    """All that `x` can hold, judged by how it is made. What it held in this run proves nothing."""
    if x.dtype is bool_:
        return {0, 1}
    node = x.node
    scalars = [arg.value for arg in node.attrs.get("args", ()) if isinstance(arg, TypedNumber)]

    def of(operand: int) -> set[float]:
        return _numbers_in(node.operands[operand], depth - 1)

    if depth and x.op in (View, Reshape):
        return of(0)
    if depth and x.dtype.is_float and (source := source_of(node)) is not None:
        return _numbers_in(source, depth - 1)
    match api_of(node) if depth else "", scalars:
        case "Zero", []:
            return {0}
        case "One", []:
            return {1}
        case "FillScalar", [number]:
            return {number}
        case "MaskedFillScalar", [number]:
            return of(0) | {number}
        case "Triu" | "Tril", []:
            return of(0) | {0}
        case "SWhere", []:
            return of(1) | of(2)
        case "Muls", [factor]:
            return {number * factor for number in of(0)}
        case "Rsubs", [minuend, 1]:
            return {minuend - number for number in of(0)}
    raise Rejected("the mask may hold any number")


_GROUPED = call(
    "FlashAttentionScore",
    named("query"),
    named("keys", _repeated("key")),
    named("values", _repeated("value")),
)
_GROUPED_GRADIENTS = _summed_over_repeats("dkey", 1), _summed_over_repeats("dvalue", 2)

FUSIONS = (
    Fusion("enable_gqa", "FlashAttentionScore", _GROUPED, _enable_gqa, _GROUPED_GRADIENTS),
    Fusion("bool_mask", "Matmul Cast", _unfused(), _bool_mask),
)
