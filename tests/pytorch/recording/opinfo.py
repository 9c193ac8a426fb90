"""PyTorch's OpInfo samples and their gradients through `og.record`, against eager mode.

`python -m tests.pytorch.recording.opinfo [NAME...]` runs them all. An operator is wrong if
recording changes its results or raises an error that is not opgraph's own, or if a replay differs.
"""

import copy
import sys
from functools import partial

import torch
from torch.utils import _pytree as pytree

import opgraph as og
from tests.pytorch.eager import outputs
from tests.pytorch.opinfo import as_tensors, judged, samples_of, survey

_SEED = torch.manual_seed
_CLOSE = {"rtol": 1e-3, "atol": 1e-4, "equal_nan": True}


def outcome(operator):
    return judged(partial(_compare, operator), samples_of(operator, 2))


def _compare(operator, sample):
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = tuple(filter(torch.is_tensor, leaves))
    seen = []

    def function(*given):
        x = given[0] if given else None
        is_derived = operator.supports_autograd and x is not None and x.is_floating_point()
        remaining = iter([x := x.detach().requires_grad_(), *given[1:]] if is_derived else given)
        filled = [next(remaining) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        first, args, keywords = pytree.tree_unflatten(filled, structure)
        results = pytree.tree_leaves(operator.op(first, *args, **keywords))
        if ends := [y.abs().sum() for y in results if getattr(y, "requires_grad", False)]:
            results += torch.autograd.grad(ends, x, allow_unused=True)
        seen.append(as_tensors(results))
        return results

    try:
        for seed in range(8):  # a few draws may agree by chance
            _SEED(seed)
            function(*copy.deepcopy(tensors))
    except (RuntimeError, AssertionError):
        raise og.OpgraphError("eager mode cannot run it") from None
    _SEED(0)
    graph = og.record(function, *copy.deepcopy(tensors))
    replay = og.compile(graph, "numpy")
    got = outputs(replay(*copy.deepcopy(tensors)))
    expected, *others, recorded = seen
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in expected]
    if "empty" not in operator.name:
        # Under any dispatch mode, PyTorch takes other formulas for `prod` and some products.
        torch.testing.assert_close(recorded, expected, rtol=1e-5, atol=1e-5, equal_nan=True)
        pairs = [pair for other in others for pair in zip(expected, other, strict=True)]
        if all(torch.allclose(*pair, equal_nan=True) for pair in pairs):
            torch.testing.assert_close(got, expected, **_CLOSE)
            _compare_on_other_values(replay, function, tensors)


def _compare_on_other_values(replay, function, tensors):
    """Only these show a value that the recording took for a constant. A replay may refuse them."""
    others = copy.deepcopy(tensors)
    try:
        for x in others:
            if x.is_floating_point():
                x.mul_(0.75)
        expected = as_tensors(function(*copy.deepcopy(others)))
        got = outputs(replay(*others))
    except (RuntimeError, og.OpgraphError):
        return
    torch.testing.assert_close(got, expected, **_CLOSE)


if __name__ == "__main__":
    survey(outcome, sys.argv[1:])
