"""`opgraph compare`, and the other places that take passes."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.driver import stopwatch
from tests.command_line import opgraph
from tests.passes.graphs import ops

PROGRAM = """
import opgraph as og

def round_trip(x, y):
    return x.astype("float32").astype("float16") + y

def chain(x, y):
    return -(x * y) + y

def double(x):
    x *= 2

def positives(x):
    return -og.aclnn.masked_select(x, x > 0) * 3

def look_up(table, index):
    return og.aclnn.index_select(table, 0, index)

@og.rule(og.l0.Add)
def first_operand(node):
    return node.operands[0]

unfused = og.FusionPolicy(max_nodes=1)
"""
ROUND_TRIP = "program.py:round_trip float16[2048] float16[2048]"
MODEL = """<ir_version: 10, opset_import: ["": 18]>
model (float[N, 64] x) => (float[N, 64] y) {{ a = Neg(x) \n [second] y = {}(a) }}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stopwatch, "_TURN_SECONDS", 0)
    Path("program.py").write_text(PROGRAM)


def compare(line):
    return json.loads(opgraph(f"compare {line} --json").out)


def column(found, key):
    return [pipeline[key] for pipeline in found["pipelines"]]


def test_policies_side_by_side():
    line = "program.py:chain float32[2048] float32[2048]"
    found = compare(f"{line} --passes default --passes default,program.py:unfused")
    tensor = 2048 * 4
    assert column(found, "kernels") == [1, 3]
    assert column(found, "bytes_moved") == [3 * tensor, (3 + 2 + 3) * tensor]
    assert column(found, "workspace") == [0, 2 * tensor]
    assert column(found, "bits_changed") == [False, False]
    assert min(column(found, "cpu_time_us")) > 0
    assert (found["timed_on"], found["caveats"]) == ("cpu", [])


@pytest.mark.parametrize("passes", ["none", "casts,dce", "fuse", "default,program.py:unfused"])
def test_the_figures_are_the_reports(passes):
    (found,) = compare(f"{ROUND_TRIP} --passes {passes}")["pipelines"]
    fused = json.loads(opgraph(f"report {ROUND_TRIP} --passes {passes} --json").out)["fused"]
    for key in "kernels", "casts", "bytes_moved", "workspace":
        assert found[key] == fused[key]


def test_a_lossy_rule_shows_with_its_witness():
    code, out, _ = opgraph(f"compare {ROUND_TRIP} --passes none --passes program.py:first_operand")
    assert code == 0
    assert ["bits", "same", "changed"] in [line.split() for line in out.splitlines()]
    assert "After program.py:first_operand, result 0[" in out
    assert "It is no NPU's time" in out


def test_each_graph_is_timed_as_it_is_in_turns_and_on_fresh_inputs(monkeypatch):
    runs, one_run = [], stopwatch.Stopwatch._one_run

    def watched(self):
        runs.append((ops(self.graph), self.inputs[0].tolist()))
        return one_run(self)

    monkeypatch.setattr(stopwatch.Stopwatch, "_one_run", watched)
    np.save("x.npy", np.float32([1, 2]))
    compare("program.py:double x.npy --turns 2")
    plain, optimized = runs[:2]
    assert len(plain[0]) > len(optimized[0])
    assert runs == [(plain[0], [1, 2]), (optimized[0], [1, 2])] * 3


def test_an_onnx_model_at_given_sizes():
    onnx.save(onnx.parser.parse_model(MODEL.format("Abs")), "model.onnx")
    found = compare("model.onnx --size N=32")
    assert (found["sizes"], column(found, "kernels")) == ({"N": 32}, [2, 1])
    assert column(found, "bytes_moved") == [4 * 32 * 64 * 4, 2 * 32 * 64 * 4]
    assert "no dimension named 'M'" in opgraph("compare model.onnx --size M=2").err


def test_files_set_the_sizes_of_a_saved_graph():
    opgraph("opt program.py:chain float32[N] float32[N] -o saved.opgraph")
    np.save("x.npy", np.ones(2048, ">f4"))
    found = compare("saved.opgraph x.npy x.npy --passes fuse")
    assert found["sizes"] == {"N": 2048}
    assert ["already optimized" in caveat for caveat in found["caveats"]] == [True]
    assert (
        "N=3, but the tensors 2048" in opgraph("compare saved.opgraph x.npy x.npy --size N=3").err
    )


