"""What goes in and out of a graph, what it shares with the module, and what is refused."""

import importlib.util
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import opgraph as og
from opgraph.pytorch import load_pt2
from tests.pytorch.eager import assert_like_eager, outputs, randn

X = randn(4, 6)


def test_a_view_that_only_pytorchs_strides_allow():
    def flat(x):
        return (x.T * 2).T.view(-1)

    def written(x):
        doubled = x.T * 2
        doubled.T.view(-1)[:3] = 0
        return doubled, doubled.as_strided((3,), (2,))

    assert_like_eager(flat, X)
    assert_like_eager(written, X)


def test_a_reshape_that_copies_only_in_pytorch():
    def written(x):
        doubled = x.T * 2
        doubled.reshape(-1).zero_()
        return doubled

    assert_like_eager(written, X)


def test_examples_keep_their_strides_and_storage():
    graph = og.from_torch(torch.nn.ReLU(), X[1:, :3])
    assert graph.inputs[0].spec == og.TensorSpec((3, 3), "float32", (6, 1), 6, 24)
    assert [kernel.op for kernel in og.launches(graph).kernels] == ["Slice", "Relu"]


def test_one_tensor_as_two_examples_gives_two_inputs():
    compiled = og.compile(og.from_torch(lambda x, y: x - y, (X, X)), "numpy")
    np.testing.assert_array_equal(compiled(X, 3 * X), X - 3 * X)


def test_inputs_and_outputs_that_are_not_tensors():
    def function(pair, scale, mode, nothing):
        return {"sum": pair[0] + pair[1] * scale, "rest": [None, len(mode), object()]}

    graph = og.from_torch(function, ([X, X], 2, "abc", None))
    total, none, length, unknown = og.compile(graph, "numpy")(X, -X)
    np.testing.assert_array_equal(total, -X)
    assert (none, length, unknown) == (None, 3, None)


@pytest.mark.parametrize("functional", [False, True])
def test_buffers_are_updated_in_the_module(functional):
    ours, theirs = nn.BatchNorm1d(6), nn.BatchNorm1d(6)
    program = torch.export.export(ours, (X,))
    compiled = og.compile(og.from_torch(program.run_decompositions() if functional else program))
    for scale in 1, 2, 3:
        torch.testing.assert_close(outputs(compiled(X * scale)), [theirs(X * scale)])
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_misaligned_weight_is_read_in_place_without_the_checks(monkeypatch):
    layer, x = nn.Linear(2100, 2100, bias=False).requires_grad_(False), randn(2, 2100)
    mapped = torch.frombuffer(bytearray(4 * 2100**2 + 1), dtype=torch.float32, offset=1)
    layer.weight.data = mapped.view(2100, 2100).copy_(layer.weight)
    compiled = og.compile(og.from_torch(layer, x))
    for turn in range(5):
        if turn == 3:
            monkeypatch.setattr(type(compiled), "run", lambda *_: pytest.fail("no shortcut"))
        layer.weight.neg_()
        torch.testing.assert_close(outputs(compiled(x)), [layer(x)], rtol=1e-4, atol=1e-4)


def test_a_written_buffer_that_overlaps_another_is_refused():
    class Tangled(nn.Module):
        def __init__(self):
            super().__init__()
            self.whole = nn.Buffer(torch.zeros(6))
            self.part = nn.Buffer(self.whole[:1])

        def forward(self, x):
            return self.whole.add_(1) * self.part * x

    with pytest.raises(og.OpgraphError, match="writes whole, which overlaps part"):
        og.from_torch(Tangled(), X)


def test_names_in_other_alphabets_are_kept(tmp_path):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.层 = nn.ParameterDict({"权重": randn(6), "भार": randn(1)})

        def forward(self, 查询, 键值, größe):
            return (查询 - 键值["键"] * größe) * self.层["权重"] + self.层["भार"]

    model, arguments = Scaled(), {"查询": X, "键值_键": X + 1, "größe": X * 2}
    examples = X, {"键": X + 1}, X * 2
    torch.export.save(torch.export.export(model, examples), tmp_path / "model.pt2")
    graph = og.from_torch(model, examples)
    for same in graph, og.parse(str(graph)), load_pt2(tmp_path / "model.pt2")[0]:
        names = {value.node.attrs["name"] for value in same.inputs}
        assert names == {*arguments, "层_权重", "层_भार"}
    exported = og.to_onnx(graph).graph
    assert [item.name for item in exported.input] == list(arguments)
    assert {"层_权重", "层_भार"} <= {item.name for item in exported.initializer}
    got = og.compile(pickle.loads(pickle.dumps(graph)), "numpy")(**arguments)
    torch.testing.assert_close(outputs(got), [model(*examples)])


