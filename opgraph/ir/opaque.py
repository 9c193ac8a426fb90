"""The node for an operator that opgraph cannot map, and the error that refuses to run it."""

from __future__ import annotations

from collections.abc import Iterable

from opgraph.ir.errors import GraphError, Unsupported
from opgraph.ir.node import Kind, Node, Origin, Primitive
from opgraph.ir.spec import TensorSpec

# For each operator's name and the reason that it is not mapped: every place that uses it.
Places = dict[tuple[str, str], list[Origin]]

_MAX_PLACES_LISTED = 5


def _opaque_rule(
    *operands: TensorSpec,
    name: str,
    why: str,
    results: tuple[TensorSpec, ...],
    writes: tuple[int, ...],
) -> list[TensorSpec]:
    if not all(type(text) is str and text.isprintable() for text in (name, why)):
        raise GraphError("`name` and `why` are each one line of text")
    if not (type(results) is tuple and all(type(spec) is TensorSpec for spec in results)):
        raise GraphError("`results` is a tuple of specs")
    positions = range(len(operands))
    if not (type(writes) is tuple and all(type(x) is int and x in positions for x in writes)):
        raise GraphError("`writes` is a tuple of operands' positions")
    if not (results or writes):
        raise GraphError("it has no result; give it an empty one")
    return [*results, *[operands[position] for position in writes]]


# A custom, collective or unmapped operator, of which only the tensors are known. Its results are
# new tensors with the specs `results`, then the new value of each operand in `writes`. It may have
# effects that no result shows, so no pass merges, rewrites, reorders or drops it.
Opaque = Primitive("Opaque", Kind.OPAQUE, _opaque_rule)


def places_of(calls: Iterable[Node]) -> Places:
    places: Places = {}
    for call in calls:
        key = call.attrs["name"], call.attrs["why"]
        places.setdefault(key, []).append(call.origin or Origin())
    return places


def place_lines(places: Places) -> list[str]:
    """Each operator with its reason, and under it the first few places that use it."""
    lines = []
    for (name, why), origins in places.items():
        lines.append(f"  {name}: {why}")
        listed = [f"in {x.module or 'the top module'} {x.source}".strip() for x in origins]
        listed = list(dict.fromkeys(listed))
        lines += [f"    {place}" for place in listed[:_MAX_PLACES_LISTED]]
        if len(listed) > _MAX_PLACES_LISTED:
            lines.append(f"    and in {len(listed) - _MAX_PLACES_LISTED} more places")
    return lines


class Unmapped(Unsupported):
    """`places` has, for each operator and reason, every place that uses it."""

    def __init__(self, places: Places) -> None:
        super().__init__(places)
        self.places = places

    def __str__(self) -> str:
        title = "these operators cannot be mapped to aclnn calls:"
        return "\n".join([title, *place_lines(self.places)])
