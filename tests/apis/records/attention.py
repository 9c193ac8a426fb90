"""The attention APIs, against PyTorch on one sequence at a time."""

import itertools
import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F

from opgraph.ir import dtypes as dt
from opgraph.lowering.registry import all_apis
from tests.apis.harness import record

TRIANGLE = np.triu(np.ones((2048, 2048), bool), 1)
ALIASES = {
    "head_num": "num_heads",
    "key_in": "key",
    "real_shift": "pse_shift",
    "blocktable": "block_table",
    "actual_seq_q_len": "query_lengths",
    "actual_seq_kv_len": "key_lengths",
    "actual_seq_lengths": "query_lengths",
    "actual_seq_lengths_kv": "key_lengths",
}


def names_of(api):
    aliases = ALIASES | ({"actual_seq_lengths": "key_lengths"} if "Incre" in api else {})
    return {aliases.get(x.python_name, x.python_name): x for x in all_apis()[api].inputs}


def positional(api, query, key, value, **given):
    """The API's inputs in order."""
    parameters = names_of(api)
    assert given.keys() <= parameters.keys()
    if parameters["key"].ctype.name == "aclTensorList":
        key, value = [key], [value]
    given |= {"query": query, "key": key, "value": value}
    return tuple(given.get(name, item.default) for name, item in parameters.items())


class Named(SimpleNamespace):
    def __getattr__(self, name):
        return None


def named(api, inputs):
    pairs = zip(names_of(api), inputs, strict=True)
    return Named(
        **{name: x[0] if name in ("key", "value") and type(x) is list else x for name, x in pairs}
    )


