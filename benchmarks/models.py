"""Three pretrained models on opgraph, torch eager, Inductor and onnxruntime.

Each contender runs in a process of its own with empty caches. "First result" counts from the
loaded model; "peak memory" is the whole process's. The models are downloaded on first use.
"""

from __future__ import annotations

import argparse
import logging
import multiprocessing
import os
import resource
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import THREADS, duration, hardware, race

MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM"),
    "resnet": ("microsoft/resnet-50", "AutoModelForImageClassification"),
}
Inputs = dict[str, Any]


class Figures(NamedTuple):
    seconds: float
    first_result: float
    peak_bytes: int
    output: Any


def load(model: str, batch: int, tokens: int) -> tuple[Any, Inputs]:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name, loader = MODELS[model]
    module = getattr(transformers, loader).from_pretrained(name).eval()
    module.config.use_cache = False
    torch.manual_seed(0)
    if model == "resnet":
        return module, {"pixel_values": torch.randn(batch, 3, 224, 224)}
    ids = torch.randint(1000, 20000, (batch, tokens))
    return module, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def with_opgraph(module: Any, inputs: Inputs) -> Callable[[], Any]:
    import opgraph as og

    compiled = og.compile(og.from_torch(module, inputs))
    return lambda: compiled(*inputs.values())[0]


def with_eager(module: Any, inputs: Inputs) -> Callable[[], Any]:
    return lambda: module(**inputs)[0]


def with_inductor(module: Any, inputs: Inputs) -> Callable[[], Any]:
    from benchmarks.torch_peers import with_frozen_weights

    return with_eager(with_frozen_weights(module), inputs)


def with_onnxruntime(module: Any, inputs: Inputs) -> Callable[[], Any]:
    """Through PyTorch's own exporter."""
    import torch

    from benchmarks.onnx_sessions import session_of

    path = Path(tempfile.gettempdir(), "model.onnx")
    torch.onnx.export(module, (), path, kwargs=inputs, verbose=False)
    session = session_of(path)
    feeds = {item.name: inputs[item.name].numpy() for item in session.get_inputs()}
    return lambda: session.run(None, feeds)[0]


PEERS = {
    "eager": with_eager,
    "opgraph": with_opgraph,
    "inductor": with_inductor,
    "onnxruntime": with_onnxruntime,
}


def measure(model: str, peer: str, options: argparse.Namespace) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers in the temporary folder, not in its cache.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TMPDIR"] = tempfile.tempdir = folder
        import torch

        logging.disable(logging.WARNING)  # PyTorch's notes would break up the table
        warnings.simplefilter("ignore")
        torch.set_num_threads(THREADS)
        torch.set_grad_enabled(False)
        module, inputs = load(model, options.batch, options.tokens)
        start = time.perf_counter()
        call = PEERS[peer](module, inputs)
        output = np.asarray(call()).ravel()[:100_000].copy()
        first_result = time.perf_counter() - start
        seconds = race({peer: call}, rounds=3, budget=options.budget)[peer]
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Figures(seconds, first_result, peak_bytes, output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--budget", type=float, default=0.5, help="seconds for each of 3 rounds")
    options = parser.parse_args()
    print(f"{hardware()}; float32, batch {options.batch}, {options.tokens} tokens\n")
    print("| model | contender | time | peak memory | first result | error against the first |")
    print("|---|---|--:|--:|--:|--:|")
    context = multiprocessing.get_context("spawn")
    for model in options.models:
        reference = None
        for peer in options.peers:
            with ProcessPoolExecutor(1, context) as process:
                found = process.submit(measure, model, peer, options).result()
            reference = found.output if reference is None else reference
            error = np.abs(found.output - reference).max() / np.abs(reference).max()
            memory = f"{found.peak_bytes / 2**20:.0f} MiB"
            cells = model, peer, duration(found.seconds), memory, duration(found.first_result)
            print(f"| {' | '.join(cells)} | {error:.1e} |", flush=True)


if __name__ == "__main__":
    main()
