"""The kernels of comparisons, and logical and bitwise ops."""

from __future__ import annotations

from opgraph.ascend.kernels.table import Choice, Request, always_ai_core, row, rule

row("BitwiseAnd", "i16 i32 i64 u16", on={"310P 910": "i16 i32 u16"})
row("BitwiseOr BitwiseXor", "i16 i32 i64 u16", on={"950": "ints", "310P 910": "i16 i32 u16"})
row(
    "Equal",
    "floats i8 i32 i64 u8 bool",
    on={
        "950": "floats f64 i8 i32 i64 u8 u64 bool",
        "310P 910": "f32 f16 i8 i32 i64 u8 u32 u64 bool",
    },
)
row("Greater", "floats i8 i32 i64 u8", on={"950": "floats i8 i32 i64 u8 u64 bool"})
row(
    "GreaterEqual",
    "floats i8 i32 i64 u8",
    on={"950": "floats i8 i32 i64 u8 u64 bool"},
    ai_core="GreaterEqual_GreaterEqual",
    ai_cpu="GreaterEqual_GreaterEqual",
)
row("Invert", "i16 u16", on={"950": "ints"})
row("IsClose", "floats i32")
row("IsFinite", "floats", on={"910": ""})
row("IsNegInf IsPosInf", "floats", ai_cpu=None)
row("LeftShift", "", ai_cpu="LeftShift_LeftShift", refused="floats f64 bool c64 c128")
row("Less", "floats i8 i32 i64 u8 bool", on={"950": "floats f64 i8 i32 i64 u8 u64 bool"})
row(
    "LessEqual",
    "floats i8 i32 i64 u8",
    on={"950": "floats i8 i32 i64 u8 u64 bool"},
    ai_cpu="LessEqualAiCpuTf_LessEqual",
)
row("LogicalAnd", "bool")
row("LogicalNot Signbit", "any", ai_cpu=None)
row("LogicalOr", "bool", on={"950": "floats i8 i16 i32 i64 u8 bool"})
row("NotEqual", "floats i8 i32 i64 u8 bool", on={"950": "floats i8 i32 i64 u8 u64 bool"})
row("RightShift", "", refused="floats f64 bool c64 c128")
row("TensorEqual", "floats i8 i32 u8 bool", on={"950": "floats ints bool"})
row("RightShift", "ints", chips="950", ai_cpu=None, refused="floats f64 bool c64 c128")
always_ai_core("IsInf", "{op}")


@rule("Equal")
def equal(request: Request) -> Choice | None:
    return Choice("EqualAiCpuTf_Equal") if request.inputs[0].dtype.is_complex else None


@rule("NotEqual")
def not_equal(request: Request) -> Choice | None:
    return Choice("NotEqualAiCpuTf_NotEqual") if request.inputs[0].dtype.is_complex else None
