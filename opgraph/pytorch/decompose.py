"""PyTorch's own decompositions, one level at a time, so that whatever has an API stays whole."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from opgraph.pytorch import autocast, fast_paths, foreach
from opgraph.pytorch.operation import NoApi
from opgraph.pytorch.tensors import SYMBOLIC

aten = torch.ops.aten


class NoDecomposition(NoApi):
    def __init__(self, operator: Any) -> None:
        super().__init__("no aclnn API is modelled for it, and PyTorch has no decomposition")
        self.operator = operator


def attention_by_products(
    query: Any, key: Any, value: Any, attn_mask: Any = None, *rest: Any, **more: Any
) -> Any:
    """What the operator does where it has no fused kernel. Left alone, it would pick the CPU's."""
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        zero = torch.zeros((), dtype=query.dtype, device=query.device)
        attn_mask = torch.where(attn_mask, zero, -torch.inf)
    math = aten._scaled_dot_product_attention_math.default
    return math.decompose(query, key, value, attn_mask, *rest, **more)[0]


def _definition(operator: Any, autocast_dtype: Any) -> Any:
    if autocast_dtype and autocast.has_policy(operator):
        return partial(autocast.with_casts, operator)
    if operator is aten.scaled_dot_product_attention.default:
        return attention_by_products
    if operator in fast_paths.DEFINITIONS:
        return fast_paths.DEFINITIONS[operator]
    if foreach.is_foreach(operator):
        return partial(foreach.one_by_one, operator)
    if operator._can_decompose():
        return operator.decompose
    return decomposition_table.get(operator) or getattr(operator, "impl_aten", None)


def is_variable(fake: Any) -> bool:
    return isinstance(fake, (torch.Tensor, *SYMBOLIC))


class Decompositions:
    """Layers repeat, so each operator is traced once for each form of its arguments."""

    def __init__(self) -> None:
        self._traced: dict[Hashable, Any] = {}

    def graph(self, operator: Any, fakes: Any, autocast_dtype: Any) -> Any:
        """An FX module that takes the variables among the flattened fake arguments."""
        definition = _definition(operator, autocast_dtype)
        if definition is None:
            raise NoDecomposition(operator)
        leaves, layout = pytree.tree_flatten(fakes)
        key = operator, autocast_dtype, layout, tuple(map(_form, leaves))
        if key not in self._traced:
            with autocast.region(autocast_dtype):
                self._traced[key] = _trace(definition, leaves, layout)
        return self._traced[key]


def _form(leaf: Any) -> str:
    if isinstance(leaf, torch.Tensor):
        return str((leaf.shape, leaf.stride(), leaf.storage_offset(), leaf.dtype))
    return repr(leaf)


def _trace(definition: Any, leaves: list[Any], layout: Any) -> Any:
    def on_variables(*variables: Any) -> Any:
        given = iter(variables)
        filled = [next(given) if is_variable(leaf) else leaf for leaf in leaves]
        args, keywords = pytree.tree_unflatten(filled, layout)
        args = [list(arg) if isinstance(arg, list) else arg for arg in args]  # FX's are frozen
        with torch._C.DisableTorchFunction():  # or the tracer would record the operator itself
            result = definition(*args, **keywords)
        if result is NotImplemented:
            raise NotImplementedError("it does not cover these arguments")
        return list(result) if isinstance(result, tuple) else result

    mode = detect_fake_mode(leaves) or FakeTensorMode()
    try:
        # With oneDNN on, an LSTM would decompose into that library's own operator.
        without_onednn = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
        with mode, torch.no_grad(), enable_python_dispatcher(), without_onednn:
            # Tracing tells tensors apart by identity, and one may be passed twice.
            variables = [x.detach() if torch.is_tensor(x) else x for x in leaves if is_variable(x)]
            return make_fx(on_variables, pre_dispatch=True)(*variables)
    except Exception as error:  # decompositions decline with errors of every kind
        cause = str(error).strip().partition("\n")[0]
        raise NoApi(f"PyTorch's decomposition of it failed: {cause}") from error
