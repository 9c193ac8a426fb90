"""Kernel sequences of the elementwise APIs, worked out from CANN's implementations.

An expected kernel is its op type, then ":dtype" of its first operand where that is the point, and
"*" if it runs on AI CPU.
"""

import math
import random

import numpy as np
import pytest

import opgraph as og
from opgraph.ascend import Core
from opgraph.ir import dtypes as dt
from opgraph.lowering.registry import all_apis
from tests.apis.harness import all_records
from tests.arrays import Maker
from tests.ascend.sequences import launched

F, H, B, D = "f32[4,8]", "f16[4,8]", "bf16[4,8]", "f64[4,8]"
I8, I16, I32, I64, U8, BOOL = (f"{x}[4,8]" for x in ("i8", "i16", "i32", "i64", "u8", "bool"))
C = "complex64[4,8]"
FT, HT, I32T, BOOLT = (f"{x}{{strides=[1,4]}}" for x in (F, H, I32, BOOL))  # transposed
RANK_5 = "f32[2,2,2,4,8]{strides=[128,64,32,1,4]}"
SCATTERED = "f32[1,512]{strides=[12288,24],storage=12288}"


def to(spec):
    return {"out": og.spec(spec)}


def kernels(chip, api, *given):
    keywords = given[-1] if isinstance(given[-1], dict) else {}
    return launched(chip, api, *given[: len(given) - bool(keywords)], **keywords).kernels


