"""What prepares attention's inputs: rotary embeddings, and the split of a packed projection."""

from __future__ import annotations

from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.l0.core.views import replaced
from opgraph.l0.families import rotary as l0
from opgraph.l0.families.fused import TransformBiasRescaleQkv
from opgraph.l0.families.layout import filled
from opgraph.l0.families.rotary import ROTARY_MODES
from opgraph.lowering.checks import (
    require_at_least,
    require_broadcasts_to,
    require_rank,
    require_shape,
    same_dtype,
    same_shape,
)
from opgraph.lowering.errors import TILING_FAILED, AclnnError
from opgraph.lowering.frames.tiling import divided, in_tiling, store_tiled
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import InOut, Out, Tensor
from opgraph.lowering.registry import api

_TWO_MODES = ExtraCheck(
    "RotaryPositionEmbedding RotaryPositionEmbeddingV2 RotaryPositionEmbeddingGrad",
    "has only modes 0 and 1 on the 910B",
    "rotary_position_embedding_tiling.cpp",
    TILING_FAILED,
)
_NARROW_HEADS = ExtraCheck(
    _TWO_MODES.apis,
    "takes a head size of at most 896 in mode 0 on the 910B",
    "rope_{rotate_half,half_grad}_tiling.cpp",
    TILING_FAILED,
)
_ONE_FORM = ExtraCheck(
    "ApplyRotaryPosEmb ApplyRotaryPosEmbV2",
    "takes only layout 1 and a head size of 64 or 128 on the 910B",
    "apply_rotary_pos_emb_tiling.cpp",
    TILING_FAILED,
)

_HEAD_AXES = {1: 2, 2: 2, 3: 1, 4: 1}  # of the layouts BSND, SBND, BNSD and TND
_TABLES = "float16[1,4,1,64] float16[1,4,1,64]"
_HEADS = "float16[1,4,2,64]"


def _check_tables(x: Tensor, cos: Tensor, sin: Tensor, mode: str, rank: int = 4) -> None:
    same_dtype(x, cos, sin)
    with in_tiling():
        require_rank(x, rank)
        require_rank(cos, rank)
        divided(x, rank - 1, 4 if mode == "quarter" else 2)
        require_shape(cos, (*cos.shape[:-1], x.shape[-1]))
        require_broadcasts_to(cos, x.shape)
        same_shape(cos, sin)


def _checked_mode(x: Tensor, cos: Tensor, sin: Tensor, mode: int) -> str:
    if mode not in range(len(ROTARY_MODES)):
        raise AclnnError("mode", f"is {mode}; expected 0 to 3", TILING_FAILED)
    _check_tables(x, cos, sin, ROTARY_MODES[mode])
    if mode > 1:
        x.library_refuses(_TWO_MODES, f"is {mode}", "mode")
    if mode == 0 and falls_below(896, x.shape[-1]):
        x.library_refuses(_NARROW_HEADS, f"has a head size of {x.shape[-1]}")
    return ROTARY_MODES[mode]


@api(
    "aclnnRotaryPositionEmbeddingV2",
    "npu_rotary_mul",
    dt.CORE_FLOATS,
    defaults={"mode": 0},
    family="attention",
    example=f"{_HEADS} {_TABLES}",
)
def rotary_position_embedding_v2(
    x: Tensor, cos: Tensor, sin: Tensor, mode: int, rotate: Tensor | None, out: Out
) -> None:
    """aclnnRotaryPositionEmbedding, or with a matrix, x * cos + (x @ rotate) * sin."""
    pairing = _checked_mode(x, cos, sin, mode)
    operands = [x.load(), cos.load(), sin.load()]
    if rotate:
        same_dtype(x, rotate)
        with in_tiling():
            require_shape(rotate, x.shape[-1:] * 2)
        operands.append(rotate.load())
    store_tiled([out], [l0.RotaryPositionEmbedding(*operands, mode=pairing)])


@api(
    "aclnnRotaryPositionEmbedding",
    "npu_rotary_mul",
    dt.CORE_FLOATS,
    defaults={"mode": 0},
    family="attention",
    example=f"{_HEADS} {_TABLES}",
)
def rotary_position_embedding(x: Tensor, cos: Tensor, sin: Tensor, mode: int, out: Out) -> None:
    """x * cos + (-b, a) * sin, for the halves (a, b) of the last axis, or in mode 1 neighbours."""
    rotary_position_embedding_v2.body(x, cos, sin, mode, None, out)


