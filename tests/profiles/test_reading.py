"""The readers, on files written here and on real ones."""

import csv
import json
import re
import tracemalloc
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opgraph as og
from tests.command_line import opgraph
from tests.profiles.writing import (
    MSPROF,
    Row,
    event,
    events,
    kernel,
    save,
    table,
    write_json,
    write_table,
)
from tests.reference_data import SHARED, needs_shared, profiled_calls

SAMPLES = SHARED / "profiles" / "samples"
CALLS = [
    ("aclnnAdd", [kernel("Add", "Cast", 1.5, given="4,8 FLOAT16"), kernel("Add", "Add", 4.25)]),
    ("aclnnAdd", [kernel("Add", "Add", 1024.5)]),
    ("aclnnMatmul", [kernel("Matmul", "TransData", 8), kernel("Matmul", "MatMulV2", 16)]),
    (
        "aclnnInplaceCopy",
        [kernel("InplaceCopy", "Slice", 32), kernel("InplaceCopy", "ViewCopy", 64, "AI_CPU")],
    ),
    ("aclnnRmsNorm", [Row("RmsNorm", 128)]),
]
ROWS = [row for _, rows in CALLS for row in rows]
TOTALS = {
    **{"kernels": 8, "work": 4, "casts": 1, "copies": 3, "format_changes": 1, "ai_cpu": 1},
    **{"duration_us": 1278.25, "work_us": 1172.75, "casts_us": 1.5, "copies_us": 104},
    **{"format_changes_us": 8, "ai_cpu_us": 64},
}
HEADER, *BODY = table(ROWS)
START, DURATION = HEADER.index("Start Time(us)"), HEADER.index("Duration(us)")


def changed(column, change, body=BODY):
    return [[*row[:column], change(row[column]), *row[column + 1 :]] for row in body]


def rounded(body):
    return changed(START, lambda start: f"{float(start):.5E}", body)


def calls_of(profile):
    return [(call.api, [x.name for x in call.kernels]) for call in profile.calls]


