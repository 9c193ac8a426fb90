"""Lets a new value take the storage of the old one that it replaces.

Grouping has every Update copy its base, and puts an input's new value in storage of its own. Most
of those copies can go.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from opgraph.ir import Shape, dims
from opgraph.ir.spec import row_major
from opgraph.passes.analysis.patterns import squeezed
from opgraph.passes.fusion import indexing
from opgraph.passes.fusion.launches import Access, Launch, Storage, copy_terms
from opgraph.passes.fusion.union_find import leader


def remove_copies(launches: Sequence[Launch], writes: Mapping[Storage, Storage]) -> list[Launch]:
    """`writes` gives, for each written input, the storage that its new value is left in."""
    editor = _Editor(launches)
    needed_at_the_end = set(writes.values())
    for launch in launches:
        if (pair := _whole_copy(editor.updated(launch))) and pair[0] not in needed_at_the_end:
            editor.reuse_intermediate(launch, *pair)
    last_copies = []
    for target, new in writes.items():
        if not editor.write_in_place(target, new):
            index = indexing.packed(target.shape)
            sizes = squeezed(target.shape)
            last_copies.append(_copy(Access(new, index), Access(target, index), sizes))
    return sorted(map(editor.updated, editor.times), key=editor.times.__getitem__) + last_copies


def _copy(source: Access, target: Access, sizes: Shape) -> Launch:
    assert source.storage
    return Launch((), [source, target], {1}, sizes, copy_terms(source.storage.dtype))


def _whole_copy(launch: Launch) -> tuple[Storage, Storage] | None:
    """The source and target of a launch that copies every element in order, perhaps reshaping."""
    if [term.op for term in launch.terms] != ["Load", "Store"]:
        return None
    size = dims.product(launch.sizes)
    in_order = indexing.strided(launch.sizes, row_major(launch.sizes))
    read, write = launch.accesses
    assert read.storage and write.storage
    if not dims.product(read.storage.shape) == dims.product(write.storage.shape) == size:
        return None
    is_in_order = read.position() == write.position() == in_order
    return (read.storage, write.storage) if is_in_order else None


def _moved(access: Access, storage: Storage) -> Access:
    """The access to the same row-major positions in another storage."""
    assert access.storage
    if access.storage.shape == storage.shape:
        return access._replace(storage=storage)
    return Access(storage, (access.position(),), flat=True)


class _Editor:
    """Launches in running order, and those that touch each storage.

    A chain of updates renames one storage again and again, so accesses follow only when read.
    """

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.times: dict[Launch, float] = {}
        self.users: dict[Storage | None, set[Launch]] = defaultdict(set)
        self.last_use: dict[Storage | None, float] = defaultdict(lambda: -1)
        self.renamed: dict[Storage, Storage] = {}
        for time, launch in enumerate(launches):
            self._insert(launch, time)
        self.last_failure = max(
            [self.times[launch] for launch in launches if launch.may_fail], default=-1
        )

    def _insert(self, launch: Launch, time: float) -> None:
        self.times[launch] = time
        for access in launch.accesses:
            self.users[access.storage].add(launch)
            self.last_use[access.storage] = max(time, self.last_use[access.storage])

    def updated(self, launch: Launch) -> Launch:
        """The launch, with each access in the storage that has taken the place of its own."""
        for slot, access in enumerate(launch.accesses):
            if access.storage in self.renamed:
                launch.accesses[slot] = _moved(access, leader(self.renamed, access.storage))
        return launch

    def reuse_intermediate(self, copy: Launch, old: Storage, new: Storage) -> None:
        if old.argument is None and self._make_way(old, new, copy, last_failure=-1):
            self._rename(old, new, copy)

    def write_in_place(self, target: Storage, new: Storage) -> bool:
        users = map(self.updated, self.users[new])
        copies = [launch for launch in users if _whole_copy(launch) == (target, new)]
        copy = min(copies, key=self.times.__getitem__, default=None)
        if not self._make_way(target, new, copy, self.last_failure):
            return False
        self._rename(new, target, copy)
        return True

    def _make_way(
        self, old: Storage, new: Storage, copy: Launch | None, last_failure: float
    ) -> bool:
        """Whether `new` can share `old`'s memory: no later launch may read `old`, or fail.

        If only the launch that first writes `new` stands in the way, its store is delayed.
        """
        users = map(self.updated, self.users[new])
        writers = [x for x in users if x is not copy and x.slot_writing(new) is not None]
        if not writers:
            return True
        first = min(writers, key=self.times.__getitem__)
        time = self.times[first]
        if last_failure > time or self.last_use[old] > time:
            return False
        if not first.stores_point_by_point:
            return not first.reads(old)
        slot = first.slot_writing(new)
        assert slot is not None
        place = _moved(first.accesses[slot], old)
        if last_failure == time or any(read != place for read in first.reads(old)):
            self._store_later(first, slot)
        return True

    def _store_later(self, nest: Launch, slot: int) -> None:
        """Redirect one store to a temporary, which a new launch then copies to its place."""
        place = nest.accesses[slot]
        assert place.storage
        axes = sorted(indexing.axes_of(place.positions))
        shape = tuple([size if axis in axes else 1 for axis, size in enumerate(nest.sizes)])
        temporary = Storage(shape, place.storage.dtype, node=place.storage.node)
        nest.accesses[slot] = Access(temporary, indexing.identity(shape))
        copy = _copy(nest.accesses[slot], place, shape)
        self._insert(copy, self.times[nest] + 0.5)
        if not nest.reads(place.storage):
            self.users[place.storage].remove(nest)

    def _rename(self, old: Storage, new: Storage, copy: Launch | None) -> None:
        self.renamed[old] = new
        self.last_use[new] = max(self.last_use[new], self.last_use[old])
        fewer, more = sorted([self.users.pop(old, set()), self.users[new]], key=len)
        more |= fewer
        self.users[new] = more
        if copy:
            self.users[new].remove(copy)
            del self.times[copy]
