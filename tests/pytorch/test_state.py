"""Capturing leaves the user's objects as they were."""

import contextlib
import copy
import functools

import pytest
import torch
import transformers
from torch import nn

import opgraph as og
from tests.pytorch.eager import assert_like_eager, outputs, randn
from tests.pytorch.test_models import tiny

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attribute")

X = randn(4, 6)
TABLES = {}
LAST = None


class Slotted:
    __slots__ = ("set", "unset")


@functools.cache
def ramp(size):
    return torch.arange(size)


def remember(x):
    global LAST
    LAST = TABLES["last"] = x


class Hoarder(nn.Module):
    shared = None

    def __init__(self, fails):
        super().__init__()
        self.fails, self.calls, self.seen, self.slots = fails, 0, [], Slotted()
        self.slots.set = 1

    def forward(self, x):
        self.calls += 1
        self.fresh = Hoarder.shared = self.slots.set = self.slots.unset = x + ramp(6)
        self.seen.append(x)
        remember(x)
        if self.fails:
            raise ValueError("on purpose")
        return self.fresh


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("in_closure", [False, True])
def test_nothing_that_the_model_stored_stays(fails, in_closure):
    model, kept = Hoarder(fails), None
    seen = model.seen

    def function(x):
        nonlocal kept
        kept = x
        return model(x)

    with pytest.raises(og.OpgraphError, match="on purpose") if fails else contextlib.nullcontext():
        og.from_torch(function if in_closure else model, X)
    assert model.seen is seen
    assert (seen, TABLES, model.calls, model.slots.set) == ([], {}, 0, 1)
    assert kept is LAST is Hoarder.shared is None
    assert not hasattr(model, "fresh")
    assert not hasattr(model.slots, "unset")
    assert ramp(6).tolist() == list(range(6))
    ramp.cache_clear()


@pytest.mark.parametrize("filled", [0, 3])
def test_a_key_value_cache_goes_on_decoding(filled):
    model, ids = tiny("LlamaForCausalLM"), torch.arange(5)[None]
    cache = transformers.DynamicCache(config=model.config)
    if filled:
        model(ids[:, :filled], cache=cache)

    def step(new):
        return model(new, cache=cache).logits

    expected = model(ids).logits[:, filled:]
    got = og.compile(og.from_torch(step, ids[:, filled:]), "numpy")(ids[:, filled:])
    assert cache.get_seq_length() == filled
    torch.testing.assert_close([*outputs(got), step(ids[:, filled:])], [expected] * 2)


class Total(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.total = start

    def forward(self, x):
        self.total = self.total + x
        return self.total * 2


@pytest.mark.parametrize(
    "model", [Total(torch.zeros(4, 6)), nn.Sequential(Total(nn.Buffer(torch.zeros(4, 6))))]
)
def test_state_that_a_graph_would_not_carry_over_is_refused(model):
    with pytest.raises(og.OpgraphError, match=r"reads .*total and then assigns another tensor"):
        og.from_torch(model, X)
    assert torch.equal(model(X), X * 2)


def test_an_assignment_to_a_buffer_of_the_top_module_is_a_write():
    ours = Total(nn.Buffer(torch.zeros(4, 6)))
    theirs, run = copy.deepcopy(ours), og.compile(og.from_torch(ours, X), "numpy")
    for _ in range(2):
        torch.testing.assert_close(outputs(run(X)), [theirs(X)])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_weight_that_a_hook_derives_on_every_call():
    assert_like_eager(nn.utils.weight_norm(nn.Linear(6, 3)), X)
