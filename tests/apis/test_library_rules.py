"""Each rule in docs/refusals.md holds for every API that it names, and stops where CANN's does."""

from fnmatch import fnmatch

import numpy as np
import pytest

import opgraph as og
from opgraph.driver.inspection import lower_arguments
from opgraph.lowering.errors import Meaningless
from opgraph.lowering.library_rules import LIBRARY_RULES, ExtraCheck
from opgraph.lowering.registry import all_apis, find_api
from tests.apis import gradient_calls, resample_calls

IMAGE, POOLED, NONE = "f32[1,1,5,5]", "f32[1,1,3,3]", "f32[0,3]"
HEADS = "f32[1,1,1,8]"
DILATED = [2], [1], [0], [2], False
UNIT = [1], [0, 0], [1, 1]  # a stride with one value, a padding and a dilation

# Phase 1's arguments, outputs included.
NZ = "{format=FRACTAL_NZ}"
WIDE_HEADS = "f16[1,1,1,898]"
CALLS = [
    ("MatmulWeightNz", "f16[2,3]", "f16[3,2]", "f16[2,2]", 0),
    ("MatmulWeightNz", "f16[2,3]", f"f16[3,1]{NZ}", "f16[2,1]", 0),
    ("BatchMatMulWeightNz", "f16[1,2,3]", "f16[1,3,2]", "f16[1,2,2]", 0),
    ("AddmmWeightNz", "f16[2]", "f16[2,3]", "f16[3,2]", 1, 1, "f16[2,2]", 0),
    ("QuantMatmulWeightNz", "i8[2,2]", "i8[2,2]", None, "f32[2]", *[None] * 5, 0, 0, 0, "i32[2,2]"),
    (
        "GroupedMatmulWeightNz",
        ["f16[2,3]"],
        ["f16[3,2]"],
        *[None] * 10,
        0,
        -1,
        0,
        0,
        None,
        0,
        ["f16[2,2]"],
        None,
        None,
    ),
    ("NpuFormatCast", "f16[2,3]{strides=[1,2]}", f"f16[2,3]{NZ}"),
    ("Cast", "f32[2]", "float8_e5m2", "float8_e5m2[2]"),
    ("Cast", "int4[2]", "int8", "int8[2]"),
    ("Addmm", "f32[1]", NONE, "f32[3,2]", 1, 1, "f32[0,5]", 0),
    ("Addr", "f32[1]", "f32[0]", "f32[2]", 1, 1, "f32[5]"),
    *[(name, NONE, [1], False, "bool[5]") for name in ("All", "Any")],
    ("Aminmax", "f32[0,3,2]", [1, 2], False, "f32[0]", "f32[0]"),
    *[(name, NONE, 1, False, "int64[5]") for name in ("ArgMax", "ArgMin")],
    ("ApplyRotaryPosEmb", *[HEADS] * 4, 1),
    ("ApplyRotaryPosEmbV2", *[HEADS] * 4, 2, "half"),
    ("Argsort", "bf16[4,1]", 1, False, "int64[4,1]"),
    ("AvgPool2d", "f32[1,1,4,4]", [2, 2], [2, 2], [0, 0], False, True, 0, 1, "f32[1,1,2,2]"),
    *[(f"Bitwise{kind}Scalar", "uint16[2]", 1, "uint16[2]") for kind in ("And", "Or")],
    ("Cdist", NONE, "f32[2,3]", 2.0, 2, "f32[5,5]"),
    ("CdistBackward", *["f32[1,1,1,1,1,1,1,1]"] * 4, 2.0, "f32[1,1,1,1,1,1,1,1]"),
    ("TriangularSolve", "f64[2,2]", "f64[2,2]", True, False, True, "f64[2,2]", None),
    ("BernoulliTensor", "f32[2]", "f32[3]", 7, 0, "f32[2]"),
    ("DropoutDoMask", "f32[2]", "u8[0]", 0.5, "f32[2]"),
    ("Complex", "f16[2]", "f16[2]", "complex64[2]"),
    ("Complex", "int8[0]", "f32[2]", "f32[5]"),
    ("ConstantPadNd", "f32[4,4]", [-2, -2, 1, 1], 0, "f32[6,0]"),
    ("ConvDepthwise2d", IMAGE, POOLED, [3, 3], None, *UNIT, POOLED, 0),
    ("Convolution", IMAGE, POOLED, None, *UNIT, False, [0, 0], 1, POOLED, 0),
    ("Cumprod", "complex64[2]", 0, None, "complex64[2]"),
    ("Einsum", ["f32[1,1,1,0]", "f32[1,1,1,2,0]"], "abcd,abced->abce", "f32[1,1,1,2]"),
    ("ForeachAbs", ["f32[1]"] * 257, ["f32[1]"] * 257),
    ("ForeachMulScalarV2", ["f32[2]"], 2, ["f32[2]"]),
    ("ForeachNonFiniteCheckAndUnscale", [NONE], "f32[1]", "f32[1]"),
    ("GeluBackwardV2", "f32[2]", "f32[2]", "none", "f16[2]"),
    ("Gemm", NONE, "f32[3,2]", "f32[1]", 1.0, 1.0, 0, 0, "f32[0,5]", 0),
    *[(f"Global{kind}Pool", "f32[1,2,3]", "f32[1,2,1]") for kind in ("Average", "Max")],
    ("Index", "f32[4,3]", ["int64[2]"], "f32[2,0]"),
    ("IndexFill", NONE, 7, "int64[0]", 1, "f32[5]"),
    ("IndexFillTensor", NONE, 7, [0], 1, "f32[5]"),
    ("IndexPutImpl", "f32[4,3]", ["int64[2]"], "f32[5]", False, False),
    ("IndexPutImpl", "f32[4,3]", ["bool[4]", "int64[2]"], "f32[2]", False, False),
    ("InplacePut", "bf16[4]", "int64[2]", "bf16[2]", True),
    ("MaxUnpool2d", "f32[0,1,1]", "int64[0,1,1]", [2, 2], "f32[5]"),
    ("MaxUnpool2d", "f32[1,2,2]", "int64[1,2,2]", [1, 2], "f32[1,1,2]"),
    ("MaxUnpool3d", "f32[1,1,2,2]", "int64[1,1,2,2]", *[[1, 1, 1]] * 3, "f32[1,1,1,1]"),
    (
        "MaxUnpool3d",
        "f32[2,1,1,1]",
        "int64[2,1,1,1]",
        *[[1, 1, 1]] * 3,
        "f32[2,1,1,1]{strides=[2,1,1,1]}",
    ),
    ("ScatterNdUpdate", "f32[4,3]", "int64[2,1]", "f32[5]"),
    ("ScatterReduce", "f32[4]", 0, "int64[2]", "f32[2]", 3, True, "f32[4]"),
    ("InplaceFillScalar", "uint32[2]", 1),
    ("InplaceFillTensor", "uint32[2]", "uint32[]"),
    ("IsClose", NONE, NONE, 0.0, 0.0, False, NONE),
    *[(f"Is{sign}Inf", "f64[2]", "bool[2]") for sign in ("Neg", "Pos")],
    ("L1Loss", "f32[2]", "f32[2]", 1, "f32[1]"),
    ("LeftShifts", "uint32[2]", 1, "uint32[2]"),
    ("LeTensor", "f32[2]", "complex64[0]", "bool[5]"),
    ("Log10", "f32[2]", "f16[2]"),
    ("LogSigmoidBackward", "f32[2]", "f32[2]", None, "f32[2]"),
    ("Matmul", "f32[1,1,1,1,1,2,2]", "f32[2,2]", "f32[1,1,1,1,1,2,2]", 0),
    ("Matmul", "f32[2,0]", NONE, "f32[5]", 0),
    *[(name, NONE, 1, False, "f32[5]", "int64[5]") for name in ("MaxDim", "MinDim")],
    ("MaxPool", IMAGE, [2], [1], 0, [0], [2], 0, POOLED),
    ("MaxPool2dWithIndices", IMAGE, *DILATED, POOLED, "int32[1,1,3,3]"),
    ("MaxPool2dWithMask", IMAGE, *DILATED, POOLED, "int8[1,1,4,64]"),
    ("MaxPool3dWithArgmax", "f32[1,3,3,3]", *DILATED, "f32[1,1,1,1]", "int32[1,1,1,1]"),
    *[
        call
        for dtype, out in [("f32", "f32[5]"), ("complex64", "complex64[]")]
        for call in [
            ("Mean", f"{dtype}[0]", [0], False, dtype, out),
            ("MeanV2", f"{dtype}[0]", [0], False, False, out),
            ("Prod", f"{dtype}[0]", dtype, out),
            ("ProdDim", f"{dtype}[0]", 0, False, dtype, out),
            ("ReduceSum", f"{dtype}[0]", [0], False, dtype, out),
        ]
    ],
    ("MeanV2", "f32[2]", [0], False, False, "f16[]"),
    ("Kthvalue", NONE, 1, 1, False, "f32[5]", "int64[5]"),
    *[
        call
        for name in ("Median", "NanMedian")
        for call in [
            (name, "bf16[1]", "bf16[]"),
            (name, NONE, "f32[5]"),
            (f"{name}Dim", "bf16[1]", 0, False, "bf16[]", "int64[]"),
            (f"{name}Dim", NONE, 1, False, "f32[5]", "int64[5]"),
        ]
    ],
    ("RepeatInterleave", NONE, "int64[1]", 0, "f32[5]"),
    ("RepeatInterleaveTensor", "int64[0]", 0, "int64[5]"),
    ("RepeatInterleaveWithDim", "f32[2]", "int64[2]", 0, 0, "f32[5]"),
    ("ReduceNansum", NONE, [0], False, "f32", "f32[5]"),
    ("ReduceNansum", "f32[2]", [0], False, "int32", "int32[]"),
    ("RmsNorm", "f32[2,0]", "f32[0]", 1e-6, "f32[2,0]", "f32[2,1]"),
    ("RotaryPositionEmbedding", *[HEADS] * 3, 2, HEADS),
    ("RotaryPositionEmbedding", *[WIDE_HEADS] * 3, 0, WIDE_HEADS),
    ("RotaryPositionEmbeddingGrad", *[WIDE_HEADS] * 4, 0, *[WIDE_HEADS] * 3),
    ("RotaryPositionEmbeddingV2", *[WIDE_HEADS] * 3, 0, None, WIDE_HEADS),
    ("RotaryPositionEmbeddingGrad", *[HEADS] * 4, 3, *[HEADS] * 3),
    ("RotaryPositionEmbeddingV2", *[HEADS] * 3, 2, None, HEADS),
    ("Softmax", "int8[0]", 7, "f32[5]"),
    *[(f"{log}SoftmaxBackward", "f32[2]", NONE, 7, "f32[5]") for log in ("", "Log")],
    ("SoftshrinkBackward", "f32[2]", "f32[2]", 0.5, "f16[2]"),
    ("Sort", "f32[4,1]", False, 1, False, "f16[4,1]", "int64[4,1]"),
    ("SplitTensor", NONE, 1, 1, [NONE]),
    ("SplitWithSize", NONE, [3], 1, ["f32[5]"]),
    ("StdMeanCorrection", NONE, None, 1, False, "f32[5]", "f32[5]"),
    ("StdMeanCorrection", "f32[2]", [0], 1, False, "f16[]", "f32[]"),
    ("ThnnFusedLstmCellBackward", *[NONE] * 4, "f32[0,12]", True, "f32[0,12]", NONE, "f32[12]"),
    ("Topk", "f32[4]", 2, 0, True, True, "f32[5]", "int64[0]"),
    ("Triu", "f32[0]", 0, "f32[0]"),
    ("VarMean", "bf16[2]", [0], 1, False, "bf16[]", "bf16[]"),
    ("SplitTensor", NONE, 2, 0, [NONE]),
    ("XLogYScalarSelf", 2.0, "f64[3]", "f32[3]"),
]
# Near a rule, but checked by the library.
REFUSED = [
    ("Addmm", "f32[1]", NONE, "f32[3,2]", 1, 1, "f32[5,5]", 0),
    ("Baddbmm", "f32[1,0,2]", "f32[1,0,3]", "f32[1,3,2]", 1, 1, "f32[1,0,5]", 0),
    ("BatchMatMul", "f32[1,0,3]", "f32[1,3,2]", "f32[1,0,5]", 0),
    ("IsClose", NONE, NONE, 0.0, 0.0, False, "bool[5]"),
    ("LeScalar", NONE, 1, "bool[5]"),
    ("LogSoftmax", NONE, 0, "f32[5]"),
    ("Mm", NONE, "f32[3,2]", "f32[0,5]", 0),
    ("Mv", NONE, "f32[3]", "f32[5]", 0),
    ("SplitWithSize", NONE, [1, 2], 1, [NONE]),
    ("StdMeanCorrection", NONE, [0], 1, False, "f32[5]", "f32[5]"),
    ("Topk", "f32[0]", 0, 0, True, True, "f16[0]", "int64[0]"),
    ("Tril", "f32[0]", 0, "f32[0]"),
]
# CANN's documents rule these out, but its source has no such check.
ACCEPTED = [
    ("BitwiseOrScalar", "uint16[2]", np.uint16(1), "uint16[2]"),
    ("LeftShifts", "uint32[2]", np.uint32(1), "uint32[2]"),
    ("CircularPad2d", "f32[1,2,2]", [2, 0, 0, 0], "f32[1,2,4]"),
    ("InplaceEqTensor", NONE, "f32[3]"),
    ("InplaceFillScalar", "uint32[2]", np.uint32(1)),
    ("MishBackward", "f32[2,3]", "f32[3]", "f32[2,3]"),
    ("Prod", "complex64[3]", "float32", "f32[]"),
    ("XLogYScalarSelf", 2.0, "f32[3]", "f64[3]"),
]

