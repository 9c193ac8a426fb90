"""What `optimize` did and what it declined to do. Most of it is worked out when first read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opgraph.ir import Graph, Node, Number
from opgraph.ir.cached import cached_property
from opgraph.ir.collector import collector_paused
from opgraph.ir.printer import value_names
from opgraph.passes.fusion.memory import MemoryPlan, plan_memory


class Witness(NamedTuple):
    """A counterexample to removing a node: a value of its operand, then its reader's others."""

    inputs: tuple[Number, ...]
    kept: Number  # the result as the graph stands
    dropped: Number  # the result without the node

    @property
    def value(self) -> Number:
        return self.inputs[0]

    def __str__(self) -> str:
        inputs = " with ".join(map(repr, self.inputs))
        return f"{inputs} gives {self.kept!r}, and would give {self.dropped!r}"


@dataclass(frozen=True)
class Entry:
    pass_name: str
    rule: str
    node: Node  # what the rule matched

    @property
    def label(self) -> str:
        return self.rule if self.rule == self.pass_name else f"{self.pass_name}.{self.rule}"

    @property
    def source(self) -> str:
        return self.node.origin.source if self.node.origin else ""

    @property
    def place(self) -> str:
        return f" ({self.source})" if self.source else ""


@dataclass(frozen=True)
class Firing(Entry):
    """One rewrite. `added` may hold nodes that a later firing of the same run removed again."""

    why: str  # the rule's own statement of why it is exact
    removed: tuple[Node, ...]  # nodes of the run's `before`
    added: tuple[Node, ...]  # nodes of the run's `after`


@dataclass(frozen=True)
class Declined(Entry):
    """A rewrite or a fusion that was considered at `node`, and not made."""

    reason: str
    witness: Witness | None = None

    @property
    def explanation(self) -> str:
        return f"{self.reason}: {self.witness}" if self.witness else self.reason


@dataclass(eq=False)
class PassRun:
    """One run of one pass."""

    name: str
    before: Graph
    after: Graph
    list_fired: Callable[[], Iterable[Firing]] = tuple
    list_declined: Callable[[], Iterable[Declined]] = tuple
    # Nodes are immutable, so one whose operands changed is a new object: new node to old.
    carried: Mapping[Node, Node] = field(default_factory=dict)

    @cached_property
    def fired(self) -> tuple[Firing, ...]:
        return tuple(self.list_fired())

    @cached_property
    def declined(self) -> tuple[Declined, ...]:
        return tuple(self.list_declined())


@dataclass(eq=False, repr=False)
class Account:
    """Iterates over what fired, then what was declined."""

    before: Graph
    after: Graph
    steps: Sequence[PassRun]  # those that changed the graph, in order
    last_runs: Sequence[PassRun]  # one for each pass, since only its final refusals stand
    plans_memory: bool
    settled: bool  # False if the passes still changed the graph in their last round

    @cached_property
    def fired(self) -> tuple[Firing, ...]:
        return tuple(firing for step in self.steps for firing in step.fired)

    @cached_property
    def declined(self) -> tuple[Declined, ...]:
        return tuple(declined for step in self.last_runs for declined in step.declined)

    @cached_property
    def idle(self) -> tuple[str, ...]:
        """The passes that found nothing to change or to decline."""
        active = {entry.pass_name for entry in self}
        return tuple(step.name for step in self.last_runs if step.name not in active)

    @cached_property
    def memory(self) -> MemoryPlan | None:
        """The workspace plan, if the memory pass ran and every size is a number."""
        return plan_memory(self.after) if self.plans_memory and not self.after.names else None

    def __iter__(self) -> Iterator[Entry]:
        yield from self.fired
        yield from self.declined

    def __len__(self) -> int:
        return len(self.fired) + len(self.declined)

    def __repr__(self) -> str:
        return f"<Account of {len(self.fired)} rewrites in {len(self.steps)} steps>"

    def __str__(self) -> str:
        counts = Counter(f"{item.label}: {item.why}".removesuffix(": ") for item in self.fired)
        lines = [f"fired {count}x {line}" for line, count in counts.items()]
        names = value_names(self.after)
        lines += [
            f"declined {item.label} at {names.get(item.node.result, '?')} ="
            f" {item.node.op.name}{item.place}: {item.explanation}"
            for item in self.declined
        ]
        if self.idle:
            lines.append(f"nothing matched: {', '.join(self.idle)}")
        if not self.settled:
            lines.append("stopped: the passes still changed the graph in their last round")
        return "\n".join(lines)

    @collector_paused()
    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. A witness's numbers are text, since JSON has no NaN or infinity."""
        names = value_names(self.after)
        fired = [
            {
                "pass": item.pass_name,
                "rule": item.rule,
                "why": item.why,
                "source": item.source,
                "removed": [node.op.name for node in item.removed],
                "added": [node.op.name for node in item.added],
            }
            for item in self.fired
        ]
        declined = [
            {
                "pass": item.pass_name,
                "rule": item.rule,
                "value": names.get(item.node.result, "?"),
                "op": item.node.op.name,
                "source": item.source,
                "reason": item.reason,
                "witness": item.witness and _witness_fields(item.witness),
            }
            for item in self.declined
        ]
        return {"fired": fired, "declined": declined, "idle": list(self.idle)}


def _witness_fields(witness: Witness) -> dict[str, Any]:
    return {
        "inputs": list(map(repr, witness.inputs)),
        "kept": repr(witness.kept),
        "dropped": repr(witness.dropped),
        "text": str(witness),
    }
