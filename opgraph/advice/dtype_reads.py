"""Finds code that takes its dtype from a tensor that an edit would change, as in `.to(h.dtype)`.

The graph has only the dtype that such code got in one run, so this reads the Python source.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from opgraph.advice.edits import Advice
from opgraph.ir import Node, Origin
from opgraph.sources import Sources

_CONDITION = "; code that takes its dtype from this tensor must then name the old one"


def checked_against_source(advice: Advice, sources: Sources) -> Advice | None:
    """None if other code would follow the edit's dtype. Without source, it gains a condition."""
    changed = [old.node for old, new in advice.trial.new.items() if old.dtype is not new.dtype]
    edited = advice.call.origin
    if not (changed and edited and edited.file):
        return advice
    calls = advice.call, *changed, *advice.retyped
    functions = {_function_of(call, sources) for call in calls}
    own = _function_of(advice.call, sources)
    # In another function, any of its variables may hold the tensor.
    if any(x and _reads_dtype(x, edited.line if x is own else None) for x in functions):
        return None
    is_checked = own and sources.changed.isdisjoint(x.origin.file for x in calls if x.origin)
    return advice if is_checked else replace(advice, text=advice.text + _CONDITION)


def _function_of(call: Node, sources: Sources) -> ast.AST | None:
    """The innermost function around the call's line, or else the whole file."""
    origin = call.origin or Origin()
    source = "".join(sources.lines(origin.file))
    around = (x for first, last, x in _functions(source) if first <= origin.line <= last)
    return next(around, None)


@lru_cache(maxsize=32)
def _functions(source: str) -> list[tuple[int, int, ast.AST]]:
    """Each with its first and last line, inner ones first."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    found = [x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef | ast.Lambda)]
    whole = 1, len(source.splitlines()), tree
    return [*((x.lineno, x.end_lineno or x.lineno, x) for x in reversed(found)), whole]


@lru_cache(maxsize=1024)
def _reads_dtype(function: ast.AST, since: int | None) -> bool:
    """Whether it reads the dtype of a variable assigned from that line on, or with None, of any."""
    assigned: dict[str, tuple[int, int]] = {}  # where each is first assigned
    for node in ast.walk(function):
        if isinstance(node, ast.arg) and since is None:
            assigned[node.arg] = 0, 0
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
            end = node.end_lineno or 0, node.end_col_offset or 0
            for name in _variables(node, ast.Store) if end[0] >= (since or 0) else ():
                assigned[name] = min(end, assigned.get(name, end))
    return any(
        name in assigned and assigned[name] <= (tensor.lineno, tensor.col_offset)
        for tensor in filter(None, map(_lender_of_dtype, ast.walk(function)))
        for name in _variables(tensor, ast.Load)
    )


def _variables(tree: ast.AST, use: type[ast.expr_context]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, use):
            yield ast.unparse(node)


def _lender_of_dtype(node: ast.AST) -> ast.expr | None:
    """The tensor whose dtype an expression takes."""
    match node:
        case ast.Attribute(tensor, name) if name == "dtype" or name.startswith("new_"):
            return tensor
        case ast.Call(ast.Attribute(_, "to"), [ast.Name() as tensor]):
            return tensor
        case ast.Call(ast.Attribute(_, name), [tensor, *_]) if name.endswith(("type_as", "_like")):
            return tensor
    return None
