"""Single calls. Each is made several times, since repeats take the native entry."""

import inspect
import sys
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import opgraph as og
from opgraph import aclnn
from opgraph.driver import eager
from tests.arrays import Maker, assert_same_bits

REPEATS = range(5)
make = Maker()


@pytest.fixture
def checked_calls(monkeypatch):
    """Collects the calls that did not take the native entry."""
    calls, real = [], eager.Invocation
    monkeypatch.setattr(eager, "Invocation", lambda *args: calls.append(args) or real(*args))
    return calls


def test_repeats_run_natively_on_new_arrays(checked_calls):
    for _ in range(20):
        x, y = make(3, 5), make(5)
        assert_same_bits(aclnn.sub(x, y, alpha=np.float32(2)), x - 2 * y)
    assert len(checked_calls) <= 3


def test_a_repeat_with_one_difference_is_not_mistaken_for_the_last():
    x = make(4, 4)
    zero = np.zeros((4, 4), np.float32)
    for _ in REPEATS:
        for given_x in x, x.T, x[:2], x.view(np.int32), x.astype(">f4"), x[::-1], x.reshape(2, 8):
            assert np.array_equal(aclnn.neg(given_x), -given_x)
        for number in 0.0, -0.0, 1, True, 2, np.float32(2), np.float32(3), np.int8(-3):
            assert_same_bits(aclnn.muls(zero, number), zero * np.float32(number))
        for dtype in "int8", "int16", np.float64, np.dtype("int32"), torch.int64:
            assert aclnn.cast(x, dtype).dtype == og.TensorSpec((), dtype).dtype.numpy


@given(st.integers(0, 8), st.integers(0, 8), st.sampled_from([1, 2, -1]), st.booleans())
def test_overlapping_arguments_read_old_values(start, other_start, step, in_place):
    for _ in range(3):
        storage = np.arange(20, dtype=np.float32)
        out, other = storage[start : start + 6], storage[other_start:][::step][:6]
        expected = storage.copy()
        expected[start : start + 6] = out - other
        result = aclnn.inplace_sub(out, other) if in_place else aclnn.sub(out, other, out=out)
        assert result is out
        assert_same_bits(storage, expected)


def test_a_refused_call_writes_nothing():
    x, out = make(4), np.full(4, 7, np.float32)
    for _ in REPEATS:
        aclnn.neg(x, out=out.copy())
    read_only = out.view()
    read_only.flags.writeable = False
    for bad, cause in [
        (read_only, "out is read-only"),
        (as_strided(out, (4,), (0,)), "out overlaps itself"),
        (out[:3], r"out has shape \[3\]; expected \[4\]"),
        ([0.0] * 4, "out has type list"),
    ]:
        with pytest.raises(og.AclnnError, match=f"aclnnNeg: {cause}"):
            aclnn.neg(x, out=bad)
    with pytest.raises(og.AclnnError, match="overlaps maxOut"):
        aclnn.aminmax_dim(make(2, 4), 0, out=(out, out[::-1]))
    assert out.tolist() == [7] * 4


def test_new_shapes_share_one_compiled_graph(monkeypatch):
    compiled, real = [], eager.Compiled.__init__
    monkeypatch.setattr(eager.Compiled, "__init__", lambda *a: compiled.append(a) or real(*a))
    for rows in range(2, 30):
        x = make(rows, rows + 31, 1, dtype="int32")
        assert_same_bits(aclnn.amax(x, [1]), x.max(1))
    assert len(compiled) <= 2


def test_checks_that_depend_on_a_size_still_run_for_new_shapes():
    for size in 9, 8, 7, 6:
        assert aclnn.glu(make(2 * size)).shape == (size,)
        assert aclnn.var(make(size), [0]).shape == ()
    with pytest.raises(og.AclnnError):
        aclnn.glu(make(7))


def test_torch_tensors_are_shared_not_copied():
    for _ in REPEATS:
        for dtype in torch.float32, torch.bfloat16:
            x = torch.arange(6.0).reshape(2, 3).to(dtype)
            column = x[:, 1]
            assert aclnn.inplace_muls(column, 2) is column
            assert x.tolist() == [[0, 2, 2], [3, 8, 5]]
        conjugate = torch.tensor([1 + 2j]).conj()
        assert aclnn.neg(conjugate).tolist() == [-1 + 2j]
    with pytest.raises(og.AclnnError, match="selfRef is read-only"):
        aclnn.inplace_neg(torch.ones(2, requires_grad=True))
    with pytest.raises(og.AclnnError, match="self cannot be read as a CPU array"):
        aclnn.neg(torch.ones(2, device="meta"))


