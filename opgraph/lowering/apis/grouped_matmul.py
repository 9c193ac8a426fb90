"""Matrix products with a weight for each group of rows, as mixtures of experts use them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

from opgraph.ir import Dim, DType, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.spec import FRACTAL_NZ
from opgraph.l0.core.arithmetic import NotEqual
from opgraph.l0.core.sources import size_of
from opgraph.l0.core.structural import BadData, Concat
from opgraph.l0.core.views import narrow, reshaped, unsqueeze
from opgraph.l0.families.quant_matmul import GroupedMatmul
from opgraph.l0.helpers.refusals import refused_if
from opgraph.lowering.checks import has_empty_axis, require_rank, require_shape, same_dtype
from opgraph.lowering.errors import NULL_POINTER, AclnnError, NotModelled
from opgraph.lowering.frames.quantized import (
    FACTORS,
    PACKED_SCALES,
    Factor,
    load_factor,
    product_arguments,
    product_of,
    require_depth,
    require_null,
    require_one_of,
)
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, Ints, Out, Outs, Tensor, Tensors
from opgraph.lowering.registry import api

_MOST_TENSORS, _MOST_GROUPS = 128, 1024
_UNGROUPED, _BY_ROWS, _BY_DEPTH = -1, 0, 2
_FLOAT32 = frozenset({dt.float32})
_READS_AS_NZ = ExtraCheck(
    "GroupedMatmulWeightNz",
    "reads any weight as FRACTAL_NZ without a check, so another format counts as refused",
    "aclnn_grouped_matmul.cpp",
)

_grouped_api = partial(
    api,
    torch="npu_grouped_matmul",
    dtypes={"x weight": dt.CORE_FLOATS | FACTORS, "groupListOptional": frozenset({dt.int64})},
    defaults={"splitItem": 3, "groupType": _BY_ROWS, "groupListType": 0, "actType": 0}
    | {"quantGroupSize": 0},
    family="matmul",
    private_formats=("weight",),
    layout_sensitive=True,
)
_EXAMPLE = "float16[6,8] float16[2,8,4] groupListOptional=int64[2]"


class _Parameters(NamedTuple):
    """Those of one weight tensor."""

    bias: Tensor | None
    scale: Tensor | None
    offset: Tensor | None
    antiquant_scale: Tensor | None
    antiquant_offset: Tensor | None


class _Weight(NamedTuple):
    factor: Factor
    terms: dict[str, Value]
    dtype: DType  # of the product
    block: int


def _is_given(tensors: Tensors | None) -> bool:
    """torch_npu passes an empty list, or one empty vector, for none."""
    return bool(tensors) and [tensor.shape for tensor in tensors or ()] != [(0,)]


def _by_weight(weights: Tensors, *lists: Tensors | None) -> list[_Parameters]:
    if len(weights) > _MOST_TENSORS:
        raise AclnnError("weight", f"holds {len(weights)} tensors; expected up to {_MOST_TENSORS}")
    columns: list[Sequence[Tensor | None]] = []
    for tensors in lists:
        if tensors and _is_given(tensors) and len(tensors) != len(weights):
            tensors[0].refuse(f"is one of {len(tensors)}; expected one for each weight")
        columns.append(tensors if tensors and _is_given(tensors) else [None] * len(weights))
    return [_Parameters(*row) for row in zip(*columns, strict=True)]


def _load_weight(x: Tensor, weight: Tensor, given: _Parameters, wanted: DType | None) -> _Weight:
    """Check a weight's parameters, by the mode that the factors' dtypes choose."""
    factor = load_factor(weight)
    by_column = (*factor.shape[:-2], factor.shape[-1])
    antiquant = given.antiquant_scale, given.antiquant_offset
    terms, block = {}, 0
    if x.dtype.is_float:
        require_null(f"beside a {x.dtype} x", given.scale, given.offset)
        dtype, bias_dtype = x.dtype, dt.float16 if x.dtype is dt.float16 else dt.float32
        if weight.dtype.is_float:
            same_dtype(x, weight)
            require_null(f"beside a {weight.dtype} weight", *antiquant)
        else:
            x.require(dt.HALVES)
            for name, parameter in zip(("weight_scale", "weight_offset"), antiquant, strict=True):
                if parameter is None:
                    raise AclnnError("antiquantScale or antiquantOffset", "is null; expected both")
                same_dtype(x, parameter)
                require_shape(parameter, (given.antiquant_scale or parameter).shape)
                terms[name], block = _by_block(parameter, factor)
    elif x.dtype is not dt.int8 or (given.offset and factor.dtype is dt.int4):
        raise NotModelled("an int4 x or an offset is not modelled")
    else:
        weight.require(FACTORS)
        require_null("beside an int8 x", given.offset, *antiquant)
        dtype, bias_dtype = _quantized_dtype(given.scale, factor, wanted), dt.int32
        if factor.dtype is dt.int4:
            if not (given.scale and given.bias):
                raise AclnnError("scale or bias", "is null; int8 times int4 needs both")
            bias_dtype = dt.float32
            terms["weight_scale"], block = _by_block(given.scale, factor)
        elif given.scale:
            require_shape(given.scale, by_column)
            terms["scale"] = given.scale.load()
    if given.bias:
        given.bias.require(frozenset({bias_dtype}))
        require_shape(given.bias, by_column)
        terms["bias"] = given.bias.load()
    return _Weight(factor, terms, dtype, block)


def _quantized_dtype(scale: Tensor | None, weight: Factor, wanted: DType | None) -> DType:
    if weight.dtype is dt.int4:
        if scale:
            scale.require(PACKED_SCALES)
        return dt.bfloat16 if wanted is dt.bfloat16 else dt.float16
    if scale is None or wanted is dt.int32:
        return dt.int32
    scale.require(PACKED_SCALES | {dt.float32, dt.bfloat16})
    return {dt.float32: dt.float16, dt.bfloat16: dt.bfloat16}.get(scale.dtype, dt.int8)


def _by_block(parameter: Tensor, weight: Factor) -> tuple[Value, int]:
    """A parameter by block and column, and a block's rows. Only int4 weights have several."""
    *batch, depth, columns = weight.shape
    has_blocks = weight.dtype is dt.int4 and parameter.ndim == len(weight.shape)
    blocks = dims.fixed(parameter.shape[-2], "it counts blocks") if has_blocks else 1
    require_one_of(parameter, (*batch, blocks, columns) if has_blocks else (*batch, columns))
    block = 0 if blocks == 1 else dims.fixed(depth, "it is cut into blocks") // max(blocks, 1)
    if blocks != 1 and (not block or block * blocks != depth):
        parameter.refuse(f"has {blocks} blocks, which do not divide the weight's {depth} rows")
    return reshaped(parameter.load(), (*batch, blocks, columns)), block


