"""Complex functions against NumPy's, on their branch cuts and at the ends of the range."""

import numpy as np
import pytest

from tests.numerics.functions import run

NAMES = ["sqrt", "exp", "log", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
NAMES += ["asinh", "acosh", "atanh", "abs"]

pytestmark = [
    pytest.mark.parametrize("on", ["numpy", "cpu"]),
    pytest.mark.parametrize("dtype", [np.complex64, np.complex128]),
]


def plane(dtype):
    """A grid of parts, with both zeros, so that each side of each cut is met."""
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal * 5, info.tiny, 1e-20, 1e-4, 0.3, 0.99, 1, 1.01, 2.5, 30]
    sizes = np.array([*sizes, np.log(info.max) + 0.3, 1e20, info.max / 1.1], info.dtype)
    parts = np.concatenate([sizes, -sizes])
    return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()


def assert_near(found, exact, *operands, units=8):
    """Relative to the modulus. Parts that overflow must do so alike."""
    info = np.finfo(found.dtype)
    rounded = exact.astype(found.dtype)
    size = np.maximum(np.abs(rounded.real), np.abs(rounded.imag))
    allowed = units * (info.eps * np.minimum(size, info.max) + info.smallest_subnormal)
    for part in np.real, np.imag:
        is_right = (part(found) == part(rounded)) | (np.abs(part(found) - part(exact)) <= allowed)
        at = is_right.argmin()
        assert is_right[at], f"{[z[at] for z in operands]}: {found[at]}, not {exact[at]}"


@pytest.mark.parametrize("name", NAMES)
@np.errstate(all="ignore")
def test_the_plane(name, dtype, on):
    z = plane(dtype)
    assert_near(run(name, z, on=on), getattr(np, name)(z.astype(np.complex128)), z)


@pytest.mark.parametrize("name", ["sqrt", "log", "asinh", "acosh", "atanh", "abs"])
@np.errstate(all="ignore")
def test_infinities(name, dtype, on):
    parts = np.array([0, -0.0, 2, -2, np.inf, -np.inf], np.finfo(dtype).dtype)
    z = np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()
    found, expected = run(name, z, on=on), getattr(np, name)(z)
    for part in np.real, np.imag:
        np.testing.assert_allclose(part(found), part(expected), rtol=1e-6)


@np.errstate(all="ignore")
def test_division_and_powers(dtype, on):
    parts = np.random.default_rng(0).uniform(-3, 3, (2, 500, 2))
    z, w = parts.view(np.complex128)[..., 0].astype(dtype)
    assert_near(run("pow", z, w, on=on), np.complex128(z) ** np.complex128(w), z, w, units=32)
    for scale in 1, np.finfo(dtype).max / 8, np.finfo(dtype).tiny * 2**10:
        found = run("divide", z * scale, w * scale, on=on)
        assert_near(found, np.complex128(z) / np.complex128(w), z, w)
    found = run("pow", np.zeros(2, dtype), np.array([0, 2], dtype), on=on)
    assert found.tolist() == [1, 0]
