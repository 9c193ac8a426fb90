"""What the launch model says about a whole graph."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from opgraph.ascend.chips import DEFAULT_CHIP, Chip, Core
from opgraph.ascend.model.results import CallLaunch, Kernel, KernelTotal, Wait, total_us
from opgraph.ascend.model.text import call_lines, counted, format_us, ranking_lines, wait_lines
from opgraph.ascend.model.totals import Runs, Totals, add_up
from opgraph.ir import Node, Origin, Value
from opgraph.ir.cached import cached_property
from opgraph.ir.spec import ND

_FLAGGED = {Core.AI_CPU: "AI CPU", Core.UNKNOWN: "an unknown core"}


def assumptions(
    *chips: Chip, sizes: Mapping[str, int] | None = None, tensors: Iterable[Value] = ()
) -> str:
    named = "".join(f", {name} = {size}" for name, size in (sizes or {}).items())
    private = sorted({tensor.spec.format for tensor in tensors} - {ND})
    formats = " and ".join([ND, *private]) + (" formats" if private else " format")
    return f"Ascend {', '.join(chip.name for chip in chips)}, CANN 9.1, {formats}{named}"


@dataclass(frozen=True, eq=False, repr=False)
class Launches:
    calls: tuple[CallLaunch, ...]
    sizes: Mapping[str, int] = field(default_factory=dict)  # of the named dimensions
    chip: Chip = DEFAULT_CHIP
    waits: tuple[Wait, ...] = ()

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [kernel for call in self.calls for kernel in call.kernels]

    @cached_property
    def opaque_calls(self) -> list[Node]:
        """No figure counts these, since what they launch is unknown."""
        return [call.node for call in self.calls if call.node and call.is_opaque]

    @property
    def opaque_note(self) -> str:
        """A sentence to stand beside the figures; empty if no call is opaque."""
        if not self.opaque_calls:
            return ""
        return (
            f"Opaque: {len(self.opaque_calls):,} of {counted(len(self.calls), 'call')}."
            " Their kernels, time and workspace are unknown, and come on top of these figures."
        )

    @property
    def workspace(self) -> int:
        """The largest call's, since calls on one stream can share a workspace."""
        return max((call.workspace for call in self.calls), default=0)

    @property
    def duration_us(self) -> float:
        """The kernels' estimated time on the device, without gaps and without opaque calls."""
        return total_us(self.kernels)

    @cached_property
    def totals(self) -> Totals:
        return add_up(map(Runs.once, self.kernels))

    def module_name(self, origin: Origin | None) -> str:
        """The module that a step counts in. Numbered layers count together, as `layers.*`."""
        path = origin.module if origin else ""
        layer = r"(?<=\.)\d+(?=\.|$)" if path in self._parent_modules else r"(?<=\.)\d+(?=[./])"
        return re.sub(layer, "*", path) or "(top)"

    @cached_property
    def _parent_modules(self) -> set[str]:
        paths = {kernel.origin.module for kernel in self.kernels if kernel.origin}
        return {path[: dot.start()] for path in paths for dot in re.finditer(r"\.", path)}

    @property
    def ranking(self) -> list[KernelTotal]:
        """The kernels by name and core, those that take most time in all first."""
        groups: dict[tuple[str, Core], list[Kernel]] = defaultdict(list)
        for kernel in self.kernels:
            groups[kernel.name, kernel.core].append(kernel)
        totals = [KernelTotal(*key, len(group), total_us(group)) for key, group in groups.items()]
        return sorted(totals, key=lambda total: -total.duration_us)

    @property
    def bytes_moved(self) -> int:
        return sum(kernel.bytes_moved for kernel in self.kernels)

    @property
    def tensors(self) -> list[Value]:
        """Those that the calls read and write."""
        nodes = [call.node for call in self.calls if call.node]
        return [tensor for node in nodes for tensor in (*node.operands, *node.results)]

    @property
    def assumptions(self) -> str:
        assumed = f", an assumed bandwidth of {self.chip.memory_bytes_per_us / 1e6:.1f} TB/s"
        stated = assumptions(self.chip, sizes=self.sizes, tensors=self.tensors)
        return stated if self.chip.bandwidth_tib_s else stated + assumed

    def __repr__(self) -> str:
        return f"<Launches of {len(self.calls)} calls and {len(self.kernels)} kernels>"

    def __str__(self) -> str:
        lines = [line for call in self.calls for line in (*call_lines(call), "")]
        if len(self.calls) > 1 and self.kernels:
            lines += [*ranking_lines(self.ranking), ""]
        lines += wait_lines(self.waits)
        cores = [kernel.core for kernel in self.kernels]
        flagged = (f", {cores.count(x)} on {where}" for x, where in _FLAGGED.items() if x in cores)
        refused = sum(call.refusal is not None for call in self.calls)
        lines += [f"The {self.chip.series} refuses {counted(refused, 'call')}."] if refused else []
        lines += [
            f"{counted(len(self.kernels), 'kernel')} in {counted(len(self.calls), 'call')}"
            f"{''.join(flagged)}; {self.bytes_moved:,} bytes moved.",
            f"Time: {format_us(self.duration_us)}, an estimate without the gaps between kernels.",
            f"Workspace: {self.workspace:,} bytes, an estimate without kernel scratch.",
            *filter(None, [self.opaque_note]),
            f"A model, not a measurement: {self.assumptions}.",
        ]
        return "\n".join(lines)
