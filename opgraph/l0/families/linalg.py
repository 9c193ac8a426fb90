"""Systems of linear equations."""

from __future__ import annotations

from opgraph.ir import Kind, Value, dims
from opgraph.l0.core.casts import Complex, Imag, Real
from opgraph.l0.core.structural import Concat, MatMul
from opgraph.l0.core.views import narrow
from opgraph.l0.declare import compound
from opgraph.l0.families.matmul import complex_product, swap_last_axes


@compound(Kind.CONTRACTION)
def TriangularSolve(b: Value, a: Value, *, upper: bool, transpose: bool) -> Value:
    """The x for which a @ x = b, or with transpose a.mT @ x = b. It reads one triangle of a."""
    if transpose:
        a = swap_last_axes(a)
    return _substituted(a, b, upper != transpose)


def _product(x: Value, y: Value) -> Value:
    if not x.dtype.is_complex:
        return MatMul(x, y)
    return Complex(*complex_product((Real(x), Imag(x)), (Real(y), Imag(y))))


def _substituted(a: Value, b: Value, upper: bool) -> Value:
    """Solves for one half of the unknowns, and takes those out of the other half's equations."""
    size = dims.fixed(a.shape[-1], "the rows are solved one by one")
    if size <= 1:
        return b / a
    rows, order = b.ndim - 2, -1 if upper else 1
    first, second = [(0, size // 2), (size // 2, size - size // 2)][::order]

    def block(of_rows: tuple[int, int], of_columns: tuple[int, int]) -> Value:
        return narrow(narrow(a, a.ndim - 2, *of_rows), a.ndim - 1, *of_columns)

    known = _substituted(block(first, first), narrow(b, rows, *first), upper)
    remainder = narrow(b, rows, *second) - _product(block(second, first), known)
    return Concat(
        *[known, _substituted(block(second, second), remainder, upper)][::order], axis=rows
    )
