"""Programs as users write them, run plain and jitted side by side."""

import collections
import dataclasses
import enum
import functools
import gc
import pickle
import threading
import types
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn

X = np.arange(1.0, 4.0)


class Mode(enum.Enum):
    ADD, SCALE = 1, 2


class Point(typing.NamedTuple):
    weight: np.ndarray
    gain: float = 1.0


@dataclasses.dataclass
class Batch:
    x: np.ndarray
    gain: float = 1.0


class Record(dict):
    count = 0


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords) * 2

    return wrapper


# Each takes `og.jit` or the identity, and gives a step, which takes a number that changes.
def comprehensions(jit):
    state = types.SimpleNamespace(gains=[1.0, 2.0])

    @jit
    def function(x):
        parts = {i: x * gain for i, gain in enumerate(state.gains)}
        total = sum(parts[i] for i in parts) + sum([x * gain for gain in state.gains])
        is_small = all(size < 5 for size in x.shape) and any(i for i in tuple(i for i in parts))
        return total.reshape(list(size for size in x.shape)) if is_small else -total  # noqa: C400

    return lambda n: (state.gains.__setitem__(0, n), function(X))[1]


def generator_and_inner_function(jit):
    def powers(x, count: int):
        for _ in range(count):
            yield (x := x * x)

    @jit
    def function(x, *, gain):
        total = x

        def add(term: np.ndarray) -> None:
            nonlocal total
            total = total + term

        for term in powers(x, 2):
            add(term)
        assert x.ndim == 1, f"rank {x.ndim}"
        return total * gain

    return lambda n: function(X, gain=n)


def decorated_with_keywords(jit):
    function = jit(doubled(lambda x, bias=None, **rest: x * rest.pop("gain") + (bias is None)))
    return lambda n: function(gain=n, x=X) if n > 2 else function(X, bias=X, gain=n)


def named_tuple(jit):
    function = jit(lambda point, x: point.weight * x * point.gain)
    return lambda n: function(Point(X + n, n), X)


def dataclass_argument(jit):
    batch, function = Batch(X), jit(lambda batch: aclnn.muls(batch.x, batch.gain))
    return lambda n: (setattr(batch, "gain", np.float32(n)), function(batch))[1]


def enum_member(jit):
    function = jit(lambda x, mode, n: x + n if mode is Mode.ADD else x * n)
    return lambda n: function(X, Mode(1 + (n > 2)), n)


def setting_changed_and_put_back(jit):
    settings = {"gain": 1.0}

    def scaled(x):
        return x * settings["gain"]

    def function(x):
        settings["gain"] = 5.0
        y = scaled(x)
        settings["gain"] = old
        return y

    old, jitted = settings["gain"], jit(function)
    return lambda _: jitted(X)


def stack_pushed_and_popped(jit):
    state = types.SimpleNamespace(stack=[1.0])

    @jit
    def function(x, n):
        (stack := state.stack).append(n)
        y = x * state.stack[-1]
        stack.pop()
        return y

    return lambda n: function(X, n)


def variable_changed_and_put_back(jit):
    gain = 1.0

    def scaled(x):
        return x * gain

    @jit
    def function(x):
        nonlocal gain
        old, gain = gain, 5.0
        y = scaled(x)
        gain = old
        return y

    return lambda _: function(X)


def memoized(size, jit):
    draws = np.random.default_rng(0)
    weight = functools.lru_cache(size)(lambda _: aclnn.muls(draws.random(3), 2))
    function = jit(lambda x, n: x * weight(n > 2) + weight(True)[::-1] * 2)
    return lambda n: (function(X, n), aclnn.neg(weight(True)), 1 + weight(True).T)


def generator_with_state(jit):
    def running_total():
        total = yield
        while True:
            total = total + (yield total)

    next(totals := running_total())
    function = jit(lambda x, n: totals.send(x * n))
    return lambda n: function(X, n)


def thread_local(jit):
    (local := threading.local()).total = X

    @jit
    def function(x):
        local.total = local.total + x

    return lambda n: (function(X * n), np.array(local.total))[1]


def adam(jit):
    class Adam:
        def __init__(self):
            self.moments, self.count, self.rate = collections.defaultdict(float), 0, 0.5

        @jit
        def step(self, weights, gradients):
            self.count += 1
            for name, gradient in gradients.items():
                self.moments[name] = self.moments[name] * 0.5 + gradient
                weights[name] -= self.rate * self.moments[name] / 2**self.count

    optimizer, weights = Adam(), {"a": X.copy(), "b": -X}

    def step(n):
        optimizer.rate = n
        optimizer.step(weights, {"b": X, "a": X * n})
        return weights["a"].copy(), weights["b"].copy(), optimizer.moments["a"]

    return step


