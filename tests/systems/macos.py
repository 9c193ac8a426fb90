"""Importing this makes LLVM write macOS's Mach-O code on Linux, where it is linked and run.

The two systems pass arguments in the same registers. The C library and Python stay Linux's.
"""

import ctypes
import mmap
import os
import platform
import struct

from llvmlite import binding

from opgraph.backends.cpu.native import llvm

IS_ARM = platform.machine() == "aarch64"
TRIPLE = f"{'arm64' if IS_ARM else 'x86_64'}-apple-darwin24.0.0"
_SYMBOL_TABLE, _UNDEFINED = 2, 1  # a load command's kind; a symbol's


def undefined_symbols(image):
    """What a Mach-O object needs from elsewhere."""
    start = 32
    while (command := struct.unpack_from("6I", image, start))[0] != _SYMBOL_TABLE:
        start += command[1]
    _, _, table, count, names, _ = command
    for offset, kind in struct.iter_unpack("IB11x", image[table : table + 16 * count]):
        if kind == _UNDEFINED:
            yield image[names + offset :].partition(b"\0")[0].decode()


class Library(binding.JITLibraryBuilder):
    """Adds and drops the underscore before each name, as the linker does on a Mac."""

    def add_object_img(self, image):
        for name in undefined_symbols(image):
            address = ctypes.cast(ctypes.pythonapi[name[1:]], ctypes.c_void_p)
            self.import_symbol(name, address.value)
        return super().add_object_img(image)

    def export_symbol(self, name):
        return super().export_symbol(f"_{name}")


del os.sched_getaffinity, os.sched_setaffinity, mmap.MADV_HUGEPAGE
binding.get_process_triple = lambda: TRIPLE
binding.JITLibraryBuilder = Library
llvm.MachineCode.address = lambda code, name: code._library[f"_{name}"]
if IS_ARM:
    binding.get_host_cpu_name = lambda: "apple-m1"
    binding.get_host_cpu_features = binding.FeatureMap
