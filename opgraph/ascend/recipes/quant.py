"""Recipes for quantization, for quantized and grouped products, and for format casts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, launched_as, recipe
from opgraph.ascend.recipes.steps import launch, leave, spec_of, store, store_each, swap_axes
from opgraph.ir import Node, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.layout import BroadcastTo
from opgraph.lowering.frames.quantized import load_factor
from opgraph.lowering.operands import Out, Outs, Tensor, Tensors


def _fake_quantize(x: Value, *parameters: Value) -> Sequence[Value]:
    return launch("FakeQuantAffineCachemask", x, *parameters, out=[x, x.spec.dense(dt.bool_)])


@recipe("aclnnFakeQuantPerTensorAffineCachemask")
def fake_quant_per_tensor(chip: Chip) -> Replacements:
    """The kernel takes parameters for each place on the first axis."""

    def by_row(node: Node) -> Sequence[Value]:
        x, *parameters = node.operands
        rows = x.shape[:1] or (1,)
        return _fake_quantize(x, *[BroadcastTo(reshaped(p, (1,)), shape=rows) for p in parameters])

    return as_lowered(FakeQuantAffineCachemask=by_row)


@recipe("aclnnFakeQuantPerChannelAffineCachemask")
def fake_quant_per_channel(chip: Chip, *, axis: int) -> Replacements:
    def channels_first(node: Node) -> Sequence[Value]:
        def swap(x: Value) -> Value:
            return swap_axes(
                x, 0, axis, "the kernel takes the channels on the first axis", always=True
            )

        x, *parameters = node.operands
        return list(map(swap, _fake_quantize(swap(x), *parameters)))

    if chip.is_950 or axis == 0:
        return as_lowered()
    return as_lowered(FakeQuantAffineCachemask=channels_first)


@recipe("aclnnDynamicQuant", "aclnnDynamicQuantV2")
def dynamic_quant(chip: Chip) -> Replacements:
    return as_lowered(DynamicQuant="DynamicQuantV2") if chip.is_950 else as_lowered()


@recipe("aclnnQuantMatmulV5", "aclnnQuantMatmulWeightNz")
def quant_matmul(chip: Chip, x1: Tensor, x2: Tensor) -> Replacements:
    is_a8w4 = (x1.dtype, x2.dtype) == (dt.int8, dt.int32)
    return as_lowered(QuantBatchMatmulV3="QuantBatchMatmulV4") if is_a8w4 else as_lowered()


launched_as(
    "aclnnWeightQuantBatchMatmulV2",
    "aclnnWeightQuantBatchMatmulV3",
    QuantBatchMatmulV3="WeightQuantBatchMatmulV2",
)


@recipe(*[f"aclnnGroupedMatmul{form}" for form in ("", "V4", "V5", "WeightNz")])
def grouped_matmul(chip: Chip, x: Tensors, weight: Tensors, *others: Any) -> None:
    """One kernel, however many tensors the lists hold."""
    outs = next(item for item in others if isinstance(item, Outs)).given or []
    specs = list(map(spec_of, outs))
    if all(spec.is_empty for spec in specs):
        for out in outs:
            leave(out)
        return
    lists = [item if isinstance(item, list) else [item] for item in others]
    parameters = [item.load() for items in lists for item in items if isinstance(item, Tensor)]
    factors = [load_factor(tensor) for tensor in (*x, *weight)]
    depths = [factor.shape[-2] for factor in factors[len(x) :]]
    flops = sum(2 * int(spec.size * depth) for spec, depth in zip(specs, depths, strict=False))
    stored = [factor.stored for factor in factors]
    results = launch("GroupedMatmul", *stored, *parameters, out=specs, flops=flops)
    store_each(outs, results)


@recipe("aclnnNpuFormatCast")
def npu_format_cast(chip: Chip, srcTensor: Tensor, dstTensor: Out) -> Replacements | None:
    if srcTensor.spec.format == spec_of(dstTensor).format:
        return as_lowered()
    store(dstTensor, launch("TransData", srcTensor.load()))
    return None
