"""Small programs: what a recording leaves alone, what it shows, and what a replay does."""

import copy
import gc
import sys
import threading
import weakref

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F

import opgraph as og
from tests.pytorch.eager import calls, outputs, randn
from tests.pytorch.recording.replay import assert_replays, launched


def line():
    return sys._getframe(1).f_lineno


def hooks_into_torch():
    module = torch.nn.modules.module
    return (
        dict(vars(torch.Tensor)),
        torch._C._dispatch_dump("aten::matmul"),
        torch._C._len_torch_dispatch_stack(),
        len(module._global_forward_hooks) + len(module._global_forward_pre_hooks),
    )


def test_an_exception_passes_through_and_leaves_no_trace():
    def fails(x):
        x += 1
        return x @ torch.ones(5)

    with pytest.raises(RuntimeError) as plain:
        fails(torch.zeros(2, 3))
    before, x = hooks_into_torch(), torch.zeros(2, 3)
    with pytest.raises(RuntimeError) as recorded:
        og.record(fails, x)
    assert str(recorded.value) == str(plain.value)
    assert x.eq(1).all() and hooks_into_torch() == before


def test_an_exception_that_the_program_catches():
    def recovers(x):
        try:
            return x @ x
        except RuntimeError:
            return x @ x.T

    assert launched(assert_replays(recovers, randn(2, 3))) == ["Matmul"]


def test_random_numbers_are_those_of_an_unrecorded_run():
    def draws(seen):
        seen.append(F.dropout(torch.rand(8), 0.5))

    plain, recorded = [], []
    for run, seen in (draws, plain), (lambda seen: og.record(draws, seen), recorded):
        torch.manual_seed(0)
        run(seen)
        seen.append(torch.rand(3))
    torch.testing.assert_close(recorded, plain, rtol=0, atol=0)


@pytest.mark.parametrize("generator", [None, torch.Generator()])
def test_draws_repeat_where_the_program_sets_its_generator_back(generator):
    def draws():
        made = []
        for seed, count in (1, 2), (1, 3), (2, 1), (1, 1):
            (generator or torch.default_generator).manual_seed(seed)
            made += [torch.rand(4, generator=generator) for _ in range(count)]
        return torch.stack(made)

    def equal_rows(x):
        return (x[:, None] == x).all(-1).tolist()

    replay = og.compile(og.record(draws), "numpy")
    first, second = replay(), replay()
    assert equal_rows(first) == equal_rows(second) == equal_rows(draws())
    assert not np.isin(first, second).any()


def test_activations_are_freed_as_the_program_runs():
    def chain(x):
        y = (x @ x).relu()
        storage = weakref.ref(y.untyped_storage())
        y = y.reshape(-1) + 1
        assert storage() is None
        return y

    gc.disable()
    try:
        og.record(chain, randn(3, 3))
    finally:
        gc.enable()


def test_another_thread_runs_unrecorded():
    def waits_for_thread(x):
        thread = threading.Thread(target=lambda: seen.append((x @ x).tolist()))
        thread.start()
        thread.join()
        return -x

    seen = []
    assert launched(og.record(waits_for_thread, torch.eye(2))) == ["Neg"]
    assert seen == [[[1, 0], [0, 1]]]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (3, "not a int"),
        (lambda x: og.record(torch.neg, x), "another recording"),
        (lambda x: x.to_sparse() * 2, "sparse"),
    ],
)
def test_refusals(function, cause):
    with pytest.raises(og.OpgraphError, match=cause):
        og.record(function, torch.ones(2))
    assert launched(og.record(torch.neg, torch.ones(2))) == ["Neg"]


def _through_numpy(x):
    y = torch.zeros(2, 3)
    y.numpy()[0] = 5
    return x + y


def _numpy_array_reused(x):
    array = np.ones(3, np.float32)
    y = torch.from_numpy(array)
    first = x + y
    array[:] = 7
    return first, x + y


def _write_through_reshape(x):
    y = x.T + 1  # laid out as x.T is, which it would not be on an NPU
    y.T.reshape(-1)[0] = 9
    return y