@pytest.mark.parametrize("space", [torch.linspace, torch.logspace])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_spaced_integers(space, dtype):
    ends = np.random.default_rng(0).uniform(-5, 8, (12, 2)).tolist()

    def function(x):
        return [
            space(*pair, steps, dtype=dtype) for pair in [(4.3, -3), *ends] for steps in (1, 50)
        ]

    assert_like_eager(function, X)


def test_weights_on_the_meta_device_become_arguments():
    graph = og.from_torch(nn.Linear(6, 4, device="meta"), X.to("meta"))
    assert [argument.name for argument in graph.arguments] == ["input", "weight", "bias"]
    got = og.compile(graph, "numpy")(X, 2 * X, X[:, 0])
    torch.testing.assert_close(outputs(got), [X @ (2 * X).T + X[:, 0]])


def helper(x):
    return x.sin()


def test_nodes_know_their_module_and_their_line_in_a_helper():
    class Inner(nn.Module):
        def forward(self, x):
            with torch.enable_grad(), torch.autocast("cpu", enabled=False):
                return helper(x)

    graph = assert_like_eager(nn.Sequential(nn.Identity(), Inner()), X)
    places = {(node.origin.module, node.origin.source) for node in graph.nodes}
    assert places == {("1", f"{__file__}:{helper.__code__.co_firstlineno + 1}")}


def test_sizes_outside_what_export_assumed_are_refused():
    def function(x, y):
        return x * 2 if x.shape[0] % 2 == 0 and x.shape[0] > y.shape[0] else x

    sizes = {0: Dim.AUTO}, {0: Dim("M", max=5)}
    graph = og.from_torch(function, (torch.ones(8), torch.ones(3)), (sizes[0], sizes[0]))
    compiled = pickle.loads(pickle.dumps(og.compile(graph, "numpy")))
    assert compiled(torch.ones(6), torch.ones(5)).tolist() == [2] * 6
    for first, second in (7, 3), (4, 4):
        with pytest.raises(og.OpgraphError, match="the graph was made for"):
            compiled(torch.ones(first), torch.ones(second))
    bounded = og.compile(og.from_torch(nn.ReLU(), torch.ones(3), sizes[1:]), "numpy")
    with pytest.raises(og.OpgraphError, match="made for M <= 5"):
        bounded(torch.ones(6))


def test_named_sizes_in_views_and_scalars():
    def function(x):
        rows = x.shape[0]
        return x[1:].reshape(-1) / rows, x[-1], x[-2:], torch.arange(rows), x.mean(0)

    compiled = og.compile(og.from_torch(function, X, [{0: Dim("N", min=3)}]), "numpy")
    torch.testing.assert_close(outputs(compiled(randn(9, 6))), outputs(function(randn(9, 6))))


def test_a_size_that_is_kept_from_zero_is_not_taken_for_the_size():
    def function(x):
        return x.sum() / torch.sym_max(1, x.shape[0] - 2)

    run = og.compile(og.from_torch(function, randn(6, 3), [{0: Dim.AUTO}]), "numpy")
    assert [float(run(torch.ones(rows, 3))) for rows in (2, 3, 5)] == [6, 9, 5]


def test_a_derived_size_keeps_its_name():
    graph = og.from_torch(lambda x: x.view(-1, 2).sum(1), torch.ones(8), [{0: 2 * Dim("n")}])
    assert graph.names == {"n"}
    assert og.compile(graph, "numpy")(torch.ones(6)).tolist() == [2, 2, 2]


def test_everything_unmapped_is_listed_at_once():
    class Counts(nn.Module):
        def forward(self, x):
            return torch.poisson(x)

    class Odd(nn.Module):
        def forward(self, x):
            return torch.fft.rfft(x)[0].abs().sum() + x.sum().item() + torch.linalg.qr(x)[1].sum()

    with pytest.raises(og.OpgraphError) as caught:
        og.from_torch(nn.Sequential(Counts(), Odd()), X)
    for part in "poisson", "in 0 ", "fft", "on the data", "linalg_qr", f"in 1 {__file__}":
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("module", "examples", "message"),
    [
        ("model", X, "expected a torch module or a function, not a str"),
        (nn.Linear(5, 2), X, "torch.export cannot capture"),
        (lambda x: x if x.sum() > 0 else -x, X, "torch.export cannot capture"),
        (lambda x: x * x.max().item(), X, "depends on the data"),
    ],
)
def test_refusals(module, examples, message):
    with pytest.raises(og.OpgraphError, match=message):
        og.from_torch(module, examples)


def test_without_torch(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(og.OpgraphError, match=r"pip install 'opgraph\[torch\]'"):
        og.from_torch(None, ())
