"""What torch_npu calls by default on a 910B, where that differs from the rules that keep values.

These rules follow op-plugin's kernels and torch_npu's own. The keys are among those of `RULES`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opgraph.ir import Expr, TensorSpec, dims
from opgraph.ir import dtypes as dt
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.tracing.tape import Handle, RecordedCall
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.layouts import axis_order, unpermuted
from opgraph.pytorch.operation import NoApi, Operation, Rule, traced_among
from opgraph.pytorch.rules import copies, elementwise, layers, quant, random, reductions, scatters
from opgraph.pytorch.tensors import spec_of

# These read a 0-d tensor on the host as a number, and call their scalar API.
TAKE_HOST_SCALARS = {
    *("add", "sub", "mul", "div", "true_divide", "floor_divide", "pow", "fill"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "__and__", "__or__", "__xor__"),
    *elementwise.COMPARISONS,
}
NUMBER_READ = "a number is read from the device"
_MASKED_FILL_DTYPES = dt.CORE_FLOATS | {dt.bool_, dt.int8, dt.int32, dt.int64}


@dataclass
class TorchNpuOperation(Operation):
    operator: Any = None
    read_results: Collection[int] = ()
    example_sizes: Mapping[str, int] = field(default_factory=dict)
    host_scalars: dict[Handle, Any] = field(default_factory=dict)  # the 0-d literals so far
    is_narrowed: bool = False  # float32 stands where PyTorch has float64

    def spec_of(self, fake: Any) -> TensorSpec:
        spec = spec_of(fake)
        is_narrowed = self.is_narrowed and spec.dtype is dt.float64
        return TensorSpec(spec.shape, dt.float32) if is_narrowed else spec

    def call(self, api: str, *inputs: Any, out: Any = None) -> Any:
        if api == "Convolution":
            inputs += ("use_hf32",)
            if self.dtype is dt.float32:
                self.differs("a float32 convolution may round its factors to HF32")
        return super().call(api, *inputs, out=out)

    def differs(self, how: str) -> None:
        """Say, on this operator's calls, how torch_npu's result differs from PyTorch's."""
        self.tracer.location = dataclasses.replace(self.tracer.origin(), difference=how)

    def not_launched(self, refusal: AclnnError | None = None) -> Any:
        """Results that no kernel computes. An operator that writes gives its destination."""
        operands = [x.handle for x in traced_among(self.values)]

        def new(fake: Any) -> Traced:
            return Traced(self.tracer, Handle(self.spec_of(fake)))

        results = self.destination
        if results is None:
            results = pytree.tree_map_only(torch.Tensor, new, self.fake_result)
        stored = [x.handle for x in traced_among(results)]
        why = refusal and (refusal.argument, refusal.reason, refusal.status, refusal.api)
        attrs = {"results": tuple([x.spec for x in stored]), "refusal": why}
        self.tracer.steps.append(RecordedCall(self.tracer.origin(), (), operands, stored, attrs))
        return results


def wait_for(x: Traced, why: str = NUMBER_READ) -> None:
    """The host waits until the device has computed `x`."""
    origin = dataclasses.replace(x.tracer.origin(), wait=why)
    nothing = Handle(TensorSpec([0], dt.uint8))  # every node has a result
    attrs = {"results": (nothing.spec,), "refusal": None}
    x.tracer.steps.append(RecordedCall(origin, (), [x.handle], [nothing], attrs))


def _as_number(op: TorchNpuOperation, x: Traced) -> Any:
    """A value on the device is read back. It is not known here, and does not change the kernels."""
    if x.handle not in op.host_scalars:
        wait_for(x)
    return op.host_scalars.get(x.handle, 0)


def _empty_like(op: TorchNpuOperation) -> Traced:
    """Without gaps, and with the axes in the order that they have in the operand's memory."""
    spec = op.x.spec
    if spec.is_contiguous or op.get("memory_format") not in copies.KEEPS_ORDER:
        return op.empty()
    shape, strides = dims.substitute((spec.shape, spec.strides), op.example_sizes)
    order = axis_order(torch.empty_strided(shape, strides, device="meta"))
    if order == sorted(order):
        return op.empty()
    dense = op.tracer.empty(tuple([op.shape[axis] for axis in order]), op.dtype)
    return unpermuted(dense, order)


