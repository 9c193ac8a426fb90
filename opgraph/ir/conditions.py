"""Conditions on named dimensions: comparisons of sizes, such as `N % 2 == 0 or N < 8`.

A condition is text, which is parsed and never run as Python.
"""

from __future__ import annotations

import ast
import functools
import keyword
import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import filterfalse

from opgraph.ir import dims
from opgraph.ir.algebra import as_quotient, constant_term
from opgraph.ir.dims import Dim, Expr
from opgraph.ir.errors import GraphError

COMPARISONS: dims.Operations = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_LOGIC: dims.Operations = {bool: bool, ast.Not: operator.not_, ast.And: all, ast.Or: any}
# No size has these, but torch.export records a model's test such as `rows / 2 > 3` as it stands.
_FRACTIONS: dims.Operations = {
    float: float,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
}
_OPERATIONS = {**dims.ARITHMETIC, **COMPARISONS, **_LOGIC, **_FRACTIONS}


@functools.lru_cache(maxsize=1024)
def _parsed(condition: str) -> ast.expr:
    return ast.parse(condition, mode="eval").body


def holds(condition: str, sizes: Mapping[str, int]) -> bool:
    """A condition that divides by zero does not hold."""
    try:
        return bool(dims.evaluate(_parsed(condition), sizes.__getitem__, _OPERATIONS))
    except ArithmeticError:
        return False
    except (SyntaxError, KeyError, TypeError, ValueError):
        raise GraphError(f"{condition!r} is not a condition on the graph's dimensions") from None


def pinned_sizes(conditions: Iterable[str]) -> dict[str, int]:
    """The dimensions for which a condition such as `count0 == 5` leaves one size."""
    sides = [condition.partition(" == ") for condition in conditions]
    return {name: int(size) for name, _, size in sides if name.isidentifier() and size.isdigit()}


def names_in_condition(condition: str) -> set[str]:
    words = re.findall(r"(?<![\w.])[^\W\d]\w*\b(?![(.])", condition)
    return set(filterfalse(keyword.iskeyword, words))


class Margins:
    """Sizes that must not be negative, noted deep in a lowering for whoever is collecting them."""

    def __init__(self) -> None:
        self._noted: ContextVar[list[Dim] | None] = ContextVar("margins", default=None)

    def note(self, margin: Dim) -> None:
        if (noted := self._noted.get()) is not None:
            noted.append(margin)

    @contextmanager
    def collected(self) -> Iterator[list[Dim]]:
        noted: list[Dim] = []
        token = self._noted.set(noted)
        try:
            yield noted
        finally:
            self._noted.reset(token)


# From checks that `Graph.at` repeats once the sizes are known. Only an export needs them listed.
ASSUMED = Margins()
# From lowerings that no check would catch at other sizes. Tracing adds them to the conditions.
REQUIRED = Margins()


def falls_below(size: Dim, least: Dim) -> bool:
    """`size < least`, for a check that refuses such a size. A named size is assumed to pass."""
    margin = size - least
    if isinstance(margin, Expr):
        ASSUMED.note(margin)
        return False
    return margin < 0


def nonnegative_conditions(margins: Iterable[Dim]) -> list[str]:
    """Conditions which say that no margin is negative, less those that the others imply."""
    least: dict[Dim, int] = {}
    for margin in map(_solved, filterfalse(dims.is_nonnegative, dict.fromkeys(margins))):
        size, bound = margin - constant_term(margin), -constant_term(margin)
        least[size] = max(bound, least.get(size, bound))
    names = {name: dims.named(name) for name in dims.names_in(least)}
    raised = {name: size + max(0, least.get(size, 0)) for name, size in names.items()}
    return [
        _at_least(size, bound)
        for size, bound in least.items()
        if not dims.is_nonnegative(
            (size if size in names.values() else dims.substitute(size, raised)) - bound
        )
    ]


def _solved(margin: Dim) -> Dim:
    """A simpler margin that is negative at the same sizes: N-3 for (N+1)//2-2."""
    if not isinstance(margin, Expr):
        return margin
    margin //= math.gcd(*[factor for monomial, factor in margin.terms if monomial])
    for monomial, factor in margin.terms if isinstance(margin, Expr) else ():
        if abs(factor) == 1 and (quotient := as_quotient(monomial)):
            dividend, divisor = quotient
            rest = margin - Expr(((monomial, factor),))
            if isinstance(rest, int):
                return _solved(
                    (dividend if factor > 0 else divisor - 1 - dividend) + divisor * rest
                )
    return margin


def _at_least(size: Dim, bound: int) -> str:
    is_negated = isinstance(size, Expr) and all(factor < 0 for _, factor in size.terms)
    return f"{-size} <= {-bound}" if is_negated else f"{size} >= {bound}"
