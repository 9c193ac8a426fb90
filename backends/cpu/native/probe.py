"""Whether generated code can run in this process."""

from __future__ import annotations

import ctypes
import functools

from opgraph.backends.cpu.native.llvm import LOCK, compile_ir, host_processor, llvmlite
from opgraph.ir.errors import Unsupported

_OLDEST_LLVM = 22  # in llvmlite 0.50
# It needs the C library, Python's C API and a constant, as the real code does.
_PROBE = """
declare double @pow(double, double)
declare i32 @Py_IsInitialized()
define double @probe(double %x) {
  %one = call i32 @Py_IsInitialized()
  %addend = sitofp i32 %one to double
  %power = call double @pow(double %x, double 1.5)
  %sum = fadd double %power, %addend
  ret double %sum
}
"""


@functools.cache
def obstacle() -> str | None:
    """Why it cannot, or None. No code runs until the system has agreed to every step before."""
    if ctypes.sizeof(ctypes.c_void_p) != 8:
        return "it needs a 64-bit Python"
    try:
        with LOCK:
            binding = llvmlite()
            if (version := binding.llvm_version_info[0]) < _OLDEST_LLVM:
                return f"llvmlite has LLVM {version}; it needs {_OLDEST_LLVM}, in llvmlite 0.50"
            if host_processor().is_windows and not host_processor().is_x86:
                return "llvmlite's linker for Windows on Arm may put data out of the code's reach"
            binding.check_jit_execution()
            code = compile_ir(_PROBE, host_processor(), optimized=False)
    except ImportError as error:
        return f"it needs llvmlite 0.50 or later ({error})"
    except (OSError, RuntimeError, Unsupported) as error:
        return f"LLVM cannot load code here ({' '.join(str(error).split())})"
    found = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(code.address("probe"))(4.0)
    return None if found == 9.0 else f"generated code gave {found} for 4 ** 1.5 + 1"


def require_native_code() -> None:
    if reason := obstacle():
        raise Unsupported(f"the cpu back end cannot run, so numpy is the default: {reason}")
