"""Systems of linear equations."""

from __future__ import annotations

from opgraph.ir import dtypes as dt
from opgraph.l0.families.create import Eye, OnesLike
from opgraph.l0.families.layout import BroadcastTo, filled
from opgraph.l0.families.linalg import TriangularSolve
from opgraph.lowering.checks import broadcast_batches, require_rank, require_shape, same_dtype
from opgraph.lowering.errors import NotModelled
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, Out, Tensor
from opgraph.lowering.registry import api

_UNIT_FLOAT32 = ExtraCheck(
    "TriangularSolve", "takes only float32 with unitriangular", "aclnn_triangular_solve.cpp"
)


@api(
    "aclnnTriangularSolve",
    "triangular_solve",
    frozenset({dt.float32, dt.float64, dt.complex64, dt.complex128}),
    defaults={"upper": True, "transpose": False, "unitriangular": False},
    example="float32[3,4] float32[3,3]",
    omits_zeros_if_empty=True,
)
def triangular_solve(
    self: Tensor,
    A: Tensor,
    upper: bool,
    transpose: bool,
    unitriangular: bool,
    xOut: Out,
    mOut: Out | None,
) -> None:
    """The x for which A @ x = self, where A is triangular, and a copy of A."""
    dtype = same_dtype(self, A)
    require_rank(self, 2, 8)
    require_rank(A, 2, 8)
    size, columns = self.shape[-2:]
    require_shape(A, (*A.shape[:-2], size, size))
    batch = broadcast_batches(self, A)
    a = BroadcastTo(A.load(), shape=(*batch, size, size))
    if mOut:
        mOut.store(a, Casts.NONE)
    if self.is_empty or A.is_empty:
        xOut.store(filled(0, dtype, (*batch, size, columns)), Casts.NONE)
        return
    if transpose and dtype.is_complex:  # the docs say transposed, and the kernel is told adjoint
        raise NotModelled("the transpose of a complex A is not modelled")
    if unitriangular:
        if dtype is not dt.float32:
            A.library_refuses(_UNIT_FLOAT32, f"is {dtype}")
        eye = Eye(rows=size, columns=size, dtype=dtype)
        a = a * (OnesLike(eye) - eye) + eye
    b = BroadcastTo(self.load(), shape=(*batch, size, columns))
    xOut.store(TriangularSolve(b, a, upper=upper, transpose=transpose), Casts.NONE)
