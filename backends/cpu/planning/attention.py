"""Attention in blocks. A task takes a few queries of one head past all the keys that they see.

Vectors lie along the queries, so keys and values are read where they lie, and the scores are
already packed for the second product. They live only in the scratch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from opgraph.backends.cpu.body import KernelBody, body_of, copying, multiplying
from opgraph.backends.cpu.codegen.frame import LIMIT_BYTES, PADDING, Style, Variant
from opgraph.backends.cpu.codegen.product import tile_vectors
from opgraph.backends.cpu.math import expand
from opgraph.backends.cpu.math.exponential import exp_of_nonpositive
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.grid import IN_SCRATCH, TaskGrid
from opgraph.backends.cpu.planning.nests import BoundNest, Operand, temporary_along
from opgraph.backends.cpu.planning.order import with_float32_sums
from opgraph.backends.cpu.planning.product_tiles import TILE
from opgraph.backends.cpu.planning.products import THIN, TINY, stages_of, with_depth_last
from opgraph.backends.cpu.planning.tasks import Axes, Loop, Task
from opgraph.backends.cpu.planning.tiling import at_most, rounded_up
from opgraph.ir import DType, Graph, Input, Node, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.arithmetic import Equal, Maximum, SelectV2
from opgraph.l0.core.structural import MatMul
from opgraph.l0.declare import widen
from opgraph.l0.families.attention import masked
from opgraph.passes.fusion.attention import (
    BATCH,
    DEPTH,
    FIRST_KEY,
    GROUP,
    KEY,
    KEY_HEADS,
    KEYS,
    KEYS_END,
    MASKS,
    QUERIES,
    QUERY,
    RESULTS,
    RUNS,
    VALUE,
    VALUES,
)
from opgraph.passes.fusion.launches import Term
from opgraph.passes.fusion.schedule import schedule

_COLUMNS = GROUP, QUERIES  # a block takes several heads if each has few queries
_BLOCK = 32  # queries, or a tile of registers if that is wider
_NEAR_KEYS = 1024  # bytes from one key or value to the next; more would crowd a few cache sets


class _Stage(NamedTuple):
    """A function of matrices as a kernel's body."""

    terms: tuple[Term, ...]
    body: KernelBody
    arguments: Mapping[int, int]  # each slot's place among the inputs and then the results
    scalars: Sequence[int]

    def operands(self, *arguments: Operand) -> dict[int, Operand]:
        return {slot: arguments[number] for slot, number in self.arguments.items()}


def _stage(function: Callable[..., list[Value]], *specs: TensorSpec) -> _Stage:
    inputs = [Input(spec=spec, name="") for spec in specs]
    graph = Graph.of(inputs, function(*inputs))
    (launch,) = schedule(graph.replace(kernels=(graph.nodes,)), expand).launches
    arguments = {
        slot: x.storage.argument or 0 for slot, x in enumerate(launch.accesses) if x.storage
    }
    scalars = [x for x in launch.scalars if isinstance(x, int)]
    return _Stage(launch.terms, body_of(launch), arguments, scalars)


@functools.cache
def _bounds() -> _Stage:
    def extremes(*ends: Value) -> list[Value]:
        return [reduce(x, how).to(dt.int64) for x, how in zip(ends, ("min", "max"), strict=True)]

    return _stage(extremes, *[TensorSpec((2,), dt.int32)] * 2)


@functools.lru_cache(maxsize=64)
def _stages(dtypes: tuple[DType, ...], scale: float, drops: bool) -> tuple[_Stage, ...]:
    """The scores; their exponentials and each row's statistics; and the output."""
    *reads, result = [TensorSpec((2, 2), dtype) for dtype in dtypes]

    def exponentials(products: Value, *masks: Value) -> list[Value]:
        scores = masked(products * scale, masks[:-1] if drops else masks)
        peak = Maximum(reduce(scores, "max", (1,)), scores.dtype.min)
        weights = exp_of_nonpositive(scores - peak)
        total = reduce(weights, "sum", (1,))
        inverse = SelectV2(Equal(total, 0), 0, 1 / total)  # 0 for a query that sees no key
        return [weights * masks[-1] if drops else weights, peak, total, inverse]

    def output(weights: Value, value: Value, inverse: Value) -> list[Value]:
        return [SelectV2(Equal(inverse, 0), 0, MatMul(weights, *widen([value])) * inverse)]

    return (
        _stage(lambda *factors: [MatMul(*widen(factors))], reads[QUERY], reads[KEY]),
        _stage(exponentials, result, *reads[MASKS:]),
        _stage(output, result, reads[VALUE], TensorSpec((2, 1), result.dtype)),
    )


