"""From LLVM IR text to machine code in this process."""

from __future__ import annotations

import functools
import itertools
import os
import platform
import threading
import weakref
from dataclasses import dataclass
from typing import Any

from llvmlite import binding

from opgraph.ir import OpgraphError
from opgraph.ir.errors import Unsupported

# What each x86-64 level adds to the one before, as far as generated code cares.
_X86_LEVELS = {
    "x86-64": ("sse2",),
    "x86-64-v2": ("sse4.2", "popcnt"),
    "x86-64-v3": ("avx2", "f16c", "fma", "bmi2"),
    "x86-64-v4": ("avx512f", "avx512bw", "avx512dq", "avx512vl"),
}
# A linker leaks some kilobytes for each module, so it is replaced after this many.
_MODULES_PER_LINKER = 64

LOCK = threading.RLock()
_serials = itertools.count()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


@dataclass(frozen=True, eq=False)
class Processor:
    """What code is generated for."""

    name: str
    features: frozenset[str]

    @property
    def is_x86(self) -> bool:
        return "sse2" in self.features

    @property
    def has_masks(self) -> bool:
        """Whether loads and stores of every element size can be masked in one instruction."""
        return self.features.issuperset(_X86_LEVELS["x86-64-v4"])

    @property
    def has_bfloat16_dot(self) -> bool:
        """Only AMD's, which alone have SSE4a: Intel's is no quicker than widening the factors."""
        return self.has_masks and self.features >= {"avx512bf16", "sse4a"}

    def can_mask(self, itemsize: int) -> bool:
        return self.has_masks or ("avx2" in self.features and itemsize >= 4)

    @property
    def converts_float16(self) -> bool:
        return "f16c" in self.features or platform.machine() in ("aarch64", "arm64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if "avx2" in self.features else 16

    @property
    def lanes(self) -> int:
        """The lanes of an accumulator, whatever its type."""
        return 16 if self.has_masks else 8


def processor() -> Processor:
    """This machine's processor, or the lesser one that OPGRAPH_CPU names."""
    return _processor(os.environ.get("OPGRAPH_CPU", ""))


@functools.cache
def _processor(name: str) -> Processor:
    with LOCK:
        host = frozenset(name for name, on in binding.get_host_cpu_features().items() if on)
        if name in ("", "native"):
            return Processor(binding.get_host_cpu_name(), host)
    runnable, features = {}, frozenset[str]()
    for level, added in _X86_LEVELS.items():
        features = features.union(added)
        if features <= host:
            runnable[level] = features
    if name not in runnable:
        expected = ", ".join(["native", *runnable])
        raise OpgraphError(f"OPGRAPH_CPU is {name!r}; expected one of {expected}")
    return Processor(name, runnable[name])


@functools.cache
def _machine(target: Processor, level: int = 2) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = "" if target.name in _X86_LEVELS else binding.get_host_cpu_features().flatten()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        target.name, features, opt=level, reloc="pic", codemodel="small"
    )


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class MachineCode:
    """Machine code, which is freed with this object."""

    def __init__(self, library: Any, linker: Any) -> None:
        self._library = library
        weakref.finalize(self, _unload, library, linker).atexit = False

    def address(self, name: str) -> int:
        """Where a function or global variable of the module is, unless it is internal."""
        return int(self._library[name])


def _unload(library: Any, linker: Any) -> None:
    """Free a library's code. `linker` is passed only to keep it alive until then."""
    with LOCK:
        library.close()


def compile_ir(
    text: str, target: Processor | None = None, *, optimized: bool = True
) -> MachineCode:
    """Compile the text as it stands, except that its `alloca` variables become registers.

    Code that is not `optimized` is slower, and ready in a quarter of the time.

    What it declares is looked up in this process: the C library and Python's C API are there.
    """
    with LOCK, binding.create_context() as context:
        machine = _machine(target or processor(), 2 if optimized else 0)
        with binding.parse_assembly(text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            if "alloca" in text and optimized:
                _promote_variables(module, machine)
            library = binding.JITLibraryBuilder().add_current_process()
            for symbol in (*module.functions, *module.global_variables):
                if not symbol.is_declaration and symbol.linkage == binding.Linkage.external:
                    library.export_symbol(symbol.name)
            library.add_object_img(machine.emit_object(module))
        serial = next(_serials)
        linker = _linker(serial // _MODULES_PER_LINKER)
        try:
            return MachineCode(library.link(linker, f"module{serial}"), linker)
        except RuntimeError as error:
            raise Unsupported(f"generated code needs a missing symbol: {error}") from None


def _promote_variables(module: Any, machine: Any) -> None:
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    options = binding.create_pipeline_tuning_options(speed_level=0)
    passes.run(module, binding.create_pass_builder(machine, options))
