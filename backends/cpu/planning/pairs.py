"""Narrow factors for dot instructions, which take two depths at once from each 32-bit lane."""

from __future__ import annotations

import functools

import numpy as np

from opgraph.backends.cpu.body import KernelBody, multiplying, pruned
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.nests import BoundNest
from opgraph.backends.cpu.planning.product_tiles import TILE, Stages
from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.passes.fusion.launches import Term

_INT8_PRODUCT = 2**14  # at most


def in_pairs(
    nest: BoundNest, stages: Stages, of_bfloat16: bool, target: Processor
) -> tuple[BoundNest, Stages]:
    """The product with half the depth and factors of pairs, or else as it is.

    That rounds bfloat16 differently, so it follows from the node, `of_bfloat16`, and never from a
    fused cast. Sums of int8 are taken in pairs only where they are exact either way.
    The last term of an odd depth is left to the epilogue.
    """
    depth = [axis for axis in nest.reduced if nest.sizes[axis] != 1]
    dtype = stages.x.terms[-1].dtype
    if len(depth) != 1 or stages.product != multiplying(dtype):
        return nest, stages
    (axis,) = depth
    is_exact = nest.sizes[axis] * _INT8_PRODUCT <= 2**dtype.precision
    if of_bfloat16 and target.has_bfloat16_dot:
        narrow = dt.bfloat16
    elif target.is_x86 and is_exact and all(_uncast(x).dtype is dt.int8 for x in stages[:2]):
        narrow = dt.int8
    else:
        return nest, stages
    operands, bodies, shift = dict(nest.operands), [], len(nest.operands)
    for body in stages[:2]:
        for slot in body.slots[:-1]:
            x = nest.operands[slot]
            strides = [stride * (1 + (n == axis)) for n, stride in enumerate(x.strides)]
            operands[slot] = x._replace(strides=strides)
            operands[slot + shift] = x._replace(offset=x.offset + x.strides[axis], strides=strides)
            strides = [stride * (n != axis) for n, stride in enumerate(x.strides)]
            last = x.offset + (nest.sizes[axis] - 1) * x.strides[axis]
            operands[slot + 2 * shift] = x._replace(offset=last, strides=strides)
        read = _uncast(body)
        is_plain = read.op == "Load" and read.dtype is narrow
        is_dense = is_plain and nest.operands[read.detail].strides[axis] == narrow.itemsize
        bodies.append(_pairing(body, narrow, None if is_dense else shift))
    sizes = [size // (1 + (n == axis)) for n, size in enumerate(nest.sizes)]
    epilogue = _with_one_more_term(stages, 2 * shift) if nest.sizes[axis] % 2 else stages.epilogue
    paired = Stages(bodies[0], bodies[1], multiplying(dtype, narrow), epilogue)
    return nest._replace(sizes=sizes, operands=operands), paired


def _append_shifted(terms: list[Term], body: KernelBody, shift: int) -> int:
    """Add a factor's terms but for its store, with slots `shift` further on. Gives the first."""
    first = len(terms)
    for term in body.terms[:-1]:
        detail = term.detail + shift if term in body.accesses else term.detail
        terms.append(Term(term.op, term.dtype, tuple([n + first for n in term.operands]), detail))
    return first


@functools.lru_cache(maxsize=256)
def _with_one_more_term(stages: Stages, shift: int) -> KernelBody:
    """An epilogue that first adds the product of the factors in the slots `shift` further on."""
    terms: list[Term] = []
    x, y = [_append_shifted(terms, z, shift) + z.terms[-1].operands[0] for z in stages[:2]]
    sums = Term("Load", terms[x].dtype, (), TILE)
    terms += sums, Term("Mul", sums.dtype, (x, y))
    first = len(terms)
    for term in stages.epilogue.terms:
        moved = term._replace(operands=tuple([n + first for n in term.operands]))
        terms.append(Term("Add", sums.dtype, (first - 2, first - 1)) if term == sums else moved)
    return KernelBody(terms)


def _uncast(body: KernelBody) -> Term:
    """The term that a factor's body stores, or if that is a Cast, the one before."""
    term = body.terms[body.terms[-1].operands[0]]
    return body.terms[term.operands[0]] if term.op == "Cast" else term


@functools.lru_cache(maxsize=256)
def _pairing(body: KernelBody, narrow: DType, shift: int | None) -> KernelBody:
    """A body that stores two depths of a factor in an int32, the first in its low half.

    It reads the second depth from slots `shift` further on; or with None, both by one load.
    """
    terms, read = list(body.terms[:-1]), _uncast(body)

    def add(op: str, dtype: DType, *operands: int, detail: object = None) -> int:
        terms.append(Term(op, dtype, operands, detail))
        return len(terms) - 1

    def with_number(op: str, x: int, number: int) -> int:
        return add(op, dt.int32, x, add("Literal", dt.int32, detail=np.int32(number).tobytes()))

    def bits(x: int) -> int:
        x = add("Cast", narrow, x)
        return add("Cast", dt.int32, x if narrow is dt.int8 else add("Bitcast", dt.int16, x))

    def joined(low: int, high: int) -> int:
        low, high = with_number("BitwiseAnd", low, 0xFFFF), with_number("LeftShift", high, 16)
        return add("BitwiseOr", dt.int32, low, high)

    if shift is not None:
        first = terms.index(read) if read.dtype is narrow else body.terms[-1].operands[0]
        second = first + _append_shifted(terms, body, shift)
        pair = joined(bits(first), bits(second))
    elif narrow is dt.int8:
        both = add("Cast", dt.int32, add("Load", dt.int16, detail=read.detail))
        pair = joined(bits(both), with_number("RightShift", both, 8))
    else:
        pair = add("Load", dt.int32, detail=read.detail)
    store = add("Store", dt.int32, pair, detail=TILE)
    return pruned(terms, [store])
