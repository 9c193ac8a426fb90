"""Backward passes: torch_npu's derivatives, their lines, and what a training step holds."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import opgraph as og
from opgraph.ascend.storage import Roots
from tests.pytorch.eager import randn
from tests.pytorch.recording.replay import assert_replays, launched


def gradients(function):
    def run(*tensors):
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
        result = function(*leaves)
        return torch.autograd.grad(result, [x for x in leaves if x.requires_grad], result.tanh())

    return run


def backward_calls(graph):
    calls = og.launches(graph).calls
    return [call.api.removeprefix("aclnn") for call in calls if call.origin.backward]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        *[((3,), (3,)), ((3,), (3, 4)), ((2, 3), (3,)), ((2, 3), (3, 4)), ((3,), (5, 3, 4))],
        *[((5, 2, 3), (3, 4)), ((2, 3), (5, 3, 4)), ((1, 2, 3), (5, 3, 4)), ((5, 2, 3), (3,))],
        *[((5, 2, 3), (1, 1, 3, 4)), ((6, 1, 2, 3), (5, 3, 4)), ((2, 3), (1, 3, 4))],
    ],
)
def test_a_product_has_two_products_as_its_derivative(left, right):
    graph = assert_replays(gradients(torch.matmul), randn(*left), randn(*right).cos())
    products = [api for api in launched(graph) if "m" in api.lower() and api != "ReduceSum"]
    assert products == ["Matmul"] * 3


attention = F.scaled_dot_product_attention
QKV = randn(2, 4, 5, 8), randn(2, 4, 6, 8), randn(2, 4, 6, 8) + 1
SEEN = randn(5, 6) > -1


@pytest.mark.parametrize(
    "function",
    [
        attention,
        lambda q, k, v: attention(q, k, v, is_causal=True, scale=0.3),
        lambda q, k, v: attention(q, k, v, SEEN),
        lambda q, k, v: attention(q, k[:, :2], v[:, :2], enable_gqa=True),
        lambda q, k, v: attention(q, k, v[..., :4]),
        lambda q, k, v: attention(*[q + k.sum() + v.sum()] * 3, scale=1e-4),
    ],
)
def test_attention_is_one_call_each_way(function):
    apis = launched(assert_replays(gradients(function), *QKV, rtol=1e-4, atol=1e-3))
    assert [api for api in apis if "Attention" in api or "Mat" in api or "Softmax" in api] == [
        "FlashAttentionScore",
        "FlashAttentionScoreGrad",
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: attention(q, k, v, SEEN.float()),
        lambda q, k, v: attention(q[..., :6], k[..., :6], v[..., :6], SEEN),
        lambda q, k, v: attention(q[0], k[0], v[0]),
    ],
)
def test_attention_that_torch_npu_does_not_fuse(function):
    apis = launched(assert_replays(gradients(function), *QKV, rtol=1e-4, atol=1e-4))
    assert [api for api in apis if "Attention" in api or "Mat" in api or "Softmax" in api] == [
        *("Matmul", "Softmax", "Matmul"),
        *("Matmul", "Matmul", "SoftmaxBackward", "Matmul", "Matmul"),
    ]


@pytest.mark.parametrize("picked", [slice(0, 1), slice(1, 2), slice(0, 3)])
def test_an_lstm_is_not_onednns(picked):
    lstm = nn.LSTM(4, 3, num_layers=2, batch_first=True)

    def run(x):
        output, state = lstm(x)
        loss = sum(y.sin().sum() for y in (output, *state)[picked])
        return loss, torch.autograd.grad(loss, list(lstm.parameters()))

    assert_replays(run, randn(2, 2, 4))


def test_dropout_has_one_mask_for_both_passes():
    def run(x):
        x = x.detach().requires_grad_()
        y = F.dropout(x, 0.5)
        return y, torch.autograd.grad(y.sum(), x)[0]

    graph = og.record(run, torch.ones(64))
    y, gradient = og.compile(graph, "numpy")(torch.ones(64))
    assert set(y) == {0, 2} and (y == gradient).all()
    assert backward_calls(graph) == ["DropoutDoMask"]


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        lambda v: F.dropout(F.dropout(v, 0.2), 0.5),
        lambda v: attention(v.new_ones(v.shape), QKV[1], v, dropout_p=0.5),
        lambda v: attention(v.new_ones(v.shape), QKV[1], v, torch.zeros(6, 6), 0.5),
    ],
)
def test_checkpointing_repeats_its_dropout_masks(layer, is_reentrant):
    def run(v):
        y = v = v.detach().requires_grad_()
        for _ in range(2):
            y = checkpoint(layer, y, use_reentrant=is_reentrant)
        y.sum().backward()
        return y.sum(), (v.grad * v).sum()  # y is linear in v

    replay = og.compile(og.record(run, QKV[2]), "numpy")
    runs = [[x.item() for x in function(QKV[2])] for function in (run, replay, replay)]
    for total, by_gradient in runs:
        assert total == pytest.approx(by_gradient, rel=1e-4)
    assert runs[1] != runs[2]


def test_attention_with_dropout():
    def run(q, k, v):
        v = v.detach().requires_grad_()
        y = attention(q, k, v, dropout_p=0.5)
        return y.sum(), (torch.autograd.grad(y.sum(), v)[0] * v).sum()  # y is linear in v

    graph = og.record(run, *QKV)
    assert "FlashAttentionScoreGrad" in launched(graph)
    total, by_gradient = og.compile(graph, "numpy")(*QKV)
    assert total == pytest.approx(by_gradient, rel=1e-4)


def _second_derivative(x, w):
    (first,) = torch.autograd.grad((x @ w).tanh().sum(), x, create_graph=True)
    return first * first


def _twice_backward(x, w):
    y = x @ w
    return y * torch.autograd.grad(y.sum(), w, retain_graph=True)[0].sum()


def _hooked(x, w):
    y = x @ w
    y.register_hook(lambda gradient: gradient * 3)
    y.grad_fn.register_prehook(lambda gradients: (gradients[0] + 1,))
    return y


def _lossy_saving(x, w):
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.half(), lambda x: x.float()):
        return x @ w


def _written_after_use(x, w):
    turned = (x * 1).transpose(0, 1)  # the product saves a copy of it
    y = turned @ w.detach().requires_grad_().expand(2, 1, 4, 4) + w.sum()
    turned.add_(1)
    return y


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        return 3 * context.saved_tensors[0] ** 2 * gradient


@pytest.mark.parametrize(
    "function",
    [
        *(_second_derivative, _twice_backward, _hooked, _lossy_saving, _written_after_use),
        lambda x, w: (x @ w).relu_(),
        lambda x, w: (w @ w) + x.sum(),
        lambda x, w: Cube.apply(x @ w),
        lambda x, w: F.logsigmoid(x @ w),
        lambda x, w: torch.cdist(x[0], w),
        lambda x, w: torch.cond(x.sum() > 0, lambda x: x @ w, lambda x: x @ w.T, (x,)),
        lambda x, w: attention(x[None], x[None], x[None], w[:3, :3]),
        lambda x, w: checkpoint(attention, x, x, x, w[:3, :3], use_reentrant=False),
        lambda x, w: F.linear(x.transpose(0, 1), w, w[0]),
        lambda x, w: checkpoint(lambda x: sum(row @ w for row in x).sin(), x, use_reentrant=False),
    ],
)
def test_gradients_are_eager_modes(function):
    assert_replays(gradients(function), randn(2, 3, 4), randn(4, 4), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_repeats_the_forward_calls_and_reads_their_results(is_reentrant):
    def block(x, w):
        return attention(*[x.sin() @ w] * 3)

    def run(x, w):
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        checkpoint(block, x, w, use_reentrant=is_reentrant).square().sum().backward()
        return x.grad, w.grad

    graph = assert_replays(run, QKV[0], randn(8, 8) / 4, rtol=1e-4, atol=1e-4)
    assert launched(graph).count("FlashAttentionScore") == 2
    roots, nodes = Roots(), [call.node for call in og.launches(graph).calls]
    read_later = {roots[x].node for node in nodes if node.origin.backward for x in node.operands}
    assert not read_later.intersection(nodes[:2])


def test_a_backward_call_has_its_forward_line_and_module():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Tanh()

        def forward(self, x):
            x = x.sigmoid()
            x = self.inner(x)
            return F.silu(x)

    model, first = Model(), Model.forward.__code__.co_firstlineno
    graph = og.parse(str(og.record(gradients(model), randn(3))))
    origins = [call.origin for call in og.launches(graph).calls if call.origin.backward]
    assert [(x.api, x.line - first, x.module) for x in origins] == [
        ("aclnnSiluBackward", 3, ""),
        ("aclnnTanhBackward", 2, "inner"),
        ("aclnnSigmoidBackward", 1, ""),
    ]


def test_roles_and_lifetimes_survive_saving():
    model = nn.Linear(3, 5, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)

    def step(x):
        model(x).tanh().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step(x := randn(2, 3))
    calls = og.parse(str(og.record(step, x))).torch_npu

    def maker(x):
        return x.node.origin.api if x.node.origin else x.node.attrs["name"]

    held = {(maker(x), role, until is not None and maker(until)) for x, role, until in calls.held}
    assert held >= {
        ("x", "argument", False),
        ("weight", "weight", False),
        ("weight_momentum_buffer", "optimizer state", False),
        ("aclnnMatmul", "other", "aclnnTanh"),
        ("aclnnTanh", "other", "aclnnTanhBackward"),
        ("aclnnInplaceCopy", "gradient", "aclnnInplaceAdd"),
    }


def test_a_cache_that_is_replaced_is_freed():
    def step():
        state["cache"] = torch.cat([state["cache"], state["token"]])
        return state["cache"] * 2

    state = {"cache": torch.ones(5), "token": torch.ones(1)}
    held = og.record(step).torch_npu.held
    assert {x.shape: until is None for x, _, until in held if not x.node.operands} == {
        (5,): False,
        (1,): True,
    }
