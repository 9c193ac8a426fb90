"""Recipes for random draws: on DSA for the 910B, on AI Core for the 950, and else on AI CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.steps import cast, fill, launch, leave, spec_of, store
from opgraph.ir import DType, Shape, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.arithmetic import SelectV2
from opgraph.l0.core.sources import constant
from opgraph.l0.families.layout import filled
from opgraph.lowering.apis.random import mask_bytes
from opgraph.lowering.operands import InOut, Ints, Out, Scalar, Tensor

_BY_DEFAULT = "after aclnnSetPytorchRandom(1), the 950 launches a kernel that follows PyTorch"
_MAX_ON_AI_CPU = 5000  # weights of a multinomial


class Seeding(NamedTuple):
    """A call's seed and offset, if they are in tensors."""

    tensors: tuple[Value, ...] = ()

    def added(self) -> list[Value]:
        """The seed, and the sum of the two offsets."""
        if not self.tensors:
            return []
        seed, offset = self.tensors
        return [seed, launch("Add", offset, constant(0, offset.dtype))]

    def unsigned(self) -> list[Value]:
        """As the stateless kernels take them: the offset has two words."""
        if not self.tensors:
            return []
        seed, offset = (cast(x, dt.uint64, "the kernel takes uint64") for x in self.tensors)
        return [seed, launch("Add", offset, out=TensorSpec((2,), dt.uint64))]

    def on_dsa(self, op: str, shape: Shape, dtype: DType, *unread: Value) -> Value:
        """The library gathers the tensors in `unread` first, though no kernel reads them."""
        if not self.tensors:
            return launch(op, out=TensorSpec(shape, dtype), after=unread)
        seed, offset = self.added()
        counter = launch("ConcatD", offset, out=TensorSpec((2,), offset.dtype))
        return launch(f"{op}Tensor", seed, counter, out=TensorSpec(shape, dtype), after=unread)


def _draw_recipe(name: str) -> Callable[[Callable[..., None]], None]:
    """For an API and its Tensor form, whose seed and offset become the parameter `seeding`."""

    def declare(function: Callable[..., None]) -> None:
        at = list(function.__annotations__).index("seeding") - 1

        @recipe(name)
        def by_numbers(chip: Chip, *args: Any) -> None:
            function(chip, *args[:at], Seeding(), *args[at + 2 :])

        @recipe(f"{name}Tensor")
        def by_tensors(chip: Chip, *args: Any) -> None:
            seeding = Seeding((args[at].value, args[at + 1].value))
            function(chip, *args[:at], seeding, *args[at + 3 :])

    return declare


def _by_number(op: str, x: Value) -> Value:
    """A binary kernel of `x` and a number, whose value does not matter here."""
    return launch(op, x, constant(1, x.dtype))


def _as_floats(x: Value) -> TensorSpec:
    return x.spec.dense(x.dtype if x.dtype.is_float else dt.float32)


def _unit_uniform(x: Value, seeding: Seeding) -> Value:
    return launch("StatelessRandomUniformV2", *seeding.unsigned(), out=_as_floats(x), after=[x])


def _between_bounds(unit: Value) -> Value:
    lower = _by_number("Sub", launch("Muls", unit))
    return launch("Sub", launch("Muls", unit), lower)


def _is_one_kernel(chip: Chip, x: Value) -> bool:
    return chip.is_950 and x.dtype is not dt.float64


def _in_one_kernel(op: str, x: Value, seeding: Seeding) -> Value:
    return launch(op, *seeding.unsigned(), out=_as_floats(x), after=[x], undecided=_BY_DEFAULT)


@_draw_recipe("aclnnInplaceUniform")
def uniform(chip: Chip, selfRef: InOut, low: float, high: float, seeding: Seeding) -> None:
    x = selfRef.load()
    if chip.is_910b:
        dtype = x.dtype if x.dtype.is_half else dt.float32
        drawn = seeding.on_dsa("DSARandomUniform", x.shape, dtype, x)
    elif _is_one_kernel(chip, x):
        drawn = _in_one_kernel("StatelessRandomUniformV3", x, seeding)
    else:
        drawn = _by_number("Add", launch("Muls", _unit_uniform(x, seeding)))
    store(selfRef, drawn)


@_draw_recipe("aclnnInplaceNormal")
def normal(chip: Chip, selfRef: InOut, mean: float, std: float, seeding: Seeding) -> None:
    x = selfRef.load()
    if not x.dtype.is_float:
        x = cast(x, dt.float32, "normal draws are floats")
    if chip.is_910b:
        drawn = seeding.on_dsa("DSARandomNormal", x.shape, dt.float32, x)
    elif _is_one_kernel(chip, x):
        drawn = _in_one_kernel("StatelessRandomNormalV3", x, seeding)
    else:
        standard = launch("StatelessRandomNormalV2", *seeding.unsigned(), out=x, after=[x])
        drawn = _by_number("Add", _by_number("Mul", standard))
    store(selfRef, drawn)


@_draw_recipe("aclnnInplaceRandom")
def random(chip: Chip, selfRef: InOut, low: int, high: int, seeding: Seeding) -> None:
    x = selfRef.load()
    if chip.is_910b:
        drawn = seeding.on_dsa("DSARandomUniform", x.shape, dt.float32, x)
    elif _is_one_kernel(chip, x):
        drawn = _in_one_kernel("StatelessRandomUniformV3", x, seeding)
    else:
        drawn = _between_bounds(_unit_uniform(x, seeding))
    if x.dtype is dt.bool_:
        drawn = launch("RoundDecimals", drawn)
    elif x.dtype in dt.INEXACT and not _is_one_kernel(chip, x):
        drawn = drawn.to(dt.int64)
    store(selfRef, drawn)


