"""The default back end: fused, vectorised and threaded kernels, compiled with llvmlite."""

from opgraph.backends.cpu.executable import Executable, generated_code

# Imported now, or a second call would import it, and a child forked meanwhile would wait forever.
from opgraph.backends.cpu.native import entry as entry
from opgraph.backends.cpu.native.runtime import get_num_threads, set_num_threads

prepare = Executable

__all__ = ["generated_code", "get_num_threads", "prepare", "set_num_threads"]
