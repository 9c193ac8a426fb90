"""float32 exports beside torch.onnx's: the time to export, and to run in onnxruntime.

python -m benchmarks.onnx_export [part of a case's name ...]
"""

from __future__ import annotations

import logging
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch.nn import functional

import opgraph as og
from benchmarks.onnx_sessions import session_of
from benchmarks.timing import duration, hardware, race
from benchmarks.torch_peers import Function
from opgraph import aclnn
from opgraph.ir.graph import Array

OPSET = 20  # torch.onnx's default
_RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> Array:
    return _RANDOM.standard_normal(shape, np.float32)


class Case(NamedTuple):
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    inputs: Sequence[Array]


def feed_forward() -> Case:
    """A transformer's norm and two linear layers."""
    weights = normal(768), normal(768), normal(3072, 768) / 28, normal(3072), normal(768, 3072) / 55
    scale, shift, up, bias, down = weights
    tensors = list(map(torch.from_numpy, weights))

    def ours(x: Any) -> Any:
        normed = aclnn.layer_norm(x, [768], scale, shift, 1e-5)[0]
        return x + aclnn.mm(aclnn.gelu_v2(aclnn.addmm(bias, normed, up.T)), down.T)

    def theirs(x: Any) -> Any:
        hidden = functional.linear(functional.layer_norm(x, [768], *tensors[:2]), *tensors[2:4])
        return x + functional.linear(functional.gelu(hidden), tensors[4])

    return Case(ours, theirs, [normal(128, 768)])


def stem() -> Case:
    """ResNet's first layers."""
    weights = normal(64, 3, 7, 7) / 12, normal(64), abs(normal(64)) + 1, normal(64), normal(64)
    filters, mean, variance, scale, shift = weights
    tensors = list(map(torch.from_numpy, weights))

    def ours(x: Any) -> Any:
        x = aclnn.convolution(x, filters, None, [2, 2], [3, 3], [1, 1], False, [0, 0], 1)
        x = aclnn.relu(aclnn.batch_norm(x, scale, shift, mean, variance, False, 0.1, 1e-5)[0])
        return aclnn.max_pool(x, [3, 3], [2, 2], 0, [1, 1], [1, 1], 0)

    def theirs(x: Any) -> Any:
        x = functional.batch_norm(functional.conv2d(x, tensors[0], None, 2, 3), *tensors[1:])
        return functional.max_pool2d(x.relu(), 3, 2, 1)

    return Case(ours, theirs, [normal(1, 3, 224, 224)])


def cases() -> dict[str, Case]:
    x, y = normal(1024, 1024), normal(1024, 1024)
    points = [normal(512, 64), normal(512, 64)]
    return {
        "gt": Case(aclnn.gt_tensor, torch.gt, [x, y]),
        "l1_loss": Case(aclnn.l1_loss, functional.l1_loss, [x, y]),
        "hardsigmoid_backward": Case(
            aclnn.hardsigmoid_backward, torch.ops.aten.hardsigmoid_backward, [x, y]
        ),
        "cumprod": Case(lambda x: aclnn.cumprod(x, 1), lambda x: x.cumprod(1), [1 + x / 100]),
        "cdist": Case(lambda a, b: aclnn.cdist(a, b, 1), lambda a, b: torch.cdist(a, b, 1), points),
        "add": Case(aclnn.add, torch.add, [x, y]),
        "relu": Case(aclnn.relu, torch.relu, [x]),
        "gelu": Case(aclnn.gelu_v2, functional.gelu, [x]),
        "silu": Case(aclnn.silu, functional.silu, [x]),
        "sigmoid": Case(aclnn.sigmoid, torch.sigmoid, [x]),
        "elu": Case(aclnn.elu, functional.elu, [x]),
        "hardswish": Case(aclnn.hardswish, functional.hardswish, [x]),
        "where": Case(aclnn.s_where, torch.where, [x > y, x, y]),
        "softmax": Case(lambda x: aclnn.softmax(x, 1), lambda x: x.softmax(1), [x]),
        "mean": Case(lambda x: aclnn.mean(x, [1]), lambda x: x.mean(1), [x]),
        "amax": Case(lambda x: aclnn.amax(x, [1]), lambda x: x.amax(1), [x]),
        "cumsum": Case(lambda x: aclnn.cumsum(x, 1), lambda x: x.cumsum(1), [x]),
        "topk": Case(lambda x: aclnn.topk(x, 8), lambda x: x.topk(8), [x]),
        "feed_forward": feed_forward(),
        "stem": stem(),
    }


def by_opgraph(case: Case) -> onnx.ModelProto:
    return og.to_onnx(og.trace(case.ours, *case.inputs), OPSET)


def by_torch(case: Case) -> onnx.ModelProto:
    module, inputs = Function(case.theirs).eval(), tuple(map(torch.from_numpy, case.inputs))
    return torch.onnx.export(module, inputs, opset_version=OPSET, verbose=False).model_proto


def timed(export: Callable[[Case], onnx.ModelProto], case: Case) -> tuple[Callable[[], Any], float]:
    """A function that runs the model, whose values are checked, and the seconds to export it."""
    start = time.perf_counter()
    model = export(case)
    seconds = time.perf_counter() - start
    session = session_of(model)
    feeds = {formal.name: x for formal, x in zip(session.get_inputs(), case.inputs, strict=True)}
    expected = case.theirs(*map(torch.from_numpy, case.inputs))
    expected = expected[0] if isinstance(expected, tuple) else expected
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-3, atol=1e-3)
    return lambda: session.run(None, feeds), seconds


def main(wanted: Sequence[str]) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    every = cases()
    for export in by_opgraph, by_torch:  # their imports are not timed
        export(every["add"])
    print(f"{hardware()}\n")
    print("| Case | Runs in | torch.onnx's | Ratio | Exports in | torch.onnx's | Times faster |")
    print("|---|---|---|---|---|---|---|")
    ratios = []
    for name, case in every.items():
        if wanted and not any(part in name for part in wanted):
            continue
        ours, our_export = timed(by_opgraph, case)
        try:
            theirs, their_export = timed(by_torch, case)
        except torch.onnx.OnnxExporterError:
            alone = duration(race({"ours": ours})["ours"])
            print(f"| {name} | {alone} | no export | | {duration(our_export)} | | |")
            continue
        runs = race({"ours": ours, "theirs": theirs})
        ratios.append(runs["ours"] / runs["theirs"])
        cells = [*map(duration, runs.values()), f"{ratios[-1]:.2f}"]
        cells += [duration(our_export), duration(their_export), f"{their_export / our_export:.0f}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if ratios:
        print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
