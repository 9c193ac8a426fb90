"""opgraph diff, and the totals that it shares with the other commands."""

import json
from pathlib import Path

import pytest

import opgraph as og
from opgraph.profiles import compare
from tests.command_line import opgraph
from tests.profiles.writing import Row, kernel, write_table

OLD = """from opgraph import aclnn
def step(x):
    y = aclnn.exp(x)
    y = aclnn.exp(y)
    return aclnn.tanh(y)
"""
NEW = """from opgraph import aclnn

def step(x):
    y = aclnn.exp(x)
    y = aclnn.exp(y * x.T)
    y = aclnn.exp(y)
    return aclnn.tanh(y).astype("float16")
"""
X = "float32[8,8]"
STEP = [kernel("Exp", "Exp"), kernel("Exp", "Exp"), kernel("Tanh", "Tanh")]


@pytest.fixture(autouse=True)
def programs(in_empty_folder):
    Path("old.py").write_text(OLD)
    Path("new.py").write_text(NEW)


def as_json(line):
    return json.loads(opgraph(f"{line} --json").out)


def grown(change, *figures):
    return [change["new"][x] - change["old"][x] for x in figures]


@pytest.mark.parametrize(
    ("figure", "grows"),
    [("casts", 1), ("copies", 1), ("kernels", 1), ("time", 1), ("ai-cpu", 0), ("ai-cpu,casts", 1)],
)
def test_only_a_named_figure_that_grew_fails(figure, grows):
    assert opgraph(f"diff old.py:step new.py:step {X} --fail-on {figure}").code == grows
    assert opgraph(f"diff new.py:step old.py:step {X} --fail-on {figure}").code == 0
    assert opgraph(f"diff new.py:step new.py:step {X} --fail-on {figure}").code == 0
    assert opgraph(f"diff old.py:step new.py:step {X}").code == 0


def test_lines_that_only_moved_are_not_changes():
    lines = as_json(f"diff old.py:step new.py:step {X}")["lines"]
    found = [
        (x["old_line"] and x["old_line"]["line"], x["new_line"]["line"], *grown(x, "kernels"))
        for x in lines
    ]
    assert found == [(None, 5, 3), (5, 7, 1)]
    assert (
        "new.py:5 (new)  y = aclnn.exp(y * x.T)" in opgraph(f"diff old.py:step new.py:step {X}").out
    )


@pytest.mark.parametrize("command", ["show --format text", "opt"])
def test_a_graph_file_is_a_baseline_after_its_source_has_changed(command):
    Path("base.opgraph").write_text(opgraph(f"{command} old.py:step {X}").out)
    Path("old.py").write_text("\n\n" + OLD)
    assert as_json(f"diff base.opgraph old.py:step {X}")["lines"] == []
    Path("old.py").write_text(NEW)
    outcome = opgraph(f"diff base.opgraph old.py:step {X} --fail-on casts")
    assert (outcome.code, outcome.err) == (1, "failed: casts grew from 0 to 1\n")


def test_each_version_imports_its_own_modules():
    for folder, text in ("a", OLD), ("b", NEW):
        Path(folder, "compared").mkdir(parents=True)
        Path(folder, "compared", "layers.py").write_text(text)
        Path(folder, "model.py").write_text("from compared.layers import step")
    assert opgraph(f"diff a/model.py:step b/model.py:step {X} --fail-on casts").code == 1


def test_every_command_gives_the_same_totals():
    predicted = as_json(f"launches new.py:step {X}")
    kernels = [x for call in predicted["calls"] for x in call["kernels"]]
    totals = predicted["totals"]
    assert [totals[x] for x in ("kernels", "casts", "copies", "ai_cpu")] == [7, 1, 1, 0]
    assert as_json(f"report new.py:step {X}")["totals"] == totals
    assert as_json(f"diff old.py:step new.py:step {X}")["new"]["totals"] == totals
    path = write_table([Row(x["name"], x["duration_us"]) for x in kernels])
    assert as_json(f"profile {path}")["totals"] == pytest.approx(totals)


def steps(count, rows=STEP):
    return [row._replace(step=step) for step in range(count) for row in rows]


