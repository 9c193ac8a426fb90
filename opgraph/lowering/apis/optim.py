"""The steps of optimizers and of loss scaling."""

from __future__ import annotations

from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.ir.limits import MAX_RANK
from opgraph.l0.core.sources import constant
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.optim import AmpUpdateScale, ApplyAdamWV2
from opgraph.lowering.checks import require_length, require_size, same_dtype, same_shape
from opgraph.lowering.errors import (
    LOWERING_FAILED,
    NULL_POINTER,
    TILING_FAILED,
    AclnnError,
)
from opgraph.lowering.operands import Casts, Float32, InOut, InOuts, Out, Rate, Tensor
from opgraph.lowering.registry import api

_NEGLIGIBLE = dt.float32.convert(1e-6).real  # FusedSgd takes a smaller momentum or dampening for 0


def _numbers(*numbers: float) -> list[Value]:
    return [constant(number, dt.float32) for number in numbers]


def adam_takes_as_given(var: Tensor, m: Tensor, v: Tensor, *like_grad: Tensor) -> bool:
    """The kernel takes one dtype, or float32 states beside a gradient of a half type."""
    states, others = {var.dtype, m.dtype, v.dtype}, {x.dtype for x in like_grad}
    return len(others) == 1 and states in (others, {dt.float32})


@api(
    "aclnnApplyAdamWV2",
    "_fused_adamw_",
    {
        "varRef mRef vRef maxGradNormOptionalRef grad": dt.CORE_FLOATS,
        "step": frozenset({dt.float32, dt.int64}),
    },
    defaults={"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weightDecay": 0.01, "eps": 1e-8}
    | {"amsgrad": False, "maximize": False},
    max_rank=MAX_RANK,
    example="f32[4,4] f32[4,4] f32[4,4] null f16[4,4] f32[1]",
)
def apply_adam_w(
    varRef: InOut,
    mRef: InOut,
    vRef: InOut,
    maxGradNormOptionalRef: InOut | None,
    grad: Tensor,
    step: Tensor,
    lr: Rate,
    beta1: Rate,
    beta2: Rate,
    weightDecay: Rate,
    eps: Rate,
    amsgrad: bool,
    maximize: bool,
) -> None:
    """One step of AdamW, in place. `step` holds the number of steps before this one."""
    largest = [maxGradNormOptionalRef] if maxGradNormOptionalRef else []
    if amsgrad and not largest:
        raise AclnnError("maxGradNormOptionalRef", "is null, but amsgrad is set", NULL_POINTER)
    same_shape(varRef, mRef, vRef, *largest, grad)
    require_size(step, 1)
    dtype = None if adam_takes_as_given(varRef, mRef, vRef, *largest, grad) else dt.float32
    var, m, v, gradient, *max_v = [x.load(dtype) for x in (varRef, mRef, vRef, grad, *largest)]
    rates = [rate.load(dt.float32) for rate in (lr, beta1, beta2, weightDecay, eps)]
    numbers = reshaped(step.load(), ()), *rates
    used, unused = (max_v, []) if amsgrad else ([], max_v)
    results = ApplyAdamWV2.results(var, m, v, gradient, *numbers, *used, maximize=maximize)
    for target, result in zip([varRef, mRef, vRef, *largest], [*results, *unused], strict=True):
        target.store(result)


def _check_sgd_numbers(has_buffers: bool, nesterov: bool, dampening: float, **rates: float) -> None:
    for name, rate in rates.items():
        if rate < 0:
            raise AclnnError(name, f"is {rate}; expected at least 0")
    momentum = rates["momentum"]
    if nesterov and (momentum <= 0 or abs(dampening) >= _NEGLIGIBLE):
        raise AclnnError("nesterov", "is set, which needs a momentum and no dampening")
    if momentum < _NEGLIGIBLE if has_buffers else momentum >= _NEGLIGIBLE:
        wanted = "more than 0 with" if has_buffers else "0 without"
        raise AclnnError("momentum", f"is {momentum}; expected {wanted} momentum buffers")


