import json
from pathlib import Path

import pytest

import opgraph as og
from tests.command_line import opgraph
from tests.passes.graphs import ops

PROGRAM = """
import opgraph as og

def round_trip(x, y):
    return x.astype("float32").astype("float16") + y

def shift(x, y):
    x[1:] += y

def views(x):
    negated = -x
    return x.T, negated[::2], negated

@og.rule(og.l0.Add)
def first_operand(node):
    return node.operands[0]

unfused = og.FusionPolicy(max_nodes=1)
graph = og.trace(round_trip, og.spec("float16[2]"), og.spec("float16[2]"))
"""
ROUND_TRIP = "program.py:round_trip float16[1024] float16[1024]"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("program.py").write_text(PROGRAM)
    Path("a.opgraph").write_text(opgraph(f"show {ROUND_TRIP} --format text").out)


def report(line):
    return json.loads(opgraph(f"report {line} --json").out)


def figures(cost):
    return [cost[name] for name in ("kernels", "casts", "bytes_moved", "temporaries")]


def test_opt_rewrites_a_file_with_the_passes_named():
    assert ops(og.parse(opgraph("opt a.opgraph --verify").out)) == ["Add"]
    assert opgraph("opt a.opgraph --passes 'noops, DCE' -o b.opgraph") == (0, "", "")
    saved = og.parse(Path("b.opgraph").read_text())
    assert ops(saved) == ["Cast float32", "Cast float16", "Add"] and not saved.kernels


def test_opt_runs_and_explains_a_users_rule():
    outcome = opgraph("opt a.opgraph --passes default,program.py:first_operand --explain")
    assert ops(og.parse(outcome.out)) == []
    assert "fired 1x first_operand" in outcome.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--passes program.py:first_operand --verify -o b.opgraph", "the passes change a value"),
        ("--passes fusion -o b.opgraph", "did you mean fuse"),
        ("--passes program.py:shift", "@og.rule"),
        ("--passes program.py:absent", "defines no 'absent'"),
        ("-o a.opgraph", "--force"),
        ("--passes program.py:unfused -o program.py", "--force"),
    ],
)
def test_opt_refuses_and_writes_nothing(options, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = opgraph(f"opt a.opgraph {options}")
    assert outcome.code == 1 and cause in outcome.err and not outcome.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "command",
    ["export -o b.om", "export -o b.opgraph", "opt -o b.PT2", "run -o b.npz", "explore -o b.svg"],
)
def test_an_output_named_for_another_format_is_refused(command):
    before = set(Path().iterdir())
    outcome = opgraph(f"{command} a.opgraph")
    assert outcome.code == 1 and "this command writes" in outcome.err
    assert set(Path().iterdir()) == before


def test_report_counts_a_program_three_ways():
    made = report(ROUND_TRIP)
    assert figures(made["written"]) == [3, 2, (6 + 6 + 6) * 1024, (4 + 2) * 1024]
    assert figures(made["today"]) == figures(made["fused"]) == [1, 0, 6 * 1024, 0]
    assert "fold_chain" in [entry["rule"] for entry in made["account"]["fired"]]
    opgraph("opt a.opgraph -o b.opgraph")
    assert report("b.opgraph")["written"] == report("a.opgraph")["written"] == made["written"]


def test_report_keeps_what_fusion_alone_saves_apart():
    made = report("aclnnGtTensor float16[1024] float32[1024]")
    assert figures(made["written"]) == figures(made["today"]) == [2, 1, (6 + 9) * 1024, 0]
    assert figures(made["fused"]) == [1, 1, 7 * 1024, 0]
    assert made["written"]["workspace"] >= 4096 and made["fused"]["workspace"] == 0
    assert made["account"]["declined"][0]["witness"]["kept"] in ("True", "False")


@pytest.mark.parametrize(
    "line",
    [
        "aclnnGtTensor float32[64] float32[64]",
        "program.py:shift float32[65] float32[64]",
        "program.py:views float32[8,8]",
    ],
)
def test_report_claims_no_saving_for_steps_that_were_never_kernels(line):
    made = report(line)
    assert made["written"] == made["today"] == made["fused"]


def test_report_compares_policies_and_takes_sizes():
    made = report(
        "aclnnGtTensor float16[N] float32[N] --size N=100 --passes default,program.py:unfused"
    )
    assert figures(made["fused"]) == figures(made["written"]) == [2, 1, 1500, 0]
    assert "N = 100" in made["assumptions"]
    assert "N=128" in opgraph("report aclnnGtTensor --size N").err


def test_report_as_a_table_says_why_a_cast_stays_and_what_a_910b_refuses():
    printed = opgraph("report aclnnCast float32[4] float16").out
    assert "float16 does not hold every float32" in printed and "not a measurement" in printed
    assert "The 910B refuses" in opgraph("report aclnnCumprod complex64[4] 0 complex64").out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("show program.py:graph float32[4]", "own input types; unexpected float32[4]"),
        ("report program.py:graph x=float32[4]", "own input types; unexpected x=float32[4]"),
        ("diff program.py:graph a.opgraph float32[4]", "neither side takes arguments"),
        ("run program.py:graph float16[2] float16[2] 3", "takes the tensors (x, y)"),
    ],
)
def test_arguments_that_a_ready_graph_has_no_use_for_are_refused(line, cause):
    outcome = opgraph(line)
    assert outcome.code == 1 and cause in outcome.err and not outcome.out


@pytest.mark.parametrize("command", ["run", "diff program.py:round_trip"])
def test_a_ready_graph_leaves_the_arguments_to_the_command(command):
    assert opgraph(f"{command} program.py:graph float16[2] float16[2]").code == 0
