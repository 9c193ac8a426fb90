"""The kernels of functions of one number."""

from opgraph.ascend.kernels.table import always_ai_core, row

row("Abs", "floats i32 i64", on={"950": "floats i8 i16 i32 i64 c64", "310P 910": "f32 f16 i32"})
row(
    "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Floor Log Log1p Reciprocal"
    " Rsqrt Sin Sinh Sqrt",
    "floats",
)
row("ComplexAbs", "c64", on={"950 310P 910": ""}, ai_cpu=None)
row("Digamma Lgamma", "")
row("Erfinv", "any", ai_cpu=None)
row("Expm1 NanToNum Sinc", "floats", ai_cpu=None)
row("Neg", "floats i8 i32 i64", on={"310P 910": "f32 f16 i8 i32"})
row("Real", "f32 f16 c64", on={"310P 910": ""})
row(
    "RoundDecimals",
    "floats i32",
    ai_core="RoundDecimalsAiCore_Round",
    ai_cpu="RoundDecimalsAiCpu_Round",
)
row("Sign", "floats i32", on={"950": "floats i32 i64"})
row("Square", "floats i32 i64", on={"310P 910": "f32 f16 i32"})
row("Tan", "floats i32")
always_ai_core("Trunc")
always_ai_core("AngleV2", "{op}")
