"""The kernels of ops on three operands."""

from opgraph.ascend.kernels.table import always_ai_core, row

row("Addcdiv", "floats")
row("Addcmul", "floats i32")
always_ai_core("Lerp")
row("MaskedFill", "floats i8 i32 bool", on={"950": "floats i8 i32 i64 bool"})
row("SelectV2", "floats i8 i32 i64 u8", by=1)
