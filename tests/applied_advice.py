"""Checks a piece of advice against the launches of the whole edited program."""

import pytest

import opgraph as og
from opgraph.advice import recommend
from opgraph.ir import Graph, Input
from opgraph.ir.verifier import verify_graph
from opgraph.lowering.program import Call, lower_program


def advise(program):
    return [piece for edit in recommend(program) for piece in edit.pieces]


def assert_holds(advice, graph):
    """Gives the graph after the edit."""
    edited = lower_program(advice.trial.applied())
    verify_graph(edited.program)
    before, after = og.launches(lower_program(advice.trial.survey.program)), og.launches(edited)
    ahead = [_launches_alone(node) for node in advice.trial.prepared if node.op is Call]
    kernels = len(after.kernels) - sum(len(call.kernels) for call in ahead)
    moved = after.bytes_moved - sum(call.bytes_moved for call in ahead)
    assert len(before.kernels) - kernels == advice.saving.kernels, advice.text
    assert before.bytes_moved - moved == advice.saving.bytes_moved, advice.text
    duration = after.duration_us - sum(call.duration_us for call in ahead)
    assert before.duration_us - duration == pytest.approx(advice.saving.duration_us), advice.text
    assert _refusals(after) <= _refusals(before), advice.text
    return edited


def _launches_alone(call):
    inputs = [Input(spec=x.spec, name=f"x{i}") for i, x in enumerate(call.operands)]
    return og.launches(lower_program(Graph.of(inputs, call.with_operands(inputs).results)))


def _refusals(launches):
    return sum(call.refusal is not None for call in launches.calls)
