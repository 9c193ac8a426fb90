"""Branches, loops and sequences, where the import can follow them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from opgraph.ir import Dim, OpgraphError, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.ir.limits import MAX_ONNX_STEPS
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import sizes
from opgraph.onnx_import.operation import RULES, Body, Operation, Rule
from opgraph.onnx_import.rules.views import joined, picked, pieces
from opgraph.onnx_import.values import Known, Tensor


def step_count(count: Dim) -> int:
    steps = dims.fixed(count, "each step is spelt out")
    if not 0 < steps <= MAX_ONNX_STEPS:
        raise Unsupported(f"it has {steps} steps; expected 1 to {MAX_ONNX_STEPS}")
    return steps


def branch(op: Operation) -> Any:
    given, bodies = op["cond"], (op["else_branch"], op["then_branch"])
    if isinstance(given, Traced):
        return _selected(op, bodies)
    if given.is_named:
        with suppress(OpgraphError):
            return _selected(op, bodies)
    # The branch that large sizes take. The graph refuses the others.
    truth = given.array.item()
    sizes.require_equal(truth, usual := sizes.at_large_sizes(truth))
    return tuple(bodies[usual].run([], 1))


def _selected(op: Operation, bodies: Sequence[Body]) -> Any:
    """Both branches run, so neither may ask anything of the sizes."""
    conditions, tensor = op.recorder.tracer.conditions, op.recorder.tensor
    count = len(conditions)
    with op.recorder.attempt() as margins:
        pairs = list(zip(*[body.run([], 1) for body in bodies], strict=True))
        if margins or conditions[count:]:
            raise Unsupported("a branch is valid only for some sizes")
        if not all(isinstance(a, Tensor) and a.shape == b.shape for a, b in pairs):
            raise Unsupported("its branches' results differ in shape")
    condition = op.x.reshape(())
    return tuple([op.where(condition, tensor(then), tensor(other)) for other, then in pairs])


def loop(op: Operation) -> Any:
    _, condition, *state = op.inputs
    count = op.numbers("M", [dt.int64.max])[0]
    heeds_condition = condition is not None
    condition = condition if heeds_condition else Known.of(True, dt.bool_)
    runs = 1 if heeds_condition or count < 1 else step_count(count)
    steps: list[Sequence[Any]] = []
    while len(steps) < count and (not heeds_condition or _is_true(condition)):
        step_count(len(steps) + 1)
        condition, *results = op["body"].run([Known.of(len(steps)), condition, *state], runs)
        state = results[: len(state)]
        steps.append(results[len(state) :])
    if op["body"].output_count > 1 + len(state):
        step_count(len(steps))
    return *state, *[_stacked(op, parts, 0) for parts in zip(*steps, strict=True)]


def _is_true(condition: Tensor) -> bool:
    if isinstance(condition, Traced) or condition.is_named:
        raise Unsupported("the data or a named size decides when it ends")
    return bool(condition.array.item())


def scan(op: Operation) -> Any:
    if op.version < 9:
        raise Unsupported("it has opset 8's batch axis")
    count = op["num_scan_inputs"]
    state, scanned = list(op.inputs[:-count]), op.tensors[-count:]
    axes, directions = _scan_attributes(op, "input", count)
    axes = [normalize_axis_index(axis, x.ndim) for axis, x in zip(axes, scanned, strict=True)]
    length, steps = step_count(scanned[0].shape[axes[0]]), []
    for step in range(length):
        walks = zip(scanned, axes, directions, strict=True)
        slices = [picked(x, axis, length - 1 - step if back else step) for x, axis, back in walks]
        results = op["body"].run([*state, *slices], length)
        state = results[: len(state)]
        steps.append(results[len(state) :])
    settings = _scan_attributes(op, "output", len(steps[0]))
    outputs = zip(zip(*steps, strict=True), *settings, strict=True)
    return *state, *[_stacked(op, x[:: -1 if back else 1], axis) for x, axis, back in outputs]


def _scan_attributes(op: Operation, side: str, count: int) -> list[list[int]]:
    return [op.numbers(f"scan_{side}_{name}", [0] * count) for name in ("axes", "directions")]


def _stacked(op: Operation, parts: Sequence[Tensor], axis: int) -> Traced:
    tensors = [op.recorder.tensor(x).unsqueeze(axis) for x in parts]
    return joined(op, tensors, axis % tensors[0].ndim).to(tensors[0].spec.dtype)


def split_to_sequence(op: Operation) -> Any:
    x, axis, given = op.x, op.axis(), op.get("split")
    if given is not None and given.shape:
        return pieces(x, axis, op.sizes("split"))
    (each,) = op.numbers("split", [1])
    size = dims.fixed(x.shape[axis], "it decides the length of a sequence")
    parts = pieces(
        x, axis, [min(each, size - i * each) for i in range(step_count(-(-size // each)))]
    )
    return [part.squeeze(axis) for part in parts] if given is None and not op["keepdims"] else parts


def concat_from_sequence(op: Operation) -> Any:
    parts = op.inputs[0]
    if op["new_axis"]:
        return _stacked(op, parts, op["axis"])
    tensors = list(map(op.recorder.tensor, parts))
    return joined(op, tensors, op.axis(tensors[0].ndim)).to(tensors[0].spec.dtype)


def insert(op: Operation) -> Any:
    members = op.inputs[0]
    (position,) = op.numbers("position", [len(members)])
    return [*members[:position], op["tensor"], *members[position:]]


def erase(op: Operation) -> Any:
    members = list(op.inputs[0])
    del members[op.numbers("position", [-1])[0]]
    return members


# A sequence is a Python list, and an optional is its element or None.
OPERATORS: dict[str, Rule] = {
    **{"If": branch, "Loop": loop, "Scan": scan},
    **{"SplitToSequence": split_to_sequence, "ConcatFromSequence": concat_from_sequence},
    **{"SequenceInsert": insert, "SequenceErase": erase},
    "SequenceEmpty": lambda op: [],
    "SequenceConstruct": lambda op: list(op.inputs),
    "SequenceAt": lambda op: op.inputs[0][op.numbers("position")[0]],
    "SequenceLength": lambda op: Known.of(len(op.inputs[0])),
    "Optional": lambda op: op.get("input"),
    "OptionalGetElement": lambda op: op["input"],
    "OptionalHasElement": lambda op: Known.of(op.get("input") is not None, dt.bool_),
}
RULES.update(OPERATORS)
