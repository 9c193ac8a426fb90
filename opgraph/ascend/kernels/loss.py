"""The kernels of losses, their gradients, and distances."""

from __future__ import annotations

from opgraph.ascend.kernels.table import Choice, Request, always_ai_core, row, rule

always_ai_core(
    "BinaryCrossEntropy BinaryCrossEntropyGrad Pdist SigmoidCrossEntropyWithLogitsGradV2"
    " SigmoidCrossEntropyWithLogitsV2 SmoothL1LossGradV2 SoftMarginLoss SoftMarginLossGrad"
)
row("Cdist", "f32 f16", on={"950": "floats", "310P 910": ""}, ai_cpu=None)
row("CdistGrad", "f32 f16", on={"950": "floats"}, ai_cpu=None)
always_ai_core("KlDiv", "KlDiv_KLDivV2")
row("KlDivLossGrad KlDivTargetLossGrad L1LossGrad LpLoss", "floats", ai_cpu=None)
always_ai_core("MseLoss MseLossGrad", "{op}V1_{op}")
always_ai_core("SmoothL1Loss", "SmoothL1Loss_SmoothL1LossV2")


@rule("MseLoss")
def mse_loss(request: Request) -> Choice | None:
    """V2 wants both operands in ND or both in NCL. Ranks 3 to 5 are NCL, NCHW and NCDHW."""
    x, target = request.inputs
    is_nd = [is_set or x.ndim not in (3, 4, 5) for is_set in request.attrs.get("is_nd", [False])]
    has_format = all(is_nd) or (x.ndim == 3 and not any(is_nd))
    has_v2 = not request.chip.is_910 and x.shape == target.shape and has_format
    return Choice("MSELossV2_MSELossV2") if has_v2 else None


@rule("MseLossGrad")
def mse_loss_grad(request: Request) -> Choice | None:
    has_v2 = request.chip.is_910b or request.chip.is_310p
    is_alike = len({x.shape for x in request.inputs[:3]}) == 1
    return Choice("MseLossGradV2_MseLossGradV2") if has_v2 and is_alike else None
