"""Where onnxruntime's CPU provider lacks a kernel that ONNX allows, and what stands in for it."""

from __future__ import annotations

from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported

SINGLE = frozenset({dt.float32})
FLOATS = frozenset({dt.float32, dt.float64})
# Kernels for the narrow integers are recent, so models do without them.
NUMBERS = FLOATS | {dt.int32, dt.int64}


def _each(operators: str, dtypes: dt.DTypes) -> dict[str, dt.DTypes]:
    return dict.fromkeys(operators.split(), dtypes)


# The dtypes that each operator runs on; one that is not listed runs on all that ONNX allows.
# Arithmetic on float16 is left out on purpose: onnxruntime would drop the rounding around it.
KERNELS = {
    **_each("Add Sub Mul Neg Abs CumSum CumProd MatMul TopK ReduceSum ReduceProd", NUMBERS),
    **_each("ReduceMax ReduceMin ArgMax ArgMin", NUMBERS),
    **_each("Less LessOrEqual Greater GreaterOrEqual", NUMBERS),
    **_each("Div Mod Max Min", NUMBERS | {dt.uint64}),
    **_each("Equal Pad", NUMBERS | dt.BOOL),
    **_each("Trilu", FLOATS | {dt.int64, dt.bool_}),
    **_each("Where", NUMBERS | {dt.uint8}),
    **_each("Expand Tile", dt.REAL - {dt.bfloat16}),
    **_each("BitShift", frozenset({dt.uint8, dt.uint32, dt.uint64})),
    **_each("Exp Log Sin Cos Tanh Pow Sqrt Reciprocal Floor Ceil Round Clip IsNaN", FLOATS),
    **_each("Sum IsInf", FLOATS),
    **_each("Erf Atan Resize", SINGLE),
}

# Wider types that hold every value, best first. int64 holds the bits of uint64.
_STAND_INS = {
    dt.bool_: (dt.uint8, dt.int32),
    dt.int8: (dt.int32, dt.int64),
    dt.int16: (dt.int32, dt.int64),
    dt.int32: (dt.int64,),
    dt.uint8: (dt.int32, dt.int64),
    dt.uint16: (dt.uint32, dt.int32, dt.int64),
    dt.uint32: (dt.int64,),
    dt.uint64: (dt.int64,),
    dt.float16: (dt.float32,),
    dt.bfloat16: (dt.float32,),
    dt.float8_e4m3fn: (dt.float32,),
    dt.float8_e5m2: (dt.float32,),
    dt.int4: (dt.int32,),
}

COMPARISONS = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})
# These depend on order, so uint64 must be shifted by 2**63 to run as int64.
ORDERING = COMPARISONS - {"Equal"} | {"ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK"}


def running_dtype(operator: str, dtype: DType) -> DType:
    """The dtype in which `operator` gives the right values for operands of `dtype`."""
    for candidate in dtype, *_STAND_INS.get(dtype, ()):
        if candidate in KERNELS.get(operator, dt.REAL):
            return candidate
    raise Unsupported(f"onnxruntime has no {operator} for {dtype}")
