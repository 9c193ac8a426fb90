import collections
import gc
import itertools
import pickle
import random
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import opgraph as og
from opgraph import aclnn
from tests.arrays import LAYOUTS, Maker, assert_same_bits

make = Maker()
SHAPE = (4, 3, 6)


def compiled(function, *examples):
    return og.compile(og.trace(function, *examples), "numpy")


@given(
    basic_indices(SHAPE, allow_newaxis=True), st.permutations(range(3)), st.sampled_from(LAYOUTS)
)
def test_reads_and_writes_through_views_match_numpy(key, order, layout):
    def program(x):
        before = x[key]
        x[key] += 1
        flat = x.transpose(order).reshape(2, -1)  # a view for some layouts, a copy for others
        flat[1, ::2] = 0
        return before, flat

    x = make(*SHAPE, layout=layout)
    twin = make(*SHAPE, layout=layout)
    twin[...] = x
    for got, expected in zip(compiled(program, x)(x), program(twin), strict=True):
        assert_same_bits(got, np.asarray(expected))
    assert_same_bits(x, twin)


def test_numpy_functions_that_view_or_allocate():
    def program(x):
        total = np.zeros_like(x, shape=(3, 2))
        total += np.flip(np.transpose(x), 0)
        aclnn.neg(np.moveaxis(x, 0, 1), out=np.empty_like(total))
        return total + np.broadcast_to(np.expand_dims(np.ones_like(x)[0], 1), (3, 2))

    x = make(2, 3)
    assert_same_bits(compiled(program, x)(x), program(x))


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (lambda x: x if x[0] > 0 else -x, r"test_tracing.py:\d+: .* cannot branch on it"),
        (lambda x: float(x[0]), "turn it into a number"),
        (np.sum, "numpy.sum"),
        (lambda x: x.sum(), "has no 'sum'; compute with aclnn calls"),
        (lambda x: x[[0, 1]], "indexing with a list"),
        (lambda x: aclnn.neg(x, out=np.empty(3, np.float32)), "did not get as an argument"),
        (lambda x: aclnn.inplace_neg(x.expand(2, 3)), "overlaps itself"),
        (lambda x: 3, "a result has type int"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(program, cause):
    with pytest.raises(og.OpgraphError, match=cause):
        og.trace(program, make(3))


def test_named_dimensions_take_any_size():
    def program(x, y):
        return aclnn.l1_loss(x[1:], y.reshape(-1, 3)[:-1])

    function = og.compile(og.trace(program, og.spec("f32[N,3]"), "f32[3*N]"))
    for rows in 2, 5, 40, 5, 5, 5:
        x, y = make(rows, 3), make(3 * rows)
        expected = np.abs(x[1:] - y.reshape(-1, 3)[:-1]).mean()
        np.testing.assert_allclose(function(x, y), expected, rtol=1e-6)
    with pytest.raises(og.AclnnError, match=r"y is float32\[7\]; expected float32\[3\*N\], N = 2"):
        function(make(2, 3), make(7))
    with pytest.raises(og.AclnnError, match="do not fit"):
        function(make(0, 3), make(0))


def test_a_compiled_graph_adapts_to_layouts_and_refuses_other_types():
    function = og.compile(og.trace(lambda x, y: x - y, make(3, 4), make(4)))
    for layout in LAYOUTS * 3:
        x, y = make(3, 4, layout=layout), make(4)
        assert_same_bits(function(x, y=y), x - y)
    for x in make(4, 4), make(3, 4, dtype="float64"), make(12):
        with pytest.raises(og.AclnnError, match=r"x is .*; expected float32\[3,4\]"):
            function(x, make(4))


def accumulate(total, part):
    aclnn.inplace_add(total, part)
    aclnn.inplace_mul(total, part)
    return total, aclnn.neg(part)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_jit_follows_each_overlap(backend):
    jitted = og.jit(accumulate, backend)
    for start, step in [(10, 1), (0, 1), (2, 1), (3, 1), (4, -1), (0, 2)] * 4:
        storages = np.tile(make(20), (2, 1))
        pairs = [(storage[:5], storage[start::step][:5]) for storage in storages]
        (target, got), (_, expected) = jitted(*pairs[0]), accumulate(*pairs[1])
        assert target is pairs[0][0]
        assert_same_bits(got, expected)
        assert_same_bits(*storages)


def test_a_compiled_graph_refuses_an_overlap_it_was_not_traced_for():
    function, x = og.compile(og.trace(accumulate, make(5), make(5))), np.ones(6, np.float32)
    for _ in range(4):
        function(make(5), make(5))
    with pytest.raises(og.AclnnError, match="overlap"):
        function(x[1:], x[:-1])
    assert (x == 1).all()


def test_jit_takes_structures_keywords_and_constants():
    Pair = collections.namedtuple("Pair", "low high")

    @og.jit
    def program(pair, layers, *, scale=1.0):
        return {"sum": pair.low + layers[0]["bias"], "rest": [pair.high * scale, None]}

    for scale in (2.0, 3.0) * 4:
        a, b, c = make(3), make(3), make(3)
        result = program(Pair(a, b), [{"bias": c}], scale=scale)
        assert_same_bits(result["sum"], a + c)
        assert_same_bits(result["rest"][0], b * np.float32(scale))


def test_a_captured_array_is_shared():
    weight, x = make(3), make(3)
    jitted = og.jit(lambda x: x + aclnn.neg(weight))
    for _ in range(5):
        weight += 1
        assert_same_bits(jitted(x), x - weight)


def test_a_dict_argument_is_matched_by_key():
    a, b, c = make(3), make(3), make(3)
    graph = og.trace(
        lambda d, more: d["ids"] - d["inner"]["ids"] * more["Mask"],
        {"ids": a, "inner": {"ids": b}},
        {"Mask": c},
    )
    for function in og.compile(graph), og.compile(og.parse(str(graph))):
        for _ in range(4):
            assert_same_bits(function({"inner": {"ids": b}, "ids": a}, {"Mask": c}), a - b * c)
            assert_same_bits(
                function(more={"Mask": c}, d={"inner": {"ids": a}, "ids": b}), b - a * c
            )
        with pytest.raises(
            og.OpgraphError, match=r"keys of a dict \(ids, outer_ids\) do not match"
        ):
            function({"ids": a, "outer": {"ids": b}}, {"Mask": c})


def test_a_dict_of_a_model_is_matched_by_key():
    torch = pytest.importorskip("torch")
    batch = {"input_ids": torch.arange(3), "Attention.Mask": torch.tensor([1, 1, 0])}
    function = og.compile(og.from_torch(lambda b: b["input_ids"] - b["Attention.Mask"], (batch,)))
    assert function(dict(reversed(batch.items()))).tolist() == [-1, 0, 2]


def test_an_argument_may_not_overlap_a_buffer_that_the_model_writes():
    torch = pytest.importorskip("torch")

    class Reversing(torch.nn.Module):
        def forward(self, x):
            return self.last.copy_(x.flip(0)) * 1

    model = Reversing()
    model.register_buffer("last", torch.arange(4.0))
    function = og.compile(og.from_torch(model, (torch.ones(4),)))
    with pytest.raises(og.OpgraphError, match="last is written, and overlaps x"):
        function(model.last)
    assert model.last.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("split", [list, lambda table: list(table.T)], ids=["rows", "columns"])
def test_many_written_arguments_are_not_compared_pair_by_pair_on_each_call(split, monkeypatch):
    def halve(parts):
        for part in parts:
            part *= 0.5

    table, compared = np.ones((150, 150), np.float32), []
    jitted = og.jit(halve)
    jitted(split(table))
    monkeypatch.setattr(np, "shares_memory", lambda *pair: compared.append(pair))
    jitted(split(table))
    jitted(split(table))
    assert (compared, np.unique(table).tolist()) == ([], [0.125])


def test_ctrl_c_at_any_line_of_a_trace_leaves_no_state_behind():
    x = make(3)
    og.trace(doubled, x)
    for stop in itertools.count():
        calls = itertools.count()

        def interrupt(frame, event, _, calls=calls, stop=stop):
            if event == "c_return" and next(calls) == stop:  # where Python handles a signal
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            og.trace(lambda x: x, x)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert type(aclnn.neg(x)) is np.ndarray and gc.isenabled()
    assert stop > 50


def test_the_sign_of_a_nan_is_kept():
    x, signs = np.ones(1, np.float32), [np.nan, -np.nan]
    graph = og.trace(lambda x: [aclnn.signbit(np.full_like(x, nan)) for nan in signs], x)
    assert [bool(sign[0]) for sign in og.compile(graph)(x)] == [False, True]
    for nan in signs * 4:
        assert np.signbit(aclnn.inplace_fill_scalar(x, nan)[0]) == np.signbit(nan)


@og.jit
def doubled(x):
    return x + x


@pytest.mark.parametrize(
    "build", [lambda: doubled, lambda: og.compile(og.trace(doubled, make(3))), lambda: aclnn.add]
)
def test_functions_pickle(build):
    function, x = pickle.loads(pickle.dumps(build())), make(3)
    assert_same_bits(function(x, x) if function is aclnn.add else function(x), x + x)


def test_one_function_serves_many_threads_while_another_traces():
    failures = []

    def work(seed):
        own = Maker(seed=seed)
        for size in [3, 200_000, 17] * 8:
            x = own(size)
            og.trace(doubled, x)
            if not np.array_equal(doubled(x), aclnn.muls(x, 2)):
                failures.append(seed)
        finished.append(seed)

    finished, threads = [], [threading.Thread(target=work, args=(seed,)) for seed in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (failures, sorted(finished)) == ([], list(range(6)))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: np.expand_dims(x, (0, -1, 2)),
        lambda x: np.expand_dims(x, -2),
        lambda x: np.moveaxis(x, [0, 1], [-1, 0]),
        lambda x: np.moveaxis(x, -1, 0),
    ],
)
def test_numpy_functions_take_one_axis_or_several(view):
    x = make(*SHAPE)
    assert_same_bits(compiled(view, x)(x), view(x))