def _write_to_copy(x):
    y = x.T + 1
    y.contiguous()[0] = 9
    y.reshape(-1)[1] = 8
    return y


def _metadata_in_place(x):
    y = x * 2
    y.t_().unsqueeze_(0)
    return y + 1


def _resized_out(x):
    out = torch.empty(0)
    torch.add(x, 1, out=out)
    return out, torch.empty(0).resize_(2, 3).copy_(x)


def _swapped_data(x):
    y = torch.zeros(2, 3)
    y.data = x + 1
    return y * 2, torch.empty(0).set_((x * 3).untyped_storage(), 1, (2,), (2,)) + 1


def _inference(x):
    with torch.inference_mode():
        return F.linear(x.to(torch.bfloat16).float(), x).flatten().softmax(0)


PROGRAMS = [
    *(_through_numpy, _numpy_array_reused, _write_through_reshape, _write_to_copy),
    *(_metadata_in_place, _resized_out, _swapped_data, _inference),
    lambda x: x.mul_(2)[0].add_(1),
    lambda x: (x * 2).share_memory_() + 1,
    lambda x: x[:1] + x.split(1)[0] * x.split(1)[1],
    lambda x: (copy.deepcopy(x * 2) + 1, copy.deepcopy(x).neg_()),
    lambda x: (x.T + 1).as_strided((2, 2), (1, 2), 1) * 1,
    lambda x: torch.tensor([1.0, 2, 3]).add_(x[0]),
    lambda x: torch.tensor(1.0).add_(x.sum()) * x,
    lambda x: {"a": [x + 1, None], "b": (x.sum(), x)},
    lambda x: torch.func.grad(lambda y: (y @ y.T).sin().sum())(x),
    lambda x: torch.while_loop(
        lambda i, y: i < 2, lambda i, y: (i + 1, y * y), (torch.tensor(0), x)
    ),
    lambda x: torch.func.vmap(lambda row: row @ row)(x),
    lambda x: torch.func.jacrev(lambda y: (y @ x.T).tanh())(x[0]),
    lambda x: torch.func.jvp(lambda y: (y @ y.T).exp(), (x,), (x + 1,)),
    torch.compile(lambda x: (x @ x.T).contiguous().relu(), backend="eager", fullgraph=True),
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_replay_on_other_values(function):
    assert_replays(function, randn(2, 3), others=(randn(2, 3) / 2 + 1,))


STEPS = [
    lambda x: x.transpose(0, -1),
    lambda x: x.contiguous(),
    lambda x: x.reshape(-1, 2) if x.numel() % 2 == 0 else x.flatten(),
    lambda x: x[::2],
    lambda x: x.unsqueeze(0)[..., 1:] if x.shape[-1] > 1 else x,
    lambda x: x * 2,
    lambda x: x.clone(),
    lambda x: x.add_(1),
    lambda x: x.detach().neg_(),
]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), max_size=8))
def test_any_chain_of_views_copies_and_writes(steps):
    def program(x):
        tensors = [x.T + 1]
        for step, source in steps:
            tensors.append(step(tensors[source % len(tensors)]))
        return tensors

    assert_replays(program, randn(4, 6))


@pytest.mark.parametrize("reshape", [lambda x: x.contiguous(), torch.flatten, torch.ravel])
@pytest.mark.parametrize("layouts", [(randn(3, 3), randn(3, 3).T), (randn(3, 3).T, randn(3, 3))])
@pytest.mark.parametrize("written", [0, 1])
def test_a_write_beside_a_reshape_holds_a_replay_to_its_strides(reshape, layouts, written):
    def program(x):
        y = x * 2
        pair = y, reshape(y)
        pair[written].add_(1)
        return pair

    replay = og.compile(assert_replays(program, layouts[0]), "numpy")
    with pytest.raises(og.OpgraphError, match="x has strides"):
        replay(layouts[1])


