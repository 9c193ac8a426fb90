"""Settles how a contraction sums, from its shapes alone.

A thin product uses each element of a factor only a few times, so it is a reduction like any other.
The rest go to `product_tiles`, very deep ones in parts.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from opgraph.backends.cpu.body import SUMS, KernelBody, multiplying, pruned, with_accumulators
from opgraph.backends.cpu.codegen.product import CHAIN
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.grid import TaskGrid
from opgraph.backends.cpu.planning.nests import BoundNest, Operand, SizesOf, temporary_along
from opgraph.backends.cpu.planning.pairs import in_pairs
from opgraph.backends.cpu.planning.product_tiles import TILE, Stages, tiled_product
from opgraph.backends.cpu.planning.winograd import winograd_sizes, winograd_steps
from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.l0.core.structural import MatMul
from opgraph.l0.families.matmul import BatchMatMulV3Nd, GemmV3Nd, MatMulV3Nd
from opgraph.passes.fusion.contractions import SquaredDistances
from opgraph.passes.fusion.launches import Launch, Term

THIN, TINY = 3, 7  # rows or columns; both
# A float32 sum of this many chains errs by under 1e-5 of its terms' magnitudes.
_DEEPEST = 36 * CHAIN
_PLAIN_PRODUCTS = (MatMul, MatMulV3Nd, BatchMatMulV3Nd, GemmV3Nd)
_PARTS = TILE - 1  # the slot for the sums of a deep product's parts


def product_steps(
    nest: BoundNest, launch: Launch, sizes_of: SizesOf, target: Processor, threads: int
) -> Iterator[BoundNest | TaskGrid]:
    assert launch.accumulation
    *_, contraction, owner = launch.accumulation
    assert contraction and owner
    if sizes := winograd_sizes(launch, sizes_of):
        yield from winograd_steps(nest, stages_of(launch.terms), owner, sizes, target, threads)
        return
    x, y, result = [sizes_of(value.shape) for value in (*contraction.operands, contraction.result)]
    depth = x[-contraction.attrs["depth"] :]
    # The rows and the columns, each with the batch axes that only its factor has.
    sides = [math.prod(result) * math.prod(depth) // math.prod(other) for other in (y, x)]
    sides = list(result[-4:-2]) if contraction.op is SquaredDistances else sides
    is_thin = min(sides) <= THIN or max(sides) <= TINY
    if is_thin and math.prod(depth) == max(depth):
        yield with_depth_last(nest) if math.prod(depth) == depth[0] else nest
        return
    are_halves = all(factor.dtype is dt.bfloat16 for factor in owner.operands[:2])
    of_bfloat16 = are_halves and owner.op in _PLAIN_PRODUCTS
    nest, stages = in_pairs(nest, stages_of(launch.terms), of_bfloat16, target)
    if math.prod([nest.sizes[axis] for axis in nest.reduced]) <= _DEEPEST:
        yield tiled_product(nest, stages, target, threads)
    else:
        yield from _in_parts(nest, stages, target, threads)


def with_depth_last(nest: BoundNest) -> BoundNest:
    """So that it sums in lanes, which suits weights that lie along the depth."""
    kept = [axis for axis in range(len(nest.sizes)) if axis not in nest.reduced]
    order = [*kept, *nest.reduced]
    operands = {
        slot: x._replace(strides=[x.strides[axis] for axis in order])
        for slot, x in nest.operands.items()
    }
    sizes = [nest.sizes[axis] for axis in order]
    return nest._replace(sizes=sizes, operands=operands, reduced=range(len(kept), len(order)))


@functools.lru_cache(maxsize=256)
def stages_of(terms: tuple[Term, ...]) -> Stages:
    """Splits a launch's terms around their Contract."""
    (product,) = [term for term in terms if term.op == "Contract"]
    stores = [Term("Store", product.dtype, (factor,), TILE) for factor in product.operands]
    x, y = [pruned([*terms, store], [len(terms)]) for store in stores]
    after = [Term("Load", term.dtype, (), TILE) if term is product else term for term in terms]
    epilogue = pruned(after, [number for number, term in enumerate(terms) if term.op == "Store"])
    return Stages(x, y, multiplying(product.dtype, product.detail), epilogue)


def _in_parts(
    nest: BoundNest, stages: Stages, target: Processor, threads: int
) -> Iterator[BoundNest | TaskGrid]:
    """Multiply parts of the depth as a batch, and then reduce their sums and run the epilogue.

    One axis is cut. Each position along an earlier one starts a new part.
    """
    inner = 1
    for cut in reversed(nest.reduced):
        if inner * nest.sizes[cut] > _DEEPEST:
            break
        inner *= nest.sizes[cut]
    size, within = nest.sizes[cut], [axis for axis in nest.reduced if axis >= cut]
    length = -(-size // -(-size // (_DEEPEST // inner)))
    shape = [1 if axis in within else n for axis, n in enumerate(nest.sizes)]
    shape[cut] = -(-size // length)
    kept = [axis for axis in range(len(shape)) if axis not in nest.reduced]
    store_parts, join_parts = _bodies_for_parts(
        stages.epilogue, stages.product.accesses[SUMS].dtype
    )
    parts = temporary_along(shape, [*nest.reduced, *kept], store_parts.itemsizes[0])
    whole, left = divmod(size, length)
    for first, count, extent in (0, whole, length), (whole, 1, left):
        operands = {}
        for slot, (region, offset, old) in {**nest.operands, _PARTS: parts}.items():
            step = old[cut] * (1 if slot == _PARTS else length)
            operands[slot] = Operand(region, offset + first * step, [*old, step])
        sizes = [*nest.sizes[:cut], extent, *nest.sizes[cut + 1 :], count]
        piece = nest._replace(sizes=sizes, operands=operands, reduced=within)
        if extent:
            yield tiled_product(piece, stages._replace(epilogue=store_parts), target, threads)
    yield nest._replace(body=join_parts, sizes=shape, operands={**nest.operands, _PARTS: parts})


@functools.lru_cache(maxsize=256)
def _bodies_for_parts(epilogue: KernelBody, dtype: DType) -> tuple[KernelBody, KernelBody]:
    """The epilogue of one part, and a body that sums the parts and goes on with the real one."""
    tile = Term("Load", dtype, (), TILE)
    terms = [Term("Load", dtype, (), _PARTS)]
    for term in epilogue.terms:
        moved = term._replace(operands=tuple([number + 1 for number in term.operands]))
        terms.append(Term("Reduce", dtype, (0,), "sum") if term == tile else moved)
    store = KernelBody([tile, Term("Store", dtype, (0,), _PARTS)])
    return store, KernelBody(with_accumulators(terms), along=[_PARTS])
