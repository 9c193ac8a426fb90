"""Finds CANN's shared libraries, in the layout of 8.x or of 9.x, and the functions in them."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from opgraph.backends.npu import abi
from opgraph.backends.npu.errors import DeviceError, Unavailable
from opgraph.lowering.signatures.api import Api

Function = Callable[..., Any]

ROOT_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
USUAL_ROOTS = (
    "/usr/local/Ascend/cann",
    "/usr/local/Ascend/ascend-toolkit/latest",
    "~/Ascend/cann",
    "~/Ascend/ascend-toolkit/latest",
)
_RUNTIMES = ("libascendcl.so", "libacl_rt.so")
_OPERATORS = ("libopapi_*.so", "libopapi.so", "libaclnn_*.so")
_CUSTOM = "op_api/lib/libcust_opapi.so"
_ADVICE = "source CANN's set_env.sh before starting Python"


def find_folder() -> Path:
    """The folder of the libraries. A root that the environment names is the only one tried."""
    named = [os.environ[name] for name in ROOT_VARIABLES if os.environ.get(name)]
    folders = [Path(os.path.expanduser(root), "lib64") for root in named or USUAL_ROOTS]
    for folder in folders:
        if any(os.path.isfile(folder / name) for name in _RUNTIMES):
            return folder
    unset = "" if named else f" {' and '.join(ROOT_VARIABLES)} are not set."
    raise Unavailable(
        f"npu needs CANN, and found neither {' nor '.join(_RUNTIMES)} in"
        f" {', '.join(map(str, dict.fromkeys(folders)))}.{unset} Install it, and {_ADVICE}."
        " Without a card, try --stand-in, or `with og.cann_stand_in():` in Python"
    )


def _vendor_packages() -> list[Path]:
    """Those that `vendors/config.ini` enables, in its order of priority."""
    if not (root := os.environ.get("ASCEND_OPP_PATH")):
        return []
    config = Path(root, "vendors", "config.ini")
    lines = os.fsdecode(config.read_bytes()).split("\n") if os.path.isfile(config) else []
    for line in lines:
        key, _, names = line.partition("=")
        if key == "load_priority":
            return [config.parent / name for name in names.split(",") if name]
    return []


def _operator_files(folder: Path) -> Iterator[Path]:
    """In torch_npu's order, so that both call the same function: custom packages come first."""
    packages = [Path(x) for x in os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(":") if x]
    packages += _vendor_packages()
    yield from (package / _CUSTOM for package in packages if os.path.isfile(package / _CUSTOM))
    for pattern in _OPERATORS:
        yield from sorted(folder.glob(pattern))


@cache
def _loader() -> ctypes.CDLL:
    """dlopen itself: ctypes binds every symbol at once, which CANN's own users never ask for."""
    libc = ctypes.CDLL(None)
    libc.dlopen.argtypes, libc.dlopen.restype = (ctypes.c_char_p, ctypes.c_int), ctypes.c_void_p
    libc.dlsym.argtypes, libc.dlsym.restype = (ctypes.c_void_p, ctypes.c_char_p), ctypes.c_void_p
    libc.dlerror.restype = ctypes.c_char_p
    return libc


class Library:
    """Each function of `abi.FUNCTIONS` is an attribute."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise Unavailable(f"npu needs CANN, which runs on Linux only, not on {sys.platform}")
        self.folder = find_folder()
        self.is_split = any(self.folder.glob(_OPERATORS[0]))  # the layout of 9.x
        self._handles: dict[Path, int] = {}
        self._failures: list[str] = []
        self._phases: dict[Api, tuple[Function, Function]] = {}
        for name in (*_RUNTIMES, "libnnopbase.so"):
            if (self.folder / name).exists():
                self._open(self.folder / name)
        for path in _operator_files(self.folder):
            self._open(path)
        for name, signature in abi.FUNCTIONS.items():
            setattr(self, name, self._bind(name, signature))

    def __getattr__(self, name: str) -> Function:
        raise AttributeError(f"{name} has no signature in abi.FUNCTIONS")

    def phases(self, api: Api) -> tuple[Function, Function]:
        """Found on demand, since releases differ in the APIs that they have."""
        if api not in self._phases:
            first = self._bind(f"{api.name}GetWorkspaceSize", abi.phase_one(api))
            self._phases[api] = first, self._bind(api.name, abi.PHASE_TWO)
        return self._phases[api]

    def view_shape(self, tensor: int) -> list[int]:
        """A descriptor's shape, which a call may have changed."""
        get, delete = self._bind(*abi.GET_VIEW_SHAPE), self._bind(*abi.DELETE_ARRAY)
        sizes, rank = ctypes.POINTER(ctypes.c_int64)(), ctypes.c_uint64()
        if status := get(tensor, ctypes.byref(sizes), ctypes.byref(rank)):
            self.fail("aclGetViewShape", status)
        shape = list(sizes[: rank.value])
        delete(sizes)
        return shape

    def message(self) -> str:
        """Takes this thread's error text, which would otherwise pile up."""
        return str((self.aclGetRecentErrMsg() or b"").decode(errors="replace").strip())

    def fail(self, function: str, status: int = abi.INNER_ERROR, how: str = "failed") -> NoReturn:
        raise DeviceError(function, f"{how}: {self.message() or 'no message'}", status, "npu")

    def call(self, function: str, *args: Any) -> None:
        if status := getattr(self, function)(*args):
            self.fail(function, status)

    def _open(self, path: Path) -> None:
        loader = _loader()
        if handle := loader.dlopen(os.fsencode(path), os.RTLD_LAZY):
            self._handles[path] = handle
        else:
            self._failures.append(f"{path.name}: {os.fsdecode(loader.dlerror() or b'')}")

    def _bind(self, name: str, signature: abi.Signature) -> Function:
        for handle in self._handles.values():
            if address := _loader().dlsym(handle, name.encode()):
                return ctypes.CFUNCTYPE(*signature)(address)
        searched = ", ".join(path.name for path in self._handles) or "no library"
        problem = f"npu found no {name} in the CANN at {self.folder}; it searched {searched}"
        if self._failures:
            problem += f". These did not load ({_ADVICE}): {'; '.join(self._failures)}"
        raise Unavailable(problem)
