"""The kernels of arithmetic on two operands."""

from __future__ import annotations

from opgraph.ascend.chips import Core
from opgraph.ascend.kernels.table import ON_AI_CORE, Choice, Request, always_ai_core, row, rule
from opgraph.ir import dtypes as dt

row("Add Sub", "floats i8 i32 i64 u8 bool c64", on={"310P 910": "f32 f16 i8 i32 i64 u8 bool"})
row(
    "AddInplace",
    "floats i8 i32 i64 u8 bool c64",
    on={"310P 910": "f32 f16 i8 i32 i64 u8 bool"},
    ai_core="AddAiCore_Add",
    ai_cpu="AddAiCpu_Add",
)
row("Atan2", "floats")
row("Axpy", "floats i32")
row("AxpyInplace", "floats i32", ai_core="AxpyAiCore_Axpy", ai_cpu="AxpyAiCpu_Axpy")
row("AxpyV2", "floats i32", on={"950": "floats i8 i32 i64 u8 bool", "310P 910": ""}, ai_cpu=None)
row("ClipByValueV2", "floats i32 i64")
row("Complex", "f16")
row("Div", "floats i8 i32 u8")
row("FloorDiv", "floats i8 i32 i64 u8", on={"310P 910": "f32 f16 i8 i32 u8"})
row("FloorMod", "floats ints bool c64 c128")
row("Gcd", "i16 i32 i64", on={"950": "i8 i16 i32 i64 u8"}, ai_cpu=None)
row("Heaviside Pows", "any", ai_cpu=None)
row(
    "InplacePow",
    "floats i8 i32 u8",
    on={"950": "floats i8 i16 i32 u8"},
    ai_core="PowAiCore_Pow",
    ai_cpu="PowAiCpu_Pow",
)
always_ai_core("InplaceTrunc", "InplaceTrunc_Trunc")
row("LogAddExp", "floats", ai_cpu=None)
row("Maximum Minimum", "floats i8 i32 i64", on={"950": "floats i8 i32 i64 u8"})
row("Mod", "floats i8 i32 u8", on={"950": "floats i8 i32 i64 u8"})
row(
    "Mul",
    "floats i8 i32 i64 u8 bool c64",
    on={"950": "floats f64 i8 i16 i32 i64 u8 bool c64", "310P 910": "f32 f16 i8 i32 i64 u8 bool"},
)
always_ai_core("Muls")
always_ai_core("MulsInplace", "MulsInplace_Muls")
row("Polar", "f32", ai_cpu=None)
row("Pow", "floats i8 i32 u8", on={"950": "floats i8 i16 i32 u8"})
row(
    "RealDiv RealDivInplace",
    "floats i32 bool",
    on={"950": "floats i32 i64 bool", "310P 910": "f32 f16 bool"},
    ai_core="RealDivAiCore_RealDiv",
    ai_cpu="RealDivAiCpu_RealDiv",
)
row("TruncateDiv", "floats i8 i16 i32 i64 u8")
always_ai_core("XLogY", "XLogY_Xlogy")
row("Xlog1py", "", on={"950": "floats"}, ai_cpu=None)
row("Complex", "", chips="310P 910", refused="f16")


@rule("Complex")
def complex_of_parts(request: Request) -> Choice | None:
    """AI Core also makes complex64 from float32, but not complex128."""
    dtypes = request.inputs[0].dtype, request.outputs[0].dtype
    has_kernel = request.chip.is_910b or request.chip.is_950
    return ON_AI_CORE if has_kernel and dtypes == (dt.float32, dt.complex64) else None


@rule("Xlog1py")
def xlog1py(request: Request) -> Choice | None:
    """Its l0 function refuses every chip but the 950."""
    if request.chip.is_950:
        return None
    note = f"this chip has no Xlog1py kernel for {request.inputs[0].dtype}"
    return Choice(core=Core.MISSING, undecided=note)
