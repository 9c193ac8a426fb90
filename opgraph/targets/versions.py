"""Loads several versions of a program in one process."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from opgraph.ir import Graph, OpgraphError
from opgraph.targets.loading import load_offering, require_program


def load_versions(targets: Sequence[str], words: Sequence[str]) -> list[Graph]:
    """The arguments go to those targets that do not hold their own input types."""
    for target in targets:
        require_program(target)
    loaded = []
    for target in targets:
        with _own_imports():
            loaded.append(load_offering(target, words))
    if words and not any(takes_arguments for _, takes_arguments in loaded):
        raise OpgraphError(f"neither side takes arguments; unexpected {' '.join(words)}")
    return [graph for graph, _ in loaded]


@contextmanager
def _own_imports() -> Iterator[None]:
    """Forgets the modules that a program imports from the folders that it adds to the path.

    Otherwise the next version would get this one's `layers.py` in place of its own.
    """
    path, modules = list(sys.path), set(sys.modules)
    try:
        yield
    finally:
        folders = [Path(x).resolve() for x in Counter(sys.path) - Counter(path)]
        own = [name for name in set(sys.modules) - modules if _is_from(name, folders)]
        for name in own:
            del sys.modules[name]
        sys.path[:] = path


def _is_from(name: str, folders: Sequence[Path]) -> bool:
    """Whether the module's top-level package lies directly in one of the folders."""
    spec = getattr(sys.modules.get(name.partition(".")[0]), "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return any(place and Path(place).parent.resolve() in folders for place in places)
