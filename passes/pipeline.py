"""Runs passes: the rewrites until they settle, then fusion, then the memory plan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeAlias

from opgraph.ir import Graph
from opgraph.ir.collector import collector_paused
from opgraph.ir.errors import not_a_graph
from opgraph.passes.account import Account, PassRun
from opgraph.passes.fusion.policy import FusionPolicy
from opgraph.passes.rewrite import PassError, Rewrites, Rule
from opgraph.passes.rules import (
    algebra,
    broadcasts,
    casts,
    constants,
    copies,
    cse,
    dce,
    noops,
    views,
)
from opgraph.spelling import unknown


class Pass(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, graph: Graph) -> PassRun:
        """The run's `after` is `graph` itself where there was nothing to do."""


Choice: TypeAlias = str | Rule | FusionPolicy

MEMORY = "memory"
MAX_ROUNDS = 12

_BUILT_IN: Sequence[Pass] = (
    *(dce.PASS, noops.PASS, copies.PASS, views.PASS, constants.PASS),
    *(algebra.PASS, broadcasts.PASS, cse.PASS, casts.PASS, FusionPolicy()),
)
PASSES = {item.name: item for item in _BUILT_IN}
default_passes: tuple[str, ...] = (*PASSES, MEMORY)


def optimize(graph: Graph, passes: Iterable[Choice] | Choice = default_passes) -> Graph:
    """A new graph, whose `account` says what fired and what declined.

    A pass is a name from `default_passes`, a rule, or a `FusionPolicy`. The rewriting ones run in
    the order given, round after round until none has more to do. Fusion follows, wherever it
    stands in the list, under the last policy given.
    """
    if not isinstance(graph, Graph):
        raise PassError(not_a_graph("optimize", graph))
    rewrites, policy, plans_memory = _DEFAULT if passes is default_passes else _arrange(passes)
    with collector_paused():
        runs, settled = run_until_settled(graph, rewrites)
        after = runs[-1].after if runs else graph
        fusion = [policy(after)] if policy else []
    after = fusion[0].after if fusion else after
    steps = [step for step in runs + fusion if step.after is not step.before]
    last_runs = runs[-len(rewrites) :] + fusion
    account = Account(graph, after, steps, last_runs, plans_memory, settled)
    return after.replace(account=account, passes_ran=True)


def ensure_optimized(graph: Graph, passes: Iterable[Choice] | None = None) -> Graph:
    """`optimize`, but a graph that is already optimized stays as it is unless `passes` are given.

    The result always has an account.
    """
    if passes is not None:
        return optimize(graph, passes)
    if not graph.is_optimized:
        return optimize(graph)
    return optimize(graph, [MEMORY]) if graph.account is None else graph


def run_until_settled(graph: Graph, rewrites: Sequence[Pass]) -> tuple[list[PassRun], bool]:
    """Run the passes in rounds. Gives every run, and whether they reached a fixed point."""
    runs: list[PassRun] = []
    quiet = 0
    while quiet < len(rewrites) and len(runs) < MAX_ROUNDS * len(rewrites):
        step = rewrites[len(runs) % len(rewrites)](graph)
        quiet = quiet + 1 if step.after is graph else 0
        graph = step.after
        runs.append(step)
    return runs, quiet == len(rewrites)


def as_choices(passes: Iterable[Choice] | Choice) -> tuple[Choice, ...]:
    """One pass stands for a list of itself."""
    return (passes,) if isinstance(passes, str) or not isinstance(passes, Iterable) else (*passes,)


def _arrange(passes: Iterable[Choice] | Choice) -> tuple[list[Pass], FusionPolicy | None, bool]:
    choices = as_choices(passes)
    chosen = [_find(choice) for choice in choices if choice != MEMORY]
    policies = [item for item in chosen if isinstance(item, FusionPolicy)]
    rewrites = list(dict.fromkeys(item for item in chosen if not isinstance(item, FusionPolicy)))
    return rewrites, policies[-1] if policies else None, MEMORY in choices


def _find(choice: object) -> Pass:
    if isinstance(choice, Rule):
        return Rewrites(choice.name, choice)
    if isinstance(choice, FusionPolicy):
        return choice
    if not isinstance(choice, str):
        raise PassError(
            f"{choice!r} is not a pass; expected a name, a function under @og.rule or an"
            " og.FusionPolicy()"
        )
    if choice not in PASSES:
        raise PassError(unknown("pass", choice, default_passes))
    return PASSES[choice]


_DEFAULT = _arrange(default_passes)
