"""What the APIs on quantized and FRACTAL_NZ matrices share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from opgraph.ir import Dim, DType, Shape, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape
from opgraph.ir.spec import FRACTAL_NZ
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.l0.families.quant_matmul import QuantBatchMatmulV3
from opgraph.l0.helpers.packed import INT4_IN_INT32
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Tensor

FACTORS = frozenset({dt.int8, dt.int4, dt.int32})  # an int32 holds eight int4
PACKED_SCALES = frozenset({dt.uint64, dt.int64})  # as aclnnTransQuantParamV2 makes them

_NEEDS_NZ = ExtraCheck(
    "MatmulWeightNz BatchMatMulWeightNz AddmmWeightNz QuantMatmulWeightNz",
    "takes the weight only in the format FRACTAL_NZ",
    "aclnn_{matmul,batch_matmul,addmm,quant_matmul_v4}.cpp",
)


def require_nz(weight: Tensor) -> None:
    if weight.spec.format != FRACTAL_NZ:
        weight.library_refuses(_NEEDS_NZ, f"has the format {weight.spec.format}")


def require_multiple(tensor: Tensor, size: Dim, factor: int) -> None:
    if falls_below(0, size % factor):
        tensor.refuse(f"has an axis of {size}; expected a multiple of {factor}")


def require_one_of(tensor: Tensor, *shapes: Shape) -> None:
    if tensor.shape not in shapes:
        wanted = " or ".join(dict.fromkeys(map(format_shape, shapes)))
        tensor.refuse(f"has shape {format_shape(tensor.shape)}; expected {wanted}")


def require_null(why: str, *operands: Tensor | None) -> None:
    for operand in filter(None, operands):
        operand.refuse(f"is given; expected null {why}")


class Factor(NamedTuple):
    """Matrices as the kernel reads them, and as the product means them."""

    stored: Value
    is_transposed: bool
    shape: Shape  # unpacked and transposed
    dtype: DType  # int4 for int32


def load_factor(tensor: Tensor, transpose: bool = False) -> Factor:
    """A transposed view is read where it lies, so its int4 are packed along its rows."""
    swapped = swap_last_axes(tensor.value)
    is_view = not tensor.spec.is_contiguous and swapped.spec.is_contiguous
    stored = (Tensor(tensor.name, tensor.library_refusals, swapped) if is_view else tensor).load()
    *batch, rows, columns = stored.shape
    if tensor.dtype is dt.int4:
        require_multiple(tensor, columns, 2)
    is_packed, is_transposed = tensor.dtype is dt.int32, is_view != transpose
    columns = columns * INT4_IN_INT32 if is_packed else columns
    shape = (*batch, columns, rows) if is_transposed else (*batch, rows, columns)
    return Factor(stored, is_transposed, shape, dt.int4 if is_packed else tensor.dtype)


def require_depth(x: Factor, weight: Factor, named: Tensor) -> None:
    if x.shape[-1] != weight.shape[-2]:
        named.refuse(f"holds matrices of {weight.shape[-2]} rows; expected {x.shape[-1]}")


def product_arguments(
    x: Factor, weight: Factor, terms: Mapping[str, Value | None], dtype: DType, block: int = 0
) -> tuple[list[Value], dict[str, Any]]:
    """The trailing operands and the attributes of QuantBatchMatmulV3 or GroupedMatmul."""
    given = {name: term for name, term in terms.items() if term is not None}
    transposed = x.is_transposed, weight.is_transposed
    attrs = {"names": tuple(given), "transposed": transposed, "block": block, "dtype": dtype}
    return list(given.values()), attrs


def product_of(
    x: Factor, weight: Factor, terms: Mapping[str, Value | None], dtype: DType, block: int = 0
) -> Value:
    operands, attrs = product_arguments(x, weight, terms, dtype, block)
    return QuantBatchMatmulV3(x.stored, weight.stored, *operands, **attrs)
