"""Conditions on named dimensions, such as `N % 2 == 0`: text that Python never evaluates."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from opgraph.ir.errors import GraphError

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Not: operator.not_,
    ast.And: all,
    ast.Or: any,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (min, max, abs, math.floor, math.ceil, math.trunc)
}


def holds(condition: str, sizes: Mapping[str, int]) -> bool:
    try:
        return bool(_value(ast.parse(condition, mode="eval").body, sizes))
    except ArithmeticError:
        return False
    except (SyntaxError, KeyError, TypeError, ValueError):
        raise GraphError(f"{condition!r} is not a condition on the graph's dimensions") from None


def _value(tree: ast.expr, sizes: Mapping[str, int]) -> Any:
    match tree:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Name(name):
            return sizes[name]
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_value(operand, sizes))
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            return _OPERATORS[type(sign)](_value(left, sizes), _value(right, sizes))
        case ast.BoolOp(sign, members):
            return _OPERATORS[type(sign)](_value(member, sizes) for member in members)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), members):
            return _FUNCTIONS[name](*[_value(member, sizes) for member in members])
    raise ValueError
