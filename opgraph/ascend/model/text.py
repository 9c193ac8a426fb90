"""The launch model's findings as plain text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from opgraph.ascend.chips import Core
from opgraph.ascend.model.results import CallLaunch, Kernel, KernelTotal, Wait
from opgraph.ir import Value

RANKED = 10  # the rows that a ranking shows, unless asked for all
_ODD_CORES = {Core.AI_CPU: "AI CPU (!)", Core.DSA: "DSA", Core.UNKNOWN: "core unknown"}


def kernel_list(kernels: Sequence[Kernel]) -> str:
    """One line of what runs, and one for each kernel on AI CPU."""
    ops = ", ".join(kernel.op for kernel in kernels)
    lines = [f"It launches {counted(len(kernels), 'kernel')}{ops and ': ' + ops}."]
    lines += [f"{x.op} runs on AI CPU: {x.cause}." for x in kernels if x.core is Core.AI_CPU]
    return "\n".join(dict.fromkeys(lines))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def format_us(duration_us: float) -> str:
    return f"{duration_us:,.1f} us"


def ranking_lines(ranking: Sequence[KernelTotal], show_all: bool = False) -> Iterator[str]:
    """The costliest kernels as a table, and the rest in one row."""
    whole = sum(x.duration_us for x in ranking)
    shown, rest = (ranking, ()) if show_all else (ranking[:RANKED], ranking[RANKED:])
    rows = [(x.duration_us, x.launches, f"{x.name}{_core_mark(x.core)}") for x in shown]
    if rest:
        duration, launches = sum(x.duration_us for x in rest), sum(x.launches for x in rest)
        rows.append((duration, launches, counted(len(rest), "other")))
    width = len(format_us(whole))
    yield f"{'time':>{width}}  share  launches  kernel"
    for duration, launches, name in rows:
        yield f"{format_us(duration):>{width}}  {duration / whole:5.0%}  {launches:8,}  {name}"


def wait_lines(waits: Sequence[Wait]) -> Iterator[str]:
    """A heading, then each line that waits, with its reason and how often."""
    if waits:
        yield f"The host waits for the device {counted(len(waits), 'time')}, at a cost not counted:"
    for (source, why), count in Counter((wait.source, wait.why) for wait in waits).items():
        yield f"  {count}x {source}{source and ': '}{why}"


def _core_mark(core: Core) -> str:
    return f"  {_ODD_CORES[core]}" if core in _ODD_CORES else ""


def call_lines(call: CallLaunch) -> Iterator[str]:
    yield f"{call.api or 'l0 nodes, as if they were one call'}  {call.source}".rstrip()
    if call.node and call.is_opaque:
        yield f"  opaque, so its kernels and time are unknown: {call.node.attrs['why']}"
        yield f"     {_specs(call.node.operands)} -> {_specs(call.node.results)}"
    elif call.refusal:
        yield f"  refused by the library, status {call.refusal.status}: {call.refusal.cause}"
    elif call.warning:
        yield f"  not promised: {call.warning}"
    for step, kernel in enumerate(call.kernels):
        yield from _kernel_lines(step, kernel)
    if call.free:
        counts = Counter(node.op.name for node in call.free)
        yield f"  no kernel: {', '.join(f'{count} {op}' for op, count in counts.items())}"
    for buffer in call.buffers:
        yield (
            f"  buffer {buffer.spec}: {buffer.size:,} bytes in bucket {buffer.bucket},"
            f" kernels {buffer.first} to {buffer.last}"
        )
    if call.buffers:
        yield f"  workspace: {call.workspace:,} bytes"


def _specs(values: Sequence[Value]) -> str:
    return ", ".join(str(value.spec) for value in values)


def _kernel_lines(step: int, kernel: Kernel) -> Iterator[str]:
    inputs, outputs = (", ".join(map(str, specs)) for specs in (kernel.inputs, kernel.outputs))
    core = _ODD_CORES.get(kernel.core, kernel.core)
    yield f"  {step:<2} {kernel.name}  {core}  {format_us(kernel.duration_us)}"
    yield f"     {inputs} -> {outputs}"
    made = f", made at {kernel.view_source}" if kernel.view_source else ""
    yield f"     {kernel.cause}{made}{kernel.note and '; ' + kernel.note}"
