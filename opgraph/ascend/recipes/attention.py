"""Recipes for attention: one kernel, with Pads and Transposes around it for awkward sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opgraph.ascend.chips import Chip
from opgraph.ascend.reasons import Reason
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.steps import launch, spec_of, store_each, transpose
from opgraph.ir import Shape, TensorSpec, Value
from opgraph.l0.core.views import reshaped
from opgraph.lowering.apis import attention_inference as inference
from opgraph.lowering.apis import attention_training as training
from opgraph.lowering.frames.attention.arguments import Arguments, gathered
from opgraph.lowering.frames.attention.problem import Problem
from opgraph.lowering.operands import Out, Tensor

_LONGEST_STRIDE = 65535  # between two tokens, in elements
_UNPADDED_SIZES = (72, 88)  # have kernels of their own
_WHY_PADDED = "the kernel needs an aligned head size"
_WHY_TRANSPOSED = f"its tokens lie over {_LONGEST_STRIDE} elements apart"


class Staging(NamedTuple):
    """How a tensor's heads, of `size`, are brought into the form that the kernel takes."""

    layout: str
    size: int
    pads: tuple[int, ...] = ()  # each a kernel, unless it is 0
    transposes: bool = False

    def _shapes(self, shape: Shape) -> list[Shape]:
        """The tensor's with D as an axis, and then after each Pad."""
        leading = (*shape[:2], shape[2] // self.size) if "H" in self.layout else shape[:-1]
        sizes = np.cumsum([self.size, *filter(None, self.pads)]).tolist()
        return [(*leading, size) for size in sizes]

    @property
    def _order(self) -> list[int]:
        return [1, 2, 0, 3] if self.layout == "SBH" else [0, 2, 1, 3]

    @property
    def _is_idle(self) -> bool:
        return not (any(self.pads) or self.transposes)

    def staged(self, x: Value) -> Value:
        if self._is_idle:
            return x
        first, *padded = self._shapes(x.shape)
        x = reshaped(x, first)
        for shape in padded:
            cause = f"is padded, since {_WHY_PADDED}"
            x = launch("Pad", x, out=TensorSpec(shape, x.dtype), reason=Reason.FORMAT, cause=cause)
        return transpose(x, self._order, _WHY_TRANSPOSED) if self.transposes else x

    def result(self, out: Out) -> TensorSpec:
        """What the kernel makes for an output."""
        spec = spec_of(out)
        if self._is_idle:
            return spec
        shape = self._shapes(spec.shape)[-1]
        return TensorSpec([shape[i] for i in self._order] if self.transposes else shape, spec.dtype)

    def restored(self, x: Value, out: Out) -> Value:
        if self._is_idle:
            return x
        if self.transposes:
            x = transpose(x, np.argsort(self._order).tolist(), _WHY_TRANSPOSED)
        for shape in self._shapes(spec_of(out).shape)[-2::-1]:
            cause = f"is cut back, since {_WHY_PADDED}"
            x = launch(
                "Slice", x, out=TensorSpec(shape, x.dtype), reason=Reason.FORMAT, cause=cause
            )
        return x


_AS_IT_IS = Staging("", 0)


def _seen_pairs(problem: Problem) -> int:
    """The pairs of a query and a key within the band, since the kernels skip what lies outside."""
    pairs = 0
    for run in problem.runs:
        low, high = problem.masking.band.limits(run)
        rows, keys = np.arange(int(run.queries.length)), int(run.keys.length)
        first = np.zeros_like(rows) if low is None else np.clip(rows + int(low), 0, keys)
        end = keys if high is None else np.clip(rows + int(high) + 1, 0, keys)
        pairs += int(run.queries.batch) * int(np.maximum(end - first, 0).sum())
    return pairs * int(problem.query.shape[2])


def _launch(
    op: str,
    call: Arguments,
    problem: Problem,
    stagings: dict[str, Staging],
    outputs: Sequence[str],
    depth: int,
) -> None:
    """`stagings` and `outputs` go by field. `depth` is the multiplications for a seen pair."""
    given = {name: x for name, x in vars(call).items() if isinstance(x, Tensor)}
    loaded = {name: x.load() for name, x in given.items()}
    operands = {name: stagings.get(name, _AS_IT_IS).staged(x) for name, x in loaded.items()}
    outs = [(getattr(call, name), stagings.get(name, _AS_IT_IS)) for name in outputs]
    results = launch(
        op,
        *operands.values(),
        out=[staging.result(out) for out, staging in outs],
        flops=2 * depth * _seen_pairs(problem),
        bytes_read=_bytes_read(problem, operands),
    )
    restored = [staging.restored(x, out) for x, (out, staging) in zip(results, outs, strict=True)]
    store_each([out for out, _ in outs], restored)


def _bytes_read(problem: Problem, operands: dict[str, Value]) -> int:
    """Of a cache, only the tokens in use. Of the fixed triangle, next to nothing."""
    used = sum(int(run.keys.batch * run.keys.length) for run in problem.runs)
    share = used / max(int(problem.key.shape[0] * problem.key.shape[1]), 1)
    shares = dict.fromkeys(("key", "value", "key_rope"), share)
    shares["atten_mask"] = problem.masking.mask is not None
    return sum(round(int(x.spec.nbytes) * shares.get(name, 1)) for name, x in operands.items())


class _Sizes(NamedTuple):
    layout: str
    batch: int
    queries: int
    heads: int
    size: int
    keys: int  # of the longest sequence
    key_heads: int
    value_size: int

    @classmethod
    def of(cls, call: Arguments, problem: Problem) -> _Sizes:
        batch, queries, heads, size = map(int, problem.query.shape)
        keys = max(int(run.keys.length) for run in problem.runs)
        key_heads, value_size = map(int, problem.value.shape[2:])
        return cls(call.input_layout, batch, queries, heads, size, keys, key_heads, value_size)

    def needs_transposing(self, pad: int) -> bool:
        stride = self.heads * (self.size + pad) * (self.batch if self.layout == "SBH" else 1)
        return self.layout not in ("BNSD", "TND") and stride > _LONGEST_STRIDE

    @property
    def rows(self) -> int:
        return self.batch * self.queries * self.heads

    @property
    def has_plain_heads(self) -> bool:
        return self.layout not in ("BNSD", "TND") and self.heads == self.key_heads

    @property
    def is_short_and_packed(self) -> bool:
        is_short = self.size < 96 and self.keys <= 1024 and self.queries < 160 * 1024
        return self.layout == "TND" and is_short


def _stagings(
    sizes: _Sizes, pad: int, value_pads: tuple[int, ...], transposes: bool
) -> dict[str, Staging]:
    if not (sizes.batch and sizes.queries and sizes.keys and sizes.value_size):
        return {}
    like_query = Staging(sizes.layout, sizes.size, (pad,), transposes)
    like_value = Staging(sizes.layout, sizes.value_size, value_pads, transposes)
    return dict.fromkeys(("query", "key", "dq_out", "dk_out"), like_query) | dict.fromkeys(
        ("value", "dy", "attention_in", "attention_out", "dv_out"), like_value
    )


def _forward(layouts: tuple[str, ...], call: Arguments) -> None:
    problem = training.checked(call, layouts)
    sizes = _Sizes.of(call, problem)
    size, value_size = sizes.size, sizes.value_size
    alignment = 16 if size < 196 or size == 448 else 128
    pad, value_pad = -size % alignment, -value_size % alignment
    if size != value_size and size in (64, 80, 88):
        value_pad = size + pad - value_size
    transposes = sizes.needs_transposing(pad)
    if sizes.has_plain_heads and not transposes:
        pad = 0 if size in _UNPADDED_SIZES else pad
        value_pad = 0 if value_size in _UNPADDED_SIZES else value_pad
    if sizes.is_short_and_packed:
        pad = value_pad = 0
    is_odd = call.query.dtype.is_half and ((size + pad) % 16 or size == 96)
    takes_two_sizes = sizes.layout == "TND" or sizes.keys > 1024 or (is_odd and sizes.keys >= 512)
    if size != value_size and not takes_two_sizes:
        value_pad = size + pad - value_size
    stagings = _stagings(sizes, pad, (value_pad,), transposes)
    outputs = "softmax_max_out", "softmax_sum_out", "attention_out"
    _launch("FlashAttentionScore", call, problem, stagings, outputs, size + value_size)


def _backward(layouts: tuple[str, ...], call: Arguments) -> None:
    problem = training.checked(call, layouts)
    sizes = _Sizes.of(call, problem)
    size, value_size = sizes.size, sizes.value_size
    pad = -size % (16 if size < 128 else 128)
    transposes = sizes.needs_transposing(pad)
    if sizes.layout == "TND":
        has_own_kernel = size % 8 == 0 or sizes.is_short_and_packed
    else:
        is_short = sizes.has_plain_heads and max(sizes.queries, sizes.keys) <= 4096
        has_own_kernel = not transposes and (size == 192 or (size in _UNPADDED_SIZES and is_short))
    pad = 0 if has_own_kernel else pad
    levelling = 0 if (size, value_size) == (192, 128) else size - value_size
    stagings = _stagings(sizes, pad, (levelling, pad), transposes)
    outputs, depth = ("dq_out", "dk_out", "dv_out"), 3 * size + 2 * value_size
    _launch("FlashAttentionScoreGrad", call, problem, stagings, outputs, depth)


def _infer(op: str, variant: inference.Variant, call: Arguments) -> None:
    problem = inference.checked(call, variant)
    sizes = _Sizes.of(call, problem)
    size, value_size = sizes.size, sizes.value_size
    stagings = {}
    if variant is inference.PROMPT and sizes.layout != "TND":
        pad = -size % (256 if size > max(value_size, 128) else 16)
        stagings = _stagings(sizes, pad, (size + pad - value_size,), False)
    rope_size = int(call.query_rope.spec.size) // max(sizes.rows, 1) if call.query_rope else 0
    outputs = ["attention_out", *["softmax_lse"] * call.softmax_lse_flag]
    _launch(op, call, problem, stagings, outputs, size + rope_size + value_size)


def _declare(name: str, launches: Callable[[Arguments], None]) -> None:
    @recipe(name)
    def kernels(chip: Chip, *operands: Any) -> None:
        launches(gathered(name, operands))


_declare("aclnnFlashAttentionScore", partial(_forward, training.BATCHED))
_declare("aclnnFlashAttentionVarLenScore", partial(_forward, training.PACKED))
_declare("aclnnFlashAttentionScoreGrad", partial(_backward, training.BATCHED))
_declare("aclnnFlashAttentionUnpaddingScoreGrad", partial(_backward, training.PACKED))
_declare("aclnnPromptFlashAttentionV3", partial(_infer, "PromptFlashAttention", inference.PROMPT))
_declare("aclnnIncreFlashAttentionV4", partial(_infer, "IncreFlashAttention", inference.INCRE))
for _name in "aclnnFusedInferAttentionScoreV3", "aclnnFusedInferAttentionScoreV4":
    _declare(_name, partial(_infer, "FusedInferAttentionScore", inference.FUSED))
