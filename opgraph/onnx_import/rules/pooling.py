"""Pools: CANN's API where it has the geometry, and otherwise a reduction over a view of windows."""

from __future__ import annotations

import math
from typing import Any

from opgraph.ir import dims
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.rules.views import padded
from opgraph.onnx_import.rules.windows import Geometry


class _Pool:
    def __init__(self, op: Operation) -> None:
        self.op, self.x = op, op.x
        self.image = self.x.shape[2:]
        self.geometry = Geometry.over(op, self.image, op["kernel_shape"])
        # auto_pad sets the number of windows itself.
        self.ceil_mode = bool(op.get("ceil_mode")) and op["auto_pad"] == "NOTSET"
        self.counts = self.geometry.counts(self.image, self.ceil_mode)

    def overhangs(self) -> bool:
        """Whether ceil_mode may add a window that ends beyond the padding."""
        return self.counts != self.geometry.counts(self.image)

    def api_arguments(self) -> tuple[Any, ...] | None:
        """The kernel, strides and padding, if CANN's 2-D pools take them."""
        kernel, strides, dilations, _ = self.geometry
        pads = self.geometry.even_pads
        if len(kernel) != 2 or self.x.spec.dtype not in dt.CORE_FLOATS or max(dilations) > 1:
            return None
        fits = pads and all(2 * pad <= size for pad, size in zip(pads, kernel, strict=True))
        return (kernel, strides, pads) if fits else None

    def taps(self, x: Traced, outside: Any) -> Traced:
        """Each window's elements, along one last axis."""
        windows = self.geometry.windows(self.op, x, self.counts, outside)
        return windows.reshape(*windows.shape[: x.ndim], math.prod(self.geometry.kernel))

    def reduced(self, api: str, x: Traced, outside: Any) -> Any:
        windows = self.geometry.windows(self.op, x, self.counts, outside)
        return self.op.call(api, windows, range(x.ndim, windows.ndim), False)


@rule("MaxPool")
def max_pool(op: Operation) -> Any:
    pool = _Pool(op)
    x, lowest = pool.x, -math.inf if op.dtype.is_float else op.dtype.min
    if op.wants(1):
        return _maxima_and_positions(pool, lowest)
    if arguments := pool.api_arguments():
        kernel, strides, pads = arguments
        return op.call("MaxPool", x, kernel, strides, 0, pads, [1, 1], pool.ceil_mode)
    return pool.reduced("Amax", x, lowest)


def _maxima_and_positions(pool: _Pool, lowest: float) -> tuple[Traced, Traced]:
    op, x, image = pool.op, pool.x, pool.image
    numbers = op.positions(x.size)
    if op["storage_order"]:
        numbers = numbers.reshape(*x.shape[:2], *image[::-1])
        numbers = numbers.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    values, places = pool.taps(x, lowest), pool.taps(numbers.reshape(x.shape), -1)
    maxima = op.call("Amax", values, [-1], True)
    is_found = ((values == maxima) | (values != values)) & (places >= 0)
    first = op.call("ArgMax", is_found, -1, True)
    return maxima[..., 0], op.call("Gather", places, -1, first)[..., 0]


@rule("AveragePool")
def average_pool(op: Operation) -> Any:
    pool, counts_padding = _Pool(op), bool(op["count_include_pad"])
    if arguments := pool.api_arguments():
        return op.call("AvgPool2d", pool.x, *arguments, pool.ceil_mode, counts_padding)
    if counts_padding and max(pool.geometry.dilations) > 1 and pool.overhangs():
        raise Unsupported(
            "ONNX's reference counts a dilated window's taps beyond the padding, and onnxruntime"
            " does not"
        )
    x = pool.x.to(op.dtype.widened)
    sums, counted = pool.reduced("ReduceSum", x, 0), op.filled(1, x.spec.dtype, pool.image)
    if counts_padding:  # but not what ceil_mode adds beyond it
        counted = padded(op, counted, pool.geometry.pads, 1)
        pool.geometry = pool.geometry._replace(pads=[(0, 0)] * len(pool.image))
    return sums / pool.reduced("ReduceSum", counted, 0)


@rule("LpPool")
def norm_pool(op: Operation) -> Any:
    pool = _Pool(op)
    return pool.reduced("ReduceSum", _powers(op), 0) ** (1 / op["p"])


@rule("GlobalLpPool")
def global_norm_pool(op: Operation) -> Any:
    powers = _powers(op)
    return op.call("ReduceSum", powers, range(2, powers.ndim), True) ** (1 / op["p"])


def _powers(op: Operation) -> Any:
    return abs(op.x.to(op.dtype.widened)) ** op["p"]


@rule("GlobalAveragePool GlobalMaxPool")
def global_pool(op: Operation) -> Any:
    return op.call(op.name, op.x) if op.x.ndim > 2 else op.x


@rule("MaxUnpool")
def max_unpool(op: Operation) -> Any:
    x, geometry = op.x, Geometry.declared(op, op["kernel_shape"])
    axes = zip(x.shape[2:], geometry.strides, geometry.kernel, geometry.pads, strict=True)
    image = [(size - 1) * stride + taps - sum(pads) for size, stride, taps, pads in axes]
    shape = op.sizes("output_shape") or [*x.shape[:2], *image]
    blank = op.filled(0, op.dtype, [dims.product(shape)])
    return op.call("Scatter", blank, 0, op.tensor("I").reshape(-1), x.reshape(-1)).reshape(shape)
