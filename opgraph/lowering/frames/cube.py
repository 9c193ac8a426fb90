"""cubeMathType, which sets the precision of the APIs that run on the 910B's matrix unit."""

from __future__ import annotations

from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.lowering.checks import promote
from opgraph.lowering.operands import Out, Tensor

_MODES = ("keep_dtype", "allow_fp32_down_precision", "use_fp16", "use_hf32", "use_fp32_add")
KEEP_DTYPE, ALLOW_FP32_DOWN_PRECISION, USE_FP16, USE_HF32, USE_FP32_ADD = range(len(_MODES))

CUBE_CHOICES = {"cubeMathType": _MODES}
BACKWARD_CUBE_CHOICES = {"cubeMathType": _MODES[:4]}
CUBE_DEFAULTS = {"cubeMathType": 0}


def factor_dtype(mode: int, *factors: Tensor) -> DType:
    """The type in which the factors are multiplied.

    HF32's rounding is not modelled: the modes that allow or ask for it keep float32.
    """
    dtype = promote(*factors)
    return dt.float16 if dtype is dt.float32 and mode == USE_FP16 else dtype


def product_dtype(factors: DType, out: Out, allocated: DType) -> DType:
    """The matrix unit sums in float32, and rounds only if the output has the factors' type."""
    return factors if out.dtype_or(allocated) is factors else dt.float32
