"""The account, users' rules and og.verify."""

import json

import numpy as np
import pytest

import opgraph as og
from opgraph import l0
from opgraph.ir import Input
from opgraph.ir import dtypes as dt
from tests.passes.graphs import build, ops, optimized, traced
from tests.programs import random_program

ROW = "float32[16]"


@og.rule(l0.RealDiv)
def by_reciprocal(node):
    """Multiplying is cheaper."""
    x, y = node.operands
    if y.op is not l0.Constant:
        return "the divisor is not a constant"
    return x * (1 / y.node.attrs["value"])


@pytest.mark.parametrize("seed", range(25))
def test_the_firings_lead_from_each_graph_to_the_next(seed):
    graph = random_program(seed).graph
    result = og.optimize(graph)
    for step in result.account.steps:
        assert step.before is graph
        nodes = set(graph.nodes)
        for firing in step.fired:
            assert set(firing.removed) <= nodes | set(firing.added) and firing.why
            nodes = (nodes | set(firing.added)) - set(firing.removed)
        graph = step.after
        assert nodes == {step.carried.get(node, node) for node in graph.nodes}
    assert graph.nodes == result.nodes
    assert all(item.node in result.nodes for item in result.account.declined)
    assert all(node.origin for node in result.nodes)
    json.dumps(result.account.to_dict(), allow_nan=False)


def test_optimizing_changes_neither_the_graph_nor_an_optimized_one():
    graph = random_program(3).graph
    text, once = str(graph), og.optimize(graph)
    assert str(graph) == text and graph.account is None
    assert str(og.optimize(once)) == str(once)
    assert once.program is graph.program


@pytest.mark.parametrize("name", og.default_passes)
def test_each_pass_runs_alone(name):
    for seed in range(4):
        graph = optimized(random_program(seed).graph, [name])
        assert {entry.pass_name for entry in graph.account} <= {name}


def test_a_rule_fires_declines_or_is_idle():
    graph = og.optimize(build(lambda x, y: (x / 4) / y, ROW, ROW), [by_reciprocal])
    assert ops(graph) == ["Mul", "RealDiv"]
    assert str(graph.account).splitlines() == [
        "fired 1x by_reciprocal: Multiplying is cheaper.",
        "declined by_reciprocal at v2 = RealDiv: the divisor is not a constant",
    ]
    idle = og.optimize(build(lambda x: -x, ROW), by_reciprocal)
    assert str(idle.account) == "nothing matched: by_reciprocal"


def test_a_rule_after_the_default_passes_is_still_fused_and_keeps_its_source():
    graph = og.optimize(traced(lambda x: (x / 4) + 1, ROW), [*og.default_passes, by_reciprocal])
    assert [ops(kernel) for kernel in graph.kernels] == [["Mul", "Add"]]
    assert all(node.origin.file == __file__ for node in graph.nodes)


def test_a_rule_for_every_node_that_counts_readers():
    @og.rule
    def lone_negation(node, sweep):
        if node.op is l0.Neg and sweep.readers(node.result) == 1:
            return node.operands[0] * -1

    def function(x):
        shared = -x
        return -(shared * shared)

    assert ops(optimized(build(function, "int8[9]"), lone_negation)) == ["Neg", "Mul", "Mul"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda node: node.operands[0].to(dt.int8), r"returned int8\[16\]; expected float32\[16\]"),
        (lambda node: 3, "returned 3; expected a value"),
        (lambda node: [*node.operands] * 2, "2 values for 1"),
        (lambda node: abs(node.result), "reads the node that it replaces"),
        (lambda node: Input(spec=og.spec(ROW), name="new"), "not defined before it"),
        (lambda node: node.attrs["missing"], "KeyError"),
        (lambda node: -node.operands[0], "never settles"),
    ],
)
def test_a_rule_that_would_break_the_graph_is_named(body, cause):
    @og.rule(l0.Neg)
    def faulty(node):
        return body(node)

    with pytest.raises(og.OpgraphError, match=f"pass faulty failed at <Neg.*{cause}"):
        og.optimize(build(lambda x: -x, ROW), [*og.default_passes, faulty])


def test_passes_that_undo_each_other_stop():
    @og.rule(l0.Abs)
    def twice(node):
        return None if node.operands[0].op is l0.Neg else abs(-node.operands[0])

    graph = og.optimize(build(lambda x: abs(x), ROW), [twice, "algebra"])
    assert not graph.account.settled and "stopped" in str(graph.account)


@pytest.mark.parametrize(
    ("passes", "cause"),
    [
        (["cast"], "did you mean casts"),
        ([abs], "@og.rule"),
        ([["casts"]], "not a pass"),
        (None, "not a pass"),
    ],
)
def test_a_bad_list_of_passes_is_refused(passes, cause):
    with pytest.raises(og.OpgraphError, match=cause):
        og.optimize(build(lambda x: -x, ROW), passes)


def test_verify_tells_an_exact_rule_from_a_lossy_one():
    exact, lossy = build(lambda x: x / 4, ROW), build(lambda x: x / 3, ROW)
    assert og.verify(exact, og.optimize(exact, by_reciprocal)) is None
    rewritten = og.optimize(lossy, by_reciprocal)
    difference = og.verify(lossy, rewritten)
    x = np.float32(difference.operands["x"])
    assert x == difference.inputs["x"][difference.index]
    assert difference.before == x / np.float32(3) != difference.after == x * np.float32(1 / 3)
    assert og.verify(lossy, rewritten, rtol=1e-6, atol=1e-44) is None


@pytest.mark.parametrize(
    ("spec", "before", "after"),
    [
        ("float32[]", lambda x: x + 0.0, lambda x: x),
        ("float32[N]", lambda x: x - x, lambda x: l0.ZerosLike(x)),
        ("float32[3]", lambda x: x > 1234.5, lambda x: x >= 1234.5),
        ("float64[3]", lambda x: x.to(dt.float32).to(dt.float16), lambda x: x.to(dt.float16)),
        ("int32[2]", lambda x: x + 1 > x, lambda x: l0.Equal(x, x)),
    ],
)
def test_verify_finds_a_difference_at_a_rare_value(spec, before, after):
    assert og.verify(build(before, spec), build(after, spec))


def test_verify_compares_what_is_written():
    def adding(step):
        def function(x):
            x[1] += step

        return traced(function, "int8[2,2]")

    difference = og.verify(adding(1), adding(2))
    assert (difference.output, difference.index) == ("x", (1, 0))


def test_verify_finds_indices_that_are_in_range():
    def taking(change):
        return build(lambda x, i: l0.Take(change(x), i, axis=0), ROW, "int64[9]")

    assert og.verify(taking(abs), taking(abs)) is None
    assert og.verify(taking(abs), taking(l0.Neg))


def test_verify_says_why_it_compared_nothing():
    graph = build(lambda x: l0.Take(x, x.to(dt.int64) * 0 + 99, axis=0), ROW)
    with pytest.raises(og.OpgraphError, match=r"nothing was compared.*index 99 is outside"):
        og.verify(graph, graph)


def test_verify_refuses_graphs_of_other_types():
    with pytest.raises(og.OpgraphError, match=r"float32\[16\].*int8\[16\]"):
        og.verify(build(lambda x: x, ROW), build(lambda x: x, "int8[16]"))
