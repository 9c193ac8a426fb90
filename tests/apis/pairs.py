"""Samples for the elementwise APIs of two arguments."""

import itertools

import numpy as np

from opgraph.ir import dtypes as dt
from tests.apis.harness import elementwise

# A type that promotes to the key, so that an in-place API can take it too.
_NARROWER = {
    dt.float32: dt.float16,
    dt.float16: dt.int32,
    dt.bfloat16: dt.int64,
    dt.float64: dt.float32,
    dt.int64: dt.int32,
    dt.complex128: dt.float64,
}


def tensors(*plain, **options):
    """Two tensors of one type, and once of two."""

    def samples(make):
        yield from elementwise(2, *plain, **options)(make)
        if make.dtype in _NARROWER:
            yield make(3, 7), make(7, low=1, dtype=_NARROWER[make.dtype]), *plain

    return samples


def scalar_kinds(dtype):
    """Nonzero scalars of every kind that leaves a tensor's type as it is."""
    typed = dtype.numpy.type(2)
    if dtype is dt.bool_:
        return [True, typed]
    if dtype in dt.WIDE_UNSIGNED:
        return [typed]
    if dtype.is_integer:
        return [3, typed, np.int8(1), -3 if dtype in dt.SIGNED else 5]
    return [3, np.float32(0.5), 1.5 - 2j if dtype.is_complex else np.int32(2), -2.5]


def tensor_and_scalar(*plain, **options):
    def samples(make):
        scalars = itertools.cycle(scalar_kinds(make.dtype))
        for (x,) in elementwise(1, **options)(make):
            yield x, next(scalars), *plain

    return samples


def scalar_and_tensor(*plain, **options):
    def samples(make):
        for x, scalar, *rest in tensor_and_scalar(*plain, **options)(make):
            yield scalar, x, *rest

    return samples


def tame_integers(sampler, *plain):
    """Only small positive values for integers: PyTorch traps or is undefined on some others."""

    def samples(make):
        options = {} if make.dtype in dt.INEXACT else {"special": False, "low": 1, "high": 20}
        for inputs in sampler(*plain, **options)(make):
            yield tuple(np.ones_like(x) if _is_bool_array(x) else x for x in inputs)

    return samples


def _is_bool_array(given):
    return isinstance(given, np.ndarray) and given.dtype == bool


def chained(*samplers):
    return lambda make: itertools.chain.from_iterable(samples(make) for samples in samplers)


def on_numbers(reference):
    """PyTorch takes Python numbers, where opgraph also takes typed scalars."""

    def call(*inputs):
        return reference(*[x.item() if isinstance(x, np.generic) else x for x in inputs])

    return call
