"""Running products, sums and extremes."""

from __future__ import annotations

from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.l0.casts import Cast
from opgraph.l0.scan import Cumprod
from opgraph.l0.views import Reshape
from opgraph.lowering.checks import wrap_axis
from opgraph.lowering.operands import Casts, InOut, Out, Scalar, Tensor
from opgraph.lowering.registry import api

_CUMPROD_DTYPES = {"input out dtype": dt.NUMERIC, "dim": dt.INDICES}


@api("aclnnCumprod", "cumprod", _CUMPROD_DTYPES, max_rank=25)
def cumprod(input: Tensor, dim: Scalar, dtype: DType | None, out: Out) -> None:
    """The running product along dim, of input cast to dtype or else to out's dtype."""
    dtype = dtype or out.dtype_or(dt.int64 if input.dtype.is_integer else input.dtype)
    for tensor, held in (input, input.dtype), (out, dtype):
        if held.is_complex:
            tensor.library_refuses(f"is {held}, which the header lists but the library rejects")
    axis = wrap_axis("dim", dim.value, input.ndim)
    out.require_shape(input.shape)
    out.require_dtype(dtype, "as dtype says")
    x = input.load()
    x = x if input.ndim else Reshape(x, shape=(1,))
    x = x if x.dtype is dtype else Cast(x, dtype=dtype)
    out.store(Cumprod(x, axes=(axis,)), Casts.NONE, shape=input.shape)


@api("aclnnInplaceCumprod", "cumprod_", _CUMPROD_DTYPES, max_rank=25, twin_of=cumprod)
def inplace_cumprod(input: InOut, dim: Scalar) -> None:
    """aclnnCumprod in place, in input's dtype."""
    cumprod.body(input, dim, input.dtype, input)
