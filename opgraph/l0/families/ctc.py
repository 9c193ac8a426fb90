"""Connectionist temporal classification, of log-probabilities of the shape (T, N, C).

A sample with S labels has 2S + 1 states: its labels, with a blank before, between and after them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from opgraph.ir import Kind, Primitive, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.arithmetic import Equal, IntDiv, Maximum, Minimum, Mod, NotEqual, SelectV2
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import Iota, constant
from opgraph.l0.core.structural import Concat, Take
from opgraph.l0.core.transcendental import Exp, Log
from opgraph.l0.core.views import flattened, narrow
from opgraph.l0.families.index import take_slices
from opgraph.l0.helpers.recurrence import recurrence

Lengths = tuple[int, ...]


def _column(numbers: Sequence[int]) -> Value:
    entries = [views.unsqueeze(constant(number, dt.int64), [0, 1]) for number in numbers]
    return Concat(*entries, axis=0)


class _Lattice(NamedTuple):
    """The states of every sample, at every step."""

    states: Value  # 0, 1, 2...
    last: Value  # (N, 1): the final blank's state
    frames: Value  # (N, 1): how many steps each sample has
    labels: Value  # (N, states)
    emissions: Value  # (T, N, states): the label's log-probability, or -inf outside the sample
    is_inside: Value  # (T, N, states)

    def moves(self, direction: int) -> list[Value]:
        """For the states 1 and 2 away: their numbers, and whether a path can pass between."""
        found: list[Value] = []
        for distance in 1, 2:
            other = self.states + direction * distance
            index = views.unsqueeze(Minimum(Maximum(other, 0), int(other.shape[0]) - 1), [0])
            passes = Equal(index, other)
            if distance == 2:  # only the blank between two different labels may be skipped
                is_label = Equal(Mod(self.states, 2), 1)
                passes = passes & is_label & NotEqual(self.labels, Take(self.labels, index, axis=1))
            found += index, passes
        return [views.unsqueeze(x, [0]) for x in found]  # the same at every step

    @property
    def later_emissions(self) -> Value:
        return narrow(self.emissions, 0, 1, self.emissions.shape[0] - 1)


def _lattice(
    log_probs: Value, targets: Value, width: int, frames: Lengths, lengths: Lengths, blank: int
) -> _Lattice:
    states, last = Iota(size=width), _column(lengths) * 2
    is_label = Equal(Mod(states, 2), 1) & (states < last)
    labels = views.broadcast_to(constant(blank, dt.int64), is_label.shape)
    if max(lengths):
        room = [int(targets.shape[1])] * len(lengths) if targets.ndim == 2 else lengths
        starts = _column([0, *accumulate(room)][:-1])
        first = next(sum(room[:sample]) for sample, length in enumerate(lengths) if length)
        places = SelectV2(is_label, starts + IntDiv(states, 2), first)
        picked = take_slices(flattened(targets), places, 0)
        labels = SelectV2(is_label, picked.to(dt.int64), labels)
    steps, ends = views.unsqueeze(Iota(size=log_probs.shape[0]), [1, 2]), _column(frames)
    is_inside = (steps < ends) & (states <= last)
    emissions = Take(log_probs, views.unsqueeze(labels, [0]), axis=2)
    return _Lattice(
        states, last, ends, labels, SelectV2(is_inside, emissions, -math.inf), is_inside
    )


def _log_sum(terms: Sequence[Value]) -> Value:
    top = terms[0]
    for term in terms[1:]:
        top = Maximum(top, term)
    top = SelectV2(top > -math.inf, top, 0)
    first, *others = [Exp(term - top) for term in terms]
    return Log(sum(others, first)) + top


def _spread(scores: Value, *moves: Value) -> Value:
    """The log of each state's probability plus those of its neighbours."""
    pairs = zip(moves[::2], moves[1::2], strict=True)
    moved = [SelectV2(passes, Take(scores, at, axis=1), -math.inf) for at, passes in pairs]
    return _log_sum([scores, *moved])


@recurrence
def CtcAlphas(alpha: Value, emitted: Value, *moves: Value) -> Value:
    """At each step, the log-probability of all paths that reach each state."""
    return _spread(alpha, *moves) + emitted


