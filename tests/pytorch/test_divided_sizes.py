"""Models that halve, round up or cap a dynamic size, against eager mode at other sizes."""

import math

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import opgraph as og
from tests.pytorch.eager import outputs, randn

KERNEL = randn(3, 3, 3, 3)


class Halving(nn.Module):
    """ResNet's block, whose two branches reach one size by different arithmetic."""

    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(nn.Conv2d(4, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(True))
        self.shortcut = nn.Conv2d(4, 4, 1, 2)

    def forward(self, x):
        y = self.main(x)
        y += self.shortcut(x)
        return y


def resnet():
    stem = nn.Conv2d(3, 4, 7, 2, 3), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, Halving(), Halving(), nn.AdaptiveAvgPool2d(1)).eval()


def unet(x):
    y = functional.conv_transpose2d(functional.max_pool2d(x, 2), KERNEL[..., :2, :2], stride=2)
    dy, dx = x.shape[2] - y.shape[2], x.shape[3] - y.shape[3]
    return torch.cat([x, functional.pad(y, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])], 1)


def same_padding(x):
    dy, dx = (max((math.ceil(size / 2) - 1) * 2 + 3 - size, 0) for size in x.shape[2:])
    padded = functional.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
    return functional.conv2d(padded, KERNEL, stride=2)


def merge_patches(x):
    height, width = x.shape[2:]
    x = functional.pad(x, (0, width % 2, 0, height % 2))
    merged = torch.cat([x[..., 0::2, 0::2], x[..., 1::2, 1::2]], 1)
    return merged.reshape(-1, 6, ((height + 1) // 2) * ((width + 1) // 2))


def windows(x):
    x = functional.pad(x, (0, -x.shape[3] % 4, 0, -x.shape[2] % 4))
    batch, channels, height, width = x.shape
    x = x.view(batch, channels, height // 4, 4, width // 4, 4)
    return x.permute(0, 2, 4, 3, 5, 1).reshape(-1, 16, channels).softmax(1)


MODELS = {
    "resnet": resnet(),
    "unet": unet,
    "same padding": same_padding,
    "merged patches": merge_patches,
    "windows": windows,
    "ceil mode": lambda x: functional.max_pool2d(x, 3, 2, ceil_mode=True),
    "steps": lambda x: x[:, :, ::2, 1::3] * 2,
}


def assert_like_eager(graph, model, *shapes):
    session = pytest.importorskip("tests.onnx.running").session  # which needs onnxruntime
    on_cpu, in_onnx = og.compile(graph), session(og.to_onnx(graph))
    for x in (randn(*shape) for shape in shapes):
        with torch.no_grad():
            expected = [model(x)]
        for actual in on_cpu(x), in_onnx(x.numpy())[0]:
            torch.testing.assert_close(outputs(actual), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_odd_and_even_sizes(name):
    model, free = MODELS[name], dict.fromkeys([0, 2, 3], Dim.DYNAMIC)
    graph = og.from_torch(model, randn(2, 3, 40, 52), [free])
    assert_like_eager(graph, model, (1, 3, 35, 41), (2, 3, 38, 47))


def interpolate_pos_encoding(x):
    """As a vision transformer has it."""
    height, width = x.shape[2:]
    if not torch.jit.is_tracing() and height * width == 9:
        return x + KERNEL[:1]
    return x + functional.interpolate(KERNEL[:1], (height, width), mode="bicubic")


WITH_NAMED_DIMS = {
    "area": lambda x: functional.interpolate(x, scale_factor=0.5, mode="area"),
    "whole image": lambda x: functional.avg_pool2d(x, x.shape[2:]),
    "1-D pool": lambda x: functional.max_pool1d(x.flatten(2), 3),
    "crop to even": lambda x: x[..., : x.shape[2] // 2 * 2, : x.shape[3] // 2 * 2],
    "reflect to even": lambda x: functional.pad(x, (0, -x.shape[3] % 2, 1, 1), "reflect"),
    "complex": lambda x: torch.view_as_real(torch.polar(x, x) * (1 + 2j)),
}


@pytest.mark.parametrize("name", WITH_NAMED_DIMS)
def test_named_dims_take_odd_and_even_sizes(name):
    free = {2: Dim("height"), 3: Dim("width")}
    graph = og.from_torch(WITH_NAMED_DIMS[name], randn(2, 3, 11, 15), [free])
    assert graph.input_names == {"height", "width"}
    assert_like_eager(graph, WITH_NAMED_DIMS[name], (2, 3, 7, 8), (2, 3, 8, 5))


def test_resized_positions_take_the_trained_size_too():
    free = {2: Dim("height"), 3: Dim("width")}
    graph = og.from_torch(interpolate_pos_encoding, randn(1, 3, 4, 5), [free])
    assert_like_eager(graph, interpolate_pos_encoding, (1, 3, 3, 3), (1, 3, 7, 4))


def test_a_refusal_names_the_dim_of_a_starred_argument():
    def function(*args):
        return functional.avg_pool1d(args[0], 5)

    graph = og.from_torch(function, randn(2, 12), (({1: Dim("length")},),))
    with pytest.raises(og.OpgraphError, match="length"):
        og.compile(graph, "numpy")(randn(2, 4))


def test_a_branch_in_a_decomposition_is_kept(monkeypatch):
    """PyTorch's own adaptive pooling is a plain pool if the example's sizes divide."""
    from opgraph.pytorch import rules

    for name in "adaptive_avg_pool2d", "_adaptive_avg_pool2d":
        monkeypatch.delitem(rules.RULES, name)
    graph = og.from_torch(WITH_NAMED_DIMS["area"], randn(1, 3, 10, 14), [{2: Dim("height")}])
    with pytest.raises(og.OpgraphError, match="height"):
        og.compile(graph, "numpy")(randn(1, 3, 7, 14))


@pytest.mark.parametrize("name", ["halving", "steps"])
def test_sizes_that_halve_to_1_or_0(name):
    model = Halving().eval() if name == "halving" else MODELS[name]
    graph = og.from_torch(model, randn(2, 4, 8, 10), [dict.fromkeys([0, 2, 3], Dim.DYNAMIC)])
    assert_like_eager(graph, model, (1, 4, 1, 1), (2, 4, 2, 5), (0, 4, 3, 2))


def test_a_last_window_that_ceil_mode_may_drop():
    def function(x):
        return functional.avg_pool2d(x, 2, 2, 1, ceil_mode=True) + 1

    graph = og.from_torch(function, randn(2, 3, 8, 9), [dict.fromkeys([2, 3], Dim.DYNAMIC)])
    assert_like_eager(graph, function, (2, 3, 12, 5))
    with pytest.raises(og.OpgraphError, match="the graph was made for"):
        og.compile(graph, "numpy")(randn(2, 3, 7, 9))


def test_a_branch_on_a_halved_size_is_kept():
    def function(x):
        y = x[:, ::2] * 2  # PyTorch asks first, to choose the strides
        return y + 1 if y.shape[1] == 1 else y

    run = og.compile(og.from_torch(function, randn(3, 8), [{1: Dim.DYNAMIC}]), "numpy")
    with pytest.raises(og.OpgraphError, match="!= 1"):
        run(randn(3, 2))
