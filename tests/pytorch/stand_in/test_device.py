"""The device "npu", `torch.npu` and the rest of the package."""

import copy
import io
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import opgraph as og
from tests.pytorch.eager import assert_like_eager, calls, randn

pytestmark = pytest.mark.usefixtures("torch_npu")


def in_block(device):
    with torch.device(device):
        return torch.ones(2)


def loaded(x, **options):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


WAYS_TO_A_CARD = {
    "npu()": lambda x: x.npu(1),
    "to": lambda x: x.to("npu:1"),
    "to an index": lambda x: x.to(1),
    "to a keyword": lambda x: x.double().to(dtype=torch.float32, device="npu:1"),
    "to a device": lambda x: x.pin_memory().to(torch.device("npu", 1), non_blocking=True),
    "to a tensor": lambda x: x.to(torch.zeros(1, device=torch.device(type="npu", index=1))),
    "type_as": lambda x: x.type_as(torch.zeros(1, device="npu:1")),
    "a factory": lambda x: torch.tensor([1.0, 1.0], device="npu:1"),
    "an array": lambda x: torch.as_tensor(x.numpy(), device="npu:1"),
    "as_tensor": lambda x: torch.asarray(x, device="npu:1"),
    "a like": lambda x: torch.ones_like(x, device=x.npu(1).device),
    "a result": lambda x: torch.cat([x.npu(1)[:1].exp().log().round()] * 2),
    "a block": lambda x: in_block("npu:1"),
    "a parameter": lambda x: copy.deepcopy(torch.nn.Parameter(x.npu(1))).detach(),
    "a module": lambda x: torch.nn.LayerNorm(2).npu(1).weight.detach(),
    "a file": lambda x: loaded(x, map_location=torch.device("npu:1")),
    "a thread": lambda x: ThreadPoolExecutor(1).submit(x.to, "npu:1").result(),
}


@pytest.mark.parametrize("way", WAYS_TO_A_CARD)
def test_a_tensor_on_a_card_is_apart_from_the_hosts(way):
    host = torch.ones(2)
    x = WAYS_TO_A_CARD[way](host)
    assert (x.is_npu, x.is_cpu, x.get_device(), x.device) == (True, False, 1, torch.device("npu:1"))
    assert x.to("npu:1") is x and x.to(torch.float32) is x
    back = x.cpu()
    x.add_(1)
    assert (host.tolist(), back.tolist(), x.tolist()) == ([1, 1], [1, 1], [2, 2])
    assert host.copy_(x).device == back.device == torch.device("cpu") and not host.is_npu


def test_a_device_is_like_pytorchs():
    device = torch.device("npu:3")
    assert isinstance(device, torch.device) and (device.type, device.index) == ("npu", 3)
    assert repr(device) == "device(type='npu', index=3)" and f"{device}" == str(device) == "npu:3"
    assert pickle.loads(pickle.dumps(device)).index == copy.deepcopy(device).index == 3
    assert torch.device("npu").index is None and torch.get_device_module(device) is torch.npu
    with torch.npu.device(device):
        assert torch.ones(1).npu().device == device
    assert torch.npu.current_device() == 0
    with pytest.raises(RuntimeError, match="npu:x"):
        torch.ones(1, device="npu:x")


def test_a_module_goes_there_and_back():
    module = torch.nn.BatchNorm1d(2).to("npu", torch.float16)
    assert all(x.is_npu for x in module.state_dict().values()) and module.bias.dtype is torch.half
    assert not any(x.is_npu for x in module.to("cpu").state_dict().values())


def test_a_model_without_memory_stays_so():
    with torch.device("meta"):
        module = torch.nn.Linear(2, 2).npu()
        assert module(torch.ones(2).to("npu")).is_meta


def test_a_fake_model_moves_too():
    with FakeTensorMode():
        module = torch.nn.Linear(2, 2).npu()
        assert module(torch.ones(2, device="npu")).device == module.bias.device == "npu:0"


def test_a_format_is_a_label(torch_npu):
    x = torch.ones(1, 2, 16, 16).npu()
    cast = torch_npu.npu_format_cast(x, torch_npu.Format.FRACTAL_NZ)
    assert (torch_npu.get_npu_format(x), torch_npu.get_npu_format(cast[0])) == (0, 29)


