"""Output that is coloured on a terminal and plain when piped."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType


def show(*items: RenderableType) -> None:
    """Print tables or text. Text is never read as markup."""
    width = None if sys.stdout.isatty() else 10_000  # a pipe has no edge to wrap at
    console = Console(markup=False, highlight=False, emoji=False, width=width)
    with console.capture() as captured:
        for item in items:
            console.print(item)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def working(activity: str) -> Iterator[None]:
    """A spinner on a terminal while something long runs."""
    if not sys.stderr.isatty():
        yield
        return
    with Console(stderr=True, markup=False).status(activity):
        yield
