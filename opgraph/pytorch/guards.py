"""What torch.export assumed about the dynamic sizes, as conditions that the graph checks."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from opgraph.ir import Dim, GraphError, dims
from opgraph.ir.conditions import COMPARISONS, holds
from opgraph.ir.errors import NeedsFixedSize
from opgraph.pytorch.tensors import exact_ratio, stride_of, symbol_name

_LEAST_CHECKED = 3  # like PyTorch, run sizes 0 and 1 although export took them to be at least 2
# PyTorch's functions that compare sizes only to choose the strides of a result.
_LAYOUT_CHECK = re.compile(r"_prims_common.* in (\w*(contiguous|channels_last)|should_swap|ge\b)")


def conditions_of(
    program: Any, fakes: list[Any], names: frozenset[str], needs_layout_guards: bool
) -> list[str]:
    """`fakes` are the program's flattened arguments.

    Layout guards, such as that a halved size is not 1, matter only to a model that can see them.
    """
    shape_env = detect_fake_mode(fakes).shape_env
    symbols = {symbol for size in program.range_constraints for symbol in size.free_symbols}
    args, keywords = pytree.tree_unflatten(fakes, program.call_spec.in_spec)
    parameters = program.module_call_graph[0].signature.forward_arg_names or ()
    in_our_names = _Renaming(
        {str(symbol): symbol_name(symbol, shape_env) for symbol in symbols},
        dict(zip(parameters, args, strict=False)) | keywords,
    )

    def translated(guards: Iterable[str]) -> Iterator[str]:
        for guard in guards:
            try:
                tree = in_our_names.visit(ast.parse(guard, mode="eval").body)
                holds(ast.unparse(tree), dict.fromkeys(names, 2))
            except (GraphError, LookupError, AttributeError, ValueError):
                raise NeedsFixedSize(
                    f"torch.export assumed {guard}, which a graph cannot check; fix those sizes"
                ) from None
            yield from _simplified(tree)

    needless = set(translated(() if needs_layout_guards else _layout_guards(shape_env, symbols)))
    assumed = [*_guards(program), *_guards_of_decompositions(shape_env, symbols)]
    guards = [guard for guard in translated(assumed) if guard not in needless]
    return [*translated(_ranges(program, shape_env)), *guards]


def _layout_guards(shape_env: Any, symbols: set[Any]) -> Iterator[str]:
    """Equations are left out, since PyTorch may have used them to simplify sizes."""
    for guard in shape_env.guards:
        claim = shape_env.replace(guard.expr)
        if _is_layout_guard(guard) and claim.free_symbols <= symbols and not claim.is_Equality:
            yield PythonPrinter().doprint(claim)


def _guards_of_decompositions(shape_env: Any, symbols: set[Any]) -> Iterator[str]:
    """A decomposition may branch on sizes too, after export has listed its own guards."""
    claims = [x.expr for x in shape_env.guards if not _is_layout_guard(x)]
    claims += [x.expr for x in shape_env.deferred_runtime_asserts.get(None, ())]
    for claim in claims:
        claim = claim if claim.free_symbols <= symbols else shape_env.replace(claim)
        if claim.free_symbols and claim.free_symbols <= symbols:
            yield PythonPrinter().doprint(claim)


def _is_layout_guard(guard: Any) -> bool:
    return bool(_LAYOUT_CHECK.search(str(guard.sloc.framework_loc)))


def _ranges(program: Any, shape_env: Any) -> Iterator[str]:
    """As declared, and as export has narrowed them since."""
    for size, declared in program.range_constraints.items():
        allowed = declared & shape_env.var_to_range.get(size, declared)
        if free_unbacked_symbols(size):  # the graph's own assertions bound a size from data
            continue
        if allowed.lower >= _LEAST_CHECKED:
            yield f"{size} >= {allowed.lower}"
        if allowed.upper.is_Integer:
            yield f"{size} <= {allowed.upper}"


def _guards(program: Any) -> Iterator[str]:
    yield from program._guards_code
    assertion = torch.ops.aten._assert_scalar.default
    for node in program.graph.find_nodes(op="call_function", target=assertion):
        claim = getattr(node.args[0], "meta", {}).get("val")
        if isinstance(claim, torch.SymBool) and not free_unbacked_symbols(claim):
            yield PythonPrinter().doprint(claim.node.expr)


def _simplified(tree: ast.expr) -> list[str]:
    """The guard with its sizes in normal form, less the parts that hold at every size."""
    match tree:
        case ast.BoolOp(ast.And(), members):
            return [condition for member in members for condition in _simplified(member)]
        case ast.Compare(left, [sign], [right]):
            with suppress(GraphError):  # a side is a fraction
                x, y = dims.read_dim(left), dims.read_dim(right)
                if _always_holds(sign, x - y):
                    return []
                tree = ast.Compare(_tree(x), [sign], [_tree(y)])
    return [ast.unparse(tree)]


def _tree(size: Dim) -> ast.expr:
    return ast.parse(str(size), mode="eval").body


def _always_holds(sign: ast.cmpop, difference: Dim) -> bool:
    possible = {
        -1: not dims.is_nonnegative(difference),
        0: not (dims.is_nonnegative(difference - 1) or dims.is_nonnegative(-difference - 1)),
        1: not dims.is_nonnegative(-difference),
    }
    return all(COMPARISONS[type(sign)](side, 0) for side in possible if possible[side])


class _Renaming(ast.NodeTransformer):
    """Puts named dimensions in the place of `s77` and of `L['x'].size()[0]`."""

    def __init__(self, symbols: dict[str, str], arguments: dict[str, Any]) -> None:
        self._symbols = symbols
        self._arguments = arguments

    def visit_Name(self, tree: ast.Name) -> ast.expr:
        return ast.Name(self._symbols.get(tree.id, tree.id))

    def visit_Call(self, tree: ast.Call) -> ast.AST:
        """A rounded quotient or multiple of sizes is a size, with no need for fractions."""
        match self.generic_visit(tree):
            case ast.Call(ast.Attribute(_, "floor" | "ceil" as way), [ast.BinOp(a, ast.Div(), b)]):
                with suppress(GraphError):
                    x, y = dims.read_dim(a), dims.read_dim(b)
                    return _tree(x // y if way == "floor" else -(-x // y))
            case ast.Call(
                ast.Attribute(_, "trunc"),
                [ast.BinOp(ast.Constant(float(factor)), ast.Mult(), ast.Call(cast, [size]))],
            ) if ast.unparse(cast) == "torch.sym_float" and (ratio := exact_ratio(factor)):
                return _tree(dims.read_dim(size) * ratio[0] // ratio[1])
        return tree

    def visit_Subscript(self, tree: ast.Subscript) -> ast.expr:
        return _tree(stride_of(self._look_up(tree)))

    def _look_up(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Name("L"):
                return self._arguments
            case ast.Subscript(ast.Subscript(ast.Name("L"), ast.Constant(str(name))), key) if (
                name not in self._arguments
            ):  # a member of *args, which export calls args_0
                return self._arguments[f"{name}_{ast.literal_eval(key)}"]
            case ast.Subscript(owner, key):
                return self._look_up(owner)[ast.literal_eval(key)]
            case ast.Call(ast.Attribute(owner, "size" | "stride" as method)):
                return getattr(self._look_up(owner), method)()
            case ast.Attribute(owner, field):
                return getattr(self._look_up(owner), field)
        raise ValueError
