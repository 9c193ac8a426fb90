"""Whole networks on opgraph, torch eager, Inductor and onnxruntime, side by side in one process."""

from __future__ import annotations

import argparse
import logging
import random
import secrets
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

import opgraph as og
from benchmarks.networks import NETWORKS, Network
from benchmarks.onnx_sessions import session_of
from benchmarks.timing import THREADS, busy_machine, duration, hardware, race
from benchmarks.torch_arrays import as_numbers
from benchmarks.torch_peers import with_frozen_weights

Call = Callable[[], Any]


def _step(network: Network, forward: Callable[..., Any], *inputs: torch.Tensor) -> Any:
    with torch.set_grad_enabled(network.is_trained):
        output = forward(*inputs)
    if network.is_trained:
        return torch.autograd.grad(output, list(network.module.parameters()))
    return output


def _has_bfloat16(network: Network) -> bool:
    return any(x.dtype is torch.bfloat16 for x in network.module.parameters())


def opgraph(network: Network) -> Call:
    if network.is_trained:
        graph = og.record(partial(_step, network, network.module), *network.inputs)
    else:
        graph = og.from_torch(network.module, network.inputs)
    return partial(og.compile(graph), *network.inputs)


def eager(network: Network) -> Call:
    return partial(_step, network, network.module, *network.inputs)


def inductor(network: Network) -> Call:
    torch.compiler.reset()
    compiled = with_frozen_weights(network.module, dynamic=False)
    return partial(_step, network, compiled, *network.inputs)


def onnx_runtime(network: Network) -> Call | None:
    if network.is_trained or _has_bfloat16(network):
        return None  # it has no gradients and no bfloat16 kernels
    model = torch.onnx.export(network.module, network.inputs, verbose=False).model_proto
    session = session_of(model)
    named = zip(session.get_inputs(), network.inputs, strict=True)
    return partial(session.run, None, {item.name: x.numpy() for item, x in named})


PEERS = {"eager": eager, "Inductor": inductor, "onnxruntime": onnx_runtime}


def mean_seconds(call: Call) -> float:
    """Over two seconds. A median would hide the calls that wait for a thread to get its turn."""
    start, count = time.perf_counter(), 0
    while (passed := time.perf_counter() - start) < 2:
        call()
        count += 1
    return passed / count


def measure(name: str, peers: Sequence[str], seed: int, is_busy: bool) -> dict[str, float]:
    torch.manual_seed(seed)
    network = NETWORKS[name](random.Random(f"{seed} {name}"))
    network.module.eval()
    calls = {"opgraph": opgraph(network)}
    calls |= {peer: call for peer in peers if (call := PEERS[peer](network))}
    expected, tolerance = as_numbers(eager(network)()), 5e-2 if _has_bfloat16(network) else 1e-3
    for contender, call in calls.items():
        for got, wanted in zip(as_numbers(call()), expected, strict=True):
            error = np.abs(got - wanted).max() / np.abs(wanted).max()
            assert error <= tolerance, f"{contender} is off by {error} in {name}"
    if is_busy:
        with busy_machine():
            return {name: mean_seconds(call) for name, call in calls.items()}
    return race(calls, rounds=3, budget=0.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=[""], help="parts of names; default: all")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000))
    parser.add_argument("--busy", action="store_true", help="keep every core busy meanwhile")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # PyTorch's notes would break up the table
    warnings.simplefilter("ignore")
    torch.set_num_threads(THREADS)
    columns = ["opgraph", *options.peers]
    print(f"{hardware()}, seed {options.seed}\n")
    print(f"| Network | {' | '.join(columns)} | Against the best |")
    print("|---|" + "--:|" * (len(columns) + 1))
    ratios = []
    for name in NETWORKS:
        if any(part.lower() in name.lower() for part in options.networks):
            times = measure(name, options.peers, options.seed, options.busy)
            cells = [duration(times[column]) if column in times else "" for column in columns]
            ours = times.pop("opgraph")
            if times:
                ratios.append(min(times.values()) / ours)
            print(f"| {name} | {' | '.join(cells)} | {f'{ratios[-1]:.2f}x' if times else ''} |")
    if ratios:
        print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
