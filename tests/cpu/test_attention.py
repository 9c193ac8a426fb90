"""Attention in blocks, against its formula in float64."""

import random

import numpy as np
import pytest

import opgraph as og
from opgraph import l0
from opgraph.ir import Node
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Write
from opgraph.l0.core import views
from opgraph.passes.fusion.schedule import schedule
from tests.arrays import assert_same_bits
from tests.cpu.graphs import graph_of, run
from tests.cpu.test_products import DTYPES, fenced_runs


def attention(*operands, drops=False):
    return list(Node(l0.Attention, operands, {"scale": 0.3, "drops": drops}).results)


def formula(query, key, value, *masks, drops=False):
    group = query.shape[1] // key.shape[1]
    key, value = [np.repeat(x.astype(float), group, 1) for x in (key, value)]
    scores = query.astype(float) @ key * 0.3
    for mask in masks[:-1] if drops else masks:
        scores = (
            np.where(mask, -np.inf, scores) if mask.dtype == bool else scores + mask.astype(float)
        )
    lowest = np.finfo(np.float64 if query.dtype == np.float64 else np.float32).min
    peak = scores.max(-1, keepdims=True, initial=lowest)
    weights = np.exp(scores - peak)
    total = weights.sum(-1, keepdims=True)
    return weights * (masks[-1] if drops else 1) @ value / np.maximum(total, 1), peak, total


@pytest.mark.parametrize("seed", range(20))
def test_random_attention(seed):
    """Its bits are the same in any layout, on any threads, and with named lengths."""
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    dtype = dt.as_dtype(draw.choice(DTYPES)).numpy
    batch, heads, group = draw.choices([1, 1, 2, 5], k=3)
    queries, keys = draw.choices([1, 3, 4, 7, 8, 33, 70, 140, 300], k=2)
    depth, width = draw.choices([1, 5, 16, 64, 130], k=2)
    named = [
        (batch, heads * group, "Q", depth),
        (batch, heads, depth, "K"),
        (batch, heads, "K", width),
    ]
    makers = [lambda shape: numbers.standard_normal(shape).astype(dtype)] * 3
    kinds = [
        makers[0],
        lambda shape: numbers.random(shape) < 0.7,
        lambda shape: np.broadcast_to(~np.tri(*shape[-2:], k=-1, dtype=bool), shape),
        lambda shape: np.broadcast_to(np.tri(*shape[-2:], k=-9, dtype=bool), shape),
    ]
    makers += draw.choices(kinds, [1, 1, 3, 3], k=draw.randrange(3))
    if drops := draw.random() < 0.2:
        makers.append(
            lambda shape: numbers.integers(0, 3, shape).astype(np.promote_types(dtype, "f"))
        )
    for _ in makers[3:]:
        whole = [draw.choice([n, n, 1]) for n in (batch, heads * group, "Q", "K")]
        named.append(tuple(whole[draw.choice([0, 2]) :]))
    sizes = {"Q": queries, "K": keys}
    arrays = [make([sizes.get(n, n) for n in x]) for make, x in zip(makers, named, strict=True)]
    graphs = [
        graph_of(lambda *x: attention(*x, drops=drops), *arrays, shapes=x) for x in (None, named)
    ]
    with fenced_runs(draw) as run_fenced:
        results = run_fenced(graphs[0], arrays), run_fenced(graphs[1], arrays, **sizes)
    tolerance = 1e-12 if dtype == np.float64 else 2e-5
    for got, again, wanted in zip(*results, formula(*arrays, drops=drops), strict=True):
        np.testing.assert_allclose(got, wanted, tolerance, tolerance)
        assert_same_bits(again, got)


def repeated(x, times):
    """As models repeat their key heads."""
    apart = views.broadcast_to(views.unsqueeze(x, [2]), (*x.shape[:2], times, *x.shape[2:]))
    return views.reshaped(apart, (x.shape[0], x.shape[1] * times, *x.shape[2:]))


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize(("key_repeats", "value_repeats"), [(3, 3), (3, 2), (1, 3)])
def test_repeated_heads_are_not_copied(queries, key_repeats, value_repeats):
    def function(query, key, value, mask):
        key = views.permute(repeated(key, key_repeats), (0, 1, 3, 2))
        return attention(query, key, repeated(value, value_repeats), mask)

    shapes = [(2, 12, queries, 16), *[(2, 6 // n, 50, 16) for n in (key_repeats, value_repeats)]]
    numbers = np.random.default_rng(0)
    arrays = [numbers.standard_normal(x, np.float32) for x in [*shapes, (2, 12, 1, 50)]]
    query, key, value, mask = arrays
    graph = graph_of(function, *arrays)
    copies = [query, key.repeat(key_repeats, 1).mT, value.repeat(value_repeats, 1), mask]
    from_copies = run(graph_of(attention, *copies), copies)
    for got, same, wanted in zip(run(graph, arrays), from_copies, formula(*copies), strict=True):
        np.testing.assert_allclose(got, wanted, 2e-5, 2e-5)
        assert_same_bits(got, same)
    is_copied = any(l0.Reshape in [x.op for x in y.nodes] for y in schedule(graph).launches)
    assert is_copied == (key_repeats != value_repeats)


def test_no_scores_are_stored():
    specs = [np.empty(shape, np.float32) for shape in [(1, 4, 2000, 8), (1, 4, 8, 2000)]]
    arrays = [*specs, specs[0]]
    compiled = og.compile(graph_of(attention, *arrays).replace(kernels=()))
    assert compiled.plan(arrays).workspace_size < 2000 * 2000


def test_hidden_keys_at_either_end_are_not_read():
    query, key, value = np.ones((3, 1, 1, 40, 40), np.float32)
    hidden = abs(np.arange(40) - 20) > 10
    value[..., hidden, :] = np.nan
    arrays = [query, key, value, hidden]
    np.testing.assert_allclose(run(graph_of(attention, *arrays), arrays)[0], 1, 1e-6)


def test_a_nan_score_spoils_its_own_query_alone():
    arrays = list(np.ones((3, 1, 1, 40, 40), np.float32))
    arrays[0][0, 0, 17, 3] = np.nan
    for result in run(graph_of(attention, *arrays), arrays):
        assert np.isnan(result[0, 0]).any(1).tolist() == [row == 17 for row in range(40)]


def test_the_output_may_replace_the_operands():
    x = np.random.default_rng(0).standard_normal((1, 2, 70, 70), np.float32)
    wanted = formula(x, x, x)[0]
    run(graph_of(lambda x: Write(x, attention(x, x, x)[0]), x), [x])
    np.testing.assert_allclose(x, wanted, 2e-5, 2e-5)
