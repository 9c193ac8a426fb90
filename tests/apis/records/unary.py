from fractions import Fraction

import numpy as np
import torch

from opgraph.ir import dtypes as dt
from tests.apis.harness import elementwise, record

ANYWHERE = elementwise()
POSITIVE = elementwise(low=0, high=9)
WITHIN_ONE = elementwise(low=-1, high=1)


def in_float64(function):
    """For functions whose float32 form in PyTorch is less accurate than opgraph's."""
    return lambda x: function(x.double()).to(x.dtype if x.is_floating_point() else torch.float32)


for name in "Exp", "Exp2", "Expm1", "Reciprocal", "Erf", "Erfc", "Atan", "Asinh":
    record(f"aclnn{name}", getattr(torch, name.lower()), ANYWHERE)
for name in "Sin", "Cos", "Tan", "Sinh", "Cosh", "Lgamma":
    record(f"aclnn{name}", getattr(torch, name.lower()), ANYWHERE)
for name in "Log", "Log2", "Log10", "Log1p", "Sqrt", "Rsqrt", "Acosh":
    record(f"aclnn{name}", getattr(torch, name.lower()), POSITIVE)
for name in "Asin", "Acos", "Atanh", "Erfinv":
    record(f"aclnn{name}", getattr(torch, name.lower()), WITHIN_ONE)
for name in "Ceil", "Floor", "Trunc", "Round", "Neg", "Square":
    record(f"aclnn{name}", getattr(torch, name.lower()), ANYWHERE, slack=0)

record("aclnnAbs", lambda x: x if x.dtype is torch.bool else x.abs(), ANYWHERE)
record("aclnnReal", torch.real, ANYWHERE, slack=0, difference="A copy, where PyTorch gives a view.")
record("aclnnSign", torch.sgn, ANYWHERE)
record("aclnnAngleV2", torch.angle, ANYWHERE)
record(
    "aclnnSinc",
    in_float64(torch.sinc),
    ANYWHERE,
    difference="Exactly 0 at the other integers, where PyTorch keeps the rounding error of pi * x.",
)
record("aclnnDigamma", in_float64(torch.digamma), ANYWHERE, slack=4)
record(
    "aclnnFrac",
    lambda x: torch.frac(x) if x.is_floating_point() else torch.zeros_like(x),
    ANYWHERE,
    slack=0,
    difference="Takes integers, as CANN does, and gives zeros.",
)


def with_each(*arguments, **bounds):
    """Every elementwise sample with the first of the arguments, and one for each other."""

    def samples(make):
        yield from elementwise(1, *arguments[0], **bounds)(make)
        for others in arguments[1:]:
            yield np.concatenate([make(40, **bounds), make.special()]), *others

    return samples


def round_decimals(x, decimals):
    if x.is_floating_point():
        return torch.round(x, decimals=decimals)
    exact = [int(round(Fraction(number), decimals)) for number in x.flatten().tolist()]
    wrapped = [dt.as_dtype(x.dtype).convert(number) for number in exact]
    return torch.tensor(wrapped, dtype=x.dtype).reshape(x.shape)


def nan_to_num_samples(make):
    yield from with_each((0.5, 1000.0, -7.0), (-1.0, np.inf, 0.0))(make)
    if not make.dtype.is_half:  # whose extremes the float32 reference does not know
        yield (make.special(),)


record(
    "aclnnRoundDecimals",
    round_decimals,
    with_each((1,), (0,), (-1,), low=-300, high=300),
    slack=0,
    difference="Rounds integers too. A value so large that scaling it overflows is kept, "
    "where PyTorch gives an infinity or NaN.",
)
record(
    "aclnnLogit",
    lambda x, eps: torch.logit(x, None if eps < 0 else eps),
    with_each((-1.0,), (0.0,), (0.125,), low=0, high=1),
)
record(
    "aclnnNanToNum",
    torch.nan_to_num,
    nan_to_num_samples,
    slack=0,
    difference="The C signature has no None, so float32's largest and lowest values, the defaults, "
    "stand for those of a half type.",
)