@api(
    "aclnnFusedSgd",
    "_fused_sgd_",
    {"paramsRef gradsRef momentumBufferListOptionalRef": dt.CORE_FLOATS},
    defaults={"weightDecay": 0.0, "momentum": 0.0, "lr": 1e-3, "dampening": 0.0}
    | {"nesterov": False, "maximize": False, "isFirstStep": False},
    example="f32[4,4]+f32[3] f32[4,4]+f32[3] f32[4,4]+f32[3] f32[1] momentum=0.9",
)
def fused_sgd(
    paramsRef: InOuts,
    gradsRef: InOuts,
    momentumBufferListOptionalRef: InOuts | None,
    gradScaleOptional: Tensor | None,
    weightDecay: Float32,
    momentum: Float32,
    lr: Rate,
    dampening: Float32,
    nesterov: bool,
    maximize: bool,
    isFirstStep: bool,
) -> None:
    """One step of SGD for each parameter, in place. The gradients are divided by gradScale."""
    buffers = momentumBufferListOptionalRef or []
    rates = {"weightDecay": weightDecay, "momentum": momentum, "lr": lr.value}
    _check_sgd_numbers(bool(buffers), nesterov, dampening, **rates)
    if not paramsRef:
        raise AclnnError("paramsRef", "is an empty list; expected a tensor in it")
    require_length("gradsRef", gradsRef, len(paramsRef))
    require_length("momentumBufferListOptionalRef", buffers or paramsRef, len(paramsRef))
    same_dtype(*paramsRef, *gradsRef, *buffers)
    scale = None
    if gradScaleOptional and not gradScaleOptional.is_empty:
        require_size(gradScaleOptional, 1, status=LOWERING_FAILED)
        scale = reshaped(gradScaleOptional.load(dt.float32), ())
    decay, mu, kept = _numbers(weightDecay, momentum, 1 - dampening)
    rate = lr.load(dt.float32)
    for param, grad, *buffer in zip(*filter(None, (paramsRef, gradsRef, buffers)), strict=True):
        same_shape(param, grad, *buffer)
        x, step = param.load().to(dt.float32), grad.load().to(dt.float32)
        step = step if scale is None else step / scale
        grad.store(grad.load() if scale is None else step)
        step = -step if maximize else step
        step = step + decay * x if weightDecay else step
        if buffer:
            velocity = step if isFirstStep else mu * buffer[0].load().to(dt.float32) + kept * step
            buffer[0].store(velocity)
            step = step + mu * velocity if nesterov else velocity
        param.store(x - rate * step)


@api(
    "aclnnAmpUpdateScale",
    "_amp_update_scale_",
    {
        "currentScale foundInf updatedScale": dt.CORE_FLOATS,
        "growthTracker updatedGrowthTracker": frozenset({dt.int32}),
    },
    defaults={"growthFactor": 2.0, "backoffFactor": 0.5, "growthInterval": 2000},
    example="f32[1] int32[1] f32[1]",
)
def amp_update_scale(
    currentScale: Tensor,
    growthTracker: Tensor,
    foundInf: Tensor,
    growthFactor: float,
    backoffFactor: float,
    growthInterval: int,
    updatedScale: Out,
    updatedGrowthTracker: Out,
) -> None:
    """The loss scale, shrunk after an overflow and grown after growthInterval steps without one."""
    updatedScale.require_dtype(same_dtype(currentScale, foundInf))
    tensors = currentScale, growthTracker, foundInf
    for tensor in tensors:
        if tensor.shape not in ((), (1,)):
            tensor.refuse(f"is {tensor.spec}; expected one element on one axis", TILING_FAILED)
    if not 1 <= growthInterval <= dt.int32.max:
        reason = f"is {growthInterval}; expected 1 to {dt.int32.max}"
        raise AclnnError("growthInterval", reason, TILING_FAILED)
    numbers = *_numbers(growthFactor, backoffFactor), constant(growthInterval, dt.int32)
    results = AmpUpdateScale.results(*[reshaped(x.load(), ()) for x in tensors], *numbers)
    for out, old, new in zip((updatedScale, updatedGrowthTracker), tensors, results, strict=False):
        out.store(new, Casts.NONE, shape=out.shape_or_single(old.shape))
