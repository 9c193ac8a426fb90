"""Output that is coloured on a terminal and plain when piped."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.text import Text


def show(*items: RenderableType) -> None:
    """Print tables or text. Text is never read as markup."""
    width = None if sys.stdout.isatty() else 10_000  # a pipe has no edge to wrap at
    console = Console(markup=False, highlight=False, emoji=False, width=width)
    with working("Formatting"), console.capture() as captured:
        for item in items:
            if isinstance(item, Text) and not console.is_terminal:  # which is far quicker
                console.out(item.plain)
            else:
                console.print(item)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def show_json(data: object) -> None:
    print(json.dumps(data, indent=2))


@contextmanager
def working(activity: str) -> Iterator[Callable[[str], None]]:
    """A spinner and a clock on a terminal while something long runs. Yields a way to rename it."""
    if not sys.stderr.isatty():
        yield lambda activity: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    # What the work prints to standard output may be piped, and must stay there.
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(activity, total=None)
        yield lambda activity: progress.update(task, description=activity, refresh=True)
