"""Matrix products and cdist beside torch eager and onnxruntime, as shares of the measured peak."""

from __future__ import annotations

import ctypes
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import onnx.parser
import torch

import opgraph as og
from benchmarks.onnx_sessions import session_of
from benchmarks.timing import THREADS, duration, hardware, race
from benchmarks.torch_arrays import as_numbers
from opgraph import aclnn
from opgraph.backends.cpu.codegen.builder import IRBuilder, Reg, integer
from opgraph.backends.cpu.codegen.product import _STEPS
from opgraph.backends.cpu.native.llvm import compile_ir, processor
from opgraph.ir import dtypes as dt

Case = tuple[str, Callable[..., Any], Callable[..., Any], list[torch.Tensor], int]

# Rows, depth and columns. Each size above 16 grows by up to an eighth at random.
SHAPES = [
    (2048, 2048, 2048),
    (1024, 1024, 1024),
    (128, 768, 3072),
    (257, 515, 131),
    (64, 20_000, 64),
    (2000, 8, 2000),
    (20_000, 16, 16),
    (8, 1024, 4096),
    (1, 4096, 4096),
    (48, 48, 48),
]
_SUMS, _TURNS = 14, 3_000_000


def peak_flops(in_pairs: bool) -> float:
    """Of multiply-adds, or bfloat16 dot instructions, on registers alone and on every thread."""
    b, lanes = IRBuilder(processor()), processor().vector_bytes // 4
    places = [b.offset(Reg("ptr", 0, "%frame"), 4 * lanes * n) for n in range(_SUMS + 1)]
    x, *sums = [b.load("float", lanes, place) for place in places]
    step = _STEPS[dt.bfloat16 if in_pairs else None].write
    sums = b.loop(integer(_TURNS), lambda _, old: [step(b, x, x, y) for y in old], sums)
    for total, place in zip(sums, places[1:], strict=True):
        b.store(total, place)
    code = compile_ir(b.text())
    kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("kernel"))
    zeros, best = np.zeros((THREADS, _SUMS + 1, lanes), np.float32), float("inf")
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(20):
            start = time.perf_counter()
            list(pool.map(kernel, [row.ctypes.data for row in zeros]))
            best = min(best, time.perf_counter() - start)
    return 2 * (1 + in_pairs) * lanes * _SUMS * _TURNS * THREADS / best


def cases() -> Iterator[Case]:
    for shape in SHAPES:
        rows, depth, columns = [n + random.randrange(n // 8) if n > 16 else n for n in shape]
        x, y = torch.randn(rows, depth), torch.randn(depth, columns)
        name, flops = f"{rows}x{depth}x{columns}", 2 * rows * depth * columns
        yield f"{name}, x @ y", aclnn.matmul, torch.matmul, [x, y], flops
        yield f"{name}, x @ w.T", aclnn.matmul, torch.matmul, [x, y.T.contiguous().T], flops
        if shape in SHAPES[:3]:
            halves = [x.bfloat16(), y.bfloat16().T.contiguous().T]
            yield f"{name}, x @ w.T, bfloat16", aclnn.matmul, torch.matmul, halves, flops
    points = [torch.randn(1000, 64), torch.randn(1100, 64)]
    yield "cdist 1000x64x1100", aclnn.cdist, torch.cdist, points, 2 * 1000 * 64 * 1100


def onnx_product(x: torch.Tensor, y: torch.Tensor) -> Callable[[], Any]:
    """Both factors are inputs, as they are for the others, so neither is packed beforehand."""
    is_transposed = not y.is_contiguous()
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        product (float[N, K] x, float[I, J] y) => (float[N, M] z) {{
            z = Gemm <transB = {int(is_transposed)}> (x, y)
        }}""")
    feeds = {"x": x.numpy(), "y": (y.T if is_transposed else y).numpy()}
    return partial(session_of(model).run, ["z"], feeds)


def main() -> None:
    torch.set_num_threads(THREADS)
    peaks = {
        torch.float32: peak_flops(False),
        torch.bfloat16: peak_flops(processor().has_bfloat16_dot),
    }
    listed = ", ".join(f"{peak / 1e9:.0f} GFLOPS in {dtype}" for dtype, peak in peaks.items())
    print(f"{hardware()}, peak {listed}\n")
    print("| Case | opgraph | Of the peak | Best peer | Speed-up |\n|---|--:|--:|--:|--:|")
    for name, function, peer, tensors, flops in cases():
        dtype = tensors[0].dtype
        calls = {"opgraph": partial(og.jit(function), *tensors), "eager": partial(peer, *tensors)}
        if peer is torch.matmul and dtype is torch.float32:
            calls["onnxruntime"] = onnx_product(*tensors)
        (got,), *others = [as_numbers(call()) for call in calls.values()]
        tolerance = 1e-2 if dtype is torch.bfloat16 else 1e-5
        for (wanted,) in others:
            assert np.abs(got - wanted).max() <= tolerance * np.abs(wanted).max(), name
        times = race(calls)
        ours, best = times.pop("opgraph"), min(times, key=times.__getitem__)
        cells = (
            duration(ours),
            f"{flops / ours / peaks[dtype]:.0%}",
            f"{best}, {duration(times[best])}",
            f"{times[best] / ours:.2f}x",
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
