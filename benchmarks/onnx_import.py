"""Published ONNX models through `og.from_onnx` and `opgraph opt`, beside onnxruntime.

python -m benchmarks.onnx_import FOLDER [MODEL ...]

The first run downloads and exports the models into FOLDER, which takes 700 MB.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

import opgraph as og
from benchmarks.onnx_models import MODELS, Feeds, model_file
from benchmarks.onnx_sessions import session_of
from benchmarks.timing import duration, hardware, race
from opgraph.onnx_import.editing import Editor
from opgraph.onnx_import.reading import read_model

TOLERANCE = 1e-4  # of an output's largest value


def difference(model: Path | onnx.ModelProto, calls: Sequence[Feeds]) -> float:
    """The largest one from onnxruntime, relative to the output's largest value."""
    compiled, theirs, gaps = og.compile(og.from_onnx(model)), session_of(model), []
    for feeds in calls:
        feeds = {item.name: feeds[item.name] for item in theirs.get_inputs()}
        found = compiled(*feeds.values())
        pairs = zip(
            found if isinstance(found, tuple) else [found], theirs.run(None, feeds), strict=True
        )
        gaps += [abs(ours - wanted).max() / abs(wanted).max() for ours, wanted in pairs]
    return float(np.max(gaps))


def cut_before_quantizing(
    path: Path, calls: Sequence[Feeds]
) -> tuple[onnx.ModelProto, list[Feeds]]:
    """The model with each quantized tensor as an output, and fed onnxruntime's value of it.

    Otherwise a last bit rounds to another level, and the layers amplify that: onnxruntime's own
    results move by 2% with its optimization level.
    """
    model = onnx.load(path)
    nodes = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    model.graph.output.extend(onnx.ValueInfoProto(name=node.input[0]) for node in nodes)
    whole = session_of(model)
    runs = [whole.run([node.input[0] for node in nodes], feeds) for feeds in calls]
    names = [f"fed{number}" for number in range(len(nodes))]
    for node, name, x in zip(nodes, names, runs[0], strict=True):
        node.input[0] = name
        shape: Any = ["batch_size", "sequence_length", x.shape[-1]]
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        )
    pairs = zip(calls, runs, strict=True)
    return model, [feeds | dict(zip(names, run, strict=True)) for feeds, run in pairs]


def optimized(path: Path, feeds: Feeds, folder: Path) -> list[str]:
    """What `opgraph opt` leaves, whether onnxruntime's bits change, and its ratio of times."""
    editor = Editor(read_model(path))
    before = editor.census()
    editor.edit()
    editor.save(folder / "better.onnx")
    old, new = session_of(path), session_of(folder / "better.onnx")
    times = race({"old": lambda: old.run(None, feeds), "new": lambda: new.run(None, feeds)})
    is_same = old.run(None, feeds)[0].tobytes() == new.run(None, feeds)[0].tobytes()
    ratio = times["new"] / times["old"]
    return [before, editor.census(), "no" if is_same else "yes", f"{ratio:.2f}"]


def main(folder: Path, wanted: Sequence[str]) -> None:
    paths = {name: model_file(name, folder) for name in wanted or MODELS}
    print(f"{hardware()}\n\n| Model | Imports in | Calls | Difference |\n|---|---|---|---|")
    for name, path in paths.items():
        start, graph = time.perf_counter(), og.from_onnx(path)
        seconds = time.perf_counter() - start
        count = len({node.origin for node in graph.nodes if node.origin and node.origin.api})
        calls = MODELS[name].feeds
        gap = difference(
            *cut_before_quantizing(path, calls) if "quantized" in name else (path, calls)
        )
        print(f"| {name} | {duration(seconds)} | {count} | {gap:.1e} |", flush=True)
        assert gap < TOLERANCE
    print("\n| Model | Before opt | After | Bits change | Ratio of times |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for name, path in paths.items():
            forms, feeds = {name: path}, MODELS[name].feeds[0]
            if "quantized" not in name:
                half = forms[f"{name}, float16"] = Path(temporary, "half.onnx")
                onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), half)
            for title, form in forms.items():
                cells = optimized(form, feeds, Path(temporary))
                print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
