"""PyTorch has no such operators, so the references are the formulas of CANN's documents."""

import numpy as np
import torch

from opgraph.ir import dtypes as dt
from tests.apis.harness import record
from tests.apis.records.quant import dynamic

EXPERTS = 6


def logits(make, rows, *shape):
    """Distinct in every dtype, since ties are broken as the kernel likes."""
    rows = make.size(rows)
    ranks = make.random.random((rows, *shape)).argsort(-1)
    return (ranks / 16 - 2).astype(make.dtype.numpy)


def choices(make, x, k=2):
    return make.fitting((len(x), k), low=0, high=EXPERTS - 1, dtype="int32")


def tokens(make):
    return make(9, 5), make(7, 3, layout="transposed"), make(0, 3)


def gating_softmax(x, finished, k):
    weights, experts = x.softmax(-1).topk(k)
    if finished is not None:
        experts[finished] = x.shape[-1]
    slots = torch.arange(experts.numel()).reshape(k, -1).T.reshape(experts.shape)
    return weights, experts.int(), slots.int()


def gating_softmax_samples(make):
    yield logits(make, 9, 64), None, 4
    x = logits(make, 3, 2, 8)
    yield x, make.fitting(x.shape[:2], dtype="bool"), 3


def gating(x, bias, k, kept, groups, by_sum, renorm, sigmoid, out_flag, scale, eps):
    weights = x.sigmoid() if sigmoid else x.softmax(-1)
    grouped = (weights if bias is None else weights + bias).unflatten(1, (groups, -1))
    merits = grouped.topk(2).values.sum(-1) if by_sum else grouped.amax(-1)
    left_out = torch.ones_like(merits, dtype=bool).scatter(1, merits.topk(kept).indices, False)
    experts = grouped.masked_fill(left_out[..., None], -torch.inf).flatten(1).topk(k).indices
    chosen = weights.gather(1, experts)
    if sigmoid:
        chosen = chosen / (chosen.sum(1, keepdim=True) + eps)
    return chosen * scale, experts.int(), weights.numpy()


def gating_samples(make):
    yield logits(make, 9, 64), make.fitting([64], low=0, high=1), 4, 2, 4, 1, 0, 1, True, 2.5, 0.1
    yield logits(make, 3, 8), None, 2, 1, 1, 0, 0, 0, True, 1.5, 1e-20
    yield logits(make, 3, 8), None, 3, 2, 4, 0, 0, 1, True, 1.0, 1e-20


