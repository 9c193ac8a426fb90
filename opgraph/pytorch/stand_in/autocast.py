"""The CPU's autocast stands for the card's. This adds the casts that only torch_npu's makes."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial, reduce
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opgraph.pytorch.schemas import by_name

_KEY = torch._C.DispatchKey.AutocastCPU
_IN_HALF = "addmv addr einsum mv linalg_multi_dot lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell"
_IN_FLOAT32 = """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan
    pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar softplus layer_norm native_layer_norm group_norm
    cosine_similarity dist pdist renorm logsumexp"""
_ADDING_IN_FLOAT32 = """softmax.int log_softmax.int cumprod cumsum sum sum.dim_IntList
    linalg_vector_norm linalg_matrix_norm linalg_matrix_norm.str_ord"""  # unless given a dtype
_IN_WIDEST = "addcdiv addcmul atan2 bilinear cross dot index_put tensordot scatter_add"


def _is_eligible(item: Any) -> bool:
    return torch.is_tensor(item) and item.is_floating_point() and item.dtype is not torch.float64


def _casting(dtype: Any, args: Any, keywords: Any) -> Any:
    return pytree.tree_map_only(_is_eligible, lambda x: x.to(dtype), (args, keywords))


def _in_half(_operator: Any, *given: Any) -> Any:
    return _casting(torch.get_autocast_dtype("cpu"), *given)


def _in_float32(_operator: Any, *given: Any) -> Any:
    return _casting(torch.float32, *given)


def _in_widest(_operator: Any, *given: Any) -> Any:
    dtypes = [x.dtype for x in pytree.tree_leaves(given) if _is_eligible(x)]
    return _casting(reduce(torch.promote_types, dtypes, torch.get_autocast_dtype("cpu")), *given)


def _adding_in_float32(operator: Any, args: Any, keywords: Any) -> Any:
    given = by_name(operator, args, keywords)
    if _is_eligible(args[0]) and given.get("dtype") is None:
        given["dtype"] = torch.float32
    return (), given


def _kernel(policy: Any, operator: Any, /, *args: Any, **keywords: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        args, keywords = policy(operator, args, keywords)
        return operator(*args, **keywords)


_POLICIES = {
    _IN_HALF: _in_half,
    _IN_FLOAT32: _in_float32,
    _ADDING_IN_FLOAT32: _adding_in_float32,
    _IN_WIDEST: _in_widest,
}


def install(undo: ExitStack) -> None:
    library = undo.enter_context(torch.library._scoped_library("aten", "IMPL"))
    for names, policy in _POLICIES.items():
        for name in names.split():
            packet, _, overload = name.partition(".")
            operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if not operator.has_kernel_for_dispatch_key(_KEY):
                library.impl(operator, partial(_kernel, policy, operator), "AutocastCPU")
