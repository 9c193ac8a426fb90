"""Exports of published models beside torch.onnx's, and three optimizers on float16 conversions.

python -m benchmarks.onnx_model_exports FOLDER [MODEL ...]

The first run puts torch.onnx's exports into FOLDER. vit and dinov2 run only when they are named.
"""

from __future__ import annotations

import logging
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxscript.optimizer
import onnxsim
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

import opgraph as og
from benchmarks.onnx_import import TOLERANCE
from benchmarks.onnx_models import PRETRAINED, Feeds, Pretrained, model_file
from benchmarks.onnx_sessions import session_of
from benchmarks.timing import duration, hardware, race
from opgraph.onnx_import.editing import Editor
from opgraph.onnx_import.reading import read_model

DEFAULT_MODELS = ("minilm_torch", "resnet50", "distilgpt2", "whisper_tiny")
OPSET = 20  # torch.onnx's default


def operators(graph: onnx.GraphProto) -> Iterator[str]:
    """Those in subgraphs too."""
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operators(attribute.g)


def graph_in(path: Path) -> onnx.GraphProto:
    return onnx.load(path, load_external_data=False).graph


def node_count(path: Path) -> str:
    graph = graph_in(path)
    nested = len(list(operators(graph))) - len(graph.node)
    return f"{len(graph.node)} + {nested} in branches" if nested else str(len(graph.node))


def export(model: Pretrained, path: Path) -> None:
    axes = [{axis: torch.export.Dim(name) for axis, name in x.items()} for x in model.axes]
    graph = og.from_torch(model.module(), tuple(model.example.values()), (tuple(axes),))
    og.to_onnx(graph, OPSET, path=path, external_data=True)


def timed(ours: Path, theirs: Path, calls: Sequence[Feeds]) -> Iterator[list[str]]:
    """A row for each size, once the two models agree at it."""
    sessions = {"ours": session_of(ours), "theirs": session_of(theirs)}
    for feeds in calls:
        runs = {}
        for side, loaded in sessions.items():
            names = [formal.name for formal in loaded.get_inputs()]
            runs[side] = partial(loaded.run, None, dict(zip(names, feeds.values(), strict=True)))
        found, wanted = (run()[0] for run in runs.values())
        assert abs(found - wanted).max() < TOLERANCE * abs(wanted).max()
        times = race(runs)
        size = str(list([*feeds.values()][-1].shape))
        yield [size, *map(duration, times.values()), f"{times['ours'] / times['theirs']:.2f}"]


def by_opgraph(source: Path, target: Path) -> None:
    editor = Editor(read_model(source))
    editor.edit()
    editor.save(target)


def by_onnxsim(source: Path, target: Path) -> None:
    onnx.save(onnxsim.simplify(onnx.load(source))[0], target)


def by_onnxscript(source: Path, target: Path) -> None:
    onnx.save(onnxscript.optimizer.optimize(onnx.load(source)), target)


OPTIMIZERS: dict[str, Callable[[Path, Path], None]] = {
    "opgraph opt": by_opgraph,
    "onnxsim": by_onnxsim,
    "onnxscript": by_onnxscript,
}


def in_float16(path: Path, feeds: Feeds, folder: Path) -> Iterator[str]:
    """The conversion's casts, then for each optimizer the casts removed and the bits changed."""
    half, better = folder / "half.onnx", folder / "better.onnx"
    converted = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=True))
    converted.topological_sort()  # the converter appends its casts, which onnxsim refuses
    onnx.save(converted.model, half)
    casts = list(operators(graph_in(half))).count("Cast")
    before = session_of(half).run(None, feeds)[0].view(np.uint32)
    yield str(casts)
    for optimize in OPTIMIZERS.values():
        optimize(half, better)
        removed = casts - list(operators(graph_in(better))).count("Cast")
        after = session_of(better).run(None, feeds)[0].view(np.uint32)
        yield f"{removed}, {np.bitwise_count(before ^ after).sum()}"


def print_row(*cells: str, is_head: bool = False) -> None:
    print(f"| {' | '.join(cells)} |" + f"\n|{'---|' * len(cells)}" * is_head, flush=True)


def main(folder: Path, wanted: Sequence[str]) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    paths = {name: model_file(name, folder) for name in wanted or DEFAULT_MODELS}
    print(f"{hardware()}\n")
    with tempfile.TemporaryDirectory() as temporary:
        heads = "Nodes", "torch.onnx's", "Input", "Runs in", "torch.onnx's", "Ratio"
        print_row("Model", *heads, is_head=True)
        for name, theirs in paths.items():
            export(PRETRAINED[name], ours := Path(temporary, "ours.onnx"))
            for cells in timed(ours, theirs, PRETRAINED[name].feeds):
                print_row(name, node_count(ours), node_count(theirs), *cells)
        print("\nOn float16 conversions: the casts removed, and the output's bits that change.\n")
        print_row("Model", "Casts", *OPTIMIZERS, is_head=True)
        for name, path in paths.items():
            print_row(name, *in_float16(path, PRETRAINED[name].feeds[0], Path(temporary)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
