"""Scatters into a tensor or a paged cache."""

from __future__ import annotations

from typing import Any

from opgraph.pytorch.operation import Operation
from opgraph.pytorch.rules.npu.declare import Operator, arguments_named

_CACHE_OPTIONS = (
    "Tensor slot_mapping, *, Tensor? compress_lens=None, Tensor? compress_seq_offsets=None,"
    " Tensor? seq_lens=None, str? cache_mode='PA_NZ'"
)


def _scatter_nd_update(op: Operation) -> Any:
    target = op.x.copy() if op.target is None else op.target
    return op.call("ScatterNdUpdate", target, op["indices"], op["updates"])


def _scatter_pa_kv_cache(op: Operation) -> None:
    tensors = arguments_named(op, "key key_cache slot_mapping value value_cache")
    options = arguments_named(op, "compress_lens compress_seq_offsets seq_lens cache_mode")
    op.call("ScatterPaKvCache", *tensors, *options, "None", (1, 1), (0, 0))


def _scatter_into_copies(op: Operation) -> Any:
    for name in "key_cache", "value_cache":
        op.arguments[name] = op[name].copy()
    _scatter_pa_kv_cache(op)
    return op["key_cache"], op["value_cache"]


OPERATORS = [
    Operator(
        "npu_scatter_nd_update(Tensor self, Tensor indices, Tensor updates) -> Tensor",
        _scatter_nd_update,
    ),
    Operator(
        "npu_scatter_nd_update_(Tensor(a!) self, Tensor indices, Tensor updates) -> Tensor(a!)",
        _scatter_nd_update,
    ),
    Operator(
        "npu_scatter_pa_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache,"
        f" Tensor(b!) value_cache, {_CACHE_OPTIONS}) -> ()",
        _scatter_pa_kv_cache,
    ),
    Operator(
        "npu_scatter_pa_kv_cache_functional(Tensor key, Tensor value, Tensor key_cache,"
        f" Tensor value_cache, {_CACHE_OPTIONS}) -> (Tensor, Tensor)",
        _scatter_into_copies,
    ),
]
