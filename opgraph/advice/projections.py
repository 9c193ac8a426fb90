"""Advice to split a product whose result is then sliced, since each slice costs a copy."""

from __future__ import annotations

from opgraph.advice.edits import Advice, Model, converted
from opgraph.ascend.program.rewrites import has_new_outputs
from opgraph.ascend.storage import named_slots
from opgraph.ir import Input, Kind, Node, Value, dims
from opgraph.l0.core.views import Window, overlaps_itself, reshaped
from opgraph.lowering.registry import find_api
from opgraph.passes.analysis.patterns import long_axes, views_of


def fused_projection(model: Model, call: Node) -> Advice | None:
    """One product with a weight, whose columns are then sliced into parts such as q, k and v."""
    names, users = find_api(call.attrs["api"]).column_operands, model.program.users
    weights = [call.operands[slot] for _, name, slot in named_slots(call) if name in names]
    if not weights or not has_new_outputs(call):
        return None
    if not all(model.roots[x].op is Input and x.ndim and call.result.ndim > 1 for x in weights):
        return None
    replacements = {}
    prepared: list[Value] = []
    for part in views_of(model.program, call.result):
        if all(user.op.kind is Kind.VIEW for user in users[part]):
            continue
        walks = _rows_then_columns(part, call.result)
        if walks is None:
            return None
        sliced = {x: _columns_of(x, part, walks[1]) for x in weights}
        product = call.with_operands([sliced.get(x, x) for x in call.operands]).result
        order = [*walks[0], *walks[1]]
        axes = [order.index(axis) if axis in order else None for axis in range(part.ndim)]
        unfolded = reshaped(product, tuple([part.shape[axis] for axis in order]))
        replacements[part.node] = [Window.of(part.shape, axes, len(order))(unfolded)]
        prepared += sliced.values()
    text = "give each part a product of its own, with its slice of the weight"
    trial = model.edit(replacements, prepared)
    return Advice("fused_projection", call, f"{text}; only the order of sums may change", trial)


def _rows_then_columns(part: Value, whole: Value) -> tuple[list[int], list[int]] | None:
    """If `part` is whole columns of `whole`: its row axes and column axes, outermost first."""
    strides, width = [int(stride) for stride in part.spec.strides], int(whole.shape[-1])
    order = sorted(long_axes(part.shape), key=lambda axis: -strides[axis])
    rows = [axis for axis in order if strides[axis] >= width]
    count = dims.product([part.shape[axis] for axis in rows])
    is_slice = part.spec.size < whole.spec.size and not overlaps_itself(part.spec)
    if not is_slice or count * width != whole.spec.size or any(strides[k] % width for k in rows):
        return None
    return rows, order[len(rows) :]


def _columns_of(weight: Value, part: Value, axes: list[int]) -> Value:
    """A copy of the weight's columns that `part` takes of the product."""
    *rows, last = range(weight.ndim)
    sizes = [part.shape[axis] for axis in axes]
    window = Window(
        (*weight.shape[:-1], *sizes),
        (*rows, *[last] * len(axes)),
        (*[0] * len(rows), part.spec.offset),
        (*[1] * len(rows), *[part.spec.strides[axis] for axis in axes]),
    )
    copy = converted(window(weight), weight.dtype)
    return reshaped(copy, (*weight.shape[:-1], dims.product(sizes)))
