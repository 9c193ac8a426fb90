"""Steps that the recipes of elementwise APIs share."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.kernels.table import ai_core_dtypes
from opgraph.ascend.reasons import Reason
from opgraph.ascend.recipes.steps import launch
from opgraph.ir import DType, TensorSpec, Value
from opgraph.l0.core.casts import Cast
from opgraph.l0.declare import common_shape
from opgraph.lowering.operands import Argument, Scalar, Tensor


def pointwise(op: str, *operands: Value, dtype: DType | None = None) -> Value:
    """A kernel whose operands broadcast. Its result has `dtype`, or else the first operand's."""
    spec = TensorSpec(common_shape(operands), dtype or operands[0].dtype)
    return launch(op, *operands, out=spec)


def gather_then_cast(dtype: DType, *arguments: Argument) -> list[Value]:
    """Load the arguments as `dtype`, with every strided one gathered before any is cast."""
    loaded = [x.load(dtype) if isinstance(x, Scalar) else x.load() for x in arguments]
    return [Cast(x, dtype=dtype) for x in loaded]


def reads_strides(chip: Chip, op: str, dtype: DType, *arguments: Argument) -> bool:
    """Whether `op` can read these in place: on the 950's AI Core, and if none needs a cast."""
    has_dtype = all(x.dtype is dtype for x in arguments if isinstance(x, Tensor))
    return chip.is_950 and has_dtype and dtype in ai_core_dtypes(op, chip)


def load_for(chip: Chip, op: str, dtype: DType, argument: Argument) -> Value:
    """An operand of a kernel that reads through strides where it can."""
    if isinstance(argument, Tensor) and reads_strides(chip, op, dtype, argument):
        return argument.value
    return argument.load(dtype)


def cast_on_device(x: Value, dtype: DType) -> Value:
    """A scalar that the API converts with a kernel, where most convert it on the host."""
    if x.dtype is dtype:
        return x
    cause = f"is a scalar, which the call casts from {x.dtype} to {dtype} on the device"
    return launch("Cast", x, out=x.spec.dense(dtype), reason=Reason.INPUT_DTYPE, cause=cause)
