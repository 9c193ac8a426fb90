import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import opgraph as og
from opgraph.ir import dims
from opgraph.ir.errors import NeedsFixedSize

EXPRESSIONS = st.recursive(
    st.sampled_from(["N", "M", "1", "2", "7"]),
    lambda inner: st.builds("({}{}{})".format, inner, st.sampled_from("+-*"), inner),
    max_leaves=6,
)


@given(EXPRESSIONS, st.integers(0, 9), st.integers(0, 9))
def test_dimensions_evaluate_as_python_does(text, n, m):
    dim, sizes = dims.as_dim(text), {"N": n, "M": m}
    assert dims.substitute(dim, sizes) == eval(text, sizes.copy())
    assert dims.as_dim(str(dim)) == dim


@given(EXPRESSIONS, EXPRESSIONS)
def test_a_product_divides_by_its_factor(left, right):
    a, b = dims.as_dim(left), dims.as_dim(right)
    assert dims.divide_exactly(a * b, b) == (None if b == 0 else a)


def test_a_named_dimension_is_never_taken_for_a_number():
    for attempt in (lambda n: n > 1), range, (lambda n: n / 2), float:
        with pytest.raises(NeedsFixedSize, match="dimension N"):
            attempt(dims.named("N"))


def test_spec_text():
    spec = og.spec(" FP16 [ N , 3 ] { strides = [6, 2], offset = 1, storage = 6*N } ")
    assert spec == og.TensorSpec(("N", 3), "float16", (6, 2), 1, "6*N")
    assert og.spec(str(spec)) == spec
    assert og.spec("int8[]").shape == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("float16", "expected a form"),
        ("float17[2]", "unknown dtype"),
        ("float16[-2]", "negative"),
        ("float16[2.5]", "not a dimension"),
        ("float16[2]{strides=[1,1]}", "differ in length"),
        ("float16[2]{colour=1}", "expected a form"),
        ("float16[2]{offset=1,Offset=2}", "given twice"),
        ("float16[50,000]", "50,000 without a thousands separator"),
        ("float16[8,4,096]", "4,096 without a thousands separator"),
        (f"float16[{'1,' * 26}]", "rank 26"),
        (f"float16[{2**40},{2**40}]", "impossible"),
        (f"float16[{'(' * 900}1{')' * 900}]", "expected a form"),
        (f"float16[{'1+' * 9000}1]", "limit"),
    ],
    ids=lambda given: given[:24],
)
def test_bad_specs_give_their_cause(text, cause):
    with pytest.raises(og.OpgraphError, match=cause):
        og.spec(text)


@given(st.text("float16[]{}(),=*+-N 23strideofg\0.", max_size=30))
def test_any_text_is_a_spec_or_a_clear_error(tail):
    try:
        spec = og.spec(f"float16[{tail}")
    except og.OpgraphError as error:
        assert "bad spec" in str(error)
    else:
        assert og.spec(str(spec)) == spec


def test_the_storage_of_an_array_is_its_root():
    expected = og.TensorSpec((3, 3), "float32", (2, 6), 7, 24)
    assert og.spec(np.zeros((4, 6), np.float32)[1:, 1::2].T) == expected
    assert og.spec(torch.zeros(4, 6)[1:, 1::2].T) == expected
    assert og.spec(np.broadcast_to(np.zeros(6, np.int8), (4, 6))).storage == 6