def _load_weights(
    xs: Tensors, weights: Tensors, lists: Sequence[Tensors | None], out: Outs, rank: int
) -> list[_Weight]:
    if not (xs and weights):
        raise AclnnError("x or weight", "holds no tensors; expected at least one")
    same_dtype(*xs)
    same_dtype(*weights)
    for weight in weights:
        require_rank(weight, rank)
    wanted = out.given[0].dtype_or(dt.float16) if out.given else None
    pairs = zip(weights, _by_weight(weights, *lists), strict=True)
    return [_load_weight(xs[0], weight, given, wanted) for weight, given in pairs]


def _multiply(x: Factor, weight: _Weight, named: Tensor) -> Value:
    require_depth(x, weight.factor, named)
    return product_of(x, *weight)


def _stacked(weights: Sequence[_Weight], tensors: Tensors) -> _Weight:
    def layout(weight: _Weight) -> tuple[Shape, bool, DType, int]:
        return weight.factor.shape, weight.factor.is_transposed, weight.dtype, weight.block

    def stack(values: Sequence[Value]) -> Value:
        return Concat(*[unsqueeze(value, [0]) for value in values], axis=0)

    first = weights[0]
    for weight, tensor in zip(weights, tensors, strict=True):
        if layout(weight) != layout(first):
            tensor.refuse("differs from the first weight in shape, layout or quantization")
    stored = [weight.factor.stored for weight in weights]
    factor = first.factor._replace(
        stored=stack([x.to(dt.int8) if x.dtype is dt.int4 else x for x in stored]),
        shape=(len(weights), *first.factor.shape),
    )
    terms = {name: stack([weight.terms[name] for weight in weights]) for name in first.terms}
    return first._replace(factor=factor, terms=terms)


