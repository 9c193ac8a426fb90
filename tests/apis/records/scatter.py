import numpy as np
import torch

from opgraph.ir import dtypes as dt
from tests.apis.harness import record

REDUCTIONS = {1: "sum", 2: "prod", 3: "amax", 4: "amin", 5: "mean"}


def below(make, size, shape, low=0, **options):
    return make.fitting(shape, low=low, high=size - 1, **{"dtype": "int64"} | options)


def distinct(make, size, count):
    return make.random.permutation(size)[:count]


def elements(make):
    """self, dim, index and src."""
    x = make(6, 19)
    yield x, 1, below(make, x.shape[1], x.shape), make(6, 19)
    x = make(4, 3, 5, layout="transposed")
    yield x, -3, below(make, len(x), (7, 2, 4), dtype="int32", layout="stepped"), make(8, 3, 4)
    yield make(), 0, below(make, 1, ()), make()
    yield make(2, 3), 0, below(make, 2, (0, 3)), make(2, 3)


def scatters(make):
    for sample in elements(make):
        yield *sample, 0
    yield *next(elements(make)), 1
    yield make(5), 0, below(make, 2, (3,)), make(3), 2


def scatter(x, dim, index, src, reduce):
    options = {"reduce": ["add", "multiply"][reduce - 1]} if reduce else {}
    return x.scatter(dim, index.long(), src, **options)


def value_scatters(make):
    for x, dim, index, _, reduce in scatters(make):
        yield x, dim, index, 3, reduce


def reductions(make):
    yield *next(elements(make)), 1, True
    for reduce in (1, 2) if make.dtype.is_complex else range(1, 5 + (make.dtype is not dt.bool_)):
        x, src = make(5, 3, low=0, high=3), make(6, 2, low=-2, high=2)
        yield x, 0, below(make, 4, src.shape), src, reduce, reduce == 3
    if make.dtype.is_float:
        row = make.special()
        yield row, 0, np.arange(len(row)), row[::-1].copy(), 4, True
        yield make(3), 0, below(make, 2, (4,)), make(4), 5, True


def scatter_reduce(x, dim, index, src, reduce, include_self):
    return x.scatter_reduce(dim, index, src, REDUCTIONS[reduce], include_self=include_self)


def slices(make):
    """self, dim, index and source."""
    x, source = make(16, 19), make(6, 19)
    yield x, 0, below(make, len(x), source.shape[:1]), source
    x, source = make(3, 7, 2, layout="reversed"), make(3, 9, 2, layout="stepped")
    yield x, -2, below(make, x.shape[1], source.shape[1:2], dtype="int32"), source
    yield make(), 0, below(make, 1, ()), make()
    yield make(2, 3), 1, below(make, 3, (0,)), make(2, 0)


def slice_sums(make):
    for turn, sample in enumerate(slices(make)):
        yield *sample, 1 + (turn == 1 and make.dtype is not dt.bool_)


def fills(make):
    for x, dim, index, _ in slices(make):
        yield x, dim, index - x.shape[dim] if dim else index, 3


def listed_fills(make):
    yield make(8, 19), 0, [0, 1, 3, 1], 2
    yield make(3, 7, layout="transposed"), -1, [-1, 0, -2], 0
    yield make(), 0, [-1], 1
    yield make(3), 0, [], 1


def index_fill(x, dim, index, value):
    return x.index_fill(dim, torch.as_tensor(index, dtype=torch.int64), value)


def puts(make):
    x, whole, values = make(16, 19), below(make, 1, (0,)), make(6, 19)
    yield x, [below(make, len(x), values.shape[:1], low=-len(x))], values, False
    rows, columns = below(make, 3, (4, 1), low=-3), below(make, 2, (2,), dtype="int32")
    yield make(2, 3, 4, layout="stepped"), [whole, rows, columns], make(4, 2), True
    yield make(2, 3, 2, 4, 2), [whole, rows, whole, columns], make(4, 2, 2, 2, 1), False
    mask = np.array([[True, False, True], [False, False, True]])
    yield make(2, 3, 4), [mask], make(3, 4), True
    yield make(4, 2, 3, 2), [whole, mask], make(4, 1, 2), False
    yield make(3, 2), [mask[0], np.array([1, -2])], make(), False


