"""Tries a rewrite on a program: whether its calls are still accepted, and what that saves.

`simplify` and the advice both decide by a `Trial`. It rebuilds only the calls that the rewrite
reaches, so its cost does not grow with the model.
"""

from __future__ import annotations

import bisect
import heapq
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from opgraph.ascend.chips import Chip, Core
from opgraph.ascend.model import CallLaunch, launch, with_sizes
from opgraph.ascend.model.results import total_us
from opgraph.ascend.program.canonical import are_equal, canonical_forms
from opgraph.ascend.storage import Roots, alone
from opgraph.ir import Graph, Input, Kind, Node, OpgraphError, Value
from opgraph.ir.cached import cached_property
from opgraph.ir.errors import NeedsFixedSize
from opgraph.ir.node import reachable
from opgraph.ir.opaque import Opaque
from opgraph.l0.core.views import Reshape, reshaped_strides
from opgraph.l0.families.reinterpret import Reinterpret
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.program import Call
from opgraph.lowering.registry import find_api
from opgraph.passes.analysis.patterns import beneath_views

# Gives the results of a call on other operands.
Rebuild = Callable[[Node, Sequence[Value]], Sequence[Value]]


class Rejected(OpgraphError):
    """A rewrite would break the program."""


# What trying a rewrite raises if it cannot be made.
REFUSALS = (Rejected, AclnnError, NeedsFixedSize)


class Saving(NamedTuple):
    """The launch model's figures before a rewrite, less those after it."""

    kernels: int
    ai_cpu_kernels: int
    bytes_moved: int
    duration_us: float


class Survey:
    """When each piece of a program's memory is written, and what its calls launch on a chip."""

    def __init__(self, program: Graph, chip: Chip) -> None:
        self.program = program
        self.chip = chip
        self.roots = Roots()
        self.outputs = set(program.outputs)
        self.step = {node: step for step, node in enumerate(program.nodes)}
        self.forwarded: dict[Value, Value] = {}  # by the rewrites that have been made since
        self._launches: dict[Node, CallLaunch] = {}
        self._writes: dict[Value, list[int]] = defaultdict(list)
        for node, step in self.step.items():
            for value in node.results if node.op in (Call, Opaque) else ():
                self._writes[self.roots[value]].append(step)

    def has(self, node: Node) -> bool:
        return node in self.step or node.op is Input

    def operands(self, node: Node) -> list[Value]:
        return [self.forwarded.get(operand, operand) for operand in node.operands]

    def is_intact(self, value: Value, through: int | None = None) -> bool:
        """Whether no call overwrites `value`, up to and including that step or else at all."""
        maker = beneath_views(value, limit=None)[0].node
        if not self.has(maker):
            return True
        steps = self._writes[self.roots[value]]
        writes = len(steps) if through is None else bisect.bisect(steps, through)
        return writes <= bisect.bisect(steps, self.step.get(maker, -1))

    def launch(self, call: Node) -> CallLaunch:
        if call not in self._launches:
            sized = alone(call).at(self._sizes).nodes[-1] if self._sizes else call
            self._launches[call] = launch(sized, self.roots, chip=self.chip)
        return self._launches[call]

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return with_sizes(self.program, {})[1]


