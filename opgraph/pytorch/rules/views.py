"""Operators that return views, and so launch nothing."""

from __future__ import annotations

from functools import partial
from itertools import accumulate
from typing import Any

from numpy.lib.array_utils import normalize_axis_index
from torch.utils import _pytree as pytree

from opgraph.ir import Dim, Expr, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import Window, replaced
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import NoApi, Operation, Rule, reshaped
from opgraph.pytorch.tensors import spec_of


def _axis_of(x: Traced, dim: int) -> int:
    return normalize_axis_index(dim, max(x.ndim, 1))


def _sliced(x: Traced, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Traced:
    whole = Window.whole(x.shape)
    starts = replaced(whole.starts, axis, start if length != 0 else 0)
    window = Window(
        replaced(x.shape, axis, length), whole.axes, starts, replaced(whole.steps, axis, step)
    )
    return x if window == whole else x.window(window)


def _position(index: Dim, size: Dim) -> Dim:
    """A negative index counts from the end, as does the negative of a named size."""
    if index == 0 or not dims.is_nonnegative(-index):
        return index
    position = size + index
    return position if isinstance(position, Expr) else max(position, 0)


def _selected(x: Traced, axis: int, index: Dim) -> Traced:
    return _sliced(x, axis, _position(index, x.shape[axis]), 1).squeeze(axis)


def _same(op: Operation) -> Traced:
    return op.x


def _reshape(op: Operation) -> Traced:
    return reshaped(op.x, op.shape)


def _squeeze(op: Operation) -> Traced:
    """Export keeps a dynamic axis, which eager mode would drop at size 1."""
    axes = pytree.tree_leaves(op.get("dim", list(range(op.x.ndim)))) if op.x.ndim else []
    sizes = [op.x.shape[axis] for axis in axes]
    op.conditions += [f"{size} != 1" for size in sizes if isinstance(size, Expr)]
    return _reshape(op)


def _reinterpret(op: Operation) -> Traced:
    return op.x.view(op.dtype)


def _as_pairs(op: Operation) -> Traced:
    return op.x.unsqueeze(-1).view(op.x.spec.dtype.real)


def _as_complex(op: Operation) -> Traced:
    dtype = dt.complex128 if op.x.spec.dtype is dt.float64 else dt.complex64
    return op.x.view(dtype).squeeze(-1)


def _part(op: Operation, index: int) -> Traced:
    return _selected(_as_pairs(op), op.x.ndim, index) if op.x.spec.dtype.is_complex else op.x


def _conjugate(op: Operation) -> Traced:
    if op.x.spec.dtype.is_complex:
        raise NoApi("a view that conjugates is not modelled")
    return op.x


def _expand(op: Operation) -> Traced:
    return op.x if op.x.shape == op.shape else op.x.expand(op.shape)


def _permute(op: Operation) -> Traced:
    return op.x.permute(op["dims"]) if op.x.ndim else op.x


def _transpose(op: Operation) -> Traced:
    return op.x.swapaxes(*op.values[1:]) if op.x.ndim else op.x


def _reverse_axes(op: Operation) -> Traced:
    return op.x.T


def _swap_last_axes(op: Operation) -> Traced:
    return op.x.mT


def _slice(op: Operation) -> Traced:
    axis = _axis_of(op.x, op["dim"])
    start = _position(op.get("start", 0), op.x.shape[axis])
    for name in "start", "end":
        if isinstance(op.get(name), Expr) and op.fakes[name].node.hint < 0:
            op.conditions.append(f"{op[name]} < 0")  # at 0, it would not count from the end
            start = op.x.shape[axis] + op[name] if name == "start" else start
    return _sliced(op.x, axis, start, op.shape[axis], op.get("step", 1))


def _select(op: Operation) -> Traced:
    return _selected(op.x, _axis_of(op.x, op["dim"]), op["index"])


def _split(op: Operation) -> list[Traced]:
    axis = _axis_of(op.x, op["dim"])
    lengths: list[Any] = [spec_of(piece).shape[axis] for piece in op.fake_result]
    starts = accumulate(lengths, initial=0)
    return [_sliced(op.x, axis, *piece) for piece in zip(starts, lengths, strict=False)]


def _unbind(op: Operation) -> list[Traced]:
    axis = _axis_of(op.x, op["dim"])
    return [_selected(op.x, axis, index) for index in range(len(op.fake_result))]


def _unfold(op: Operation) -> Traced:
    if not op.x.ndim:
        return _reshape(op)
    axis, whole = _axis_of(op.x, op["dimension"]), Window.whole(op.x.shape)
    steps = (*replaced(whole.steps, axis, op["step"]), 1)
    return op.x.window(Window(op.shape, (*whole.axes, axis), whole.starts, steps))


def _as_strided(op: Operation) -> Traced:
    root = Traced(op.tracer, op.x.handle.root, op.x.writeable)
    if root.spec.dtype is not op.x.spec.dtype:
        raise NoApi("it reads a view of another dtype")
    flat = root.permute(sorted(range(root.ndim), key=lambda axis: -root.spec.strides[axis]))
    if not flat.spec.is_contiguous:
        raise NoApi("it reads the storage of an input that has gaps")
    flat = flat.reshape(-1)
    if op.dtype is not flat.spec.dtype:  # in a recording, by `set_`
        flat = flat.view(op.dtype)
    start = op.get("storage_offset", op.x.spec.offset) - flat.spec.offset
    window = Window(op.shape, (0,) * len(op.shape), (start,), tuple(op["stride"]))
    return flat.window(window)


# Whether these copy depends on their operand's strides.
RESHAPES = (
    *("view", "_unsafe_view", "view_as", "flatten", "unflatten"),
    *("reshape", "reshape_as", "_reshape_alias"),
)
_SAME = ("alias", "detach", "lift_fresh", "resolve_conj", "resolve_neg", "positive")
_SPLITS = ("split", "split_with_sizes", "chunk", "unsafe_split", "unsafe_chunk")

RULES: dict[str, Rule] = {
    **dict.fromkeys((*RESHAPES, "unsqueeze"), _reshape),
    **dict.fromkeys(_SAME, _same),
    **dict.fromkeys(_SPLITS, _split),
    **dict.fromkeys(("expand", "expand_as", "broadcast_to"), _expand),
    **dict.fromkeys(("transpose", "swapaxes", "swapdims"), _transpose),
    **dict.fromkeys(("t", "numpy_T"), _reverse_axes),
    **dict.fromkeys(("conj", "_conj"), _conjugate),
    "real": partial(_part, index=0),
    "imag": partial(_part, index=1),
    "view_as_real": _as_pairs,
    "view_as_complex": _as_complex,
    **dict.fromkeys(("slice.Tensor", "narrow.default"), _slice),
    "squeeze": _squeeze,
    "view.dtype": _reinterpret,
    "mT": _swap_last_axes,
    "permute": _permute,
    "select": _select,
    "unbind": _unbind,
    "unfold": _unfold,
    "as_strided": _as_strided,
}