def split(x, layout, heads, lengths):
    """Each sequence as [N,S,D]."""
    if "T" in layout:
        x = x.transpose(0, 1) if layout == "TND" else x
        return [x[:, start:end] for start, end in itertools.pairwise([0, *lengths])]
    if "H" in layout:
        x = x.unflatten(2, (heads, x.shape[2] // heads))
    x = torch.einsum(f"{layout.replace('H', 'ND')}->BNSD", x)
    return [row[:, : lengths[i % len(lengths)]] if lengths else row for i, row in enumerate(x)]


def merged(rows, layout, length, filler=0.0):
    if "T" in layout:
        return torch.einsum(f"NTD->{layout}", torch.cat(rows, 1))
    x = torch.stack([F.pad(row, (0, 0, 0, length - row.shape[1]), value=filler) for row in rows])
    x = torch.einsum(f"BNSD->{layout.replace('H', 'ND')}", x)
    return x.flatten(2) if "H" in layout else x


def cached(call, x, layout, heads):
    if call.block_table is None:
        return split(x, layout, heads, call.key_lengths)
    if x.ndim == 5:
        x = x.transpose(2, 3).flatten(3)
    blocks = split(x, "BSH" if x.ndim == 3 else "BNSD", heads, None)
    return [
        torch.cat(
            [blocks[0][:, :0], *[blocks[i] for i in row[: math.ceil(n / call.block_size)]]], 1
        )[:, :n]
        for row, n in zip(call.block_table.tolist(), call.key_lengths, strict=True)
    ]


def hidden(call, index, queries, keys):
    mask, mode, seen = call.atten_mask, call.sparse_mode, torch.ones(queries, keys).bool()
    if mask is None:
        return ~seen
    shift = keys - queries if mode in (3, 4) else 0
    if mode in (2, 3):
        return ~seen.tril(shift)
    if mode in (0, 4):
        seen = seen.tril(shift + call.next_tokens).triu(shift - call.pre_tokens)
    if mode == 4:
        return ~seen
    own = mask if mask.ndim == 2 and queries > 1 else mask[index % len(mask)]
    return ~seen | torch.atleast_2d(own)[..., :queries, :keys].bool()


def dequantized(call, rows, index):
    whose = ("key", "value")[index]
    scale, offset = (getattr(call, f"{whose}_antiquant_{x}") for x in ("scale", "offset"))
    if call.antiquant_scale is not None:
        scale, offset = call.antiquant_scale[index], None
    if scale is None:
        return rows
    shape = (len(rows[0]), 1, -1) if scale.numel() > 1 else ()
    return [(x + (0 if offset is None else offset.view(shape))) * scale.view(shape) for x in rows]


def attend(call):
    """For each sequence, its scores and its output."""
    layout, heads = call.input_layout.partition("_")[0], call.num_heads
    queries = split(call.query, layout, heads, call.query_lengths)
    key_heads = call.num_key_value_heads or heads
    if call.keep_prob and "H" in layout:  # the training APIs infer it
        key_heads = call.key.shape[2] // queries[0].shape[2]
    keys, values = (
        dequantized(call, cached(call, x, layout, key_heads), i)
        for i, x in enumerate([call.key, call.value])
    )
    used = 0  # of the dropout mask's bits
    for index, (query, key, value) in enumerate(zip(queries, keys, values, strict=True)):
        repeat = partial(torch.repeat_interleave, repeats=heads // len(key), dim=0)
        scores = query.double() @ repeat(key).double().mT
        if call.query_rope is not None:
            rope = split(call.query_rope, layout, heads, call.query_lengths)[index]
            turned = rope @ repeat(cached(call, call.key_rope, layout, key_heads)[index]).mT
            scores += turned * (1 if call.dequant_scale_query is None else call.key_antiquant_scale)
        if call.dequant_scale_query is not None:
            by_head = call.dequant_scale_query[..., None], layout.replace("H", "ND"), heads
            scores *= split(*by_head, call.query_lengths)[index]
        scores = scores * call.scale_value
        if call.pse_shift is not None:
            shift = call.pse_shift[index % len(call.pse_shift), :, : query.shape[1], : key.shape[1]]
            scores = scores + shift * (call.scale_value if call.keep_prob else 1)
        scores = scores.masked_fill(hidden(call, index, *scores.shape[1:]), -math.inf)
        if call.learnable_sink is None:
            weights = torch._safe_softmax(scores, -1)
        else:
            sinks = call.learnable_sink.view(-1, 1, 1).expand(-1, scores.shape[1], 1)
            weights = torch.cat([scores, sinks], -1).softmax(-1)[..., :-1]
        if call.drop_mask is not None:
            kept = np.unpackbits(call.drop_mask.byte().numpy(), bitorder="little")[used:]
            used += weights.numel()
            kept = torch.from_numpy(kept[: weights.numel()]).view(weights.shape)
            weights = weights * kept / call.keep_prob
        yield scores, weights @ repeat(value).double()


def length_of(call):
    return call.query.shape[call.input_layout.find("S") if "T" not in call.input_layout else 0]


def forward(call):
    scores, outputs = zip(*attend(call), strict=True)
    lowest = torch.finfo(torch.float32).min
    peaks = [F.pad(x, (0, 1), value=lowest).amax(-1, keepdim=True) for x in scores]
    sums = [(x - peak).exp().sum(-1, keepdim=True) for x, peak in zip(scores, peaks, strict=True)]
    is_packed = call.input_layout == "TND"
    shape = (-1, call.num_heads) if is_packed else (len(scores), call.num_heads, -1)
    statistics = [
        torch.cat([x.flatten() for x in rows]).view(shape)[..., None].repeat_interleave(8, -1)
        for rows in (peaks, sums)
    ]
    output = merged(outputs, call.input_layout, length_of(call)).float()
    return *[x.detach().float().numpy() for x in statistics], output


def backward(call):
    inputs = [x.requires_grad_() for x in (call.query, call.key, call.value)]
    return torch.autograd.grad(forward(call)[2], inputs, call.dy)


def infer(call):
    scores, outputs = zip(*attend(call), strict=True)
    output = merged(outputs, call.input_layout.rpartition("_")[2], length_of(call)).float()
    if not call.softmax_lse_flag:
        return output
    sums = [x.logsumexp(-1, keepdim=True).nan_to_num(neginf=math.inf) for x in scores]
    layout = "TND" if "T" in call.input_layout else "BNSD"
    return output, merged(sums, layout, length_of(call), math.inf).float().numpy()


def tensors(make, *shapes, **options):
    """A sample scales its own sizes, since its other arguments name some of them."""
    return [make.fitting(shape, low=-1, high=1, **options) for shape in shapes]


def mask(make, *shape, dtype="bool"):
    """Its first row is hidden whole."""
    made = make.fitting(shape, dtype="bool")
    made[..., : min(1, shape[-2] - 1), :] = True
    return made.astype(dtype)


def dropout(make, scores):
    bits = make.fitting((math.ceil(scores / 128) * 16,), dtype="uint8", low=0, high=255)
    return {"drop_mask": bits, "keep_prob": 0.75}


def batches(make):
    common = {"num_heads": 4, "scale_value": 0.5}
    q, k, d = map(make.size, (5, 7, 8))
    yield (
        tensors(make, (3, 4, q, d), (3, 2, k, d), (3, 2, k, d - 2)),
        common | {"input_layout": "BNSD", "atten_mask": mask(make, 3, 1, q, k)},
    )
    yield (
        tensors(make, (q, 2, 4 * d), (k, 2, d), (k, 2, d), layout="transposed"),
        common | {"input_layout": "SBH", "pse_shift": tensors(make, (2, 4, 1, k))[0]},
    )
    band = {"atten_mask": TRIANGLE, "sparse_mode": 4, "pre_tokens": 2, "next_tokens": 1}
    band |= dropout(make, 4 * (q + 1) * (q - 1))
    yield tensors(make, (1, q + 1, 32), (1, q - 1, 32), (1, q - 1, 32)), common | band


def packs(make):
    common = {"num_heads": 4, "scale_value": 0.5, "input_layout": "TND"}
    q, k, d = map(make.size, (7, 9, 8))
    lengths = {"query_lengths": [2, 4, 4, q], "key_lengths": [3, 6, 7, k]}
    for more in {}, {"atten_mask": TRIANGLE, "sparse_mode": 2} | dropout(make, 4 * q * k):
        yield tensors(make, (q, 4, d), (k, 2, d), (k, 2, d)), common | lengths | more


def with_saved(calls, make):
    """With the forward results, and a gradient so small that the rounding of those is lost."""
    for inputs, given in calls(make):
        wide = {
            name: torch.from_numpy(x.astype(np.float32)) if isinstance(x, np.ndarray) else x
            for name, x in (
                given | dict(zip(("query", "key", "value"), inputs, strict=True))
            ).items()
        }
        defaults = {"keep_prob": 1, "input_layout": "BSH", "sparse_mode": 1}
        peak, total, output = forward(Named(**defaults | wide))
        saved = {"softmax_max": peak, "softmax_sum": total}
        saved["attention_in"] = output.numpy().astype(make.dtype.numpy)
        saved["dy"] = make.fitting(output.shape, low=-0.25, high=0.25)
        yield inputs, given | saved


def prompts(make):
    common = {"num_heads": 4, "num_key_value_heads": 2, "scale_value": 0.5}
    q, k, d = map(make.size, (5, 7, 8))
    (shift,) = tensors(make, (1, 4, q + 1, k + 2))
    shifted = {"pse_shift": shift, "atten_mask": mask(make, q, k + 2)}
    yield tensors(make, (3, q, 4 * d), (3, k, 2 * d), (3, k, 2 * d)), common | shifted
    causal = {"atten_mask": TRIANGLE, "sparse_mode": 3, "input_layout": "BNSD_BSND"}
    lengths = {"query_lengths": [q, q - 2], "key_lengths": [k - 3, k]}
    yield tensors(make, (2, 4, q, d), (2, 2, k, d), (2, 2, k, d)), common | causal | lengths


def paged(make, *shapes):
    """Caches whose unused places hold NaN, and a table whose unused entries are invalid."""
    caches = tensors(make, *shapes)
    for cache in caches:
        cache[2] = np.nan
        np.moveaxis(cache, cache.ndim - 2, 1)[0, 4:] = np.nan
    table = np.array([[3, 0], [1, -1]], np.int32)
    return caches, {"block_table": table, "block_size": 16, "key_lengths": [20, 9]}


def decodings(make):
    common = {"num_heads": 4, "num_key_value_heads": 2, "scale_value": 0.5}
    k, d = make.size(7), make.size(8)
    hiding = {"atten_mask": make.fitting((3, k), dtype="bool").astype("uint8")}
    yield tensors(make, (3, 1, 4 * d), (3, k, 2 * d), (3, k, 2 * d)), common | hiding
    caches, paging = paged(make, (4, 2, 16, d), (4, 2, 16, d))
    yield [*tensors(make, (2, 4, 1, d)), *caches], common | paging | {"input_layout": "BNSD"}
    caches = [make.fitting((2, k, 16), dtype="int8") for _ in range(2)]
    scaled = {
        "antiquant_scale": make.fitting((2, 16), low=0.1, high=0.3),
        "key_lengths": [0, k - 2],
    }
    yield [*tensors(make, (2, 1, 32)), *caches], common | scaled


def serving(make):
    """As vllm-ascend calls it: paged prefill with a window, latent attention, and an int8 cache."""
    yield next(decodings(make))
    yield (
        tensors(make, (2, 3, 16), (2, 5, 16), (2, 5, 16)),
        {"num_heads": 2, "input_layout": "BSH_BNSD"},
    )
    common = {"num_heads": 4, "num_key_value_heads": 2, "scale_value": 0.5}
    d = make.size(8)
    caches, paging = paged(make, (4, 16, 2 * d), (4, 16, 2 * d))
    window = {"atten_mask": TRIANGLE, "sparse_mode": 4, "pre_tokens": 6, "next_tokens": 0}
    packing = {"input_layout": "TND", "query_lengths": [1, 5]}
    lse = {"softmax_lse_flag": True}
    yield [*tensors(make, (5, 4, d)), *caches], common | paging | window | packing | lse

    (latent, rope), paging = paged(make, (4, 1, 2, 16, 4), (4, 1, 1, 16, 4))
    query, query_rope = tensors(make, (2, 1, 4, 8), (2, 1, 4, 4))
    ropes = {"query_rope": query_rope, "key_rope": rope, "input_layout": "BSND_NBSD"}
    yield [query, latent, latent.copy()], common | paging | ropes | {"num_key_value_heads": 1}

    caches = [make.fitting((2, 2, 7, 8), dtype="int8") for _ in range(2)]
    names = "key_antiquant_scale", "key_antiquant_offset", "value_antiquant_scale"
    scaled = {name: make.fitting((2, 1, 8), low=0.1, high=0.3) for name in names}
    padding = {"input_layout": "BNSD", "query_lengths": [2]}
    yield [*tensors(make, (2, 4, 3, 8)), *caches], common | scaled | padding | lse


def sinks(make):
    yield next(prompts(make))
    given = {
        "num_heads": 2,
        "input_layout": "NTD_TND",
        "query_lengths": [2, 5],
        "key_lengths": [3, 4],
    }
    sink = make.fitting((2,), dtype="bfloat16")
    yield tensors(make, (2, 5, 8), (2, 4, 8), (2, 4, 8)), given | {"learnable_sink": sink}
    yield from int8_latents(make)


def int8_latents(make):
    """Latent attention whose query is int8 too, for one token a sequence and for several."""
    (rope,), paging = paged(make, (4, 1, 1, 16, 4))
    latent = make.fitting((4, 1, 2, 16, 4), dtype="int8")
    common = paging | {"num_heads": 4, "num_key_value_heads": 1, "scale_value": 0.5}
    common |= {"key_rope": rope, "query_quant_mode": 3}
    common |= {"key_antiquant_scale": np.float32([0.3]), "value_antiquant_scale": np.float32([0.2])}
    causal = {"atten_mask": TRIANGLE, "sparse_mode": 3, "query_lengths": [2, 5]}
    for layout, rows, more in ("BSND_NBSD", (2, 1, 4), {}), ("TND_NTD", (5, 4), causal):
        scale = make.fitting(rows, low=0.05, high=0.2, dtype="float32")
        given = {"query_rope": tensors(make, (*rows, 4))[0], "dequant_scale_query": scale}
        query = make.fitting((*rows, 8), dtype="int8")
        yield [query, latent, latent.copy()], common | given | more | {"input_layout": layout}


def declare(api, reference, calls, **options):
    def samples(make):
        return (positional(api, *inputs, **given) for inputs, given in calls(make))

    record(api, lambda *inputs: reference(named(api, inputs)), samples, **options)


HIDDEN = "A true mask entry is hidden, the reverse of PyTorch, and the scale defaults to 1."

declare("aclnnFlashAttentionScore", forward, batches, difference=HIDDEN)
declare("aclnnFlashAttentionVarLenScore", forward, packs)
declare("aclnnFlashAttentionScoreGrad", backward, partial(with_saved, batches))
declare("aclnnFlashAttentionUnpaddingScoreGrad", backward, partial(with_saved, packs))
declare("aclnnPromptFlashAttentionV3", infer, prompts, dtypes=dt.HALVES)
declare("aclnnIncreFlashAttentionV4", infer, decodings, dtypes=dt.HALVES)
declare("aclnnFusedInferAttentionScoreV3", infer, serving, dtypes=dt.HALVES)
declare("aclnnFusedInferAttentionScoreV4", infer, sinks, dtypes=dt.HALVES)
