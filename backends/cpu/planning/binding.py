"""Gives a schedule's launches their sizes and the inputs' real strides."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from opgraph.backends.cpu.body import KernelBody, copying
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.attention import attention_steps
from opgraph.backends.cpu.planning.axis_orders import AxisOrders
from opgraph.backends.cpu.planning.grid import TaskGrid
from opgraph.backends.cpu.planning.host import HostArray, HostCall, function_for
from opgraph.backends.cpu.planning.nests import (
    BoundNest,
    Operand,
    Order,
    Region,
    dense_strides,
    temporary,
    temporary_along,
)
from opgraph.backends.cpu.planning.order import with_settled_order
from opgraph.backends.cpu.planning.products import product_steps
from opgraph.backends.cpu.planning.scatters import check_grid, scatter_grid
from opgraph.backends.cpu.planning.shared_loads import with_shared_loads
from opgraph.backends.cpu.planning.short_rows import with_longer_rows
from opgraph.backends.cpu.planning.tiling import bytes_reached, outgrow_caches, tiled
from opgraph.ir import Dim, Expr, Node, Shape, dims
from opgraph.passes.fusion.indexing import Index, Position, unflattened
from opgraph.passes.fusion.launches import Access, Launch, Schedule, Storage, TakenStride


class DimValues(dict[Dim, int]):
    """The value of each dimension, worked out once."""

    def __init__(self, named: Mapping[str, int]) -> None:
        self.named = named

    def __missing__(self, dim: Dim) -> int:
        self[dim] = size = dims.substitute(dim, self.named) if isinstance(dim, Expr) else dim
        return size

    def of(self, shape: Shape) -> tuple[int, ...]:
        return tuple([self[dim] for dim in shape])


class Binding:
    """A schedule for one set of sizes and strides."""

    def __init__(
        self,
        schedule: Schedule,
        bodies: Mapping[Launch, KernelBody],
        strides: Sequence[Sequence[int]],
        sizes: DimValues,
        target: Processor,
        threads: int,
    ) -> None:
        self.schedule = schedule
        self.bodies = bodies
        self.sizes = sizes
        self.target = target
        self.threads = threads
        self.places: dict[Storage | None, Operand] = {None: Operand(None, 0, (1,))}
        inputs = list(zip(schedule.inputs, strides, strict=True))
        are_cold = outgrow_caches(
            bytes_reached(sizes.of(x.shape), own, x.dtype.itemsize) for x, own in inputs
        )
        for number, (storage, own) in enumerate(inputs):
            self.places[storage] = Operand(Region(number, is_cold=are_cold), 0, own)
        # An input that is reached by row-major position, and is not dense, is in one of these.
        self.dense_copies: dict[Storage | None, Operand] = {}
        self.reached_by_axes: set[Storage | None] = set()
        self.axis_orders = AxisOrders(schedule, sizes.of)

    def actions(self) -> Iterator[tuple[Launch | None, TaskGrid | HostCall]]:
        """What to run, in order, each with its launch, or None for the copy of an input."""
        copies_back = []
        for storage in self.schedule.flattened_inputs:
            shape, place = self.sizes.of(storage.shape), self.places[storage]
            dense = dense_strides(shape, storage.dtype.itemsize)
            if all(n == 1 or x == y for n, x, y in zip(shape, place.strides, dense, strict=True)):
                continue
            if self._can_unflatten(storage):
                self.reached_by_axes.add(storage)
            else:
                self.dense_copies[storage] = copy = temporary(shape, storage.dtype.itemsize)
                nest = BoundNest(copying(storage.dtype), shape, {0: place, 1: copy})
                yield None, tiled(nest, self.target, self.threads)
                if storage in self.schedule.written:
                    self.places[storage] = copy
                    copies_back.append(nest._replace(operands={0: copy, 1: place}))
        self.axis_orders.settle(lambda access, loops: self._operand(access, loops).strides[:-1])
        for launch in self.schedule.launches:
            for step in self._bound(launch):
                if not isinstance(step, BoundNest):
                    yield launch, step
                    continue
                for nest in with_settled_order(step, self.target):
                    for part in with_longer_rows(nest):
                        shared = with_shared_loads(part, self.target)
                        yield launch, tiled(shared, self.target, self.threads)
        for nest in copies_back:
            yield None, tiled(nest, self.target, self.threads)

    def _can_unflatten(self, storage: Storage) -> bool:
        return all(
            self._unflattened(access, launch.sizes)
            for launch in self.schedule.launches
            for access in launch.accesses
            if access.flat and access.storage is storage
        )

    def _unflattened(self, access: Access, loop_sizes: Shape) -> Index | None:
        """A flat access as an index along its storage's own axes, if it can be one."""
        assert access.storage
        start, named_steps = access.position()
        steps = tuple([(axis, self.sizes[step]) for axis, step in named_steps])
        if any(step < 0 or axis == len(loop_sizes) for axis, step in steps):
            return None  # it walks backwards, or a Take picks along it
        sizes, shape = self.sizes.of(loop_sizes), self.sizes.of(access.storage.shape)
        return unflattened(Position(self.sizes[start], steps), sizes, shape)

    def _bound(self, launch: Launch) -> Iterable[BoundNest | TaskGrid | HostCall]:
        sizes = self.sizes.of(launch.sizes)
        with_picks = [self._operand(access, launch.sizes) for access in launch.accesses]
        operands = {slot: Operand(x[0], x[1], x[2][:-1]) for slot, x in enumerate(with_picks)}
        if launch.terms[-2].op == "Library":
            return [self._host_call(launch.terms[-2].detail, operands)]
        if launch.terms[-2].op == "Attend":
            return attention_steps(launch.terms[-2].detail, sizes, operands, self.target)
        scalars = [
            with_picks[x.slot].strides[-1] if isinstance(x, TakenStride) else self.sizes[x]
            for x in launch.scalars
        ]
        body, accumulation = self.bodies[launch], launch.accumulation
        if launch.scatters or launch.terms[-1].op == "Check":
            grid = scatter_grid if launch.scatters else check_grid
            return [grid(BoundNest(body, sizes, operands, (), scalars), self.target, self.threads)]
        if not accumulation:
            return [BoundNest(body, sizes, operands, (), scalars)]
        order = Order.SEQUENTIAL if accumulation.sequential else Order.ANY
        nest = BoundNest(body, sizes, operands, accumulation.reduced, scalars, order)
        if launch.contraction:
            return product_steps(nest, launch, self.sizes.of, self.target, self.threads)
        return [nest]

    def _host_call(self, node: Node, operands: Mapping[int, Operand]) -> HostCall:
        tensors = []
        for slot, x in enumerate((*node.operands, node.result)):
            operand = operands[slot]._replace(strides=operands[slot].strides[: x.ndim])
            tensors.append(HostArray(operand, self.sizes.of(x.shape), x.dtype))
        return HostCall(function_for(node), tensors)

    def _operand(self, access: Access, loop_sizes: Shape) -> Operand:
        """The access in bytes: a stride for each loop, and one for the axis that a Take picks."""
        storage, index, flat = access
        region, offset, own_strides = self._place(storage)
        if flat and storage in self.reached_by_axes:
            index = self._unflattened(access, loop_sizes) or ()
        elif flat:
            assert storage
            region = self.dense_copies.get(storage, self.places[storage]).region
            own_strides = (storage.dtype.itemsize,)
        sizes, strides = self.sizes, [0] * (len(loop_sizes) + 1)
        for (start, steps), stride in zip(index, own_strides, strict=True):
            offset += sizes[start] * stride
            for axis, step in steps:
                strides[axis] += sizes[step] * stride
        return Operand(region, offset, strides)

    def _place(self, storage: Storage | None) -> Operand:
        if storage not in self.places:
            assert storage
            shape, order = self.sizes.of(storage.shape), self.axis_orders.of(storage)
            place = temporary_along(shape, order, storage.dtype.itemsize)
            if storage.argument is not None:
                place = place._replace(region=Region(storage.argument))
            self.places[storage] = place
        return self.places[storage]
