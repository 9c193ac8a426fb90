"""The stand-in for a NumPy array that a traced function works on."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opgraph.ir import Dim, OpgraphError, Primitive, Shape, TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import TypedNumber
from opgraph.ir.dims import fixed
from opgraph.ir.dtypes import as_dtype
from opgraph.l0.core.views import Reshape, View, Window, reshaped_strides
from opgraph.l0.families.reinterpret import Reinterpret, reinterpreted_in_place
from opgraph.lowering.errors import TraceError
from opgraph.lowering.indexing import complete_shape, index_window, sequence_argument
from opgraph.lowering.promotion import promote_with_scalar
from opgraph.lowering.signatures.c_types import as_scalar
from opgraph.lowering.tracing.arrays import is_tensor
from opgraph.lowering.tracing.tape import Handle
from opgraph.lowering.variables import Placeholder

if TYPE_CHECKING:
    from opgraph.lowering.tracing.tracer import Tracer

Binary = Callable[["Traced", Any], "Traced"]

FOR_PYTORCH = (
    "For PyTorch code, make `graph = og.record(function, *tensors)`, which commands take as"
    " file.py:graph"
)


def _binary(with_tensor: str, with_scalar: str | None, *extra: Any) -> Binary:
    def apply(self: Traced, other: Any) -> Traced:
        if _is_tensor(other):
            return self._call(with_tensor, self, other, *extra)
        if with_scalar:
            return self._call(with_scalar, self, other, *extra)
        return self._call(with_tensor, self, np.asarray(other, self.dtype), *extra)

    return apply


def _reflected(with_tensor: str) -> Binary:
    """`number - x` and the like: the number becomes a 0-d tensor of the result's type."""

    def apply(self: Traced, other: Any) -> Traced:
        if not _is_tensor(other):
            other = self.tracer.scalar_tensor(other, self)
        return self._call(with_tensor, other, self)

    return apply


def _greater(self: Traced, other: Any) -> Traced:
    """aclnnGtScalar alone may compare a Python number in its own type; `>` must mirror `<=`."""
    if isinstance(other, Placeholder) and isinstance(other.example, int | float):
        return self._call("aclnnGtTensor", self, self.tracer.scalar_tensor(other, self))
    if isinstance(other, int | float):
        number = as_scalar(other)
        dtype = promote_with_scalar(self.spec.dtype, number.dtype) or number.dtype
        other = TypedNumber(dtype.convert(number.value), dtype)
    return _binary("aclnnGtTensor", "aclnnGtScalar")(self, other)


def _is_tensor(given: Any) -> bool:
    return isinstance(given, Traced) or is_tensor(given)


class _NoSuchMethod(OpgraphError, AttributeError):
    """Also an AttributeError, so that `hasattr` works."""


