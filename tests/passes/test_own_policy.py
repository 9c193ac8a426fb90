"""What takes a graph leaves the rewrites and fusion that its user chose."""

import json
import pickle

import pytest

import opgraph as og
from opgraph import aclnn
from opgraph.ascend.chips import DEFAULT_CHIP
from opgraph.explorer.data import gather
from opgraph.sources import Sources
from tests.command_line import opgraph

APART = [*og.default_passes, og.FusionPolicy(max_nodes=1)]
UNFUSED = ["noops", "copies"]
RELOADS = {
    "in memory": lambda graph: graph,
    "text": lambda graph: og.parse(str(graph)),
    "pickle": lambda graph: pickle.loads(pickle.dumps(graph)),
    "l0 alone": lambda graph: og.parse(str(graph.replace(program=None))),
}


def traced():
    return og.trace(lambda x: aclnn.neg(aclnn.neg(aclnn.abs(x) + x)) * x, og.spec("float32[8]"))


@pytest.mark.parametrize("reload", RELOADS)
@pytest.mark.parametrize("passes", [APART, UNFUSED, []], ids=["apart", "unfused", "none"])
def test_compile_and_export(passes, reload):
    chosen = og.optimize(traced(), passes)
    graph = RELOADS[reload](chosen)
    compiled = og.compile(graph, "numpy").graph
    assert [node.op for node in compiled.nodes] == [node.op for node in chosen.nodes]
    assert len(compiled.kernels) == len(chosen.kernels)
    negations = [node for node in og.to_onnx(graph).graph.node if node.op_type == "Neg"]
    assert len(negations) == (0 if passes is APART else 2)


@pytest.mark.parametrize("reload", RELOADS)
def test_a_graph_that_nobody_optimized_gets_the_default_passes(reload):
    assert len(og.compile(RELOADS[reload](traced()), "numpy").graph.kernels) == 1


@pytest.mark.parametrize(("passes", "kernels"), [(APART, 3), (UNFUSED, 5)])
def test_report_and_explorer(passes, kernels, tmp_path):
    text = str(og.optimize(traced(), passes))
    (path := tmp_path / "own.opgraph").write_text(text)

    def reported(options=""):
        return json.loads(opgraph(f"report {path} --json {options}").out)["fused"]["kernels"]

    assert (reported(), reported("--passes default")) == (kernels, 1)
    assert (
        gather(og.parse(text), None, {}, DEFAULT_CHIP, Sources(), False, str)["costs"][-1][
            "kernels"
        ]
        == kernels
    )
    assert opgraph(f"show {path} --optimize --format text").out == text


def test_verify_compares_a_saved_graph_with_its_calls(tmp_path):
    wrong = og.rule(og.l0.Abs)(lambda node: node.operands[0])
    for passes, code in (APART, 0), ([wrong], 1):
        (path := tmp_path / "own.opgraph").write_text(str(og.optimize(traced(), passes)))
        outcome = opgraph(f"verify {path} --backend numpy")
        assert (outcome.code, "optimized program departs" in outcome.out) == (code, bool(code))
