"""Walks the l0 nodes of one call, and records kernels and intermediates as CANN's phase 1 does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from opgraph.ascend.chips import Chip, Core
from opgraph.ascend.kernels.names import memset_name, op_type, profiler_name, reporting_api
from opgraph.ascend.kernels.table import Request, choose
from opgraph.ascend.model.causes import UNDOES, CallerTensor, Cause, layout_cause, named
from opgraph.ascend.model.copies import gather_steps, is_reversed, store_op, takes_direct_write
from opgraph.ascend.model.expansion import VIEWS
from opgraph.ascend.model.results import Kernel
from opgraph.ascend.model.work import flops, total_bytes_read, total_bytes_written
from opgraph.ascend.model.workspace import WorkspaceBuffer, allocate
from opgraph.ascend.reasons import Reason
from opgraph.ascend.recipes.steps import Details, Launch
from opgraph.ir import Input, Node, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.opaque import Opaque
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.sources import Constant, DimSize
from opgraph.l0.core.views import Update, View
from opgraph.l0.families.layout import BroadcastTo, Contiguous, Empty, ViewCopy
from opgraph.lowering.errors import LOWERING_FAILED, AclnnError
from opgraph.lowering.signatures.api import Api

_NEGATIVE_STRIDES = "CANN's documentation rules out negative strides; npu calls aclnnFlip instead"


@dataclass(eq=False)
class Intermediate:
    spec: TensorSpec
    first: int  # the number of the kernel that writes it
    last: int  # that of the last kernel to read it
    in_workspace: bool = True  # not if its kernel writes straight into the caller's tensor


class Location(NamedTuple):
    """Where a value is. With neither a buffer nor an argument, it is a constant on the host."""

    spec: TensorSpec
    buffer: Intermediate | None = None
    argument: CallerTensor | None = None  # the tensor that it is, or was cast or copied from


class KernelRecorder:
    """`inputs` and `outputs` map the values that are read and stored to the caller's tensors.

    `api` is None for l0 nodes that belong to no call.
    """

    def __init__(
        self,
        chip: Chip,
        api: Api | None,
        inputs: Mapping[Value, CallerTensor],
        outputs: Mapping[Value, CallerTensor],
    ) -> None:
        self.chip = chip
        self.api = api
        self.reports_as = reporting_api(api, chip, [x.dtype for x in inputs]) if api else None
        self.outputs = outputs
        self.locations = {x: Location(x.spec, None, given) for x, given in inputs.items()}
        self.stored_in = {v.node.operands[0]: out for v, out in outputs.items() if v.op is ViewCopy}
        self.kernels: list[Kernel] = []
        self.intermediates: list[Intermediate] = []
        self.refusal: AclnnError | None = None

    def buffers(self) -> tuple[WorkspaceBuffer, ...]:
        return allocate([(x.spec, x.first, x.last) for x in self.intermediates if x.in_workspace])

    def record(self, node: Node, shown: Node) -> None:
        """`shown` is the node of the user's graph that the kernels are attributed to."""
        self.shown = shown
        self.locations.update(zip(node.results, self._results(node), strict=True))

    def write_directly(self, x: Location) -> bool:
        """Let the kernel that makes `x` write into the caller's tensor, if it can."""
        if x.buffer and x.buffer.in_workspace and x.buffer.spec.size == x.spec.size:
            x.buffer.in_workspace = False
            return True
        return False

    def _results(self, node: Node) -> Sequence[Location]:
        op, spec = node.op, node.result.spec
        operands = [self.locations[operand] for operand in node.operands]
        if op in (Constant, DimSize) or all(value.spec.is_empty for value in node.results):
            return [Location(value.spec) for value in node.results]
        if op is Empty:
            return [Location(spec, None, CallerTensor("an allocated tensor"))]
        if op is Opaque:
            return [Location(x.spec, None, CallerTensor("an opaque result")) for x in node.results]
        if op is Contiguous:
            return [self._gather(operands[0])]
        if op is View:
            return [operands[0]._replace(spec=_viewed(node, operands[0]))]
        if op in VIEWS:
            return [self._gather(operands[0])._replace(spec=spec.dense())]
        if op is ViewCopy:
            return [self._store(self._gather(operands[0]), spec, self.outputs.get(node.result))]
        if op is Cast and _is_on_host(operands[0]):
            return [operands[0]._replace(spec=spec)]
        if op is Cast and spec.dtype is operands[0].spec.dtype:
            return operands
        return self._compute(node)

    def _compute(self, node: Node) -> Sequence[Location]:
        """A node that is one kernel. It reads a call's tensor through its strides, if given one."""
        if node.op is Launch:
            op, details = node.attrs["op"], node.attrs["details"]
        else:
            op, details = "ViewCopy" if node.op is Update else node.op.name, Details(like=node)
        operands = [
            self.locations[x] if self.api and x.op is Input else self._gather(self.locations[x])
            for x in node.operands[: len(node.operands) - len(details.after)]
        ]
        cause = self._cause(node, operands, details)
        outputs = [value.spec.dense() for value in node.results]
        made = self._launch(op, operands, outputs, cause, details)
        return [x._replace(argument=cause.argument) for x in made]

    def _gather(self, x: Location) -> Location:
        """Launch what Contiguous does for the layout of `x`."""
        view = x.spec
        for op, source, output, last_start in gather_steps(view):
            cause = layout_cause(Reason.INPUT_LAYOUT, view, x.argument, UNDOES.get(op))
            read = output.nbytes if op not in UNDOES or "Slice" in op else source.nbytes
            note = _NEGATIVE_STRIDES if is_reversed(view) else ""
            details = Details(
                bytes_read=int(read), undecided=note, attrs={"last_start": last_start}
            )
            (made,) = self._launch(op, [x._replace(spec=source)], [output], cause, details)
            x = made._replace(spec=view.dense(), argument=x.argument)
        return x

    def _store(self, x: Location, spec: TensorSpec, out: CallerTensor | None) -> Location:
        """Launch what ViewCopy does to bring `x` into a tensor with this spec."""
        out = out or CallerTensor("the output")
        stored = Location(spec, None, out)
        if takes_direct_write(spec, self.chip) and self.write_directly(x):
            return stored
        if spec.is_contiguous and _same_place(x, stored):
            return stored
        cause = layout_cause(Reason.OUTPUT_LAYOUT, spec, out)
        is_intermediate = bool(x.buffer and x.buffer.in_workspace)
        if spec.is_contiguous and is_intermediate:
            text = f"{named(out)} ends before its storage, so this chip cannot write it directly"
            cause = cause._replace(text=text)
        elif spec.is_contiguous:
            cause = Cause(Reason.WORK, f"{named(x.argument)} is copied as it is", x.argument)
        op = store_op(spec, self.chip, is_intermediate)
        (made,) = self._launch(op, [x], [spec], cause, Details())
        self.write_directly(made)
        if self.kernels[-1].core is Core.AI_CPU and spec.dtype in dt.WIDE_UNSIGNED:
            reason = f"is {spec}, a layout that only AI CPU writes, and it has no {spec.dtype} copy"
            self._refuse(out.name, reason)
        return stored

    def _refuse(self, argument: str, reason: str) -> None:
        api = self.api.name if self.api else ""
        self.refusal = self.refusal or AclnnError(argument, reason, LOWERING_FAILED, api)

    def _cause(self, node: Node, operands: Sequence[Location], details: Details) -> Cause:
        if details.cause:
            source = operands[0].argument if operands else None
            blamed = None if details.reason is Reason.WORK else source
            return Cause(details.reason, f"{named(source)} {details.cause}", blamed)
        work = Cause(details.reason, "the call's own work" if self.api else "the node's own work")
        if node.op not in (Cast, BroadcastTo):
            return work
        (x,), made = operands, node.result.spec
        subject = named(x.argument)
        if node.op is BroadcastTo:
            text = f"{subject} is broadcast in memory"
            text += ", though it has the shape already" if x.spec.shape == made.shape else ""
            return Cause(Reason.BROADCAST, text, x.argument)
        if self.api is None or self.api.copies:
            return Cause(Reason.WORK, f"{subject} is converted to {made.dtype}", x.argument)
        if x.argument is None and (out := self.stored_in.get(node.result)):
            text = f"{named(out)} is {made.dtype}, and the result is {x.spec.dtype}"
            return Cause(Reason.OUTPUT_DTYPE, text, out)
        if x.argument is None:
            return work
        text = f"{subject} is {x.spec.dtype}, and the call computes in {made.dtype}"
        return Cause(Reason.INPUT_DTYPE, text, x.argument)

    def _launch(
        self,
        op: str,
        operands: Sequence[Location],
        outputs: Sequence[TensorSpec],
        cause: Cause,
        details: Details,
    ) -> list[Location]:
        inputs = tuple([operand.spec.dense() for operand in operands])
        attrs = details.like.attrs if details.like else details.attrs
        name, core, note = choose(op, Request(self.chip, inputs, tuple(outputs), attrs))
        if core is Core.MISSING:
            self._refuse("", note)
        name = details.name or name
        argument = cause.argument or CallerTensor("")
        kernel = Kernel(
            op=op_type(name),
            name=profiler_name(self.reports_as, name),
            core=core,
            chip=self.chip,
            inputs=inputs,
            outputs=tuple(outputs),
            bytes_moved=total_bytes_read(details, inputs) + total_bytes_written(details, outputs),
            flops=flops(details.like) if details.like else details.flops,
            node=self.shown,
            origin=self.shown.origin,
            reason=cause.reason,
            cause=cause.text,
            argument=argument.name,
            value=argument.value,
            traits=cause.traits,
            note=details.undecided or note,
        )
        first = len(self.kernels)
        self.kernels += [self._memset(name, kernel), kernel] if details.memset else [kernel]
        last = len(self.kernels) - 1
        for operand in operands:
            if operand.buffer:
                operand.buffer.last = last
        made = [Intermediate(spec, first, last) for spec in outputs]
        self.intermediates += made
        return [Location(buffer.spec, buffer) for buffer in made]

    def _memset(self, name: str, kernel: Kernel) -> Kernel:
        """The kernel that clears another's first output."""
        return replace(
            kernel,
            op="MemSet",
            name=profiler_name(self.reports_as, memset_name(name)),
            core=Core.AI_CORE,
            inputs=(),
            outputs=kernel.outputs[:1],
            bytes_moved=int(kernel.outputs[0].nbytes),
            flops=0,
            cause=f"the output of {kernel.op} is cleared first",
        )


def _viewed(view: Node, x: Location) -> TensorSpec:
    spec = View.infer(x.spec, **view.attrs)
    assert isinstance(spec, TensorSpec)
    return spec


def _is_on_host(x: Location) -> bool:
    return x.buffer is None and x.argument is None


def _same_place(x: Location, out: Location) -> bool:
    if x.buffer or not (x.argument and out.argument) or out.argument.root is None:
        return False
    return x.argument.root is out.argument.root and x.spec.offset == out.spec.offset
