"""RNN, GRU and LSTM, with every time step spelt out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from opgraph.ir.errors import Unsupported
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.rules.control import step_count
from opgraph.onnx_import.rules.elementwise import activated
from opgraph.onnx_import.rules.products import matmul
from opgraph.onnx_import.rules.views import pieces
from opgraph.onnx_import.sizes import resized

Activation = Callable[[Traced], Traced]
_DEFAULT_ACTIVATIONS = {"RNN": "Tanh", "GRU": "Sigmoid Tanh", "LSTM": "Sigmoid Tanh Tanh"}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Cell(NamedTuple):
    """One direction's parameters."""

    op: Operation
    recurrence: Traced
    bias: Traced  # the recurrence's
    peepholes: Traced | None
    activations: list[Activation]

    def gates(self, x: Traced, count: int) -> list[Traced]:
        return pieces(x, x.ndim - 1, [self.recurrence.shape[1]] * count)

    def recur(self, hidden: Traced, rows: slice = slice(None)) -> Traced:
        return matmul(self.op, hidden, self.recurrence[rows].T) + self.bias[rows]


def _rnn(cell: _Cell, projected: Traced, hidden: Traced) -> list[Traced]:
    return [cell.activations[0](projected + cell.recur(hidden))]


def _gru(cell: _Cell, projected: Traced, hidden: Traced) -> list[Traced]:
    (gate, squash), split = cell.activations, 2 * cell.recurrence.shape[1]
    update, reset = cell.gates(gate(projected[:, :split] + cell.recur(hidden, slice(split))), 2)
    if cell.op["linear_before_reset"]:
        recalled = reset * cell.recur(hidden, slice(split, None))
    else:
        recalled = cell.recur(reset * hidden, slice(split, None))
    return [(1 - update) * squash(projected[:, split:] + recalled) + update * hidden]


def _lstm(cell: _Cell, projected: Traced, hidden: Traced, memory: Traced) -> list[Traced]:
    gate, squash, squash_memory = cell.activations
    entry, exit_, forget, candidate = cell.gates(projected + cell.recur(hidden), 4)
    peepholes = [] if cell.peepholes is None else cell.gates(cell.peepholes, 3)

    def opened(x: Traced, number: int, memory: Traced) -> Traced:
        return gate(x + peepholes[number] * memory if peepholes else x)

    admitted = opened(entry, 0, memory)
    kept = 1 - admitted if cell.op["input_forget"] else opened(forget, 2, memory)
    memory = kept * memory + admitted * squash(candidate)
    return [opened(exit_, 1, memory) * squash_memory(memory), memory]


_STEPS: dict[str, Callable[..., list[Traced]]] = {"RNN": _rnn, "GRU": _gru, "LSTM": _lstm}


@rule("RNN GRU LSTM")
def recurrent(op: Operation) -> Any:
    if op.get("clip") is not None:
        raise Unsupported("it clips its gates")
    is_batch_first = op.get("layout")

    def swapped(x: Traced) -> Traced:
        return x.swapaxes(0, 1) if is_batch_first else x

    x, directions = swapped(op.x), op.choice("direction", _REVERSED)
    shape = len(directions), x.shape[1], op["R"].shape[2]
    given = map(op.optional, ["initial_h", "initial_c"][: 1 + (op.name == "LSTM")])
    initial = [
        op.filled(0, op.dtype, shape) if s is None else resized(swapped(s), shape) for s in given
    ]
    runs = [
        _run(op, x, number, is_reversed, [state[number] for state in initial])
        for number, is_reversed in enumerate(directions)
    ]
    outputs, *states = (op.call("Stack", list(parts), 0) for parts in zip(*runs, strict=True))
    order = (2, 1, 0, 3) if is_batch_first else (1, 0, 2, 3)
    return outputs.transpose(order), *map(swapped, states)


def _run(
    op: Operation, x: Traced, direction: int, is_reversed: bool, state: list[Traced]
) -> list[Traced]:
    """Every step's output, then the last state."""
    weight, recurrence = op.tensor("W")[direction], op.tensor("R")[direction]
    width, biases, peepholes = weight.shape[0], op.optional("B"), op.optional("P")
    bias = op.filled(0, op.dtype, [2 * width]) if biases is None else biases[direction]
    peepholes = None if peepholes is None else peepholes[direction]
    cell = _Cell(op, recurrence, bias[width:], peepholes, list(_activations(op, direction)))
    projected, lengths = matmul(op, x, weight.T) + bias[:width], op.optional("sequence_lens")
    lengths = None if lengths is None else resized(lengths, [x.shape[1]])
    outputs = []
    for time in range(step_count(x.shape[0]))[:: -1 if is_reversed else 1]:
        new = _STEPS[op.name](cell, projected[time], *state)
        output = new[0]
        if lengths is not None:
            is_running = lengths[:, None] > time
            output = op.where(is_running, output, 0)
            new = [op.where(is_running, *pair) for pair in zip(new, state, strict=True)]
        state = new
        outputs.append(output)
    if lengths is not None:
        state = [op.where(lengths[:, None] > 0, last, 0) for last in state]
    return [op.call("Stack", outputs[:: -1 if is_reversed else 1], 0), *state]


def _activations(op: Operation, direction: int) -> Iterator[Activation]:
    defaults = _DEFAULT_ACTIVATIONS[op.name].split()
    for name in op.get("activations", defaults * 2)[direction * len(defaults) :][: len(defaults)]:
        if name.title() not in ("Sigmoid", "Tanh", "Relu"):
            raise Unsupported(f"its activation is {name}")
        yield partial(activated, op, name.title())
