"""Recording and reporting a training step of Qwen3-8B: python -m benchmarks.recording [LAYERS]

The tensors are fake. Each depth runs in a process of its own, so that its peak memory is its own.
"""

from __future__ import annotations

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch
import transformers
from torch._subclasses import FakeTensorMode

import opgraph as og
from benchmarks.timing import hardware
from opgraph.views.report import report

LAYERS = 36
TOKENS = 4096
QWEN3_8B = {
    **{"hidden_size": 4096, "intermediate_size": 12288, "vocab_size": 151936},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128},
}


class Figures(NamedTuple):
    calls: int
    recording: float  # seconds of CPU time
    reporting: float
    peak_bytes: int


def training_step(layers: int) -> tuple[Any, Any]:
    """With autocast, clipping and AdamW, after a first step that makes the optimizer's state."""
    model = transformers.Qwen3ForCausalLM(
        transformers.Qwen3Config(num_hidden_layers=layers, use_cache=False, **QWEN3_8B)
    )
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

    def step(tokens: Any) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    tokens = torch.zeros(1, TOKENS, dtype=torch.int64)
    step(tokens)
    return step, tokens


def measure(layers: int) -> Figures:
    with FakeTensorMode():
        step, tokens = training_step(layers)
        start = time.process_time()
        graph = og.record(step, tokens)
    recorded = time.process_time()
    launches = report(graph).launches
    reported = time.process_time()
    if graph.opaque_calls or any(call.refusal for call in launches.calls):
        raise SystemExit("a call is opaque or refused")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Figures(len(launches.calls), recorded - start, reported - recorded, peak)


def main(depths: list[int]) -> None:
    print(f"{hardware()}\nlayers    calls  record (s)  report (s)  peak (GB)")
    totals = {}
    for layers in depths:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            calls, recording, reporting, peak = pool.submit(measure, layers).result()
        totals[layers] = recording + reporting
        print(f"{layers:6}  {calls:7,}  {recording:10.1f}  {reporting:10.1f}  {peak / 1e9:9.2f}")
    for layers in depths:
        if 10 * layers in totals:
            ratio = totals[10 * layers] / totals[layers]
            print(f"{10 * layers} layers take {ratio:.1f} times as long as {layers}")


if __name__ == "__main__":
    main([int(layers) for layers in sys.argv[1:]] or [LAYERS, 6, 60])
