"""A call of any API at a chosen size, made by scaling a sample of its record."""

import contextlib
import itertools
import math
from functools import partial

import numpy as np

import opgraph as og
from opgraph.ir.structure import leaves, map_leaves, present_leaves
from opgraph.l0.decompose import decompose
from tests.arrays import Maker, ScaledMaker

_ATTEMPTS = 200
_LARGEST_INTERMEDIATE = 2**22  # keeps NumPy quick where the work outgrows the tensors


class _DoesNotScale(Exception):
    """The sample names a size that no longer fits its arrays."""


def on_arrays(change, tree):
    return map_leaves(lambda x: change(x) if isinstance(x, np.ndarray) else x, tree)


def scaled_call(record, chance, least, most):
    """Inputs, and `numpy`'s results. The largest scaled tensor has `least` to `most` elements."""
    for _ in range(_ATTEMPTS):
        with contextlib.suppress(og.OpgraphError, _DoesNotScale):
            if inputs := _attempt(record, chance, least, most):
                results = og.call(record.api, *on_arrays(np.copy, inputs), backend="numpy")
                return inputs, present_leaves(results)
    raise AssertionError(f"no sample of {record.api} scales to {least} to {most} elements")


def _attempt(record, chance, least, most):
    dtype = chance.choice(record.tested_dtypes())
    samples = list(record.samples(Maker(dtype)))
    index = chance.randrange(len(samples))
    lengths = {n for x in leaves(samples[index]) if isinstance(x, np.ndarray) for n in x.shape}
    kept = [n for n in sorted(lengths) if chance.random() < 0.25]
    odd, seed = chance.random() < 0.6, chance.randrange(1000)
    maker = partial(ScaledMaker, dtype, odd=odd, seed=seed, kept=kept, most=most)

    def scaled(factor):
        try:
            return next(itertools.islice(record.samples(maker(factor)), index, None))
        except (ValueError, IndexError, RuntimeError) as error:
            raise _DoesNotScale from error

    before = _sizes(og.lower(record.api, *samples[index]))
    doubled = _sizes(og.lower(record.api, *scaled(2)))
    grown = [(new, old) for new, old in zip(doubled, before, strict=True) if new > old > 0]
    if not grown:
        return None
    target = least * (most / least) ** chance.random()
    inputs = scaled(2 * min((target / new) ** (1 / math.log2(new / old)) for new, old in grown))
    graph = og.lower(record.api, *inputs)
    pairs = zip(_sizes(graph), before, strict=True)
    if not least <= max([new for new, old in pairs if new != old], default=0) <= most:
        return None
    largest = max((_size(node.result) for node in decompose(graph).nodes), default=0)
    return inputs if largest <= _LARGEST_INTERMEDIATE else None


def _sizes(graph):
    """Of each input, and of the largest output, since the number of outputs may vary."""
    return [*map(_size, graph.inputs), max(map(_size, graph.outputs), default=0)]


def _size(value):
    """One that depends on data counts as 0."""
    return value.spec.size if type(value.spec.size) is int else 0
