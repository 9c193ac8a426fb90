"""Seeded arrays in every dtype and layout, and ways to compare them."""

import math

import numpy as np

from opgraph.ir.dtypes import ORDERED, as_dtype

DTYPES = [dtype.name for dtype in ORDERED]
LAYOUTS = ("dense", "transposed", "stepped", "reversed")
SPECIAL_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, -3.0, 1e-7, 100.0, -100.0]
SPECIAL_FLOATS += [np.inf, -np.inf, np.nan]


def numpy_dtype(name):
    return as_dtype(name).numpy


def laid_out(array, layout):
    """A writeable array with the same values, and other strides."""
    if layout == "dense" or array.ndim == 0:
        return array.copy()
    if layout == "transposed":
        return array.T.copy().T
    if layout == "reversed":
        return np.flip(np.flip(array).copy())
    storage = np.zeros((*array.shape[:-1], 2 * array.shape[-1] + 3), array.dtype)
    view = storage[..., 1:-2:2]
    view[...] = array
    return view


class Maker:
    """Makes arrays, by default of one dtype: `make(3, 4)`, `make(5, low=0, dtype="int64")`."""

    def __init__(self, dtype="float32", seed=0):
        self.dtype = as_dtype(dtype)
        self.random = np.random.default_rng(seed)

    def __call__(self, *shape, low=-4, high=4, dtype=None, layout="dense"):
        dtype = as_dtype(dtype or self.dtype)
        if dtype.kind == "b":
            values = self.random.random(shape) < 0.5
        elif dtype.is_integer:
            values = self.random.integers(max(np.ceil(low), dtype.min), high, shape, endpoint=True)
        else:
            values = self.random.uniform(low, high, shape)
            if dtype.is_complex:
                values = values + 1j * self.random.uniform(low, high, shape)
        return laid_out(np.asarray(values).astype(dtype.numpy), layout)

    def size(self, size):
        """For a size that a sample names outside its arrays, which a maker that scales changes."""
        return size

    def fitting(self, shape, **options):
        """For a shape taken from another array, which a maker that scales must leave alone."""
        return Maker.__call__(self, *shape, **options)

    def special(self, dtype=None):
        """A row of zeros, infinities, NaN and the like, or of an integer type's extremes."""
        dtype = as_dtype(dtype or self.dtype)
        if dtype.kind == "b":
            return np.array([False, True])
        if dtype.is_integer:
            negative = [-1, -7, dtype.min] if dtype.kind == "i" else []
            return np.array([0, 1, 2, 7, min(dtype.max, 2**63 - 1), *negative], dtype.numpy)
        if dtype.is_complex:
            return np.array([0, 1, -1, 1j, -1j, 0.5 - 2j, -3 + 1e-7j], dtype.numpy)
        return np.array(SPECIAL_FLOATS).astype(dtype.numpy)


class ScaledMaker(Maker):
    """Makes dense arrays, with every size above 1 times `factor`, and then even or odd.

    Sizes in `kept` stay as they are, and so does an array that would exceed `most` elements.
    """

    def __init__(self, dtype, factor, odd=False, seed=0, kept=(), most=math.inf):
        super().__init__(dtype, seed)
        self.factor, self.odd, self.kept, self.most = factor, odd, {0, 1, *kept}, most

    def size(self, size):
        return size if size in self.kept else 2 * max(1, round(size * self.factor / 2)) + self.odd

    def __call__(self, *shape, **options):
        scaled = tuple(map(self.size, shape))
        fits = math.prod(filter(None, scaled)) <= self.most
        return super().__call__(*scaled if fits else shape, **options | {"layout": "dense"})


def widened(array):
    array = np.asarray(array)
    return array.astype(np.float32) if as_dtype(array.dtype).is_half else array


def assert_same_bits(actual, expected, note=""):
    """Equal dtype, shape and bits, signed zeros included. NaN payloads may differ."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    if actual.tobytes() == expected.tobytes():
        return
    actual, expected = widened(actual), widened(expected)
    for got, wanted in (actual.real, expected.real), (actual.imag, expected.imag):
        np.testing.assert_array_equal(got, wanted, err_msg=note)
        if got.dtype.kind == "f":
            signs = [np.signbit(part) & ~np.isnan(part) for part in (got, wanted)]
            np.testing.assert_array_equal(*signs, err_msg=f"signs of zero differ {note}")


def assert_close(actual, expected, slack=1.0, note=""):
    """Equal dtype and shape; integers exactly, floats to `slack` times a few units of rounding."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    dtype = as_dtype(actual.dtype)
    actual, expected = widened(actual), widened(expected)
    if dtype.precision and slack:
        unit = 2.0**-dtype.precision
        rtol = 2 * unit + slack * 32 * min(unit, 2.0**-24)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol / 2, err_msg=note)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=note)