def index_put(x, indices, values, accumulate):
    indices = [None if item.shape == (0,) else item for item in indices]
    return torch.ops.aten.index_put(x, indices, values, accumulate)


def masked(make):
    yield make(6, 19), make(6, 19, dtype="bool"), make(6, 19)
    yield make(4, 3, 2, layout="transposed"), make(3, 1, dtype="bool"), make(12, 2)
    yield make(3, 2), make(3, 1, dtype="bool"), make(7, layout="stepped")
    yield make(3), np.zeros(3, bool), make(0)
    yield make(), np.array(True), make()


def flat_picks(make):
    x = make(6, 19)
    yield x, below(make, x.size, x.shape, low=-x.size)
    yield make(3, 2, layout="transposed"), below(make, 6, (9,), dtype="int32")
    yield make(0), below(make, 1, (0,))


def flat_puts(make):
    for turn, (x, index) in enumerate(flat_picks(make)):
        yield x, index, make.fitting(index.shape), turn == 1


def coordinates(make):
    x, updates = make(16, 19), make(6, 19)
    yield x, distinct(make, len(x), len(updates))[:, None], updates
    places = np.int32([[[2, 1], [0, 3]], [[-1, 2], [2, 1]]])
    yield make(3, 4, 2, layout="reversed"), places, make(2, 2, 2)
    yield make(3, 2), np.array([[1], [-1]]), make(2, 2)


def scatter_nd_update(x, indices, updates):
    kept = (indices >= 0).all(-1)
    return x.index_put(indices[kept].long().unbind(-1), updates[kept])


def caches(make):
    key, cache = make(6, 2, 8), make(4, 4, 2, 8)
    slots = distinct(make, cache.shape[0] * cache.shape[1], len(key))
    yield key, cache, slots, make(6, 2, 8), make(4, 4, 2, 8)
    slots, nothing = np.int32([7, -1, 0, 4]), (None, None, None)
    key, value = make(4, 2, 4, layout="stepped"), make(4, 2, 2)
    yield key, make(3, 3, 2, 4), slots, value, make(3, 3, 2, 2, layout="stepped"), *nothing, "Norm"
    yield key, make(3, 2, 2, 3, 2), slots, value, make(3, 2, 3, 2), *nothing, "PA_NZ"


def scatter_pa_kv_cache(key, key_cache, slots, value, value_cache, *options):
    blocks, block_size = key_cache.shape[0], key_cache.shape[-2 if "PA_NZ" in options else 1]
    kept = slots >= 0
    places = torch.unravel_index(slots[kept], (blocks, block_size))
    for cache, tokens in (key_cache, key), (value_cache, value):
        by_slot = cache.movedim(-2, 1) if "PA_NZ" in options else cache
        by_slot[places] = tokens[kept].reshape(-1, *by_slot.shape[2:])
    return key_cache, value_cache


def unpoolings(rank, *others):
    def samples(make):
        for x in (
            make(3, *[4] * rank),
            make(2, 1, *[2] * rank, layout="transposed"),
            make(0, *[1] * rank),
        ):
            size = [2 * length for length in x.shape[-rank:]]
            corners = np.ravel_multi_index(2 * np.indices(x.shape[-rank:]), size)
            yield x, corners + below(make, 2, x.shape), size, *others

    return samples


def unpooled(function):
    """PyTorch unpools only floats."""
    return lambda x, *others: function(x if x.is_floating_point() else x.double(), *others).to(
        x.dtype
    )


def histograms(make):
    yield make(6, 19), 8, -3, 3
    yield make(3, 7, layout="stepped"), 4, 0, 0
    yield np.ones(3, make.dtype.numpy), 3, 0, 0
    yield make(0), 2, 0, 1
    if make.dtype.is_float:
        yield make.special(), 4, -1, 3


def histc(x, *others):
    return (x if x.is_floating_point() else x.double()).histc(*others).to(x.dtype)


def gradients(make):
    grad = make(6, 19)
    yield grad, below(make, 3 * len(grad), grad.shape[:1]), 3 * len(grad), 2**64 - 1, False
    grad = make(2, 5, 3, layout="transposed")
    yield grad, below(make, 4, grad.shape[:2], dtype="int32"), 4, 1, True
    yield make(0, 3), below(make, 1, (0,)), 2, 0, False


