import numpy as np
import torch

from opgraph.lowering.registry import all_apis
from tests.apis.harness import record

CUBE = (
    "cubeMathType 2 rounds float32 factors to float16. Modes 1 and 3 keep float32, because the"
    " 910B's HF32 rounding is not modelled."
)
SLACK = 16  # sums of products cancel, and BLAS libraries add in different orders


def with_specials(make, *shape):
    return spoilt(make, make(*shape, low=1))


def spoilt(make, x):
    """With one infinity and one NaN, far enough apart to leave most results finite."""
    if make.dtype.is_float:
        x.flat[0], x.flat[-1] = np.inf, np.nan
    return x


def matrices(make, *batch):
    yield make(*batch, 5, 19), make(*batch, 19, 7)
    yield make(*batch, 19, 5).swapaxes(-1, -2), make(*batch, 7, 19).swapaxes(-1, -2)
    yield make(*batch, 5, 19, layout="stepped"), make(*batch, 19, 7, layout="reversed")
    yield with_specials(make, *batch, 5, 19), make(*batch, 19, 7)
    yield make(*batch, 0, 3), make(*batch, 3, 2)
    yield make(*batch, 2, 0), make(*batch, 0, 3)


def batches(make):
    yield from matrices(make, 3)
    yield make(1, 5, 4), make(3, 4, 2)
    yield make(3, 5, 4), make(1, 2, 4).swapaxes(1, 2)


def any_ranks(make):
    yield from matrices(make)
    yield make(7), make(7)
    yield make(7), make(2, 7, 3)
    yield make(2, 3, 7), make(7)
    yield make(2, 3, 7), make(4, 7).T
    yield make(2, 7, 3).swapaxes(1, 2), make(7, 4)
    yield make(2, 1, 3, 7), make(5, 7, 4)
    yield make(3, 7), make(1, 1, 7, 4)


def matrix_and_vector(make):
    for matrix, other in matrices(make):
        yield matrix, other[:, 0]


def vectors(make):
    yield make(37), make(37)
    yield make(9, layout="stepped"), make(9, layout="reversed")
    yield make.special(), make.special()
    yield make(0), make(0)


def vector_pairs(make):
    yield from vectors(make)
    yield make(3), make(5)


def factors_of(make):
    """(beta, alpha) pairs that the dtype holds."""
    if make.dtype.kind == "b":
        return [(True, True), (False, True), (True, False)]
    return [(1, 1), (0, 1), (0.5, -2.5) if make.dtype.is_float else (2, 3), (2, 0)]


def sums(products, shape_of):
    """The addend in its full shape and as a row, with every pair of factors on the first sample."""

    def samples(make):
        for index, (x, y) in enumerate(products(make)):
            shape = shape_of(x, y)
            for beta, alpha in factors_of(make)[: 1 if index else None]:
                addend = make.fitting(shape) if beta else spoilt(make, make.fitting(shape))
                yield addend, x, y, beta, alpha
            if index < 2:
                yield make.fitting(shape[-1:], layout="stepped"), x, y, *factors_of(make)[0]

    return samples


def product_shape(x, y):
    return (torch.empty(x.shape, device="meta") @ torch.empty(y.shape, device="meta")).shape


def scaled(function):
    return lambda addend, x, y, beta, alpha: function(addend, x, y, beta=beta, alpha=alpha)


def addmv(addend, matrix, vector, alpha, beta):
    if matrix.dtype == torch.bool:
        return (addend & beta) | ((matrix & vector).any(1) & alpha)
    return torch.addmv(addend, matrix, vector, beta=beta, alpha=alpha)


def addmv_samples(make):
    for *tensors, beta, alpha in sums(matrix_and_vector, product_shape)(make):
        yield *tensors, alpha, beta


def gemm(a, b, c, alpha, beta, transpose_a, transpose_b):
    return torch.addmm(
        c, a.T if transpose_a else a, b.T if transpose_b else b, beta=beta, alpha=alpha
    )


def gemm_samples(make):
    for index, (c, a, b, beta, alpha) in enumerate(sums(matrices, product_shape)(make)):
        flip_a, flip_b = index % 2, index // 2 % 2
        yield a.T if flip_a else a, b.T if flip_b else b, c, alpha, beta, flip_a, flip_b


def full_batches(make):
    return matrices(make, 3)


def on_cube(api, reference, samples):
    unread = " With alpha 0 the factors are never read; in PyTorch that depends on dtype and size."
    scales = any(parameter.name == "alpha" for parameter in all_apis()[api].parameters)
    record(api, reference, samples, slack=SLACK, difference=CUBE + unread * scales)


on_cube("aclnnMatmul", torch.matmul, any_ranks)
on_cube("aclnnMm", torch.mm, matrices)
on_cube("aclnnBatchMatMul", torch.matmul, batches)
on_cube("aclnnMv", torch.mv, matrix_and_vector)
on_cube("aclnnAddmm", scaled(torch.addmm), sums(matrices, product_shape))
on_cube("aclnnBaddbmm", scaled(torch.baddbmm), sums(full_batches, product_shape))
on_cube("aclnnAddbmm", scaled(torch.addbmm), sums(full_batches, lambda *xy: product_shape(*xy)[1:]))
on_cube("aclnnAddmv", addmv, addmv_samples)
on_cube("aclnnGemm", gemm, gemm_samples)
record("aclnnDot", torch.dot, vectors, slack=SLACK)
record("aclnnGer", torch.outer, vector_pairs)
record("aclnnAddr", scaled(torch.addr), sums(vector_pairs, lambda x, y: (x.size, y.size)), slack=4)