def attention_steps(
    node: Node, sizes: Sequence[int], operands: Mapping[int, Operand], target: Processor
) -> Sequence[BoundNest | TaskGrid]:
    attention = _Attention(node, sizes, operands)
    is_thin = sizes[GROUP] * sizes[QUERIES] <= THIN or max(sizes[QUERIES], sizes[KEYS]) <= TINY
    return attention.as_reductions() if is_thin else [attention.in_blocks(target)]


class _Attention:
    """The axis RESULTS has size 1 here, since the output, peak and total are operands apart."""

    def __init__(self, node: Node, sizes: Sequence[int], operands: Mapping[int, Operand]) -> None:
        self.dtype = node.result.dtype
        self.dtypes = tuple([x.dtype for x in (*node.operands, node.result)])
        self.scoring, self.weighing, self.summing = _stages(self.dtypes, **node.attrs)
        self.sizes = [*sizes[:RESULTS], 1]
        *self.reads, (region, offset, (*strides, step)) = operands.values()
        self.output = Operand(region, offset, [*strides[:VALUES], step, 0])
        self.statistics = [
            Operand(region, offset + (sizes[VALUES] + n) * step, [*strides, 0]) for n in range(2)
        ]

    def as_reductions(self) -> list[BoundNest]:
        """A few queries would not fill a vector. Their scores are few, and are stored."""
        axes, reads = [BATCH, RUNS, KEY_HEADS, GROUP, QUERIES, KEYS], self.reads
        scores, weights = [temporary_along(self.sizes, axes, self.dtype.itemsize) for _ in range(2)]
        inverse = temporary_along(self.sizes, axes[:-1], self.dtype.itemsize)

        def nest(stage: _Stage, loops: Axes, *arguments: Operand) -> BoundNest:
            sizes = [
                n if axis <= QUERIES or axis in loops else 1 for axis, n in enumerate(self.sizes)
            ]
            operands = stage.operands(*arguments)
            return with_depth_last(
                BoundNest(stage.body, sizes, operands, loops[-1:], stage.scalars)
            )

        return [
            nest(self.scoring, [KEYS, DEPTH], reads[QUERY], reads[KEY], scores),
            nest(self.weighing, [KEYS], scores, *reads[MASKS:], weights, *self.statistics, inverse),
            nest(self.summing, [VALUES, KEYS], weights, reads[VALUE], inverse, self.output),
        ]

    def in_blocks(self, target: Processor) -> TaskGrid:
        """The blocks depend on the shape alone, so the keys that a query skips do too."""
        width = tile_vectors(target) * target.vector_bytes // self.dtype.itemsize
        block = at_most(self.sizes[QUERIES], _BLOCK, width)
        heads = at_most(self.sizes[GROUP], max(_BLOCK, width) // self.sizes[QUERIES], 1)
        task = Task(self.sizes, [1, 1, 1, heads, block, *self.sizes[DEPTH:]], target)
        reads, itemsize = self.reads, self.dtype.itemsize
        self._find_keys_in_sight(task)
        stages = stages_of(self.scoring.terms)
        operands = self.scoring.operands(reads[QUERY], reads[KEY], reads[KEY])
        queries = self._copied(task, stages.x, operands, [[DEPTH], _COLUMNS])
        keys = self._factor(task, stages.y, operands, DEPTH)
        scores = task.tile([[KEYS], _COLUMNS], itemsize)
        self._multiply(task, [keys, queries, scores], KEYS, DEPTH)
        inverse = self._weigh(task, scores)
        stages = stages_of(self.summing.terms)
        operands = self.summing.operands(scores, reads[VALUE], inverse, self.output)
        values = self._factor(task, stages.y, operands, VALUES)
        operands[TILE] = sums = task.tile([[VALUES], _COLUMNS], itemsize)
        self._multiply(task, [values, scores, sums], VALUES, KEYS)
        ends = [operands[slot] for slot in stages.epilogue.slots]
        task.pointwise(stages.epilogue, ends, [[VALUES], _COLUMNS], self.summing.scalars)
        return task.grid()

    def _find_keys_in_sight(self, task: Task) -> None:
        """From here on, loops over keys go from the first to the last that the task's queries see.

        The scratch begins with those bounds, and then the softmax's accumulators.
        """
        room = rounded_up(task.extent(_COLUMNS), PADDING) + PADDING
        task.reserve(LIMIT_BYTES + (len(self.weighing.body.accumulations) + 1) * room * 8)
        bounds = [Operand(IN_SCRATCH, 8 * n, [0] * len(self.sizes)) for n in range(2)]
        stage = _bounds()
        by_slot = stage.operands(self.reads[FIRST_KEY], self.reads[KEYS_END], *bounds)
        operands = [by_slot[slot] for slot in stage.body.slots]
        variant = Variant(Style.COLUMNS, 1, 2, 1, (0,) * len(operands), blocked=True)
        task.call(stage.body, variant, [task.unit, *map(Loop, _COLUMNS), task.unit], operands, 0)
        task.limited = KEYS

    def _copied(
        self,
        task: Task,
        body: KernelBody,
        operands: Mapping[int, Operand],
        groups: Sequence[Axes],
        shared_from: int | None = None,
    ) -> Operand:
        """A tile of what the body stores."""
        *loads, store = body.accesses
        tile = task.tile(groups, store.dtype.itemsize)
        task.pointwise(body, [*[operands[x.detail] for x in loads], tile], groups, (), shared_from)
        return tile

    def _factor(
        self, task: Task, body: KernelBody, operands: Mapping[int, Operand], across: int
    ) -> Operand:
        """The keys or the values where they lie, or else a copy for the key head's tasks."""
        x = operands[body.slots[0]]
        is_dense = x.strides[across] == self.dtype.itemsize and abs(x.strides[KEYS]) < _NEAR_KEYS
        if body.is_copy and is_dense:
            return x
        return self._copied(task, body, operands, [[KEYS], [across]], shared_from=GROUP)

    def _multiply(self, task: Task, operands: list[Operand], rows: int, depth: int) -> None:
        tables = [task.offsets(operands[0], [axis]) for axis in (rows, depth)]
        task.multiply(
            multiplying(self.dtype), [*operands, *tables], [[], [rows], [depth], _COLUMNS]
        )
        others = math.prod(self.sizes[:DEPTH]) * self.sizes[rows] * self.sizes[depth]
        task.work += others * self.dtype.itemsize / task.target.vector_bytes

    def _weigh(self, task: Task, scores: Operand) -> Operand:
        """Replace the scores by their exponentials, and give the inverse of each query's sum.

        All that the kernel has vectors of is in the scratch, where they may be whole.
        """
        masks = self.reads[MASKS:]
        for number, (mask, dtype) in enumerate(zip(masks, self.dtypes[MASKS:], strict=False)):
            if any(mask.strides[axis] and task.tiles[axis] > 1 for axis in _COLUMNS):
                groups = [[KEYS] if mask.strides[KEYS] else [], _COLUMNS]
                masks[number] = self._copied(task, copying(dtype), {0: mask}, groups)
        *statistics, inverse = [task.tile([[], _COLUMNS], self.dtype.itemsize) for _ in range(3)]
        body = with_float32_sums(self.weighing.body, wholly=False)
        by_slot = self.weighing.operands(scores, *masks, scores, *statistics, inverse)
        operands, lanes = [by_slot[slot] for slot in body.slots], task.target.lanes
        steps = tuple([int(x.region is IN_SCRATCH) for x in operands])
        variant = Variant(Style.COLUMNS, 1, 1, lanes, steps, wide=lanes, blocked=True, padded=True)
        loops = [task.unit, Loop(KEYS), task.flattened(_COLUMNS)]
        task.call(body, variant, loops, operands, 0, self.weighing.scalars)
        for ends in zip(statistics, self.statistics, strict=True):
            task.pointwise(copying(self.dtype), ends, [[], _COLUMNS], ())
        return inverse