def _like(fill: Rule, op: TorchNpuOperation) -> Any:
    if op.target is None:
        op.target = _empty_like(op)
    return fill(op)


def _clone(op: TorchNpuOperation) -> Any:
    return op.call("InplaceCopy", _empty_like(op), op.x)


def _asks_for_float64(op: TorchNpuOperation) -> bool:
    return op.get("dtype") is torch.float64 and op.x.spec.dtype is not dt.float64


def _to_copy(op: TorchNpuOperation) -> Any:
    if _asks_for_float64(op):
        op.is_narrowed = not (op.get("device") or op.get("layout"))
        if op.is_narrowed:
            op.differs("a cast to float64 gives float32, and so does what is computed from it")
    if op.get("memory_format") in copies.LISTED_ORDER:
        return _channels_last(op)
    return _clone(op)


def _to(op: TorchNpuOperation) -> Any:
    return _to_copy(op) if _asks_for_float64(op) or copies.to_copies(op) else op.x


def _contiguous(op: TorchNpuOperation) -> Any:
    if op["memory_format"] not in copies.LISTED_ORDER:
        return op.x.contiguous()
    return op.x if copies.has_wanted_order(op) else _channels_last(op)


def _channels_last(op: TorchNpuOperation) -> Any:
    op.differs("a conversion to channels_last raises an error")
    return op.not_launched()


def _literal(op: TorchNpuOperation) -> Traced:
    """`torch.tensor(...)` launches nothing. One without axes is taken to stay on the host."""
    literal = Traced(op.tracer, op.x.handle, writeable=True)
    if op.x.ndim:
        return literal
    for _, weight, array, _ in op.tracer.weights.values():
        if weight.handle is op.x.handle:
            op.host_scalars[literal.handle] = array.item()
    return literal


def _index_put(op: TorchNpuOperation) -> Any:
    mask, values = scatters.filling_mask(op), op["values"]
    if mask is None or not {op.x.spec.dtype, values.spec.dtype} <= _MASKED_FILL_DTYPES:
        return scatters.put_by_indices(op)
    number = _as_number(op, values)
    return op.call("InplaceMaskedFillScalar", copies.writeable_copy(op), mask, number)


def _index_fill(op: TorchNpuOperation) -> Any:
    if isinstance(op["value"], Traced):
        op.arguments["value"] = _as_number(op, op["value"])
    return scatters.RULES["index_fill"](op)


def _scatter_reduce(op: TorchNpuOperation) -> Any:
    has_kernel = (op["reduce"], op["include_self"], op.dtype) == ("sum", True, dt.float32)
    return scatters.RULES["scatter_reduce"](op) if has_kernel else _on_host(op)


def _scaling(rule: Rule, op: TorchNpuOperation) -> Any:
    number = op.values[1]
    if op.dtype is dt.float16 and not isinstance(number, Traced | Expr):
        rounded = dt.float16.convert(number)
        if rounded != number and abs(rounded - number) > abs(number) * 2**-10:
            op.differs(f"the scalar {number} becomes {rounded:g} in float16")
    return rule(op)


def _divide(op: Operation) -> Any:
    if mode := op.arguments.pop("rounding_mode", None):
        return elementwise.binary("DivMod", "DivMods", op, mode)
    return elementwise.binary("Div", "Divs", op)


def _where(op: TorchNpuOperation) -> Any:
    condition, *choices = op.values
    tensors = [x if isinstance(x, Traced) else op.tensor(x, op.dtype) for x in choices]
    return elementwise.compute(op, "SWhere", [condition, *tensors], op.dtype)


def _note_tanh_form(op: TorchNpuOperation) -> None:
    if op["approximate"] == "none":
        op.differs("gelu is always the tanh approximation")


def _gelu(op: TorchNpuOperation) -> Any:
    """Only the `out=` form is registered, so PyTorch allocates the result."""
    _note_tanh_form(op)
    if op.destination is None and not op.x.spec.is_contiguous:
        op.destination = _empty_like(op)
    return elementwise.compute(op, "Gelu", [op.x], op.dtype)


def _gelu_backward(op: TorchNpuOperation) -> Any:
    _note_tanh_form(op)
    return elementwise.compute(op, "GeluBackward", op.values[:2], op.dtype)


def _log_sigmoid(op: TorchNpuOperation) -> Any:
    return op.call("LogSigmoidForward", op.x)[0]