def _load_rows(x: Tensor, highest_rank: int = 2) -> Factor:
    require_rank(x, 2, highest_rank)
    factor = load_factor(x)
    if factor.is_transposed:
        x.refuse("is transposed, which is only for groups along the depth")
    return factor


def _is_joined(split_item: int) -> bool:
    if split_item not in range(4):
        raise AclnnError("splitItem", f"is {split_item}; expected 0 to 3")
    return split_item >= 2


def _store(products: Sequence[Value], out: Outs, is_joined: bool) -> None:
    if is_joined and len(products) > 1:
        products = [Concat(*products, axis=0)]
    for member, product in zip(out.take(len(products)), products, strict=True):
        member.store(product, Casts.NONE)


def _pairwise(xs: Tensors, weights: Sequence[_Weight], named: Tensors, rank: int) -> list[Value]:
    if len(xs) != len(weights):
        raise AclnnError("x", f"holds {len(xs)} tensors; expected one for each weight")
    return list(map(_multiply, [_load_rows(x, rank) for x in xs], weights, named))


def _ends_of(xs: Tensors) -> list[Dim]:
    return list(accumulate(x.shape[0] for x in xs))


@_grouped_api(
    "aclnnGroupedMatmul",
    dtypes={"x weight": dt.HALVES | {dt.int8}},
    example="float16[6,8] float16[8,4]+float16[8,4] groupListOptional=[2,6]",
)
def grouped_matmul(
    x: Tensors,
    weight: Tensors,
    biasOptional: Tensors | None,
    scaleOptional: Tensors | None,
    offsetOptional: Tensors | None,
    antiquantScaleOptional: Tensors | None,
    antiquantOffsetOptional: Tensors | None,
    groupListOptional: Ints | None,
    splitItem: int,
    y: Outs,
) -> None:
    """x[i] @ weight[i] + bias[i]. One x is cut where groupList says; splitItem 2 or 3 joins y."""
    is_joined = _is_joined(splitItem)
    antiquant = antiquantScaleOptional, antiquantOffsetOptional
    lists = biasOptional, scaleOptional, offsetOptional, *antiquant
    weights = _load_weights(x, weight, lists, y, rank=2)
    if len(x) > 1 or len(weight) == 1:
        products = _pairwise(x, weights, weight, 2 if is_joined or groupListOptional else 6)
        if groupListOptional and list(groupListOptional) != (wanted := _ends_of(x)):
            reason = f"is {list(groupListOptional)}; expected {wanted}, the ends of x's tensors"
            raise AclnnError("groupListOptional", reason)
        return _store(products, y, is_joined)
    rows = _load_rows(x[0])
    if groupListOptional is None:
        raise AclnnError("groupListOptional", "is null; expected the groups' ends", NULL_POINTER)
    ends = [0, *groupListOptional]
    if ends != sorted(ends) or len(ends) != len(weight) + 1 or ends[-1] != rows.shape[0]:
        reason = f"is {ends[1:]}; expected {len(weight)} ends that rise to {rows.shape[0]}"
        raise AclnnError("groupListOptional", reason)
    parts = [narrow(rows.stored, 0, start, end - start) for start, end in pairwise(ends)]
    factors = [rows._replace(stored=part, shape=part.shape) for part in parts]
    return _store(list(map(_multiply, factors, weights, weight)), y, is_joined)


