"""Finds the sizes at which the cpu back end plans differently, by watching its own comparisons.

A threshold is any `<`, `<=`, `>`, `>=`, `min` or `max` in the modules that plan. They are read from
the source, so a new or changed one is searched for with no change here.
"""

import ast
import contextlib
import inspect
from types import CodeType, FunctionType
from unittest import mock

from opgraph.backends.cpu.planning import (
    attention,
    axis_orders,
    binding,
    grid,
    host,
    layout,
    order,
    pairs,
    plan,
    prefetches,
    product_tiles,
    products,
    shared_loads,
    short_rows,
    tasks,
    tiling,
    winograd,
)

PLANNERS = (
    *(attention, binding, axis_orders, host, products, pairs, product_tiles, prefetches, tasks),
    *(order, shared_loads, layout, short_rows, tiling, grid, plan, winograd),
)
KIND = "kind of kernel"  # its style, and the options that change how its loops nest


class _Watcher(ast.NodeTransformer):
    """Makes each threshold report its outcome, under a name such as "tiling: size > 256"."""

    def __init__(self, module):
        self.prefix = module.__name__.rpartition(".")[2]
        self.names = []

    def name(self, node):
        name = f"{self.prefix}: {ast.unparse(node)}"
        while name in self.names:
            name += " again"
        self.names.append(name)
        return ast.Constant(name)

    def visit_Compare(self, node):
        if not any(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in node.ops):
            return self.generic_visit(node)
        arguments = [self.name(node), self.generic_visit(node)]
        return ast.Call(ast.Name("_compared", ast.Load()), arguments, [])

    def visit_Call(self, node):
        if ast.unparse(node.func) not in ("min", "max") or len(node.args) < 2:
            return self.generic_visit(node)
        arguments = [self.name(node), node.func, *self.generic_visit(node).args]
        return ast.Call(ast.Name("_chose", ast.Load()), arguments, [])


def _code_objects(code):
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _code_objects(inner)


def _functions(module):
    members = list(vars(module).values())
    members += [x for kind in members if isinstance(kind, type) for x in vars(kind).values()]
    found = [inspect.unwrap(x.fget if isinstance(x, property) else x) for x in members]
    functions = [x for x in found if isinstance(x, FunctionType)]
    return [x for x in functions if x.__code__.co_filename == module.__file__]


def _watched_code():
    """Every threshold's name, and for each function its own code and the code that reports."""
    names, swaps = [], []
    for module in PLANNERS:
        watcher = _Watcher(module)
        tree = ast.fix_missing_locations(watcher.visit(ast.parse(inspect.getsource(module))))
        codes = {x.co_qualname: x for x in _code_objects(compile(tree, module.__file__, "exec"))}
        swaps += [(x, x.__code__, codes[x.__code__.co_qualname]) for x in _functions(module)]
        names += watcher.names
    return names, swaps


THRESHOLDS, _SWAPS = _watched_code()


@contextlib.contextmanager
def watching():
    """Gives a set that collects (threshold, outcome), and each kernel's kind and options.

    Nothing is compiled meanwhile, so the plans cannot run.
    """
    seen = set()

    def compared(name, outcome):
        seen.add((name, bool(outcome)))
        return outcome

    def chose(name, choose, first, *others):
        chosen = choose(first, *others)
        seen.add((name, chosen == first))
        return chosen

    def kernel(body, variant, target):
        if variant:
            blocks = variant.blocked + variant.short_blocks
            seen.add((KIND, (variant.style, variant.banks, blocks, variant.period > 0)))
            seen.update((f"{variant.style.name} {x}", y) for x, y in variant._asdict().items())
        return _NoKernel()

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(plan, "compiled_kernel", kernel))
        for module in PLANNERS:
            stack.enter_context(mock.patch.dict(vars(module), _compared=compared, _chose=chose))
        for function, plain, watched in _SWAPS:
            function.__code__ = watched
            stack.callback(setattr, function, "__code__", plain)
        yield seen


class _NoKernel:
    def address(self, name):
        return 0


def crossings(outcomes, low, high, is_wanted):
    """Each n at which `outcomes(n)` and `outcomes(n + 1)` differ in a way that `is_wanted`."""
    if not is_wanted(outcomes(low), outcomes(high)):
        return
    if high - low == 1:
        yield low
        return
    middle = (low + high) // 2
    yield from crossings(outcomes, low, middle, is_wanted)
    yield from crossings(outcomes, middle, high, is_wanted)