def test_unaligned_and_byte_swapped_tensors_are_read_and_written():
    for _ in REPEATS:
        unaligned = np.zeros(17, np.uint8)[1:].view(np.float32)
        field = np.zeros(4, [("flag", "u1"), ("value", "f4")])["value"]
        for target in unaligned, field, np.zeros(4, ">f4"):
            target[...] = [1, 2, 3, 4]
            assert aclnn.inplace_cumprod(target, 0) is target
            assert target.tolist() == [1, 2, 6, 24]


def test_aligned_and_unaligned_arguments_take_turns():
    shifted = [np.zeros(4 * 300 + 3, np.uint8)[n:][:1200].view(np.float32) for n in range(4)]
    for turn, x in enumerate(shifted * 4):
        x[...] = np.arange(300) - turn
        np.testing.assert_array_equal(aclnn.abs(x), abs(x))
        np.testing.assert_array_equal(aclnn.sort(x, descending=True)[0], x[::-1])
        np.testing.assert_array_equal(aclnn.inplace_neg(x), turn - np.arange(300))


def test_the_native_entry_keeps_no_reference():
    x, out = make(4), make(4)
    for _ in REPEATS:
        aclnn.abs(x, out=out), aclnn.aminmax_all(x)
    counts = sys.getrefcount(x), sys.getrefcount(out)
    for _ in range(100):
        aclnn.abs(x, out=out)
        result = weakref.ref(aclnn.aminmax_all(x)[0])
        assert result() is None
    assert (sys.getrefcount(x), sys.getrefcount(out)) == counts


def test_large_results_never_share_memory_with_live_ones():
    x = make(300_000)
    views = []
    for factor in range(40):
        result = aclnn.muls(x, factor % 2 + 1)
        assert result.flags.owndata
        views.append(result[:: 1 + factor] if factor % 3 == 0 else None)
    for factor, view in enumerate(views):
        assert view is None or np.array_equal(view, (x * (factor % 2 + 1))[:: 1 + factor])
    result.resize(10, refcheck=False)
    assert_same_bits(result, 2 * x[:10])


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_an_impossible_allocation_is_an_error(backend):
    huge = np.broadcast_to(np.float32(1), (2**25, 2**25))
    with pytest.raises(MemoryError, match="the call needs"):
        aclnn.neg(huge, backend=backend)


@pytest.mark.parametrize(
    "name", ["aclnnGtTensor", "gt_tensor", "GTTENSOR", " aclnnGtTensorGetWorkspaceSize "]
)
def test_spellings_of_an_api(name):
    assert og.call(name, np.ones(1), np.zeros(1)).tolist() == [True]


def test_an_unknown_api_is_not_cann_s_refusal():
    with pytest.raises(og.OpgraphError, match=r"not modelled.*did you mean aclnnCumprod") as caught:
        og.check("aclnnCumprd")
    assert not isinstance(caught.value, og.AclnnError)
    assert not hasattr(aclnn, "cumprd")


def test_a_wrong_argument_count_shows_the_signature():
    with pytest.raises(TypeError, match=r"aclnnGtTensor\(aclTensor self.*needs other"):
        aclnn.gt_tensor(make(2))
    assert list(inspect.signature(aclnn.l1_loss).parameters)[:4] == [
        *("self", "target", "reduction", "out")
    ]


ODD_ARGUMENTS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.just(...)
    | st.sampled_from([make(2), make(), make(2, 2), np.array(["a"]), np.array([None]), b"x", 1j]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=1), inner),
    max_leaves=3,
)


@pytest.mark.parametrize("api", ["cumprod", "reduce_sum", "cast", "l1_loss", "clamp"])
@given(args=st.lists(ODD_ARGUMENTS, max_size=3))
def test_any_arguments_give_a_result_or_a_clear_error(api, args):
    try:
        assert isinstance(og.call(api, make(2), *args), np.ndarray)
    except og.OpgraphError as error:
        assert str(error).startswith("aclnn")
