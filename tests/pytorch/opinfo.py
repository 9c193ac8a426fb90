"""PyTorch's OpInfo samples through `og.from_torch` and `og.compile`, against eager mode.

`python -m tests.pytorch.opinfo [NAME...]` runs them all. An operator passes if each of its samples
does; it is wrong if any gives other values, or fails with an error that is not opgraph's own.
"""

import argparse
import collections
import copy
import logging
import warnings
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import opgraph as og
from tests.pytorch.eager import outputs

OPERATORS = {operator.full_name: operator for operator in op_db}
_DTYPES = (torch.float32, torch.int64, torch.bool, torch.complex64, torch.uint8, torch.float64)
_SEED = torch.manual_seed


def samples_of(operator, count):
    """Evenly spaced among the operator's own, in the first of `_DTYPES` that it takes."""
    dtype = next((x for x in _DTYPES if x in operator.supported_dtypes("cpu")), None)
    _SEED(0)
    samples = list(operator.sample_inputs("cpu", dtype)) if dtype else []
    picked = {round(n * (len(samples) - 1) / max(count - 1, 1)) for n in range(count)}
    return [sample for index, sample in enumerate(samples) if index in picked]


def outcome(operator, count=3, backend="cpu"):
    return judged(partial(_compare, operator, backend=backend), samples_of(operator, count))


def judged(compare, samples):
    """The verdict, which is passes, refused or wrong, and the reason for the last two."""
    refusal = None if samples else "it has no samples for the CPU"
    for sample in samples:
        try:
            with mock.patch("torch.manual_seed"):  # which the random operators' wrappers call
                compare(sample)
        except og.OpgraphError as error:
            refusal = refusal or str(error)
        except Exception as error:
            return "wrong", f"{sample.summary()}: {type(error).__name__}: {error}"
    return ("refused", refusal) if refusal else ("passes", "")


def _compare(operator, sample, backend):
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = tuple(filter(torch.is_tensor, leaves))

    def function(*given):
        remaining = iter(given)
        filled = [next(remaining) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        first, args, keywords = pytree.tree_unflatten(filled, structure)
        return operator.op(first, *args, **keywords)

    compiled = og.compile(og.from_torch(function, tensors), backend)
    got = outputs(compiled(*copy.deepcopy(tensors)))
    runs = []
    for seed in range(8):  # a few draws may agree by chance
        _SEED(seed)
        runs.append(as_tensors(function(*copy.deepcopy(tensors))))
    expected, *others = runs
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in expected]
    pairs = [pair for other in others for pair in zip(expected, other, strict=True)]
    is_random = any(not torch.allclose(*pair, equal_nan=True) for pair in pairs)
    if not (is_random or "empty" in operator.name):
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def as_tensors(returned):
    """A graph gives a 0-d array for a Python number."""
    leaves = pytree.tree_leaves(tuple(returned) if isinstance(returned, torch.Size) else returned)
    return outputs([np.array(x) if isinstance(x, int | float) else x for x in leaves])


def survey(outcome_of, names):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    counts = collections.Counter()
    for name in names or OPERATORS:
        verdict, reason = outcome_of(OPERATORS[name])
        counts[verdict] += 1
        if reason:
            print(f"{verdict} {name}: {' '.join(reason.split())[:400]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    raise SystemExit(counts["wrong"] > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators; default: all")
    parser.add_argument("--samples", type=int, default=3, help="for each operator")
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()
    survey(partial(outcome, count=options.samples, backend=options.backend), options.names)