ON_910B = [
    (("Abs", U8), "Memcpy"),
    (("Abs", C), "ComplexAbs"),
    (("AngleV2", I32), "AngleV2:i32"),
    (("Asin", B), "Cast Asin:f32 Cast"),
    (("InplaceAsin", H), "Asin"),
    (("Exp2", B), "Cast Pow:f32 Cast"),
    (("Log", I32), "Log:i32*"),
    (("Log2", I64, to(H)), "Log:i64* Cast:f32"),
    (("Log10", H), "Log"),
    (("Log1p", I32, to(H)), "Cast Log1p:f16"),
    (("Rsqrt", I32, to(D)), "Cast* Rsqrt:f64*"),
    (("Sinh", H, to(F)), "Sinh:f16 Cast"),
    (("Sqrt", I64), "Cast* Sqrt:f64* Cast*"),
    (("Sqrt", I32), "Cast Sqrt:f32"),
    (("Sinc", H), "ZerosLike Equal OnesLike SelectV2 Mul Sin RealDiv SelectV2"),
    (("Add", H, F), "Add"),
    (("Add", H, FT, 2), "Transpose Cast Axpy"),
    (("Add", B, B, 2), "Mul Add"),
    (("Add", BOOL, BOOL), "Add:bool"),
    (("Adds", I64, 1, 2), "Mul Add"),
    (("Adds", I32, 0.5, 1, to(F)), "Cast Add:f32"),
    (("Adds", I32, 0.5, 1, to(H)), "Cast* Add:f64* Cast*"),
    (("Adds", BOOL, True, True, to(I32)), "Add:bool Cast Cast Cast"),
    (("AddV3", 1, H), "Cast Add:f32 Cast"),
    (("AddRelu", H, F), "Add Relu"),
    (("AddRelu", H, H, 2), "Cast Cast Axpy Relu Cast"),
    (("AddRelu", I16, I16), "Add* Cast Relu:i32 Cast"),
    (("AddRelu", U8, U8), "Add"),
    (("Sub", H, F), "Cast Sub"),
    (("Sub", B, B, 2), "Cast Cast Axpy:f32 Cast"),
    (("Sub", I32, I32, 2), "Mul Sub"),
    (("Subs", B, 1, 2), "Axpy:bf16"),
    (("Rsub", F, F, 2), "Mul Sub"),
    (("Rsubs", I32, 0.5, 1, to(F)), "Cast* Sub:f64* Cast*"),
    (("Mul", BOOL, BOOL), "Mul:bool"),
    (("Mul", I32, FT), "Transpose Cast Mul"),
    (("Mul", F, H), "Mul"),
    (("InplaceMul", F, H), "Cast Mul"),
    (("Muls", BOOL, 0.5, to(H)), "Cast Mul:f32 Cast"),
    (("Maximum", I32, I32, to(I8)), "Maximum:i32 Cast"),
    (("Div", H, B), "RealDiv"),
    (("Div", I32, I32), "RealDiv:i32"),
    (("Div", I32, I8), "Cast Cast RealDiv:f32"),
    (("Div", BOOL, BOOL), "RealDiv:bool"),
    (("InplaceDiv", H, F), "RealDiv"),
    (("Divs", I32, np.int32(3)), "RealDiv:i32"),
    (("DivMod", H, F, "trunc"), "RealDiv Trunc:f32"),
    (("DivMod", D, D, "none"), "Cast* Cast* RealDiv:f32 Cast*"),
    (("DivMod", I64, I64, "trunc"), "Cast Cast RealDiv:f32 Trunc Cast"),
    (("DivMod", I32, I32, "trunc"), "RealDiv:i32 Trunc:i32"),
    (("DivMod", BOOL, BOOL, "floor"), "Cast Cast FloorDiv:f32 Cast"),
    (("InplaceDivMod", H, F, "floor"), "FloorDiv"),
    (("InplaceDivMod", H, F, "trunc"), "RealDiv Trunc Cast"),
    (("DivMods", H, 0.1, "trunc"), "RealDiv:f16 Trunc"),
    (("DivMods", H, np.float32(0.1), "trunc"), "RealDiv Trunc:f32 Cast"),
    (("DivMods", F, 2.0, "floor"), "Cast* FloorDiv:f64* Cast*"),
    (("FloorDivide", H, F), "Cast FloorDiv"),
    (("FloorDivides", I32, 2), "Cast FloorDiv:i64 Cast"),
    (("FmodScalar", F, 2), "Cast:i64 Mod:f32"),
    (("FmodScalar", F, 2.0), "Cast* Mod:f64* Cast*"),
    (("RemainderTensorTensor", F, "f16[8]"), "Cast BroadcastTo FloorMod"),
    (("RemainderTensorTensor", F, "f32[]"), "BroadcastTo BroadcastTo FloorMod"),
    (("RemainderTensorScalar", I32, 3), "BroadcastTo FloorMod:i32"),
    (("RemainderScalarTensor", 3, H, to(F)), "BroadcastTo Cast FloorMod:f32"),
    (("PowTensorScalar", H, 0.3, to(F)), "Cast Pow:f32"),
    (("PowScalarTensor", 1, F), "Pow"),
    (("PowScalarTensor", 2.0, I32), "Pow:f64* Cast*"),
    (("PowScalarTensor", 2.0, D, to(F)), "Cast* Pow:f32"),
    (("Atan2", I32, FT), "Transpose Cast Atan2"),
    (("LogAddExp", F, F, to(H)), "Cast Cast LogAddExp:f16"),
    (("XLogYScalarOther", H, 2.0), "Cast Xlogy:f32 Cast"),
    (("XLogYScalarSelf", 2, H), "Xlogy:f16"),
    (("Heaviside", F, "f32[1]"), "Heaviside"),
    (("Heaviside", F, "f32[8]"), "BroadcastTo BroadcastTo Heaviside"),
    (("Complex", F, F), "Complex"),
    (("Complex", D, D), "Complex*"),
    (("Polar", F, F), "Sin Cos Mul Mul Complex"),
    (("EqScalar", I32, 0.5), "Cast* Equal:f64*"),
    (("NeScalar", I32, 1), "NotEqual:i32"),
    (("GtScalar", F, 0.1), "Greater:f32"),
    (("GeScalar", H, 0.1), "Cast* GreaterEqual:f64*"),
    (("GeScalar", F, -math.inf), "Cast* GreaterEqual:f64*"),
    (("GeScalar", I32, 1), "Cast GreaterEqual:i64"),
    (("LeScalar", I32, 0.5), "Cast LessEqual:f32"),
    (("LtScalar", I32, 1), "Cast Less:i64"),
    (("LtScalar", I64, np.int32(1)), "Cast:i32 Less:i64"),
    (("GtTensor", BOOL, BOOL), "Cast Cast Greater:i8"),
    (("LtTensor", BOOL, BOOL), "Cast Cast Less:u8"),
    (("LeTensor", BOOL, BOOL), "Cast Cast LessEqual:f32"),
    (("GeTensor", FT, "f16[]"), "Transpose Cast GreaterEqual"),
    (("Equal", B, B), "Cast Cast TensorEqual:f32"),
    (("Equal", "f32[0]", "f32[0]"), "Fill"),
    (("IsInTensorScalar", I32, 0.5, False, True), "Cast* NotEqual:f64*"),
    (("IsInScalarTensor", 1, "i32[9]"), "Equal:i32 ReduceAny"),
    (("IsInScalarTensor", 1, "i32[10]", False, True), "Cast Equal:i64 ReduceAny LogicalNot"),
    (("IsInScalarTensor", math.nan, F), "Fill"),
    (("IsFinite", I32T), "Fill"),
    (("IsPosInf", I32T), "Transpose Fill"),
    (("IsNegInf", H), "IsNegInf"),
    (("Signbit", F), "Less"),
    (("Signbit", U8), "Less"),
    (("Signbit", BOOLT), "Transpose Fill"),
    (("LogicalOr", F, FT), "Transpose Cast Cast LogicalOr"),
    (("LogicalAnd", F, FT), "Cast Transpose Cast LogicalAnd"),
    (("LogicalXor", C, BOOL), "Cast:f32 ReduceAny NotEqual"),
    (("BitwiseAndScalar", I32, 1), "Cast BitwiseAnd:i64 Cast"),
    (("BitwiseOrScalar", I32, 1), "BitwiseOr:i32"),
    (("BitwiseOrScalar", I32, 2**40), "Cast BitwiseOr:i64 Cast"),
    (("BitwiseXorScalar", I8, 1), "Cast BitwiseXor:i32 Cast"),
    (("BitwiseXorTensor", BOOL, BOOL), "NotEqual"),
    (("LeftShift", I32, I32), "LeftShift*"),
    (("LeftShift", I32, "i32[8]"), "BroadcastTo LeftShift*"),
    (("LeftShifts", I32, 1), "Cast BroadcastTo LeftShift:i64* Cast"),
    (("SWhere", BOOL, BOOL, BOOL), "SelectV2"),
    (("SWhere", U8, H, FT), "Transpose Cast:u8* Cast:f16 SelectV2"),
    (("Clamp", F, 0, 1, to(H)), "Cast ClipByValueV2:f16"),
    (("ClampMin", I8, 0), "ClipByValueV2*"),
    (("ClampTensor", H, "f32[8]", None), "Cast ClipByValueV2"),
    (("ClampMaxTensor", I8, "i8[8]"), "BroadcastTo BroadcastTo ClipByValueV2*"),
    (("Addcmul", F, F, "f32[8]"), "AxpyV2"),
    (("Addcmul", "f32[8]", F, F), "Addcmul"),
    (("InplaceAddcmul", F, F, F, 2), "Addcmul"),
]
ON_950 = [
    (("Abs", C), "Abs"),
    (("Asin", B), "Asin"),
    (("Sinc", H), "Sinc"),
    (("Add", FT, FT), "Add"),
    (("Add", HT, FT), "Add"),
    (("Add", FT, F, 2), "Transpose Axpy"),
    (("Add", I64, I64, 2), "AxpyV2"),
    (("Adds", HT, 0.5), "Add:f16"),
    (("Adds", HT, 0.1), "Transpose Cast Add:f32 Cast"),
    (("Sub", B, B, 2), "Axpy:bf16"),
    (("Sub", U8, U8, 2), "Mul Sub"),
    (("Rsubs", I32, 1, 2), "AxpyV2"),
    (("Mul", FT, FT), "Mul"),
    (("Mul", RANK_5, F), "Transpose Mul"),
    (("Mul", SCATTERED, "f32[319,1]"), "Mul"),
    (("Mul", SCATTERED, "f32[320,1]"), "Slice Mul"),
    (("InplaceMul", F, HT), "Transpose Mul"),
    (("Muls", FT, 0.1), "Mul"),
    (("Maximum", H, "f32[]", to(H)), "Cast Maximum:f16"),
    (("Minimum", I32, I32, to(I8)), "Cast Cast Minimum:i8"),
    (("Div", HT, FT), "Transpose Cast RealDiv"),
    (("Divs", FT, 0.1), "RealDiv"),
    (("DivMod", H, "f32[]", "trunc"), "BroadcastTo TruncateDiv:f16"),
    (("DivMod", I16, I16, "floor"), "Cast Cast FloorDiv:i32 Cast"),
    (("DivMods", H, 2.0, "trunc"), "Cast TruncateDiv:f32 Cast"),
    (("FloorDivides", I32, 2), "FloorDiv:i32"),
    (("FmodScalar", F, 2.0), "Cast:f64 Mod:f32"),
    (("RemainderTensorScalar", F, 3), "FloorMod"),
    (("RemainderTensorScalar", D, 3), "BroadcastTo* FloorMod*"),
    (("RemainderScalarTensor", 3, H, to(F)), "FloorMod:f16 Cast"),
    (("PowScalarTensor", 1, F), "Fill"),
    (("Polar", F, F), "Polar"),
    (("GtScalar", HT, 0.1), "Greater:f16"),
    (("GeScalar", HT, 0.1), "Transpose GreaterEqual:f16"),
    (("GeTensor", HT, "f32[]"), "Cast:f32 GreaterEqual:f16"),
    (("LeScalar", BOOL, True), "LessEqual:bool"),
    (("Signbit", F), "Signbit"),
    (("LogicalOr", F, F), "LogicalOr:f32"),
    (("BitwiseAndScalar", I32, 1), "BitwiseAnd:i32"),
    (("Clamp", F, 0, 1, to(H)), "ClipByValueV2:f32 Cast"),
    (("Addcmul", F, F, F), "Addcmul"),
]
ON_OLDER_CHIPS = [
    (("Div", H, F), "Cast RealDiv"),
    (("Div", I32, I32), "Cast Cast RealDiv"),
    (("DivMod", H, F, "trunc"), "Cast RealDiv Trunc"),
    (("Complex", F, F), "Complex*"),
    (("Addcmul", F, F, F), "Addcmul"),
]
SEQUENCES = {"910B": ON_910B, "950": ON_950, "310P": ON_OLDER_CHIPS, "910": ON_OLDER_CHIPS}


