"""From LLVM IR text to machine code in this process."""

from __future__ import annotations

import ctypes
import functools
import importlib
import itertools
import os
import sys
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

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
# What generated code may call in the C library, by name or as LLVM's stand-in for an instruction.
C_FUNCTIONS = (
    *("malloc", "calloc", "realloc", "free", "memcpy", "memset"),
    *("sin", "cos", "tan", "pow", "erf", "erfc"),
    *(name + kind for name in ("floor", "ceil", "trunc", "rint", "fmod") for kind in ("", "f")),
)

LOCK = threading.RLock()
_serials = itertools.count()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


@functools.cache
def llvmlite() -> Any:
    """Imported late, since a system may lack it and still ask for the number of threads."""
    binding = importlib.import_module("llvmlite.binding")
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@dataclass(frozen=True, eq=False)
class Processor:
    """What code is generated for."""

    name: str
    features: frozenset[str]
    triple: str = field(default_factory=lambda: llvmlite().get_process_triple())

    @property
    def is_x86(self) -> bool:
        return "sse2" in self.features

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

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
        return "f16c" in self.features or self.triple.startswith(("aarch64", "arm64"))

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
def host_processor() -> Processor:
    """LLVM may list no features, as for Apple's processors. The name then implies them."""
    with LOCK:
        features = llvmlite().get_host_cpu_features()
        return Processor(llvmlite().get_host_cpu_name(), frozenset(filter(features.get, features)))


@functools.cache
def _processor(name: str) -> Processor:
    if name in ("", "native"):
        return host_processor()
    runnable, features = {}, frozenset[str]()
    for level, added in _X86_LEVELS.items():
        features = features.union(added)
        if features <= host_processor().features:
            runnable[level] = features
    if name not in runnable:
        expected = ", ".join(["native", *runnable])
        raise OpgraphError(f"OPGRAPH_CPU is {name!r}; expected one of {expected}")
    return Processor(name, runnable[name])


@functools.cache
def _machine(target: Processor, level: int = 2) -> Any:
    binding = llvmlite()
    is_host = target.name not in _X86_LEVELS and target.triple == binding.get_process_triple()
    features = binding.get_host_cpu_features().flatten() if is_host else ""
    # The linker on Windows may put a module's parts far apart, and is sound only for ELF objects.
    # Both are what llvmlite means by "jitdefault".
    reloc, model = ("static", "jitdefault") if target.is_windows else ("pic", "small")
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.name, features, opt=level, reloc=reloc, codemodel=model
    )


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    has_jit_link = sys.platform != "win32"
    return llvmlite().create_lljit_compiler(use_jit_link=has_jit_link, suppress_errors=True)


@functools.cache
def _pinned_symbols() -> dict[str, int | None]:
    """A Windows process holds several C libraries, each with a heap and a `sin` of its own."""
    if sys.platform != "win32":
        return {}
    library = ctypes.CDLL("ucrtbase")  # which Python itself uses
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value for name in C_FUNCTIONS}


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
    with LOCK:
        image, exported = object_file(text, target or processor(), optimized)
        library = llvmlite().JITLibraryBuilder().add_current_process().add_object_img(image)
        for name in exported:
            library.export_symbol(name)
        for name, address in _pinned_symbols().items():
            library.import_symbol(name, address)
        serial = next(_serials)
        linker = _linker(serial // _MODULES_PER_LINKER)
        try:
            return MachineCode(library.link(linker, f"module{serial}"), linker)
        except RuntimeError as error:
            raise Unsupported(f"generated code needs a missing symbol: {error}") from None


def object_file(text: str, target: Processor, optimized: bool = True) -> tuple[bytes, list[str]]:
    """The machine code before it is linked, and the names that it exports."""
    binding, machine = llvmlite(), _machine(target, 2 if optimized else 0)
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        for function in module.functions:  # so there are no tables for a system to register
            function.add_function_attribute("nounwind")
        if "alloca" in text and optimized:
            _promote_variables(module, machine)
        defined = [x for x in (*module.functions, *module.global_variables) if not x.is_declaration]
        exported = [x.name for x in defined if x.linkage == binding.Linkage.external]
        return machine.emit_object(module), exported


def _promote_variables(module: Any, machine: Any) -> None:
    binding = llvmlite()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    options = binding.create_pipeline_tuning_options(speed_level=0)
    passes.run(module, binding.create_pass_builder(machine, options))
