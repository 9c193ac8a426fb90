"""Arithmetic on sizes that are known only at run time.

A size is a polynomial with integer coefficients. Its variables are names, which stand for sizes
of 0 or more, and the quotients, minima and maxima that do not simplify further. Every operation
returns a normal form, so that two ways to compute one size usually compare equal.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias

from opgraph.ir.errors import GraphError, NeedsFixedSize
from opgraph.ir.limits import MAX_DIM_DEPTH, MAX_DIM_TERMS, MAX_SPEC_LENGTH

Monomial = tuple[str, ...]
Term = tuple[Monomial, int]

_MAX_MERGED_DIVISOR = 2**31  # keeps a back end's int64 arithmetic from overflowing
_MAX_ATOMS_IN_PROOF = 6  # each minimum or maximum multiplies the cases to prove


class Atom(str):
    """A quotient, minimum or maximum as a variable. Like a name, it is identified by its text."""

    op: str  # "//", "min" or "max"
    operands: tuple[Dim, ...]
    depth: int


@dataclass(frozen=True)
class Expr:
    """A size such as `3*N`, `(N+1)//2` or `min(N,8)`.

    `==` is true only where both sides agree for every size. Ordering, and any use as an `int`,
    raises `NeedsFixedSize`.
    """

    terms: tuple[Term, ...]

    @property
    def names(self) -> set[str]:
        return {name for name in _variables(self) if type(name) is not Atom}

    @property
    def atoms(self) -> set[Atom]:
        """Its quotients, minima and maxima, at any depth."""
        return {atom for atom in _variables(self) if type(atom) is Atom}

    def at(self, sizes: Mapping[str, Any]) -> Any:
        return sum(
            factor * math.prod([_value(variable, sizes) for variable in monomial])
            for monomial, factor in self.terms
        )

    def __repr__(self) -> str:
        text = ""
        for monomial, factor in self.terms:
            parts = monomial if monomial and abs(factor) == 1 else (str(abs(factor)), *monomial)
            if len(parts) > 1 or (factor < 0 and not text):
                parts = tuple([f"({part})" if _is_quotient(part) else part for part in parts])
            text += ("-" if factor < 0 else "+") + "*".join(parts)
        return text.removeprefix("+")

    def __add__(self, other: Dim) -> Dim:
        return _merge_halves(_collect((*self.terms, *terms_of(other))))

    def __mul__(self, other: Dim) -> Dim:
        return _collect(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __abs__(self) -> Dim:
        return maximum(self, -self)

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def _needs_number(self, *_: object) -> NoReturn:
        raise NeedsFixedSize(f"dimension {self} needs a fixed size: its value decides the graph")

    __lt__ = __le__ = __gt__ = __ge__ = _needs_number
    __index__ = __float__ = __truediv__ = __rtruediv__ = _needs_number


Dim: TypeAlias = int | Expr


def named(name: str) -> Expr:
    return Expr((((name,), 1),))


def terms_of(dim: Dim) -> tuple[Term, ...]:
    return dim.terms if isinstance(dim, Expr) else (((), operator.index(dim)),)


def constant_term(dim: Dim) -> int:
    monomial, factor = terms_of(dim)[-1]
    return 0 if monomial else factor


def _collect(terms: Iterable[Term]) -> Dim:
    factors: dict[Monomial, int] = {}
    for monomial, factor in terms:
        factors[monomial] = factors.get(monomial, 0) + factor
    kept = sorted((term for term in factors.items() if term[1]), key=lambda t: (-len(t[0]), t[0]))
    if len(kept) > MAX_DIM_TERMS:
        raise GraphError(f"a dimension has more than {MAX_DIM_TERMS} terms")
    return Expr(tuple(kept)) if kept and kept[0][0] else factors.get((), 0)


def _sum(*dims: Dim) -> Dim:
    """Unlike `+`, this never exchanges one atom for another."""
    return _collect(term for dim in dims for term in terms_of(dim))


def _variables(dim: Dim) -> Iterator[str]:
    for monomial, _ in terms_of(dim):
        for variable in monomial:
            yield variable
            if type(variable) is Atom:
                for operand in variable.operands:
                    yield from _variables(operand)


def _value(variable: str, sizes: Mapping[str, Any]) -> Any:
    if type(variable) is not Atom:
        return sizes[variable]
    operands = [x.at(sizes) if isinstance(x, Expr) else x for x in variable.operands]
    if variable.op == "//" and operands[1] == 0:
        raise GraphError(f"dimension {variable} divides by zero")
    return _OPERATIONS[variable.op](*operands)


def _atom(op: str, *operands: Dim) -> Expr:
    if op == "//":
        texts = [str(x) if str(x).replace("_", "").isalnum() else f"({x})" for x in operands]
        atom = Atom("//".join(texts))
    else:
        atom = Atom(f"{op}({','.join(map(str, operands))})")
    inner = [part for x in operands if isinstance(x, Expr) for part in x.atoms]
    atom.op, atom.operands = op, operands
    atom.depth = 1 + max([part.depth for part in inner], default=0)
    if atom.depth > MAX_DIM_DEPTH:
        raise GraphError(f"a dimension is nested deeper than the limit of {MAX_DIM_DEPTH:,}")
    if len(atom) > MAX_SPEC_LENGTH:
        raise GraphError(f"a dimension is longer than the limit of {MAX_SPEC_LENGTH:,} characters")
    return named(atom)


def _is_quotient(variable: str) -> bool:
    return type(variable) is Atom and variable.op == "//"


def as_quotient(monomial: Monomial) -> tuple[Dim, int] | None:
    """The dividend and the divisor, if the monomial is one quotient by a number."""
    match monomial:
        case (Atom(op="//", operands=(dividend, int(divisor))),):
            return dividend, divisor
    return None


def split_linear(dim: Dim, variable: str) -> tuple[Dim, Dim] | None:
    """`slope` and `rest`, both free of the variable, with dim == slope * variable + rest."""
    rest = _collect(term for term in terms_of(dim) if variable not in term[0])
    multiple = _collect(term for term in terms_of(dim) if variable in term[0])
    slope = divide_exactly(multiple, named(variable))
    if not slope or variable in (*_variables(slope), *_variables(rest)):
        return None
    return slope, rest


def divide_exactly(dividend: Dim, divisor: Dim) -> Dim | None:
    """The quotient, if the division leaves no remainder at any size."""
    if divisor == 0:
        return None
    if type(dividend) is int and type(divisor) is int:
        return None if dividend % divisor else dividend // divisor
    leading_names, leading_factor = terms_of(divisor)[0]
    quotient = []
    while dividend != 0:
        monomial, factor = terms_of(dividend)[0]
        names = list(monomial)
        for name in leading_names:
            if name not in names:
                return None
            names.remove(name)
        if factor % leading_factor:
            return None
        quotient.append((tuple(names), factor // leading_factor))
        dividend = _sum(dividend, _collect(quotient[-1:]) * -divisor)
    return _merge_halves(_collect(quotient))


def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if divisor == 0:
        raise GraphError(f"dimension {dividend} is divided by zero")
    if (exact := divide_exactly(dividend, divisor)) is not None:
        return exact
    if terms_of(divisor)[0][1] < 0:
        return -dividend // -divisor
    if isinstance(divisor, Expr):
        return _atom("//", dividend, divisor)
    # Multiples of the divisor move out of the quotient: (5*N+7)//4 is N+(N+3)//4+1.
    whole = _collect(
        (monomial, -(-factor // divisor) if monomial and factor < 0 else factor // divisor)
        for monomial, factor in terms_of(dividend)
    )
    rest = _sum(dividend, whole * -divisor)
    return whole + (_quotient(rest, divisor) if isinstance(rest, Expr) else 0)


def _quotient(dividend: Expr, divisor: int) -> Dim:
    """The normal form of a quotient whose dividend has coefficients below the divisor."""
    common = math.gcd(divisor, *[factor for monomial, factor in dividend.terms if monomial])
    if common > 1:
        reduced = _collect((monomial, factor // common) for monomial, factor in dividend.terms)
        return reduced // (divisor // common)
    for monomial, factor in dividend.terms:
        inner = as_quotient(monomial)
        if inner and abs(factor) == 1 and inner[1] * divisor <= _MAX_MERGED_DIVISOR:
            # (x//m + y)//d is (x + m*y)//(m*d), and -(x//m) is (m-1-x)//m.
            x, m = inner
            y = _collect(term for term in dividend.terms if term[0] != monomial)
            return ((x if factor > 0 else m - 1 - x) + m * y) // (m * divisor)
    if dividend.terms[0][1] < 0:
        return -((divisor - 1 - dividend) // divisor)
    return _atom("//", dividend, divisor)


def _merge_halves(dim: Dim) -> Dim:
    """The shortest form of a linear size under N//2 + (N+1)//2 == N."""
    if isinstance(dim, int) or len(dim.terms[0][0]) > 1:
        return dim
    for monomial, factor in dim.terms:  # first round every half down, which is a unique form
        if (half := _halved(monomial)) and constant_term(half):
            dim = _with_other_half(dim, monomial, factor, half)
    for monomial, factor in terms_of(dim):
        if half := _halved(monomial):
            other = _with_other_half(dim, monomial, factor, half)
            dim = min(dim, other, key=lambda form: len(terms_of(form)))
    return dim


