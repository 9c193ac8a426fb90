"""Builds a stand-in for CANN's libraries. It is no NPU, and says nothing about a real one."""

from __future__ import annotations

import ctypes as c
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from opgraph.backends.npu.errors import Unavailable
from opgraph.backends.npu.stand_in.calls import Executor, Received, receive

SOURCES = Path(__file__).parent
_MISUSE = 100000  # as in standin.h
_Handler = c.CFUNCTYPE(c.c_int, c.POINTER(Executor))


def _entry_points(name: str, ctypes: Sequence[str]) -> str:
    declared, added = [], []
    for index, ctype in enumerate(ctypes):
        is_descriptor = ctype.startswith("acl") and ctype != "aclDataType"
        plain = {"float": "real", "double": "real", "char*": "text"}.get(ctype, "integer")
        declared.append(f"{ctype.replace('aclDataType', 'int')} {'*' * is_descriptor}a{index}")
        added.append(f"add_{ctype if is_descriptor else plain}(call, a{index});")
    return (
        f"int {name}GetWorkspaceSize({', '.join(declared)}, uint64_t *size, aclOpExecutor **out)"
        f' {{ aclOpExecutor *call = begin("{name}", NULL); {" ".join(added)}'
        f" return finish(call, size, out); }}\nPHASE_TWO({name})\n"
    )


class StandIn:
    """`signatures` gives the C types of each API that gets an entry point."""

    def __init__(self, folder: Path, signatures: Mapping[str, Sequence[str]]) -> None:
        self.folder = folder
        source = folder / "recorded.c"
        entries = (_entry_points(name, ctypes) for name, ctypes in signatures.items())
        source.write_text('#include "standin.h"\n' + "".join(entries), "utf-8")
        runtime = self.compile(SOURCES / "runtime.c")
        self.compile(source, self.compile(SOURCES / "descriptors.c", runtime), runtime)
        self.runtime = c.CDLL(str(runtime))

    def compile(self, source: Path, *needed: Path) -> Path:
        built = self.folder / f"{source.stem}.so"
        flags = ["-shared", "-fPIC", "-pthread", "-Werror=implicit-function-declaration"]
        command = ["cc", *flags, f"-I{SOURCES}", source, *needed, "-lm", "-o", built]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise Unavailable(f"cc could not build the stand-in for CANN: {done.stderr.strip()}")
        return built

    def install(self, root: Path, files: Mapping[str, str]) -> None:
        """Lay `root` out as CANN's folder. `files` gives the compiled source of each library."""
        (root / "lib64").mkdir(parents=True)
        for name, part in files.items():
            (root / "lib64" / f"{name}.so").symlink_to(self.folder / f"{part}.so")

    @contextmanager
    def computing(self, kernel: Callable[[Received], None]) -> Iterator[None]:
        """`kernel` gets each call when the stream is synchronised, which fails if it raises."""

        def handle(pointer: c._Pointer[c.Structure]) -> int:
            try:
                kernel(receive(pointer.contents))
            except BaseException as error:  # it cannot pass through C
                return int(self.runtime.refuse(_MISUSE, (str(error) or repr(error)).encode()))
            return 0

        slot, handler = c.c_void_p.in_dll(self.runtime, "standin_handler"), _Handler(handle)
        outer, slot.value = slot.value, c.cast(handler, c.c_void_p).value
        try:
            yield
        finally:
            slot.value = outer
