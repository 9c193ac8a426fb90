"""Losses whose targets are class numbers, and their gradients."""

from __future__ import annotations

from functools import partial

from opgraph.ir import DType, Shape, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.class_loss import (
    CrossEntropyLoss,
    MultilabelMarginLoss,
    NLLLoss,
    NLLLossGrad,
)
from opgraph.l0.families.layout import Empty
from opgraph.lowering.checks import (
    REDUCTIONS,
    has_empty_axis,
    require_rank,
    require_shape,
    same_dtype,
    unchecked,
)
from opgraph.lowering.errors import AclnnError, Meaningless
from opgraph.lowering.frames.tiling import in_tiling
from opgraph.lowering.library_rules import SkippedCheck
from opgraph.lowering.operands import Casts, Out, Tensor
from opgraph.lowering.promotion import can_cast
from opgraph.lowering.registry import api

_LOOSE_SHAPES = SkippedCheck(
    "NLLLoss2d NLLLossBackward",
    "compares only the first sizes of self, target and weight",
    "aclnn_nll_loss*.cpp",
)

_NLL_DTYPES = {
    "gradOutput self weight totalWeight": dt.CORE_FLOATS,
    "target": dt.INDICES | {dt.uint8},
}
_nll_api = partial(
    api,
    dtypes=_NLL_DTYPES,
    defaults={"reduction": 1, "ignoreIndex": -100},
    choices={"reduction": REDUCTIONS},
)


def _target_shape(self: Tensor, is_2d: bool) -> Shape:
    """self's shape without the classes."""
    require_rank(self, *((4, 4) if is_2d else (1, 2)))
    return (self.shape[0], *self.shape[2:]) if self.ndim > 1 else ()


def _batched(self: Tensor) -> Shape:
    return self.shape if self.ndim > 1 else (1, *self.shape)


def _kernel_dtype(self: Tensor) -> DType:
    return dt.float32 if self.dtype is dt.float16 else self.dtype


def _load_classes(target: Tensor, shape: Shape) -> Value:
    return reshaped(target.load(dt.int64 if target.dtype is dt.int64 else dt.int32), shape)


def _single_shape(out: Out, max_rank: int = 8) -> Shape:
    """That of an output of one element."""
    shape = out.shape_or_single(())
    out.require_shape(shape if len(shape) <= max_rank else ())
    return shape


def _declare_nll(suffix: str, example: str, reduced_rank: int) -> None:
    is_2d = bool(suffix)

    @_nll_api(f"aclnnNLLLoss{suffix}", f"nll_loss{suffix}_forward", family="loss", example=example)
    def forward(
        self: Tensor,
        target: Tensor,
        weight: Tensor,
        reduction: int,
        ignoreIndex: int,
        out: Out,
        totalWeightOut: Out,
    ) -> None:
        """-weight[target] * self[target], and the sum of those weights, which divides a mean."""
        dtype = same_dtype(self, weight)
        require_shape(target, _target_shape(self, is_2d))
        batch, classes, *image = _batched(self)
        shape = target.shape if target.ndim and not reduction else _single_shape(out, reduced_rank)
        out.require_shape(shape)
        weight_shape = _single_shape(totalWeightOut)
        if not can_cast(dtype, found := totalWeightOut.dtype_or(dtype)):
            totalWeightOut.refuse(f"is {found}, which {dtype} cannot be cast to")
        if not (is_2d or target.is_empty) and has_empty_axis([classes]):
            self.refuse(f"has shape {format_shape(self.shape)}, with no class for a target")
        with unchecked(_LOOSE_SHAPES, is_2d and weight.shape[:1] == (classes,)):
            require_shape(weight, (classes,))
        loss, total_weight = NLLLoss.results(
            reshaped(self.load(_kernel_dtype(self)), _batched(self)),
            _load_classes(target, (batch, *image)),
            weight.load(_kernel_dtype(self)),
            reduction=REDUCTIONS[reduction],
            ignore_index=ignoreIndex,
        )
        out.store(reshaped(loss, shape), allocate=dtype)
        if reduction:
            totalWeightOut.store(reshaped(total_weight, weight_shape), allocate=dtype)
        elif not totalWeightOut.given:  # the library wants a tensor, and does not write it
            totalWeightOut.store(Empty(shape=(), dtype=dtype), Casts.NONE)

    @_nll_api(
        f"aclnnNLLLoss{suffix}Backward",
        f"nll_loss{suffix}_backward",
        family="loss_grad",
        example=f"float16[] {example} 1 -100 float16[]",
    )
    def backward(
        gradOutput: Tensor,
        self: Tensor,
        target: Tensor,
        weight: Tensor,
        reduction: int,
        ignoreIndex: int,
        totalWeight: Tensor,
        out: Out,
    ) -> None:
        """Zeros, with -weight[target] * gradOutput at each target, over totalWeight for a mean."""
        dtype = same_dtype(self, gradOutput, weight, totalWeight)
        target_shape = _target_shape(self, is_2d)
        batch, classes, *image = _batched(self)
        if not (is_2d and weight.spec.size == classes):
            require_shape(weight, (classes,))
        if totalWeight.spec.size != 1:
            require_shape(totalWeight, ())
        is_each = self.ndim > 1 and not reduction
        if is_each or gradOutput.shape != (1,):
            require_shape(gradOutput, target_shape if is_each else ())
        out.require_shape(self.shape)
        if is_2d:
            out.require_dtype(dtype)
        with unchecked(_LOOSE_SHAPES, target.shape == self.shape[:1] and not is_2d):
            require_shape(target, target_shape)
        wide = _kernel_dtype(self)
        result = NLLLossGrad(
            gradOutput.load(wide),
            _load_classes(target, (batch, *image)),
            reshaped(weight.load(wide), (classes,)),
            reshaped(totalWeight.load(wide), ()),
            shape=_batched(self),
            reduction=REDUCTIONS[reduction],
            ignore_index=ignoreIndex,
        )
        out.store(reshaped(result, self.shape), allocate=dtype)


