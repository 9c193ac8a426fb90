"""Matrix products."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

from opgraph.ir import dims
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.l0.core.views import Window
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import sizes
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.reading import InvalidModel

Labelled = tuple[Traced, str]  # a tensor, and a letter for each axis


def as_matrices(a: Traced, b: Traced) -> tuple[Traced, Traced]:
    """The factors with two axes or more, and the same names for the sizes that must agree."""
    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    depth = sizes.common_size([a.shape[-1], b.shape[-2]])
    batch = sizes.broadcast_shape(a.shape[:-2], b.shape[:-2])
    a = sizes.resized(a, [*a.shape[:-1], depth])
    b = sizes.resized(b, [*b.shape[:-2], depth, b.shape[-1]])
    return sizes.fitted(a, batch + a.shape[-2:]), sizes.fitted(b, batch + b.shape[-2:])


def without_added_axes(product: Traced, a: Traced, b: Traced) -> Traced:
    added = [axis for axis, factor in ((-2, a), (-1, b)) if factor.ndim == 1]
    return product.squeeze(added) if added else product


def matmul(op: Operation, a: Traced, b: Traced) -> Traced:
    left, right = as_matrices(a, b)
    if a.spec.dtype in dt.CORE_FLOATS:
        product = op.call("Matmul", left, right)
    else:  # CANN has no such matrix product
        terms = op.call("Mul", left[..., :, None, :], right.mT[..., None, :, :])
        product = op.call("ReduceSum", terms, [-1], False, terms.spec.dtype)
    return without_added_axes(product, a, b)


@rule("MatMul")
def matrix_product(op: Operation) -> Any:
    return matmul(op, *op.tensors)


@rule("Gemm")
def gemm(op: Operation) -> Any:
    if op.x.ndim != 2:
        raise Unsupported("its first factor is no matrix")
    a, b = [op.tensor(name).T if op[f"trans{name}"] else op.tensor(name) for name in "AB"]
    a, b = as_matrices(a, b)
    bias, alpha, beta = op.optional("C"), op["alpha"], op["beta"]
    bias = bias if beta else None
    if bias is not None:
        bias = sizes.fitted(bias, (a.shape[0], b.shape[1]))
        if op.dtype in dt.CORE_FLOATS:
            return op.call("Addmm", bias, a, b, beta, alpha)
    product = _scaled(matmul(op, a, b), alpha)
    return product if bias is None else op.call("Add", product, _scaled(bias, beta))


def _scaled(x: Traced, factor: float) -> Traced:
    return x if factor == 1 else (x.to(dt.float64) if x.spec.dtype.is_integer else x) * factor


@rule("Einsum")
def einsum(op: Operation) -> Any:
    """aclnnEinsum takes only two equations, so the operands are multiplied in turn."""
    terms, output = _letters(op["equation"], op.tensors)
    (x, letters), *others = [_diagonal(*term) for term in terms]
    for number, other in enumerate(others, 1):
        needed = output + "".join(later for _, later in others[number:])
        x, letters = _contracted(op, (x, letters), other, needed)
    return _arranged(_summed(op, (x, letters), output), output)


def _letters(equation: str, tensors: Sequence[Traced]) -> tuple[list[Labelled], str]:
    """With digits for the axes that `...` stands for, and the output spelt out."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms, widest = [], ""
    for x, term in zip(tensors, left.split(","), strict=True):
        digits = string.digits[: x.ndim - len(term) + 3][::-1] if "..." in term else ""
        terms.append((x, term.replace("...", digits)))
        widest = max(widest, digits, key=len)
        if len(terms[-1][1]) != x.ndim:
            raise InvalidModel(f"{term!r} does not fit a tensor of rank {x.ndim}")
    if not arrow:
        once = [name for name, count in Counter(left).items() if count == 1 and name.isalpha()]
        output = "..." + "".join(sorted(once))
    return terms, output.replace("...", widest)


def _diagonal(x: Traced, letters: str) -> Labelled:
    while len(set(letters)) < len(letters):
        second = next(i for i, letter in enumerate(letters) if letter in letters[:i])
        first = letters.index(letters[second])
        rest = [axis for axis in range(x.ndim) if axis not in (first, second)]
        size = sizes.common_size([x.shape[first], x.shape[second]])
        square = x.transpose(*rest, first, second)
        flat = sizes.reshaped(square, [*square.shape[:-2], size * size])
        whole = Window.whole((*flat.shape[:-1], size))
        x = flat.window(whole._replace(steps=(*whole.steps[:-1], size + 1)))
        letters = "".join(letters[axis] for axis in rest) + letters[first]
    return x, letters


def _summed(op: Operation, term: Labelled, kept: str) -> Labelled:
    x, letters = term
    axes = [axis for axis, letter in enumerate(letters) if letter not in kept]
    total = op.call("ReduceSum", x, axes, False) if axes else x
    return total, "".join(letter for letter in letters if letter in kept)


def _arranged(term: Labelled, order: str) -> Traced:
    x, letters = term
    return x.transpose([letters.index(letter) for letter in order]) if order != letters else x


def _contracted(op: Operation, left: Labelled, right: Labelled, needed: str) -> Labelled:
    left, right = _summed(op, left, needed + right[1]), _summed(op, right, needed + left[1])
    batch = "".join(x for x in left[1] if x in right[1] and x in needed)
    inner = "".join(x for x in left[1] if x in right[1] and x not in needed)
    rows = "".join(x for x in left[1] if x not in right[1])
    columns = "".join(x for x in right[1] if x not in left[1])
    a, b = _arranged(left, batch + rows + inner), _arranged(right, batch + columns + inner)
    depth = sizes.broadcast_shape(a.shape[a.ndim - len(inner) :], b.shape[b.ndim - len(inner) :])

    def matrices(x: Traced) -> tuple[Traced, tuple[dims.Dim, ...]]:
        leading, own = x.shape[: len(batch)], x.shape[len(batch) : x.ndim - len(inner)]
        shape = (*leading, *own, *depth)
        whole = sizes.fitted(x, shape).expand(shape)
        return whole.reshape(*leading, dims.product(own), dims.product(depth)), own

    (a, row_sizes), (b, column_sizes) = matrices(a), matrices(b)
    product = matmul(op, a, b.mT)
    return product.reshape(*product.shape[:-2], *row_sizes, *column_sizes), batch + rows + columns
