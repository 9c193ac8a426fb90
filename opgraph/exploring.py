"""`og.explore`, which takes whatever the other public functions make a graph of."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import opgraph
from opgraph.ascend.chips import Chip, as_chip
from opgraph.explorer import render_page
from opgraph.files import write_atomically
from opgraph.ir import Graph, OpgraphError
from opgraph.passes.pipeline import Choice
from opgraph.profiles import Profile, read_profile
from opgraph.sources import Sources
from opgraph.targets.loading import is_api, is_onnx, is_own_program, load_target, title_of


def explore(
    target: Any,
    /,
    *examples: Any,
    path: str | Path = "plan.html",
    passes: Iterable[Choice] | None = None,
    sizes: Mapping[str, int] | None = None,
    chip: Chip | str = "910B",
    profile: Profile | str | Path | None = None,
    title: str | None = None,
    source: bool = True,
) -> Path:
    """Write the explorer's page to `path`, and return that.

    The target is a graph or a graph file; or an API's name, a function or a torch module, followed
    by its arguments. With `source`, the page quotes the Python lines that made the calls.
    With a `profile` of the program, or its path, the page ranks and shades by measured times.
    """
    chip = as_chip(chip)
    if not (profile is None or isinstance(profile, Profile)):
        profile = read_profile(profile)
    graph, name = _graph_and_name(target, examples)
    quote = source and is_own_program(target)
    page = render_page(
        graph,
        title or name,
        passes,
        sizes=sizes,
        chip=chip,
        profile=profile,
        sources=Sources.of(graph, target),
        quote_source=quote,
    )
    write_atomically(path, page)
    return Path(path)


def _graph_and_name(target: Any, examples: tuple[Any, ...]) -> tuple[Graph, str]:
    if "torch" in sys.modules and isinstance(target, sys.modules["torch"].nn.Module):
        # One example may be the tuple or the dict of them that `from_torch` takes.
        graph = opgraph.from_torch(target, examples[0] if len(examples) == 1 else examples)
        return graph, type(target).__name__
    if callable(target):
        return opgraph.trace(target, *examples), getattr(target, "__name__", "function")
    if isinstance(target, str | Path) and is_onnx(target):
        return opgraph.from_onnx(target, *examples), title_of(str(target))
    if isinstance(target, str) and is_api(target) and examples:
        return opgraph.lower(target, *examples), title_of(target)
    if not isinstance(target, Graph | str | Path):
        raise OpgraphError(
            "explore takes a graph, a file, an API's name, a function or a torch module,"
            f" not a {type(target).__name__}"
        )
    if examples:
        raise OpgraphError("a graph holds its own input types; give the page's name as path=...")
    if isinstance(target, Graph):
        return target, "graph"
    return load_target(str(target)), title_of(str(target))