def test_gradients_cross_to_the_host_and_backward_code_may_name_the_card():
    x = torch.ones(2, requires_grad=True)
    y = checkpoint(lambda x: x * x * torch.full([2], 3, device="npu"), x.npu(), use_reentrant=False)
    y.sum().backward()
    assert x.grad.tolist() == [6, 6] and not x.grad.is_npu


def test_moves_and_branches_on_the_device_under_from_torch(torch_npu):
    def function(x):
        x = x.to("npu:0")
        x += torch.arange(4.0, device=x.device)
        return torch_npu.npu_swiglu(x.npu()) if x.device.type == "npu" else x

    assert calls(assert_like_eager(function, randn(2, 4))) == [
        "aclnnArange",
        "aclnnInplaceAdd",
        "aclnnSwiGlu",
    ]
    assert calls(og.from_torch(lambda x: x.exp() if x.is_npu else -x, randn(2).npu())) == [
        "aclnnExp"
    ]


def test_seeds():
    torch.npu.manual_seed_all(3)
    state, first = torch.npu.get_rng_state(), torch.rand(3, device="npu")
    torch.npu.manual_seed(3)
    assert torch.equal(torch.rand(3, device="npu"), first) and torch.npu.initial_seed() == 3
    torch.npu.random.set_rng_state(state)
    assert torch.equal(torch.rand(3, device="npu"), first)
    generator = torch.Generator(device="npu").manual_seed(3)
    assert torch.equal(torch.rand(3, device="npu", generator=generator), first)
    assert isinstance(generator, torch.Generator)


def test_streams_nest_and_nothing_is_measured():
    side, start, end = torch.npu.Stream(), torch.npu.Event(True), torch.npu.Event(True)
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        start.record()
        torch.ones(1000, device="npu").record_stream(side)
        assert torch.npu.current_stream() is side
    assert torch.npu.current_stream() is torch.npu.default_stream()
    assert math.isnan(start.elapsed_time(end)) and "no NPU" in torch.npu.get_device_name(0)
    assert torch.npu.max_memory_allocated() == 0 and torch.npu.mem_get_info() == (0, 0)


def test_the_profiler_writes_nothing(torch_npu, tmp_path):
    profiler = torch_npu.profiler
    with pytest.warns(UserWarning, match="no profile"):
        profile = profiler.profile(
            activities=[profiler.ProfilerActivity.NPU],
            schedule=profiler.schedule(wait=0, warmup=1, active=1),
            on_trace_ready=profiler.tensorboard_trace_handler(tmp_path),
            experimental_config=profiler._ExperimentalConfig(profiler.ProfilerLevel.Level1),
        )
    with pytest.raises(ZeroDivisionError), profile:
        profile.step()
        raise ZeroDivisionError
    assert not list(tmp_path.iterdir())


def mixed(x, weight):
    y = F.linear(x, weight)
    kept = y.softmax(-1, dtype=torch.bfloat16)
    return y, y.softmax(-1), F.layer_norm(y, [4]), y**2, y.sum(), kept, x @ x[0], y.atan2(x)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast_has_torch_npus_dtypes(half):
    x, weight, wide = randn(3, 4).npu(), randn(4, 4).npu(), torch.float32
    with torch.autocast("npu") if half is torch.float16 else torch.npu.amp.autocast(dtype=half):
        assert torch.is_autocast_enabled("npu") and torch.get_autocast_dtype("npu") is half
        found = [y.dtype for y in mixed(x, weight)]
        assert_like_eager(mixed, x, weight, rtol=2e-2, atol=2e-2)
    assert found == [half, wide, wide, wide, wide, torch.bfloat16, half, wide]


def test_the_cpus_autocast_stays_for_a_program_that_uses_no_other():
    with torch.autocast("cpu"):
        assert randn(2).bfloat16().exp().dtype is torch.bfloat16