def embedding_gradient(grad, indices, rows, padding, by_frequency):
    padding = padding if padding < rows else -1
    return torch.ops.aten.embedding_dense_backward(grad, indices, rows, padding, by_frequency)


def renorms(make):
    table = make(16, 19)
    yield table, below(make, len(table), (len(table) // 2,)), 10.0, 2.0
    yield make(5, 3, layout="transposed"), below(make, 5, (2, 4), dtype="int32"), 6.0, 1.0
    yield make(5, 3), below(make, 5, ()), 0.5, float("inf")


def bags(make):
    table = make(16, 19)
    indices = below(make, len(table), (len(table),))
    yield table, indices, np.arange(0, len(indices), 4), False, 0, False, None, False, -1
    table, indices = make(4, 3, layout="transposed"), np.int32([1, 3, 0, 2, 2, 1, 1])
    offsets = np.int32([0, 3, 3, 5, 7])
    for mode, weights in (0, make.fitting((7,))), (1, None), (2, None):
        yield table, indices, offsets, False, mode, False, weights, True, 1


def embedding_bag(table, indices, offsets, _, mode, __, weights, includes_last, padding):
    arguments = table, indices, offsets, False, mode, False, weights, includes_last, padding
    pooled, _, _, winners = torch.ops.aten._embedding_bag(*arguments)
    bag_of = torch.bucketize(torch.arange(len(indices)), offsets, right=True) - 1
    sizes = bag_of[indices != padding].bincount(minlength=len(pooled))
    winners = winners * (sizes[:, None] > 0) if mode == 2 else torch.zeros_like(sizes)
    return pooled, *[x.to(indices.dtype) for x in (bag_of, sizes, winners)]


def with_long_index(function):
    return lambda x, dim, index, source, *alpha: function(
        x, dim, index.long(), source, **dict(zip(["alpha"], alpha, strict=False))
    )


record("aclnnScatter", scatter, scatters)
record("aclnnScatterValue", scatter, value_scatters)
record("aclnnScatterAdd", with_long_index(torch.scatter_add), elements)
record("aclnnScatterReduce", scatter_reduce, reductions)
record("aclnnIndexCopy", with_long_index(torch.index_copy), slices, slack=0)
record(
    "aclnnIndexAdd",
    with_long_index(torch.index_add),
    slice_sums,
    difference="On a device the library may write the sums into self too; pass self as out there.",
)
record("aclnnIndexFill", index_fill, fills, slack=0)
record("aclnnIndexFillTensor", index_fill, listed_fills, slack=0)
record(
    "aclnnIndexPutImpl",
    index_put,
    puts,
    difference=(
        "An empty index stands for `:`. Where the values or another index fix how many elements of"
        " a mask are true, any other number is an index error, even 1. Otherwise a mask must be"
        " the only index."
    ),
)
record("aclnnInplaceMaskedScatter", torch.masked_scatter, masked, slack=0)
record("aclnnTake", lambda x, index: x.take(index.long()), flat_picks, slack=0)
record("aclnnInplacePut", lambda x, index, *others: x.put_(index.long(), *others), flat_puts)
record(
    "aclnnScatterNdUpdate",
    scatter_nd_update,
    coordinates,
    slack=0,
    difference="A negative coordinate drops its update, as a padded slot of a cache needs.",
)
record(
    "aclnnScatterPaKvCache",
    scatter_pa_kv_cache,
    caches,
    slack=0,
    difference=(
        "A negative slot drops its token. The cache modes are Norm and PA_NZ; compression and the"
        " other scatter modes are not modelled."
    ),
)
record("aclnnMaxUnpool2d", unpooled(torch.ops.aten.max_unpool2d), unpoolings(2), slack=0)
record(
    "aclnnMaxUnpool3d",
    unpooled(torch.ops.aten.max_unpool3d),
    unpoolings(3, [2, 2, 2], [0, 0, 0]),
    slack=0,
)
record("aclnnHistc", histc, histograms, slack=0)
record("aclnnEmbeddingDenseBackward", embedding_gradient, gradients)
record("aclnnEmbeddingRenorm", torch.embedding_renorm_, renorms)
record(
    "aclnnEmbeddingBag",
    embedding_bag,
    bags,
    difference="offset2bag and bagSize are filled in every mode, and maxIndices is 0 but for max.",
)
