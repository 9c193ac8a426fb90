"""Softmax, norms, sorting and reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opgraph import l0
from opgraph.ir import Dim, Node, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import Axes

from .. import shapes
from ..accumulate import has_nan, is_short_sum, native_reduce, reduce
from ..arithmetic import where
from ..builder import OnnxValue
from ..rules import Site, in_float32, rule
from ..translate import define
from ..views import top
from .guarded import defined

# onnxruntime totals a row in float32, which beyond this length can err by more than 1e-5.
LONGEST_ROW = 2**13


def _row_length(node: Node) -> Dim:
    return dims.product(node.operands[0].shape[axis] for axis in node.attrs["axes"])


def _may_have_short_rows(node: Node, opset: int) -> bool:
    return in_float32(node, opset) and not dims.is_negative(LONGEST_ROW - _row_length(node))


def _if_rows_are_short(
    site: Site, operands: Sequence[OnnxValue], native: Callable[[], list[OnnxValue]]
) -> list[OnnxValue]:
    """onnxruntime's kernel, or the definition where a named length turns out too long for it."""
    length = _row_length(site.node)
    if dims.is_nonnegative(LONGEST_ROW - length):
        return native()
    size = site.builder.sizes.vector([length])
    is_short = (size > 0) & (size <= LONGEST_ROW)
    return site.builder.choose(is_short, native, lambda: defined(site, operands))


def _along_one_axis(node: Node, opset: int) -> bool:
    return _may_have_short_rows(node, opset) and len(node.attrs["axes"]) == 1


@rule(l0.SoftmaxV2, l0.LogSoftmaxV2, when=_along_one_axis)
def softmax(site: Site, x: OnnxValue, *, axes: Axes) -> list[OnnxValue]:
    operator = site.node.op.name.removesuffix("V2")
    return _if_rows_are_short(site, [x], lambda: [x.apply(operator, axis=axes[0])])


def _has_layer_norm(node: Node, opset: int) -> bool:
    return _may_have_short_rows(node, opset) and opset >= 17


@rule(l0.LayerNormV4, when=_has_layer_norm, broadcasts=True)
def layer_norm(
    site: Site, x: OnnxValue, *factors: OnnxValue, axes: Axes, eps: float
) -> list[OnnxValue]:
    def native() -> list[OnnxValue]:
        wide = shapes.expand(x.to(dt.float32), site.shape)
        row = site.shape[axes[0] :]
        weight, bias = (shapes.expand(z.to(dt.float32), row) for z in factors)
        more = [(dt.float32, value.shape) for value in site.node.results[1:]]
        result, *statistics = site.builder.results(
            "LayerNormalization", wide, weight, bias, more=more, axis=axes[0], epsilon=float(eps)
        )
        return [result.to(x.dtype), *statistics]

    return _if_rows_are_short(site, [x, *factors], native)


def _has_elements(node: Node, opset: int) -> bool:
    return not node.operands[0].spec.is_empty


@rule(l0.ReduceMean, when=in_float32)
def mean(site: Site, x: OnnxValue, *, axes: Axes, keepdims: bool) -> OnnxValue:
    """ReduceMean serves short, fixed axes only: it sums in float32, and gives 0 for no elements."""
    if axes and is_short_sum(x, axes):
        return shapes.reshape(native_reduce("ReduceMean", x, axes), site.shape)
    return define(site, x)[0]


@rule(l0.ArgMaxV2, l0.ArgMin, l0.ArgMaxWithValue, l0.ArgMinWithValue, when=_has_elements)
def first_extreme(site: Site, x: OnnxValue, *, axes: Axes, **_: object) -> list[OnnxValue]:
    combine = "max" if "Max" in site.node.op.name else "min"
    extreme = reduce(x, combine=combine, axes=axes)

    def first(operator: str, among: OnnxValue) -> OnnxValue:
        return among.apply(operator, axis=axes[0], dtype=dt.int64, sized=extreme.shape)

    index = first(f"Arg{combine.title()}", x)
    if x.dtype.is_float:  # ArgMax skips NaN
        index = where(has_nan(x, axes), first("ArgMax", x.is_nan()), index)
    results = [index.to(site.node.result.dtype), extreme][: len(site.node.results)]
    return [shapes.reshape(result, site.shape) for result in results]


@rule(l0.Sort)
def sort(site: Site, x: OnnxValue, *, axis: int, descending: bool) -> list[OnnxValue]:
    return top(x, x.shape[axis], axis, descending)


@rule(l0.Topk)
def topk(site: Site, x: OnnxValue, *, k: Dim, axis: int, largest: bool) -> list[OnnxValue]:
    return top(x, k, axis, largest)
