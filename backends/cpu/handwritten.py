"""Loads the .ll files that call into Python and NumPy."""

from __future__ import annotations

import ctypes
from importlib import resources
from string import Template
from typing import Any

from .llvm import Module, compile_ir


def load_for_good(name: str, hasty: bool = False, /, **constants: int | str) -> Module:
    """Python objects point into this code even while the interpreter shuts down."""
    text = resources.files("opgraph.backends.cpu").joinpath(name).read_text("utf-8")
    module = compile_ir(Template(text).substitute(constants), hasty=hasty)
    python_function("Py_IncRef", None, ctypes.py_object)(module)
    return module


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's C API. `ctypes.pythonapi`'s own are shared with other libraries."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))