def test_a_write_that_cannot_tell_a_view_from_a_copy_leaves_the_strides_free():
    def program(x):
        return (x * 2).flatten().relu_(), (x + 1).relu_().contiguous(), x.reshape(-1)

    assert_replays(program, randn(3, 3), others=[randn(3, 3).T])


def test_views_of_one_buffer_outside_see_each_others_writes():
    flat = torch.zeros(6)
    head, rows = flat[:3], flat.view(2, 3)
    replay = og.compile(og.record(lambda x: head.add_(x).sum() + rows.sum(), torch.ones(3)))
    assert replay(torch.ones(3)) == 12 and flat.tolist() == [2, 2, 2, 0, 0, 0]


def test_a_replay_follows_the_module():
    model, x = nn.Linear(3, 2), randn(4, 3)
    replay = og.compile(og.record(model, x), "numpy")
    model.weight = nn.Parameter(torch.ones(2, 3))
    torch.testing.assert_close(outputs(replay(x)), [model(x)])


def test_one_tensor_passed_twice():
    x = randn(3)
    replay = og.compile(og.record(torch.sub, x, x), "numpy")
    assert not replay(x + 1, x + 1).any()
    with pytest.raises(og.OpgraphError, match="arguments_that_overlapped"):
        replay(x, x + 1)


@pytest.mark.parametrize("tail", [lambda x: x[1:], lambda x: x.split([1, 2])[1]])
def test_arguments_whose_views_coincide(tail):
    def program(tokens, labels):
        return labels[:-1] + 2 * tail(tokens)

    data = torch.arange(4.0)
    replay = og.compile(og.record(program, data[:-1], data[1:]), "numpy")
    assert replay(-data[:-1], -data[1:]).tolist() == [-3, -6]
    with pytest.raises(og.OpgraphError, match="arguments_that_overlapped"):
        replay(data[:-1], -data[1:])


# Each gives the same Python value for the first two tensors, and another for the third.
SAME, ALIKE, OTHER = torch.tensor([[1.0, -2, 3], [1, -5, 3], [-1, -2, -4]])
READS = [
    lambda x: x.max().item(),
    lambda x: bool(x[0] > 0),
    lambda x: int(x.argmax()),
    lambda x: sum(x[::2].tolist()),
    lambda x: float(x[::2].numpy().sum()),
    lambda x: float(np.asarray(x[::2]).sum()),
    lambda x: len(x[x > 0]),
    lambda x: len((x > 0).nonzero()),
    lambda x: torch.equal(x[::2], SAME[::2]),
    lambda x: torch.allclose(x[::2], SAME[::2]),
    lambda x: f"{x[0]:.1f}" == "1.0",
    lambda x: torch.tensor([x[0]]),
    lambda x: torch.tensor([x[0].long()]),
    lambda x: torch.tensor([x[0] > 0]),
    lambda x: torch.cond(x[0] > 0, torch.sin, torch.cos, (x,)),
]


@pytest.mark.parametrize("read", READS)
def test_a_replay_checks_what_was_read(read):
    def program(x, total):
        total += 1
        return x * read(x)

    graph = assert_replays(program, SAME, torch.zeros(1), others=(ALIKE, torch.ones(1)))
    assert len(og.launches(graph).waits) == 1
    total = torch.zeros(1)
    with pytest.raises(og.OpgraphError, match=r"recorded run|made for count"):
        og.compile(graph, "numpy")(OTHER, total)
    assert total == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x, sizes: x.tensor_split(sizes.flip(0))[0],
        lambda x, sizes: F.one_hot(sizes).shape[1] * x,
        lambda x, sizes: nn.utils.rnn.pack_padded_sequence(x, sizes).batch_sizes[0] * x,
    ],
)
def test_a_replay_checks_what_operators_read_on_the_host(function):
    graph = og.record(function, randn(3, 2), torch.tensor([2, 1]))
    with pytest.raises(og.OpgraphError, match=r"recorded run|_pack_padded_sequence"):
        og.compile(graph, "numpy")(randn(3, 2), torch.tensor([3, 2]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.clone().apply_(abs) + x,
        lambda x: torch.ones(3).map_(x, max),
        torch.func.grad(lambda x: (x * x.tolist()[0]).sum()),
    ],
)
def test_a_replay_checks_what_python_read_without_an_operator(function):
    replay = og.compile(assert_replays(function, SAME), "numpy")
    with pytest.raises(og.OpgraphError, match="recorded run"):
        replay(OTHER)