class Traced:
    """Views follow NumPy. Operators are aclnn calls, and so promote as CANN does."""

    __array_ufunc__ = None  # makes `array + traced` come here

    def __init__(self, tracer: Tracer, handle: Handle, writeable: bool = True) -> None:
        self.tracer = tracer
        self.handle = handle
        self.writeable = writeable
        tracer.tensors.append(weakref.ref(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray  # so that `isinstance` takes the branch that it takes for the array

    @property
    def spec(self) -> TensorSpec:
        return self.handle.spec

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    @property
    def size(self) -> Dim:
        return self.spec.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.spec.dtype.numpy

    def __repr__(self) -> str:
        return f"<traced {self.spec}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return fixed(self.shape[0], "len() must return a number; use .shape[0]")

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def _call(self, api: str, *inputs: Any) -> Traced:
        result: Traced = self.tracer.call_named(api, *inputs)
        return result

    def _view(self, op: Primitive, attrs: Mapping[str, Any]) -> Traced:
        return Traced(
            self.tracer, self.handle.view(op, attrs, self.tracer.origin()), self.writeable
        )

    def window(self, window: Window) -> Traced:
        return self._view(View, window._asdict())

    def leading(self, axis: int, length: Dim) -> Traced:
        return self.window(Window.whole((*self.shape[:axis], length, *self.shape[axis + 1 :])))

    def _pick(self, axes: Any) -> Traced:
        shape = [1 if axis is None else self.shape[axis] for axis in axes]
        return self.window(Window.of(shape, axes, self.ndim))

    def __getitem__(self, key: Any) -> Traced:
        if _is_tensor(key) and key.ndim and dt.as_dtype(key.dtype) is dt.bool_:
            return self._call("aclnnIndex", self, [key])
        view = self.window(index_window(self.shape, key))
        items = key if isinstance(key, tuple) else (key,)
        is_element = not view.shape and not any(item is ... for item in items)
        return view.copy() if is_element else view  # NumPy gives a scalar, not a view

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self.window(index_window(self.shape, key))
        if not _is_tensor(value):
            self._call("aclnnInplaceFillScalar", target, value)
        elif not (  # `x[key] += y` ends by assigning the view to itself
            isinstance(value, Traced)
            and value.handle.parent
            and (value.handle.root, value.spec) == (target.handle.root, target.spec)
        ):
            self._call("aclnnInplaceCopy", target, value)

    def transpose(self, *axes: Any) -> Traced:
        order = range(self.ndim)[::-1] if axes in ((), (None,)) else sequence_argument(axes)
        if len(order) != self.ndim:
            raise TraceError(f"transpose takes all {self.ndim} axes; swapaxes takes two")
        return self._pick(normalize_axis_tuple(order, self.ndim))

    permute = transpose

    @property
    def T(self) -> Traced:
        return self.transpose()

    @property
    def mT(self) -> Traced:
        return self.swapaxes(-1, -2)

    def swapaxes(self, axis1: int, axis2: int) -> Traced:
        order = list(range(self.ndim))
        order[axis1], order[axis2] = order[axis2], order[axis1]
        return self._pick(order)

    def squeeze(self, axis: Any = None) -> Traced:
        ones = [index for index, size in enumerate(self.shape) if size == 1]
        dropped = ones if axis is None else normalize_axis_tuple(axis, self.ndim)
        if not set(dropped) <= set(ones):
            raise TraceError(f"cannot squeeze axis {axis} of {self.spec}: its size is not 1")
        return self._pick([index for index in range(self.ndim) if index not in dropped])

    def unsqueeze(self, axis: Any) -> Traced:
        axes: list[int | None] = list(range(self.ndim))
        for position in sorted(normalize_axis_tuple(axis, self.ndim + np.size(axis))):
            axes.insert(position, None)
        return self._pick(axes)

    def expand(self, *shape: Any) -> Traced:
        sizes = sequence_argument(shape)
        padded = (1,) * (len(sizes) - self.ndim) + self.shape
        target = tuple([old if new == -1 else new for old, new in zip(padded, sizes, strict=False)])
        return self.window(Window.broadcasting(self.shape, target))

    def reshape(self, *shape: Any) -> Traced:
        """A view where the strides allow one, and otherwise a copy."""
        target = complete_shape(sequence_argument(shape), self.size)
        fits = reshaped_strides(self.shape, self.spec.strides, target) is not None
        return (self if fits else self.copy())._view(Reshape, {"shape": target})

    def view(self, dtype: Any) -> Traced:
        """The same memory as another dtype."""
        wanted = as_dtype(dtype)
        if wanted is self.spec.dtype:
            return self[...]
        if reinterpreted_in_place(self.spec, wanted) is None:
            raise TraceError(f"the strides of {self.spec} do not fit {wanted}; view a copy of it")
        view = self._view(Reinterpret, {"dtype": wanted})
        # A graph holds a bool as 0 or 1, so a write would lose the other bytes' values.
        view.writeable &= dt.bool_ not in (wanted, self.spec.dtype)
        return view

    def ravel(self) -> Traced:
        return self.contiguous().reshape(-1)

    def flatten(self) -> Traced:
        return self.copy().reshape(-1)

    def copy(self) -> Traced:
        if self.spec.dtype in dt.QUANTIZED:  # only aclnnCast takes them
            return self.astype(self.spec.dtype)
        return self._call("aclnnInplaceCopy", self.tracer.empty(self.shape, self.spec.dtype), self)

    def __deepcopy__(self, _: object = None) -> Traced:
        return self.copy()

    __copy__ = __deepcopy__

    def contiguous(self) -> Traced:
        return self if self.spec.is_contiguous else self.copy()

    def astype(self, dtype: Any) -> Traced:
        return self._call("aclnnCast", self, dtype)

    def to(self, dtype: Any) -> Traced:
        return self if as_dtype(dtype) is self.spec.dtype else self.astype(dtype)

    def __getattr__(self, name: str) -> NoReturn:
        raise _NoSuchMethod(
            f"a traced tensor has no {name!r}; compute with aclnn calls (`opgraph list {name}`)."
            f" {FOR_PYTORCH}"
        )

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        from opgraph.lowering.tracing.numpy_functions import FUNCTIONS

        if function not in FUNCTIONS:
            self._unknown(f"pass it to numpy.{function.__name__}")
        return FUNCTIONS[function](*args, **kwargs)

    def _unknown(self, attempt: str) -> NoReturn:
        raise TraceError(
            f"{self.tracer.origin().source}: a traced {self.spec} has no values yet, so Python"
            f" cannot {attempt}; use aclnn calls, such as aclnn.s_where to choose by value"
        )

    def __bool__(self) -> NoReturn:
        self._unknown("branch on it")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self._unknown("turn it into an array")

    def item(self) -> NoReturn:
        self._unknown("turn it into a number")

    __int__ = __float__ = __complex__ = tolist = item

    def __neg__(self) -> Traced:
        return self._call("aclnnNeg", self)

    def __abs__(self) -> Traced:
        return self._call("aclnnAbs", self)

    def __invert__(self) -> Traced:
        return self._call("aclnnBitwiseNot", self)

    __add__ = __radd__ = _binary("aclnnAdd", "aclnnAdds")
    __mul__ = __rmul__ = _binary("aclnnMul", "aclnnMuls")
    __sub__ = _binary("aclnnSub", "aclnnSubs")
    __rsub__ = _binary("aclnnRsub", "aclnnRsubs")
    __truediv__ = _binary("aclnnDiv", "aclnnDivs")
    __rtruediv__ = _reflected("aclnnDiv")
    __floordiv__ = _binary("aclnnFloorDivide", "aclnnFloorDivides")
    __rfloordiv__ = _reflected("aclnnFloorDivide")
    __mod__ = _binary("aclnnRemainderTensorTensor", "aclnnRemainderTensorScalar")
    __rmod__ = _reflected("aclnnRemainderTensorTensor")
    __pow__ = _binary("aclnnPowTensorTensor", "aclnnPowTensorScalar")
    __rpow__ = _reflected("aclnnPowTensorTensor")
    __matmul__ = _binary("aclnnMatmul", None)
    __rmatmul__ = _reflected("aclnnMatmul")
    __and__ = __rand__ = _binary("aclnnBitwiseAndTensor", "aclnnBitwiseAndScalar")
    __or__ = __ror__ = _binary("aclnnBitwiseOrTensor", "aclnnBitwiseOrScalar")
    __xor__ = __rxor__ = _binary("aclnnBitwiseXorTensor", "aclnnBitwiseXorScalar")
    __lshift__ = _binary("aclnnLeftShift", "aclnnLeftShifts")
    __rlshift__ = _reflected("aclnnLeftShift")
    __rshift__ = _binary("aclnnRightShift", None)
    __rrshift__ = _reflected("aclnnRightShift")
    __lt__ = _binary("aclnnLtTensor", "aclnnLtScalar")
    __le__ = _binary("aclnnLeTensor", "aclnnLeScalar")
    __gt__ = _greater
    __ge__ = _binary("aclnnGeTensor", "aclnnGeScalar")
    __eq__ = _binary("aclnnEqTensor", "aclnnEqScalar")  # type: ignore[assignment]
    __ne__ = _binary("aclnnNeTensor", "aclnnNeScalar")  # type: ignore[assignment]
    __iadd__ = _binary("aclnnInplaceAdd", "aclnnInplaceAdds")
    __isub__ = _binary("aclnnInplaceSub", "aclnnInplaceSubs")
    __imul__ = _binary("aclnnInplaceMul", "aclnnInplaceMuls")
    __itruediv__ = _binary("aclnnInplaceDiv", "aclnnInplaceDivs")
    __ifloordiv__ = _binary("aclnnInplaceFloorDivide", "aclnnInplaceFloorDivides")
    __imod__ = _binary("aclnnInplaceRemainderTensorTensor", "aclnnInplaceRemainderTensorScalar")
    __ipow__ = _binary("aclnnInplacePowTensorTensor", "aclnnInplacePowTensorScalar")
    __iand__ = _binary("aclnnInplaceBitwiseAndTensor", "aclnnInplaceBitwiseAndScalar")
    __ior__ = _binary("aclnnInplaceBitwiseOrTensor", "aclnnInplaceBitwiseOrScalar")
    __ixor__ = _binary("aclnnInplaceBitwiseXorTensor", "aclnnInplaceBitwiseXorScalar")

    # CANN has no in-place API for these, and Python's fallback would rebind instead of writing.
    def __ilshift__(self, other: Any) -> Traced:
        return self._call("aclnnInplaceCopy", self, self << other)

    def __irshift__(self, other: Any) -> Traced:
        return self._call("aclnnInplaceCopy", self, self >> other)

    def __imatmul__(self, other: Any) -> Traced:
        return self._call("aclnnInplaceCopy", self, self @ other)