@_grouped_api("aclnnGroupedMatmulV4", example=_EXAMPLE)
def grouped_matmul_v4(
    x: Tensors,
    weight: Tensors,
    biasOptional: Tensors | None,
    scaleOptional: Tensors | None,
    offsetOptional: Tensors | None,
    antiquantScaleOptional: Tensors | None,
    antiquantOffsetOptional: Tensors | None,
    perTokenScaleOptional: Tensors | None,
    groupListOptional: Tensor | None,
    activationInputOptional: Tensors | None,
    activationQuantScaleOptional: Tensors | None,
    activationQuantOffsetOptional: Tensors | None,
    splitItem: int,
    groupType: int,
    groupListType: int,
    actType: int,
    out: Outs,
    activationFeatureOutOptional: Outs | None,
    dynQuantScaleOutOptional: Outs | None,
) -> None:
    """Each group of x's rows times its weight. groupList has ends, or with type 1 counts."""
    is_joined = _is_joined(splitItem)
    activation = activationInputOptional, activationQuantScaleOptional
    extra_outs = filter(None, (activationFeatureOutOptional, dynQuantScaleOutOptional))
    if any(map(_is_given, (*activation, activationQuantOffsetOptional))) or any(
        not member.is_given_empty for outs in extra_outs for member in outs.given or ()
    ):
        raise AclnnError("an activation tensor", "is given; expected null, as they are reserved")
    _require_modes(groupType, groupListType, actType)
    is_one_x = groupType == _BY_ROWS and len(x) == 1
    if is_joined != (groupType == _BY_ROWS):
        raise AclnnError("splitItem", f"is {splitItem}; groupType 0 takes 2 or 3, and -1 0 or 1")
    antiquant = antiquantScaleOptional, antiquantOffsetOptional
    lists = biasOptional, scaleOptional, offsetOptional, *antiquant
    weights = _load_weights(x, weight, lists, out, 3 if is_one_x and len(weight) == 1 else 2)
    row_scales = list(perTokenScaleOptional or ()) if _is_given(perTokenScaleOptional) else []
    if row_scales and not (is_one_x and x[0].dtype is dt.int8 and len(row_scales) == 1):
        row_scales[0].refuse("is given; expected one only for one int8 x with groupType 0")
    if not is_one_x:
        if not is_joined:
            require_null("with groupType -1", groupListOptional)
        products = _pairwise(x, weights, weight, 2 if is_joined else 6)
        if groupListOptional:
            require_shape(groupListOptional, (len(x),))
            sizes = [member.shape[0] for member in x] if groupListType else _ends_of(x)
            wanted = Concat(*[unsqueeze(size_of(n, dt.int64), [0]) for n in sizes], axis=0)
            differs = NotEqual(groupListOptional.load(), wanted)
            products = [refused_if(differs, BadData.GROUPS, product) for product in products]
        return _store(products, out, is_joined)
    if groupListOptional is None:
        raise AclnnError("groupListOptional", "is null; expected a tensor for groupType 0")
    joined = weights[0] if len(weights) == 1 else _stacked(weights, weight)
    (only,) = out.take(1)
    return _by_rows(x[0], joined, weight[0], groupListOptional, groupListType, row_scales, only)


def _require_modes(group_type: int, group_list_type: int, activation: int) -> None:
    for name, mode, modelled, others in (
        ("groupType", group_type, (_UNGROUPED, _BY_ROWS), (_BY_DEPTH,)),
        ("groupListType", group_list_type, (0, 1), (2,)),
        ("actType", activation, (0,), (1, 2, 4, 5)),
    ):
        if mode in others:
            raise NotModelled(f"{name} {mode} is not modelled")
        if mode not in modelled:
            raise AclnnError(name, f"is {mode}; expected one of {[*modelled, *others]}")


def _by_rows(
    x: Tensor,
    weight: _Weight,
    named: Tensor,
    groups: Tensor,
    group_list_type: int,
    row_scales: Tensors,
    out: Out,
) -> None:
    rows, terms = _load_rows(x), dict(weight.terms)
    require_depth(rows, weight.factor, named)
    require_shape(groups, weight.factor.shape[:1])
    if has_empty_axis(groups.shape) or falls_below(_MOST_GROUPS, groups.shape[0]):
        groups.refuse(f"has {groups.shape[0]} groups; expected 1 to {_MOST_GROUPS}")
    if has_empty_axis(rows.shape[1:]):
        x.refuse("has rows of no elements; expected at least one")
    for row_scale in row_scales:
        row_scale.require(_FLOAT32)
        as_column = [] if "scale" in terms else [(rows.shape[0], 1)]
        require_one_of(row_scale, rows.shape[:1], *as_column)
        if not weight.dtype.is_float:
            row_scale.refuse(f"is given; expected null for an {weight.dtype} result")
        terms["row_scale"] = reshaped(row_scale.load(), (rows.shape[0], 1))
    operands, attrs = product_arguments(rows, weight.factor, terms, weight.dtype, weight.block)
    factors = rows.stored, weight.factor.stored
    has_counts = group_list_type == 1
    product = GroupedMatmul(*factors, groups.load(), *operands, **attrs, has_counts=has_counts)
    out.store(product, Casts.NONE)


