"""Dimensions and shapes: numbers or expressions of names, and their text."""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from opgraph.ir.algebra import Dim as Dim
from opgraph.ir.algebra import Expr as Expr
from opgraph.ir.algebra import divide_exactly as divide_exactly
from opgraph.ir.algebra import is_nonnegative as is_nonnegative
from opgraph.ir.algebra import maximum as maximum
from opgraph.ir.algebra import minimum as minimum
from opgraph.ir.algebra import named as named
from opgraph.ir.algebra import split_linear
from opgraph.ir.errors import GraphError, NeedsFixedSize
from opgraph.ir.limits import MAX_SPEC_LENGTH

Shape = tuple[Dim, ...]

# What each type of literal, operator and function name means in the text of a size.
Operations = Mapping[type | str, Callable[..., Any]]
ARITHMETIC: Operations = {
    int: int,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    "min": minimum,
    "max": maximum,
    "abs": abs,
}
_EXAMPLES = "such as 3, N, 2*N+1 or (N+1)//2"


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def substitute(item: Any, sizes: Mapping[str, Dim]) -> Any:
    """`item` with every named dimension in it, also inside tuples, replaced by its size."""
    if isinstance(item, Expr):
        return item.at(sizes)
    if isinstance(item, tuple):
        return tuple([substitute(member, sizes) for member in item])
    return item


def names_in(dims: Iterable[object]) -> set[str]:
    return {name for dim in dims if isinstance(dim, Expr) for name in dim.names}


@functools.lru_cache(maxsize=256)
def solutions(*given: Expr) -> list[tuple[str, Expr, Dim, Dim]]:
    """How to find the names from the sizes of these dimensions: (name, dimension, slope, rest).

    The dimension equals slope * name + rest, and those two hold only names that come earlier.
    """
    unused = sorted(dict.fromkeys(given), key=lambda dim: (len(dim.terms[0][0]), len(dim.terms)))
    found: dict[str, tuple[str, Expr, Dim, Dim]] = {}
    count = -1
    while count < len(found):  # until a round finds no more
        count = len(found)
        for dim in unused:
            unknown = [name for name in dim.names if name not in found]
            if len(unknown) == 1 and (linear := split_linear(dim, unknown[0])):
                found[unknown[0]] = unknown[0], dim, *linear
    return list(found.values())


def fixed(dim: Dim, why: str) -> int:
    """`dim` as a number, for the few lowerings that cannot do without one."""
    if isinstance(dim, Expr):
        raise NeedsFixedSize(f"dimension {dim} needs a fixed size, because {why}")
    return dim


def is_negative(dim: Dim) -> bool:
    """Whether `dim` is a number below 0. To refuse a size, use `conditions.falls_below`."""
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
        raise GraphError(f"{given!r} is not a dimension {_EXAMPLES}") from None


def read_dim(tree: ast.expr) -> Dim:
    try:
        dim: Dim = evaluate(tree, named, ARITHMETIC)
    except (KeyError, TypeError, ZeroDivisionError):
        raise GraphError(f"{ast.unparse(tree)!r} is not a dimension {_EXAMPLES}") from None
    return dim


def evaluate(tree: ast.expr, look_up: Callable[[str], Any], operations: Operations) -> Any:
    """The value of a size or a condition. Syntax that `operations` lacks raises KeyError."""

    def value(tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(number):
                return operations[type(number)](number)
            case ast.Name(name):
                return look_up(name)
            case ast.UnaryOp(sign, operand):
                return operations[type(sign)](value(operand))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                return operations[type(sign)](value(left), value(right))
            case ast.BoolOp(sign, members):
                return operations[type(sign)](map(value, members))
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), members):
                return operations[name](*map(value, members))
        raise KeyError(type(tree))

    return value(tree)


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