def _halved(monomial: Monomial) -> Dim | None:
    """x, if the monomial is x//2 and x is linear."""
    match as_quotient(monomial):
        case (Expr() as dividend, 2) if len(dividend.terms[0][0]) == 1:
            return dividend
    return None


def _with_other_half(dim: Dim, monomial: Monomial, factor: int, halved: Dim) -> Dim:
    rounding = constant_term(halved)
    whole = halved - rounding
    other = _atom("//", whole + 1 - rounding, 2)
    return _sum(dim, Expr(((monomial, -factor),)), whole * factor, other * -factor)


def minimum(first: Dim, *others: Dim) -> Dim:
    return _extreme("min", (first, *others))


def maximum(first: Dim, *others: Dim) -> Dim:
    return _extreme("max", (first, *others))


def _extreme(op: str, operands: tuple[Dim, ...]) -> Dim:
    if not any(isinstance(operand, Expr) for operand in operands):
        return min(operands) if op == "min" else max(operands)
    candidates: set[Dim] = set()
    for operand in operands:
        shift = constant_term(operand)
        match terms_of(operand - shift):
            case (((Atom() as inner,), 1),) if inner.op == op:
                candidates.update(member + shift for member in inner.operands)
            case _:
                candidates.add(operand)
    if len(candidates) > MAX_DIM_TERMS:
        raise GraphError(f"a dimension has more than {MAX_DIM_TERMS} terms")
    kept = sorted(candidates, key=lambda x: (isinstance(x, int), str(x - constant_term(x))))
    sign = 1 if op == "min" else -1
    for x in kept[::-1]:
        if any(y is not x and is_nonnegative(sign * (x - y)) for y in kept):
            kept.remove(x)
    shift = constant_term(kept[0])  # min(N+1,9) is min(N,8)+1
    return _atom(op, *[x - shift for x in kept]) + shift if len(kept) > 1 else kept[0]


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "//": operator.floordiv,
    "min": minimum,
    "max": maximum,
}