def test_sizes_from_data():
    found = compare("program.py:positives float32[2048] --passes default")
    assert (column(found, "bits_changed"), found["caveats"]) == ([False], [])


def test_what_cannot_run_keeps_its_other_figures():
    np.save("index.npy", np.full(2048, 9))
    found = compare("program.py:look_up float32[4,2] index.npy --passes default")
    assert column(found, "cpu_time_us") == [None]
    assert "No time was measured after default" in found["caveats"][0]


def test_an_opaque_call_is_named_by_compare_and_its_node_by_chips():
    onnx.save(onnx.parser.parse_model(MODEL.format("com.example.Odd")), "model.onnx")
    model = onnx.load("model.onnx")
    model.opset_import.add(domain="com.example", version=1)
    onnx.save(model, "model.onnx")
    found = compare("model.onnx")
    assert (column(found, "kernels"), column(found, "bits_changed")) == ([1, 1], [None, None])
    assert "Odd" in found["caveats"][0]
    assert "\nsecond\n" in opgraph("chips model.onnx").out


@pytest.mark.parametrize("command", ["opt", "report", "explore", "run", "export"])
def test_a_second_passes_is_refused(command):
    code, _, err = opgraph(f"{command} {ROUND_TRIP} --passes casts --passes fuse")
    assert code == 1
    assert "--passes is given 2 times" in err
    assert [path.name for path in Path().iterdir()] == ["program.py"]


@pytest.mark.parametrize("command", ["run", "export"])
def test_an_output_does_not_replace_a_file_of_passes(command):
    Path("rules.py").write_text(PROGRAM)
    assert "also an input" in opgraph(f"{command} abs --passes rules.py:unfused -o rules.py").err


def test_run_takes_passes():
    np.save("x.npy", np.float16([1, 2]))
    line = "run program.py:round_trip x.npy x.npy"
    assert "[2. 4.]" in opgraph(line).out
    assert "[1. 2.]" in opgraph(f"{line} --passes program.py:first_operand").out
    assert "takes no passes" in opgraph(f"{line} --passes fuse --backend npu").err


def test_export_runs_only_the_passes_named():
    def exported(passes):
        assert opgraph(f"export {ROUND_TRIP} --passes {passes} --functions").code == 0
        return [node.op_type.partition("_")[0] for node in onnx.load("model.onnx").graph.node]

    assert (exported("noops,dce").count("Cast"), exported("default").count("Cast")) == (2, 0)
    assert "Add" not in exported("program.py:first_operand,dce")
    assert "leave out one" in opgraph(f"export {ROUND_TRIP} --passes dce --no-optimize").err


@og.rule(og.l0.RealDiv)
def undivided(node):
    x, y = node.operands
    return x if y.op is og.l0.Constant else None


def divide(x, y):
    return x / y


def test_a_jitted_rule_sees_every_scalar():
    x, jitted = np.float32([3, 6]), og.jit(divide, passes=undivided)
    assert [jitted(x, y).tolist() for y in (3.0, 5.0, 7.0, 3.0)] == [[3, 6]] * 4
    assert og.jit(divide)(x, 3.0).tolist() == [1, 2]


@pytest.mark.parametrize("has_side_effect", [False, True])
def test_jit_adds_no_default_passes(has_side_effect, monkeypatch):
    prepared, prepare = [], og.backends.load("cpu").prepare
    monkeypatch.setattr("opgraph.backends.cpu.prepare", lambda x: prepared.append(x) or prepare(x))
    calls = []

    @og.jit(passes=iter(["noops", "dce"]))
    def twice_negated(x):
        if has_side_effect:
            calls.append(1)
        return og.aclnn.neg(-x)

    assert twice_negated(np.float32([1])).tolist() == [1]
    assert {(tuple(ops(graph)), graph.kernels) for graph in prepared} == {(("Neg", "Neg"), ())}


def test_jit_keeps_its_passes_in_a_pickle():
    copy = pickle.loads(pickle.dumps(og.jit(divide, passes=["fusion"])))
    with pytest.raises(og.OpgraphError, match="unknown pass 'fusion'"):
        copy(np.float32([1]), 2.0)