def routed(x, experts):
    order = experts.flatten().argsort(stable=True)
    return x[order // experts.shape[1:].numel()], order.argsort().int()


def routing(x, slots, experts, active):
    ranked, order = experts.flatten().sort(stable=True)
    moved = slots.flatten()[order]
    return x[moved[: active * experts.shape[1]] % max(len(x), 1)], moved.argsort().int(), ranked


def routing_samples(make):
    for x, active in zip(tokens(make), (10**6, 4, 1), strict=True):
        by_column = np.arange(2 * len(x), dtype=np.int32).reshape(2, -1).T
        yield x, by_column, choices(make, x), active


def routing_v2(x, experts, active, capacity, count, padded, counting, counts_before):
    counts = experts.flatten().bincount(minlength=count).int()
    if not padded:
        rows, places = routed(x, experts)
        return (
            rows[: active or None],
            places,
            (None, counts.cumsum(0).int(), counts)[counting],
            None,
        )
    rows, places = x.new_zeros(count, capacity, x.shape[1]), torch.full([experts.numel()], -1)
    for expert in range(count):
        for turn, slot in enumerate((experts.flatten() == expert).nonzero()[:capacity, 0]):
            rows[expert, turn], places[slot] = x[slot // experts.shape[1]], expert * capacity + turn
    return rows, places.int(), None, counts if counts_before else None


def routing_v2_samples(make):
    for x, active, counting in zip(tokens(make), (0, 5, 0), (1, 2, 0), strict=True):
        yield x, choices(make, x), active, 0, EXPERTS, 0, counting, False
    x = make(9, 5)
    yield x, choices(make, x), 0, 3, EXPERTS, 1, 0, True


def routing_v3(x, experts, scale, offset, active, capacity, count, padded, counting, *rest):
    _, quant_mode, active_range, gives_order = rest
    first, end = active_range or (0, count)
    flat = experts.flatten()
    is_active = (flat >= first) & (flat < end)
    order = torch.where(is_active, flat, end).argsort(stable=True)
    places = order if gives_order else torch.where(is_active, order.argsort(), -1)
    counts = flat.bincount(minlength=count)[first:end]
    if counting == 2:
        pairs = [[first + expert, n] for expert, n in enumerate(counts.tolist()) if n]
        counts = torch.tensor(pairs + [[0, 0]] * (count - len(pairs)))
    counts = counts if counting else counts.cumsum(0)
    order = order[: active if active > 0 else None]
    sources = order // experts.shape[1]
    if quant_mode == 1:
        own = torch.where(is_active, flat - first, -1)[order]
        smooth = None if scale is None else scale.expand(end - first, -1)[own]
        levels, steps = dynamic(x[sources], smooth, symmetric=True)
        return levels, places.int(), counts, steps
    scale = torch.zeros(len(x)) if scale is None else scale
    return x[sources], places.int(), counts, scale[sources].numpy()


def routing_v3_samples(make):
    modes = (1, (0, EXPERTS), 0), (2, (1, 5), 1), (1, (0, 2), 0), (1, (2, 4), 0)
    for x, (counting, active, order) in zip((*tokens(make), make(8, 2)), modes, strict=True):
        scale = make.fitting([len(x)], dtype="float32") if order else None
        yield x, choices(make, x), scale, None, -1, 0, EXPERTS, 0, counting, True, -1, active, order
    x = make(8, 2)
    yield x, choices(make, x), None, None, 5, -1, EXPERTS, 0, 0, True, -1, None, 0
    if make.dtype.is_float:
        for x, smoothed in zip((*tokens(make), make(8, 2)), (0, 4, 4, 1), strict=True):
            scale = make.fitting((smoothed, x.shape[1]), dtype="float32") if smoothed else None
            yield x, choices(make, x), scale, None, -1, -1, EXPERTS, 0, 1, True, 1, (1, 5), 0


def permute(x, experts, count):
    rows, places = routed(x, experts)
    return rows[: count or None], places


def permute_samples(make):
    for x, count in zip(tokens(make), (0, -3, 2), strict=True):
        yield x, choices(make, x), count
    x = make(7, 3, 2)
    yield x, choices(make, x)[:, 0].astype(np.int64), 4


def shuffled(make, count):
    return make.random.permutation(count).astype(np.int32)


def unpermute(x, places, probs):
    if len(places) > len(x):
        x = torch.cat([x, x.new_zeros(len(places) - len(x), x.shape[1])])
    if probs is None:
        return x[places]
    return (x[places].reshape(*probs.shape, x.shape[1]) * probs[..., None]).sum(1)


def unpermute_samples(make):
    for x in make(8, 5), make(0, 3):
        yield x, shuffled(make, len(x)), make.fitting((len(x) // 2, 2))
    x = make(7, 3, layout="transposed")
    yield x, shuffled(make, len(x)), None
    yield make(4, 3), shuffled(make, 6), make.fitting((2, 3), dtype="float32")


def finalize(x, places, first, second, bias, scales, experts, mode):
    scales = torch.ones(len(places), 1) if scales is None else scales
    places = places.reshape(scales.shape[::-1]).T if mode < 2 else places.reshape(scales.shape)
    rows = x.flatten(0, -2)[places]
    rows = rows if bias is None else rows + bias[experts]
    total = (rows * (scales * (places >= 0))[..., None]).sum(1)
    return sum([addend for addend in (first, second) if addend is not None], total)


def finalize_samples(make):
    for x, mode in (make(8, 5), 0), (make(6, 3, layout="stepped"), 2), (make(0, 3), 0):
        scales, width = make.fitting((len(x) // 2, 2), low=0, high=1), x.shape[1]
        first, second = make.fitting((2, len(scales), width))
        bias = make.fitting((EXPERTS, width))
        yield x, shuffled(make, len(x)), first, second, bias, scales, choices(make, scales), mode
    x = make(7, 3)
    yield x, shuffled(make, len(x)), None, None, None, None, None, 0
    x, places = make.fitting((EXPERTS, 2, 3)), np.int32([3, -1, 11, 0, -1, -1])
    for mode in 1, 3:
        scales, bias = make.fitting((3, 2), low=0, high=1), make.fitting((EXPERTS, 3))
        yield x, places, None, None, bias, scales, choices(make, scales), mode


def expert_tokens(experts, count):
    return torch.searchsorted(experts, torch.arange(count), right=True).int()


def sorted_experts(make):
    for size in 20, 1, 0:
        yield np.sort(make(size, low=0, high=EXPERTS)), EXPERTS


record("aclnnMoeGatingTopKSoftmax", gating_softmax, gating_softmax_samples)
record("aclnnMoeGatingTopK", gating, gating_samples)
record("aclnnMoeComputeExpertTokens", expert_tokens, sorted_experts, dtypes=frozenset({dt.int32}))
record("aclnnMoeInitRouting", routing, routing_samples, slack=0)
record("aclnnMoeInitRoutingV2", routing_v2, routing_v2_samples, slack=0)
record("aclnnMoeInitRoutingV3", routing_v3, routing_v3_samples, slack=0)
record("aclnnMoeTokenPermute", permute, permute_samples, slack=0)
record("aclnnMoeTokenUnpermute", unpermute, unpermute_samples)
record("aclnnMoeFinalizeRoutingV2", finalize, finalize_samples)