@lru_cache(maxsize=4096)
def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim` is provably 0 or more at every size. False means only that no proof was found.

    The proof replaces one atom after another by a bound on it, the outermost first.
    """
    if all(factor >= 0 and all(map(_is_a_size, monomial)) for monomial, factor in terms_of(dim)):
        return True
    atoms = dim.atoms if isinstance(dim, Expr) else set()
    if not 0 < len(atoms) <= _MAX_ATOMS_IN_PROOF:
        return False
    atom = max(atoms, key=lambda atom: (atom.depth, atom))
    try:
        linear = split_linear(dim, atom)
        return linear is not None and _is_bounded_below(atom, *linear)
    except GraphError:  # a bound grew past the limits
        return False


def _is_a_size(variable: str) -> bool:
    if type(variable) is not Atom:
        return True
    return (any if variable.op == "max" else all)(map(is_nonnegative, variable.operands))


def _is_bounded_below(atom: Atom, slope: Dim, rest: Dim) -> bool:
    """Whether slope * atom + rest is provably 0 or more."""
    if atom.op != "//":
        one_suffices = is_nonnegative(slope if atom.op == "max" else -slope)
        cases = (is_nonnegative(_sum(slope * operand, rest)) for operand in atom.operands)
        return any(cases) if one_suffices else all(cases)
    dividend, divisor = atom.operands
    if isinstance(divisor, Expr):
        ends = rest, _sum(slope * dividend, rest)  # the quotient lies between 0 and the dividend
        return _is_a_size(atom) and all(map(is_nonnegative, ends))
    # divisor * atom lies between dividend - (divisor - 1) and dividend.
    scaled = _sum(slope * dividend, divisor * rest, divisor - 1)
    return is_nonnegative(scaled) and is_nonnegative(_sum(scaled, slope * (1 - divisor)))