CALLS += gradient_calls.BREAKING_A_RULE
CALLS += resample_calls.BREAKING_A_RULE
ACCEPTED += resample_calls.WITHIN_THE_RULES


def lower(name, *args):
    return lower_arguments(find_api(name), args)


def rules_and_apis():
    all_apis()
    return [(rule, name) for rule in LIBRARY_RULES for name in rule.apis.split()]


@pytest.mark.parametrize(("rule", "name"), rules_and_apis(), ids=lambda x: getattr(x, "source", x))
def test_rule(rule, name):
    (call,) = [x for x in CALLS if fnmatch(x[0], name) and rule.text in og.check(*x).reason]
    if isinstance(rule, ExtraCheck):
        assert og.check(*call).status == rule.status
        assert lower(*call).writes
    else:
        assert og.check(*call)
        with pytest.raises(Meaningless):
            lower(*call)


@pytest.mark.parametrize("call", REFUSED, ids=lambda call: call[0])
def test_refused(call):
    assert og.check(*call).status == 161002


@pytest.mark.parametrize("call", ACCEPTED, ids=lambda call: call[0])
def test_accepted(call):
    assert og.check(*call).reason == "accepted"


@pytest.mark.parametrize(
    ("name", "status"),
    [*[(f"Bitwise{kind}Scalar", 0) for kind in ("And", "Or", "Xor")], ("LeftShifts", 161002)],
)
def test_the_950_promotes_an_int_with_uint16_except_in_a_shift(name, status):
    assert og.check(name, "uint16[2]", 1, "uint16[2]", chip="950").status == status
