"""Running products, sums and extremes."""

from __future__ import annotations

from opgraph.ir import DType, Primitive
from opgraph.ir import dtypes as dt
from opgraph.ir.limits import MAX_RANK
from opgraph.l0.core.views import with_an_axis
from opgraph.l0.families import scan as l0
from opgraph.lowering.apis.reduce import total_dtype
from opgraph.lowering.checks import wrap_axis
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, InOut, Out, Scalar, Tensor
from opgraph.lowering.registry import api

_NO_COMPLEX = ExtraCheck("Cumprod", "takes no complex type", "aclnn_cumprod.cpp")

_CUMPROD_DTYPES = {"input out dtype": dt.NUMERIC, "dim": dt.INDICES}
_SUMMED = dt.INEXACT | dt.COMMON_INTEGERS
_EXTREME_DTYPES = {"self valuesOut": dt.COMMON_REAL, "indicesOut": dt.INDICES}


@api("aclnnCumprod", "cumprod", _CUMPROD_DTYPES, max_rank=MAX_RANK)
def cumprod(input: Tensor, dim: Scalar, dtype: DType | None, out: Out) -> None:
    """The running product along dim, of input cast to dtype or else to out's dtype."""
    dtype = dtype or out.dtype_or(dt.int64 if input.dtype.is_integer else input.dtype)
    for tensor, held in (input, input.dtype), (out, dtype):
        if held.is_complex:
            tensor.library_refuses(_NO_COMPLEX, f"is {held}")
    axis = wrap_axis("dim", dim.value, input.ndim)
    out.require_shape(input.shape)
    out.require_dtype(dtype, "as dtype says")
    x = with_an_axis(input.load()).to(dtype)
    out.store(l0.Cumprod(x, axes=(axis,)), Casts.NONE, shape=input.shape)


@api("aclnnInplaceCumprod", "cumprod_", _CUMPROD_DTYPES, max_rank=MAX_RANK, twin_of=cumprod)
def inplace_cumprod(input: InOut, dim: Scalar) -> None:
    """aclnnCumprod in place, in input's dtype."""
    cumprod.body(input, dim, input.dtype, input)


def _running_sum(self: Tensor, dim: int, dtype: DType, out: Out, **flags: bool) -> None:
    axes = (wrap_axis("dim", dim, self.ndim),)
    sums = l0.Cumsum(with_an_axis(self.load(dtype)), axes=axes, **flags)
    out.store(sums, Casts.NONE, shape=self.shape)


@api("aclnnCumsum", "cumsum", {"self": dt.ALL, "dtype out": _SUMMED})
def cumsum(self: Tensor, dim: int, dtype: DType | None, out: Out) -> None:
    """The running sum along dim, of self cast to dtype."""
    _running_sum(self, dim, total_dtype(self, dtype, out), out, exclusive=False, reverse=False)


@api("aclnnCumsumV2", "cumsum", _SUMMED, defaults={"exclusive": False, "reverse": False})
def cumsum_v2(self: Tensor, dim: int, exclusive: bool, reverse: bool, out: Out) -> None:
    """The running sum along dim: if exclusive, before each element; if reverse, from the end."""
    _running_sum(self, dim, self.dtype, out, exclusive=exclusive, reverse=reverse)


def _declare_extreme(name: str, word: str, with_int32: Primitive, with_int64: Primitive) -> None:
    summary = f"The running {word} along dim, and its latest index."

    @api(f"aclnn{name}", name.lower(), _EXTREME_DTYPES, summary=summary)
    def lower(self: Tensor, dim: int, valuesOut: Out, indicesOut: Out) -> None:
        op = with_int64 if indicesOut.dtype_or(dt.int64) is dt.int64 else with_int32
        axes = (wrap_axis("dim", dim, self.ndim),)
        extremes, places = op.results(with_an_axis(self.load()), axes=axes)
        valuesOut.store(extremes, Casts.ANY, shape=self.shape)
        indicesOut.store(places, Casts.NONE, shape=self.shape)


_declare_extreme("Cummax", "maximum", l0.CummaxOutInt32, l0.CummaxOutInt64)
_declare_extreme("Cummin", "minimum", l0.CumminOutInt32, l0.CumminOutInt64)
