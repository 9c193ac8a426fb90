"""Mermaid and DOT text in the real programs, the notebook's picture and the terminal's table."""

import io
import shutil
import subprocess
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

import opgraph as og
from opgraph.cli.terminal import show, working
from opgraph.display.labels import gist
from opgraph.display.placement import lay_out
from opgraph.display.table import graph_table
from opgraph.ir import Graph, Input
from tests.explorer.samples import HOSTILE_NAMES, chain_graph, named_graph, step_graph

MERMAID = Path(__file__).parents[2] / "build/mermaid/node_modules/mermaid/dist/mermaid.min.js"
RENDER = """async (text) => {
  document.body.innerHTML = (await mermaid.render("diagram", text)).svg;
  return [...document.querySelectorAll(".node, .cluster, .edgeLabel")].map((x) => x.textContent);
}"""
CASES = {
    "names": (named_graph([*HOSTILE_NAMES, "", "a\nb\0c"]), {*HOSTILE_NAMES, "a b c"}),
    "fused": (
        og.optimize(step_graph(rows="N")),
        {"kernel 1", "Cast (f16 → f32)", "View (transpose)", "float32[N,16] strided"},
    ),
    "documented": (step_graph(), {"Contiguous (copy)", "Cast (no-op)", "threshold"}),
}
cases = pytest.mark.parametrize(("graph", "labels"), CASES.values(), ids=CASES)


def texts_of(picture, tag="text"):
    return {
        "".join(x.itertext()) for x in ElementTree.fromstring(picture).iterfind(f".//{{*}}{tag}")
    }


@cases
@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot on the PATH")
def test_graphviz_draws_the_dot_text(graph, labels):
    done = subprocess.run(["dot", "-Tsvg"], input=graph.to_dot().encode(), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert labels <= texts_of(done.stdout)


@pytest.mark.skipif(not MERMAID.exists(), reason="needs Mermaid, which `make test` gets with npm")
def test_mermaid_draws_the_mermaid_text(tab):
    def without_spaces(texts):
        return {text.replace(" ", "") for text in texts}

    tab.goto("about:blank")
    tab.add_script_tag(path=MERMAID)
    for graph, labels in CASES.values():
        drawn = tab.evaluate(RENDER, graph.to_mermaid())
        assert without_spaces(labels) <= without_spaces(drawn)  # which it wraps lines at


def test_a_notebook_gets_a_picture():
    picture = og.optimize(step_graph())._repr_svg_()
    assert {"Cast f16 → f32 · kernel 0", "f32[8,16] strided", "out1"} <= texts_of(picture)
    assert CASES["names"][1] <= texts_of(CASES["names"][0]._repr_svg_(), "tspan")
    assert not texts_of(Graph.of([], [])._repr_svg_())


def test_the_picture_of_a_large_graph_says_what_it_leaves_out():
    graph = chain_graph(100)
    picture = graph._repr_svg_()
    left_out = len(graph.nodes) + 2 - picture.count("font-weight")
    assert left_out > 0
    assert f"and {left_out} more; og.explore(graph) shows them all" in texts_of(picture)


@given(st.lists(st.floats(20, 200), min_size=2, max_size=12), st.data())
def test_wires_run_down_and_nothing_overlaps(widths, data):
    pairs = data.draw(st.lists(st.sampled_from(list(combinations(range(len(widths)), 2)))))
    layers = lay_out(widths, [(*pair, 40) for pair in pairs])
    taken = list(zip(layers.boxes, widths, strict=True))
    for (source, target), bends in zip(pairs, layers.wires, strict=True):
        rows = [layers.boxes[source].row, *(bend.row for bend in bends), layers.boxes[target].row]
        assert rows == list(range(rows[0], rows[-1] + 1))
        taken += [(bends[0], 40), *((bend, 0) for bend in bends[1:])]
    for (a, a_width), (b, b_width) in combinations(taken, 2):
        assert a.row != b.row or abs(a.x - b.x) > (a_width + b_width) / 2
    assert all(
        -1e-6 <= place.x - width / 2 <= layers.width - width + 1e-6 for place, width in taken
    )


@pytest.mark.parametrize(
    ("view", "words"),
    [
        (lambda x: x.T, "transpose"),
        (lambda x: x[1:], "slice"),
        (lambda x: x[0], "slice"),
        (lambda x: x[::-1], "flip"),
        (lambda x: x[None], ""),
    ],
)
def test_a_view_is_described_in_words(view, words):
    assert gist(og.trace(view, og.spec("float32[3,4]")).nodes[0]) == words


def test_a_rounded_number_is_marked():
    numbers = [Input(spec=og.spec("float64[]"), name="x").like(x) for x in (1.000000001, 0.5)]
    assert [gist(number.node) for number in numbers] == ["≈1", "0.5"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_colour_and_progress_are_for_terminals_only(stream, monkeypatch):
    out, err = stream(), stream()
    for name in "NO_COLOR", "FORCE_COLOR":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", out)
        patch.setattr("sys.stderr", err)
        with working("Lowering") as progress:
            progress("Reading [red]")
        show(graph_table(step_graph()))
    assert "samples.py:" in out.getvalue()
    assert ("\x1b[1;33mCast" in out.getvalue()) == ("\x1b" in out.getvalue()) == out.isatty()
    assert ("Reading [red]" in err.getvalue()) == bool(err.getvalue()) == err.isatty()
