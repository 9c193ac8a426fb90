"""Lets a new value take the buffer of the old one that it replaces.

The scheduler has every Update copy its base, and puts what is written to an input in a buffer of
its own. Most of those copies can go.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from opgraph.backends.cpu import indexing
from opgraph.backends.cpu.program import copying
from opgraph.backends.cpu.steps import Access, Buffer, Nest, Step
from opgraph.ir import Shape, dims
from opgraph.ir.spec import row_major


def remove_copies(steps: list[Step], writes: Mapping[Buffer, Buffer]) -> list[Step]:
    """`writes` gives, for each written input, the buffer in which `steps` leave its new value."""
    editor = _Editor(steps)
    needed_at_the_end = set(writes.values())
    for step in steps:
        if (pair := _whole_copy(step)) and pair[0] not in needed_at_the_end:
            editor.reuse_intermediate(step, *pair)
    last_copies = []
    for target, new in writes.items():
        if not editor.write_in_place(target, new):
            index = indexing.packed(target.shape)
            sizes = indexing.long_sizes(target.shape)
            last_copies.append(_copy(Access(new, index), Access(target, index), sizes, None))
    return sorted(editor.times, key=editor.times.__getitem__) + last_copies


def _copy(source: Access, target: Access, sizes: Shape, group: int | None) -> Step:
    assert source.buffer
    return Nest([source, target], {1}, group, copying(source.buffer.dtype), sizes)


def _whole_copy(step: Step) -> tuple[Buffer, Buffer] | None:
    """The source and target of a step that copies every element in order, perhaps reshaping."""
    if not isinstance(step, Nest) or [term.op for term in step.program.terms] != ["Load", "Store"]:
        return None
    size, in_order = dims.product(step.sizes), indexing.strided(step.sizes, row_major(step.sizes))
    read, write = step.accesses
    assert read.buffer and write.buffer
    if not dims.product(read.buffer.shape) == dims.product(write.buffer.shape) == size:
        return None
    return (read.buffer, write.buffer) if read.position() == write.position() == in_order else None


def _moved(access: Access, buffer: Buffer) -> Access:
    """The same elements, in row-major order, of another buffer."""
    assert access.buffer
    if access.buffer.shape == buffer.shape:
        return access._replace(buffer=buffer)
    return Access(buffer, (access.position(),), flat=True)


class _Editor:
    def __init__(self, steps: list[Step]) -> None:
        self.times: dict[Step, float] = {}
        self.users: dict[Buffer | None, set[Step]] = defaultdict(set)
        for time, step in enumerate(steps):
            self._insert(step, time)
        self.last_failure = max([self.times[step] for step in steps if step.may_fail], default=-1)

    def _insert(self, step: Step, time: float) -> None:
        self.times[step] = time
        for access in step.accesses:
            self.users[access.buffer].add(step)

    def reuse_intermediate(self, copy: Step, old: Buffer, new: Buffer) -> None:
        if old.argument is None and self._make_way(old, new, copy, last_failure=-1):
            self._rename(old, new, copy)

    def write_in_place(self, target: Buffer, new: Buffer) -> bool:
        users = self.users[new]
        if any(not isinstance(x, Nest) and x.slot_writing(new) is not None for x in users):
            return False  # an input need not be dense
        copy = next((step for step in users if _whole_copy(step) == (target, new)), None)
        if not self._make_way(target, new, copy, self.last_failure):
            return False
        self._rename(new, target, copy)
        return True

    def _make_way(self, old: Buffer, new: Buffer, copy: Step | None, last_failure: float) -> bool:
        """See to it that nothing needs `old`, and nothing fails, once `new` differs from it."""
        writers = [x for x in self.users[new] if x is not copy and x.slot_writing(new) is not None]
        if not writers:
            return True
        first = min(writers, key=self.times.__getitem__)
        time = self.times[first]
        if last_failure > time or any(self.times[x] > time for x in self.users[old]):
            return False
        slot = first.slot_writing(new)
        assert isinstance(first, Nest) and slot is not None
        place = _moved(first.accesses[slot], old)
        if last_failure == time or any(read != place for read in first.reads(old)):
            self._store_later(first, slot)
        return True

    def _store_later(self, nest: Nest, slot: int) -> None:
        """Send one store by way of a buffer of its own."""
        place = nest.accesses[slot]
        assert place.buffer
        axes = sorted(indexing.axes_of(place.positions))
        shape = tuple([size if axis in axes else 1 for axis, size in enumerate(nest.sizes)])
        nest.accesses[slot] = Access(Buffer(shape, place.buffer.dtype), indexing.identity(shape))
        copy = _copy(nest.accesses[slot], place, shape, nest.group)
        self._insert(copy, self.times[nest] + 0.5)
        if not nest.reads(place.buffer):
            self.users[place.buffer].remove(nest)

    def _rename(self, old: Buffer, new: Buffer, copy: Step | None) -> None:
        for step in self.users[old]:
            step.accesses = [_moved(x, new) if x.buffer is old else x for x in step.accesses]
        self.users[new] |= self.users.pop(old)
        if copy:
            self.users[new].remove(copy)
            del self.times[copy]