def subclasses_of_dict(jit):
    @jit
    def function(record, sums, ordered):
        record.count += 1
        sums["new"] += record["x"] * record.count
        ordered.move_to_end(next(iter(ordered)))
        return sums["new"] + next(iter(ordered.values()))

    args = Record(x=X), collections.defaultdict(int, old=X), collections.OrderedDict(a=X, b=-X)
    return lambda _: (function(*args), args[0].count, list(args[2]) == ["a", "b"])


def list_passed_twice(jit):
    @jit
    def function(first, second):
        first[0] = first[0] + 1
        return second[0] * 2

    items = [X]
    return lambda _: function(items, items)


def branch_on_type(jit):
    function = jit(lambda items: [x * 2 for x in items if isinstance(x, np.ndarray)])
    return lambda n: function([X, n, X[::-1]])


def constants_made_inside(jit):
    function = jit(lambda x: (np.ones(3), aclnn.add(x, np.arange(3.0))))

    def step(_):
        ones, shifted = function(X)
        ones += shifted
        return ones

    return step


SKIP_PYTHON = [
    *(comprehensions, generator_and_inner_function, decorated_with_keywords, named_tuple),
    *(dataclass_argument, branch_on_type, constants_made_inside),
]
RUN_PYTHON = [
    *(enum_member, setting_changed_and_put_back, stack_pushed_and_popped),
    *(variable_changed_and_put_back, generator_with_state, thread_local, adam),
    *(functools.partial(memoized, size) for size in (None, 8)),
    *(subclasses_of_dict, list_passed_twice),
]


@pytest.mark.parametrize("program", SKIP_PYTHON + RUN_PYTHON)
def test_a_program_gives_what_it_gives_without_jit(program, traces, freeze_heap):
    freeze_heap()  # jit may search the heap for traced tensors, which is slow late in the suite
    ours, plain = program(og.jit), program(lambda function: function)
    for number in 2.0, 5.0, -0.5, 7.0, 2.0:
        for _ in range(4):
            traces.clear()
            np.testing.assert_equal(ours(number), plain(number))
    assert not (traces and program in SKIP_PYTHON)


class Model:
    def __init__(self):
        self.state = {"w": X.copy()}

    def assigns(self, state):
        state["w"] = state["w"] + 1
        return self.state["w"] * 2

    def assigns_outside(self, state):
        self.state["w"] = state["w"] + 1
        return state["w"] * 2

    def writes(self, state):
        aclnn.inplace_adds(state["w"], 1)
        return state["w"] * self.state["w"].sum()

    def writes_outside(self, state):
        y = state["w"] * 2
        self.state["w"][:] = 0
        return y

    def writes_unnamed(self, state):
        print(end="")
        state["w"] += 1


@pytest.mark.parametrize("name", ["assigns", "assigns_outside", "writes", "writes_outside"])
def test_a_change_to_an_argument_that_is_also_used_from_outside_is_refused(name):
    model = Model()
    weight = model.state["w"]
    with pytest.raises(og.OpgraphError, match="from outside"):
        og.jit(getattr(model, name))(model.state)
    assert model.state["w"] is weight


def test_an_argument_may_be_an_attribute_that_the_function_does_not_name():
    model = Model()
    og.jit(model.writes_unnamed)(model.state)
    assert model.state["w"].tolist() == [2, 3, 4]


@pytest.mark.parametrize("size", [None, 8])
def test_a_failure_leaves_no_traced_tensor_in_a_memoized_helper(size):
    negated = functools.lru_cache(size)(lambda: aclnn.neg(X))
    with pytest.raises(og.OpgraphError, match="cannot branch"):
        og.jit(lambda x: x if (x * negated())[0] else -x)(X)
    og.trace(lambda x: x * negated(), X)
    assert negated().tolist() == [-1, -2, -3]


def test_an_object_that_was_an_argument_is_released():
    function, references = og.jit(lambda batch, x: x * batch.x), []
    for count in range(4):
        batch = Batch(X + count)
        references.append(weakref.ref(batch.x))
        for _ in range(4):
            assert function(batch, X)[0] == 1 + count
    del batch
    gc.collect()
    assert [reference() is None for reference in references] == [True] * 4


def scaled(batch, x):
    return x * batch.gain + batch.x


@pytest.mark.parametrize("function", [scaled, lambda *args: (print(end=""), scaled(*args))[1]])
def test_threads_share_a_function(function):
    jitted = og.jit(function)

    def work(seed):
        batch = Batch(X + seed)
        for batch.gain in range(40):
            assert jitted(batch, X).tolist() == scaled(batch, X).tolist()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_pickled_method_follows_its_own_object():
    model = Model()
    model.step = og.jit(functools.partial(scaled, batch := Batch(X)))
    for _ in range(4):
        model.step(X)
    copy, twin = pickle.loads(pickle.dumps((model, batch)))
    twin.gain = 3.0
    assert (model.step(X)[0], copy.step(X)[0]) == (2, 4)
