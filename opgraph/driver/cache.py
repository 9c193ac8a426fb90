"""A bounded cache that threads may share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Cache(Generic[Item]):
    """Forgets the entry used longest ago. It takes no lock, so that `fork` cannot strand one."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.items: dict[Hashable, Item] = {}

    def get(self, key: Hashable, make: Callable[[], Item]) -> Item:
        item = self.items.pop(key, None)
        self.items[key] = item = make() if item is None else item
        while len(self.items) > self.capacity:
            with suppress(KeyError, RuntimeError, StopIteration):  # another thread got there first
                del self.items[next(iter(self.items))]
        return item
