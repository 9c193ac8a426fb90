"""Makes a model fail on input sizes that its graph is not valid for.

ONNX has no assertion. Each check is a Gather whose index is out of range unless its condition
holds, and whose name, which the error quotes, is the condition. The inputs pass through a Reshape
that depends on the checks, so these run first and no optimizer can drop them.
"""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Iterator, Sequence

from opgraph.ir import Expr, GraphError, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import COMPARISONS
from opgraph.ir.errors import Unsupported

from .builder import Builder, Label, OnnxValue
from .sizes import axis_size

_COMPARISONS: dims.Operations = {
    **COMPARISONS,
    ast.Eq: OnnxValue.equals,
    ast.NotEq: lambda x, y: ~x.equals(y),
}
_FRACTIONS: dict[type | str, str] = {
    **{ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Pow"},
    **{"min": "Min", "max": "Max", "abs": "Abs", "floor": "Floor", "ceil": "Ceil"},
}


def check_sizes(
    builder: Builder, inputs: Sequence[tuple[str, OnnxValue]], conditions: Sequence[str]
) -> OnnxValue | None:
    """A tensor that is [0] once all checks have passed, or None if there is nothing to check."""
    builder.label = Label("sizes")
    passed = nothing = builder.constant([0])
    for claim, truth in _claims(builder, inputs, conditions):
        index = builder.apply("Where", nothing, 1, condition=truth, sized=(1,))
        builder.label = Label(f"requires {claim}")
        passed = passed.apply("Gather", indices=index)
        builder.label = Label("sizes")
    return None if passed is nothing else passed


def after(passed: OnnxValue, x: OnnxValue) -> OnnxValue:
    """`x`, once the checks have passed. A 0 in Reshape's argument keeps a size, without a copy."""
    zeros = passed.apply("Tile", repeats=[x.ndim], sized=(x.ndim,))
    return x.apply("Reshape", shape=zeros)


def _claims(
    builder: Builder, inputs: Sequence[tuple[str, OnnxValue]], conditions: Sequence[str]
) -> Iterator[tuple[str, OnnxValue]]:
    for name, tensor in inputs:
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, Expr):
                found, expected = axis_size(tensor, axis), builder.sizes.compute(size)
                if found is not expected:
                    yield f"{name}.shape[{axis}] == {size}", found.equals(expected)
    for condition in conditions:
        yield condition, _truth(builder, condition)


def _truth(builder: Builder, condition: str) -> OnnxValue:
    @functools.cache
    def gives(tree: ast.expr, wanted: bool) -> OnnxValue:
        """Whether Python's evaluation gives `wanted`. One that divides by zero gives neither."""
        match tree:
            case ast.UnaryOp(ast.Not(), operand):
                return gives(operand, not wanted)
            case ast.BoolOp(sign, [*members, last]):
                stops_on, result = isinstance(sign, ast.Or), gives(last, wanted)
                for member in reversed(members):
                    result = gives(member, not stops_on) & result
                    result = gives(member, stops_on) | result if wanted == stops_on else result
                return result
            case ast.Compare(left, [sign], [right]):
                truth: OnnxValue = _COMPARISONS[type(sign)](
                    *_of_one_type(number(left), number(right))
                )
            case _:
                truth = ~number(tree).equals(0)
        nonzero = [~y.equals(0) for y in map(number, _divisors(tree)) if not y.number]
        return functools.reduce(operator.and_, nonzero, truth if wanted else ~truth)

    def number(tree: ast.expr) -> OnnxValue:
        """A size in int64, and a fraction in float64."""
        try:
            return builder.sizes.vector([dims.read_dim(tree)])
        except GraphError:
            pass
        match tree:
            case ast.Constant(float(fraction) | bool(fraction)):
                return builder.constant([fraction], dt.float64)
            case ast.BinOp(left, sign, right) if type(sign) in _FRACTIONS:
                name, operands = _FRACTIONS[type(sign)], [left, right]
            case ast.UnaryOp(ast.USub(), operand):
                name, operands = "Neg", [operand]
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands) if name in _FRACTIONS:
                name = _FRACTIONS[name]
            case _:
                raise Unsupported(f"a model cannot check {ast.unparse(tree)}, in {condition!r}")
        return builder.apply(name, *[number(x).to(dt.float64) for x in operands])

    return gives(ast.parse(condition, mode="eval").body, True)


def _of_one_type(x: OnnxValue, y: OnnxValue) -> tuple[OnnxValue, OnnxValue]:
    return (x, y) if x.dtype is y.dtype else (x.to(dt.float64), y.to(dt.float64))


def _divisors(tree: ast.expr) -> Iterator[ast.expr]:
    for part in ast.walk(tree):
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Div | ast.FloorDiv | ast.Mod):
            yield part.right