@pytest.mark.parametrize(("dynamic", "scale"), [(True, 2), (False, 4)])
def test_a_scaler_skips_a_step_that_overflows(torch_npu, dynamic, scale):
    x = torch.ones(1, device="npu", requires_grad=True)
    optimizer = torch_npu.optim.NpuFusedSGD([x], lr=0.5)
    scaler = torch_npu.npu.amp.GradScaler(4.0, dynamic=dynamic)
    for factor in math.inf, 1:
        optimizer.zero_grad()
        scaler.scale(x * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (x.item(), scaler.get_scale()) == (0.5, scale)


def test_a_fused_optimizer_clips_steps_and_keeps_its_gradients():
    from torch_npu.optim import NpuFusedAdamW

    x = torch.ones(2, device="npu", requires_grad=True)
    optimizer = NpuFusedAdamW([x], lr=0.1, weight_decay=0.5)
    x.backward(torch.tensor([3.0, -4.0]))
    assert optimizer.clip_grad_norm_fused_(1).item() == 5
    assert x.grad.tolist() == pytest.approx([0.6, -0.8])
    optimizer.step()
    optimizer.zero_grad()
    assert x.tolist() == pytest.approx([0.85, 1.05]) and x.grad.tolist() == [0, 0]


def test_transfer_to_npu_takes_code_written_for_cuda():
    import torch_npu.contrib.transfer_to_npu  # noqa: F401

    assert torch.cuda.is_available() and torch.cuda.device_count() == 1
    module, x = torch.nn.Linear(2, 2).cuda(), torch.ones(2, device=torch.device("cuda:0"))
    optimizer, scaler = torch.optim.AdamW(module.parameters()), torch.amp.GradScaler("cuda")
    with torch.cuda.amp.autocast(), torch.cuda.stream(torch.cuda.Stream()):
        y = module(x.to("cuda"))
    scaler.scale(y.float().sum() / 1000).backward()
    scaler.step(optimizer)
    torch.cuda.synchronize()
    assert y.is_cuda and y.is_npu and y.dtype is torch.float16 and len(optimizer.state) == 2


def test_what_is_missing_is_named(torch_npu):
    assert not hasattr(torch_npu, "npu_mla_prolog")
    with pytest.raises(og.OpgraphError, match=r"has no torch_npu\.npu\.NPUGraph"):
        torch.npu.NPUGraph()
    with torch.library._scoped_library("npu", "FRAGMENT") as library:
        library.define("npu_mla_prolog(Tensor x) -> Tensor")
        library.impl("npu_mla_prolog", torch.neg, "CPU")
        assert len(og.record(torch_npu.npu_mla_prolog, randn(2)).opaque_calls) == 1


@pytest.mark.parametrize(
    "read",
    [lambda x: x.cpu().tolist(), lambda x: x.to("cpu"), torch.Tensor.cpu, lambda x: x.tolist()],
)
def test_a_recording_shows_one_wait_for_a_copy_to_the_host(read):
    graph = og.record(lambda x: read(x.npu().exp()), randn(3))
    assert calls(graph) == ["aclnnExp"]
    assert len(graph.torch_npu.waits) == 1


def test_torch_func_and_torch_compile(torch_npu):
    def function(x):
        return torch_npu.npu_swiglu(x.npu() + torch.ones(2, device="npu")).sum()

    x = randn(2).requires_grad_()
    (expected,) = torch.autograd.grad(F.silu(x[0] + 1) * (x[1] + 1), x)
    torch.testing.assert_close(torch.func.grad(function)(x.detach()), expected)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(torch.autograd.grad(compiled(x), x)[0], expected)


@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop])
@pytest.mark.parametrize(
    ("device", "options", "is_foreach"),
    [("npu", {}, True), ("npu", {"foreach": False}, False), ("cpu", {}, False)],
)
def test_an_optimizer_on_a_card_is_foreach_by_default(optimizer, device, options, is_foreach):
    layer = torch.nn.Linear(3, 2).to(device)
    layer(torch.ones(3, device=device)).sum().backward()
    graph = og.record(optimizer(layer.parameters(), **options).step)
    assert any("Foreach" in api for api in calls(graph)) == is_foreach


def test_a_card_counts_integers(torch_npu):
    counts = torch.histc(torch.tensor([0, 2, 2, 3]).int().npu(), bins=4, min=0, max=3)
    assert (counts.tolist(), counts.dtype, counts.device.type) == ([1, 0, 2, 1], torch.int32, "npu")
