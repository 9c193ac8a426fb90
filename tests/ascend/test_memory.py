"""Device memory over time, against sums worked out by hand and against PyTorch's own tracker."""

import json
from functools import partial

import pytest
import torch
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker
from torch.utils.checkpoint import checkpoint

import opgraph as og
from opgraph import aclnn
from tests.command_line import opgraph

MATRIX = "float32[64,64]"
BLOCK = 64 * 64 * 4 + 512  # with the allocator's 32 bytes, rounded up to 512


def step(x):
    a = aclnn.exp(x)
    b = aclnn.exp(a)
    aclnn.inplace_exp(b[:32])
    c = aclnn.exp(b.T)  # CANN first transposes it into the workspace
    return aclnn.exp(c)[0]


def test_views_and_writes_allocate_nothing_and_a_tensor_goes_after_its_last_use():
    memory = og.device_memory(og.trace(step, MATRIX))
    assert memory.timeline["inputs"] == [BLOCK] * 5
    assert memory.timeline["activations"] == [n * BLOCK for n in (1, 2, 1, 2, 2)]
    assert memory.timeline["workspace"][3] == BLOCK + 512
    assert (memory.peak_call, memory.peak) == (3, 4 * BLOCK + 512)
    lines = [(x.line - step.__code__.co_firstlineno, x.category) for x in memory.holders if x.file]
    assert sorted(lines) == [(2, "activations"), (4, "activations"), (4, "workspace")]


@pytest.mark.parametrize(
    ("size", "chip", "block"),
    [(0, "910B", 0), (1, "910B", 512), (480, "910B", 512), (481, "A3", 1024), (512, "950", 512)],
)
def test_sizes_are_rounded_as_by_the_caching_allocator(size, chip, block):
    graph = og.trace(lambda x: x, "uint8[N]")
    assert og.device_memory(graph, {"N": size}, chip).peak == block


def test_an_input_counts_only_its_own_elements():
    views = "float32[8]{strides=[1000],storage=100000}", "float32[1000,8]{strides=[0,1]}"
    assert og.device_memory(og.trace(lambda x, y: None, *views)).peak == 2 * 512


def test_a_graph_without_calls_is_one_call():
    graph = og.trace(lambda x: aclnn.exp(aclnn.exp(x)), MATRIX).replace(program=None)
    at_peak = og.device_memory(graph).at_peak
    assert [at_peak[x] for x in ("inputs", "activations")] == [BLOCK, BLOCK]


def test_an_exported_model_knows_its_weights_without_loading_them():
    with torch.device("meta"):
        graph = og.from_torch(nn.Linear(64, 64, bias=False), torch.ones(64, 64))
    at_peak = og.device_memory(og.parse(str(graph))).at_peak
    assert [at_peak[x] for x in ("weights", "inputs", "activations")] == [BLOCK] * 3


def training(rows, bias=True, is_checkpointed=False, is_kept=False, foreach=False):
    torch.manual_seed(0)
    linear = partial(nn.Linear, bias=bias)
    blocks = [nn.Sequential(linear(256, 512), nn.GELU(), linear(512, 256)) for _ in range(3)]
    model, x = nn.Sequential(*blocks), torch.randn(2, rows // 2, 256)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=foreach)

    def train(x):
        kept = []
        for block in model:
            y = checkpoint(block, x, use_reentrant=False) if is_checkpointed else block(x)
            kept += [y] * is_kept
            x = x + y
        x.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    train(x)  # makes the optimizer's state
    return train, x, model, optimizer


@pytest.mark.parametrize(
    "options",
    [
        {"rows": 512},
        {"rows": 512, "bias": False},  # torch_npu copies each weight's transposed gradient
        {"rows": 512, "is_checkpointed": True},
        {"rows": 512, "is_kept": True},
        {"rows": 16, "foreach": True},
    ],
    ids=str,
)
def test_a_recorded_step_agrees_with_pytorchs_tracker(options):
    train, x, model, optimizer = training(**options)
    tracker = MemTracker()
    tracker.track_external(model, optimizer, x)
    with tracker:
        train(x)
    expected = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]
    memory = og.device_memory(og.parse(str(og.record(train, x))))
    tensors = [a - b for a, b in zip(memory.totals, memory.timeline["workspace"], strict=True)]
    assert max(tensors) == pytest.approx(expected["Total"], rel=0.005)
    weights = sum(weight.nbytes for weight in model.parameters())
    for category, size in ("weights", 1), ("gradients", 1), ("optimizer state", 2):
        assert max(memory.timeline[category]) == pytest.approx(size * weights, rel=0.005)
    assert memory.timeline["gradients"][0] == 0


def test_the_report_gives_the_peak_and_says_if_it_does_not_fit(tmp_path):
    file = tmp_path / "step.opgraph"
    file.write_text(str(og.trace(step, "float32[65536,65536]")))
    text = opgraph(f"report {file} --chip 910B4").out
    for part in "64.0 GiB at the peak", "call 4 of 5", "more than the 32 GiB", "b = aclnn.exp(a)":
        assert part in " ".join(text.split())
    found = json.loads(opgraph(f"report {file} --json").out)["memory"]
    assert found["peak"] == sum(sizes[3] for sizes in found["timeline"].values())
    assert found["at_peak"]["inputs"] == 2**34 + 512
