"""3x3 convolutions by Winograd's method: their values, their error, and what is not finite.

`python -m tests.cpu.test_winograd --count 1000` checks more random ones.
"""

import math
from functools import partial

import numpy as np
import pytest

from opgraph import l0
from opgraph.backends.cpu import generated_code
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from tests.cpu import test_products
from tests.cpu.graphs import graph_of, run
from tests.poison import poison_memory
from tests.programs import check_seeds, seed_parser

STEPS = {"strides": (1, 1), "dilations": (1, 1), "groups": 1}
conv = partial(l0.Conv, pads=((0, 0), (0, 0)), dtype=dt.float32, **STEPS)


def convolution(draw, dtype):
    """A function, and the shapes of its arguments."""
    sizes = [math.inf]
    while math.prod(sizes) > 3_000_000:
        channels = draw.choices([16, 19, 32, 48, 64, 70, 128, 130, 200], k=2)
        sides = draw.choices([8, 9, 10, 15, 28, 51, 202], k=2)
        batch, width, filters, *sides = sizes = draw.choice([1, 1, 2, 9]), *channels, *sides
    pads = draw.choice([((0, 0),) * 2, ((1, 1),) * 2, ((2, 0), (0, 1))])
    attrs = {"pads": pads, "dtype": dt.as_dtype(dtype), **STEPS}

    def forward(x, weight, bias):
        return l0.Conv(x, weight, bias, **attrs)

    def transposed(x, weight, bias):
        weight = views.permute(weight, [1, 0, 2, 3])
        return l0.ConvTranspose(x, weight, bias, output_padding=(0, 0), **attrs)

    def shuffled(*operands):
        split = -test_products.in_halves(forward(*operands))
        return views.permute(split, range(split.ndim)[::-1])

    functions = [
        forward,
        transposed,
        shuffled,
        lambda x, weight, bias: l0.Maximum(forward(-x, abs(weight), bias), 0),
        lambda x, *others: forward(views.broadcast_to(x.like(2), x.shape), *others),
        lambda *operands: -test_products.in_halves(forward(*operands)),
    ]
    return draw.choice(functions), [(batch, width, *sides), (filters, width, 3, 3), (filters,)]


check = partial(test_products.check, kinds=[convolution])


@pytest.mark.parametrize("seed", range(12))
def test_random_convolutions(seed):
    check(seed)


def by_winograd(x, weight):
    graph = graph_of(conv, x, weight)
    assert any("fsub" in text for group in generated_code(graph) for text in group)
    return run(graph, [x, weight])[0][0]


def windows(x):
    return np.lib.stride_tricks.sliding_window_view(x[0].astype(float), (3, 3), (1, 2))


def exactly(x, weight):
    return np.einsum("cyxij,fcij->fyx", windows(x), weight.astype(float))


def operands(channels):
    normal = partial(np.random.default_rng(channels).standard_normal, dtype=np.float32)
    return normal((1, channels, 11, 12)), normal((32, channels, 3, 3))


@pytest.mark.parametrize("channels", [16, 200, 2048])
def test_the_error_is_bounded_by_each_results_own_window(channels):
    x, weight = operands(channels)
    x *= 10.0 ** np.random.default_rng(0).integers(-12, 12, x.shape[2:])
    weight *= 10.0 ** np.random.default_rng(1).integers(-6, 6, (32, 1, 3, 3))
    scale = np.einsum("cyx,fc->fyx", abs(windows(x)).max((3, 4)), abs(weight).sum((2, 3)))
    error = abs(by_winograd(x, weight) - exactly(x, weight))
    assert (error <= (75 + channels / 64) * 2**-20 * scale).all()


@pytest.mark.parametrize("channels", [16, 512])
@pytest.mark.parametrize("activation", [np.positive, np.abs])
def test_the_usual_error_is_close_to_the_direct_sums(channels, activation):
    x, weight = operands(channels)
    x = activation(x)
    (direct,) = run(graph_of(conv, x, weight[:15]), [x, weight[:15]])[0]
    errors = [y[:15] - exactly(x, weight[:15]) for y in (by_winograd(x, weight), direct)]
    assert errors[0].std() <= 1.5 * errors[1].std()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_reaches_only_its_own_windows(value):
    x, weight = operands(32)
    x[0, 5, [0, 3, 6, 10], [0, 4, 9, 11]] = weight[7, 2, 0, 1] = value
    assert (np.isfinite(by_winograd(x, weight)) == np.isfinite(exactly(x, weight))).all()


if __name__ == "__main__":
    poison_memory()
    check_seeds(check, seed_parser("Check convolutions by Winograd's method.").parse_args())
