"""Sizes that come from data, against NumPy."""

import pickle

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn
from opgraph.driver.comparison import first_difference
from opgraph.driver.compiled import Compiled
from tests.command_line import opgraph
from tests.onnx.running import runner

X = np.float32([[0, 2, -1], [3, 0, 2]])


def program(x, total):
    """Three sizes, one of which depends on another, and a write that earlier nodes must not see."""
    positive = x[x > 0]
    before = total * 2
    total += aclnn.reduce_sum(positive * positive, [0])
    values, _, counts = aclnn.unique2(positive, True, False, True)
    where = aclnn.nonzero_v2(x)
    return values * counts.astype("float32") + before, where[::-1], np.ones_like(positive), x, x


def expected(x, total):
    values, counts = np.unique(x[x > 0], return_counts=True)
    results = values * counts + total * 2, np.argwhere(x).T[::-1], np.ones((x > 0).sum()), x, x
    return *results, total + (x[x > 0] ** 2).sum()


def check(run, shapes=((2, 3), (5, 3), (0, 3))):
    chance = np.random.default_rng(0)
    for shape in shapes:
        for highest in 4, 1:
            x, total = np.float32(chance.integers(-1, highest, shape)), np.ones(1, np.float32)
            wanted = expected(x, total)
            got = run(x, total)
            for pair in zip((*got, total)[:6], wanted, strict=True):
                np.testing.assert_array_equal(*pair)


@pytest.fixture(scope="module")
def graph():
    return og.trace(program, "float32[N,3]", "float32[1]")


@pytest.mark.parametrize("backend", ["numpy", "cpu", "onnx"])
def test_a_compiled_program(graph, backend):
    check(og.compile(graph, backend))


def test_jit():
    check(og.jit(program), [(2, 3)] * 2)


@pytest.mark.parametrize("functions", [False, True])
def test_one_exported_model(graph, functions):
    check(runner(graph, 18, functions=functions))


def test_the_text_form(graph):
    for level in graph, og.optimize(graph):
        assert str(og.parse(str(level))) == str(level)
        check(pickle.loads(pickle.dumps(og.compile(level, "numpy", optimize=False))))


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ("(dim('N'), n, None)", "expected a new name"),
        ("(dim('k'), x, None)", "expected a 0-d int64"),
        ("(dim('k'), v1, None)", "used before"),
    ],
)
def test_bad_sizes_in_a_file(sizes, reason):
    lines = "version = 2", "x = Input('int64[N]')", "n = Input('int64[]')"
    lines += "v1 = DimSize(size=dim('k'))", f"Output(v1, sizes=[{sizes}])"
    with pytest.raises(og.OpgraphError, match=reason):
        og.parse("\n".join(lines))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_size_that_does_not_fit_is_refused_before_any_write(backend):
    def largest(x, steps):
        steps += 1
        return aclnn.max(x[x > 0])

    compiled, steps = og.compile(og.trace(largest, X, "int32[1]"), backend), np.int32([0])
    assert compiled(X, steps) == 3
    with pytest.raises(og.AclnnError, match="count0 >= 1"):
        compiled(-abs(X), steps)
    assert steps == 1


def test_the_two_phases():
    out = np.full((6, 2), -1)
    for _ in range(3):
        size, executor = aclnn.aclnnNonzeroGetWorkspaceSize(X, out)
        aclnn.aclnnNonzero(np.empty(size, np.uint8), size, executor)
        assert executor.view_shapes == ((4, 2),)
        assert out.tolist() == [*np.argwhere(X).tolist(), [0, 0], [0, 0]]
    with pytest.raises(og.OpgraphError, match="holds any result"):
        aclnn.nonzero(X, out=out[:4])


def test_launches_state_their_assumption(graph):
    for level in graph, og.optimize(graph):
        assert "N = 2, count0 = 6, count1 = 6, count2 = 6" in str(og.launches(level, {"N": 2}))
    assert "count0 = 3, count1 = 3" in str(og.launches(graph, {"count0": 3}))
    assert not og.launches(og.lower("nonzero", "float32[0,3]")).kernels


def test_masks_as_indices():
    x = np.arange(24.0).reshape(2, 3, 4)
    skip, rows = np.empty(0, np.int64), np.array([True, False, True])
    assert np.array_equal(aclnn.index(x, [X > 0]), x[X > 0])
    assert np.array_equal(aclnn.index(x, [skip, rows, np.array([3, 0])]), x[:, rows, [3, 0]])
    with pytest.raises(og.AclnnError, match=r"mask of shape \[3\]; expected \[2\]"):
        aclnn.index(x, [rows])


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    ("api", "inputs"),
    [
        ("bincount", ([-1, 2],)),
        ("bincount", ([-1],)),
        ("bincount", ([-3, -2],)),
        ("bincount", ([2**50],)),
        ("repeat_interleave_tensor", ([2, -1, 2],)),
        ("repeat_interleave_tensor", ([1, -1],)),
        ("repeat_interleave_tensor", ([2, 1], 2)),
        ("repeat_interleave_tensor", ([2, 1], 4)),
    ],
)
def test_counts_that_make_no_sense(api, inputs, backend):
    with pytest.raises(og.OpgraphError):
        og.call(api, np.array(inputs[0]), *inputs[1:], backend=backend)


def test_verify(graph):
    assert og.verify(graph, og.optimize(graph), sizes={"N": 40}) is None
    above, from_zero = (og.trace(f, X) for f in (lambda x: x[x > 0], lambda x: x[x >= 0]))
    assert og.verify(above, from_zero).output == "result 0's shape"


def test_back_ends_are_compared_call_by_call():
    total = np.ones(1, np.float32)
    assert first_difference(og.trace(program, X, total), [X, total], "onnx") is None


def test_the_command_verifies_an_export(tmp_path):
    result = opgraph(f"export aclnnUnique int32[N,3] -o {tmp_path / 'unique.onnx'} --verify")
    assert (result.code, result.out.count("difference from numpy: 0")) == (0, 2)


def test_repeated_calls_skip_the_checks_and_follow_the_data(monkeypatch):
    def select(x, out):
        return {"out": aclnn.masked_select(x, x > 0, out=out), "sorted": aclnn.sort(x)[0]}

    chance, function = np.random.default_rng(0), og.jit(select)
    for repeat in range(12):
        if repeat == 6:
            monkeypatch.delattr(Compiled, "run")
        x, out = chance.integers(-1, repeat % 3 + 1, 300), np.zeros(300, np.int64)
        found, expected = function(x, out), x[x > 0]
        assert out[: len(expected)].tolist() == expected.tolist() == found["out"].tolist()
        assert found["sorted"].tolist() == sorted(x)


def test_a_repeated_call_is_refused_in_the_same_words():
    function = og.compile(og.trace(lambda x: x[x > 0][1], "float64[3]"))
    with pytest.raises(og.AclnnError) as first:
        function(np.float64([1, 0, 0]))
    for _ in range(5):
        assert function(np.float64([1, 0, 3])) == 3
    with pytest.raises(og.AclnnError) as later:
        function(np.float64([1, 0, 0]))
    assert str(later.value) == str(first.value)
