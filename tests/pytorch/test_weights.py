"""A graph follows weights whose memory is swapped or freed, or refuses to run."""

import pickle

import pytest
import torch
from torch import nn

import opgraph as og
from tests.pytorch.eager import assert_like_eager, outputs, randn

X = randn(2, 300)


def make_model():
    """Large enough that the system takes freed weights back."""
    return nn.Sequential(nn.Linear(300, 300), nn.BatchNorm1d(300)).eval().requires_grad_(False)


def warmed(function):
    """From the third call on, native code holds the weights' addresses."""
    for _ in range(4):
        function(X)
    return function


def assign_data(model):
    model[0].weight.data = randn(300, 300)


def transpose_data(model):
    model[0].weight.data = model[0].weight.data.T


def assign_parameter(model):
    model[0].weight = nn.Parameter(randn(300, 300), requires_grad=False)


MOVES = {
    "share_memory": nn.Module.share_memory,
    "data": assign_data,
    "transposed data": transpose_data,
    "set_": lambda model: model[0].weight.set_(randn(300, 300)),
    "to and back": lambda model: model.half().float(),
}
ASSIGNMENTS = {
    "parameter": assign_parameter,
    "state dict": lambda model: model.load_state_dict(make_model().state_dict(), assign=True),
}


def assert_follows(run, model, reference):
    for _ in range(4):
        for tensor in model[0].weight, model[1].running_mean:
            tensor.add_(0.01)
        torch.testing.assert_close(outputs(run(X)), [reference(X)], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("change", MOVES | ASSIGNMENTS)
@pytest.mark.parametrize("in_closure", [False, True])
def test_a_module_is_followed(change, in_closure):
    model = make_model()
    graph = og.from_torch((lambda x: model(x)) if in_closure else model, X)
    first, second = warmed(og.compile(graph)), warmed(og.compile(graph))
    (MOVES | ASSIGNMENTS)[change](model)
    assert_follows(first, model, model)
    assert_follows(second, model, model)
    saved = og.compile(pickle.loads(pickle.dumps(graph)), "numpy")
    torch.testing.assert_close(outputs(saved(X)), [model(X)], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("change", MOVES)
@pytest.mark.parametrize("make", [og.jit, lambda function: og.compile(og.trace(function, X))])
def test_a_captured_tensor_is_followed(change, make):
    model = make_model()
    weight = model[0].weight
    run = warmed(make(lambda x: og.aclnn.mm(x, weight)))
    MOVES[change](model)
    assert_follows(run, model, lambda x: x @ weight)


def offload(model):
    model[0].weight.data = randn(300, 300)
    model[0].weight.untyped_storage().resize_(0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (nn.Module.double, r"_0_weight is now float64\[300, 300\], not float32\[300, 300\]"),
        (lambda model: model[0].weight.resize_(3, 300), r"is now float32\[3, 300\]"),
        (lambda model: model.to("meta"), "_0_weight cannot be read as a CPU array"),
        (offload, "storage has been freed"),
        (lambda model: model.__setitem__(0, nn.Linear(300, 300)), "in 0, which has been replaced"),
        (lambda model: setattr(model[0], "bias", None), "_0_bias has been removed"),
    ],
)
def test_a_weight_that_no_longer_fits_is_refused(change, message):
    model = make_model()
    run = warmed(og.compile(og.from_torch(model, X)))
    change(model)
    for _ in range(2):
        with pytest.raises(og.OpgraphError, match=message):
            run(X)


def test_weights_that_are_no_longer_tied_are_refused():
    model = nn.Sequential(nn.Linear(300, 300), nn.Linear(300, 300))
    model[1].weight = model[0].weight
    run = warmed(og.compile(og.from_torch(model, X)))
    assign_parameter(model)
    with pytest.raises(og.OpgraphError, match="was tied to another"):
        run(X)


def test_a_weight_is_not_tied_to_its_conjugate():
    weight = torch.complex(X, X + 1)
    conjugate = weight.conj()
    assert_like_eager(lambda x: x * weight + conjugate, X)


def test_a_buffer_is_written_where_it_now_is():
    ours, theirs = nn.BatchNorm1d(300), nn.BatchNorm1d(300)
    run = og.compile(og.from_torch(ours, X))
    for change in nn.Module.share_memory, lambda model: model.double().float():
        change(ours)
        run(X), theirs(X)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("size", [0, 8])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T[1:], torch.Tensor.bfloat16])
def test_an_argument_without_its_storage_is_refused(size, view):
    x = view(randn(4, 6))
    x.untyped_storage().resize_(size)
    with pytest.raises(og.OpgraphError, match="storage has been freed or shrunk"):
        og.aclnn.abs(x)
