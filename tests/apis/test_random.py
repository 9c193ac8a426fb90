"""The distributions of seeded draws, and what a seed and an offset promise."""

import itertools

import numpy as np
import pytest
import torch
from torch.distributions import Exponential, Normal, Uniform

import opgraph as og
from opgraph import aclnn
from opgraph.driver.compiled import Compiled
from tests.apis.records.random import splitmix64
from tests.arrays import assert_same_bits, numpy_dtype

N = 100_000
LEVEL, KOLMOGOROV = 1e-3, 1.95  # the tests' significance, and that test's critical value for it


def zeros(dtype="float32", size=N):
    return np.zeros(size, numpy_dtype(dtype))


def test_the_reference_generator_gives_the_published_words():
    assert splitmix64(1234567, 3) == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@pytest.mark.parametrize(
    ("api", "dtype", "numbers", "expected"),
    [
        ("inplace_uniform", "float32", (-1, 3), Uniform(-1, 3)),
        ("inplace_uniform", "float64", (-1, 3), Uniform(-1, 3)),
        ("inplace_normal", "float32", (2, 3), Normal(2, 3)),
        ("inplace_normal", "float64", (2, 3), Normal(2, 3)),
        ("sim_thread_exponential", "float32", (N, 4), Exponential(4)),
        ("inplace_random", "int64", (-(2**40), 2**40), Uniform(-(2**40), 2**40)),
    ],
)
def test_continuous_distributions(api, dtype, numbers, expected):
    streams = (0, 0), (0, 4), (1, 0)
    draws = np.array([og.call(api, zeros(dtype), *numbers, *stream) for stream in streams], float)
    shares = expected.cdf(torch.from_numpy(np.sort(draws, None))).numpy()
    assert np.abs(shares - np.linspace(0, 1, draws.size)).max() < KOLMOGOROV / draws.size**0.5
    shifted = [np.roll(draws[0], -shift) for shift in (1, 4)]
    assert np.abs(np.corrcoef([*draws, *shifted]) - np.eye(5)).max() < 4 / N**0.5


def assert_frequencies(outcomes, chances):
    counts, chances = np.bincount(outcomes, minlength=len(chances)), np.array(chances, float)
    assert not counts[chances == 0].any()
    expected = chances[chances > 0] / chances.sum() * len(outcomes)
    chi_square = ((counts[chances > 0] - expected) ** 2 / expected).sum()
    assert torch.special.gammaincc(*torch.tensor([len(expected) - 1, chi_square]) / 2) > LEVEL


def test_integers_bits_and_bernoulli_draws():
    assert_frequencies(aclnn.inplace_random(zeros("int32"), 2, 9, 5), [0, 0] + [1] * 7)
    assert_frequencies(aclnn.inplace_bernoulli(zeros("int32"), 0.3, 5), [7, 3])
    by_bits = [0.3 ** (8 - byte.bit_count()) * 0.7 ** byte.bit_count() for byte in range(256)]
    assert_frequencies(aclnn.dropout_gen_mask_v2([8 * N], 0.3, 5), by_bits)


def test_every_permutation_is_as_likely():
    orders = list(itertools.permutations(range(4)))
    drawn = [orders.index(tuple(aclnn.randperm(4, 5, offset))) for offset in range(1000)]
    assert_frequencies(drawn, [1] * 24)


def test_multinomial_draws():
    weights = np.float32([0, 1, 2, 0, 5, 0])
    assert_frequencies(aclnn.multinomial(weights, N, True, 5), weights)
    first, second = aclnn.multinomial(np.tile(weights, (N // 4, 1)), 2, False, 5).T
    in_turn = np.outer(weights / (weights.sum() - weights), weights) * (1 - np.eye(6))
    assert_frequencies(first * 6 + second, in_turn.ravel())


def test_rounding_keeps_draws_in_their_range():
    drawn = aclnn.inplace_uniform(zeros("bfloat16"), 0, 1, 5).astype(float)
    assert 0 <= drawn.min() < drawn.max() == 1 - 2**-8
    assert np.isfinite(aclnn.inplace_uniform(zeros(), -3e38, 3e38, 5)).all()
    drawn = aclnn.inplace_random(zeros("float16"), 2049, 2056, 5)
    assert set(drawn.tolist()) == {2050, 2052, 2054}


@pytest.mark.parametrize("backend", ["cpu", "onnx"])
def test_back_ends_give_the_same_bits(backend):
    def draws(x):
        mask = aclnn.dropout_gen_mask_v2(x.shape, 0.1, 3, 8)
        return aclnn.dropout_do_mask(aclnn.inplace_uniform(x, -2, 5, 3, 4), mask, 0.1)

    x = zeros(size=300_001)
    graph = og.trace(draws, x)
    assert_same_bits(og.compile(graph, backend)(x), og.compile(graph, "numpy")(x))


@pytest.mark.parametrize("wrap", [lambda function: function, og.jit], ids=["single", "jit"])
def test_a_new_seed_or_offset_compiles_nothing(monkeypatch, wrap):
    def draw(x, seed, offset, **backend):
        return aclnn.inplace_uniform(x, 0, 7.5, seed, offset, **backend)

    streams = [(1, 0), (1, 4), (2, 4), (0, 0), (2**64 - 1, 8), (-1, 8), (np.uint64(2**63 + 1), 0)]
    expected = [draw(zeros(size=9), *stream, backend="numpy") for stream in streams]
    assert len({x.tobytes() for x in expected}) == len(streams) - 1  # -1 has the bits of 2^64 - 1
    function = wrap(draw)
    function(zeros(size=9), *streams[0])
    monkeypatch.setattr(Compiled, "__init__", lambda *_: pytest.fail("compiled again"))
    for stream, wanted in [*zip(streams, expected, strict=True)] * 3:
        assert_same_bits(function(zeros(size=9), *stream), wanted)


@pytest.mark.parametrize(
    ("api", "inputs", "message"),
    [
        ("inplace_uniform", (zeros("float16", 2), 0, 1e6, 1), "finite in float16"),
        ("inplace_uniform", (zeros(size=2), 0, 1, 0.5), "seed is 0.5"),
        ("inplace_uniform", (zeros(size=2), 0, 1, 2**64), "integer of 64 bits"),
        ("inplace_random", (zeros("int8", 2), 0, 200, 1), "outside the range of int8"),
        ("inplace_random", (zeros("float16", 2), 2049, 2050, 1), "no integer that float16"),
        ("bernoulli", (zeros(size=2), np.nan, 1), "prob is nan"),
        ("multinomial", (zeros(size=2), 3, False, 1), "without replacement"),
        ("sim_thread_exponential", (zeros(size=2), 2, 0, 1), "above 0"),
    ],
)
def test_refusals(api, inputs, message):
    with pytest.raises(og.OpgraphError, match=message):
        og.call(api, *inputs)


def test_a_strided_target_is_gathered_though_nothing_reads_it():
    graph = og.lower("inplace_uniform", zeros(size=(4, 8)).T, 0, 1, 5)
    assert [x.op for x in og.launches(graph).kernels][:2] == ["Transpose", "DSARandomUniform"]


def test_the_910b_draws_on_dsa():
    def kernels(chip):
        graph = og.lower("inplace_normal", "float16[64]", 0, 1, 5)
        return [(kernel.op, str(kernel.core)) for kernel in og.launches(graph, chip=chip).kernels]

    assert kernels("910B") == [("DSARandomNormal", "DSA"), ("Cast", "AI Core")]
    assert kernels("950") == [("StatelessRandomNormalV3", "AI Core")]
    assert kernels("910")[0] == ("StatelessRandomNormalV2", "AI CPU")
