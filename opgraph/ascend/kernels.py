"""What the launch model says about a graph."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from opgraph.ascend.workspace import Buffer, workspace_size
from opgraph.ir import Node, Origin, TensorSpec, Value
from opgraph.lowering.errors import AclnnError

ASSUMPTIONS = "Ascend 910B, CANN 9.1, ND format"


class Core(enum.StrEnum):
    AI_CORE = "AI Core"
    AI_CPU = "AI CPU"
    MEMCPY = "memcpy"  # a device copy, which CANN schedules like a kernel
    UNKNOWN = "unknown"


class Reason(enum.StrEnum):
    """Why a kernel runs. Another layout or dtype would avoid all but the first."""

    WORK = "work"
    INPUT_LAYOUT = "input layout"
    INPUT_DTYPE = "input dtype"
    BROADCAST = "broadcast"
    OUTPUT_DTYPE = "output dtype"
    OUTPUT_LAYOUT = "output layout"


@dataclass(frozen=True, eq=False)
class Kernel:
    op: str
    name: str  # as the profiler shows it, with * for a part that depends on an unknown core
    core: Core
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    bytes_moved: int  # read plus written
    node: Node  # the l0 node that launches it
    origin: Origin | None
    reason: Reason
    cause: str
    argument: str = ""  # the parameter that is the cause, as the C header names it
    value: Value | None = None  # that argument in the program
    view: Node | None = None  # the view that gave it its layout; None if it arrived that way
    note: str = ""

    @property
    def source(self) -> str:
        return self.origin.source if self.origin else ""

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
    """One aclnn call, or all the nodes of a graph that has no calls."""

    api: str
    node: Node | None  # the Call
    kernels: tuple[Kernel, ...]
    free: tuple[Node, ...]  # the l0 nodes that launch nothing
    buffers: tuple[Buffer, ...]
    refusal: AclnnError | None  # CANN would not get as far as launching

    @property
    def origin(self) -> Origin | None:
        return self.node.origin if self.node else None

    @property
    def source(self) -> str:
        return self.origin.source if self.origin else ""

    @property
    def workspace(self) -> int:
        """Bytes, estimated without the kernels' own scratch."""
        return workspace_size(self.buffers)


@dataclass(frozen=True, eq=False, repr=False)
class Launches:
    calls: tuple[CallLaunch, ...]
    sizes: Mapping[str, int] = field(default_factory=dict)  # of the named dimensions

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [kernel for call in self.calls for kernel in call.kernels]

    @property
    def workspace(self) -> int:
        """The largest call's, since calls on one stream can share a workspace."""
        return max((call.workspace for call in self.calls), default=0)

    @property
    def bytes_moved(self) -> int:
        return sum(kernel.bytes_moved for kernel in self.kernels)

    @property
    def assumptions(self) -> str:
        return ASSUMPTIONS + "".join(f", {name} = {size}" for name, size in self.sizes.items())

    def __repr__(self) -> str:
        return f"<Launches of {len(self.calls)} calls and {len(self.kernels)} kernels>"

    def __str__(self) -> str:
        from opgraph.ascend.text import describe

        return describe(self)
