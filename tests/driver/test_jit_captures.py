"""What a traced function reads from outside its arguments."""

import dataclasses
import gc
import types
import weakref

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn

ONE = np.ones(1)


class Scaling:
    factor = 1

    def __init__(self, offset=0):
        self.offset = offset

    def __call__(self, x):
        return x * self.factor + self.offset


def test_jit_notices_every_way_of_assigning(monkeypatch):
    config = types.ModuleType("config")
    config.rate = 1
    activation, layer, gains, biases = aclnn.abs, Scaling(), [1], {"first": np.zeros(1)}

    @og.jit
    def step(x):
        x = layer(activation(x * config.rate))
        for gain in gains:
            x = x * gain
        for bias in biases.values():
            x = x + bias
        return x

    def result():
        (same,) = {step(ONE).item() for _ in range(4)}
        return same

    assert result() == 1
    config.rate = 2
    assert result() == 2
    activation = aclnn.neg
    assert result() == -2
    layer = Scaling(1)
    assert result() == -1
    layer.offset = 5
    assert result() == 3
    monkeypatch.setattr(Scaling, "factor", 2)
    assert result() == 1
    layer.factor = -1
    assert result() == 7
    gains[0] = 2
    assert result() == 14
    gains.append(3)
    assert result() == 42
    biases["first"] = ONE
    assert result() == 43


def test_jit_ignores_items_that_the_code_does_not_name():
    state, traces = {"rate": 2, "step": 0}, []

    @og.jit
    def scaled(x):
        traces.append(x)
        return x * state["rate"]

    for state["step"] in range(4):
        assert scaled(ONE) == 2
    assert len(traces) == 1


def test_a_shortcut_keeps_the_arrays_whose_addresses_it_holds():
    tables = weakref.WeakValueDictionary()

    @og.jit
    def shifted(x, amount):
        tables[amount] = table = np.full(1, float(amount))
        return x + table

    shifted._compiled.capacity = 1
    for _ in range(4):
        shifted(ONE, 1)
    shifted(ONE, 2)
    gc.collect()
    assert 1 in tables and shifted(ONE, 1) == 2


def test_a_captured_array_that_changes_during_the_trace_is_refused():
    def summed(x):
        term = np.zeros(1)
        for term[0] in range(3):
            x = x + term
        return x

    with pytest.raises(og.OpgraphError, match="changed a captured array"):
        og.trace(summed, ONE)


def test_jit_passes_text_as_it_is_even_if_it_looks_like_a_spec():
    chosen = og.jit(lambda name, x: -x if name == "layers[0]" else x + x)
    assert (chosen("layers[0]", ONE), chosen("float32[2]", ONE)) == (-1, 2)


def test_jit_watches_each_instance_of_a_class():
    first, second = Scaling(1), Scaling(2)
    both = og.jit(lambda x: second(first(x)))
    assert both(ONE) == 4
    first.offset = 10
    assert both(ONE) == 13
    second.offset = 20
    assert both(ONE) == 31


def test_jit_notices_new_elements_of_an_array_that_was_read_as_numbers():
    rate, bias, traces = np.array(2.0), np.zeros(1), []

    @og.jit
    def step(x):
        traces.append(x)
        return aclnn.muls(x, rate) + bias

    assert step(ONE) == 2
    bias[0] = 10
    assert (step(ONE), len(traces)) == (12, 1)
    rate[...] = 3
    assert (step(ONE), step(ONE), len(traces)) == (13, 13, 2)


@dataclasses.dataclass(frozen=True)
class Settings:
    factor: object


def test_jit_tells_equal_settings_of_different_types_apart():
    scaled, x = og.jit(lambda x, settings: x * settings.factor), np.arange(2)
    assert [scaled(x, Settings(factor)).dtype.kind for factor in (1, 1.0)] == ["i", "f"]
    with pytest.raises(og.OpgraphError, match="Settings is neither a tensor nor a hashable"):
        scaled(x, Settings(x))
