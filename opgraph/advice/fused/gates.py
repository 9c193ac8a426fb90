"""SwiGLU: silu(gate) * up."""

from __future__ import annotations

from opgraph.advice.edits import Model, is_columns, make_call
from opgraph.advice.fusions import Fusion, Rewrite
from opgraph.advice.patterns import (
    Match,
    Pattern,
    anything,
    call,
    listed,
    named,
    product,
    through,
    where,
)
from opgraph.ascend.program.trials import Rejected
from opgraph.ir import Value
from opgraph.l0.core.views import View, permute


def _gated(gate: Pattern, up: Pattern) -> Pattern:
    return product(named("activated", call("Silu", named("gate", gate))), named("up", up))


def _of_halves(model: Model, m: Match) -> Rewrite:
    whole, half = m.gate.node.operands[0], m.y.shape[-1]
    is_split = is_columns(m.gate, whole, 0, half) and is_columns(m.up, whole, half, half)
    if not is_split or whole.shape[-1] != 2 * half:
        raise Rejected("the gate and its factor are not the halves of one tensor")
    new = {m.y: make_call("aclnnSwiGlu", whole, -1)}
    if m.has("dx"):
        new[m.dx] = make_call("aclnnSwiGluGrad", m.dy, whole, -1)
    text = "use torch_npu.npu_swiglu on the tensor that is split in two"
    return Rewrite(text, "y = torch_npu.npu_swiglu(x)", new)


def _of_projections(model: Model, m: Match) -> Rewrite:
    weights: list[Value] = [m.gate_weight, m.up_weight]
    are_fixed = all(model.is_whole_weight(x) and x.ndim == 2 for x in weights)
    if not are_fixed or m.gate_weight.spec.dense() != m.up_weight.spec.dense():
        raise Rejected("the weights cannot be joined ahead of time")
    joined = make_call("aclnnCat", [permute(x, (1, 0)) for x in weights], 0)
    both = m.gate.node.with_operands([m.x, permute(joined, (1, 0))]).result
    text = (
        "in inference, use torch_npu.npu_swiglu after one product, with a buffer"
        " gate_up = torch.cat((gate_weight, up_weight)) that is renewed if they change"
    )
    code = "y = torch_npu.npu_swiglu(F.linear(x, gate_up))"
    return Rewrite(text, code, {m.y: make_call("aclnnSwiGlu", both, -1)}, [joined])


_HALF = where(through(View, anything), lambda _, m: m.y.ndim > 0)
_DGATE = call("SiluBackward", product(named("dy"), named("up")), named("gate"))
_DX = named("dx", call("Cat", listed(_DGATE, product(named("dy"), named("activated")))))
_PROJECTIONS = [call("Matmul", named("x"), named(name)) for name in ("gate_weight", "up_weight")]

FUSIONS = (
    Fusion("npu_swiglu", "Mul", _gated(_HALF, _HALF), _of_halves, [_DX]),
    Fusion("npu_swiglu_joined", "Mul", _gated(*_PROJECTIONS), _of_projections),
)