def test_transposes_and_reshapes_in_turn_grow_in_proportion():
    moves = [lambda x: x.T, lambda x: x.reshape(len(x) // 2, 2, -1), lambda x: x[:, ::-1]]
    moves += [lambda x: x[:, ::-1], lambda x: x.reshape(2 * len(x), -1)]

    def program(whole, count=120):
        x = whole[2:]
        for step in range(count):
            x = moves[step % len(moves)](x)
            x[0] += step
        return x * 2

    for order in "CF":
        ours, theirs = (np.arange(48, dtype=np.float32).reshape(8, 6).copy(order) for _ in "ab")
        graph = og.trace(program, ours)
        np.testing.assert_array_equal(og.compile(graph)(ours), program(theirs))
        np.testing.assert_array_equal(ours, theirs)
        assert len(og.launches(graph).calls) == 121
        assert len(graph.nodes) < 2.5 * len(og.trace(program, ours, 60).nodes)


@pytest.mark.parametrize("seed", range(6))
def test_a_long_chain_of_written_views_grows_in_proportion(seed):
    windows = [lambda x: x.T, lambda x: x[::-1], lambda x: x[1:] if len(x) > 3 else x[:, ::-1]]
    reshapes = [lambda x: x.reshape(10, -1), lambda x: x.reshape(-1, 6)]
    moves = random.Random(seed).choices(reshapes if seed % 3 == 0 else windows, k=80)

    def program(whole, count=80):
        x = whole
        for step, move in enumerate(moves[:count]):
            x = move(x)
            x[0] += step
        return x * 2

    ours, theirs = (np.arange(900, dtype=np.float32).reshape(30, 30) for _ in range(2))
    graph = og.trace(program, ours)
    np.testing.assert_array_equal(og.compile(graph, "numpy")(ours), program(theirs))
    np.testing.assert_array_equal(ours, theirs)
    assert len(og.launches(graph).calls) == 81
    assert len(graph.nodes) < 2.5 * len(og.trace(program, ours, 40).nodes)
