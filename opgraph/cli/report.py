"""opgraph report"""

from __future__ import annotations

import enum
from functools import cache, partial
from typing import Annotated

import typer

from opgraph.cli.options import Arguments, AsJson, ChipName, ShowAll, Target
from opgraph.cli.passes import Passes, read_passes
from opgraph.cli.sizes import Sizes, read_sizes
from opgraph.cli.terminal import show, show_json, working
from opgraph.sources import Sources
from opgraph.targets.loading import load_target
from opgraph.views import advice, breakdown
from opgraph.views.report import render, report, summary
from opgraph.views.totals import render_changed


class GroupBy(enum.StrEnum):
    LINE = "line"
    MODULE = "module"


def command(
    target: Target,
    arguments: Arguments = None,
    passes: Passes = None,
    size: Sizes = None,
    chip: ChipName = "910B",
    by: Annotated[
        list[GroupBy] | None,
        typer.Option(
            case_sensitive=False,
            metavar="|".join(GroupBy),
            help="Casts and copies by source line, with edits; or costs by module.",
        ),
    ] = None,
    show_all: ShowAll = False,
    as_json: AsJson = False,
) -> None:
    """Give the top advice, then time, kernels, casts and memory before and after the passes."""
    with working(f"Reading {target}") as progress:
        graph = load_target(target, arguments)
        progress("Optimizing and estimating")
        sources = Sources.of(graph, target)
        made = report(graph, read_passes(passes), read_sizes(size), chip)
        data, shown = made.to_dict(), list(summary(made) if by else render(made, show_all, sources))
        progress("Looking for advice")
        advised = cache(partial(advice.advice_for, graph, made.launches, sources))
        if graph.torch_npu is not None:  # the advice is to edit PyTorch code
            data["advice"] = list(map(advice.as_dict, advised().ranked))
            shown = [*advice.render(advised(), show_all), *shown]
        if GroupBy.MODULE in (by or ()):
            modules = breakdown.by_module(made)
            data["modules"] = {path: module.to_dict() for path, module in modules.items()}
            shown += ["", *breakdown.render_modules(modules, show_all)]
        if GroupBy.LINE in (by or ()):
            lines = breakdown.lines_of(advised())
            data["lines"] = [line.to_dict() for line in lines]
            shown += ["", *breakdown.render_lines(lines, show_all)]
    if as_json:
        show_json(data)
    else:
        show(*render_changed(sources), *shown)