@api(
    "aclnnRotaryPositionEmbeddingGrad",
    "npu_rotary_mul_backward",
    dt.CORE_FLOATS,
    defaults={"mode": 0},
    family="attention",
    example=f"{_HEADS} {_TABLES} {_HEADS}",
)
def rotary_position_embedding_grad(
    dy: Tensor,
    cos: Tensor,
    sin: Tensor,
    xOptional: Tensor | None,
    mode: int,
    dxOut: Out,
    dcosOut: Out,
    dsinOut: Out,
) -> None:
    """The gradient of aclnnRotaryPositionEmbedding for x, and given x, those for cos and sin."""
    pairing = _checked_mode(dy, cos, sin, mode)
    operands = [dy.load(), cos.load(), sin.load()]
    if xOptional:
        same_dtype(dy, xOptional)
        with in_tiling():
            same_shape(dy, xOptional)
        operands.append(xOptional.load())
    results = l0.RotaryPositionEmbeddingGrad.results(*operands, mode=pairing)
    store_tiled([dxOut, dcosOut, dsinOut][: len(results)], results)
    for out in dcosOut, dsinOut:
        if not (xOptional or out.given):  # the library takes no null
            out.store(filled(0, dy.dtype, (0,)))


@api(
    "aclnnApplyRotaryPosEmbV2",
    "npu_apply_rotary_pos_emb",
    dt.CORE_FLOATS,
    defaults={"layout": 1, "rotaryMode": "half"},
    family="attention",
    example=f"{_HEADS} {_HEADS} {_TABLES}",
)
def apply_rotary_pos_emb_v2(
    queryRef: InOut, keyRef: InOut, cos: Tensor, sin: Tensor, layout: int, rotaryMode: str
) -> None:
    """aclnnApplyRotaryPosEmb, with the pairs of rotaryMode: half, interleave or quarter."""
    if layout not in _HEAD_AXES:
        raise AclnnError("layout", f"is {layout}; expected 1 (BSND), 2 (SBND), 3 (BNSD) or 4 (TND)")
    if rotaryMode not in ROTARY_MODES[:3]:
        raise AclnnError("rotaryMode", f"is {rotaryMode!r}; expected half, interleave or quarter")
    head_axis, rank = _HEAD_AXES[layout], 3 if layout == 4 else 4
    for x in queryRef, keyRef:
        _check_tables(x, cos, sin, rotaryMode, rank)
    with in_tiling():
        require_shape(keyRef, replaced(queryRef.shape, head_axis, keyRef.shape[head_axis]))
        require_shape(cos, replaced(queryRef.shape, head_axis, 1))
    if layout != 1:
        queryRef.library_refuses(_ONE_FORM, f"is {layout}", "layout")
    elif queryRef.shape[-1] not in (64, 128):
        queryRef.library_refuses(_ONE_FORM, f"has a head size of {queryRef.shape[-1]}")
    operands = [x.load() for x in (queryRef, keyRef, cos, sin)]
    store_tiled([queryRef, keyRef], l0.ApplyRotaryPosEmb.results(*operands, mode=rotaryMode))


@api(
    "aclnnApplyRotaryPosEmb",
    "npu_apply_rotary_pos_emb",
    dt.CORE_FLOATS,
    defaults={"layout": 1},
    family="attention",
    example=f"{_HEADS} {_HEADS} {_TABLES}",
)
def apply_rotary_pos_emb(
    queryRef: InOut, keyRef: InOut, cos: Tensor, sin: Tensor, layout: int
) -> None:
    """aclnnRotaryPositionEmbedding of both query and key, in place."""
    apply_rotary_pos_emb_v2.body(queryRef, keyRef, cos, sin, layout, "half")


@api(
    "aclnnTransformBiasRescaleQkv",
    "_transform_bias_rescale_qkv",
    dt.CORE_FLOATS,
    family="attention",
    example="float16[2,4,96] float16[96] 2",
)
def transform_bias_rescale_qkv(
    qkv: Tensor, qkvBias: Tensor, numHeads: int, qOut: Out, kOut: Out, vOut: Out
) -> None:
    """qkv + qkvBias as a query, key and value of [B,N,T,D], with the query divided by sqrt(D)."""
    same_dtype(qkv, qkvBias)
    require_rank(qkv, 3)
    require_shape(qkvBias, qkv.shape[2:])
    require_at_least("numHeads", numHeads, 1)
    divided(qkv, 2, 3 * numHeads)
    results = TransformBiasRescaleQkv.results(qkv.load(), qkvBias.load(), heads=numHeads)
    store_tiled([qOut, kOut, vOut], results)
