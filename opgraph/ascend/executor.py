"""Phase 1 in miniature: walks the l0 nodes of one call, and records kernels and buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opgraph.ascend import copies, cores
from opgraph.ascend.causes import UNDOES, Argument, Cause, layout_cause, named
from opgraph.ascend.kernels import Core, Kernel, Reason
from opgraph.ascend.workspace import Buffer, allocate
from opgraph.ir import Input, Node, Origin, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.casts import Cast
from opgraph.l0.layout import BroadcastTo, Contiguous, Empty, SqueezeNd, UnsqueezeNd, ViewCopy
from opgraph.l0.sources import Constant, DimSize
from opgraph.l0.structural import bytes_read
from opgraph.l0.views import Reshape, Update, View
from opgraph.lowering.errors import LOWERING_FAILED, AclnnError

_VIEWS = (View, Reshape, UnsqueezeNd, SqueezeNd)
_NEGATIVE_STRIDES = "CANN's documentation rules out negative strides; npu calls aclnnFlip instead"
_COPYING_APIS = ("aclnnCast", "aclnnInplaceCopy")


@dataclass(eq=False)
class Intermediate:
    spec: TensorSpec
    first: int
    last: int
    in_workspace: bool = True  # not if its kernel writes straight into the caller's tensor


class Held(NamedTuple):
    """Where a value is. With neither a buffer nor an argument, it is a constant on the host."""

    spec: TensorSpec
    buffer: Intermediate | None = None
    argument: Argument | None = None  # the one that it is, or is a cast or copy of


class Executor:
    """`inputs` names the values that come from outside, and `outputs` those that are stored."""

    def __init__(
        self,
        api: str,
        origin: Origin | None,
        inputs: Mapping[Value, Argument],
        outputs: Mapping[Value, Argument],
    ) -> None:
        self.api = api
        self.origin = origin
        self.outputs = outputs
        self.held = {value: Held(value.spec, None, given) for value, given in inputs.items()}
        self.stored_in = {v.node.operands[0]: out for v, out in outputs.items() if v.op is ViewCopy}
        self.kernels: list[Kernel] = []
        self.free: list[Node] = []
        self.intermediates: list[Intermediate] = []
        self.refusal: AclnnError | None = None

    def buffers(self) -> tuple[Buffer, ...]:
        return allocate([(x.spec, x.first, x.last) for x in self.intermediates if x.in_workspace])

    def record(self, node: Node, shown: Node) -> None:
        """`shown` is the same node in the user's graph, where sizes may still be names."""
        self.node = shown
        count = len(self.kernels)
        self.held.update(zip(node.results, self._results(node), strict=True))
        if len(self.kernels) == count and node.op not in (Constant, DimSize):
            self.free.append(shown)

    def write_directly(self, x: Held) -> bool:
        """Let the kernel that makes `x` write into the caller's tensor, if it can."""
        if x.buffer and x.buffer.in_workspace and x.buffer.spec.size == x.spec.size:
            x.buffer.in_workspace = False
            return True
        return False

    def _results(self, node: Node) -> Sequence[Held]:
        op, spec = node.op, node.result.spec
        operands = [self.held[operand] for operand in node.operands]
        if op in (Constant, DimSize) or all(value.spec.is_empty for value in node.results):
            return [Held(value.spec) for value in node.results]
        if op is Empty:
            return [Held(spec, None, Argument("an allocated tensor"))]
        if op is Contiguous:
            return [self.gather(operands[0])]
        if op is View:
            return [operands[0]._replace(spec=_viewed(node, operands[0]))]
        if op in _VIEWS:
            return [self.gather(operands[0])._replace(spec=spec.dense())]
        if op is ViewCopy:
            return [self._store(self.gather(operands[0]), spec, self.outputs.get(node.result))]
        if op is Cast and (spec.dtype is operands[0].spec.dtype or _is_on_host(operands[0])):
            return [operands[0]._replace(spec=spec) if _is_on_host(operands[0]) else operands[0]]
        operands = [
            x if self.api and value.op is Input else self.gather(x)  # a kernel that takes strides
            for value, x in zip(node.operands, operands, strict=True)
        ]
        cause = self._cause(node, operands)
        name = "ViewCopy" if op is Update else op.name
        outputs = [value.spec.dense() for value in node.results]
        read = sum(bytes_read(node, index) for index in range(len(operands)))
        made = self._launch(name, operands, outputs, cause, read)
        return [x._replace(argument=cause.argument) for x in made]

    def gather(self, x: Held) -> Held:
        """Contiguous."""
        viewed = x
        for op, source, output in copies.contiguous_links(x.spec):
            cause = layout_cause(Reason.INPUT_LAYOUT, viewed.spec, x.argument, UNDOES.get(op))
            read = output.nbytes if op not in UNDOES or "Slice" in op else source.nbytes
            note = _NEGATIVE_STRIDES if copies.is_reversed(viewed.spec) else ""
            (made,) = self._launch(op, [x._replace(spec=source)], [output], cause, int(read), note)
            x = made._replace(spec=viewed.spec.dense(), argument=x.argument)
        return x

    def _store(self, x: Held, spec: TensorSpec, out: Argument | None) -> Held:
        """ViewCopy."""
        out = out or Argument("the output")
        stored = Held(spec, None, out)
        if spec.is_contiguous and (self.write_directly(x) or _same_place(x, stored)):
            return stored
        op = copies.store_op(spec)
        cause = layout_cause(Reason.OUTPUT_LAYOUT, spec, out)
        if spec.is_contiguous:
            cause = Cause(Reason.WORK, f"{named(x.argument)} is copied as it is", x.argument)
        (made,) = self._launch(op, [x], [spec], cause, int(x.spec.nbytes))
        self.write_directly(made)
        if self.kernels[-1].core is Core.AI_CPU and spec.dtype in dt.WIDE_UNSIGNED:
            reason = f"is {spec}, a layout that only AI CPU writes, and it has no {spec.dtype} copy"
            self.refusal = self.refusal or AclnnError(out.name, reason, LOWERING_FAILED, self.api)
        return stored

    def _cause(self, node: Node, operands: Sequence[Held]) -> Cause:
        work = Cause(Reason.WORK, "the call's own work" if self.api else "the node's own work")
        if node.op not in (Cast, BroadcastTo):
            return work
        (x,), made = operands, node.result.spec
        subject = named(x.argument)
        if node.op is BroadcastTo:
            text = f"{subject} is broadcast in memory"
            text += ", though it has the shape already" if x.spec.shape == made.shape else ""
            return Cause(Reason.BROADCAST, text, x.argument)
        if self.api in _COPYING_APIS or not self.api:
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
        operands: Sequence[Held],
        outputs: Sequence[TensorSpec],
        cause: Cause,
        read: int,
        note: str = "",
    ) -> list[Held]:
        step = len(self.kernels)
        for operand in operands:
            if operand.buffer:
                operand.buffer.last = step
        inputs = tuple([operand.spec.dense() for operand in operands])
        core = cores.core_of(op, (*inputs, *outputs)[0].dtype, outputs[0])
        argument = cause.argument or Argument("")
        kernel = Kernel(
            op=op,
            name=cores.profiler_name(self.api, op, core),
            core=core,
            inputs=inputs,
            outputs=tuple(outputs),
            bytes_moved=read + sum(int(spec.nbytes) for spec in outputs),
            node=self.node,
            origin=self.origin or self.node.origin,
            reason=cause.reason,
            cause=cause.text,
            argument=argument.name,
            value=argument.value,
            view=cause.view,
            note=note or cores.caveat(op, outputs[0]),
        )
        self.kernels.append(kernel)
        made = [Intermediate(spec, step, step) for spec in outputs]
        self.intermediates += made
        return [Held(buffer.spec, buffer) for buffer in made]


def _viewed(view: Node, x: Held) -> TensorSpec:
    spec = View.infer(x.spec, **view.attrs)
    assert isinstance(spec, TensorSpec)
    return spec


def _is_on_host(x: Held) -> bool:
    return x.buffer is None and x.argument is None


def _same_place(x: Held, out: Held) -> bool:
    if x.buffer or not (x.argument and out.argument) or out.argument.root is None:
        return False
    return x.argument.root is out.argument.root and x.spec.offset == out.spec.offset
