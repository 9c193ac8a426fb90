"""The rewrite engine: rules, and the sweep that applies them to a graph in linear time."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

from opgraph.ir import Graph, Input, Kind, Node, OpgraphError, Primitive, Value
from opgraph.ir.cached import cached_property
from opgraph.ir.node import adopt, watermark
from opgraph.ir.opaque import Opaque
from opgraph.passes.account import Declined, Firing, PassRun

# The values that replace the node's results; or a reason for leaving it; or None for no match.
Outcome: TypeAlias = Value | Sequence[Value] | str | None
RuleFunction: TypeAlias = Callable[..., Outcome]

_FIRINGS_PER_NODE = 30


class PassError(OpgraphError):
    """A pass is unknown, failed, or would have broken the graph."""


class Rule:
    """A function of a node, and optionally of the `Sweep`, that returns an `Outcome`."""

    def __init__(self, function: RuleFunction, targets: Sequence[Primitive | Kind] = ()) -> None:
        self.function = function
        self.targets = tuple(targets)
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.why = " ".join((function.__doc__ or "").split())
        self.takes_sweep = len(inspect.signature(function).parameters) > 1

    def matches(self, node: Node) -> bool:
        if node.op is Opaque:  # no rule can know what it does
            return False
        return not self.targets or node.op in self.targets or node.kind in self.targets

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


@overload
def rule(*targets: Primitive | Kind) -> Callable[[RuleFunction], Rule]: ...  # type: ignore[overload-overlap]
@overload
def rule(function: RuleFunction, /) -> Rule: ...
def rule(*targets: Any) -> Any:
    """Make a rewrite rule of a function, for nodes of these primitives or kinds, or for all nodes.

    The function takes a node. It returns the value that replaces the node's result, a string
    that says why it declines, or None. Its docstring says why the rewrite is right.
    """
    if len(targets) == 1 and callable(targets[0]) and not isinstance(targets[0], Primitive):
        return Rule(targets[0])
    for target in targets:
        if not isinstance(target, Primitive | Kind):
            raise PassError(f"a rule matches primitives such as og.l0.Cast, not {target!r}")
    return lambda function: Rule(function, targets)


class Rewrites:
    """A pass made of rules. At each node, the first rule that gives a replacement fires.

    `explain` adds reasons that can only be given once the whole graph is known. With
    `changes_dtypes`, a replacement may have another dtype; the rule answers for its readers.
    """

    def __init__(
        self,
        name: str,
        *rules: Rule,
        explain: Callable[[Graph], Iterable[Declined]] | None = None,
        changes_dtypes: bool = False,
    ) -> None:
        self.name = name
        self.rules = rules
        self.explain = explain
        self.changes_dtypes = changes_dtypes
        self._by_op: dict[Primitive, list[Rule]] = {}

    def rules_for(self, node: Node) -> list[Rule]:
        found = self._by_op.get(node.op)
        if found is None:
            found = [rule for rule in self.rules if rule.matches(node)]
            if isinstance(node.op.kind, Kind):
                self._by_op[node.op] = found
        return found

    def __call__(self, graph: Graph) -> PassRun:
        if any(map(self.rules_for, graph.nodes)):
            return Sweep(self, graph).run()
        return PassRun(self.name, graph, graph)


class Sweep:
    """One walk over a graph, operands first. What a rule builds is walked in its turn.

    A rule may ask for `readers(value)`, and keep notes for the length of the walk in `memo`.
    """

    def __init__(self, rewrites: Rewrites, graph: Graph) -> None:
        self.memo: dict[Any, Any] = {}
        self.graph = graph  # as it was when the walk began
        self._rewrites = rewrites
        self._start = watermark()
        self._pending = list(reversed(graph.nodes))
        self._placed: dict[Node, None] = {}
        self._new: dict[Value, Value] = {}
        self._originals: dict[Node, Node] = {}
        self._fired: list[tuple[Rule, list[Node], list[Node]]] = []
        self._declined: list[tuple[Rule, Node, str]] = []

    def readers(self, value: Value) -> int:
        """How many times the graph now reads `value`. Being an output counts as a read."""
        return self._reads.get(value, 0)

    def original(self, node: Node) -> Node:
        """The node as it was before its operands were replaced."""
        return self._originals.get(node, node)

    def is_placed(self, node: Node) -> bool:
        """Whether the walk has passed `node`, and it is still in the graph."""
        return node in self._placed

    @cached_property
    def _reads(self) -> dict[Value, int]:
        """Read counts. Built before the first change to the graph, and updated with each one."""
        reads: dict[Value, int] = {}
        for values in (*[node.operands for node in self.graph.nodes], self.graph.needed):
            for value in values:
                reads[value] = reads.get(value, 0) + 1
        return reads

    def run(self) -> PassRun:
        pending, name = self._pending, self._rewrites.name
        while pending:
            node = pending.pop()
            if self._new:
                node = self._carry(node)
            for rule in self._rewrites.rules_for(node):
                try:
                    if self._try(rule, node):
                        break
                except Exception as error:
                    raise _failure(name, rule, node, error) from error
            else:
                self._placed[node] = None
        before = after = self.graph
        if self._fired:
            after = before.rebuilt(self._placed, {v: self._resolve(v) for v in before.outputs})
        carried = {new: old for new, old in self._originals.items() if old.serial < self._start}

        def list_fired() -> Iterator[Firing]:
            successors = {old: new for new, old in self._originals.items()}
            for rule, removed, added in self._fired:
                gone = tuple([carried.get(node, node) for node in removed])
                made = tuple([successors.get(node, node) for node in added])
                yield Firing(name, rule.name, gone[0], rule.why, gone, made)

        def list_declined() -> Iterator[Declined]:
            for rule, node, reason in self._declined:
                if node in self._placed:
                    yield Declined(name, rule.name, node, reason)
            yield from self._rewrites.explain(after) if self._rewrites.explain else ()

        return PassRun(name, before, after, list_fired, list_declined, carried)

    def _resolve(self, value: Value) -> Value:
        while value in self._new:
            value = self._new[value]
        return value

    def _carry(self, node: Node) -> Node:
        """Rebuild the node if any of its operands has been replaced."""
        carried = node.with_operands(map(self._resolve, node.operands))
        if carried is not node:
            self._originals[carried] = node
            self._forward(node.results, carried.results)
        return carried

    def _forward(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        reads = self._reads
        for old, new in zip(olds, news, strict=True):
            self._new[old] = new
            reads[new] = reads.get(new, 0) + reads.pop(old, 0)

    def _try(self, rule: Rule, node: Node) -> bool:
        mark = watermark()
        outcome = rule.function(node, self) if rule.takes_sweep else rule.function(node)
        if outcome is None:
            return False
        if isinstance(outcome, str):
            self._declined.append((rule, node, outcome))
            return False
        made = tuple(outcome) if isinstance(outcome, tuple | list) else (outcome,)
        if made == node.results:
            return False
        self._replace(rule, node, _checked(node, made, self._rewrites.changes_dtypes), mark)
        return True

    def _replace(self, rule: Rule, node: Node, values: Sequence[Value], mark: int) -> None:
        if len(self._fired) > _FIRINGS_PER_NODE * len(self.graph.nodes):
            raise PassError("it never settles; it must decline the nodes that it builds itself")
        is_new = any(value.node.serial > mark for value in values)
        added = adopt(values, mark, node.origin) if is_new else []
        reads = self._reads
        operands = [operand for part in added for operand in part.operands]
        for value in (*values, *operands):
            self._check_defined(value, node, mark)
        for operand in operands:
            reads[operand] = reads.get(operand, 0) + 1
        self._forward(node.results, values)
        self._fired.append((rule, self._release(node), added))
        self._pending.extend(reversed(added))

    def _check_defined(self, value: Value, replaced: Node, mark: int) -> None:
        node = value.node
        if node is replaced:
            raise PassError("the replacement reads the node that it replaces")
        if node.op is Input:
            known = value in self._reads or value in self.graph.inputs
        else:
            known = node.serial > mark or node in self._placed
        if not known:
            raise PassError(f"the replacement reads {value!r}, which is not defined before it")

    def _release(self, node: Node) -> list[Node]:
        """Remove a replaced node, and those that only it read."""
        reads, removed = self._reads, [node]
        for dead in removed:
            for operand in dead.operands:
                reads[operand] -= 1
                source = operand.node
                if source in self._placed and not any(map(reads.get, source.results)):
                    del self._placed[source]
                    removed.append(source)
        return removed


def _checked(node: Node, made: Sequence[Any], any_dtype: bool) -> Sequence[Value]:
    if len(made) != len(node.results):
        raise PassError(f"it returned {len(made)} values for {len(node.results)} results")
    for old, new in zip(node.results, made, strict=True):
        if not isinstance(new, Value):
            raise PassError(f"it returned {new!r}; expected a value, a reason or None")
        if not (any_dtype or new.spec.dtype is old.spec.dtype) or new.spec.shape != old.spec.shape:
            raise PassError(f"it returned {new.spec.dense()}; expected {old.spec.dense()}")
    return made


def _failure(pass_name: str, rule: Rule, node: Node, error: Exception) -> PassError:
    who = f"pass {pass_name}" + ("" if rule.name == pass_name else f", rule {rule.name},")
    place = f" from {node.origin.source}" if node.origin and node.origin.file else ""
    cause = error if isinstance(error, OpgraphError) else f"{type(error).__name__}: {error}"
    return PassError(f"{who} failed at {node!r}{place}: {cause}")
