"""A call as the stand-in's C code holds it, and as Python values."""

from __future__ import annotations

import ctypes as c
from typing import Any, NamedTuple

import numpy as np

from opgraph.ir.calls import TypedNumber
from opgraph.ir.dtypes import as_dtype
from opgraph.ir.graph import Array
from opgraph.lowering.registry import all_apis

# Not taken from abi.py, so that a wrong number there shows.
DTYPES = {
    **dict(enumerate(["float32", "float16", "int8", "int32", "uint8"])),
    **dict(enumerate(["int16", "uint16", "uint32", "int64", "uint64", "float64", "bool"], 6)),
    **{16: "complex64", 17: "complex128", 27: "bfloat16", 29: "int4"},
}
FRACTAL_NZ = 29
_ARRAYS = {"aclIntArray": np.int64, "aclBoolArray": np.bool_, "aclFloatArray": np.float32}


def _struct(**fields: Any) -> Any:
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


_I = c.c_int64
_Tensor = _struct(
    **dict.fromkeys(["dtype", "format", "rank", "offset", "storage"], _I),
    **{"sizes": _I * 25, "strides": _I * 25, "address": c.c_size_t},
    **dict.fromkeys(["descriptor", "host"], c.c_void_p),
)
_Scalar = _struct(dtype=_I, bytes=c.c_ubyte * 16)
_Argument = _struct(
    **{"is_null": _I, "integer": _I, "real": c.c_double, "text": c.c_char * 32},
    **{"scalar": _Scalar, "scalars": _Scalar * 64, "length": _I, "integers": _I * 64},
    **{"count": _I, "tensors": c.POINTER(_Tensor)},
)
Executor = _struct(api=c.c_char_p, count=_I, arguments=_Argument * 48)


class Received(NamedTuple):
    """A call as its kernel sees it. The arrays are the device's memory, until the kernel ends."""

    api: str
    args: list[Any]
    formats: set[int]
    descriptors: list[Any]  # for each argument, the address of the caller's aclTensor, or None
    has_packed: bool  # a FRACTAL_NZ or int4 tensor, which arrives as its bytes

    def shrink(self, out: Array, values: Array) -> None:
        """Pack `values` into the front of the output `out`, and give its descriptor their shape."""
        out.reshape(-1)[: values.size] = values.reshape(-1)
        position = next(i for i, arg in enumerate(self.args) if arg is out)
        _Tensor.from_address(self.descriptors[position]).sizes[: values.ndim] = values.shape


def _is_packed(tensor: Any) -> bool:
    return bool(tensor.format == FRACTAL_NZ or DTYPES[tensor.dtype] == "int4")


def _array(tensor: Any) -> Array:
    dtype = as_dtype(DTYPES[tensor.dtype]).numpy
    storage: Any = (c.c_char * (tensor.storage * dtype.itemsize)).from_address(tensor.host)
    strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.rank]]
    shape = tensor.sizes[: tensor.rank]
    if _is_packed(tensor):
        return np.frombuffer(storage, np.uint8)
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, storage, tensor.offset * dtype.itemsize, strides)


def _scalar(scalar: Any) -> TypedNumber:
    dtype = as_dtype(DTYPES[scalar.dtype])
    return TypedNumber(np.frombuffer(bytes(scalar.bytes), dtype.numpy)[0].item(), dtype)


def _decode(ctype: str, argument: Any) -> Any:
    match ctype:
        case _ if argument.is_null:
            return None
        case "aclTensor":
            return _array(argument.tensors[0])
        case "aclTensorList":
            return tuple(map(_array, argument.tensors[: argument.count]))
        case "aclScalar":
            return _scalar(argument.scalar)
        case "aclScalarList":
            return tuple(map(_scalar, argument.scalars[: argument.length]))
        case _ if ctype in _ARRAYS:
            return tuple(np.frombuffer(argument.integers, _ARRAYS[ctype], argument.length).tolist())
        case "aclDataType":
            return None if argument.integer == -1 else as_dtype(DTYPES[argument.integer])
        case "char*":
            return argument.text.decode()
        case "float" | "double":
            return argument.real
    return argument.integer % 2**64 if ctype == "uint64_t" else argument.integer


def receive(call: Any) -> Received:
    """Read an `Executor`."""
    api, given = all_apis()[call.api.decode()], call.arguments[: call.count]
    args = [_decode(p.ctype.name, x) for p, x in zip(api.parameters, given, strict=True)]
    tensors = [tensor for x in given for tensor in x.tensors[: x.count]]
    descriptors = [x.tensors[0].descriptor if x.count else None for x in given]
    formats = {tensor.format for tensor in tensors}
    return Received(api.name, args, formats, descriptors, any(map(_is_packed, tensors)))
