"""torch.compile with opgraph as its back end."""

import copy

import pytest
import torch
from torch import nn

import opgraph as og
from opgraph.pytorch.dynamo import backend
from tests.pytorch import compiled_training
from tests.pytorch.eager import randn


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


def assert_same_gradients(model, x):
    ours, theirs = copy.deepcopy(model), model
    got, expected = torch.compile(ours, backend=backend, fullgraph=True)(x), theirs(x)
    torch.testing.assert_close(got, expected)
    for result in got, expected:
        (result * randn(*result.shape)).sum().backward()
    gradients = [[weight.grad for weight in side.parameters()] for side in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.filterwarnings("error:PyTorch runs this backward")
def test_gradients_of_a_transformer_layer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, activation="gelu", batch_first=True)
    assert_same_gradients(layer, randn(2, 5, 8))


@pytest.mark.filterwarnings("error:PyTorch runs this backward")
def test_gradients_of_a_convolutional_layer():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    assert_same_gradients(model, randn(2, 3, 6, 6))


def test_gradients_of_convnext():
    compiled_training.check(compiled_training.MODELS["ConvNeXt"])


def test_pytorch_runs_a_backward_pass_that_has_no_apis():
    class AiryGradient(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, grad):
            return torch.special.airy_ai(grad)

    class Model(nn.Linear):
        def forward(self, x):
            return AiryGradient.apply(super().forward(x))

    with pytest.warns(UserWarning, match="airy_ai"):
        assert_same_gradients(Model(3, 2), randn(2, 3))


def test_new_sizes_and_numbers():
    def function(x, scale):
        return x.reshape(-1)[: x.shape[0] // 2] * scale + torch.tensor([1.0])

    compiled = torch.compile(function, backend=backend, options={"backend": "numpy"})
    for rows, scale in (4, 0.5), (6, 1.5), (9, 2.5):
        x, y = randn(rows, 3).requires_grad_(), randn(rows, 3).requires_grad_()
        got, expected = compiled(x, scale), function(y, scale)
        torch.testing.assert_close(got, expected)
        torch.testing.assert_close(*torch.autograd.grad([got.sum(), expected.sum()], [x, y]))


def test_strides_and_writes_survive_a_graph_break():
    def function(x):
        doubled = x.add_(1).T * 2
        torch._dynamo.graph_break()
        return doubled.T.view(-1), doubled[1:].exp()[1:].expand(2, 4, 4), x[0]

    x, y = randn(4, 6), randn(4, 6)
    got, expected = torch.compile(function, backend=backend)(x), function(y)
    torch.testing.assert_close((got, x), (expected, y), check_stride=True)


def test_autocast():
    layer, x = nn.Linear(6, 3), randn(4, 6)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        torch.testing.assert_close(torch.compile(layer, backend=backend)(x), layer(x))


def test_an_unmapped_forward_pass_is_refused():
    with pytest.raises(Exception, match=r"cannot be mapped to aclnn calls:\s+aten.\w*fft"):
        torch.compile(lambda x: torch.fft.rfft(x), backend=backend)(randn(4))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_results_that_are_views_keep_the_storage_around_them(requires_grad):
    def views(x):
        y = x * 2
        return y[1:3, ::2], y.t()[:2], y[0, 0]

    x = randn(4, 6).requires_grad_(requires_grad)
    sides = [[y.detach() for y in f(x)] for f in (torch.compile(views, backend=backend), views)]
    for side in sides:
        side[0].add_(1)
    torch.testing.assert_close(*[[y.as_strided((24,), (1,), 0) for y in side] for side in sides])


def by_statement(x):
    assert (x >= 0).all(), "negative"
    return x + 1


def by_operator(x):
    torch._assert_async((x >= 0).all(), "negative")
    return x + 1


def by_number(x):
    torch._check(x.min().item() >= 0)
    return x + 1


@pytest.mark.parametrize("function", [by_statement, by_operator])
def test_an_assertion_on_values_is_checked(function):
    compiled, x = torch.compile(function, backend=backend), torch.arange(3.0)
    assert compiled(x).tolist() == [1, 2, 3]
    with pytest.raises((RuntimeError, AssertionError), match="negative"):
        compiled(-x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize("function", [by_operator, by_number])
def test_a_graph_refuses_an_assertion_on_values(function, dtype):
    with pytest.raises(og.OpgraphError, match="cannot check the values"):
        og.compile(og.from_torch(function, torch.arange(3, dtype=dtype)))
