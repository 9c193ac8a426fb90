import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn, l0
from opgraph.ir import dtypes as dt
from opgraph.ir.dtypes import bfloat16, float16, float32, float64, int8, int16, int32, uint8
from opgraph.l0.core import views
from tests.arrays import assert_same_bits
from tests.passes.graphs import build, ops, optimized, traced

HALVES = ("float16[8,8]", "float16[8,8]")


def after_casts(function, *specs):
    return ops(optimized(build(function, *specs), "casts"))


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (float16, float32),
        (bfloat16, float32),
        (float16, float64),
        (bfloat16, float64),
        (float32, float64),
    ],
)
@pytest.mark.parametrize("name", ["Add", "Sub", "Mul", "RealDiv", "Sqrt", "Mod", "Rint"])
def test_widen_operate_narrow_becomes_one_operation(name, narrow, wide):
    arity = 1 if name in ("Sqrt", "Rint") else 2

    def function(x, y):
        return getattr(l0, name)(*[x.to(wide), y.to(wide)][:arity]).to(narrow)

    assert after_casts(function, *[f"{narrow}[20000]"] * 2) == [name]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y: (x.to(float32) * 0.5).to(float16), ["Mul"]),
        (lambda x, y: (x.to(float32) * 0.1).to(float16), ["Mul", "Cast float16"]),
        (lambda x, y: l0.Muls(x.to(float32), 0.1).to(float16), ["Muls"]),
        (lambda x, y: (x.to(float32) - y.to(float32)).to(bfloat16), 4),
        (lambda x, y: ((x.to(float32) - y.to(float32)) - x.to(float32)).to(float16), 6),
        (lambda x, y: l0.Exp(x.to(float32)).to(float16), 3),
        (lambda x, y: (x.to(float32) - 0.1).to(float16), 3),
    ],
)
def test_only_one_rounding_moves(function, expected):
    found = after_casts(function, *HALVES)
    assert (len(found) if isinstance(expected, int) else found) == expected


def test_integers_wrap_alike_but_do_not_halve_alike():
    def widened(op):
        return lambda x, y: op(x.to(int32), y.to(int32)).to(int8)

    assert after_casts(widened(l0.Mul), "int8[99]", "int8[99]") == ["Mul"]
    assert len(after_casts(widened(l0.RightShift), "int8[99]", "int8[99]")) == 4


def test_fusion_skips_no_rounding():
    def square(x):
        half = x.astype("float16")
        return (half * half).astype("float32")

    assert_same_bits(og.jit(square, "numpy")(np.float32([300, 47])), np.float32([np.inf, 2208]))


@pytest.mark.parametrize(
    ("left", "right", "wide", "expected"),
    [
        (float16, float16, float32, []),
        (int8, float16, float64, ["Cast float16"]),
        (uint8, int8, int32, ["Cast int16", "Cast int16"]),
        (uint8, int8, int16, ["Cast int16", "Cast int16"]),
        (float16, bfloat16, float64, ["Cast float32", "Cast float32"]),
        (int32, int32, float32, ["Cast float32", "Cast float32"]),
        (dt.bool_, dt.bool_, int8, []),
    ],
)
@pytest.mark.parametrize("compare", [l0.Greater, l0.Equal])
def test_comparisons_run_in_the_narrowest_exact_type(compare, left, right, wide, expected):
    found = after_casts(lambda x, y: compare(x.to(wide), y.to(wide)), f"{left}[64]", f"{right}[64]")
    assert found == [*expected, compare.name]


@pytest.mark.parametrize(
    ("source", "number", "narrows"),
    [
        (float16, 0.5, True),
        (float16, 0.1, False),
        (int8, 100, True),
        (int8, 300, False),
        (int8, 0.5, False),
    ],
)
def test_a_threshold_must_fit_the_narrow_type(source, number, narrows):
    found = after_casts(lambda x: x.to(float32) < number, f"{source}[64]")
    assert found == ["Cast float32"] * (not narrows) + ["Less"]


@pytest.mark.parametrize("source", dt.in_order(dt.QUANTIZED), ids=str)
def test_no_work_moves_into_a_type_that_only_casts_take(source):
    wide = int32 if source.is_integer else float32

    def function(x, y, z):
        highest = l0.ReduceMax(z.to(wide), axes=(0,), keepdims=False)
        return x.to(wide) > y.to(wide), l0.Equal(x.to(wide), 0), highest

    graph = optimized(build(function, *[f"{source}[64]"] * 3))
    assert all(x.op is l0.Cast for x in graph.nodes if source in [y.dtype for y in x.operands])