FORMS = {
    "torch_npu": lambda: write_table(ROWS),
    "msprof": lambda: write_table(ROWS, "op_summary_1.csv", headers=MSPROF),
    "trace": lambda: write_json(list(events(CALLS))),
    "trace in any order": lambda: write_json({"traceEvents": list(events(CALLS))[::-1]}),
    "BOM": lambda: save([HEADER, *BODY], encoding="utf-8-sig", quoting=csv.QUOTE_ALL),
    "a comma in a header": lambda: save([["Note, short", *HEADER], *[["", *x] for x in BODY]]),
    "tabs": lambda: save([HEADER, *BODY], delimiter="\t"),
    "decimal commas": lambda: save(
        [HEADER, *changed(DURATION, lambda us: us.replace(".", ","), rounded(BODY))],
        delimiter=";",
    ),
    "title and gaps": lambda: save([["Run 7"], [], HEADER, *BODY[:2], [""] * 16, [], *BODY[2:]]),
    "joined": lambda: save([HEADER, *BODY[:3], HEADER, *BODY[3:]]),
    "columns moved": lambda: save(row[::-1] for row in [HEADER, *BODY]),
    "sorted": lambda: save([HEADER, *BODY[::-1]]),
    "rounded starts": lambda: save([HEADER, *rounded(BODY)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_calls_and_totals(form):
    profile = og.read_profile(FORMS[form]())
    assert profile.totals._asdict() == TOTALS
    assert calls_of(profile) == [(api, [row.name for row in rows]) for api, rows in CALLS]
    last = profile.kernels[-2]
    assert (last.op, last.core, last.duration_us) == ("ViewCopy", "AI CPU", 64)


def test_level_0_gives_all_but_the_cores():
    profile = og.read_profile(write_table(ROWS, level=0))
    assert profile.totals._asdict() == TOTALS | {"ai_cpu": None, "ai_cpu_us": None}
    assert [len(call.kernels) for call in profile.calls] == [2, 1, 2, 2, 1]
    assert "does not give every kernel's core" in opgraph("profile kernel_details.csv").out


def test_collectives_and_other_tasks_stay_out_of_the_totals():
    collective = Row("hcom_allReduce__1_2", 500, "COMMUNICATION")
    others = [
        event("hcom_allReduce__1_2", 3, 0, 5, 500),
        event("EVENT_WAIT", 2, 2, 7, 9, **{"Task Type": "EVENT_WAIT"}),
    ]
    for path in write_table([collective, *ROWS]), write_json([*events(CALLS), *others]):
        profile = og.read_profile(path)
        assert profile.totals._asdict() == TOTALS
        assert [x.duration_us for x in profile.collectives] == [500]
    assert opgraph(f"profile {write_table([collective])}").code == 0


def test_a_trace_groups_by_its_events_where_names_would_mislead():
    calls = [("aclnnInplaceAdd", [kernel("Add", "Add")] * 2), ("aclnnAdd", [kernel("Add", "Add")])]
    nested = event("AscendCL@aclnnInner", 1, 7, -55, 10)
    unlaunched = event("aclnnAbs_Abs_Abs", 2, 2, 900, 1, **{"Task Type": "AI_CORE"})
    profile = og.read_profile(write_json([*events(calls), nested, unlaunched]))
    found = [(call.api, len(call.kernels)) for call in profile.calls]
    assert found == [("aclnnInplaceAdd", 2), ("aclnnAdd", 1), ("aclnnAbs", 1)]


@pytest.mark.parametrize(
    ("api", "calls"),
    [
        ("Mul", "Cast Mul | Cast Mul | Mul"),
        ("ArgMax", "ArgMaxV2 Cast | ArgMaxV2 Cast"),
        ("Sort", "Transpose Sort Transpose | Transpose Sort Transpose"),
        ("Matmul", "MatMulV2 | MatMulV3 | BatchMatMulV2"),
        ("Embedding", "Cast Sort MemSet Grad Cast | Cast Sort MemSet Grad Cast"),
        ("InplaceCopy", "Slice Cast | Slice ViewCopy | Cast"),
        ("Loss", "Cast Loss Cast Cast | Cast Loss Cast Cast"),
        ("Add", "Add ViewCopy | Slice Add"),
    ],
)
def test_a_run_of_one_api_is_cut_into_calls(api, calls):
    expected = [call.split() for call in calls.split("|")]
    rows = [kernel(api, op) for call in expected for op in call]
    profile = og.read_profile(write_table(rows, level=0))
    assert [[x.op for x in call.kernels] for call in profile.calls] == expected


def test_shapes_and_streams_part_calls_and_join_them():
    rows = [kernel("InplaceCopy", "Slice"), kernel("InplaceCopy", "Cast", given="5 FLOAT")]
    rows += [kernel("Add", "Cast"), kernel("Abs", "Abs", stream=3), kernel("Add", "Add")]
    calls = og.read_profile(write_table(rows)).calls
    assert [[x.op for x in call.kernels] for call in calls] == [
        ["Slice"],
        ["Cast"],
        ["Cast", "Add"],
        ["Abs"],
    ]


def test_the_worst_calls_come_first_with_their_causes():
    path = write_table(ROWS * 2)
    made = json.loads(opgraph(f"profile {path} --json").out)
    assert made["totals"] == {name: 2 * figure for name, figure in TOTALS.items()}
    ranked = [(x["api"], x["calls"], x["overhead_us"], x["duration_us"]) for x in made["ranking"]]
    assert ranked[:4] == [
        ("aclnnInplaceCopy", 2, 192, 192),
        ("aclnnMatmul", 2, 16, 48),
        ("aclnnAdd", 2, 3, 11.5),
        ("aclnnAdd", 2, 0, 2049),
    ]
    printed = opgraph(f"profile {path}").out
    causes = "ViewCopy runs on AI CPU", "is a slice", "changes format", "from float16 to float32"
    assert sorted(causes, key=printed.index) == list(causes)


def test_a_long_list_shows_ten_rows_and_names_stay_text():
    path = write_table([Row(f"aclnnOp{i}\x1b[2J_F_Op", i) for i in range(1, 14)])
    short, whole = (opgraph(f"profile {path} {option}").out for option in ("", "--all"))
    assert re.findall(r"aclnnOp(\d+)", short) == [str(i) for i in range(13, 3, -1)]
    assert "and 3 more" in short and whole.count("aclnnOp") == 13 and "\x1b" not in whole


def test_a_folder_gives_its_one_profile():
    write_table(ROWS[:3], "run/PROF_1/output/op_summary_slice_0_1.csv", headers=MSPROF)
    write_table(ROWS[3:], "run/PROF_1/output/op_summary_slice_1_1.csv", headers=MSPROF)
    assert og.read_profile("run").totals._asdict() == TOTALS
    write_table(ROWS, "run/PROF_1/output/op_summary_slice_3_1.csv", headers=MSPROF)
    with pytest.raises(og.OpgraphError, match="lacks op_summary_slice_2"):
        og.read_profile("run")
    write_table(ROWS, "run/ASCEND_PROFILER_OUTPUT/kernel_details.csv")
    write_table(ROWS, "run/ASCEND_PROFILER_OUTPUT/.ipynb_checkpoints/kernel_details-checkpoint.csv")
    assert og.read_profile("run").totals._asdict() == TOTALS  # and not both copies
    write_table(ROWS, "run/rank1/kernel_details.csv")
    with pytest.raises(og.OpgraphError, match=r"holds 2 profiles.*rank1"):
        og.read_profile("run")


def test_slices_are_joined_in_the_order_of_their_numbers_in_any_letter_case():
    for number in range(11):
        write_table([Row(f"Op{number}x")], f"run/OP_SUMMARY_slice_{number}_1.CSV", headers=MSPROF)
    assert [x.name for x in og.read_profile("run").kernels] == [f"Op{i}x" for i in range(11)]


def raw(content):
    Path("file").write_bytes(content)
    return "file"


BAD = {
    "No such file": lambda: "absent.csv",
    "holds no kernel_details": lambda: ".",
    "holds no kernels": lambda: save([HEADER]),
    "no column Duration": lambda: save([HEADER[:DURATION]]),
    "two columns Name": lambda: save([[*HEADER, "Name"]]),
    "api_statistic": lambda: save([["Level", "API Name", "Count"]]),
    "line 3: the header has 16 cells, and this row 9": lambda: save([HEADER, BODY[0], BODY[1][:9]]),
    "line 2: the duration is 'N/A'": lambda: save([HEADER, *changed(DURATION, lambda _: "N/A")]),
    "the duration is '1,024'": lambda: save([HEADER, *changed(DURATION, lambda _: "1,024")]),
    "take nan us": lambda: save([HEADER, *changed(DURATION, lambda _: "nan")]),
    "the times mix": lambda: save(
        [HEADER, BODY[0], *changed(DURATION, lambda _: "1,024")], delimiter=";"
    ),
    "line 10: it is a row of totals": lambda: write_table([*ROWS, Row("Total", 1278.25)]),
    "order of the kernels is lost": lambda: save([HEADER, *rounded(BODY[::-1])]),
    "not UTF-8": lambda: save([HEADER, *BODY], encoding="utf-16"),
    "a database": lambda: raw(b"SQLite format 3\0"),
    "cut short": lambda: raw(json.dumps(list(events(CALLS))).encode()[:-20]),
    "no trace with kernels": lambda: write_json([event("aten::add", 1, 1, 0, 1)]),
    "event 1 is not a trace event": lambda: write_json([1]),
    "event 1 has no 'pid'": lambda: write_json([{"ph": "X", "name": "Node@launch"}]),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_gets_its_cause(cause):
    with pytest.raises(og.OpgraphError, match=cause):
        og.read_profile(BAD[cause]())


@pytest.mark.parametrize("form", ["torch_npu", "trace"])
def test_damage_never_gives_another_kind_of_error(form):
    content = Path(FORMS[form]()).read_bytes()
    pieces = st.sampled_from(
        [b"", b",", b'"', b"\n", b"\xff", b"-", b"9" * 30, b"e999", b"[", b";"]
    )

    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(st.integers(0, len(content)), st.integers(0, 9), pieces)
    def check(place, length, piece):
        outcome = opgraph(f"profile {raw(content[:place] + piece + content[place + length :])}")
        assert outcome.out.startswith("Measured") or outcome.err.startswith("error: file")

    check()


@pytest.mark.parametrize("is_trace", [False, True])
def test_a_row_takes_little_memory(is_trace):
    def peak(repeats):
        path = (
            write_json(list(events(CALLS * repeats))) if is_trace else write_table(ROWS * repeats)
        )
        tracemalloc.start()
        assert len(og.read_profile(path).ranking) == len(CALLS)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(600) - peak(200) < 250 * 400 * len(ROWS)


def sample_rows(name):
    """Each kernel's name, op, core and duration, by the standard library alone."""
    with open(SAMPLES / name, encoding="utf-8", newline="") as stream:
        if name.endswith(".csv"):
            headers = MSPROF.split(",") if "summary" in name else ["Name", "Type"]
            headers += ["Accelerator Core", "Start Time(us)", "Duration(us)"]
            return [[row[headers[i]] for i in (0, 1, 2, 4)] for row in csv.DictReader(stream)]
        trace = json.load(stream, parse_float=str)
    (device,) = [x["pid"] for x in trace if x.get("args") == {"name": "Ascend Hardware"}]
    tasks = [x for x in trace if x["pid"] == device and x["name"].startswith("aclnn")]
    return [[x["name"], x["name"].split("_")[2], x["args"]["Task Type"], x["dur"]] for x in tasks]


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "kernel_details_qwen3.csv",
        "kernel_details_aclop.csv",
        "op_summary_mlp.csv",
        "trace_view_mlp.json",
    ],
)
def test_a_real_profile_has_the_files_own_totals(name):
    rows, profile = sample_rows(name), og.read_profile(SAMPLES / name)
    kernels = [row for row in rows if row[2] not in ("HCCL", "COMMUNICATION")]
    assert [[x.name, x.op, x.duration_us] for x in profile.kernels] == [
        [name, op, float(us)] for name, op, _, us in kernels
    ]
    copies = "Slice StridedSliceD AsStrided Transpose BroadcastTo TensorMove TransData"
    parts = {
        ("kernels", "duration_us"): kernels,
        ("casts", "casts_us"): [row for row in kernels if row[1] == "Cast"],
        ("copies", "copies_us"): [row for row in kernels if row[1] in copies.split()],
        ("ai_cpu", "ai_cpu_us"): [row for row in kernels if row[2] == "AI_CPU"],
    }
    for (count, time), part in parts.items():
        assert getattr(profile.totals, count) == len(part)
        exact = float(sum(Decimal(row[3]) for row in part))
        assert getattr(profile.totals, time) == pytest.approx(exact, rel=1e-12)
    assert len(profile.collectives) == len(rows) - len(kernels)
    assert sum(len(call.kernels) for call in profile.calls) == len(kernels)
    level_0 = og.read_profile(write_table([Row(row[0], row[3]) for row in rows], level=0))
    assert level_0.totals == pytest.approx(profile.totals._replace(ai_cpu=None, ai_cpu_us=None))


@needs_shared
@pytest.mark.parametrize("name", ["api_statistic_qwen3.csv", "operator_details_mlp.csv"])
def test_the_profilers_other_tables_are_named(name):
    with pytest.raises(og.OpgraphError, match=f"is the profiler's {name.rpartition('_')[0]}.csv"):
        og.read_profile(raw((SAMPLES / name).read_bytes()))


@needs_shared
def test_real_calls_are_told_apart_by_names_alone():
    calls = [x for x in profiled_calls() if x["detail"] != "types" for _ in range(2)]
    names = [[kernel["name"] for kernel in call["kernels"]] for call in calls]
    rows = [Row(name, stream=i // 2) for i, call in enumerate(names) for name in call]
    profile = og.read_profile(write_table(rows, level=0))
    assert calls_of(profile) == [(call["api"], x) for call, x in zip(calls, names, strict=True)]
