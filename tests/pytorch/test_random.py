"""A model's draws: their distributions, their freshness, and what torch_npu calls for them."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opgraph as og
from tests.apis.test_random import KOLMOGOROV

X = torch.linspace(0.1, 0.9, 4000).reshape(4, 1000)
# Each with the first API that torch_npu calls.
DRAWS = {
    "rand": (lambda x: torch.rand(x.shape), "InplaceUniform"),
    "uniform_": (lambda x: torch.empty_like(x).uniform_(-2, 3), "InplaceUniform"),
    "randn_like": (torch.randn_like, "InplaceNormal"),
    "complex": (lambda x: torch.randn(x.shape, dtype=torch.complex64).abs(), "InplaceNormal"),
    "normal": (lambda x: torch.normal(x, 0.1), "InplaceNormal"),
    "randint": (lambda x: torch.randint(3, 9, x.shape), "InplaceRandom"),
    "random_": (lambda x: torch.empty_like(x, dtype=torch.int8).random_(), "InplaceRandom"),
    "bernoulli": (lambda x: torch.bernoulli(x[:, :500]), "InplaceBernoulliTensor"),
    "bernoulli_": (lambda x: torch.empty_like(x).bernoulli_(0.2), "InplaceBernoulli"),
    "exponential_": (lambda x: torch.empty_like(x).exponential_(3), "InplaceUniform"),
    "multinomial": (lambda x: torch.multinomial(x, 500, True), "Multinomial"),
    "randperm": (lambda x: torch.randperm(x.shape[1]), "Randperm"),
    "rrelu": (lambda x: F.rrelu(-x, training=True), "RReluWithNoise"),
    "dropout": (lambda x: F.dropout(x, 0.3), "DropoutGenMaskV2"),
    "dropout_": (lambda x: F.dropout(x * 2, 0.3, inplace=True), "InplaceBernoulli"),
    "native_dropout": (lambda x: torch.native_dropout(x, 0.3, True)[0], "DropoutGenMaskV2"),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_are_fresh_and_distributed_as_pytorchs(name):
    draw, api = DRAWS[name]
    torch.manual_seed(0)
    graph = og.from_torch(lambda x: (draw(x), draw(x)), X)
    run, expected = og.compile(graph, "numpy"), draw(X).numpy()
    draws = [*run(X), *run(X)]
    assert len({x.tobytes() for x in draws}) == 4
    assert (draws[0].dtype, draws[0].shape) == (expected.dtype, expected.shape)
    ours, theirs = (np.sort(np.round(x, 4), None) for x in (draws, expected))
    gaps = ours.searchsorted(ours) / ours.size - theirs.searchsorted(ours) / theirs.size
    assert np.abs(gaps).max() < KOLMOGOROV * (1 / ours.size + 1 / theirs.size) ** 0.5
    assert [node.attrs.get("api") for node in graph.torch_npu.nodes].count(f"aclnn{api}") >= 2
    assert all(kernel.core != "unknown" for kernel in og.launches(graph).kernels)


def test_rrelu_leaves_its_input_as_it_was():
    x = -X
    result = og.compile(og.from_torch(torch.nn.RReLU(), x), "numpy")(x)
    assert torch.equal(x, -X)
    assert (result > x.numpy()).all()


def test_a_generator_is_refused():
    generator = torch.Generator()
    with pytest.raises(og.OpgraphError, match="a graph has its own"):
        og.from_torch(lambda x: x + torch.rand(1, generator=generator), X)


def test_manual_seed_decides_a_graphs_draws_and_a_copy_goes_on_drawing():
    def graph(seed):
        torch.manual_seed(seed)
        return og.from_torch(torch.nn.Dropout(), X)

    first, other = og.compile(graph(1)), og.compile(graph(2))
    same = og.compile(pickle.loads(pickle.dumps(graph(1))), "numpy")
    draws = [first(X) for _ in range(4)]
    assert len({x.tobytes() for x in (*draws, other(X))}) == 5
    np.testing.assert_array_equal([same(X) for _ in range(4)], draws)


def test_an_onnx_model_takes_the_offset_and_gives_the_next():
    model = og.to_onnx(og.from_torch(lambda x: F.dropout(x), X))
    session = pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())
    first, offset = session.run(None, {"x": X.numpy(), "opgraph_random_offset": np.array([0])})
    second, _ = session.run(None, {"x": X.numpy(), "opgraph_random_offset": offset})
    assert (first != second).any()


def test_under_torch_compile_gradients_follow_the_mask_and_manual_seed_repeats():
    compiled = torch.compile(
        lambda x: F.dropout(F.rrelu(-x, training=True), 0.5), backend="opgraph"
    )
    x = X.clone().requires_grad_()
    torch.manual_seed(3)
    first, second = compiled(x), compiled(x)
    first.sum().backward()
    torch.testing.assert_close(x.grad, first.detach() / X)
    assert not torch.equal(first, second)
    torch.manual_seed(3)
    assert torch.equal(compiled(x), first) and torch.equal(compiled(x), second)
