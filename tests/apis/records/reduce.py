import math

import numpy as np
import torch

from opgraph.ir import dtypes as dt
from tests.apis.harness import record


def special_rows(make):
    """Each special value beside two ordinary ones, so that no NaN hides the others."""
    special = make.special()
    rows = make(len(special), 3)
    rows[:, 1] = special
    return rows


def over_axes(*, of_nothing=True, **bounds):
    """Samples (x, dims, keepdim). `of_nothing` includes a reduction over an empty axis."""

    def samples(make):
        yield make(5, 37, **bounds), [1], False
        yield make(3, 5, 19, layout="transposed", **bounds), [-1, 0], True
        yield make(6, 19, layout="stepped", **bounds), [0], False
        yield make(3, 7, layout="reversed", **bounds), [], False
        yield make(**bounds), [0], True
        yield make(0, 3), [1], False
        yield special_rows(make), [1], False
        if of_nothing:
            yield make(0, 3), [0], True

    return samples


def along_an_axis(**options):
    return lambda make: (
        (x, (dims or [0])[0], keep) for x, dims, keep in over_axes(**options)(make)
    )


def whole(**options):
    def samples(make):
        for x, _, _ in over_axes(**options)(make):
            if x.size or options.get("of_nothing", True):
                yield (x,)

    return samples


def with_dtypes(samples):
    """The same samples, then a first one for each of a few `dtype` arguments."""

    def extended(make):
        yield from samples(make)
        if make.dtype in (dt.float32, dt.int16):
            _, *others = next(samples(make))
            for dtype in "float16", "int32", "bool":
                yield make(2, 3, low=0), *others, dtype

    return extended


def as_torch(dtype):
    return dtype and getattr(torch, dtype)


def every_axis(x, dims):
    return list(dims) or list(range(x.ndim))


def total(function):
    return lambda x, dims, keep, dtype=None: function(x, dims, keep, dtype=as_torch(dtype))


def product(x, dtype=None):
    return torch.prod(x, dtype=as_torch(dtype))


def mean(x, dims, keep, dtype=None):
    if dtype == "int32":
        return torch.mean(x.int().double(), dims, keep).int()
    return torch.mean(x if x.is_floating_point() or x.is_complex() else x.float(), dims, keep)


def mean_samples(make):
    yield from over_axes()(make)
    if make.dtype is dt.int16:
        yield make(4, 7, low=-30000, high=30000), [1], False, "int32"


def with_noop(samples):
    def extended(make):
        yield from samples(make)
        yield make(2, 3), [], False, True

    return extended


def unless_noop(reference):
    def choose(x, dims, keep, noop=False):
        return reference(x[None], [0], False) if noop else reference(x, dims, keep)

    return choose


def matrices(make):
    yield (make(5, 5),)
    yield (make(3, 19, layout="stepped"),)
    yield (make(19, 3, layout="transposed"),)
    yield (make(0, 3),)
    yield (np.diag(make.special()),)


def norms(make):
    for x, dims, keep in over_axes()(make):
        yield x, 2, dims, keep
    for p in 0, 1, 0.5, 3, -2, math.inf, -math.inf:
        yield np.concatenate([make(4, 3), special_rows(make)]), p, [1], False


def vector_norm(x, p, dims, keep):
    return torch.linalg.vector_norm(x, p, dims or None, keep)


NEAR_ONE = {"low": -1.5, "high": 1.5}
INTEGER_MEAN = (
    "PyTorch refuses integers. Here they give a float32 mean, or with an integer dtype a truncated"
    " one."
)

record("aclnnReduceSum", total(torch.sum), with_dtypes(over_axes()), slack=8)
record("aclnnReduceNansum", total(torch.nansum), over_axes(), slack=8)
record("aclnnProd", product, with_dtypes(whole(**NEAR_ONE)))
record("aclnnProdDim", torch.prod, along_an_axis(**NEAR_ONE))
record("aclnnMean", mean, mean_samples, difference=INTEGER_MEAN)
record("aclnnMeanV2", unless_noop(mean), with_noop(over_axes()), difference=INTEGER_MEAN)
record("aclnnAll", lambda x, dims, keep: torch.all(x, every_axis(x, dims), keep), over_axes())
record(
    "aclnnAny",
    lambda x, dims, keep: torch.any(x, every_axis(x, dims), keep).bool(),
    over_axes(low=-1, high=0),
    difference="The result for uint8 is bool, the only type that CANN accepts; PyTorch's is uint8.",
)
record(
    "aclnnLogSumExp",
    lambda x, dims, keep: torch.logsumexp(x, every_axis(x, dims), keep),
    over_axes(),
)
record("aclnnTrace", lambda x: x.diagonal().sum(), matrices)
record("aclnnNorm", vector_norm, norms)
record("aclnnLinalgVectorNorm", vector_norm, norms, dtypes=dt.CORE_FLOATS)


def both_extremes(x, dims=(), keep=False):
    return torch.amin(x, dims, keep), torch.amax(x, dims, keep)


def with_ties(make):
    yield from along_an_axis(of_nothing=False)(make)
    yield make(5, 37, dtype="int8", low=0, high=2).astype(make.dtype.numpy), 1, False
    yield np.tile(make.special(), (2, 3)), 1, False


SOME = over_axes(of_nothing=False)

record("aclnnAmax", torch.amax, SOME, slack=0)
record("aclnnAmin", torch.amin, SOME, slack=0)
record("aclnnMaxV2", unless_noop(torch.amax), with_noop(SOME), slack=0)
record("aclnnAminmax", both_extremes, SOME, slack=0)
record("aclnnAminmaxDim", both_extremes, along_an_axis(of_nothing=False), slack=0)
record("aclnnAminmaxAll", both_extremes, whole(of_nothing=False), slack=0)
record("aclnnMax", torch.max, whole(of_nothing=False), slack=0)
record("aclnnMin", torch.min, whole(of_nothing=False), slack=0)
record("aclnnArgMax", torch.argmax, with_ties)
record("aclnnArgMin", torch.argmin, with_ties)
record("aclnnMaxDim", lambda *inputs: tuple(torch.max(*inputs)), with_ties, slack=0)
record("aclnnMinDim", lambda *inputs: tuple(torch.min(*inputs)), with_ties, slack=0)


def spreads(*corrections):
    def samples(make):
        for x, dims, keep in over_axes()(make):
            yield x, dims, 1, keep
        yield make(5, 37, low=1000, high=1008), [1], 1, False  # a rounded mean would show
        yield make(5, 3), None, 1, False
        for correction in corrections:
            yield make(5, 3), [1], correction, False

    return samples


def spread(function):
    def reference(x, dims, correction, keep):
        results = function(x.double(), dims or None, correction=correction, keepdim=keep)
        if isinstance(results, torch.Tensor):
            return results.float()
        return results[0].float(), x.mean(dims, keep)  # the running mean turns inf into NaN

    return reference


INFINITE_MEAN = "The mean of a row with an infinity is that infinity; PyTorch's may be NaN here."

record("aclnnStd", spread(torch.std), spreads(0, 2, 5))
record("aclnnStdMeanCorrection", spread(torch.std_mean), spreads(0, 3), difference=INFINITE_MEAN)
record("aclnnVar", spread(torch.var), spreads(0))
record("aclnnVarCorrection", spread(torch.var), spreads(0, 2, 5))
record("aclnnVarMean", spread(torch.var_mean), spreads(0, 3), difference=INFINITE_MEAN)
