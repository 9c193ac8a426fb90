"""What an import assumes of named sizes. Each assumption becomes a condition of the graph."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ir import Dim, Expr, Shape, dims
from opgraph.ir.algebra import Atom, terms_of
from opgraph.ir.conditions import REQUIRED
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import.reading import InvalidModel

_LARGE = 2**20  # stands for a size that is above the constants in a model


def require_nonnegative(margin: Dim) -> None:
    """In the simplest terms: min(max(N-7,0),1)-1 is not negative where N-8 is not."""
    if dims.is_negative(margin):
        raise InvalidModel("its sizes cannot fit, whatever the inputs are")
    if dims.is_nonnegative(margin):
        return
    if parts := _simpler_margins(margin):
        for part in parts:
            require_nonnegative(part)
    else:
        REQUIRED.note(margin)


def _simpler_margins(margin: Dim) -> list[Dim]:
    """Margins without its one minimum or maximum, which together say the same."""
    match [term for term in terms_of(margin) if any(type(x) is Atom for x in term[0])]:
        case [((Atom(op="min" | "max") as atom,), factor)]:
            cases = [margin + factor * (operand - dims.named(atom)) for operand in atom.operands]
            if (atom.op == "min") == (factor > 0):
                return cases
            possible = [case for case in cases if not dims.is_nonnegative(-case - 1)]
            return possible if len(possible) == 1 else []
    return []


def require_equal(first: Dim, second: Dim) -> None:
    if isinstance(first - second, int) and first != second:
        raise InvalidModel(f"the sizes {first} and {second} should be equal")
    require_nonnegative(first - second)
    require_nonnegative(second - first)


def at_large_sizes(size: Dim) -> int:
    return int(dims.substitute(size, dict.fromkeys(dims.names_in([size]), _LARGE)))


def is_negative(size: Dim) -> bool:
    """A named size is required to have the sign that it has when all names are large."""
    negative = at_large_sizes(size) < 0
    require_nonnegative(-size - 1 if negative else size)
    return negative


def at_least(size: Dim, low: Dim, input_names: set[str]) -> Dim:
    """A bound that only an empty input would reach is left out, and required instead.

    A size from data may well be 0, so only `input_names` are taken to be positive.
    """
    names = dims.names_in([size, low])
    raised = {name: dims.named(name) + (name in input_names) for name in names}
    if not dims.is_nonnegative(dims.substitute(size - low, raised)):
        return dims.maximum(size, low)
    require_nonnegative(size - low)
    return size


def at_most(size: Dim, high: Dim, input_names: set[str]) -> Dim:
    bounded = at_least(high, size, input_names)
    return size if bounded == high else dims.minimum(size, high)


def common_size(sizes: Sequence[Dim]) -> Dim:
    """The simplest of several sizes that must be equal."""
    if len({size for size in sizes if not isinstance(size, Expr)}) > 1:
        raise InvalidModel(f"the sizes {', '.join(map(str, sizes))} should be equal")
    return min(sizes, key=lambda size: len(str(size)) if isinstance(size, Expr) else 0)


def resized(x: Traced, shape: Sequence[Dim]) -> Traced:
    """`x` with other names for its sizes. The graph checks that they agree."""
    for axis, size in enumerate(shape):
        gap = size - x.shape[axis]
        if isinstance(gap, Expr) and not _simpler_margins(gap):
            x = x.tracer.resized(x, axis, size)
        elif gap != 0:
            require_equal(size, x.shape[axis])
            x = x.leading(axis, size)
    return x


def broadcast_shape(*shapes: Shape) -> Shape:
    """Named sizes that differ are taken to be equal, and not to be 1."""
    rank = max(map(len, shapes))
    columns = zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes], strict=True)
    return tuple([common_size([n for n in column if n != 1] or [1]) for column in columns])


def fitted(x: Traced, shape: Shape) -> Traced:
    """`x`, ready to broadcast to `shape`."""
    pairs = zip(x.shape, shape[len(shape) - x.ndim :], strict=True)
    return resized(x, [1 if size == 1 else wanted for size, wanted in pairs])


def aligned(*tensors: Traced) -> list[Traced]:
    """The tensors, ready to broadcast with each other."""
    shape = broadcast_shape(*[x.shape for x in tensors])
    return [fitted(x, shape) for x in tensors]


def reshaped(x: Traced, shape: Sequence[Dim]) -> Traced:
    if x.shape == tuple(shape):
        return x
    if x.size != dims.product(shape):
        x = resized(x.reshape(-1), [dims.product(shape)])
    return x.reshape(tuple(shape))
