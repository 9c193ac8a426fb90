"""Puts the data, the page's source files and the layout library into one HTML file."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from string import Template

from opgraph.ascend.chips import Chip, as_chip
from opgraph.explorer.data import Progress, gather
from opgraph.ir import Graph
from opgraph.passes.pipeline import Choice
from opgraph.profiles import Profile
from opgraph.sources import AS_THEY_STAND, Sources

_STYLES = ("theme", "panels", "page", "memory", "graph")
_SCRIPTS = """
    dom data costs scene faces crossings solver layout drawing viewport cards overview inspector
    sidebar memory matching search saving explorer address controls
"""
_MODULE_SYNTAX = re.compile(r"^import [^;]*;\n|^export ", re.MULTILINE)


def render_page(
    graph: Graph,
    title: str,
    passes: Iterable[Choice] | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    chip: Chip | str = "910B",
    profile: Profile | None = None,
    sources: Sources = AS_THEY_STAND,
    quote_source: bool = True,
    progress: Progress = lambda activity: None,
) -> str:
    """With `quote_source`, the page holds the text of the Python lines that made the calls."""
    gathered = gather(
        graph, passes, sizes or {}, as_chip(chip), sources, quote_source, progress, profile
    )
    data = json.dumps(gathered, separators=(",", ":"))
    # One file cannot hold several modules, so they are joined, each after those that it imports.
    scripts = (_MODULE_SYNTAX.sub("", _read(f"page/{name}.js")) for name in _SCRIPTS.split())
    return Template(_read("page/index.html")).substitute(
        title=html.escape(title.encode(errors="replace").decode()),
        styles="\n".join(_read(f"page/{name}.css") for name in _STYLES),
        data=data.replace("<", "\\u003c"),  # so that no name can end the element
        licence=_read("vendor/LICENSE.txt"),
        library=_read("vendor/dagre.min.js").partition("//# sourceMappingURL")[0],
        script="\n".join(scripts),
    )


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")