_declare_nll("", "float16[4,5] int64[4] float16[5]", reduced_rank=1)
_declare_nll("2d", "float16[2,5,3,3] int64[2,3,3] float16[5]", reduced_rank=8)


@api(
    "aclnnCrossEntropyLoss",
    "cross_entropy",
    {
        "input lossOut logProbOut zlossOut lseForZlossOut": dt.CORE_FLOATS,
        "target": frozenset({dt.int64}),
        "weightOptional": frozenset({dt.float32}),
    },
    defaults={
        **{"reductionOptional": "mean", "ignoreIndex": -100, "labelSmoothing": 0.0},
        **{"lseSquareScaleForZloss": 0.0, "returnZloss": False},
    },
    family="loss",
    example="float16[4,5] int64[4]",
)
def cross_entropy_loss(
    input: Tensor,
    target: Tensor,
    weightOptional: Tensor | None,
    reductionOptional: str | None,
    ignoreIndex: int,
    labelSmoothing: float,
    lseSquareScaleForZloss: float,
    returnZloss: bool,
    lossOut: Out,
    logProbOut: Out,
    zlossOut: Out,
    lseForZlossOut: Out,
) -> None:
    """The cross entropy of softmax(input) and the classes in target, and the log-softmax."""
    for out in lossOut, logProbOut, zlossOut, lseForZlossOut:
        out.require_dtype(input.dtype)
    reduction = "mean" if reductionOptional is None else reductionOptional
    with in_tiling():
        if reduction not in REDUCTIONS:
            reason = f"is {reduction!r}; expected one of {', '.join(REDUCTIONS)}"
            raise AclnnError("reductionOptional", reason)
        if not 0 <= labelSmoothing <= 1:
            raise AclnnError("labelSmoothing", f"is {labelSmoothing}; expected 0 to 1")
        if input.ndim != 2 or has_empty_axis(input.shape[1:]):
            input.refuse(f"has shape {format_shape(input.shape)}; expected [N, C], with C above 0")
        require_shape(target, input.shape[:1])
        if weightOptional:
            require_shape(weightOptional, input.shape[1:])
    if returnZloss or lseSquareScaleForZloss:
        name = "returnZloss" if returnZloss else "lseSquareScaleForZloss"
        raise Meaningless(name, "asks for a z-loss, which CANN's kernel does not compute")
    results = CrossEntropyLoss.results(
        *[tensor.load() for tensor in (input, target, weightOptional) if tensor],
        reduction=reduction,
        ignore_index=ignoreIndex,
        smoothing=labelSmoothing,
    )
    for out, result in zip((lossOut, logProbOut), results, strict=True):
        out.store(result, Casts.NONE, shape=out.shape_or_single(result.shape))
    for out in zlossOut, lseForZlossOut:
        if not out.given:  # the library wants these tensors, and does not write them
            out.store(Empty(shape=(0,), dtype=input.dtype), Casts.NONE)


@api(
    "aclnnMultilabelMarginLoss",
    "multilabel_margin_loss_forward",
    {"self out isTarget": dt.CORE_FLOATS, "target": dt.INDICES},
    defaults={"reduction": 1},
    choices={"reduction": REDUCTIONS},
    family="loss",
    example="float16[4,5] int64[4,5]",
)
def multilabel_margin_loss(
    self: Tensor, target: Tensor, reduction: int, out: Out, isTarget: Out
) -> None:
    """The hinge loss of each row's labels against its other classes, and 1 at those labels."""
    require_rank(self, 0, 2)
    if has_empty_axis(self.shape[-1:]):
        self.refuse(f"has shape {format_shape(self.shape)}; expected at least one class")
    if not (self.shape in ((), (1,)) and target.shape in ((), (1,))):
        require_shape(target, self.shape, "self")
    shape = self.shape[:1] if self.ndim == 2 and not reduction else _single_shape(out, 1)
    matrix = (1, 1, *self.shape)[-2:]
    operands = reshaped(self.load(), matrix), reshaped(target.load(), matrix)
    loss, marks = MultilabelMarginLoss.results(*operands, reduction=REDUCTIONS[reduction])
    out.store(reshaped(loss, shape), Casts.SAME)
    given = isTarget.given
    is_any_empty = self.is_empty and given and given.is_empty and given.ndim <= 2
    isTarget.store(
        reshaped(marks, given.shape if given and is_any_empty else target.shape), Casts.SAME
    )