def test_casts_cancel_across_views():
    def function(x, y):
        turned = l0.Reshape(views.permute(x.to(float32), (1, 0)), shape=(64,))
        return turned.to(float16)

    assert after_casts(function, *HALVES) == ["View", "Reshape"]


def test_a_cast_goes_where_there_are_fewer_elements():
    assert after_casts(lambda x: views.narrow(x.to(int8), 0, 1, 2), "float32[8]") == [
        "View",
        "Cast int8",
    ]
    spread = after_casts(lambda x: l0.BroadcastTo(x, shape=(4, 8)).to(int8), "float32[8]")
    assert spread == ["Cast int8", "BroadcastTo"]


@pytest.mark.parametrize(
    "choose",
    [
        l0.Maximum,
        l0.Minimum,
        lambda x, y: l0.ClipByValueV2(x, y, 6),
        lambda x, y: l0.Concat(x, y, axis=0),
        lambda x, y: l0.ReduceMax(x, axes=(1,), keepdims=False),
    ],
)
def test_casts_move_through_choices(choose):
    (name,) = ops(build(choose, *HALVES))
    assert after_casts(lambda x, y: choose(x.to(float32), y.to(float32)), *HALVES) == [
        name,
        "Cast float32",
    ]
    assert after_casts(lambda x, y: choose(x.to(float32), y.to(float32)).to(float16), *HALVES) == [
        name
    ]


def test_a_cast_moves_up_through_a_select_to_cancel():
    def function(mask, x, y):
        return l0.SelectV2(mask, x.to(float32), y).to(float16)

    found = after_casts(function, "bool[64]", "float16[64]", "float32[64]")
    assert found == ["Cast float16", "SelectV2"]


def test_a_wrapping_cast_does_not_move_through_maximum():
    found = after_casts(lambda x, y: l0.Maximum(x.to(int32), y).to(int8), "int8[64]", "int32[64]")
    assert found == ["Cast int32", "Maximum", "Cast int8"]


def test_minus_zero_is_no_integer():
    found = after_casts(lambda m, x: l0.SelectV2(m, x.to(float32), -0.0), "bool[64]", "int8[64]")
    assert found == ["Cast float32", "SelectV2"]


def test_a_mixed_kernel_needs_no_cast():
    assert after_casts(lambda x, y: x.to(float32) * y, "float16[64]", "float32[64]") == ["Mul"]


def witnesses(function, *specs):
    declined = og.optimize(traced(function, *specs)).account.declined
    return [item.witness for item in declined if item.node.op is l0.Cast and item.rule == "keep"]


def test_the_witness_of_a_narrowing_cast_changes_in_it():
    (witness,) = witnesses(lambda x: x.astype("float16"), "float32[4]")
    assert witness.dropped == witness.value != witness.kept == float(np.float16(witness.value))


def test_the_witness_of_a_widening_cast_changes_its_reader():
    (witness,) = witnesses(lambda x, y: x > y, "float16[4]", "float32[4]")
    x, y = witness.inputs
    with np.errstate(over="ignore"):
        assert witness.kept == (x > y) != (np.float16(x) > np.float16(y)) == witness.dropped


def test_the_witness_of_a_cast_before_a_sum():
    (witness,) = witnesses(lambda x: aclnn.reduce_sum(x, [0], False, "float32"), "float16[100]")
    total = np.float32(witness.value) * 3
    assert witness.kept == total != witness.dropped == np.float16(total)


def test_no_witness_is_claimed_where_a_later_cast_hides_the_difference():
    graph = og.optimize(
        traced(lambda x: aclnn.exp(x.astype("float32")).astype("float16"), "float16[4]")
    )
    widening = graph.account.declined[0]
    assert widening.witness is None and "may round Exp differently" in widening.reason


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (1e-12, 6, ["Cast float32", "ClipByValueV2", "Cast float16"]),
        (-6, -1e-12, ["Cast float32", "ClipByValueV2", "Cast float16"]),
        (0.1, 6, ["ClipByValueV2"]),
    ],
)
def test_a_clip_stays_wide_where_a_bound_would_round_to_zero(low, high, expected):
    def clipped(x):
        return l0.ClipByValueV2(x.to(float32), low, high).to(float16)

    assert after_casts(clipped, "float16[8]") == expected


def test_a_clip_stays_wide_where_an_element_would_round_to_zero():
    def clipped(x, low, high):
        return l0.ClipByValueV2(x, low.to(float32), high.to(float32)).to(float16)

    graph = optimized(build(clipped, "float32[1]", "float16[1]", "float16[1]"))
    run = og.compile(graph, backend="numpy")
    result = run(np.float32([-1e-12]), np.float16([0]), np.float16([6]))
    assert_same_bits(result, np.float16([0]))