class Trial:
    """Replaces the results of some nodes, and rebuilds each reader whose operands change spec.

    Raises one of `REFUSALS` if a call is refused or would read memory that has been overwritten,
    or if the program's outputs would change in dtype or layout. At most `spread` calls may change
    the dtype of their results. `prepared` values are made before the program runs, at no cost.
    """

    def __init__(
        self,
        survey: Survey,
        replacements: Mapping[Node, Sequence[Value]],
        rebuild: Rebuild = lambda call, operands: call.with_operands(operands).results,
        spread: int = 0,
        prepared: Iterable[Value] = (),
    ) -> None:
        self.survey = survey
        self.new: dict[Value, Value] = {}
        self.replaced: dict[Node, list[Node]] = {}  # with the nodes that take its place
        self.added: dict[Node, Sequence[Value]] = {}
        self.prepared = set(reachable(prepared, stop=survey.has))
        self._rebuild, self._spread = rebuild, spread
        self._changes_a_kernel = False
        pending = sorted(map(survey.step.__getitem__, replacements))
        queued = set(replacements)
        while pending:
            node = survey.program.nodes[heapq.heappop(pending)]
            results = replacements.get(node) or self._rebuilt(node)
            if results is None:
                continue
            self._replace(node, results)
            for reader in (x for value in node.results for x in survey.program.users[value]):
                if reader not in queued:
                    queued.add(reader)
                    heapq.heappush(pending, survey.step[reader])

    def _rebuilt(self, node: Node) -> Sequence[Value] | None:
        """A reader's results on its new operands, or None if it would not notice them."""
        olds = self.survey.operands(node)
        news = [self.new.get(x, old) for x, old in zip(node.operands, olds, strict=True)]
        changes = [(old, new) for old, new in zip(olds, news, strict=True) if old is not new]
        if node.op is Reinterpret:
            raise Rejected("a tensor that is viewed as another dtype would change")
        if node.op is Reshape:
            (x,) = news
            if reshaped_strides(x.shape, x.spec.strides, node.attrs["shape"]) is None:
                raise Rejected("a reshape would need a copy")
        if node.op.kind is Kind.VIEW:
            return node.with_operands(news).results
        self._require_intact([new for _, new in changes], self.survey.step[node])
        if all(old.spec == new.spec for old, new in changes):
            return None
        if node.op is not Call:
            raise Rejected("a tensor that is written through a view would change")
        if find_api(node.attrs["api"]).layout_sensitive:
            self._changes_a_kernel |= not all(are_alike(*change) for change in changes)
        results = self._rebuild(node, news)
        self._spread -= [x.spec for x in results] != [x.spec for x in node.results]
        if self._spread < 0:
            raise Rejected("too many results would change")
        return results

    def _replace(self, node: Node, results: Sequence[Value]) -> None:
        survey, step = self.survey, self.survey.step[node]
        made = reachable(results, stop=lambda x: survey.has(x) or x in self.added)
        for part in made:
            part.origin = part.origin or node.origin
            self.added[part] = part.operands
            if part.op is Call:
                self._require_intact(part.operands, step - 1)
        self.replaced[node] = made
        for old, new in zip(node.results, results, strict=True):
            self.new[old] = new
            if old.shape != new.shape:
                raise Rejected("a shape would change")
            is_shared = node.op is Call and new.node not in made
            if is_shared and survey.roots[old] is not survey.roots[new]:  # two tensors become one
                self._require_intact([old], None)
            if old in survey.outputs:
                self._require_intact([new], None)
                if old.spec != new.spec and not are_alike(old, new):
                    raise Rejected("an output would change its dtype or layout")

    def _require_intact(self, values: Iterable[Value], through: int | None) -> None:
        if not all(self.survey.is_intact(value, through) for value in values):
            raise Rejected("a tensor would be overwritten while it is needed")

    @cached_property
    def removed(self) -> Mapping[Node, Sequence[Value]]:
        """The replaced nodes and those that only they read, each with its operands."""
        survey, users = self.survey, self.survey.program.users
        needed = {*self.new.values(), *(x for node in self.added for x in node.operands)}
        removed = {node: survey.operands(node) for node in self.replaced}
        pending = list(removed)

        def is_unread(value: Value) -> bool:
            is_kept = value in needed or value in survey.outputs or value.op is Opaque
            return not is_kept and all(user in removed for user in users[value])

        for node in pending:
            for source in (x.node for x in removed[node]):
                is_candidate = source in survey.step and source not in removed
                if is_candidate and all(map(is_unread, source.results)):
                    removed[source] = survey.operands(source)
                    pending.append(source)
        return removed

    @cached_property
    def before(self) -> list[CallLaunch]:
        calls = (x.with_operands(operands) for x, operands in self.removed.items() if x.op is Call)
        return list(map(self.survey.launch, calls))

    @cached_property
    def after(self) -> list[CallLaunch]:
        calls = (node for node in self.added if node.op is Call and node not in self.prepared)
        return list(map(self.survey.launch, calls))

    @cached_property
    def saving(self) -> Saving:
        """Raises if the library refuses a call, whose kernels are then not known."""
        if any(call.refusal for call in (*self.before, *self.after)):
            raise Rejected("the library refuses a call")
        if {call.warning for call in self.after} - {"", *(call.warning for call in self.before)}:
            raise Rejected("CANN's docs do not promise a new call")
        return Saving(*map(operator.sub, _totals(self.before), _totals(self.after)))

    @cached_property
    def is_exact(self) -> bool:
        return self.keeps_bits()

    def keeps_bits(self, through: Iterable[Node] = ()) -> bool:
        """Whether canonical forms prove that the rest of the program sees the same bits.

        The proof may look into the nodes of `through`, which the rewrite leaves as they are.
        """
        outputs, kept = self.survey.outputs, {node: node.operands for node in through}
        seen = {old: new for old, new in self.new.items() if old.spec == new.spec or old in outputs}
        forms = partial(canonical_forms, chip=self.survey.chip)
        return not self._changes_a_kernel and are_equal(
            forms(seen, {**kept, **self.removed}), forms(seen.values(), kept | self.added)
        )

    def applied(self) -> Graph:
        """The whole program after the rewrite. It makes the prepared values itself."""
        program, nodes = self.survey.program, []
        new: dict[Value, Value] = {}
        for old in program.nodes:
            for node in self.replaced.get(old, [old]):
                nodes.append(node.with_operands([new.get(x, x) for x in node.operands]))
                new.update(zip(node.results, nodes[-1].results, strict=True))
            if old in self.replaced:
                new.update({x: new.get(self.new[x], self.new[x]) for x in old.results})
        return program.rebuilt(nodes, new).pruned()


def are_alike(old: Value, new: Value) -> bool:
    """Whether both are contiguous and of one dtype, so that a call picks the same kernel."""
    return old.dtype is new.dtype and old.spec.is_contiguous and new.spec.is_contiguous


def _totals(calls: Sequence[CallLaunch]) -> tuple[int, int, int, float]:
    kernels = [kernel for call in calls for kernel in call.kernels]
    on_ai_cpu = sum(kernel.core is Core.AI_CPU for kernel in kernels)
    return len(kernels), on_ai_cpu, sum(x.bytes_moved for x in kernels), total_us(kernels)
