"""The stand-in for CANN, with some kernels in C, several layouts and the controls for tests."""

import ctypes as c
from contextlib import contextmanager
from pathlib import Path

from opgraph.backends.npu import stand_in

KINDS = ("memory", "stream", "executor", "tensor", "scalar", "int array", "tensor list")
KINDS += ("bool array", "float array", "scalar list", "shape")
# What each layout's files are built from. "recorded" has an entry point for every API.
_OLD = {"libascendcl": "runtime", "libnnopbase": "descriptors"}
_NEW = {"libacl_rt": "runtime", "libnnopbase": "descriptors"}
LAYOUTS = {
    "8.x": _OLD | {"libopapi": "operators"},
    "9.x": _NEW | {"libopapi_math": "operators", "libopapi_nn": "recorded"},
    "recording 8.x": _OLD | {"libaclnn_math": "recorded"},
    "recording": _OLD | {"libopapi_nn": "recorded"},
}


class StandIn(stand_in.StandIn):
    def __init__(self, folder, signatures):
        super().__init__(Path(folder), signatures)
        needed = self.folder / "descriptors.so", self.folder / "runtime.so"
        self.compile(Path(__file__).with_name("operators.c"), *needed)
        for layout, files in LAYOUTS.items():
            self.install(self.root(layout), files)
        self.descriptors = c.CDLL(str(needed[0]))

    def root(self, layout):
        return self.folder / layout.replace(" ", "_")

    def control(self, name):
        return c.c_int64.in_dll(self.runtime, f"standin_{name}")

    def take(self, name):
        """The lines of `faults`, `trace` or `failed` since they were last taken."""
        first = c.c_char.in_dll(self.runtime, f"standin_{name}")
        text = c.string_at(c.addressof(first)).decode()
        first.value = b"\0"
        return text.splitlines()

    def launched(self):
        """The APIs whose phase 2 has been called since the trace was last taken."""
        calls = (name for name in self.take("trace") if name.startswith(("aclnn", "aclStft")))
        return [name for name in calls if not name.endswith("GetWorkspaceSize")]

    def live(self):
        counts = {kind: self.runtime.standin_live(index) for index, kind in enumerate(KINDS)}
        counts["device"] = self.runtime.standin_device_users(0)
        counts["initialized"] = self.control("initialized").value
        return {kind: count for kind, count in counts.items() if count}

    @contextmanager
    def handling(self, kernel):
        """As `computing`, but what `kernel` raises comes out of the block as it is."""
        errors = []

        def guarded(received):
            try:
                kernel(received)
            except BaseException as error:
                errors.append(error)

        try:
            with self.computing(guarded):
                yield
        finally:
            if errors:
                raise errors[0]
