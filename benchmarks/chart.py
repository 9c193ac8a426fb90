"""The benchmark's ratios as a dot plot."""

from __future__ import annotations

import io
from collections.abc import Sequence


def ratio_chart(points: Sequence[tuple[str, str, float]]) -> str:
    """SVG text for (case, size, ratio) points."""
    import matplotlib
    from matplotlib.figure import Figure

    cases = list(dict.fromkeys(case for case, _, _ in points))
    figure = Figure(figsize=(8, 1.2 + 0.24 * len(cases)), layout="constrained")
    axes = figure.subplots()
    for size, marker in zip(dict.fromkeys(size for _, size, _ in points), "os^", strict=False):
        own = [(ratio, cases.index(case)) for case, of_size, ratio in points if of_size == size]
        axes.scatter(*zip(*own, strict=True), marker=marker, label=size, zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(2, color="grey", linewidth=1, linestyle="--")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Speed against the fastest peer of each case (dashed: the goal)")
    axes.set_yticks(range(len(cases)), cases)
    axes.set_ylim(len(cases) - 0.5, -0.5)
    axes.grid(color="0.92")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()
