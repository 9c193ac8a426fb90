"""Recipes for activations, gated units and softmax."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.steps import cast, launch, leave, spec_of, store
from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.l0.families.activation import LogSigmoid, Sigmoid
from opgraph.l0.families.shape import ConcatD, SplitV
from opgraph.lowering.operands import InOut, Out, Scalar, Tensor


@recipe("aclnnSigmoid")
def sigmoid(chip: Chip, self: Tensor, out: Out) -> None:
    """Integers are cast straight to the output's type."""
    store(out, Sigmoid(self.load(None if self.dtype in dt.INEXACT else spec_of(out).dtype)))


@recipe("aclnnRelu")
def relu(chip: Chip, self: Tensor, out: Out) -> Replacements | None:
    """uint8 has nothing to clip."""
    if self.dtype is not dt.uint8:
        return as_lowered()
    if isinstance(self, InOut):
        leave(out)
    else:
        store(out, self.load())
    return None


@recipe("aclnnLogSigmoidForward")
def log_sigmoid_forward(chip: Chip, self: Tensor, out: Out, buffer: Out) -> None:
    store(out, LogSigmoid(self.load()))
    leave(buffer)


@recipe("aclnnElu")
def elu(
    chip: Chip, self: Tensor, alpha: Scalar, *, inputScale: Scalar, out: Out
) -> Replacements | None:
    """A scaled Threshold stands in for Elu if alpha or inputScale is infinite or NaN."""
    if alpha.is_finite and inputScale.is_finite:
        return as_lowered()
    x = cast(self.load(), dt.float32, "alpha or inputScale is not finite")
    store(out, launch("Muls", launch("Threshold", x)))
    return None


@recipe("aclnnThreshold")
def threshold(chip: Chip, self: Tensor, *, out: Out) -> None:
    x = self.load()
    if x.dtype is dt.int16 and not chip.is_950:
        x = cast(x, dt.int32, "Threshold takes no int16")
    store(out, launch("Threshold", x))


@recipe("aclnnLogSoftmax")
def log_softmax(chip: Chip, self: Tensor, *, out: Out) -> None:
    """In the output's type, even if that is the narrower."""
    store(out, launch("LogSoftmaxV2", self.load(spec_of(out).dtype)))


def _halves(x: Value, dim: int) -> tuple[Value, ...]:
    half = x.shape[dim] // 2
    return SplitV.results(x, sizes=(half, half), axis=dim % x.ndim)


@recipe("aclnnGlu")
def glu(chip: Chip, self: Tensor, dim: int, out: Out) -> None:
    """One kernel where the chip has it, and else three in the input's type."""
    x = self.load()
    if (chip.is_910b or chip.is_950) and x.dtype in dt.CORE_FLOATS:
        return store(out, launch("Glu", x, out=spec_of(out).dense(x.dtype)))
    content, gate = _halves(x, dim)
    return store(out, content * Sigmoid(gate))


@recipe("aclnnGluBackward")
def glu_backward(chip: Chip, gradOut: Tensor, self: Tensor, dim: int, out: Out) -> None:
    """One kernel on the 950. Elsewhere seven, for which only float16 is widened."""
    x, grad = self.load(), gradOut.load()
    if chip.is_950 and x.dtype is not dt.float64:
        return store(out, launch("GluGrad", grad, x, out=x))
    if x.dtype is dt.float16:
        x, grad = x.to(dt.float32), grad.to(dt.float32)
    content, gate = _halves(x, dim)
    opened = Sigmoid(gate)
    for_content = grad * opened
    for_gate = (content - content * opened) * for_content
    return store(out, ConcatD(for_content, for_gate, axis=dim % x.ndim))