@pytest.mark.parametrize(
    ("chip", "call", "expected"),
    [(chip, *row) for chip, rows in SEQUENCES.items() for row in rows],
    ids=lambda x: x[0] if isinstance(x, tuple) else x,
)
def test_sequences(chip, call, expected):
    found = kernels(chip, *call)
    words = [word.removesuffix("*").partition(":") for word in expected.split()]
    assert [x.op for x in found] == [op for op, _, _ in words]
    assert [x.core is Core.AI_CPU for x in found] == [x.endswith("*") for x in expected.split()]
    for kernel, (_, _, dtype) in zip(found, words, strict=True):
        assert kernel.core is not Core.UNKNOWN
        assert not dtype or kernel.inputs[0].dtype is dt.as_dtype(dtype)


@pytest.mark.parametrize(
    ("chip", "call", "name"),
    [
        ("910B", ("InplaceDiv", F, F), "aclnnInplaceDiv_RealDivAiCore_RealDiv"),
        ("910B", ("InplaceDiv", F, I32), "aclnnDiv_RealDivAiCore_RealDiv"),
        ("950", ("InplaceDiv", F, F), "aclnnDiv_RealDivAiCore_RealDiv"),
        ("A3", ("InplaceDivMod", F, H, "trunc"), "aclnnInplaceDivMod_InplaceTrunc_Trunc"),
        ("910B", ("InplaceDivMods", F, 2.0, "trunc"), "aclnnDivMods_Trunc_Trunc"),
        ("910B", ("InplaceGtScalar", F, 2), "aclnnInplaceGtScalar_CastAiCore_Cast"),
    ],
)
def test_the_name_that_an_in_place_call_reports_under(chip, call, name):
    assert kernels(chip, *call)[-1].name == name


def test_is_inf_is_undecided_for_the_dtypes_that_its_operator_lacks():
    assert [bool(kernels("910B", "IsInf", x)[0].note) for x in (F, D, I32)] == [False, True, True]


FAMILIES = ("unary", "compare", "logical", "ternary", "binary")


@pytest.mark.parametrize("name", [x.name for x in all_apis().values() if x.family in FAMILIES])
def test_the_last_kernel_on_every_chip_makes_the_calls_result(name):
    record, chance = all_records()[name], random.Random(name)
    for dtype in chance.choices(record.tested_dtypes(), k=3):
        graph = og.lower(name, *chance.choice(list(record.samples(Maker(dtype)))))
        for chip in SEQUENCES:
            (call,) = og.launches(graph, chip=chip).calls
            written = call.kernels[-1].outputs[0].nbytes if call.kernels else 0
            is_unchanged = record.in_place and not call.kernels
            assert is_unchanged or written == call.node.results[0].spec.nbytes
