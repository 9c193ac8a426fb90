"""The Python files that a graph's origins name, as far as they still hold the program."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opgraph.ir import Graph
from opgraph.ir.node import short_path


class Sources(NamedTuple):
    """A file in `changed` counts as missing, since its lines may now be other code."""

    changed: frozenset[str] = frozenset()

    @classmethod
    def of(cls, graph: Graph, target: object) -> Sources:
        """If `graph` was read from the file `target`, those modified after that have changed."""
        if not (isinstance(target, str | Path) and os.path.isfile(target)):
            return cls()
        levels = filter(None, (graph, graph.program, graph.torch_npu))
        named = {node.origin.file for level in levels for node in level.nodes if node.origin}
        files, saved = filter(os.path.isfile, named), os.path.getmtime(target)
        return cls(frozenset(file for file in files if os.path.getmtime(file) > saved))

    def lines(self, file: str) -> list[str]:
        """Nothing from any other kind of file than Python's."""
        if file in self.changed or not file.lower().endswith(".py"):
            return []
        linecache.checkcache(file)
        return linecache.getlines(file)

    def line(self, file: str, number: int) -> str:
        lines = self.lines(file)
        return lines[number - 1].strip() if 1 <= number <= len(lines) else ""

    def notes(self) -> Iterator[str]:
        for file in sorted(self.changed):
            yield f"{short_path(file)} has changed since the graph was saved, so it is not quoted."


AS_THEY_STAND = Sources()
