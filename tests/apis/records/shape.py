import math
from functools import partial

import torch
from torch.nn import functional

from tests.apis.harness import record

exact = partial(record, slack=0)


def with_arguments(*arguments, empty=(0, 3, 4)):
    """Each tuple of arguments on a [2,3,4] tensor; the first also on strided, special and empty."""

    def samples(make):
        for plain in arguments:
            yield make(2, 3, 4), *plain
        special = make(2, 3, 4, layout="stepped")
        special.flat[: len(make.special())] = make.special()
        yield special, *arguments[0]
        yield make(*empty), *arguments[0]

    return samples


def cat_samples(make):
    yield [make(2, 3), make(2, 19, layout="transposed"), make(2, 0)], -1
    yield [make(0), make(2, 3), make(1, 3)], 0
    yield [make.special(), make(3, dtype="bool")], 0
    yield [make(0, 2)], 0


def stack_samples(make):
    yield [make(2, 3), make(2, 3, layout="transposed"), make(2, 3)], -1
    yield [make.special(), make.special()[::-1]], 0
    yield [make(), make()], 0
    yield [make(0, 2)], 1


def slice_v2(x, starts, ends, axes, steps):
    for walk in zip(axes, starts, ends, steps, strict=True):
        x = torch.ops.aten.slice(x, *walk)
    return x


def expansions(make):
    yield make(3, 1, layout="stepped"), (2, -1, 19)
    yield make.special(), (2, -1)
    yield make(), ()
    yield make(1, 2), (0, 2)


def flatten(x, axis):
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def paddings(rank):
    def samples(make):
        sizes = (3, 4, 5)[-rank:]
        yield make(2, *sizes), (2, 1, 0, 2, 1, 2)[: 2 * rank]
        yield make(2, 2, *sizes, layout="transposed"), (-1, 2, 1, 0, 0, 0)[: 2 * rank]
        yield make(0, 2, *sizes), (1, 1) * rank

    return samples


exact("aclnnCat", torch.cat, cat_samples)
exact("aclnnStack", torch.stack, stack_samples)
exact("aclnnSplitTensor", torch.split, with_arguments((3, -1), (5, 1)))
exact("aclnnSplitWithSize", torch.split, with_arguments(((1, 0, 2), 1), ((4,), -1)))
exact(
    "aclnnSlice",
    torch.ops.aten.slice,
    with_arguments((-1, 1, 2**63 - 1, 2), (1, -9, -1, 1), (0, 5, 1, 1)),
)
exact("aclnnSliceV2", slice_v2, with_arguments(((1, -2), (9, 3), (-1, 1), (2, 1))))
exact("aclnnExpand", torch.Tensor.expand, expansions)
exact(
    "aclnnRepeat", torch.Tensor.repeat, with_arguments(((2, 1, 3),), ((2, 1, 1, 1),), ((1, 0, 2),))
)
exact("aclnnRepeatInterleaveInt", torch.repeat_interleave, with_arguments((3,), (0,)))
exact("aclnnRepeatInterleaveIntWithDim", torch.repeat_interleave, with_arguments((3, 1), (2, -1)))
exact(
    "aclnnFlatten",
    flatten,
    with_arguments((1,), (0,), (-1,)),
    difference="The result is always a matrix, as in ONNX's Flatten.",
)
exact("aclnnPermute", torch.permute, with_arguments(((2, 0, -2),)))
exact("aclnnFlip", torch.flip, with_arguments(((-1, 0),), ((),)))
exact("aclnnRoll", torch.roll, with_arguments(((1, -5, 4), (2, 1, 0)), ((7,), ())))
exact("aclnnTril", torch.tril, with_arguments((0,), (-1,), (9,)))
exact("aclnnTriu", torch.triu, with_arguments((0,), (-1,), (9,)))
exact(
    "aclnnConstantPadNd",
    torch.constant_pad_nd,
    with_arguments(((1, 2, 0, 3), 1), ((-1, 2, 1, -2, 1, 0), 0), ((-1, -1), 0)),
)
for rank in 1, 2, 3:
    for kind, mode in ("Reflection", "reflect"), ("Replication", "replicate"):

        def pad(x, amounts, mode=mode):
            """PyTorch has no kernel for bool."""
            wide = x.to(torch.int8) if x.dtype == torch.bool else x
            return functional.pad(wide, amounts, mode).to(x.dtype)

        exact(f"aclnn{kind}Pad{rank}d", pad, paddings(rank))
for rank in 2, 3:
    exact(f"aclnnCircularPad{rank}d", partial(functional.pad, mode="circular"), paddings(rank))
