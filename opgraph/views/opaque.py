"""How much of a program is opaque: the calls that a report's figures leave out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import RenderableType
from rich.filesize import decimal
from rich.text import Text

from opgraph.ascend import Launches
from opgraph.display.labels import printable
from opgraph.ir import Node
from opgraph.ir.opaque import place_lines, places_of


def _tensor_bytes(calls: Iterable[Node]) -> int:
    """Of the operands and results, which is all that is known of the calls' work."""
    return sum(int(x.spec.nbytes) for call in calls for x in (*call.operands, *call.results))


def to_dict(launches: Launches) -> dict[str, Any]:
    calls = launches.opaque_calls
    operators = [
        {
            "name": name,
            "why": why,
            "calls": len(origins),
            "sources": list(dict.fromkeys(origin.source for origin in origins)),
        }
        for (name, why), origins in places_of(calls).items()
    ]
    return {
        "calls": len(calls),
        "share_of_calls": len(calls) / len(launches.calls) if calls else 0.0,
        "tensor_bytes": _tensor_bytes(calls),
        "duration_us": None if calls else 0.0,
        "operators": operators,
    }


def render(launches: Launches) -> Iterator[RenderableType]:
    if calls := launches.opaque_calls:
        size = f"Their tensors hold {decimal(_tensor_bytes(calls))}."
        yield Text(f"{launches.opaque_note} {size}", "magenta")
        yield from (Text(printable(line), "magenta") for line in place_lines(places_of(calls)))
