"""One record for the arguments of every attention API, whose signatures run to 45 parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opgraph.ir import dtypes as dt
from opgraph.lowering.errors import NotModelled
from opgraph.lowering.operands import Ints, Keyword, Out, Tensor, Tensors
from opgraph.lowering.registry import api
from opgraph.lowering.signatures.parameters import snake_case

NO_LIMIT = 2**31 - 1  # for preTokens and nextTokens
_NOT_IN_ALL: Any = None  # for a tensor that some APIs require and the others do not have


@dataclass
class Arguments:
    """A field is a C parameter in snake case, and its annotation gives the C type."""

    query: Tensor
    key: Tensor
    value: Tensor
    num_heads: int
    scale_value: float
    input_layout: Keyword
    pse_shift: Tensor | None = None
    atten_mask: Tensor | None = None
    query_lengths: Ints | None = None
    key_lengths: Ints | None = None
    pre_tokens: int = NO_LIMIT
    next_tokens: int = NO_LIMIT
    sparse_mode: int = 0
    inner_precise: int = 0
    attention_out: Out = _NOT_IN_ALL
    # Training
    keep_prob: float = 1.0
    drop_mask: Tensor | None = None
    prefix: Ints | None = None
    softmax_max_out: Out = _NOT_IN_ALL
    softmax_sum_out: Out = _NOT_IN_ALL
    dy: Tensor = _NOT_IN_ALL
    softmax_max: Tensor | None = None
    softmax_sum: Tensor | None = None
    attention_in: Tensor | None = None
    dq_out: Out = _NOT_IN_ALL
    dk_out: Out = _NOT_IN_ALL
    dv_out: Out = _NOT_IN_ALL
    # Inference
    num_key_value_heads: int = 0
    block_table: Tensor | None = None
    block_size: int = 0
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    learnable_sink: Tensor | None = None
    dequant_scale_query: Tensor | None = None
    antiquant_scale: Tensor | None = None
    antiquant_offset: Tensor | None = None
    key_antiquant_scale: Tensor | None = None
    key_antiquant_offset: Tensor | None = None
    value_antiquant_scale: Tensor | None = None
    value_antiquant_offset: Tensor | None = None
    antiquant_mode: int = 0
    key_antiquant_mode: int = 0
    value_antiquant_mode: int = 0
    query_quant_mode: int = 0
    softmax_lse_flag: bool = False
    softmax_lse: Out | None = None


_RESERVED = {  # the library neither reads nor writes these
    **dict.fromkeys(("padding_mask", "softmax_in"), "Tensor | None"),
    **dict.fromkeys(("softmax_out_out", "dpse_out"), "Out | None"),
}
_QUANTIZED = """deq_scale1 deq_scale2 dequant_scale1 dequant_scale2 quant_scale1 quant_scale2
    quant_offset2 key_rope_antiquant_scale"""
_PADDED_OR_PREFIXED = "query_padding_size kv_padding_size key_shared_prefix value_shared_prefix"
_NOT_MODELLED = dict.fromkeys(f"{_QUANTIZED} {_PADDED_OR_PREFIXED}".split(), "Tensor | None")
_NOT_MODELLED["actual_shared_prefix_len"] = "Ints | None"
_ANNOTATIONS = Arguments.__annotations__ | _RESERVED | _NOT_MODELLED
_DEFAULTS: dict[str, Any] = {"scale_value": 1.0, "input_layout": "BSH"}
_DEFAULTS |= {name: x for name, x in vars(Arguments).items() if isinstance(x, int | float)}

_FIELDS: dict[str, dict[str, str]] = {}  # by API, and then by C name


def declare(
    name: str,
    torch: str,
    signature: str,
    lower: Callable[[Arguments], None],
    dtypes: dict[str, dt.DTypes],
    summary: str,
    example: str,
) -> None:
    """`signature` has the C names in order, and `dtypes` goes by field.

    `name=field` picks a field of another name, and `name[]` is a tensor list.
    """
    fields, annotations, defaults = {}, {}, {}
    for word in signature.split():
        spelt, _, renamed = word.partition("=")
        c_name = spelt.removesuffix("[]")
        fields[c_name] = own = renamed or snake_case(c_name.removesuffix("Optional"))
        annotations[c_name] = _ANNOTATIONS[own] if spelt == c_name else "Tensors"
        if own in _DEFAULTS:
            defaults[c_name] = _DEFAULTS[own]
    _FIELDS[name] = fields
    by_field = {own: x for names, x in dtypes.items() for own in names.split()}
    accepted = {c_name: by_field[own] for c_name, own in fields.items() if own in by_field}

    def body(*operands: Any) -> None:
        lower(gathered(name, operands))

    body.__annotations__ = annotations
    api(
        name,
        torch,
        accepted,
        defaults=defaults,
        family="attention",
        summary=summary,
        example=example,
    )(body)


def gathered(api_name: str, operands: Sequence[Any]) -> Arguments:
    """An API's operands, which are in C order, by field."""
    given: dict[str, Any] = {}
    for (c_name, own), operand in zip(_FIELDS[api_name].items(), operands, strict=True):
        if own in _NOT_MODELLED and operand is not None:
            raise not_modelled(f"{c_name}, other than null,")
        given[own] = _only_member(c_name, operand) if isinstance(operand, list) else operand
    return Arguments(**{own: x for own, x in given.items() if own in Arguments.__annotations__})


def _only_member(name: str, tensors: Tensors) -> Tensor:
    if len(tensors) != 1:
        raise not_modelled(f"{name} as a list of {len(tensors)} tensors, and not of one,")
    return tensors[0]


def not_modelled(mode: str) -> NotModelled:
    return NotModelled(f"attention with {mode} is not modelled by opgraph")
