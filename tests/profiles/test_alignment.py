"""A profile against its program."""

import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

import opgraph as og
from opgraph.profiles.search import _Pattern, find_runs
from opgraph.targets.loading import load_target
from tests.command_line import opgraph
from tests.profiles.writing import kernel, write_table
from tests.reference_data import SHARED, needs_shared

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
PROGRAM = """from opgraph import aclnn
def step(x, y):
    view = x.T
    z = aclnn.exp(view) + y
    aclnn.inplace_copy(x, z)
    return aclnn.tanh(z) * z
"""
ARGUMENTS = "float32[4,4] float16[4,4]"
SHAPED = {"given": "4,4 FLOAT", "made": "4,4 FLOAT"}
# The copy is a memcpy, which has no row.
STEP = [
    kernel("Exp", "Transpose", 1, **SHAPED),
    kernel("Exp", "Exp", 2, **SHAPED),
    kernel("Add", "Add", 4, **SHAPED),
    kernel("Tanh", "Tanh", 8, **SHAPED),
    kernel("Mul", "Mul", 16, **SHAPED),
]


@pytest.fixture
def graph():
    Path("program.py").write_text(PROGRAM)
    return load_target("program.py:step", ARGUMENTS.split())


def test_measured_times_get_kernels_and_lines(graph):
    slower = [row._replace(us=3 * row.us) for row in STEP]
    alignment = og.read_profile(write_table(STEP + slower)).against(graph)
    assert alignment.runs == 2 and alignment.measured_us == [2, 4, 8, None, 16, 32]
    assert {x.line: y.duration_us for x, y in alignment.lines.items()} == {6: 96, 4: 24, 3: 4}
    assert not (alignment.missing or alignment.unexpected or alignment.other_sizes)


def test_what_does_not_match_is_listed(graph):
    backward = [kernel("Mul", "Mul", 100), kernel("Sum", "ReduceSum", 200)] * 20
    path = write_table([*backward, *STEP, *backward, *STEP[:2], *STEP[3:], *STEP[:1]])
    command = f"profile {path} --against program.py:step {ARGUMENTS}"
    made = json.loads(opgraph(f"{command} --json").out)["against"]
    assert (made["runs"], made["matched"]["duration_us"]) == (2, 31 + 27)
    assert [x["kernels"] for x in made["unexpected"].values()] == [40, 40, 1]
    assert [x["op"] for x in made["kernels"] if x["missing_from_runs"]] == ["Add"]
    printed = opgraph(command).out
    assert "1  aclnnAdd_AddAiCore_Add at program.py:4" in printed
    assert "1x Transpose in aclnnExp at program.py:4: `self` is transposed" in printed


def test_measured_lines_get_advice():
    Path("twice.py").write_text("def f(x):\n    return x.astype('float32') * x.astype('float32')")
    path = write_table([kernel("Cast", "Cast", 7)] * 2 + [kernel("Mul", "Mul", 1)])
    printed = opgraph(f"profile {path} --against twice.py:f float16[4,8]").out
    assert "twice.py:2  (15.0 us in 3 kernels, 14.0 us of it in casts and copies)" in printed
    assert "exact: " in printed and "reuse" in printed


def test_other_shapes_are_pointed_out_and_another_program_is_refused(graph):
    printed = opgraph(f"profile {write_table(STEP)} --against program.py:step f32[5,5] f16[5,5]")
    assert "The result has another size in 5 kernels" in printed.out
    for rows in STEP[:2] * 9, [kernel("Abs", "Abs")], STEP[::-1]:
        with pytest.raises(og.OpgraphError, match="not a profile of this program"):
            og.read_profile(write_table(rows)).against(graph)


@QUICK
@given(st.text("abc", min_size=1, max_size=70), st.text("abcd", max_size=20))
def test_the_distances_are_levenshteins(pattern, text):
    ends = range(1, len(text) + 1)
    table = [[Levenshtein.distance(pattern, text[i:end]) for i in range(end + 1)] for end in ends]
    assert list(_Pattern(pattern).distances(text, is_anchored=True)) == [x[0] for x in table]
    assert list(_Pattern(pattern).distances(text, is_anchored=False)) == list(map(min, table))


@QUICK
@given(st.text("abc", min_size=1, max_size=6), st.integers(1, 9), st.integers(1, 6))
def test_repeated_steps_of_repeated_layers_pair_row_for_row(layer, layers, steps):
    program = layer * layers
    pairs = [pair for run in find_runs(program, program * steps) for pair in run.T.tolist()]
    assert pairs == [[row % len(program), row] for row in range(len(program) * steps)]


@QUICK
@given(st.data())
def test_steps_are_found_among_extra_and_missing_kernels(data):
    program = "PQR" + "abacd" * data.draw(st.integers(2, 8)) + "XYZ"
    place = st.integers(0, len(program) - 1)
    profile, steps = "", data.draw(st.integers(1, 5))
    for _ in range(steps):
        step = list(program)
        step[data.draw(place)] = ""
        step[data.draw(place)] += data.draw(st.text("abcd", max_size=2))
        profile += data.draw(st.text("ab", max_size=60)) + "".join(step)
    runs = list(find_runs(program, profile))
    assert len(runs) == steps and all(run.shape[1] >= len(program) - 1 for run in runs)
    rows = [row for run in runs for row in run[1]]
    assert rows == sorted(set(rows))
    assert all(program[i] == profile[j] for run in runs for i, j in run.T)


def test_noise_does_not_shift_the_runs_of_a_program_of_like_layers():
    draw, program = random.Random(0), "abcdefg" * 40
    profile = "".join(draw.choice(program) if draw.random() < 0.01 else x for x in program * 30)
    runs = list(find_runs(program, profile))
    in_place = sum(j % len(program) == i for run in runs for i, j in run.T)
    assert len(runs) == 30 and in_place > 0.98 * len(profile)


@needs_shared
@pytest.mark.parametrize("name", ["op_summary_mlp.csv", "trace_view_mlp.json"])
def test_the_real_mlp_aligns_row_for_row(name):
    torch = pytest.importorskip("torch")
    layers = [x for _ in range(4) for x in (torch.nn.Linear(1024, 1024), torch.nn.GELU())]
    graph = og.from_torch(torch.nn.Sequential(*layers[:-1]), torch.ones(32, 1024))
    profile = og.read_profile(SHARED / "profiles" / "samples" / name)
    alignment = profile.against(graph)
    assert alignment.runs == 5 and alignment.predicted.tolist() == list(range(7)) * 5
    assert [x.name for x in alignment.launches.kernels] * 5 == [x.name for x in profile.kernels]
    assert not (alignment.missing or alignment.unexpected or alignment.other_sizes)
    times = {str(i): sum(x.duration_us for x in profile.kernels[i::7]) for i in range(7)}
    assert {x: y.duration_us for x, y in alignment.modules.items()} == pytest.approx(times)
