"""Opaque calls: kept by every pass, saved, shown, and refused by whatever would run them."""

import json
import pickle
import random

import pytest

import opgraph as og
from opgraph import aclnn, ascend
from opgraph.ir import GraphError
from opgraph.ir.opaque import Unmapped
from opgraph.ir.verifier import verify_graph
from opgraph.views.report import report
from tests.command_line import opgraph

MATRIX = "float32[4,8]"


def unknown(name, x, writes=False):
    results = x.tracer.opaque(name, "it is custom", [x], [x.spec] * (not writes), [0] * writes)
    return x if writes else results[0]


def step(x):
    y = aclnn.exp(x)
    unknown("all_reduce", y, writes=True)
    x.tracer.opaque("barrier", "it is collective", [], [])
    unknown("log", aclnn.abs(x))
    return unknown("mine", y) + unknown("mine", y)


NAMES = ["all_reduce", "barrier", "log", "mine", "mine"]


def names(graph):
    return [call.attrs["name"] for call in graph.opaque_calls]


def random_program(seed):
    """A function of calls, views and opaque calls, and the names of the last in order."""
    rng = random.Random(seed)
    kinds = rng.choices(["call", "copy", "view", "new", "write", "barrier"], k=14)
    picks = [rng.random() for _ in kinds]

    def program(x):
        pool = [x]
        for kind, pick in zip(kinds, picks, strict=True):
            chosen = pool[int(pick * len(pool))]
            match kind:
                case "call":
                    pool.append(aclnn.exp(chosen))
                case "copy":
                    pool.append(chosen.astype("float32"))
                case "view":
                    pool.append(chosen.T)
                case "barrier":
                    x.tracer.opaque(kind, "", [], [])
                case _:
                    pool.append(unknown(kind, chosen, writes=kind == "write"))
        return pool[-1]

    return program, [kind for kind in kinds if kind in ("new", "write", "barrier")]


@pytest.mark.parametrize("seed", range(25))
def test_no_pass_merges_drops_or_reorders_them(seed):
    program, expected = random_program(seed)
    graph = og.trace(program, MATRIX)
    optimized = og.optimize(graph)
    for level in optimized, ascend.simplify(graph.program), graph.pruned():
        verify_graph(level)
        assert names(level) == expected
    assert str(og.parse(str(optimized))) == str(optimized)
    assert len(report(graph).launches.opaque_calls) == len(expected)


def test_a_rule_for_every_node_does_not_see_them():
    @og.rule
    def bypass(node):
        return node.operands[0] if node.operands else None

    assert names(og.optimize(og.trace(step, MATRIX), [bypass])) == NAMES


def test_a_copy_stays_if_an_opaque_call_overwrites_it_or_its_source():
    def program(x):
        before, changed = x.astype("float32"), x.astype("float32")
        unknown("write", changed, writes=True)
        unknown("write", x, writes=True)
        return before + changed

    graph = og.trace(program, MATRIX)
    assert len(ascend.simplify(graph.program).nodes) == len(graph.program.nodes)
    assert graph.written_inputs == (0,)


def test_they_are_saved_with_their_places_and_named_sizes():
    graph = pickle.loads(pickle.dumps(og.trace(step, "float32[N,8]")))
    first = graph.at({"N": 3}).opaque_calls[-1]
    assert (first.origin.api, first.origin.file, first.result.shape) == ("mine", __file__, (3, 8))


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ("name=3, why='', results=(), writes=(0,)", "one line of text"),
        ("name='a\\x1b', why='', results=(), writes=(0,)", "one line of text"),
        ("name='a', why='', results=(3,), writes=()", "tuple of specs"),
        ("name='a', why='', results=(), writes=(1,)", "operands' positions"),
        ("name='a', why='', results=(), writes=()", "no result"),
    ],
)
def test_a_malformed_one_in_a_file_is_refused(attrs, cause):
    with pytest.raises(GraphError, match=cause):
        og.parse(f"version = 2\nx = Input('float32[2]')\nv0 = Opaque(x, {attrs})\nOutput(v0)")


@pytest.mark.parametrize(
    "use", [og.compile, og.to_onnx, lambda x: og.verify(x, x), lambda x: og.compile(x, "npu")]
)
def test_running_and_exporting_are_refused_by_name(use):
    with pytest.raises(Unmapped, match=r"barrier: it is collective\n.*test_opaque.py") as refusal:
        use(og.trace(step, MATRIX))
    counts = {name: len(places) for (name, _), places in refusal.value.places.items()}
    assert counts == {"all_reduce": 1, "barrier": 1, "log": 1, "mine": 2}


def test_their_time_is_unknown_and_the_rest_is_counted():
    graph = og.trace(step, MATRIX)
    for level in graph, og.optimize(graph), graph.replace(program=None):
        launches = og.launches(level)
        assert [call.api for call in launches.calls if call.duration_us is None] == NAMES
        assert [kernel.op for kernel in launches.kernels] == ["Exp", "Abs", "Add"]
    assert "Opaque: 5 of 8 calls" in str(og.launches(graph))
    assert report(graph).fused.kernels == 3


def test_every_display_names_them(tmp_path):
    graph = og.trace(step, MATRIX)
    file = tmp_path / "step.opgraph"
    file.write_text(str(graph))
    commands = ["show", "launches", "chips", "report", "report --by line --by module"]
    shown = [opgraph(f"{command} {file}").out for command in commands]
    for text in *shown, graph.to_mermaid(), graph.to_dot(), graph._repr_svg_():
        assert "all_reduce" in text
    assert " + ?" in shown[-1]
    found = json.loads(opgraph(f"report {file} --json").out)["opaque"]
    assert (found["calls"], found["share_of_calls"], found["duration_us"]) == (5, 5 / 8, None)
    assert found["tensor_bytes"] == 8 * 128
