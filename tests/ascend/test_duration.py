"""Estimated times: against real profiles, against the chips' peaks, and in the reports."""

import json
from pathlib import Path

import numpy as np
import pytest

import opgraph as og
from benchmarks.launch_model import FITTED_WORKLOAD, close_share, close_share_by_api, timings
from opgraph.ascend.chips import SERIES
from opgraph.ascend.model.duration import ai_core_us
from opgraph.ir.dtypes import float16
from opgraph.lowering.registry import all_apis
from tests.command_line import opgraph
from tests.reference_data import needs_shared

# Line 5 moves most bytes, line 6 launches most kernels, and line 7 casts on AI CPU.
PROGRAM = """\
from opgraph import aclnn


def f(x, y):
    wide = x.astype("float32")
    many = [y[i].astype("float32") for i in range(8)]
    slow = y[0].astype("complex128")
    return wide, many, aclnn.add(slow, slow)
"""
COMMAND = "timed.py:f float16[64,1024] float16[8,4]"


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("timed.py").write_text(PROGRAM)


def duration(api, *args, chip="910B"):
    return og.launches(og.lower(api, *args), chip=chip).duration_us


@needs_shared
def test_most_profiled_calls_are_estimated_within_a_factor_of_two():
    timed = timings(all_apis())
    held_out = [x for x in timed if x.record["workload"] != FITTED_WORKLOAD]
    assert close_share([x for x in timed if x.record["detail"] == "full"]) >= 0.85
    assert close_share(held_out) >= 0.70
    assert close_share_by_api(held_out) >= 0.70


@pytest.mark.parametrize("chip", SERIES)
def test_more_data_takes_longer(chip):
    sizes = np.unique(2 ** np.random.default_rng(0).uniform(0, 30, 40) // 1).astype(int)
    times = [duration("abs", f"float32[{size}]", chip=chip) for size in sizes]
    assert times == sorted(set(times))


@pytest.mark.parametrize(
    ("chip", "tflops", "tib_s"), [("910B2", 354, 1.6), ("910B4", 246, 0.8), ("950PR", 378, 1.4)]
)
def test_large_kernels_come_near_a_chips_published_peaks_and_do_not_pass_them(chip, tflops, tib_s):
    square = "float16[8192,8192]"
    at_peak = 2 * 8192**3 / (tflops * 1e6)
    assert at_peak < duration("mm", square, square, chip=chip) < 2 * at_peak
    at_peak = 2 * 2**32 / (tib_s * 2**40 / 1e6)
    assert at_peak < duration("abs", f"float32[{2**30}]", chip=chip) < 2 * at_peak


@pytest.mark.parametrize(
    ("op", "sibling"),
    [
        ("InplaceIndexAddWithSorted", "InplaceIndexAdd"),
        ("ScatterAddWithSorted", "ScatterAdd"),
        ("IndexPutWithSort", "IndexPutV2"),
        ("StatelessRandomNormalV3", "StatelessRandomUniformV3"),
    ],
)
def test_a_word_in_its_name_makes_a_kernel_no_sort_and_no_norm(op, sibling):
    own, other = (ai_core_us(SERIES["950"], x, float16, 2**26, 0) for x in (op, sibling))
    assert own == other


def test_one_scalar_on_ai_cpu_costs_what_profiles_show():
    assert 74 <= duration("cast", "float16[]", "complex128") <= 198


def test_an_assumed_bandwidth_is_stated():
    graph = og.lower("abs", "float32[4]")
    assert "an assumed bandwidth of 0.2 TB/s" in og.launches(graph, chip="310P").assumptions
    assert "assumed" not in og.launches(graph, chip="910B").assumptions


def test_reports_rank_by_time_and_agree_on_it(program):
    made = json.loads(opgraph(f"report {COMMAND} --by line --by module --json").out)
    assert [(x["line"], x["count"]) for x in made["lines"]] == [(7, 1), (6, 8), (5, 1)]
    whole, modules = made["written"], made["modules"].values()
    for parts in (made["ranking"], modules):
        assert sum(x["duration_us"] for x in parts) == pytest.approx(whole["duration_us"])
    assert sum(x["launches"] for x in made["ranking"]) == whole["kernels"] == 11
    assert sum(x["fused_us"] for x in modules) == pytest.approx(made["fused"]["duration_us"])
    assert f"Time: {whole['duration_us']:.1f} us" in opgraph(f"launches {COMMAND}").out
    assert "1x Cast on AI CPU in aclnnCast" in opgraph(f"report {COMMAND} --by line").out
