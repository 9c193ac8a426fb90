"""Brings a graph of an earlier format version up to date, with the values that it always had.

Version 2 follows CANN where version 1 did not: aclnnGelu and its gradient are the tanh form, and
sums, products and quotients of half types round at other steps. A version 1 graph gets the calls
and l0 nodes that mean today what its own meant then.

Fake quantization divided by its scale in version 2, and now multiplies by the reciprocal. A
version 2 graph gets that quotient, and quantizes it with a scale of 1.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opgraph.ir import DType, Graph, Node, Origin, Primitive, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import ALLOCATE, TypedNumber, fill_slots
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.activation import Gelu, GeluV2
from opgraph.l0.families.activation_grad import GeluGrad, GeluGradV2
from opgraph.l0.families.layout import ViewCopy
from opgraph.l0.families.quant import FakeQuantAffineCachemask
from opgraph.lowering.promotion import promote_types

BuildCall: TypeAlias = Callable[[str, tuple[Any, ...]], Node]  # from a C name and C-order arguments

_ERF_FORMS = {Gelu: GeluV2, GeluGrad: GeluGradV2}


def _gelu(build: BuildCall, api: str, x: Value, out: Any) -> Node:
    return build("aclnnGeluV2", (x, "none", out))


def _gelu_backward(build: BuildCall, api: str, grad: Value, x: Value, out: Any) -> Node:
    return build("aclnnGeluBackwardV2", (grad, x, "none", out))


def _rounded_once(
    build: BuildCall, api: str, dtype: DType, terms: Sequence[Any], scalar: TypedNumber, out: Any
) -> Node:
    """`api` as version 1 ran it on a half `dtype`: on `terms` of that type, but in float32.

    `scalar` is never rounded, and the result is rounded to `dtype` whatever `out`'s type.
    """

    def cast(x: Value, to: DType) -> Value:
        return x if x.dtype is to else build("aclnnCast", (x, to, ALLOCATE)).result

    wide = [
        cast(cast(x, dtype), dt.float32) if isinstance(x, Value) else x.to(dtype) for x in terms
    ]
    result = build(api.replace("Inplace", ""), (*wide, scalar, ALLOCATE)).result
    if out is ALLOCATE or out.dtype is dtype:
        return build("aclnnCast", (result, dtype, out))
    return build("aclnnCast", (cast(result, dtype), out.dtype, out))


def _product(
    build: BuildCall, api: str, x: Value, factor: TypedNumber, out: Any = None
) -> Node | None:
    """Today float16 rounds the factor, and bfloat16 may not round the product for a wider `out`."""
    out = x if out is None else out
    rounds_factor = x.dtype is dt.float16 and not factor.survives(dt.float16)
    stays_wide = x.dtype is dt.bfloat16 and out is not ALLOCATE and out.dtype is not x.dtype
    if factor.dtype.is_complex or not (rounds_factor or stays_wide):
        return None
    return _rounded_once(build, api, x.dtype, [x], factor, out)


def _sum(build: BuildCall, api: str, x: Any, y: Any, alpha: TypedNumber, *outs: Any) -> Node | None:
    """Today some sums round alpha and its product, and some do not round for a wider `out`."""
    tensors = [term.dtype for term in (x, y) if isinstance(term, Value)]
    scalar_decides = isinstance(y, TypedNumber) and (y.dtype.is_complex or not x.dtype.is_float)
    dtype = promote_types(x.dtype, y.dtype) if len(tensors) == 2 or scalar_decides else tensors[0]
    if not (dtype and dtype.is_half):
        return None
    written = build(api, (x, y, alpha, *outs)).result.dtype
    is_scaled, is_mixed = alpha.value != 1, {*tensors, written} != {dtype}
    has_changed = {
        "Rsub": is_scaled,
        "Rsubs": is_scaled,
        "Sub": is_scaled and is_mixed,
        "AddRelu": is_mixed,
    }.get(api.replace("Inplace", "").removeprefix("aclnn"), is_scaled and dtype is dt.bfloat16)
    if not has_changed:
        return None
    (out,) = outs or [x]
    last = _rounded_once(build, api, dtype, [x, y], alpha, out)
    return last if last.result.dtype is written else build("aclnnCast", (last.result, written, out))


def _quotient(
    build: BuildCall, api: str, x: Value, divisor: TypedNumber, *rest: Any
) -> Node | None:
    """A divisor whose own type is float32 is never rounded."""
    if not x.dtype.is_half or divisor.dtype.is_complex:
        return None
    return build(api, (x, divisor.to(dt.float32), *rest))


# Each gives the last of the calls that replace one, or None where that call stands.
_CALLS: dict[str, Callable[..., Node | None]] = {
    "aclnnGelu": _gelu,
    "aclnnGeluBackward": _gelu_backward,
    **dict.fromkeys(("aclnnMuls", "aclnnInplaceMuls"), _product),
    **dict.fromkeys(("aclnnAdd", "aclnnInplaceAdd", "aclnnAdds", "aclnnInplaceAdds"), _sum),
    **dict.fromkeys(("aclnnAddV3", "aclnnAddRelu", "aclnnInplaceAddRelu"), _sum),
    **dict.fromkeys(("aclnnSub", "aclnnInplaceSub", "aclnnRsub", "aclnnRsubs"), _sum),
    **dict.fromkeys(("aclnnDivs", "aclnnInplaceDivs"), _quotient),
    **dict.fromkeys(("aclnnDivMods", "aclnnInplaceDivMods"), _quotient),
    **dict.fromkeys(("aclnnFloorDivides", "aclnnInplaceFloorDivides"), _quotient),
}


def from_version_1(graph: Graph, build: BuildCall, lower: Callable[[Graph], Graph]) -> Graph:
    """`lower` gives the documented l0 graph of a program."""

    def upgrade_node(node: Node, operands: list[Value]) -> Sequence[Value] | None:
        if node.op in _ERF_FORMS:
            return _ERF_FORMS[node.op].results(*operands, approximate="none")
        api = node.attrs.get("api")
        if api not in _CALLS:
            return None
        call = _CALLS[api](build, api, *fill_slots(node.attrs["args"], operands))
        return call.results if call else None

    upgraded = graph.map(upgrade_node)
    if graph.program is None:  # only l0 nodes, or only calls
        _rename_origins(upgraded.nodes, ())
        return upgraded
    program = graph.program.map(upgrade_node)
    # Version 1 did not record that passes ran. The sign is l0 nodes that are not the documented.
    passes_ran = bool(graph.kernels) or _outline(graph) != _outline(lower(graph.program))
    _rename_origins(program.nodes, upgraded.nodes)
    return upgraded.replace(program=program, passes_ran=passes_ran)


def _outline(graph: Graph) -> list[Primitive]:
    """The ops in order. Of a call whose lowering has changed since, only its stores."""
    return [
        node.op
        for node in graph.nodes
        if node.op is ViewCopy or node.origin is None or node.origin.api not in _CALLS
    ]


def _rename_origins(calls: Sequence[Node], lowered: Sequence[Node]) -> None:
    """Give each new call an origin that names its own API."""
    renamed: dict[Origin | None, Origin] = {}
    for call in calls:
        old, api = call.origin, call.attrs.get("api")
        if old and api and old.api != api:
            call.origin = dataclasses.replace(old, api=api)
            if api != "aclnnCast":
                renamed[old] = call.origin
    for node in lowered:
        node.origin = renamed.get(node.origin, node.origin)


def _dividing_primitive(node: Node, x: Value, scale: Value, zero: Value) -> list[Value]:
    step = scale.to(dt.float32)
    steps = x.to(dt.float32) / step
    levels, mask = FakeQuantAffineCachemask.results(steps, step.like(1), zero, **node.attrs)
    return [(levels * step).to(x.dtype), mask]


def _dividing_calls(build: BuildCall, api: str, *args: Any) -> list[Value] | None:
    x, scale, zero, axis_or_enabled, low, high, out, mask = args
    is_by_channel = "Channel" in api
    if not is_by_channel and axis_or_enabled < 1:
        return None

    def call(name: str, *inputs: Any) -> Value:
        return build(f"aclnn{name}", (*inputs, ALLOCATE)).result

    after = x.ndim - 1 - axis_or_enabled % x.ndim if is_by_channel else 0
    wide = call("Cast", scale, dt.float32)
    step = reshaped(wide, (*scale.shape, *[1] * after) if is_by_channel else ())
    steps, ones = call("Div", call("Cast", x, dt.float32), step), call("PowTensorScalar", wide, 0)
    levels, inside = build(
        api, (steps, ones, zero, axis_or_enabled, low, high, ALLOCATE, mask)
    ).results
    values = call("Cast", call("Mul", levels, step), x.dtype)
    return [build("aclnnCast", (values, (x if out is ALLOCATE else out).dtype, out)).result, inside]


def from_version_2(graph: Graph, build: BuildCall) -> Graph:
    def upgrade_node(node: Node, operands: list[Value]) -> Sequence[Value] | None:
        if node.op is FakeQuantAffineCachemask:
            return _dividing_primitive(node, *operands)
        if (api := node.attrs.get("api", "")).startswith("aclnnFakeQuant"):
            return _dividing_calls(build, api, *fill_slots(node.attrs["args"], operands))
        return None

    upgraded = graph.map(upgrade_node)
    program = graph.program and graph.program.map(upgrade_node)
    _rename_origins((program or upgraded).nodes, ())
    return upgraded.replace(program=program)
