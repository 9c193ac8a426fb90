"""What the launch model says about one kernel and one call."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from opgraph.ascend.chips import Chip, Core
from opgraph.ascend.model.causes import causing_view
from opgraph.ascend.model.duration import ai_core_us, ai_cpu_us, dsa_us
from opgraph.ascend.model.totals import Role, kernel_role
from opgraph.ascend.model.workspace import WorkspaceBuffer, workspace_size
from opgraph.ascend.reasons import Reason
from opgraph.ir import Node, Origin, TensorSpec, Value
from opgraph.ir.cached import cached_property
from opgraph.ir.node import short_path
from opgraph.ir.opaque import Opaque
from opgraph.lowering.errors import AclnnError


class Place(NamedTuple):
    file: str  # or with a line of 0, the node of a model that has no source, as an ONNX model
    line: int

    @classmethod
    def of(cls, origin: Origin | None) -> Place:
        return cls(origin.file or origin.module, origin.line) if origin else cls("", 0)

    def __str__(self) -> str:
        if not self.line:
            return self.file or "an unknown line"
        return f"{short_path(self.file)}:{self.line}"


@dataclass(frozen=True, eq=False)
class Kernel:
    op: str  # the op type, as the profiler shows it
    name: str  # in the profiler too, with * for a part that is not known
    core: Core
    chip: Chip
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    bytes_moved: int  # read plus written
    flops: int  # of a matrix product or a convolution; 0 for other kernels
    node: Node  # the node of the lowering that it stands for
    origin: Origin | None
    reason: Reason
    cause: str
    argument: str = ""  # the parameter that is the cause, as the C header names it
    value: Value | None = None  # that argument in the program
    traits: tuple[str, ...] = ()  # those of its layout that are the cause
    note: str = ""  # what CANN's source leaves open about it

    @property
    def duration_us(self) -> float:
        """An estimate. A device copy, or a kernel of unknown core, is timed as if on AI Core."""
        if self.core is Core.AI_CPU:
            return ai_cpu_us(self.chip, self.bytes_moved)
        if self.core is Core.DSA:
            return dsa_us(self.bytes_moved)
        dtype = (*self.inputs, *self.outputs)[0].dtype
        return ai_core_us(self.chip, self.op, dtype, self.bytes_moved, self.flops)

    @property
    def role(self) -> Role:
        return kernel_role(self.name, self.op)

    @property
    def place(self) -> Place:
        """The line that it counts against: for a copy, the one that made the view."""
        return Place.of(self.view_origin or self.origin)

    @property
    def source(self) -> str:
        return self.origin.source if self.origin else ""

    @cached_property
    def view(self) -> Node | None:
        """The view that gave the argument its layout; None if it arrived that way."""
        return causing_view(self.value, self.traits)

    @property
    def view_origin(self) -> Origin | None:
        return self.view.origin if self.view else None

    @property
    def view_source(self) -> str:
        return self.view_origin.source if self.view_origin else ""

    def __repr__(self) -> str:
        return f"<{self.name} on {self.core}: {self.cause}>"


@dataclass(frozen=True, eq=False)
class CallLaunch:
    """One aclnn call or opaque call, or all the nodes of a graph that has no calls."""

    api: str
    node: Node | None  # the Call or Opaque
    kernels: tuple[Kernel, ...]
    free: tuple[Node, ...]  # the l0 nodes that launch nothing
    buffers: tuple[WorkspaceBuffer, ...]
    refusal: AclnnError | None  # if CANN would refuse the call, and launch nothing
    warning: str = ""  # what CANN's docs do not promise about it on this chip

    @property
    def origin(self) -> Origin | None:
        return self.node.origin if self.node else None

    @property
    def source(self) -> str:
        """The line, or the node of a model that has no source, as an ONNX model."""
        return self.origin.source or self.origin.module if self.origin else ""

    @property
    def is_opaque(self) -> bool:
        """Whether its kernels are unknown, where an empty `kernels` would otherwise mean none."""
        return self.node is not None and self.node.op is Opaque

    @property
    def duration_us(self) -> float | None:
        """None for an opaque call."""
        return None if self.is_opaque else total_us(self.kernels)

    @property
    def workspace(self) -> int:
        """Bytes, estimated without the kernels' own scratch."""
        return workspace_size(self.buffers)


class Wait(NamedTuple):
    """The host waits for the device, and launches nothing meanwhile."""

    why: str
    origin: Origin
    after: int  # so many of the calls

    @property
    def source(self) -> str:
        return self.origin.source


class KernelTotal(NamedTuple):
    """All the launches of one kernel."""

    name: str
    core: Core
    launches: int
    duration_us: float


def total_us(kernels: Iterable[Kernel]) -> float:
    """Kernels run one after another. The sum is exact, so that equal sets compare equal."""
    return math.fsum(kernel.duration_us for kernel in kernels)
