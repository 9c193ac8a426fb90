"""Rewrite rules over calls: the savings that a chip can have today."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache, partial, update_wrapper

from opgraph.ascend.chips import Chip, as_chip
from opgraph.ascend.program.legalize import overlapped_slots
from opgraph.ascend.program.trials import REFUSALS, Rejected, Survey, Trial, are_alike
from opgraph.ascend.storage import stores
from opgraph.ir import Graph, GraphError, Kind, Node, Primitive, Value
from opgraph.ir.calls import fill_slots
from opgraph.l0.families.layout import Empty
from opgraph.lowering.program import Call, call_node
from opgraph.lowering.registry import find_api
from opgraph.lowering.signatures.c_types import TENSOR
from opgraph.lowering.signatures.parameters import Role
from opgraph.passes.analysis.patterns import beneath_views, views_of
from opgraph.passes.pipeline import Pass, run_until_settled
from opgraph.passes.rewrite import Outcome, Rewrites, Rule, Sweep
from opgraph.passes.rules import cse, dce

_LONG_LIST = 16  # tensors in one call


def simplify(program: Graph, chip: Chip | str = "910B") -> Graph:
    """The program without its dead and repeated calls, and without needless casts and copies.

    A cast or copy goes where that changes no bit, leaves every call accepted on `chip`, and
    adds no kernel, no AI CPU kernel and no traffic.
    """
    if program.program is not None:
        raise GraphError("simplify takes a graph's `.program`, which holds its aclnn calls")
    runs, _ = run_until_settled(program, _passes(as_chip(chip)))
    return runs[-1].after


def source_of(node: Node) -> Value | None:
    """What a call reads, if it only casts or copies that and does not broadcast it."""
    if node.op is not Call or not (api := find_api(node.attrs["api"])).copies:
        return None
    slot = node.attrs["args"][api.parameters.index(api.parameter(api.copies))]
    source: Value = node.operands[slot.index]
    return source if source.shape == node.result.shape else None


def has_new_outputs(call: Node) -> bool:
    return all(slot is None or call.operands[slot].op is Empty for _, slot, _ in stores(call))


def repeated_call(node: Node, sweep: Sweep, chip: Chip) -> Outcome:
    """An earlier call or view is the same, and neither result is overwritten."""
    if node.op is Call:
        is_intact = map(_survey(sweep, chip).is_intact, sweep.original(node).results)
        can_share = has_new_outputs(node) and all(is_intact)
    else:
        can_share = node.operands[0].op is not Empty  # equal allocations are different memory
    return cse.same_computation.function(node, sweep) if can_share else None


def read_the_source(node: Node, sweep: Sweep, chip: Chip) -> Outcome:
    """Every reader of this cast or copy computes the same from its source."""
    source = source_of(node)
    if source is None or not has_new_outputs(node):
        return None
    survey, copy = _survey(sweep, chip), sweep.original(node)
    if list_readers(survey, copy):
        return None
    return source if _forward(survey, {copy: copy.operands[node.operands.index(source)]}) else None


def read_the_sources(node: Node, sweep: Sweep, chip: Chip) -> Outcome:
    """As `read_the_source`, for the copies in a long list. One trial decides all that are alike."""
    if _batches not in sweep.memo:
        has_lists = any(map(has_long_list, sweep.graph.nodes))
        batches = _batches(_survey(sweep, chip)) if has_lists else ()
        sweep.memo[_batches] = {
            copy for batch in batches if _forward(_survey(sweep, chip), batch) for copy in batch
        }
    return source_of(node) if sweep.original(node) in sweep.memo[_batches] else None


def _forward(survey: Survey, sources: Mapping[Node, Value]) -> bool:
    """Let the readers of each copy read its source, if that is harmless."""
    current = {copy: [survey.forwarded.get(x, x)] for copy, x in sources.items()}
    trial = _harmless(lambda: Trial(survey, current))
    if trial:
        views = [view for copy in sources for view in views_of(survey.program, copy.result)]
        survey.forwarded |= {view: trial.new[view] for view in views}
    return trial is not None


def has_long_list(node: Node) -> bool:
    """A trial for each member of such a list would take quadratic time."""
    return len(node.operands) > _LONG_LIST


def list_readers(survey: Survey, copy: Node) -> frozenset[Node]:
    users = survey.program.users
    readers = (x for view in views_of(survey.program, copy.result) for x in users[view])
    return frozenset(filter(has_long_list, readers))


def _batches(survey: Survey) -> Iterable[dict[Node, Value]]:
    """The copies in long lists and their sources, grouped by list and by what they change."""
    listed = {
        node: (source, readers)
        for node in survey.program.nodes
        if (source := source_of(node)) is not None
        and has_new_outputs(node)
        and (readers := list_readers(survey, node))
    }
    batches: dict[Hashable, dict[Node, Value]] = defaultdict(dict)
    for copy, (source, readers) in listed.items():
        last_read = max(map(survey.step.__getitem__, readers))
        is_intact = survey.is_intact(source, last_read) and survey.is_intact(copy.result)
        # A copy of another listed copy waits for a later round, when its source is settled.
        if is_intact and beneath_views(source, limit=None)[0].node not in listed:
            is_returned = not survey.outputs.isdisjoint(views_of(survey.program, copy.result))
            change = source.dtype, source.spec.is_contiguous, copy.result.dtype
            batches[readers, change, is_returned][copy] = source
    return batches.values()


def write_the_destination(node: Node, sweep: Sweep, chip: Chip) -> Outcome:
    """Only this cast or copy reads a call's result, and that call can store there itself."""
    source = source_of(node)
    if source is None or sweep.original(source.node) not in _survey(sweep, chip).step:
        return None
    trial = _harmless(lambda: store_directly(_survey(sweep, chip), sweep.original(node)))
    return _redirected(source.node, node).results if trial else None


