"""Single layers of GPT-2, BERT, ResNet-50 and MobileNet beside torch eager, in float32."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import opgraph as og
from benchmarks.timing import duration, hardware, race
from opgraph import aclnn


class Layer(NamedTuple):
    ours: Callable[..., Any]
    theirs: Callable[..., torch.Tensor]
    shapes: list[tuple[int, ...]]


def convolution(image: tuple[int, ...], filters: tuple[int, ...], stride: int = 1) -> Layer:
    how = {"stride": stride, "padding": filters[-1] // 2, "groups": image[1] // filters[1]}
    return Layer(
        lambda x, weight: aclnn.convolution(x, weight, **how),
        partial(functional.conv2d, **how),
        [image, filters],
    )


LAYERS = {
    "linear": Layer(
        lambda x, weight, bias: aclnn.addmm(bias, x, weight.T),
        functional.linear,
        [(128, 768), (3072, 768), (3072,)],
    ),
    "attention scores": Layer(
        lambda q, k: aclnn.matmul(q.swapaxes(1, 2), k.transpose(0, 2, 3, 1)),
        lambda q, k: q.swapaxes(1, 2) @ k.permute(0, 2, 3, 1),
        [(1, 128, 12, 64)] * 2,
    ),
    "layer norm": Layer(
        lambda x, weight, bias: aclnn.layer_norm(x, [768], weight, bias)[0],
        lambda x, weight, bias: functional.layer_norm(x, [768], weight, bias),
        [(512, 768), (768,), (768,)],
    ),
    "batch norm, relu": Layer(
        lambda x, *factors: aclnn.relu(aclnn.batch_norm(x, *factors)[0]),
        lambda x, w, b, mean, var: functional.batch_norm(x, mean, var, w, b).relu_(),
        [(1, 256, 56, 56), *[(256,)] * 4],
    ),
    "conv 7x7, stride 2": convolution((1, 3, 224, 224), (64, 3, 7, 7), stride=2),
    "conv 3x3 on 56x56": convolution((1, 64, 56, 56), (64, 64, 3, 3)),
    "conv 3x3 on 14x14": convolution((1, 256, 14, 14), (256, 256, 3, 3)),
    "conv 3x3 on 7x7": convolution((1, 512, 7, 7), (512, 512, 3, 3)),
    "conv 3x3, batch 8": convolution((8, 64, 56, 56), (64, 64, 3, 3)),
    "conv 1x1": convolution((1, 512, 28, 28), (128, 512, 1, 1)),
    "conv depthwise": convolution((1, 144, 56, 56), (144, 1, 3, 3)),
    "max pool": Layer(
        lambda x: aclnn.max_pool2d_with_mask(x, 3, 2, 1)[0],
        lambda x: functional.max_pool2d(x, 3, 2, 1),
        [(1, 64, 112, 112)],
    ),
    "average pool": Layer(
        lambda x: aclnn.avg_pool2d(x, 2),
        lambda x: functional.avg_pool2d(x, 2),
        [(1, 128, 56, 56)],
    ),
}


def measure(layer: Layer) -> dict[str, float]:
    random = np.random.default_rng(0)
    arrays = [random.random(shape, np.float32) + 0.5 for shape in layer.shapes]
    ours = partial(og.compile(og.trace(layer.ours, *arrays)), *arrays)
    theirs = partial(layer.theirs, *map(torch.from_numpy, arrays))
    np.testing.assert_allclose(ours(), theirs().numpy(), rtol=1e-4, atol=1e-4)
    return race({"opgraph": ours, "torch": theirs})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="only layers with this in their name")
    word = parser.parse_args().word
    print(f"{hardware()}\n\n| Layer | opgraph | torch eager | Speed-up |\n|---|---|---|---|")
    for name, layer in LAYERS.items():
        if word in name:
            ours, theirs = measure(layer).values()
            print(f"| {name} | {duration(ours)} | {duration(theirs)} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
