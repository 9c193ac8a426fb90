"""Each limit in docs/limits.md. A reader that worked up to a limit would take minutes here."""

import json
import os
from pathlib import Path

import pytest
from onnx import helper

import opgraph as og
from opgraph.ir import limits
from tests.command_line import opgraph
from tests.onnx_import.models import parsed
from tests.profiles.writing import Row, events, save, table

PAGE = Path(__file__).parents[1] / "docs" / "limits.md"
HEADER, ROW = table([Row("Abs")])
TRACE = json.dumps(list(events([("aclnnAbs", [Row("Abs")])])))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_page_gives_every_limit():
    page = PAGE.read_text("utf-8")
    numbers = {name: x for name, x in vars(limits).items() if name.startswith("MAX_")}
    assert {name for name, x in numbers.items() if f" {x:,} " not in page} == set()


@pytest.mark.parametrize(
    ("name", "start", "limit"),
    [
        ("g.opgraph", b"version = 3", "opgraph.files.MAX_TEXT_BYTES"),
        ("m.onnx", b"\x08\x0a\x12", "opgraph.onnx_import.reading.MAX_ONNX_BYTES"),
    ],
)
def test_too_large_a_file(name, start, limit, monkeypatch):
    monkeypatch.setattr(limit, 1000)
    Path(name).write_bytes(start.ljust(1001))
    assert "limit of 1,000 bytes" in opgraph(f"show {name}").err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "\n" * (limits.MAX_NODES + 1), "more lines than the limit"),
        (lambda: "\n" + "x" * (limits.MAX_LINE_LENGTH + 1), "line 2: longer than the limit"),
        (lambda: f"version = 3\nOutput(returns={'[' * 200}{']' * 200})", "line 2: too many nested"),
        (lambda: f"version = 3\nOutput({'-' * 90_000}1)", "line 2: nested too deeply"),
    ],
)
def test_graph_text(text, cause):
    with pytest.raises(og.OpgraphError, match=cause):
        og.parse(text())


def test_a_graph_that_could_not_be_read_again_is_not_written(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 5)
    assert "more lines than the limit" in opgraph("opt gt_tensor -o g.opgraph").err
    assert not os.listdir()


def test_a_dimension():
    def terms(count):
        return f"int8[{'+'.join(f'n{i}' for i in range(count))}]"

    def nested(depth):
        return f"int8[{'(' * depth}N{')//M' * depth}]"

    for spec, limit in (terms, limits.MAX_DIM_TERMS), (nested, limits.MAX_DIM_DEPTH):
        assert og.spec(spec(limit)).ndim == 1
        with pytest.raises(og.OpgraphError, match=rf"a dimension .* {limit}\b"):
            og.spec(spec(limit + 1))


def test_a_table():
    titles = [["A title"]] * limits.MAX_TITLE_LINES
    assert len(og.read_profile(save([*titles, HEADER, ROW])).kernels) == 1
    with pytest.raises(og.OpgraphError, match="its first 21 lines have no column Name"):
        og.read_profile(save([["One more"], *titles, HEADER, ROW]))
    with pytest.raises(og.OpgraphError, match="line 3: longer than the limit"):
        og.read_profile(save([HEADER, ROW, [""] * (limits.MAX_TABLE_LINE_LENGTH + 2)]))


def test_a_trace():
    def with_event(text):
        Path("trace.json").write_text(f"{TRACE[:-1]}, {text}]")
        return og.read_profile("trace.json")

    def nested(depth):
        return '{"args": ' * depth + "0" + "}" * depth

    assert len(with_event(nested(limits.MAX_TRACE_DEPTH - 1)).kernels) == 1
    with pytest.raises(og.OpgraphError, match="deeper than the limit"):
        with_event(nested(200 * limits.MAX_TRACE_DEPTH))
    unclosed = json.dumps({"name": "a name that was cut short at [", "args": {"note": "x" * 50}})
    assert len(with_event(", ".join([unclosed] * 3 * limits.MAX_TRACE_DEPTH)).kernels) == 1


def test_onnx_functions_that_double_at_each_level():
    levels = [
        f'<domain: "my", opset_import: ["my": 1]> F{i} (a) => (c)'
        f" {{ b = my.F{i + 1}(a)  c = my.F{i + 1}(b) }}"
        for i in range(25)
    ]
    model = parsed(f"g (float[2] x) => (float[2] y) {{ y = my.F0(x) }} {' '.join(levels)}")
    with pytest.raises(og.OpgraphError, match="expands past the limit"):
        og.from_onnx(model)


def loops(steps, depth):
    body = "y0 = Neg(x0)"
    for i in range(depth):
        body = f"""y{i + 1} = Loop(steps, , x{i + 1}) <body = b{i} (int64 i{i}, bool c{i},
            float[2] x{i}) => (bool c{i}, float[2] y{i}) {{ {body} }}>"""
    model = parsed(f"g (float[2] x{depth}) => (float[2] y{depth}) {{ {body} }}")
    model.graph.initializer.append(helper.make_tensor("steps", 7, [], [steps]))
    return model


def test_onnx_loops():
    (call,) = og.from_onnx(loops(limits.MAX_ONNX_STEPS + 1, 1)).opaque_calls
    assert call.attrs["why"] == "it has 1025 steps; expected 1 to 1024"
    with pytest.raises(og.OpgraphError, match="expands past the limit"):
        og.from_onnx(loops(200, 3))
