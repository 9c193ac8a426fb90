"""float8 and int4: casts on every back end, and what the APIs make of them."""

import numpy as np
import pytest
import torch

import opgraph as og
from opgraph.ir import dtypes as dt
from tests.onnx.running import exported

BACKENDS = ("numpy", "cpu", "onnx")
FLOAT8 = dt.in_order(dt.FLOAT8)


def every_value(dtype):
    """Each code's value, by PyTorch."""
    return torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype.name)).double().numpy()


def nearest(x, dtype):
    """By search among the codes, with ties to the even one. The code after the last overflows."""
    values = every_value(dtype)[:128]
    finite = values[np.isfinite(values)]
    steps = np.append(finite, 2 * finite[-1] - finite[-2])
    distance = np.abs(np.minimum(np.abs(x), steps[-1])[:, None] - steps)
    is_best = distance == distance.min(axis=1, keepdims=True)
    code = np.argmax(is_best * (2 - np.arange(len(steps)) % 2), axis=1)
    return np.where(np.isnan(x), np.nan, np.copysign(values[code], x))


def assert_same(actual, expected):
    actual = actual.astype(np.float32).astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_float8_rounds_once(dtype, backend):
    values = every_value(dtype)
    codes = np.arange(256, dtype=np.uint8).view(dtype.numpy)
    assert_same(og.call("Cast", codes, "float32", backend=backend), values)
    finite = np.unique(values[np.isfinite(values)])
    ties = np.append((finite[1:] + finite[:-1]) / 2, [464, 61440])
    near = [ties, ties * (1 + 2.0**-40), ties * (1 - 2.0**-40), values, [1e300, -np.inf, -1e-300]]
    for source in "float64", "float32", "float16", "int32":
        with np.errstate(all="ignore"):
            x = np.concatenate(near).astype(source)
        expected = nearest(x.astype(np.float64), dtype)
        assert_same(og.call("Cast", x, dtype, backend=backend), expected)
        assert_same(np.array([dtype.convert(number) for number in x.tolist()]), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_int4_wraps_integers_and_saturates_floats(backend):
    def through(x):
        narrow = og.call("Cast", x, "int4", backend=backend)
        assert narrow.dtype.name == "int4"
        return og.call("Cast", narrow[::-1], "int32", backend=backend).tolist()[::-1]

    assert through(np.arange(-20, 21)) == [(n + 8) % 16 - 8 for n in range(-20, 21)]
    assert through(np.float16([np.nan, 7.9, 100, -2.9, -np.inf])) == [0, 7, 7, -2, -8]


@pytest.mark.parametrize("backend", BACKENDS)
def test_passes_keep_a_round_trip(backend):
    def trips(x):
        return [x.astype(dtype).T.astype("float32") for dtype in ("float8_e4m3fn", "int4")]

    x = np.float32([[1.1, 500], [-9, np.inf]])
    eight, four = og.compile(og.trace(trips, x), backend=backend)(x)
    np.testing.assert_array_equal(eight, [[1.125, -9], [np.nan, np.nan]])
    assert four.tolist() == [[1, -8], [7, 7]]


def test_torch_tensors_keep_their_dtype():
    x = torch.tensor([0.3, -7.0]).to(torch.float8_e5m2)
    assert np.asarray(og.call("Cast", x, "float32")).tolist() == x.float().tolist()


def test_an_int4_is_half_a_byte_on_the_chip():
    (kernel,) = og.launches(og.lower("Cast", "int32[64]", "int4"), chip="950").kernels
    assert kernel.bytes_moved == 64 * 4 + 32


@pytest.mark.parametrize("dtype", dt.in_order(dt.QUANTIZED), ids=str)
def test_other_apis_refuse_them(dtype):
    x = f"{dtype}[4]"
    assert og.check("Abs", x, ...).status == 161002
    assert og.check("Add", "float32[4]", "float32[4]", 1, x).status == 161002
    assert og.check("Muls", "float32[4]", np.ones((), dtype.numpy)[()], ...).status == 161002
    assert og.check("Cast", "float32[4]", dtype, ...).status == 161002
    assert og.check("Cast", "int32[4]", dtype, ..., chip="950").status == 0
    with pytest.raises(og.OpgraphError, match="not modelled"):
        og.check("Abs", x, ..., chip="950")


def test_onnx_names_the_first_opset():
    with pytest.raises(og.OpgraphError, match="int4 from opset 21"):
        exported(og.lower("Cast", "int8[4]", "int4"), 19)
