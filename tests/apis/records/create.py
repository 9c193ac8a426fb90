import numpy as np
import torch
import torch.nn.functional as F

from opgraph.ir import dtypes as dt
from tests.apis.harness import elementwise, record
from tests.apis.pairs import on_numbers, tensor_and_scalar
from tests.arrays import LAYOUTS

# What a call allocates. test_create.py gives these APIs outputs of their other types.
ALLOCATED = frozenset({dt.float32})


def fillers(make):
    for (x,) in elementwise(special=False)(make):
        yield x, make()
    yield make(2, 3), make(1, low=0, dtype="int32")
    yield make(), make(1)


def diagonals(make):
    for layout in LAYOUTS:
        yield make(3, 5, layout=layout), 1, False
    for shape in (9, 3), (8, 3), (4, 4), (3, 3, 3), (0, 2):
        yield make(*shape), 7, False
        yield make(*shape), np.float32(2), True


def ranges(make):
    yield from [
        (0, make.size(10), 1),
        (make.size(10), -3, -4),
        (3, 3, 1),
        (np.int8(1), np.int64(100), 7),
    ]
    yield from [(0, 1, 1 / make.size(10)), (2.5, -1, -0.5), (1, 2.5, np.float32(0.25))]


def spaces(make):
    yield from [(0, 1, make.size(11)), (3, -2.5, make.size(40))]
    yield from [(2, 5, 1), (2, 5, 0), (np.int8(1), 3.0, 2)]


def matrix_sizes(make):
    return [tuple(map(make.size, shape)) for shape in ((3, 3), (2, 37), (5, 1), (0, 3))]


def classes(make):
    for (x,) in elementwise(special=False, low=0, high=4)(make):
        yield x, 5, make(1, dtype="float32"), make(dtype="float32"), -1
    for axis, dtype in enumerate(["int32", "int64", "float32"]):
        yield make(2, 3, low=-1), 3, make(2, dtype=dtype), make(1, 1, dtype=dtype), axis


def one_hot(index, count, on, off, axis):
    inside = (index >= 0) & (index < count)
    hot = F.one_hot(index.long() * inside, count).bool() & inside[..., None]
    return torch.where(hot.movedim(-1, axis), on.flatten()[0], off.flatten()[0])


record("aclnnInplaceFillScalar", on_numbers(torch.fill), tensor_and_scalar(), slack=0)
record("aclnnInplaceFillTensor", lambda x, value: x.fill_(value.squeeze()), fillers, slack=0)
record("aclnnInplaceZero", torch.zeros_like, elementwise(), slack=0)
record("aclnnInplaceOne", torch.ones_like, elementwise(), slack=0)
record("aclnnInplaceFillDiagonal", on_numbers(torch.Tensor.fill_diagonal_), diagonals, slack=0)
record("aclnnArange", on_numbers(torch.arange), ranges, dtypes=ALLOCATED)
record("aclnnRange", on_numbers(torch.ops.aten.range.step), ranges, dtypes=ALLOCATED)
record("aclnnLinspace", on_numbers(torch.linspace), spaces, dtypes=ALLOCATED)
record(
    "aclnnLogSpace",
    on_numbers(torch.logspace),
    lambda make: [(*space, base) for space in spaces(make) for base in (10.0, 0.5)],
    dtypes=ALLOCATED,
)
record("aclnnEye", torch.eye, matrix_sizes, dtypes=ALLOCATED)
record(
    "aclnnOneHot",
    one_hot,
    classes,
    difference="As CANN documents, an index outside the classes gives offValue; PyTorch raises.",
)