@_grouped_api("aclnnGroupedMatmulV5", example=_EXAMPLE)
def grouped_matmul_v5(
    x: Tensors,
    weight: Tensors,
    biasOptional: Tensors | None,
    scaleOptional: Tensors | None,
    offsetOptional: Tensors | None,
    antiquantScaleOptional: Tensors | None,
    antiquantOffsetOptional: Tensors | None,
    perTokenScaleOptional: Tensors | None,
    groupListOptional: Tensor | None,
    activationInputOptional: Tensors | None,
    activationQuantScaleOptional: Tensors | None,
    activationQuantOffsetOptional: Tensors | None,
    splitItem: int,
    groupType: int,
    groupListType: int,
    actType: int,
    tuningConfigOptional: Ints | None,
    out: Outs,
    activationFeatureOutOptional: Outs | None,
    dynQuantScaleOutOptional: Outs | None,
) -> None:
    """aclnnGroupedMatmulV4 with a hint for the chip's tiling, which changes no value."""
    if any((tuningConfigOptional or ())[1:]):
        raise NotModelled("only tuningConfig's first number is modelled")
    grouped_matmul_v4.body(
        *(x, weight, biasOptional, scaleOptional, offsetOptional),
        *(antiquantScaleOptional, antiquantOffsetOptional, perTokenScaleOptional),
        *(groupListOptional, activationInputOptional),
        *(activationQuantScaleOptional, activationQuantOffsetOptional),
        *(splitItem, groupType, groupListType, actType),
        *(out, activationFeatureOutOptional, dynQuantScaleOutOptional),
    )


@_grouped_api(
    "aclnnGroupedMatmulWeightNz",
    dtypes={"x weight": dt.HALVES | FACTORS, "groupListOptional": frozenset({dt.int64})},
    example="float16[6,16] float16[2,16,16]{format=FRACTAL_NZ} groupListOptional=int64[2]",
)
def grouped_matmul_weight_nz(
    x: Tensors,
    weight: Tensors,
    biasOptional: Tensors | None,
    scaleOptional: Tensors | None,
    offsetOptional: Tensors | None,
    antiquantScaleOptional: Tensors | None,
    antiquantOffsetOptional: Tensors | None,
    perTokenScaleOptional: Tensors | None,
    groupListOptional: Tensor | None,
    activationInputOptional: Tensors | None,
    activationQuantScaleOptional: Tensors | None,
    activationQuantOffsetOptional: Tensors | None,
    splitItem: int,
    groupType: int,
    groupListType: int,
    actType: int,
    tuningConfigOptional: Ints | None,
    quantGroupSize: int,
    out: Outs,
    activationFeatureOutOptional: Outs | None,
    dynQuantScaleOutOptional: Outs | None,
) -> None:
    """aclnnGroupedMatmulV5 for weights in FRACTAL_NZ. The library does not read quantGroupSize."""
    if groupType == _BY_DEPTH:
        raise AclnnError("groupType", "is 2; expected -1 or 0 for weights in FRACTAL_NZ")
    grouped_matmul_v5.body(
        *(x, weight, biasOptional, scaleOptional, offsetOptional),
        *(antiquantScaleOptional, antiquantOffsetOptional, perTokenScaleOptional),
        *(groupListOptional, activationInputOptional),
        *(activationQuantScaleOptional, activationQuantOffsetOptional),
        *(splitItem, groupType, groupListType, actType, tuningConfigOptional),
        *(out, activationFeatureOutOptional, dynQuantScaleOutOptional),
    )
    if x[0].dtype.is_float:
        same_dtype(x[0], weight[0])
    for member in weight:
        if member.spec.format != FRACTAL_NZ:
            member.library_refuses(_READS_AS_NZ, f"has the format {member.spec.format}")
