"""Sets that merge: each item links to another of its set, and the set's leader to none."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def leader(links: dict[T, T], item: T) -> T:
    """The leader of an item's set. It halves the path there, so that later searches are short."""
    while (parent := links.get(item, item)) is not item:
        links[item] = links.get(parent, parent)
        item = links[item]
    return item
