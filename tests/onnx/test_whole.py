"""Compound primitives that ONNX's own operators compute, against their definitions on numpy."""

import itertools

import numpy as np
import pytest

import opgraph as og
from opgraph import l0
from opgraph.backends.onnx.whole.rows import LONGEST_ROW
from opgraph.l0.core import views
from tests.onnx.running import exported, graph_of, on_numpy, operators, runner

SPECIAL = np.float32([np.nan, np.inf, -np.inf])
BIASES = np.float32([0, 1, -np.inf, np.finfo(np.float32).min])


def normal(random, shape, special_share=0.0):
    x = random.standard_normal(shape, np.float32)
    return np.where(random.random(shape) < special_share, random.choice(SPECIAL, shape), x)


def assert_alike(graph, calls, opset=18, tolerance=1e-5):
    """NaN and infinities must lie in the same places."""
    run = runner(graph, opset)
    for arrays in calls:
        for found, expected in zip(run(*arrays), on_numpy(graph, *arrays), strict=True):
            np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)


def attention_shapes(batch, queries, keys, key_heads):
    """Of the query, key and value, and of the masks by their dtypes."""
    operands = [(batch, 4, queries, 3), (batch, key_heads, 3, keys), (batch, key_heads, keys, 2)]
    return operands, {"bool": (batch, 1, queries, keys), "float32": (1, 4, 1, keys)}


def attention_graph(masks, sizes, key_heads=4):
    operands, mask_shapes = attention_shapes(*sizes, key_heads)
    specs = [og.TensorSpec(shape, "float32") for shape in operands]
    specs += [og.TensorSpec(mask_shapes[dtype], dtype) for dtype in masks]
    return graph_of(lambda *x: l0.Attention.results(*x, scale=0.5, drops=False)[0], *specs)


@pytest.mark.parametrize("opset", [13, 23])
@pytest.mark.parametrize("masks", [(), ("bool",), ("bool", "bool"), ("float32", "bool")], ids=str)
@pytest.mark.parametrize("key_heads", [4, 2])
def test_attention_with_hidden_rows_and_values_that_are_not_finite(opset, masks, key_heads):
    random = np.random.default_rng(0)

    def call(sizes, special_share):
        operands, mask_shapes = attention_shapes(*sizes, key_heads)
        makers = {
            "bool": lambda shape: random.random(shape) < 0.5,
            "float32": lambda shape: random.choice(BIASES, shape),
        }
        arrays = [normal(random, shape, special_share) for shape in operands]
        return arrays + [makers[dtype](mask_shapes[dtype]) for dtype in masks]

    sizes = [(2, 3, 2), (1, 1, 5), (1, 4, 1), (0, 2, 2), (2, 0, 2), (2, 2, 0)]
    calls = list(itertools.starmap(call, itertools.product(sizes, [0, 0, 0.02, 0.02, 0.2])))
    graph = attention_graph(masks, ("B", "Q", "K"), key_heads)
    assert_alike(graph, [*calls, call((1, 1, LONGEST_ROW + 1), 0)], opset)


def test_attention_is_one_operator_and_a_check_from_opset_23():
    model = exported(attention_graph((), (2, 5, 7)), 23)
    assert operators(model) == ["Transpose", "Attention", "ReduceSum", "LessOrEqual", "If"]


def resizing(mode, sources, targets, scale=0.0, align_corners=False):
    primitive = l0.Upsample if mode == "linear" else l0.UpsampleNearest
    attrs = {"mode": mode, "scales": (scale,) * len(sources), "align_corners": align_corners}
    spec = og.TensorSpec(("N", 2, *sources), "float32")
    return graph_of(
        lambda x: primitive(x, sizes=og.TensorSpec(targets, "bool").shape, **attrs), spec
    )


@pytest.mark.parametrize(
    ("mode", "targets", "scale"),
    [
        ("linear", ("2*H", "4*W"), 0.0),
        ("linear", ("H//2", "W//2"), 0.5),
        ("nearest", ("H", "8*W"), 0.0),
        ("nearest", ("H//2", "W//2"), 0.5),
        ("nearest-exact", ("2*H", "2*W"), 2.0),
    ],
)
def test_resizing_by_a_power_of_two_is_one_resize(mode, targets, scale):
    random, graph = np.random.default_rng(0), resizing(mode, ("H", "W"), targets, scale)
    assert {"Resize", "If", "Range"}.intersection(operators(exported(graph))) == {"Resize"}
    shapes = (1, 2, 2, 3), (2, 2, 7, 10), (0, 2, 4, 4), (1, 2, 3, 1501)
    assert_alike(graph, [[normal(random, shape, share)] for shape in shapes for share in (0, 0.2)])


@pytest.mark.parametrize("seed", range(40))
def test_resizing_at_random(seed):
    random = np.random.default_rng(seed)
    mode = ("linear", "linear", "nearest", "nearest-exact")[seed % 4]
    sources = [int(random.choice([1, 2, 4, 7, 12])) for _ in range(random.integers(1, 4))]
    scale = float(random.choice([0.5, 1, 1.5, 2, 3]))
    targets = [max(1, int(size * scale)) for size in sources]
    graph = resizing(mode, sources, targets, scale * (seed % 3 == 0), seed % 8 == 0)
    assert_alike(graph, [[normal(random, (2, 2, *sources), share)] for share in (0, 0.1, 0.3)])


def test_a_long_side_is_resized_by_the_definition():
    random, graph = np.random.default_rng(0), resizing("linear", ("H", "W"), (3, "3*W+1"))
    assert_alike(graph, [[normal(random, (1, 2, 5, 256))]], tolerance=2e-4)
    assert_alike(graph, [[normal(random, (1, 2, 5, 4000))]])


def test_rows_stay_a_matrix_between_products():
    def layers(x, weight, bias):
        for _ in range(3):
            product = l0.MatMul(views.reshaped(x, (x.shape[0] * x.shape[1], 4)), weight)
            x = l0.Tanh(views.reshaped(product, x.shape) + bias) + x
        return x

    graph = graph_of(layers, "float32[2,3,4]", "float32[4,4]", "float32[4]")
    assert operators(exported(graph)).count("Reshape") == 2
    random = np.random.default_rng(0)
    assert_alike(graph, [[normal(random, x.shape) for x in graph.inputs]])
