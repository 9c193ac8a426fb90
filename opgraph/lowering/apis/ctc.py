"""The loss of connectionist temporal classification, and its gradient."""

from __future__ import annotations

from functools import partial

from opgraph.ir import Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.ctc import CtcLossV2, CtcLossV2Grad, Lengths
from opgraph.l0.families.layout import Empty
from opgraph.lowering.checks import require_length, require_rank, require_shape, same_dtype
from opgraph.lowering.errors import AclnnError, Meaningless
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, Ints, Out, Tensor
from opgraph.lowering.registry import api

_HALF_LIMITS = ExtraCheck(
    "CtcLoss CtcLossBackward",
    "takes half types for at most 8180 samples, 200000 classes and 1000 labels",
    "aclnn_ctc_loss*.cpp",
)

_ctc_api = partial(
    api,
    dtypes={
        "gradOut logProbs negLogLikelihood logAlpha negLogLikelihoodOut logAlphaOut out": dt.FLOATS,
        "targets": dt.INDICES | {dt.bool_, dt.float16, dt.float32},
    },
    defaults={"blank": 0, "zeroInfinity": False},
)
_EXAMPLE = "float32[6,2,5] int64[2,3] [6,5] [3,2]"


def fits_one_kernel(batch: int, classes: int, width: int) -> bool:
    """Whether the 910B's newer kernel, the only one for half types, takes these sizes."""
    return batch <= 8180 and classes <= 200_000 and (width - 1) // 2 <= 1000


def _lengths(
    shape: Shape, logProbs: Tensor, targets: Tensor, blank: int, **arrays: Ints
) -> list[Lengths]:
    """The checked numbers of steps and of labels. `shape` is (T, N, C)."""
    steps, batch, classes = [dims.fixed(size, "it is a size of CTC's") for size in shape]
    if not steps:
        logProbs.refuse(f"has shape {format_shape(logProbs.shape)}; expected at least one step")
    if not 0 <= blank < classes:
        raise AclnnError("blank", f"is {blank}; expected one of the {classes} classes")
    for name, given in arrays.items():
        require_length(name, given, batch)
    frames, lengths = [
        tuple([dims.fixed(length, "it is a sample's length") for length in given])
        for given in arrays.values()
    ]
    if max(frames, default=0) > steps:
        raise AclnnError("inputLengths", f"holds {max(frames)}; expected at most {steps}")
    require_rank(targets, 1, 2)
    if targets.ndim == 1:
        require_shape(targets, (sum(lengths),))
    else:
        room = dims.fixed(targets.shape[1], "it is a size of CTC's")
        require_shape(targets, (batch, max(room, *lengths, 0)))
    return [frames, lengths]


def _check_last(logProbs: Tensor, shape: Shape, width: int, **arrays: Lengths) -> None:
    """The checks that come after all of those with which the library refuses outright."""
    if logProbs.dtype.is_half and not fits_one_kernel(int(shape[1]), int(shape[2]), width):
        logProbs.library_refuses(_HALF_LIMITS, f"is {logProbs.dtype}")
    for name, given in arrays.items():
        if min(given, default=0) < 0:
            raise Meaningless(name, f"holds {min(given)}; expected no negative length")


def _load_labels(targets: Tensor) -> Value:
    return targets.load(None if targets.dtype in dt.INDICES else dt.int64)


@_ctc_api("aclnnCtcLoss", "_ctc_loss", family="loss", example=_EXAMPLE)
def ctc_loss(
    logProbs: Tensor,
    targets: Tensor,
    inputLengths: Ints,
    targetlengths: Ints,
    blank: int,
    zeroInfinity: bool,
    negLogLikelihoodOut: Out,
    logAlphaOut: Out,
) -> None:
    """-ln of the probability of all paths that spell each target, and the forward variables."""
    require_rank(logProbs, 2, 3)
    steps, *samples, classes = logProbs.shape
    shape = (steps, dims.product(samples), classes)
    arrays = {"inputLengths": inputLengths, "targetlengths": targetlengths}
    frames, lengths = _lengths(shape, logProbs, targets, blank, **arrays)
    width = (2 * max((*lengths, 0)) + 8) // 8 * 8  # the states, rounded up to a multiple of 8
    outputs = {negLogLikelihoodOut: tuple(samples), logAlphaOut: (shape[1], steps, width)}
    for out, wanted in outputs.items():
        out.require_shape(wanted)
        out.require_dtype(logProbs.dtype)
    _check_last(logProbs, shape, width, inputLengths=frames, targetlengths=lengths)
    results = [Empty(shape=wanted, dtype=logProbs.dtype) for wanted in outputs.values()]
    if frames:
        operands = reshaped(logProbs.load(), shape), _load_labels(targets)
        attrs = {"width": width, "frames": frames, "lengths": lengths, "blank": blank}
        results = list(CtcLossV2.results(*operands, **attrs, zero_infinity=zeroInfinity))
    for (out, wanted), result in zip(outputs.items(), results, strict=True):
        out.store(reshaped(result, wanted), Casts.NONE)


@_ctc_api(
    "aclnnCtcLossBackward",
    "_ctc_loss_backward",
    family="loss_grad",
    example=f"float32[2] {_EXAMPLE} float32[2] float32[2,6,8]",
)
def ctc_loss_backward(
    gradOut: Tensor,
    logProbs: Tensor,
    targets: Tensor,
    inputLengths: Ints,
    targetLengths: Ints,
    negLogLikelihood: Tensor,
    logAlpha: Tensor,
    blank: int,
    zeroInfinity: bool,
    out: Out,
) -> None:
    """The gradient of aclnnCtcLoss, as in PyTorch by the scores whose log-softmax is logProbs."""
    require_rank(logProbs, 3)
    require_rank(logAlpha, 3)
    arrays = {"inputLengths": inputLengths, "targetLengths": targetLengths}
    frames, lengths = _lengths(logProbs.shape, logProbs, targets, blank, **arrays)
    steps, batch, _ = logProbs.shape
    for tensor in gradOut, negLogLikelihood:
        require_shape(tensor, (batch,))
    width = dims.fixed(logAlpha.shape[2], "it is a size of CTC's")
    require_shape(logAlpha, (batch, steps, max(width, 2 * max((*lengths, 0)) + 1)))
    out.require_shape(logProbs.shape)
    out.require_dtype(same_dtype(logProbs, gradOut, negLogLikelihood, logAlpha))
    _check_last(logProbs, logProbs.shape, width, inputLengths=frames, targetLengths=lengths)
    if not frames:
        return out.store(Empty(shape=logProbs.shape, dtype=logProbs.dtype), Casts.NONE)
    grad, scores, loss, alpha = [x.load() for x in (gradOut, logProbs, negLogLikelihood, logAlpha)]
    attrs = {"frames": frames, "lengths": lengths, "blank": blank, "zero_infinity": zeroInfinity}
    result = CtcLossV2Grad(grad, scores, _load_labels(targets), loss, alpha, **attrs)
    return out.store(result, Casts.NONE)
