"""Importing this takes away the functions that only Unix has."""

import mmap
import os
import time

_UNIX_ONLY = {
    os: "fork register_at_fork sched_getaffinity sched_setaffinity RTLD_LAZY",
    time: "CLOCK_MONOTONIC clock_gettime",
    mmap: "MADV_HUGEPAGE",
}

for module, names in _UNIX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)
