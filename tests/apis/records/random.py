"""PyTorch has other bits, so the references apply its formulas to a plain SplitMix64.

tests/apis/test_random.py checks that against published values, and tests the distributions.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F

from opgraph.ir import dtypes as dt
from tests.apis.harness import record

OWN_BITS = "The draws are opgraph's own, and neither PyTorch's nor a chip's."
SEED, OFFSET, GOLDEN = 2**40 + 7, 12, 0x9E3779B97F4A7C15


def splitmix64(state, count):
    made = []
    for _ in range(count):
        z = state = (state + GOLDEN) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        made.append(z ^ z >> 31)
    return made


def words(seed, offset, *shape):
    (state,) = splitmix64(splitmix64(seed, 1)[0] + offset * GOLDEN, 1)
    return np.array(splitmix64(state, math.prod(shape)), np.uint64).reshape(shape)


def fractions(drawn, bits=53):
    return torch.from_numpy(np.asarray((drawn >> np.uint64(64 - bits)) / 2**bits))


def records(api, reference, samples, **options):
    """Of an API and its Tensor form. Samples end with the seed and the offset."""

    def in_tensors(make):
        for *inputs, seed, offset in samples(make):
            yield *inputs, np.array([seed]), np.array([offset - 4]), 4

    def from_tensors(*inputs):
        *others, seed, base, offset = inputs
        return reference(*others, int(seed), int(base) + offset)

    options = {"difference": OWN_BITS} | options
    record(api, reference, samples, **options)
    record(f"{api}Tensor", from_tensors, in_tensors, **options)


def fills(*numbers):
    def samples(make):
        for x in make(5, 7), make(3, 4, layout="stepped"), make(), make(0, 3):
            yield x, *numbers, SEED, OFFSET

    return samples


def uniform(x, low, high, seed, offset):
    bits = 24 if x.dtype is torch.float32 else 53
    return (low + (high - low) * fractions(words(seed, offset, *x.shape), bits)).to(x.dtype)


def normal(x, mean, std, seed, offset):
    if x.dtype is torch.float32:
        drawn = words(seed, offset, x.numel())
        tail, turn = fractions(drawn, 31) + 2**-32, fractions(drawn << np.uint64(32), 24)
    else:
        first, turn = fractions(words(seed, offset, x.numel(), 2)).unbind(1)
        tail = 1 - first
    standard = (-2 * tail.log()).sqrt() * (math.tau * turn).cos()
    return (mean + std * standard).to(x.dtype).reshape(x.shape)


def random(x, low, high, seed, offset):
    count, drawn = high - low, words(seed, offset, x.numel()).tolist()
    picked = [low + (word % count if count > 2**32 else word * count >> 64) for word in drawn]
    return torch.tensor(picked, dtype=torch.int64).to(x.dtype).reshape(x.shape)


def integers(make):
    yield from fills(*(0, 2) if make.dtype is dt.bool_ else (3, 100))(make)
    if make.dtype is dt.int64:
        yield make(9), -(2**62), 2**62 + 5, SEED, OFFSET


def bernoulli(x, prob, seed, offset):
    return (fractions(words(seed, offset, *x.shape)) < prob).to(x.dtype)


def chances(make):
    for x, *stream in fills()(make):
        yield x, make.fitting(x.shape, low=0, high=1, dtype="float32"), *stream
    yield make(3, 4), make(4, low=0, high=1, dtype="float16"), SEED, OFFSET


def exponential(x, count, rate, seed, offset):
    return (-(fractions(words(seed, offset, *x.shape), 23) + 2**-24).log() / rate).float()


def exponentials(make):
    for x, *stream in fills()(make):
        yield x, x.size, 1.5, *stream


def randperm(n, seed, offset):
    return torch.from_numpy(words(seed, offset, n).astype(np.int64)).argsort()


def multinomial(x, count, replacement, seed, offset):
    if replacement or count == 1:
        totals = x.double().cumsum(-1)
        shares = 1 - fractions(words(seed, offset, *x.shape[:-1], count))
        return torch.searchsorted(totals, totals[..., -1:] * shares)
    return (x / -fractions(words(seed, offset, *x.shape)).log()).topk(count).indices


def weights(make):
    for count, replacement in (1, False), (4, False), (20, True):
        yield make(3, 11, low=0, layout="transposed"), count, replacement, SEED, OFFSET
    yield make(8, low=0), 3, True, SEED, OFFSET
    yield make(0, 3), 2, False, SEED, OFFSET


def gen_mask(shape, prob, seed, offset):
    drawn = words(seed, offset, math.ceil(math.prod(shape) / 128) * 64)
    halves = np.stack([drawn >> np.uint64(32), drawn % np.uint64(2**32)], 1)
    return np.packbits(halves / 2**32 >= prob, bitorder="little")


def shapes(make):
    for shape, prob in (
        ((make.size(5), make.size(37)), 0.25),
        ([], 0.0),
        ([128], 1.0),
        ([0, 3], 0.5),
    ):
        yield list(shape), prob, SEED, OFFSET


def do_mask(x, mask, prob):
    bits = np.unpackbits(mask.numpy(), bitorder="little")[: x.numel()].reshape(x.shape)
    kept = torch.from_numpy(bits) == 1
    return torch.where(kept, x / (1 - prob), 0) if 0 < prob < 1 else F.dropout(x, prob) + 0


def masks(make):
    strided = make(3, 4, layout="stepped")
    for x, prob in (make(5, 37), 0.25), (strided, 0.5), (make(), 0), (make(3), 1), (make(0), 0.5):
        size = math.ceil(x.size / 128) * 16
        yield x, make.fitting([size], low=0, high=255, dtype="uint8"), prob


def rrelu(x, noise, lower, upper, training, seed, offset):
    if not training:
        return F.rrelu(x, lower, upper), noise
    factors = torch.where(x < 0, uniform(x, lower, upper, seed, offset), 1)
    noise = noise.contiguous()
    noise.view(-1)[: x.numel()] = factors.flatten()
    return x * factors, noise


def slopes(make):
    for x, *stream in fills()(make):
        yield x, make.fitting(x.shape), 0.125, 0.375, True, *stream
    yield make(2, 3), make(9), 0.125, 0.375, True, SEED, OFFSET
    yield make(2, 3), make(2, 3), 0.125, 0.375, False, SEED, OFFSET


records("aclnnInplaceUniform", uniform, fills(1.0, 4.0))
records("aclnnInplaceNormal", normal, fills(5.0, 0.5))
records("aclnnInplaceRandom", random, integers)
records("aclnnMultinomial", multinomial, weights)
records("aclnnDropoutGenMaskV2", gen_mask, shapes, dtypes=frozenset({dt.uint8}))
record("aclnnBernoulli", bernoulli, fills(0.3), difference=OWN_BITS)
record("aclnnBernoulliTensor", bernoulli, chances, difference=OWN_BITS)
record("aclnnSimThreadExponential", exponential, exponentials, difference=OWN_BITS)
record(
    "aclnnRandperm",
    randperm,
    lambda make: [(make.size(37), SEED, OFFSET), (0, SEED, OFFSET)],
    dtypes=frozenset({dt.int64}),
    difference=OWN_BITS,
)
record(
    "aclnnDropoutDoMask",
    do_mask,
    masks,
    difference="A dropped infinity or NaN gives 0; PyTorch gives NaN.",
)
record("aclnnRReluWithNoise", lambda *inputs: rrelu(*inputs)[0], slopes, difference=OWN_BITS)
record("aclnnInplaceRReluWithNoise", rrelu, slopes, difference=OWN_BITS)
