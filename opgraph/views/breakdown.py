"""A report's casts and copies by source line, and its costs by module."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from rich.console import RenderableType
from rich.filesize import decimal
from rich.text import Text

from opgraph import ascend
from opgraph.ascend.model import Kernel
from opgraph.ascend.model.results import Place, total_us
from opgraph.ascend.model.text import format_us
from opgraph.ascend.model.totals import Role, Runs, add_up_by
from opgraph.display.labels import printable
from opgraph.ir import Origin
from opgraph.views.advice import Advised, mark, saving_text
from opgraph.views.report import Report, fused_us
from opgraph.views.totals import columns, cost_text, heading, quotation, top

_MODULE_HEADERS = ["time", "kernels", "casts", "copies", "moved", "time", "kernels", "moved"]


class Edit(NamedTuple):
    """A piece of advice. Its saving counts once, though it may stand under several kernels."""

    text: str
    exact: bool
    kernels_saved: int
    bytes_saved: int
    us_saved: float

    @property
    def mark(self) -> str:
        return mark(self.exact)


class Finding(NamedTuple):
    """A cast or copy kernel, described so that those of a repeated layer compare equal."""

    op: str
    api: str
    cause: str
    launched_at: str  # where the call is, if a view on another line is the cause
    decomposed: str
    edit: Edit | None
    core: ascend.Core


@dataclass
class Line:
    file: str
    line: int
    code: str
    findings: dict[Finding, list[Kernel]] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        return Place(self.file, self.line)

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for kernels in self.findings.values() for kernel in kernels]

    @property
    def ranked(self) -> list[tuple[Finding, list[Kernel]]]:
        return sorted(self.findings.items(), key=lambda pair: -total_us(pair[1]))

    def to_dict(self) -> dict[str, Any]:
        findings = [
            item._asdict() | {"edit": item.edit and item.edit._asdict()} | _totals(kernels)
            for item, kernels in self.ranked
        ]
        place = {"file": self.file, "line": self.line, "code": self.code}
        return place | _totals(self.kernels) | {"kernels": findings}


def _totals(kernels: list[Kernel]) -> dict[str, Any]:
    moved = sum(kernel.bytes_moved for kernel in kernels)
    return {"duration_us": total_us(kernels), "count": len(kernels), "bytes_moved": moved}


def lines_of(advised: Advised) -> list[Line]:
    """The lines that cause casts and copies, those that take most time first."""
    edits: dict[tuple[object, ...], Edit] = {}
    for advice in (x for item in advised.recommendations for x in item.pieces):
        saved, text = advice.saving, ": ".join(filter(None, [advice.text, advice.code]))
        made = Edit(text, advice.exact, saved.kernels, saved.bytes_moved, saved.duration_us)
        for kernel in advice.avoided:
            edits.setdefault((kernel.origin, kernel.op, kernel.value), made)
    lines: dict[Place, Line] = {}
    for call in advised.launches.calls:
        for kernel in call.kernels:
            if kernel.role is Role.WORK:
                continue
            origin = kernel.origin or Origin()
            edit = edits.get((kernel.origin, kernel.op, kernel.value))
            elsewhere = origin.source if origin.source != str(kernel.place) else ""
            found = Finding(
                kernel.op, call.api, kernel.cause, elsewhere, origin.decomposed, edit, kernel.core
            )
            if (place := kernel.place) not in lines:
                lines[place] = Line(*place, advised.sources.line(*place))
            lines[place].findings.setdefault(found, []).append(kernel)
    return sorted(lines.values(), key=lambda line: -total_us(line.kernels))


def render_lines(lines: list[Line], show_all: bool = False) -> Iterator[RenderableType]:
    def render(shown: Sequence[Line]) -> Iterator[Text]:
        for line in shown:
            yield heading(printable(f"{line.place}  ({_cost(line.kernels)})"))
            yield from quotation(line.code)
            yield from render_findings(line)

    whole = _cost([kernel for line in lines for kernel in line.kernels])
    title = f"Casts and copies by source line  ({whole})" if lines else "No casts or copies"
    yield Text(title, "bold")
    yield from top(lines, show_all, render)


def render_findings(line: Line) -> Iterator[Text]:
    alike: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for item, _ in line.ranked:  # findings that differ only in their savings are shown as one
        alike[_described(item), item.edit.text if item.edit else ""].append(item)
    for (description, _), items in alike.items():
        count = sum(len(line.findings[item]) for item in items)
        yield Text(printable(f"  {count}x {description}"))
        if edits := [item.edit for item in items if item.edit]:
            yield _advised(edits, is_repeated=count > 1)


def _cost(kernels: list[Kernel]) -> str:
    return cost_text(total_us(kernels), len(kernels))


def _described(item: Finding) -> str:
    core = " on AI CPU" if item.core is ascend.Core.AI_CPU else ""
    notes = f" at {item.launched_at}" if item.launched_at else ""
    notes += f" (decomposed from {item.decomposed})" if item.decomposed else ""
    return f"{item.op}{core} in {item.api or 'the graph'}{notes}: {item.cause}"


def _advised(edits: list[Edit], is_repeated: bool) -> Text:
    """A line of advice. An edit that applies to several layers shows its smallest saving."""
    edit = min(edits, key=lambda x: x.us_saved)
    saved = saving_text(edit.us_saved, edit.kernels_saved)
    saved = f"{'at least ' * (len(edits) > 1)}{saved}{' each time' * is_repeated}"
    text = f"     {edit.mark}: {edit.text} (saves {saved})"
    return Text(printable(text), "green" if edit.exact else "yellow")


@dataclass
class Module:
    """A module's costs as written, and with `fused_` once fully fused."""

    duration_us: float = 0.0
    kernels: int = 0
    casts: int = 0
    copies: int = 0
    bytes_moved: int = 0
    fused_us: float = 0.0
    fused_kernels: int = 0
    fused_bytes: int = 0
    opaque_calls: int = 0  # which none of these figures counts
    decomposed: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def by_module(report: Report) -> dict[str, Module]:
    """The modules that take most time first.

    Numbered layers count together, as `layers.*`. A fused kernel counts in its last module.
    """
    modules: dict[str, Module] = defaultdict(Module)

    def module_of(origin: Origin | None) -> Module:
        return modules[report.launches.module_name(origin)]

    named = ((report.launches.module_name(x.origin), Runs.once(x)) for x in report.launches.kernels)
    for name, x in add_up_by(named).items():
        modules[name] = Module(x.duration_us, x.kernels, x.casts, x.copies)
    for kernel in report.launches.kernels:
        module = module_of(kernel.origin)
        module.bytes_moved += kernel.bytes_moved
        if kernel.origin and kernel.origin.decomposed not in ("", *module.decomposed):
            module.decomposed.append(kernel.origin.decomposed)
    for call in report.launches.opaque_calls:
        module_of(call.origin).opaque_calls += 1
    for launch in report.plan.launches:
        module = module_of(launch.nodes[-1].origin if launch.nodes else None)
        module.fused_us += fused_us(launch, report.launches.chip)
        module.fused_kernels += 1
        module.fused_bytes += launch.bytes_moved
    return dict(sorted(modules.items(), key=lambda pair: -pair[1].duration_us))


def render_modules(modules: dict[str, Module], show_all: bool = False) -> Iterator[RenderableType]:
    def table(paths: Sequence[str]) -> Iterator[Text]:
        rows = ([*_module_cells(modules[x]), _module_title(x, modules[x])] for x in paths)
        header, *lines = columns([[*_MODULE_HEADERS, "module"], *rows])
        written = header.plain.index("moved") + len("moved") + 2
        yield from (Text(f"{'as written':{written}}fully fused", "bold"), header, *lines)

    return top(list(modules), show_all, table)


def _module_title(path: str, module: Module) -> str:
    return f"{path} (decomposed: {', '.join(module.decomposed)})" if module.decomposed else path


def _module_cells(x: Module) -> list[str]:
    counts = [f"{count:,}" for count in (x.kernels, x.casts, x.copies)]
    fused = format_us(x.fused_us), f"{x.fused_kernels:,}", decimal(x.fused_bytes)
    time = format_us(x.duration_us) + " + ?" * bool(x.opaque_calls)
    return [time, *counts, decimal(x.bytes_moved), *fused]
