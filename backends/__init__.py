"""Back ends run graphs. Each is imported when it is first asked for."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Protocol, cast

from opgraph.ir import Graph, OpgraphError
from opgraph.ir.graph import Array
from opgraph.spelling import unknown

NAMES = ("cpu", "numpy", "onnx", "npu")
_OTHER_WORDS = {"ascend": "npu", "cann": "npu", "llvm": "cpu", "onnxruntime": "onnx", "ort": "onnx"}


class Plan(Protocol):
    """A graph made ready for inputs of certain shapes and strides. Threads may share it."""

    @property
    def workspace_size(self) -> int:
        """The bytes of intermediates that `run` keeps in a workspace, at any alignment."""

    def run(self, inputs: Sequence[Array], workspace: Array | None = None) -> list[Array]:
        """Make the graph's writes, and return its results as new C-contiguous arrays.

        A written input overlaps neither itself nor another input. Without a `workspace`, which
        is flat uint8, the plan finds its own.
        """


class Executable(Protocol):
    """A graph made ready for inputs of any layout, and any sizes of its named dimensions."""

    def plan(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Plan:
        """`inputs` have the graph's dtypes and shapes, native byte order and aligned elements.

        On `cpu`, a dense input that is only read may be misaligned.
        """


class Backend(Protocol):
    def prepare(self, graph: Graph) -> Executable:
        """Take the graph as it is, optimized or not, or raise `Unsupported`."""


@functools.cache
def default() -> str:
    """`cpu` where generated code can run, and `numpy` elsewhere."""
    from opgraph.backends.cpu.native.probe import obstacle

    return "numpy" if obstacle() else "cpu"


def canonical(name: str | None) -> str:
    if name is None:
        return default()
    wanted = str(name).strip().lower()
    if wanted not in NAMES:
        raise OpgraphError(unknown("back end", name, NAMES, _OTHER_WORDS.items()))
    return wanted


def load(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"{__name__}.{canonical(name)}"))