def test_checks_survive_saving_optimizing_and_export():
    graph = og.record(lambda x: x * 2 if x.sum() > -3.5 else x, SAME)
    graph = og.parse(str(og.optimize(graph)))
    session = onnxruntime.InferenceSession(og.to_onnx(graph).SerializeToString())
    assert og.compile(graph)(ALIKE).tolist() == [2, -10, 6]
    assert session.run(None, {"x": ALIKE.numpy()})[0].tolist() == [2, -10, 6]
    with pytest.raises(og.OpgraphError, match=f"test_programs_py_line_{line() - 5}"):
        og.compile(graph)(OTHER)
    with pytest.raises(Exception, match="changed_in_"):
        session.run(None, {"x": OTHER.numpy()})


def test_waits_and_operators_on_the_host():
    def program(x):
        x.sum().item()
        x.cpu().numpy()
        x.nonzero()
        (torch.tensor(1.0) + 1).item()
        return x.lgamma()

    first = line() - 6
    graph = og.parse(str(og.record(program, SAME)))
    assert [(wait.origin.line - first, wait.why) for wait in og.launches(graph).waits] == [
        (0, "a number is read from the device"),
        (1, "a tensor is copied to the host"),
        (2, "a size is read from the device"),
        (4, "aten::lgamma runs on the host"),
    ]
    assert launched(graph) == ["ReduceSum", "Nonzero"]


def test_an_unknown_operator_is_opaque():
    graph = og.record(lambda x: torch.poisson(x.abs()) + 1, SAME)
    assert [call.api for call in og.launches(graph).calls][1:] == [
        "aten.poisson.default",
        "aclnnAdds",
    ]


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize(
    "masks",
    [
        (None, None),
        (torch.ones(3, 3).triu(1).bool(), None),
        (None, torch.tensor([[False, False, True], [False, False, False]])),
    ],
)
@torch.no_grad()
def test_the_fast_paths_of_transformer_layers(norm_first, masks):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        8, 2, 4, 0, activation, batch_first=True, norm_first=norm_first
    )
    options = {"attn_mask": masks[0], "key_padding_mask": masks[1], "need_weights": norm_first}

    def program(x):
        return layer.eval()(x, *masks), layer.self_attn(x, x, x, **options)

    (wait,) = og.launches(assert_replays(program, randn(2, 3, 8))).waits
    assert wait.why == "aten::_transformer_encoder_layer_fwd runs on the host"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.norm = nn.Linear(8, 24), nn.RMSNorm(8)
        self.convolve = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.MaxPool2d(2))

    def forward(self, x):
        q, k, v = self.project(self.norm(x)).view(2, 4, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        scores = F.dropout((q @ k.mT).softmax(-1, torch.float32), 0.5)
        pooled = F.adaptive_avg_pool2d(self.convolve(scores), 1)
        return mixed.transpose(1, 2).contiguous(), (x.mT * 2).contiguous(), pooled


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_both_ways_in_give_the_same_calls(mode):
    def places(graph):
        return [(c.api, c.source, c.origin.module) for c in og.launches(graph).calls]

    model, x = Block(), randn(2, 4, 8)
    exported = og.from_torch(model, x)
    with mode():
        assert places(og.record(model, x)) == places(exported)


@pytest.mark.parametrize("without_data", [lambda: torch.device("meta"), FakeTensorMode])
def test_tensors_without_data_give_the_same_calls(without_data):
    def recorded():
        model = Block()
        optimizer = torch.optim.AdamW(model.parameters(), foreach=False)

        def step(x):
            sum(y.sum() for y in model(x)).backward()
            optimizer.step()

        return calls(og.record(step, torch.ones(2, 4, 8)))

    real = recorded()
    with without_data():
        assert recorded() == real
