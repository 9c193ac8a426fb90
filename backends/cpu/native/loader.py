"""Loads the .ll files of this folder, and the functions of Python's C API that go with them."""

from __future__ import annotations

import ctypes
from importlib import resources
from string import Template
from typing import Any

from opgraph.backends.cpu.native.llvm import MachineCode, compile_ir


def filled_in(name: str, /, **constants: Any) -> str:
    """A file of this folder, with values for its $names."""
    text = resources.files("opgraph.backends.cpu.native").joinpath(name).read_text("utf-8")
    return Template(text).substitute(constants)


def load_permanently(name: str, /, *, optimized: bool = True, **constants: Any) -> MachineCode:
    """Compile a file of this folder, and never free the code.

    Python objects point into it even while the interpreter shuts down.
    """
    module = compile_ir(filled_in(name, **constants), optimized=optimized)
    python_function("Py_IncRef", None, ctypes.py_object)(module)
    return module


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's C API. `ctypes.pythonapi`'s own are shared with other libraries."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))