def test_profiles_compare_by_the_step():
    write_table(steps(7), "old.csv")
    write_table(steps(3), "same.csv")
    write_table(steps(3, [*STEP, kernel("Cast", "Cast", 0.3, "AI_CPU")]), "new.csv")
    assert opgraph("diff same.csv old.csv --fail-on kernels,time,ai-cpu").code == 0
    made = as_json("diff old.csv new.csv --fail-on kernels,ai-cpu --fail-on time")
    assert len(made["failures"]) == 3 and list(made["ops"]) == ["Cast"]
    assert opgraph("diff old.csv new.csv --fail-on time --tolerance 4").code == 1
    assert opgraph("diff old.csv new.csv --fail-on time --tolerance 6").code == 0


def test_profiles_get_lines_from_their_program():
    write_table(STEP * 2, "old.csv")
    write_table([STEP[0], STEP[1]._replace(us=5), STEP[2]] * 3, "new.csv")
    (line,) = as_json(f"diff old.csv new.csv --against old.py:step {X}")["lines"]
    assert (line["code"], *grown(line, "duration_us", "kernels")) == ("y = aclnn.exp(y)", 3, 0)
    assert opgraph(f"diff old.py:step new.csv {X} --fail-on kernels,casts").code == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("full.csv level0.csv --fail-on ai-cpu", "the new profile does not give"),
        ("level0.csv full.csv --fail-on casts,ai-cpu", "the old profile does not give"),
        (f"old.py:step full.csv {X} --fail-on time", "one side is measured"),
        ("full.csv full.csv --fail-on cast", "'cast' is not a figure"),
        ("full.csv full.csv --fail-on ''", "'' is not a figure"),
        ("full.csv full.csv --fail-on time --tolerance nan", "expected a percentage"),
        (f"old.py:step new.py:step {X} --size N=2", "named 'N'"),
        (f"old.py:step new.py:step {X} --against old.py:step", "two profiles"),
    ],
)
def test_a_guard_that_cannot_be_checked_does_not_pass(line, cause):
    write_table(STEP, "full.csv")
    write_table(STEP, "level0.csv", level=0)
    outcome = opgraph(f"diff {line}")
    assert outcome.code == 1 and cause in outcome.err


def test_a_call_that_the_chip_refuses_is_no_saving():
    old, new = (og.lower("gelu", f"{dtype}[4]") for dtype in ("float32", "bfloat16"))
    diff = compare(old, new, chip="310P")
    assert diff.totals.growth("kernels") <= 0
    assert "a refused call to aclnnGelu is new" in diff.failures("kernels")[0]
    assert compare(new, new, chip="310P").failures("kernels") == []


def test_a_new_opaque_call_is_no_saving():
    torch = pytest.importorskip("torch")
    old, new = (og.record(f, torch.eye(4)) for f in (torch.exp, torch.linalg.matrix_exp))
    (failure,) = compare(old, new).failures("kernels")
    assert "an opaque call" in failure and "matrix_exp" in failure


def test_modules_compare_with_their_layers_together():
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self, depth):
            super().__init__()
            blocks = (torch.nn.Sequential(torch.nn.Tanh()) for _ in range(depth))
            self.layers, self.head = torch.nn.Sequential(*blocks), torch.nn.ReLU()

        def forward(self, x):
            return self.head(self.layers(x))

    old, new = (og.from_torch(Model(depth), torch.ones(4)) for depth in (2, 5))
    assert [(x.key, x.growth("kernels")) for x in compare(old, new).modules] == [("layers.*.0", 3)]


def test_a_long_report_shows_the_top_ten_lines_first():
    casts = "".join(f"    yield x[:{1000 * n}].astype('float16')\n" for n in range(1, 14))
    Path("many.py").write_text(f"def casts(x):\n{casts}step = lambda x: list(casts(x))")
    command = "report many.py:step float32[13000] --by line"
    short, whole = opgraph(command).out, opgraph(f"{command} --all").out
    assert (short.count("1x Cast"), whole.count("1x Cast")) == (10, 13)
    assert "and 3 more" in short and "x[:13000]" in short and "x[:1000]" not in short
