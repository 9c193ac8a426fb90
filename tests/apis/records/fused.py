"""The fused activations, norms and rotary embeddings, against formulas from their documents."""

import numpy as np
import torch
import torch.nn.functional as F

from tests.apis.harness import elementwise, record


def gradients(function, grad, *inputs):
    """By autograd, in float64."""
    wide = [x.double().requires_grad_() for x in inputs]
    return [x.float() for x in torch.autograd.grad(function(*wide), wide, grad.double())]


def fast_gelu(x):
    return x * torch.sigmoid(1.702 * x)


def swi_glu(x, dim):
    gate, content = x.split([x.shape[dim] // 2] * 2, dim)
    return F.silu(gate) * content


def halved(make):
    yield make(5, 38), -1
    yield make(4, 3, 5, layout="transposed"), 0
    yield make(0, 6), 1


def with_grad(make):
    for x, dim in halved(make):
        yield make.fitting(np.array_split(x, 2, dim)[0].shape), x, dim


record("aclnnFastGelu", fast_gelu, elementwise())
record(
    "aclnnFastGeluBackward",
    lambda grad, x: gradients(fast_gelu, grad, x),
    elementwise(2, broadcasts=False, special=False),
)
record("aclnnSwiGlu", swi_glu, halved)
record(
    "aclnnSwiGluGrad",
    lambda grad, x, dim: gradients(lambda x: swi_glu(x, dim), grad, x),
    with_grad,
    slack=2,
)


def masked(tensors):
    def samples(make):
        for shape, mask_shape in [((2, 3, 4, 19), (2, 1, 4, 19)), ((0, 2, 3, 5), (1, 1, 3, 5))]:
            mask = make(*mask_shape, dtype="bool")
            mask[..., 0, :] = True
            given = [make(*shape, layout="transposed"), make(*shape, low=0, high=0.2)]
            yield *given[:tensors], mask, 0.5, False

    return samples


def masked_softmax_backward(grad, y, mask, scale, _):
    return ((grad * y - (grad * y).sum(-1, keepdim=True) * y) * scale).masked_fill(mask, 0)


record(
    "aclnnScaledMaskedSoftmax",
    lambda x, mask, scale, _: (x * scale).masked_fill(mask, -10000).softmax(-1),
    masked(1),
    difference="A hidden score is -10000 and not -inf, so a row that is hidden whole is even.",
)
record("aclnnScaledMaskedSoftmaxBackward", masked_softmax_backward, masked(2))


def last_axes(gamma):
    return tuple(range(-gamma.ndim, 0))


def rms_norm(x, gamma, eps):
    rstd = (x.square().mean(last_axes(gamma), keepdim=True) + eps).rsqrt()
    return x * rstd * gamma, rstd.detach().numpy()


def add_layer_norm(x1, x2, gamma, beta, bias, eps, gives_sum):
    total = x1 + x2 + (0 if bias is None else bias)
    y, mean, rstd = torch.native_layer_norm(total, gamma.shape, gamma, beta, eps)
    return y, mean.numpy(), rstd.numpy(), total * gives_sum


def rms_norm_grad(grad, x, rstd, gamma):
    for_x, for_gamma = gradients(lambda *given: rms_norm(*given, 1e-6)[0], grad, x, gamma)
    return for_x, for_gamma.numpy()


def rows(make):
    """Pairs (x, gamma)."""
    yield make(5, 37), make(37)
    yield make(2, 3, 4, layout="transposed"), make(3, 4)
    yield make(0, 6), make(6)


def exact_sums(make):
    """In eighths, so that the reference need not round the sum as the API does."""
    for x, gamma in rows(make):
        x1, x2 = ((np.round(x * 8) / 8).astype(x.dtype) for x in (x, make.fitting(x.shape)))
        yield x1, x2, gamma, 1e-6


def layer_norm_terms(make):
    for index, (x, gamma) in enumerate(rows(make)):
        bias = [make.fitting(gamma.shape), make.fitting(x.shape), None][index]
        yield x, make.fitting(x.shape), gamma, make.fitting(gamma.shape), bias, 1e-5, index < 2


def saved_rstds(make):
    for x, gamma in rows(make):
        squares = np.square(x.astype(np.float64)).mean(last_axes(gamma), keepdims=True)
        yield make.fitting(x.shape), x, ((squares + 1e-6) ** -0.5).astype(np.float32), gamma


record(
    "aclnnAddRmsNorm", lambda x, y, gamma, eps: (*rms_norm(x + y, gamma, eps), x + y), exact_sums
)
record(
    "aclnnGemmaRmsNorm",
    lambda x, gamma, eps: rms_norm(x, 1 + gamma, eps),
    lambda make: [(*pair, 1e-6) for pair in rows(make)],
)
record("aclnnAddLayerNorm", add_layer_norm, layer_norm_terms)
record("aclnnRmsNormGrad", rms_norm_grad, saved_rstds, slack=4)


def rotary(x, cos, sin, mode, rotate=None):
    if mode == 3:
        x = torch.cat([x[..., ::2], x[..., 1::2]], -1)
    if rotate is not None:
        turned = x @ rotate
    elif mode == 1:
        turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    elif mode == 2:
        a, b, c, d = x.chunk(4, -1)
        turned = torch.cat([-b, a, -d, c], -1)
    else:
        a, b = x.chunk(2, -1)
        turned = torch.cat([-b, a], -1)
    return x * cos + turned * sin


def rotary_grad(grad, cos, sin, x, mode):
    found = gradients(lambda *given: rotary(*given, mode), grad, grad if x is None else x, cos, sin)
    return [found[0], torch.empty(0), torch.empty(0)] if x is None else found


def apply_rotary(query, key, cos, sin, layout, mode="half"):
    number = ("half", "interleave", "quarter").index(mode)
    return [rotary(x, cos, sin, number) for x in (query, key)]


def tables(make, *shape):
    return [make(*shape, low=-1, high=1) for _ in range(2)]


def rotations(make):
    yield make(2, 5, 3, 32), *tables(make, 1, 5, 1, 32), 0
    yield make(2, 3, 5, 6, layout="transposed"), *tables(make, 1, 1, 5, 6), 1
    for mode in 2, 3:
        yield make(2, 1, 3, 8), *tables(make, 2, 1, 1, 8), mode
    yield make(0, 2, 3, 4), *tables(make, 1, 2, 1, 4), 0


def with_matrix(make):
    yield *next(rotations(make)), None
    yield make(2, 5, 3, 8), *tables(make, 1, 5, 1, 8), 0, make(8, 8, low=-1, high=1)


def rotation_grads(make):
    for grad, cos, sin, mode in rotations(make):
        yield grad, cos, sin, make.fitting(grad.shape), mode
    yield make(2, 5, 3, 8), *tables(make, 2, 5, 1, 8), None, 0


def queries_and_keys(make):
    yield make(2, 3, 4, 64), make(2, 3, 1, 64), *tables(make, 2, 3, 1, 64), 1
    yield make(5, 4, 8, layout="transposed"), make(5, 2, 8), *tables(make, 5, 1, 8), 4


def with_modes(make):
    pairs = zip(queries_and_keys(make), ("interleave", "quarter"), strict=True)
    return [(*inputs, mode) for inputs, mode in pairs]


record("aclnnRotaryPositionEmbedding", rotary, rotations)
record("aclnnRotaryPositionEmbeddingV2", rotary, with_matrix, slack=2)
record("aclnnRotaryPositionEmbeddingGrad", rotary_grad, rotation_grads, slack=4)
record("aclnnApplyRotaryPosEmb", apply_rotary, queries_and_keys)
record("aclnnApplyRotaryPosEmbV2", apply_rotary, with_modes)


def packed_projections(make):
    for batch, length in (2, 5), (1, 3):
        bias = np.tile(make(8), 6)
        yield make.fitting((make.size(batch), make.size(length), bias.size)), bias, 2


record("aclnnTransformBiasRescaleQkv", torch._transform_bias_rescale_qkv, packed_projections)