def _max_pool2d_with_indices(op: TorchNpuOperation) -> Any:
    if 1 in op.read_results:
        op.differs("max pooling gives an int8 mask of another shape in place of the indices")
    pooled = layers.RULES["max_pool2d"](dataclasses.replace(op, fake_result=op.fake_result[0]))
    return pooled, op.tracer.empty(op.shape, dt.int64)


def _adaptive_avg_pool2d(op: TorchNpuOperation) -> Any:
    if op.shape[-2:] == (1, 1):
        return op.call("Mean", op.x, [-1, -2], True, op.dtype)
    return layers.RULES["adaptive_avg_pool2d"](op)


def _log_softmax(op: TorchNpuOperation) -> Any:
    """Unlike softmax, which has a kernel of its own, log_softmax converts with `.to`."""
    x = op.x if op.x.spec.dtype is op.dtype else _clone(op)
    return op.call("LogSoftmax", x, op["dim"])


def _logsumexp(op: TorchNpuOperation) -> Any:
    inputs = op.x, reductions.axes_of(op), op["keepdim"]
    return elementwise.compute(op, "LogSumExp", inputs, op.dtype)


def _vector_norm(op: TorchNpuOperation) -> Any:
    inputs = op.x, op["ord"], reductions.axes_of(op), op["keepdim"], op.dtype
    return elementwise.compute(op, "LinalgVectorNorm", inputs, op.dtype)


def _pad(op: TorchNpuOperation) -> Any:
    return _composite(op) if op["mode"] == "circular" else layers.RULES["pad"](op)


def _composite(op: TorchNpuOperation) -> Any:
    raise NoApi("torch_npu has no kernel for it, so PyTorch's composite runs")


def _on_host(op: TorchNpuOperation) -> Any:
    op.differs("the operator has no kernel, so its tensors are copied to the host and back")
    wait = f"{op.operator._schema.name} runs on the host"
    op.tracer.location = dataclasses.replace(op.tracer.origin(), wait=wait)
    return op.not_launched()


def _binary(api: str) -> Rule:
    return partial(elementwise.binary, api, f"{api}s")


RULES: dict[str, Any] = {
    **dict.fromkeys(("to", "type_as"), _to),
    "_to_copy": _to_copy,
    "clone": _clone,
    "contiguous": _contiguous,
    "lift_fresh_copy": _literal,
    "empty_like": _empty_like,
    # ones_like has a kernel of its own, whose result is contiguous.
    **{
        name: partial(_like, copies.RULES[name])
        for name in ("zeros_like", "full_like", "fill", "zero")
    },
    **random.TORCH_NPU_RULES,
    **quant.TORCH_NPU_RULES,
    "index_put": _index_put,
    "index_fill": _index_fill,
    "scatter_reduce": _scatter_reduce,
    **{name: _binary(name.title()) for name in ("add", "sub", "rsub")},
    "mul": partial(_scaling, _binary("Mul")),
    **dict.fromkeys(("div", "true_divide"), partial(_scaling, _divide)),
    "floor_divide": partial(_scaling, _binary("FloorDivide")),
    **{
        name: partial(elementwise.binary, f"{name.title()}Tensor", f"{name.title()}Scalar")
        for name in elementwise.COMPARISONS
    },
    **{name: partial(elementwise.direct, api) for name, api in elementwise.LOGICAL.items()},
    **{name: _where for name in elementwise.RULES if name.startswith("where.")},
    "gelu": _gelu,
    "gelu_backward": _gelu_backward,
    "log_sigmoid": _log_sigmoid,
    "max_pool2d_with_indices": _max_pool2d_with_indices,
    **dict.fromkeys(("cat", "concat", "concatenate"), partial(elementwise.direct, "Cat")),
    "stack": partial(elementwise.direct, "Stack"),
    "adaptive_avg_pool2d": _adaptive_avg_pool2d,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "linalg_vector_norm": _vector_norm,
    "pad": _pad,
    **dict.fromkeys(("rms_norm", "selu", "isinf"), _composite),
    **dict.fromkeys(("digamma", "lgamma", "heaviside", "_transformer_encoder_layer_fwd"), _on_host),
    "_embedding_bag_backward": _on_host,
    "_embedding_bag_per_sample_weights_backward": _on_host,
}