def store_directly(survey: Survey, copy: Node) -> Trial:
    """Try to merge a cast or copy into the call that computes its source."""
    source = source_of(copy)
    if source is None or source.op is not Call or not has_new_outputs(source.node):
        raise Rejected("the source is not a call's new result")
    call = source.node
    parameter = stores(call)[0][0]
    if len(call.results) > 1 or parameter.role is not Role.OUT or parameter.ctype is not TENSOR:
        raise Rejected("the call has no single output to redirect")
    if len(survey.program.users[source]) > 1 or source in survey.outputs:
        raise Rejected("the source has other readers")
    if find_api(call.attrs["api"]).layout_sensitive and not are_alike(source, copy.result):
        raise Rejected("the call would pick another kernel")
    direct = _redirected(call, copy)
    if overlapped_slots(direct, survey.roots):
        raise Rejected("the call would overwrite its own input")
    return Trial(survey, {copy: direct.results})


def _redirected(call: Node, copy: Node) -> Node:
    """`call`, storing its one result where `copy` would put it."""
    api, parameter = find_api(call.attrs["api"]), stores(call)[0][0]
    _, slot, spec = stores(copy)[0]
    args = list(fill_slots(call.attrs["args"], call.operands))
    out = Empty(shape=spec.shape, dtype=spec.dtype) if slot is None else copy.operands[slot]
    args[api.parameters.index(parameter)] = out
    direct = call_node(api, args)
    direct.origin = call.origin
    return direct


def _harmless(attempt: Callable[[], Trial]) -> Trial | None:
    """The trial, if it is accepted, changes no bit and adds no cost."""
    try:
        trial = attempt()
        return trial if trial.is_exact and min(trial.saving) >= 0 else None
    except REFUSALS:
        return None


def _survey(sweep: Sweep, chip: Chip) -> Survey:
    if Survey not in sweep.memo:
        sweep.memo[Survey] = Survey(sweep.graph, chip)
    survey: Survey = sweep.memo[Survey]
    return survey


@cache
def _passes(chip: Chip) -> tuple[Pass, ...]:
    """Each rule gets its own pass, since a `Survey` is of the program as a sweep found it."""

    def rule(function: Callable[..., Outcome], *targets: Primitive | Kind) -> Rule:
        return Rule(update_wrapper(partial(function, chip=chip), function), targets)

    return (
        dce.PASS,
        Rewrites("cse", rule(repeated_call, Call, Kind.VIEW)),
        Rewrites("sources", rule(read_the_source, Call), changes_dtypes=True),
        Rewrites("lists", rule(read_the_sources, Call), changes_dtypes=True),
        Rewrites("destinations", rule(write_the_destination, Call)),
    )
