"""A call's arguments in C, worked out once. Each launch makes its own descriptors from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_int64, c_void_p
from typing import Any

import numpy as np

from opgraph.ascend.storage import stores
from opgraph.backends.npu import abi
from opgraph.backends.npu.fractal import storage_shape
from opgraph.backends.npu.library import Library
from opgraph.backends.npu.placement import Placed
from opgraph.ir import Node, Value
from opgraph.ir.calls import ALLOCATE, TypedNumber, fill_slots
from opgraph.ir.spec import ND
from opgraph.lowering.signatures import c_types
from opgraph.lowering.signatures.api import Api
from opgraph.lowering.signatures.parameters import Parameter


class Descriptor:
    """An aclScalar or an array, made from fixed arguments."""

    def __init__(self, library: Library, kind: str, *args: Any) -> None:
        self.library = library
        self.maker = f"aclCreate{kind}"
        self.make: Callable[..., int | None] = getattr(library, self.maker)
        self.destroy = getattr(library, f"aclDestroy{kind}")
        self.args = args

    def create(self, base: int) -> int:
        """`base` is the address of the plan's memory."""
        return self.make(*self.args) or self.library.fail(self.maker)


class TensorDescriptor(Descriptor):
    def __init__(self, library: Library, placed: Placed, only_nd: bool) -> None:
        spec: Any = placed.spec.dense() if placed.spec.is_empty else placed.spec
        strides = list(map(abs, spec.strides))  # an axis of size 1 may still have a negative one
        view = _integers(spec.shape), spec.ndim, abi.DTYPES[spec.dtype], _integers(strides)
        label = abi.ND if only_nd else abi.FORMATS_BY_RANK.get(spec.ndim, abi.ND)
        label = label if spec.format == ND else abi.FRACTAL_NZ
        storage = storage_shape(spec)
        layout = spec.offset, label, _integers(storage), len(storage)
        super().__init__(library, "Tensor", *view, *layout)
        self.start = placed.start

    def create(self, base: int) -> int:
        return self.make(*self.args, base + self.start) or self.library.fail(self.maker)


class DescriptorList(Descriptor):
    """An aclTensorList or an aclScalarList."""

    def __init__(self, library: Library, kind: str, members: Sequence[Descriptor]) -> None:
        super().__init__(library, kind)
        self.members = members

    def create(self, base: int) -> int:
        """Once the list exists it owns its members, and destroys them with itself."""
        made: list[int] = []
        try:
            for member in self.members:
                made.append(member.create(base))
            pointers = (c_void_p * len(made))(*made)
            return self.make(pointers, len(made)) or self.library.fail(self.maker)
        except BaseException:
            for member, pointer in zip(self.members, made, strict=False):
                member.destroy(pointer)
            raise


def _integers(numbers: Sequence[int]) -> Any:
    return (c_int64 * len(numbers))(*numbers)


def _scalar(library: Library, scalar: TypedNumber) -> Descriptor:
    value = np.array(scalar.value, scalar.dtype.numpy).tobytes()
    return Descriptor(library, "Scalar", value, abi.DTYPES[scalar.dtype])


def c_arguments(
    library: Library, api: Api, call: Node, places: Mapping[Value, Placed]
) -> list[Any]:
    """For each parameter, a `Descriptor` or a plain value."""

    def convert(parameter: Parameter, arg: Any) -> Any:
        if arg is ALLOCATE:
            pairs = zip(call.results, stores(call), strict=True)
            made = [value for value, (owner, _, _) in pairs if owner is parameter]
            arg = made if parameter.ctype is c_types.TENSOR_LIST else next(iter(made), None)
        match parameter.ctype:
            case c_types.DTYPE:
                return abi.DTYPES[arg]
            case _ if arg is None:
                return None
            case c_types.TENSOR:
                return TensorDescriptor(library, places[arg], api.only_nd)
            case c_types.TENSOR_LIST:
                members = [TensorDescriptor(library, places[x], api.only_nd) for x in arg]
                return DescriptorList(library, "TensorList", members)
            case number if number in c_types.PLAIN_OPERANDS:
                return arg.value
            case c_types.SCALAR:
                return _scalar(library, arg)
            case c_types.SCALAR_LIST:
                return DescriptorList(library, "ScalarList", [_scalar(library, x) for x in arg])
            case c_types.CType(name=name, member=c_types.CType() as member):
                values = (member.passed_as * len(arg))(*arg)
                return Descriptor(library, name.removeprefix("acl"), values, len(arg))
            case c_types.TEXT | c_types.KEYWORD:
                return arg.encode()
        if parameter.name == api.infinity_as_minus_one and arg in (-1, math.inf):
            return math.inf if library.is_split else -1.0  # each release's kernel knows only one
        return arg

    return list(map(convert, api.parameters, fill_slots(call.attrs["args"], call.operands)))
