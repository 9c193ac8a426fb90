"""Dimensions: integers, names and integer polynomials of names."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from opgraph.ir.errors import GraphError, NeedsFixedSize
from opgraph.ir.limits import MAX_DIM_TERMS, MAX_SPEC_LENGTH

Monomial = tuple[str, ...]


@dataclass(frozen=True)
class Expr:
    """A size that is known only at run time, such as `3*N` or `N-1`.

    `==` is true only where both sides agree for every size. Ordering, and any use as an `int`,
    raises `NeedsFixedSize`.
    """

    terms: tuple[tuple[Monomial, int], ...]

    @property
    def names(self) -> set[str]:
        return {name for monomial, _ in self.terms for name in monomial}

    def __repr__(self) -> str:
        text = ""
        for monomial, factor in self.terms:
            parts = monomial if monomial and abs(factor) == 1 else (str(abs(factor)), *monomial)
            text += ("-" if factor < 0 else "+") + "*".join(parts)
        return text.removeprefix("+")

    def __add__(self, other: Dim) -> Dim:
        return _collect((*self.terms, *_terms(other)))

    def __mul__(self, other: Dim) -> Dim:
        return _collect(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms
            for right, b in _terms(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        quotient = divide_exactly(self, other)
        if quotient is None:
            raise NeedsFixedSize(f"dimension {self} needs a fixed size to be divided by {other}")
        return quotient

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def _needs_number(self, *_: object) -> NoReturn:
        raise NeedsFixedSize(f"dimension {self} needs a fixed size: its value decides the graph")

    __lt__ = __le__ = __gt__ = __ge__ = __rfloordiv__ = __rmod__ = _needs_number
    __index__ = __float__ = __truediv__ = __rtruediv__ = _needs_number


Dim: TypeAlias = int | Expr
Shape = tuple[Dim, ...]


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Expr) else (((), operator.index(dim)),)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    factors: dict[Monomial, int] = {}
    for monomial, factor in terms:
        factors[monomial] = factors.get(monomial, 0) + factor
    kept = sorted((term for term in factors.items() if term[1]), key=lambda t: (-len(t[0]), t[0]))
    if len(kept) > MAX_DIM_TERMS:
        raise GraphError(f"a dimension has more than {MAX_DIM_TERMS} terms")
    return Expr(tuple(kept)) if kept and kept[0][0] else factors.get((), 0)


def named(name: str) -> Expr:
    return Expr((((name,), 1),))


def divide_exactly(dividend: Dim, divisor: Dim) -> Dim | None:
    """The quotient, if it is a whole dimension for every size."""
    if divisor == 0:
        return None
    leading_names, leading_factor = _terms(divisor)[0]
    quotient: Dim = 0
    while dividend != 0:
        monomial, factor = _terms(dividend)[0]
        names = list(monomial)
        for name in leading_names:
            if name not in names:
                return None
            names.remove(name)
        if factor % leading_factor:
            return None
        term = _collect([(tuple(names), factor // leading_factor)])
        quotient += term
        dividend -= term * divisor
    return quotient


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def substitute(item: Any, sizes: Mapping[str, int]) -> Any:
    """`item` with every named dimension in it, also inside tuples, replaced by its size."""
    if isinstance(item, Expr):
        return sum(factor * math.prod(sizes[n] for n in names) for names, factor in item.terms)
    if isinstance(item, tuple):
        return tuple([substitute(member, sizes) for member in item])
    return item


def names_in(dims: Iterable[object]) -> set[str]:
    return {name for dim in dims if isinstance(dim, Expr) for name in dim.names}


def fixed(dim: Dim, why: str) -> int:
    """`dim` as a number, for the few lowerings that cannot do without one."""
    if isinstance(dim, Expr):
        raise NeedsFixedSize(f"dimension {dim} needs a fixed size, because {why}")
    return dim


def is_negative(dim: Dim) -> bool:
    """Whether `dim` is known to be below 0. A named one is checked when its size arrives."""
    return isinstance(dim, int) and dim < 0


def as_dim(given: Any) -> Dim:
    """A dimension from an integer or from text such as `2*N+1`."""
    if isinstance(given, int | Expr):
        return given
    try:
        if isinstance(given, str) and len(given) <= MAX_SPEC_LENGTH:
            return read_dim(ast.parse(given.strip(), mode="eval").body)
        return operator.index(given)
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise GraphError(f"{given!r} is not a dimension such as 3, N or 2*N+1") from None


def read_dim(tree: ast.expr) -> Dim:
    match tree:
        case ast.Constant(int(number)) if not isinstance(number, bool):
            return number
        case ast.Name(name):
            return named(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -read_dim(operand)
        case ast.BinOp(left, ast.Add(), right):
            return read_dim(left) + read_dim(right)
        case ast.BinOp(left, ast.Sub(), right):
            return read_dim(left) - read_dim(right)
        case ast.BinOp(left, ast.Mult(), right):
            return read_dim(left) * read_dim(right)
    raise GraphError(f"{ast.unparse(tree)!r} is not a dimension such as 3, N or 2*N+1")


def format_shape(shape: Iterable[Dim]) -> str:
    return f"[{','.join(map(str, shape))}]"


def broadcast_shapes(first: Shape, *others: Shape) -> Shape:
    """NumPy's broadcasting. A named dimension pairs only with itself and with 1."""
    shape = first
    for other in others:
        if other == shape or not other:
            continue
        padding = len(shape) - len(other)
        pairs = list(zip((1,) * -padding + shape, (1,) * padding + other, strict=True))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            listed = " and ".join(map(format_shape, (first, *others)))
            raise GraphError(f"shapes {listed} do not broadcast")
        shape = tuple([b if a == 1 else a for a, b in pairs])
    return shape