@recurrence
def CtcBetas(beta: Value, emitted: Value, goes_on: Value, ends: Value, *moves: Value) -> Value:
    """From the last step back, the log-probability of all ways to finish from each state."""
    return SelectV2(goes_on, _spread(beta + emitted, *moves), ends)


def _loss_rule(*operands: TensorSpec, width: int, **_: Any) -> list[TensorSpec]:
    log_probs = operands[0]
    steps, batch = log_probs.shape[:2]
    return [TensorSpec(shape, log_probs.dtype) for shape in ((batch,), (batch, steps, width))]


def _loss(
    log_probs: Value,
    targets: Value,
    *,
    width: int,
    frames: Lengths,
    lengths: Lengths,
    blank: int,
    zero_infinity: bool,
) -> list[Value]:
    lattice = _lattice(log_probs, targets, width, frames, lengths, blank)
    emitted = views.squeeze(narrow(lattice.emissions, 0, 0, 1), [0])
    first = SelectV2(lattice.states < 2, emitted, -math.inf)
    alphas = CtcAlphas(first, lattice.later_emissions, *lattice.moves(-1))
    log_alpha = views.permute(alphas, [1, 0, 2])
    loss = -_log_likelihood(lattice, log_alpha)
    loss = SelectV2(Equal(loss, math.inf), 0, loss) if zero_infinity else loss
    return [views.squeeze(loss, [1]), log_alpha]


def _log_likelihood(lattice: _Lattice, log_alpha: Value) -> Value:
    """(N, 1): paths end at a sample's last step, in its last label or in the blank after it."""
    final_step = views.unsqueeze(Maximum(lattice.frames - 1, 0), [2])
    final = views.squeeze(Take(log_alpha, final_step, axis=1), [1])
    ends = [Equal(lattice.states, lattice.last - back) for back in (0, 1)]
    found = _log_sum([reduce(SelectV2(end, final, -math.inf), "max", (1,)) for end in ends])
    return SelectV2(Equal(lattice.frames + lattice.last, 0), 0, found)  # no steps spell no labels


def _gradient(
    grad: Value,
    log_probs: Value,
    targets: Value,
    loss: Value,
    log_alpha: Value,
    *,
    frames: Lengths,
    lengths: Lengths,
    blank: int,
    zero_infinity: bool,
) -> Value:
    width = 2 * max(lengths) + 1
    lattice = _lattice(log_probs, targets, width, frames, lengths, blank)
    ends = SelectV2(lattice.states >= lattice.last - 1, grad.like(0), -math.inf)
    # Unlike alpha, beta leaves out its own step's emission, so nothing is divided by that later.
    goes_on = lattice.frames > views.unsqueeze(Iota(size=log_probs.shape[0] - 1) + 1, [1, 2])
    backwards = [views.flip(x, 0) for x in (lattice.later_emissions, goes_on)]
    betas = CtcBetas(ends, *backwards, views.unsqueeze(ends, [0]), *lattice.moves(1))
    log_alpha = narrow(log_alpha, 2, 0, width)
    paths = views.permute(log_alpha, [1, 0, 2]) + views.flip(betas, 0)
    visits = SelectV2(lattice.is_inside, Exp(paths + views.unsqueeze(loss, [1])), 0)
    slopes = scatter(Exp(log_probs), views.unsqueeze(lattice.labels, [0]), -visits, 2, "sum")
    is_impossible = Equal(_log_likelihood(lattice, log_alpha), -math.inf)  # `loss` may say 0
    slopes = slopes * views.unsqueeze(grad, [1])
    slopes = SelectV2(is_impossible, 0 if zero_infinity else math.nan, slopes)
    return SelectV2(narrow(lattice.is_inside, 2, 0, 1), slopes, 0)


CtcLossV2 = Primitive(
    "CtcLossV2",
    Kind.OPAQUE,
    _loss_rule,
    define=_loss,
    widens=True,
    doc="Each sample's negative log-likelihood, and log alpha (N, T, width), -inf where unused.",
)
CtcLossV2Grad = Primitive(
    "CtcLossV2Grad",
    Kind.OPAQUE,
    lambda *operands, **_: operands[1].dense(),
    define=_gradient,
    widens=True,
    doc="grad * (each class's probability - the share of the target's paths that pass through it).",
)
