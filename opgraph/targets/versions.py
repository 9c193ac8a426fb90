"""Loads several versions of a program in one process."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from opgraph.ir import Graph, OpgraphError
from opgraph.targets.loading import load_target, require_program, takes_arguments


def load_versions(targets: Sequence[str], words: Sequence[str]) -> list[Graph]:
    """The arguments go to those targets that do not hold their own input types."""
    for target in targets:
        require_program(target)
    if words and not any(map(takes_arguments, targets)):
        raise OpgraphError(f"neither side takes arguments; unexpected {' '.join(words)}")
    graphs = []
    for target in targets:
        with _own_imports():
            graphs.append(load_target(target, words if takes_arguments(target) else None))
    return graphs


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
