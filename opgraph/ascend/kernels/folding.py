"""The kernels of windows as columns, and of the gradients of windows and of padding."""

from __future__ import annotations

from opgraph.ascend.kernels.table import ON_AI_CPU, Choice, Request, always_ai_core, row, rule
from opgraph.ir import dtypes as dt

always_ai_core("Im2col Col2im")
row("PadV3Grad", "any")
row("UnfoldGrad", "floats")

# The 910B's kernels by mode, and by whether three axes are padded.
_PAD_GRADIENTS = {
    ("reflect", False): "PadV4GradAiCore_PadV4Grad",
    ("edge", False): "PadV3GradReplicateAiCore_PadV3GradReplicate",
    ("reflect", True): "PadV3Grad3DAiCoreReflection_ReflectionPad3dGrad",
    ("edge", True): "PadV3GradReplicationAiCore_PadV3GradReplication",
}
_LARGEST_IMAGES = {dt.float32: (800, 1500), dt.float16: (950, 3000)}  # of the older chips' kernel


@rule("PadV3Grad")
def pad_gradient(request: Request) -> Choice | None:
    chip, (grad,), attrs = request.chip, request.inputs, request.attrs
    is_3d = len(attrs["pads"]) == 3
    has_kernel = attrs.get("has_small_pads", True) or (is_3d and attrs["mode"] == "edge")
    if not (has_kernel and grad.dtype in dt.CORE_FLOATS):
        return ON_AI_CPU
    if chip.is_910b or chip.is_950:
        return Choice(_PAD_GRADIENTS[attrs["mode"], is_3d]) if chip.is_910b else None
    image = (1, *grad.shape[-len(attrs["pads"]) :])[-2:]
    limits = zip(image, _LARGEST_IMAGES.get(grad.dtype, (0, 0)), strict=True)
    return ON_AI_CPU if is_3d or any(int(size) > most for size, most in limits) else None


@rule("UnfoldGrad")
def unfold_gradient(request: Request) -> Choice | None:
    """AI Core takes the last two axes, and short windows on the last but one."""
    (grad,), attrs = request.inputs, request.attrs
    limits = (49088, 88) if grad.dtype is dt.float32 else (32720, 72)
    from_last = grad.ndim - 2 - attrs["axis"]
    fits = from_last < 2 and max(int(grad.shape[-1]), attrs["step"]) <= limits[from_last]
    return None if fits else ON_AI_CPU