@recipe("aclnnBernoulli")
def bernoulli(chip: Chip, self: Tensor, prob: Scalar, *, out: Out) -> None:
    x = self.load()
    if not chip.is_910b:
        drawn = launch("StatelessBernoulli", x)
    elif prob.value in (0, 1):
        drawn = launch("OnesLike" if prob.value else "ZerosLike", x)
    else:
        mask = Seeding().on_dsa("DSAGenBitMask", (mask_bytes(x.shape),), dt.uint8, x)
        ones = filled(1, x.dtype if x.dtype in dt.CORE_FLOATS else dt.float16, x.shape)
        drawn = launch("DropoutDoMask", ones, mask)
    store(out, drawn)


@recipe("aclnnBernoulliTensor")
def bernoulli_tensor(chip: Chip, self: Tensor, prob: Tensor, *, out: Out) -> None:
    x, chances = self.load(), prob.load()
    if chip.is_950:
        chances = cast(chances, dt.float32, "the kernel takes probabilities in float32")
    store(out, launch("StatelessBernoulli", chances, out=x, after=[x]))


@recipe("aclnnSimThreadExponential")
def exponential(chip: Chip, selfRef: InOut) -> None:
    store(selfRef, launch("SimThreadExponential", selfRef.load()))


@_draw_recipe("aclnnDropoutGenMaskV2")
def dropout_gen_mask(
    chip: Chip, shape: Ints, prob: float, seeding: Seeding, probDataType: DType, out: Out
) -> None:
    if prob in (0, 1):
        fill(out)
    elif chip.is_910b:
        store(out, seeding.on_dsa("DSAGenBitMask", (mask_bytes(shape),), dt.uint8))
    else:
        store(out, launch("StatelessDropoutGenMask", *seeding.added(), out=spec_of(out)))


def _best(chip: Chip, scores: Value, result: TensorSpec) -> Value:
    if result.shape[-1] == 1:
        return launch("ArgMaxV2", scores, out=result)
    indices = result if chip.is_950 else result.dense(dt.int32)
    return launch("Topk", scores, out=[result.dense(scores.dtype), indices])[1]


def _without_replacement(chip: Chip, x: Value, seeding: Seeding, result: TensorSpec) -> Value:
    if chip.is_950:
        times = launch("StatelessExponential", *seeding.added(), out=x)
    else:
        unit = seeding.on_dsa("DSARandomUniform", x.shape, dt.float32)
        times = _by_number("Add", launch("Abs", launch("Log", _by_number("Sub", unit)))).to(x.dtype)
    return _best(chip, launch("RealDiv", x, times), result)


def _with_replacement(chip: Chip, x: Value, seeding: Seeding, result: TensorSpec) -> Value:
    """The 910B compares every draw with every running total, and counts those that it reaches."""
    count = result.shape[-1]
    drawn = (
        seeding.added()
        if chip.is_950
        else [seeding.on_dsa("DSARandomUniform", (count,), dt.float32)]
    )
    total = launch("ReduceSumOp", x, out=TensorSpec((*x.shape[:-1], 1), x.dtype))
    totals = launch("Cumsum", launch("RealDiv", x, total))
    if chip.is_950:
        return launch("StatelessSampleMultinomial", totals, *drawn, out=result)
    pairs = TensorSpec((*x.shape, count), dt.bool_)
    reached = launch("GreaterEqual", drawn[0].to(x.dtype), totals, out=pairs)
    return launch("ReduceSumOp", reached.to(dt.int64), out=result)


@_draw_recipe("aclnnMultinomial")
def multinomial(
    chip: Chip, self: Tensor, numsamples: int, replacement: bool, seeding: Seeding, out: Out
) -> None:
    x, result = self.load(), spec_of(out).dense()
    if not (_is_one_kernel(chip, x) or (chip.is_910b and int(x.spec.size) > _MAX_ON_AI_CPU)):
        drawn = launch("MultinomialWithReplacement", x, *seeding.added(), out=result)
    elif replacement and numsamples > 1:
        drawn = _with_replacement(chip, x, seeding, result)
    else:
        drawn = _without_replacement(chip, x, seeding, result)
    store(out, drawn)


@recipe("aclnnRReluWithNoise", "aclnnInplaceRReluWithNoise")
def rrelu(
    chip: Chip,
    self: Tensor,
    noise: InOut,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    *,
    out: Out | None = None,
) -> None:
    x, target = self.load(), out or self  # the in-place form has no `out`
    assert isinstance(target, Out)
    if not training:
        leave(noise)
        return store(target, launch("LeakyRelu", x))
    ones, zeros = launch("OnesLike", x), launch("ZerosLike", x)
    is_negative = x < zeros
    if chip.is_910b:
        slopes = Seeding().on_dsa("DSARandomUniform", x.shape, dt.float32)
    else:
        slopes = _between_bounds(_unit_uniform(x, Seeding()))
    factors = SelectV2(is_negative, slopes.to(x.dtype), ones)
    if noise.spec.size == x.spec.size:
        store(noise, factors)
    else:
        spare = TensorSpec((noise.spec.size - x.spec.size,), x.dtype)
        kept = launch("Slice", noise.load(), out=spare)
        store(noise, launch("ConcatD", factors, kept, out=noise.spec))
    return store(target, x * factors)
