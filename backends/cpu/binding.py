"""Gives a schedule's steps their sizes and the inputs' real strides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from opgraph.backends.cpu import host
from opgraph.backends.cpu.host import HostCall, Tensor
from opgraph.backends.cpu.indexing import Index, Position, packed, unflattened
from opgraph.backends.cpu.launch import Launch
from opgraph.backends.cpu.llvm import Processor
from opgraph.backends.cpu.loops import Loops, Operand, Order, Region, temporary
from opgraph.backends.cpu.order import arranged
from opgraph.backends.cpu.program import copying
from opgraph.backends.cpu.short_rows import with_longer_rows
from opgraph.backends.cpu.steps import Access, Buffer, HostStep, Nest, Schedule, Step, TakenStride
from opgraph.backends.cpu.tiling import tiled
from opgraph.ir import Dim, Expr, Shape, Value, dims


class Sizes(dict[Dim, int]):
    """The value of each dimension, worked out once."""

    def __init__(self, named: Mapping[str, int]) -> None:
        self.named = named

    def __missing__(self, dim: Dim) -> int:
        self[dim] = size = dims.substitute(dim, self.named) if isinstance(dim, Expr) else dim
        return size

    def of(self, shape: Shape) -> tuple[int, ...]:
        return tuple([self[dim] for dim in shape])


class Binding:
    def __init__(
        self,
        schedule: Schedule,
        strides: Sequence[Sequence[int]],
        sizes: Sizes,
        target: Processor,
        threads: int,
    ) -> None:
        self.schedule = schedule
        self.sizes = sizes
        self.target = target
        self.threads = threads
        self.places: dict[Buffer | None, Operand] = {None: Operand(None, 0, (1,))}
        for number, buffer in enumerate(schedule.inputs):
            self.places[buffer] = Operand(Region(number), 0, strides[number])
        self.dense_copies: dict[Buffer | None, Operand] = {}
        self.by_axes: set[Buffer | None] = set()  # inputs whose flat accesses are unflattened

    def actions(self) -> Iterator[tuple[int | None, Launch | HostCall]]:
        """What to run, in order, each with its group."""
        copies_back = []
        for buffer in self.schedule.flattened_inputs:
            shape, place = self.sizes.of(buffer.shape), self.places[buffer]
            if Tensor(place, shape, buffer.dtype).is_dense():
                continue
            if self._can_unflatten(buffer):
                self.by_axes.add(buffer)
            else:
                self.dense_copies[buffer] = copy = temporary(shape, buffer.dtype.itemsize)
                loops = Loops(copying(buffer.dtype), shape, {0: place, 1: copy})
                yield None, tiled(loops, self.target, self.threads)
                if buffer in self.schedule.written:
                    self.places[buffer] = copy
                    copies_back.append(loops._replace(operands={0: copy, 1: place}))
        for step in self.schedule.steps:
            for action in self._bound(step):
                if isinstance(action, HostCall):
                    yield step.group, action
                    continue
                for loops in arranged(action, self.target):
                    for part in with_longer_rows(loops):
                        yield step.group, tiled(part, self.target, self.threads)
        for loops in copies_back:
            yield None, tiled(loops, self.target, self.threads)

    def _can_unflatten(self, buffer: Buffer) -> bool:
        return all(
            isinstance(step, Nest) and self._unflattened(access, step)
            for step in self.schedule.steps
            for access in step.accesses
            if access.flat and access.buffer is buffer
        )

    def _unflattened(self, access: Access, nest: Nest) -> Index | None:
        assert access.buffer
        start, named_steps = access.position()
        steps = tuple([(axis, self.sizes[step]) for axis, step in named_steps])
        if any(step < 0 or axis == len(nest.sizes) for axis, step in steps):
            return None  # it walks backwards, or a Take picks along it
        sizes, shape = self.sizes.of(nest.sizes), self.sizes.of(access.buffer.shape)
        return unflattened(Position(self.sizes[start], steps), sizes, shape)

    def _bound(self, step: Step) -> Iterator[Loops | HostCall]:
        if isinstance(step, Nest):
            return iter([self._loops(step)])
        assert isinstance(step, HostStep)
        node = step.node
        tensors = list(map(self._tensor, step.accesses, (*node.operands, node.result)))
        if node.op.name == "Argsort":
            return host.argsort(tensors[0], tensors[1], node.attrs["axis"])
        return host.matmul(*tensors)

    def _tensor(self, access: Access, value: Value) -> Tensor:
        region, offset, strides = self._operand(access, value.ndim)
        return Tensor(
            Operand(region, offset, strides[:-1]), self.sizes.of(value.shape), value.dtype
        )

    def _keep_transposed(self, nest: Nest) -> None:
        """BLAS takes a transposed matrix as it is, so a cast of one need not turn it around."""
        read, (buffer, positions, _flat) = nest.accesses
        if buffer not in self.schedule.staging or buffer in self.places or len(nest.sizes) < 2:
            return
        assert buffer
        down, across = self._operand(read, len(nest.sizes)).strides[-3:-1]
        if 0 < down < across and len(buffer.shape) > 1 and positions == packed(buffer.shape):
            *batch, rows, columns = self.sizes.of(buffer.shape)
            place = temporary([*batch, columns, rows], buffer.dtype.itemsize)
            *others, across, down = place.strides
            self.places[buffer] = place._replace(strides=[*others, down, across])

    def _loops(self, nest: Nest) -> Loops:
        if len(nest.accesses) == 2 and len(nest.written) == 1 and not nest.reduced:
            self._keep_transposed(nest)
        operands = {}
        for slot, access in enumerate(nest.accesses):
            if access.flat and access.buffer in self.by_axes:
                index = self._unflattened(access, nest)
                assert index
                access = Access(access.buffer, index)
            operands[slot] = self._operand(access, len(nest.sizes))
        scalars = [
            operands[x.slot].strides[-1] if isinstance(x, TakenStride) else self.sizes[x]
            for x in nest.scalars
        ]
        operands = {slot: Operand(x[0], x[1], x[2][:-1]) for slot, x in operands.items()}
        order = Order.SEQUENTIAL if nest.sequential else Order.ANY
        return Loops(
            nest.program, self.sizes.of(nest.sizes), operands, nest.reduced, scalars, order
        )

    def _operand(self, access: Access, rank: int) -> Operand:
        """With a stride for one more axis, along which a Take picks."""
        buffer, index, flat = access
        region, offset, own_strides = self.place(buffer)
        if flat:
            assert buffer
            region = self.dense_copies.get(buffer, self.places[buffer]).region
            own_strides = (buffer.dtype.itemsize,)
        sizes, strides = self.sizes, [0] * (rank + 1)
        for (start, steps), stride in zip(index, own_strides, strict=True):
            offset += sizes[start] * stride
            for axis, step in steps:
                strides[axis] += sizes[step] * stride
        return Operand(region, offset, strides)

    def place(self, buffer: Buffer | None) -> Operand:
        if buffer not in self.places:
            assert buffer
            shape, itemsize = self.sizes.of(buffer.shape), buffer.dtype.itemsize
            place = temporary(shape, itemsize)
            if buffer.argument is not None:
                place = place._replace(region=Region(buffer.argument))
            self.places[buffer] = place
        return self.places[buffer]
