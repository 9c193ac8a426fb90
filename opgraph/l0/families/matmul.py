"""Matrix products. Sums run in float32 or wider, and round once, to the attribute `dtype`."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ir import DType, Kind, Shape, Value, dims
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.structural import MatMul
from opgraph.l0.declare import compound, widen


def swap_last_axes(x: Value) -> Value:
    return views.permute(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def complex_product(x: Sequence[Value], y: Sequence[Value]) -> tuple[Value, Value]:
    """x @ y, each as its real and imaginary parts, since MatMul takes only floats."""
    (a, b), (c, d) = x, y
    return MatMul(a, c) - MatMul(b, d), MatMul(a, d) + MatMul(b, c)


def contraction_shapes(
    factors: Sequence[Value], depth: int, columns: int
) -> tuple[Shape, Shape, Shape, Shape]:
    """The sizes of a Contract's batch, rows, depth and columns."""
    x, y = factors
    rows = x.ndim - depth - 1
    batch = dims.broadcast_shapes(x.shape[:rows], y.shape[: -depth - columns])
    return batch, (x.shape[rows],), x.shape[rows + 1 :], y.shape[-columns:]


@compound(Kind.CONTRACTION)
def Contract(x: Value, y: Value, *, depth: int, columns: int) -> Value:
    """A MatMul whose depth and columns are each so many axes, such as those of sliding windows.

    `x` is (*batch, rows, *depth), `y` is (*batch, *depth, *columns), and batch axes broadcast.
    """
    batch, rows, summed, across = contraction_shapes([x, y], depth, columns)
    x = views.reshaped(x, (*x.shape[:-depth], dims.product(summed)))
    y = views.reshaped(y, (*y.shape[: -depth - columns], x.shape[-1], dims.product(across)))
    return views.reshaped(MatMul(x, y), (*batch, *rows, *across))


def _product(x: Value, y: Value, transpose_x: bool, transpose_y: bool) -> Value:
    x, y = widen([x, y])  # before transposing, so that a widened copy is read and written in order
    return MatMul(swap_last_axes(x) if transpose_x else x, swap_last_axes(y) if transpose_y else y)


@compound(Kind.CONTRACTION, widens=False)
def MatMulV3Nd(
    x: Value, y: Value, bias: Value | None = None, *, transposed: tuple[bool, bool], dtype: DType
) -> Value:
    """x @ y + bias, for two matrices that may be stored transposed, and a bias by column."""
    product = _product(x, y, *transposed)
    return (product if bias is None else product + bias.to(product.dtype)).to(dtype)


@compound(Kind.CONTRACTION, widens=False)
def BatchMatMulV3Nd(x: Value, y: Value, *, transposed: tuple[bool, bool], dtype: DType) -> Value:
    """x @ y, for batches of matrices that may be stored transposed."""
    return _product(x, y, *transposed).to(dtype)


@compound(Kind.CONTRACTION, widens=False)
def GemmV3Nd(
    x: Value,
    y: Value,
    addend: Value,
    *,
    transposed: tuple[bool, bool],
    alpha: float,
    beta: float,
    dtype: DType,
) -> Value:
    """alpha * (x @ y) + beta * addend, which is not read if beta is 0."""
    return _scaled_sum(beta, addend, alpha, _product(x, y, *transposed)).to(dtype)


@compound(Kind.POINTWISE, exact=True)
def Addr(addend: Value, column: Value, row: Value, *, alpha: float, beta: float) -> Value:
    """alpha * column * row + beta * addend, which is not read if beta is 0."""
    return _scaled_sum(beta, addend, alpha, column * row)


def _scaled_sum(beta: float, addend: Value, alpha: float, product: Value) -> Value:
    return product * alpha + addend.to(product.dtype) * beta if beta else product * alpha


@compound(Kind.REDUCE)
def Dot(x: Value, y: Value) -> Value:
    return reduce(x * y, "sum", keepdims=False)
