"""Builds and controls the stand-in for CANN. It is no NPU, and says nothing about a real one."""

import ctypes as c
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opgraph.ir.calls import TypedNumber
from opgraph.ir.dtypes import as_dtype
from opgraph.lowering.registry import all_apis

SOURCES = Path(__file__).parent
KINDS = ("memory", "stream", "executor", "tensor", "scalar", "int array", "tensor list")
KINDS += ("bool array", "float array", "scalar list", "shape")
DTYPES = {
    **dict(enumerate(["float32", "float16", "int8", "int32", "uint8"])),
    **dict(enumerate(["int16", "uint16", "uint32", "int64", "uint64", "float64", "bool"], 6)),
    **{16: "complex64", 17: "complex128", 27: "bfloat16", 29: "int4"},
}
FRACTAL_NZ = 29
_ARRAYS = {"aclIntArray": np.int64, "aclBoolArray": np.bool_, "aclFloatArray": np.float32}
# What each layout's files are built from. "recorded" has an entry point for every API.
_OLD = {"libascendcl": "runtime", "libnnopbase": "descriptors"}
_NEW = {"libacl_rt": "runtime", "libnnopbase": "descriptors"}
LAYOUTS = {
    "8.x": _OLD | {"libopapi": "operators"},
    "9.x": _NEW | {"libopapi_math": "operators", "libopapi_nn": "recorded"},
    "recording 8.x": _OLD | {"libaclnn_math": "recorded"},
    "recording": _OLD | {"libopapi_nn": "recorded"},
}


def _struct(**fields):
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
_Executor = _struct(api=c.c_char_p, count=_I, arguments=_Argument * 48)
_Handler = c.CFUNCTYPE(None, c.POINTER(_Executor))


class Received(NamedTuple):
    """A call as its kernel sees it. The arrays are the device's memory, until the kernel ends."""

    api: str
    args: list
    formats: set
    descriptors: list  # for each argument, the address of the caller's aclTensor, if it is one

    def shrink(self, out, values):
        """Pack `values` into the front of the output `out`, and give its descriptor their shape."""
        out.reshape(-1)[: values.size] = values.reshape(-1)
        position = next(i for i, arg in enumerate(self.args) if arg is out)
        _Tensor.from_address(self.descriptors[position]).sizes[: values.ndim] = values.shape


def _entry_points(name, ctypes):
    declared, added = [], []
    for index, ctype in enumerate(ctypes):
        is_descriptor = ctype.startswith("acl") and ctype != "aclDataType"
        plain = {"float": "real", "double": "real", "char*": "text"}.get(ctype, "integer")
        declared.append(f"{ctype.replace('aclDataType', 'int')} {'*' * is_descriptor}a{index}")
        added.append(f"add_{ctype if is_descriptor else plain}(call, a{index});")
    return (
        f"int {name}GetWorkspaceSize({', '.join(declared)}, uint64_t *size, aclOpExecutor **out)"
        f' {{ aclOpExecutor *call = begin("{name}", NULL); {" ".join(added)}'
        f" return finish(call, size, out); }}\nPHASE_TWO({name})\n"
    )


def _array(tensor):
    dtype = as_dtype(DTYPES[tensor.dtype]).numpy
    storage = (c.c_char * (tensor.storage * dtype.itemsize)).from_address(tensor.host)
    strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.rank]]
    shape = tensor.sizes[: tensor.rank]
    if tensor.format == FRACTAL_NZ or dtype.name == "int4":  # the test decodes these itself
        return np.frombuffer(storage, np.uint8)
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, storage, tensor.offset * dtype.itemsize, strides)


def _scalar(scalar):
    dtype = as_dtype(DTYPES[scalar.dtype])
    return TypedNumber(np.frombuffer(bytes(scalar.bytes), dtype.numpy)[0].item(), dtype)


def _decode(ctype, argument):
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


class StandIn:
    """`signatures` gives the C types of each API that gets a recording entry point."""

    def __init__(self, folder, signatures):
        self.folder = Path(folder)
        recorded = self.folder / "recorded.c"
        entries = (_entry_points(name, ctypes) for name, ctypes in signatures.items())
        recorded.write_text('#include "standin.h"\n' + "".join(entries))
        runtime = self._compile(SOURCES / "runtime.c")
        descriptors = self._compile(SOURCES / "descriptors.c", runtime)
        for source in SOURCES / "operators.c", recorded:
            self._compile(source, descriptors, runtime)
        for layout, files in LAYOUTS.items():
            (self.root(layout) / "lib64").mkdir(parents=True)
            for name, part in files.items():
                (self.root(layout) / f"lib64/{name}.so").symlink_to(self.folder / f"{part}.so")
        self.runtime = c.CDLL(str(runtime))
        self.descriptors = c.CDLL(str(descriptors))

    def _compile(self, source, *needed):
        built = self.folder / f"{source.stem}.so"
        flags = ["-shared", "-fPIC", "-pthread", "-Werror=implicit-function-declaration"]
        subprocess.run(
            ["cc", *flags, f"-I{SOURCES}", source, *needed, "-lm", "-o", built], check=True
        )
        return built

    def root(self, layout):
        return self.folder / layout.replace(" ", "_")

    def control(self, name):
        return _I.in_dll(self.runtime, f"standin_{name}")

    def take(self, name):
        """The lines of `faults`, `trace` or `failed` since they were last taken."""
        first = c.c_char.in_dll(self.runtime, f"standin_{name}")
        text = c.string_at(c.addressof(first)).decode()
        first.value = b"\0"
        return text.splitlines()

    def launched(self):
        """The APIs whose phase 2 has been called since the trace was last taken."""
        calls = (name for name in self.take("trace") if name.startswith(("aclnn", "aclStft")))
        return [name for name in calls if not name.endswith("GetWorkspaceSize")]

    def live(self):
        counts = {kind: self.runtime.standin_live(index) for index, kind in enumerate(KINDS)}
        counts["device"] = self.runtime.standin_device_users(0)
        counts["initialized"] = self.control("initialized").value
        return {kind: count for kind, count in counts.items() if count}

    @contextmanager
    def handling(self, kernel):
        """`kernel` gets a `Received` for each recorded call, when the stream is synchronised."""
        errors = []

        def handle(pointer):
            call = pointer.contents
            api, given = all_apis()[call.api.decode()], call.arguments[: call.count]
            try:
                args = [
                    _decode(p.ctype.name, x) for p, x in zip(api.parameters, given, strict=True)
                ]
                formats = {tensor.format for x in given for tensor in x.tensors[: x.count]}
                descriptors = [x.tensors[0].descriptor if x.count else None for x in given]
                kernel(Received(api.name, args, formats, descriptors))
            except BaseException as error:  # it cannot pass through C
                errors.append(error)

        slot, handler = c.c_void_p.in_dll(self.runtime, "standin_handler"), _Handler(handle)
        slot.value = c.cast(handler, c.c_void_p).value
        try:
            yield
        finally:
            slot.value = None
            if errors:
                raise errors[0]
