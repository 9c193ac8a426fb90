"""What `optimize` did and what it declined to do. Most of it is worked out when first read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from opgraph.ir import Graph, Node, Number
from opgraph.ir.printer import value_names
from opgraph.passes.memory import MemoryPlan, plan_memory


class Witness(NamedTuple):
    """Values that show why a node stays: the first is its operand's, any others its reader's."""

    inputs: tuple[Number, ...]
    kept: Number  # the result as the graph stands
    dropped: Number  # the result without the node

    @property
    def value(self) -> Number:
        return self.inputs[0]

    def __str__(self) -> str:
        inputs = " with ".join(map(repr, self.inputs))
        return f"{inputs} gives {self.kept!r}, and would give {self.dropped!r}"


def source_of(node: Node) -> str:
    return node.origin.source if node.origin else ""


class Firing(NamedTuple):
    """One rewrite. A node that one firing adds and another of its step removes is in no graph."""

    pass_name: str
    rule: str
    why: str  # the rule's own statement of why it is exact
    node: Node  # what the rule matched
    removed: tuple[Node, ...]  # nodes of the step's `before`
    added: tuple[Node, ...]  # nodes of the step's `after`

    @property
    def source(self) -> str:
        return source_of(self.node)


class Declined(NamedTuple):
    """A rewrite or a fusion that was considered at `node`, and not made."""

    pass_name: str
    rule: str
    node: Node
    reason: str
    witness: Witness | None = None

    @property
    def source(self) -> str:
        return source_of(self.node)


@dataclass(eq=False)
class Step:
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
    steps: Sequence[Step]  # those that changed the graph, in order
    last_runs: Sequence[Step]  # of each pass; earlier runs may decline what a later one does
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
        heard = {entry.pass_name for entry in self}
        return tuple(step.name for step in self.last_runs if step.name not in heard)

    @cached_property
    def memory(self) -> MemoryPlan | None:
        """The workspace plan, if the memory pass ran and every size is a number."""
        return plan_memory(self.after) if self.plans_memory and not self.after.names else None

    def __iter__(self) -> Iterator[Firing | Declined]:
        yield from self.fired
        yield from self.declined

    def __len__(self) -> int:
        return len(self.fired) + len(self.declined)

    def __repr__(self) -> str:
        return f"<Account of {len(self.fired)} rewrites in {len(self.steps)} steps>"

    def __str__(self) -> str:
        counts = Counter((item.pass_name, item.rule, item.why) for item in self.fired)
        lines = [
            f"fired {count}x {_label(pass_name, rule)}: {why}".removesuffix(": ")
            for (pass_name, rule, why), count in counts.items()
        ]
        for item in self.to_dict()["declined"]:
            place = f" ({item['source']})" if item["source"] else ""
            shown = f": {item['witness']['text']}" if item["witness"] else ""
            lines.append(
                f"declined {_label(item['pass'], item['rule'])} at"
                f" {item['value']} = {item['op']}{place}: {item['reason']}{shown}"
            )
        if self.idle:
            lines.append(f"nothing matched: {', '.join(self.idle)}")
        if not self.settled:
            lines.append("stopped: the passes still changed the graph in their last round")
        return "\n".join(lines)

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


def _label(pass_name: str, rule: str) -> str:
    return rule if rule == pass_name else f"{pass_name}.{rule}"


def _witness_fields(witness: Witness) -> dict[str, Any]:
    return {
        "inputs": list(map(repr, witness.inputs)),
        "kept": repr(witness.kept),
        "dropped": repr(witness.dropped),
        "text": str(witness),
    }
