"""The caller's tensors as NumPy arrays and as specs."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opgraph.ir import TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Array
from opgraph.ir.limits import MAX_RANK
from opgraph.ir.spec import parse_spec
from opgraph.lowering.errors import AclnnError, NotModelled


def is_tensor(given: object) -> bool:
    """NumPy's scalars have DLPack from 2.6 on, but stand for aclScalars."""
    return hasattr(type(given), "__dlpack__") and not isinstance(given, np.generic)


def is_torch(given: object) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].Tensor)


def is_lazy(tensor: Any) -> bool:
    """Whether a torch tensor has signs that its memory does not show. Its NumPy form is a copy."""
    return bool(tensor.is_conj() or tensor.is_neg())


def as_array(given: Any, name: str = "the tensor") -> Array:
    """A NumPy view of any CPU array with DLPack. A NumPy scalar counts as 0-d and read-only."""
    array = given if type(given) is np.ndarray else _foreign(given, name)
    if array.ndim > MAX_RANK:
        raise AclnnError(name, f"has rank {array.ndim}; expected at most {MAX_RANK}")
    _require_modelled(array.dtype, name)
    return array


def _require_modelled(dtype: object, name: str) -> None:
    try:
        dt.as_dtype(dtype)
    except dt.UnknownDType as error:
        raise NotModelled(f"{name}: {error}") from None


def _foreign(given: Any, name: str) -> Array:
    try:
        if is_torch(given):
            _require_storage(given)
            return _from_torch(given)
        if isinstance(given, np.generic):
            return _read_only(np.asarray(given))
        if not isinstance(given, np.ndarray) and is_tensor(given):
            return np.from_dlpack(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        if is_torch(given):
            _require_modelled(given.dtype, name)
        raise AclnnError(name, f"cannot be read as a CPU array: {error}") from None
    if isinstance(given, Value):
        raise AclnnError(name, "is a value of a graph; a rule builds on it with og.l0, not aclnn")
    if not isinstance(given, np.ndarray):
        raise AclnnError(name, f"has type {type(given).__name__}; expected a NumPy or DLPack array")
    if isinstance(given, np.ma.MaskedArray):
        raise AclnnError(name, "is a masked array; expected a plain one, as masks would be lost")
    return np.asarray(given)


def _from_torch(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    array: Array
    if tensor.requires_grad:  # autograd would not notice a write
        array = _read_only(_from_torch(tensor.detach()))
    elif is_lazy(tensor):
        array = _read_only(_from_torch(tensor.resolve_conj().resolve_neg()))
    elif tensor.dtype is torch.bfloat16:
        array = tensor.view(torch.int16).numpy().view(dt.bfloat16.numpy)
    elif tensor.dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
        array = tensor.view(torch.int8).numpy().view(dt.as_dtype(tensor.dtype).numpy)
    else:
        array = tensor.numpy()
    return array


def _require_storage(tensor: Any) -> None:
    """Offloading frees a storage with `resize_(0)`, and leaves its tensors their shapes."""
    span = tensor.numel()
    if span and not tensor.is_contiguous():
        span = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
    if (
        span
        and (tensor.storage_offset() + span) * tensor.itemsize > tensor.untyped_storage().nbytes()
    ):
        raise BufferError("its storage has been freed or shrunk")


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def is_plain(array: Array) -> bool:
    """Whether a back end can work on the array in place."""
    if not (array.dtype.isnative and array.flags.aligned):
        return False
    return array.flags.c_contiguous or not any(step % array.itemsize for step in array.strides)


def as_plain(array: Array) -> Array:
    return array if is_plain(array) else array.astype(array.dtype.newbyteorder("="))


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def storage_offset(array: Array) -> int:
    """In elements. For a view of a torch tensor, it counts from the start of that one's storage."""
    owner: Any = array
    while not is_torch(owner) and (owner := getattr(owner, "base", None)) is not None:
        pass
    if owner is None:
        return int(spec(array).offset)
    return (address(array) - int(owner.untyped_storage().data_ptr())) // array.itemsize


def spec(given: Any) -> TensorSpec:
    """A spec from text such as `float16[N,3]`, or from an array, whose storage is its root base."""
    if isinstance(given, TensorSpec):
        return given
    if isinstance(given, str):
        return parse_spec(given)
    if is_torch(given):
        storage = given.untyped_storage().nbytes() // given.element_size()
        return TensorSpec(given.shape, given.dtype, given.stride(), given.storage_offset(), storage)
    array = as_array(given)
    if not is_plain(array) or array.size == 0 or (array.base is None and array.flags.c_contiguous):
        return TensorSpec(array.shape, array.dtype)
    root = owner = array
    while (owner := getattr(owner, "base", None)) is not None:  # type: ignore[assignment]
        root = owner if isinstance(owner, np.ndarray) else root
    starts, ends = zip(byte_bounds(root), byte_bounds(array), strict=True)
    size = array.itemsize
    strides = [step // size for step in array.strides]
    offset = (address(array) - min(starts)) // size
    return TensorSpec(array.shape, array.dtype, strides, offset, (max(ends) - min(starts)) // size)
