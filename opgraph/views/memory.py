"""A program's device memory for a terminal: the peak, its course over time, and who holds it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from rich.console import RenderableType
from rich.text import Text

from opgraph.ascend.memory import Category, DeviceMemory, Holder
from opgraph.ascend.model.results import Place
from opgraph.ascend.model.text import counted
from opgraph.display.labels import printable
from opgraph.sources import Sources
from opgraph.views.totals import heading

_BARS = " ▁▂▃▄▅▆▇█"
_COLUMNS = 40  # of a chart
_HOLDERS = 8  # lines that are named; the JSON form has them all
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB")


def render(memory: DeviceMemory, sources: Sources) -> Iterator[RenderableType]:
    if not memory.peak:
        return
    yield heading(f"Device memory, as written: {binary_size(memory.peak)} at the peak")
    origin = memory.peak_origin
    if memory.calls[memory.peak_call]:
        call = f"call {memory.peak_call + 1:,} of {len(memory.calls):,}"
        yield Text(printable(f"  during {call}: {origin.api or ''}  {origin.source}".rstrip()))
    yield from (Text(f"  {line}") for line in _chart(memory))
    chip = memory.launches.chip
    if chip.memory_gib and memory.peak > chip.memory_gib * 2**30:
        yield Text(f"  That is more than the {chip.memory_gib} GiB of one {chip.name}.", "red")
    if holders := [holder for holder in memory.holders if holder.file]:
        yield Text("  Lines that hold most at the peak:")
        yield from (Text(printable(f"  {_described(x, sources)}")) for x in holders[:_HOLDERS])
    yield Text(f"  {_caveats(memory)}", "dim")


def _chart(memory: DeviceMemory) -> Iterator[str]:
    """A row for each category that is used, drawn up to its own largest size."""
    rows: dict[str, list[int]] = {x: sizes for x, sizes in memory.timeline.items() if any(sizes)}
    yield f"{'':15}  {'at the peak':>11}  {'largest':>11}  first call to last"
    for name, sizes in (rows | {"total": memory.totals}).items():
        figures = binary_size(sizes[memory.peak_call]), binary_size(max(sizes))
        yield f"{name:15}  {figures[0]:>11}  {figures[1]:>11}  {_bars(sizes)}".rstrip()


def _bars(sizes: Sequence[int]) -> str:
    """Each column shows the largest of its calls, so that no peak falls between two."""
    count, top = min(len(sizes), _COLUMNS), max(sizes)
    edges = [len(sizes) * column // count for column in range(count + 1)]
    heights = [max(sizes[start:stop]) for start, stop in pairwise(edges)]
    return "".join(_BARS[-(-height * (len(_BARS) - 1) // top)] for height in heights)


def _described(holder: Holder, sources: Sources) -> str:
    what: str = holder.category
    if what is not Category.WORKSPACE:
        what = f"{what} in {counted(holder.blocks, 'tensor')}"
    code = sources.line(holder.file, holder.line)
    place = Place(holder.file, holder.line)
    return f"{binary_size(holder.size):>11}  {what}  {place}  {code}".rstrip()


def _caveats(memory: DeviceMemory) -> str:
    frees = "when the program freed them" if memory.has_recorded_frees else "after their last use"
    unknown = ", opaque calls' own memory" if memory.launches.opaque_calls else ""
    return f"Tensors are freed {frees}. Fragmentation{unknown} and kernels' scratch come on top."


def binary_size(size: int) -> str:
    """In powers of 1,024, as chips' memory and PyTorch's messages are."""
    power = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:,.{1 if power else 0}f} {_UNITS[power]}"
