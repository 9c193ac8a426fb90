"""The `memory` pass reports what `cpu` runs: the same launches, bytes moved and workspace."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn
from opgraph.backends import cpu
from opgraph.backends.cpu.body import SUMS
from opgraph.backends.cpu.codegen.frame import Style
from opgraph.backends.cpu.native.runtime import STACK_SCRATCH, WORKSPACE
from opgraph.backends.cpu.planning.binding import DimValues
from opgraph.backends.cpu.planning.grid import IN_SCRATCH
from opgraph.backends.cpu.planning.host import HostCall
from tests.cpu.graphs import RandomProgram
from tests.cpu.thresholds import watching
from tests.programs import random_program

ALIGNMENT = 64  # a caller's workspace may start anywhere, so `cpu` asks for this much more


class Figures(NamedTuple):
    launches: int
    bytes_moved: int
    workspace: int


def reported(graph):
    plan = graph.account.memory
    return Figures(len(plan.launches), sum(x.bytes_moved for x in plan.launches), plan.size)


def on_cpu(graph):
    """Measured on what the runtime is handed, for dense inputs."""
    graph = graph.without_written_results()
    arrays = [np.empty(x.shape, x.dtype.numpy) for x in graph.inputs]
    executable = cpu.prepare(graph)
    binding = executable.bind([x.strides for x in arrays], DimValues({}), threads=2)
    actions = [action for _, action in binding.actions()]
    arguments = [x.spec.nbytes for x in (*graph.inputs, *graph.results)]
    moved = sum(bytes_moved(action, arguments) for action in actions)
    with watching():  # which compiles nothing
        workspace = executable.plan(arrays, {}).workspace_size
    scratch = max([x.scratch for x in actions if not isinstance(x, HostCall)], default=0)
    workspace -= scratch if scratch > STACK_SCRATCH else 0  # the calling thread's own
    return Figures(len(actions), moved, workspace and workspace - ALIGNMENT)


def walked(sizes, strides):
    return math.prod(size for size, stride in zip(sizes, strides, strict=True) if stride)


def bytes_moved(action, arguments):
    if isinstance(action, HostCall):
        return sum(walked(x.shape, x.operand.strides) * x.dtype.itemsize for x in action.tensors)
    moved = Counter()
    sums = {x.operands[SUMS].region for x in action.calls if x.variant.style is Style.PRODUCT}
    for call in action.calls:
        for term, (region, _, strides) in zip(call.body.accesses, call.operands, strict=True):
            is_own_tile = term.op == "Load" and region in sums  # still in the cache
            if term.op != "Index" and region is not IN_SCRATCH and not is_own_tile:
                is_taken = term.op == "Take"
                count = math.prod(action.sizes) if is_taken else walked(action.sizes, strides)
                moved[region, term.op == "Store"] += count * term.dtype.itemsize
    return sum(
        min(size, region.size if region.base == WORKSPACE else arguments[region.base])
        for (region, _), size in moved.items()
    )


def traced(function, *specs):
    return og.optimize(og.trace(function, *map(og.spec, specs)))


@pytest.mark.parametrize("passes", [["memory"], og.default_passes])
def test_random_programs_of_calls(passes):
    for seed in range(200):
        graph = og.optimize(random_program(seed).graph, passes)
        assert on_cpu(graph) == reported(graph), seed


def test_random_programs_of_core_ops():
    for seed in range(300):
        graph = og.optimize(RandomProgram(seed, most_elements=500).graph)
        assert on_cpu(graph) == reported(graph), seed


def attention(q, k, v):
    return aclnn.matmul(aclnn.softmax(aclnn.matmul(q, k.swapaxes(1, 2)) * 0.25, -1), v)


def linear(x, weight, bias):
    return aclnn.gelu_v2(aclnn.addmm(bias, x, weight.T))


def convolution(x, weight):
    groups = x.shape[1] // weight.shape[1]
    return aclnn.relu(aclnn.convolution(x, weight, padding=weight.shape[-1] // 2, groups=groups))


IMAGE = "float32[2,16,28,28]"
LAYERS = {
    "attention": (attention, *["float16[4,16,16]"] * 3),
    "linear, one token": (linear, "bfloat16[1,768]", "bfloat16[3072,768]", "bfloat16[3072]"),
    "product": (aclnn.matmul, "float32[256,256]", "float32[256,256]"),
    "linear": (linear, "bfloat16[128,64]", "bfloat16[256,64]", "bfloat16[256]"),
    "1x1 convolution": (convolution, "float32[2,64,28,28]", "float32[32,64,1,1]"),
    "3x3 convolution": (convolution, IMAGE, "float32[32,16,3,3]"),
    "depthwise convolution": (convolution, IMAGE, "float32[16,1,3,3]"),
    "layer norm": (lambda x, y: aclnn.layer_norm(x + y, [28]), IMAGE, IMAGE),
    "max pool": (lambda x: aclnn.max_pool2d_with_indices(x, 3, 2, 1), IMAGE),
    "embedding": (
        lambda table, ids: aclnn.embedding(table, ids) * 2,
        "float32[100,16]",
        "int64[7]",
    ),
    "sort": (lambda x: aclnn.sort(x * 2), "float32[9,16]"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    graph = traced(*LAYERS[name])
    assert on_cpu(graph) == reported(graph)


@pytest.mark.parametrize(("channels", "launches"), [(64, 4), (63, 3)])
def test_a_large_image_has_opposite_margins_filled_together(channels, launches):
    x = np.random.default_rng(0).integers(1, 4, (1, channels, 16, 16)).astype(np.float32)
    weight = np.ones((channels, 1, 3, 3), np.float32)
    graph = og.optimize(og.trace(convolution, x, weight))
    assert on_cpu(graph) == reported(graph) and reported(graph).launches == launches
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    assert (og.compile(graph)(x, weight) == windows.sum((4, 5))).all()


@pytest.mark.parametrize(("shape", "launches"), [((30, 50, 48), 5), ((30, 50, 47), 2)])
def test_large_padding_fills_only_its_margins(shape, launches):
    x = np.random.default_rng(0).random(shape, np.float32)
    graph = og.optimize(og.trace(lambda x: aclnn.constant_pad_nd(x, [2, 1, 0, 3, 1, 0], 7), x))
    assert on_cpu(graph) == reported(graph) and reported(graph).launches == launches
    assert (og.compile(graph)(x) == np.pad(x, [(1, 0), (0, 3), (2, 1)], constant_values=7)).all()
