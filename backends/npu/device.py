"""The one device and stream of this process, and the memory that all plans share."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from contextlib import ExitStack, suppress
from ctypes import byref, c_uint32, c_void_p

from opgraph.backends.npu import abi
from opgraph.backends.npu.errors import DeviceError, Unavailable
from opgraph.backends.npu.library import Library

DEVICE_ID = 0  # among those that ASCEND_RT_VISIBLE_DEVICES lists

_opened: Device | None = None
_opening = threading.RLock()


def open_device() -> Device:
    global _opened
    with _opening:
        if _opened is None:
            _opened = Device(Library())
        return _opened


@atexit.register
def close_device() -> None:
    """Free everything. A plan that runs afterwards opens the device again."""
    global _opened
    with _opening:
        device, _opened = _opened, None
        if device and device.process == os.getpid():
            device.close()


class Block:
    """Device memory that grows to the largest size asked for, and forgets its contents then."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.address = 0
        self.size = 0

    def reserve(self, size: int) -> int:
        if size > self.size:
            if self.size:
                self.device.synchronize()  # aclrtFree does not wait for the kernels that use it
                self.free()
            address = c_void_p()
            self.device.library.call("aclrtMalloc", byref(address), size, abi.HUGE_PAGES_FIRST)
            self.address, self.size = address.value or 0, size
        return self.address

    def free(self) -> None:
        address, self.address, self.size = self.address, 0, 0
        if address:
            self.device.library.call("aclrtFree", address)


class Memory:
    """Runs take turns and keep nothing, so plans share this. It is freed with the last of them."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.tensors = Block(device)
        self.workspace = Block(device)
        weakref.finalize(self, device.discard, self.tensors, self.workspace).atexit = False


class Device:
    """`with device:` takes the stream's turn, and lends the thread opgraph's context meanwhile."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.process = os.getpid()
        self.is_open = False
        self._turn = threading.RLock()  # a finalizer may run in the middle of a turn
        self._borrowed: list[int | None] = []
        self._memory: weakref.ref[Memory] | None = None
        self.context: int | None = None
        with ExitStack() as undo:
            self._initialize(undo)
            theirs = self._current_context()
            try:
                self._start(undo)
            finally:
                self._restore(theirs)
            self._teardown = undo.pop_all()
        self.is_open = True

    def _initialize(self, undo: ExitStack) -> None:
        library = self.library
        status = library.aclInit(None)
        if status == abi.ALREADY_INITIALIZED:
            library.message()
        elif status:
            library.fail("aclInit", status)
        else:
            undo.callback(self._finalize)
        count = c_uint32()
        if (status := library.aclrtGetDeviceCount(byref(count))) or not count.value:
            found = f"failed with status {status}" if status else "counts none"
            raise Unavailable(
                f"npu found CANN in {library.folder}, but no device: aclrtGetDeviceCount {found}."
                f" Check the driver and ASCEND_RT_VISIBLE_DEVICES. {library.message()}".rstrip()
            )

    def _start(self, undo: ExitStack) -> None:
        library = self.library
        library.call("aclrtSetDevice", DEVICE_ID)
        undo.callback(library.aclrtResetDevice, DEVICE_ID)
        context, stream = c_void_p(), c_void_p()
        library.call("aclrtGetCurrentContext", byref(context))
        library.call("aclrtCreateStream", byref(stream))
        undo.callback(library.aclrtDestroyStream, stream)
        self.context, self.stream = context.value, stream.value

    def _finalize(self) -> None:
        if "torch_npu" not in sys.modules:  # aclFinalize ends CANN for the whole process
            self.library.aclFinalize()

    @property
    def chip(self) -> str:
        with self:
            return str((self.library.aclrtGetSocName() or b"an unnamed chip").decode())

    def memory(self) -> Memory:
        with self:
            memory = (self._memory and self._memory()) or Memory(self)
            self._memory = weakref.ref(memory)
            return memory

    def synchronize(self) -> None:
        if status := self.library.aclrtSynchronizeStream(self.stream):
            self.library.fail("aclrtSynchronizeStream", status)

    def discard(self, *blocks: Block) -> None:
        """Free memory where there is nobody to report a failure to."""
        for block in blocks:
            if block.size and self.process == os.getpid():
                with suppress(DeviceError, Unavailable), self:
                    block.free()

    def close(self) -> None:
        with self._turn:
            if memory := self._memory and self._memory():
                self.discard(memory.tensors, memory.workspace)
            self.is_open = False
            theirs = self._current_context()
            self.library.aclrtSetCurrentContext(self.context)
            self._teardown.close()
            self._restore(theirs)

    def __enter__(self) -> None:
        if self.process != os.getpid():
            raise Unavailable("npu was opened before this process forked; start it with spawn")
        self._turn.acquire()
        try:
            if not self.is_open:
                raise Unavailable("npu was closed, as the process is exiting")
            theirs = self._current_context()
            if theirs != self.context:
                self.library.call("aclrtSetCurrentContext", self.context)
            self._borrowed.append(theirs)
        except BaseException:
            self._turn.release()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self._restore(self._borrowed.pop())
        finally:
            self._turn.release()

    def _current_context(self) -> int | None:
        context = c_void_p()
        if self.library.aclrtGetCurrentContext(byref(context)):  # this thread has none yet
            self.library.message()
        return context.value

    def _restore(self, theirs: int | None) -> None:
        """Give the thread its context back: torch_npu may be working on another device."""
        if theirs and theirs != self.context:
            self.library.call("aclrtSetCurrentContext", theirs)
