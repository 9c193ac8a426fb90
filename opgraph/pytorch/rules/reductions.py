"""Reductions, scans, sorts, softmax and losses."""

from __future__ import annotations

from functools import partial
from typing import Any

from opgraph.ir import dtypes as dt
from opgraph.pytorch.operation import NoApi, Operation, Rule, as_given, camel_case, cast, leading
from opgraph.pytorch.rules.elementwise import direct


def axes_of(op: Operation) -> list[int]:
    """No axes, or none given, means all of them."""
    given = op.get("dim", [])
    return [given] if isinstance(given, int) else list(given or range(op.x.ndim))


def _over_axes(api: str, op: Operation) -> Any:
    return op.call(api, op.x, axes_of(op), op.get("keepdim", False))


def _truth(api: str, op: Operation) -> Any:
    """Here an empty list of axes means none."""
    return op.x != 0 if op.get("dim") == [] else _over_axes(api, op)


def _all_close(op: Operation) -> Any:
    close = op.call("IsClose", *op.values)
    return op.call("All", close, list(range(close.ndim)), False)


def _accumulate(api: str, op: Operation) -> Any:
    return op.call(api, op.x, axes_of(op), op.get("keepdim", False), op.dtype)


def _logsumexp(op: Operation) -> Any:
    return op.call("LogSumExp", cast(op.x, op.dtype), axes_of(op), op["keepdim"])


def _product(op: Operation) -> Any:
    if "dim" in op.arguments:
        return op.call("ProdDim", op.x, op["dim"], op["keepdim"], op.dtype)
    return op.call("Prod", op.x, op.dtype)


def _extreme(api: str, op: Operation) -> Any:
    return op.call(f"{api}Dim" if "dim" in op.arguments else api, *op.values)


def _position(api: str, op: Operation) -> Any:
    if op["dim"] is None:
        return op.call(api, op.x.reshape(-1), 0, False)
    return op.call(api, *op.values)


def _spread(api: str, op: Operation) -> Any:
    correction = op.get("correction", int(op.get("unbiased", True)))
    if correction % 1:
        raise NoApi("its correction is not a whole number")
    return op.call(api, op.x, axes_of(op), int(correction), op.get("keepdim", False))


def _vector_norm(op: Operation) -> Any:
    x = op.x if op.get("dtype") is None else cast(op.x, dt.as_dtype(op["dtype"]))
    return op.call("LinalgVectorNorm", x, op["ord"], axes_of(op), op["keepdim"], op.dtype)


def _scan(api: str, op: Operation) -> Any:
    return op.call(api, op.x, op["dim"], op.dtype)


def _softmax(api: str, op: Operation) -> Any:
    return op.call(api, cast(op.x, op.dtype), op["dim"])


def _sort(op: Operation) -> Any:
    return op.call("Sort", op.x, op.get("stable", False), op["dim"], op["descending"])


def _argsort(op: Operation) -> Any:
    return _sort(op)[1]


_LOSSES = """
    l1_loss mse_loss smooth_l1_loss soft_margin_loss binary_cross_entropy
    binary_cross_entropy_with_logits mse_loss_backward smooth_l1_loss_backward
    soft_margin_loss_backward binary_cross_entropy_backward
"""
_SPREADS = {
    "var": "VarCorrection",
    "std": "Std",
    "var_mean": "VarMean",
    "std_mean": "StdMeanCorrection",
}

RULES: dict[str, Rule] = {
    **{name: partial(direct, camel_case(name)) for name in _LOSSES.split()},
    **{name: partial(_spread, api) for name, api in _SPREADS.items()},
    **{name: partial(_over_axes, name.title()) for name in ("amax", "amin", "aminmax")},
    **{name: partial(_truth, name.title()) for name in ("all", "any")},
    **{f"_is_{name}_true": partial(_truth, name.title()) for name in ("all", "any")},
    **{name: partial(_extreme, name.title()) for name in ("max", "min")},
    **{name: partial(_scan, name.title()) for name in ("cumsum", "cumprod")},
    **{name: partial(as_given, name.title()) for name in ("cummax", "cummin", "topk", "trace")},
    **dict.fromkeys(("softmax", "_softmax"), partial(_softmax, "Softmax")),
    **dict.fromkeys(("log_softmax", "_log_softmax"), partial(_softmax, "LogSoftmax")),
    "_softmax_backward_data": partial(leading, 3, "SoftmaxBackward"),
    "_log_softmax_backward_data": partial(leading, 3, "LogSoftmaxBackward"),
    "sum": partial(_accumulate, "ReduceSum"),
    "nansum": partial(_accumulate, "ReduceNansum"),
    "mean": partial(_accumulate, "Mean"),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "logsumexp": _logsumexp,
    "prod": _product,
    # These give Python a bool, which a recording reads from their result.
    "allclose": _all_close,
    "equal": partial(as_given, "Equal"),
    "linalg_vector_norm": _vector_norm,
    "sort": _sort,
    "argsort": _argsort,
}
