"""The order in memory of each intermediate's axes. It changes no bit.

It is row-major, unless the graph has a convolution. That leaves its channels side by side, which
suits a depthwise convolution, pooling and the rows of a product. What is computed from such an
image stays so, to spare transposing it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from opgraph.backends.cpu.planning.nests import SizesOf
from opgraph.backends.cpu.planning.winograd import winograd_sizes
from opgraph.ir import Shape
from opgraph.passes.fusion.indexing import axes_of, revisits
from opgraph.passes.fusion.launches import Access, Launch, Schedule, Storage

_LEAST_CHANNELS = 8  # fewer would leave most of a vector empty
_CROWDED_CHANNELS = 128  # from here on, a window's pixels would fall in a few cache sets

StridesOf = Callable[[Access, Shape], Sequence[int]]  # in loops of these sizes


class AxisOrders:
    def __init__(self, schedule: Schedule, sizes_of: SizesOf) -> None:
        self.schedule, self.sizes_of = schedule, sizes_of
        self.innermost: dict[Storage, int] = {}

    def of(self, storage: Storage) -> list[int]:
        """Its axes from the outermost in. The answer is final."""
        innermost = self.innermost.setdefault(storage, len(storage.shape) - 1)
        return sorted(range(len(storage.shape)), key=lambda axis: axis == innermost)

    def settle(self, strides_of: StridesOf) -> None:
        """Readers with a need choose first, and then each writer."""
        launches = self.schedule.launches
        if not any(map(_convolves, launches)):
            return
        for launch in sorted(launches, key=_convolves, reverse=True):
            self._serve(launch)
        for launch in launches:
            if (loop := self._preferred(launch, strides_of)) is not None:
                for slot in launch.written:
                    self._choose(launch.accesses[slot], loop)

    def _serve(self, reader: Launch) -> None:
        sizes, last = self.sizes_of(reader.sizes), len(reader.sizes) - 1
        if _convolves(reader):
            channels = _channels(reader)
            for image in _images(reader):
                if winograd_sizes(reader, self.sizes_of):
                    self._choose(image, channels + 1)
                elif channels in axes_of(image.positions):  # it is depthwise, or grouped
                    self._choose(image, channels if sizes[channels] >= _LEAST_CHANNELS else last)
                elif revisits(image.positions, sizes) and sizes[channels + 1] >= _CROWDED_CHANNELS:
                    self._choose(image, last)
        elif reader.accumulation and reader.accumulation.reduced[1:] and not reader.contraction:
            for access in _reads(reader):  # sums over several axes need vectors along the last
                reduced = reader.accumulation.reduced
                # But a sum over each whole image is along one axis, whatever lies innermost.
                is_pooled = axes_of(access.positions[-2:]) == set(reduced)
                if last in reduced and not (is_pooled or revisits(access.positions, sizes)):
                    self._choose(access, last)

    def _preferred(self, writer: Launch, strides_of: StridesOf) -> int | None:
        """The loop along which its largest operand is dense, or a convolution's channels."""
        if writer.contraction and not _convolves(writer):
            return None
        sizes = self.sizes_of(writer.sizes)
        reads = _images(writer) if writer.contraction else _reads(writer)
        walks = [
            [
                (abs(stride), -loop)
                for loop, stride in enumerate(strides_of(x, writer.sizes))
                if stride
            ]
            for x in reads
        ]
        largest = max(walks, key=lambda x: math.prod([sizes[-loop] for _, loop in x]), default=None)
        if not largest:
            return None
        loop = -min(largest)[1]
        if not writer.contraction:
            return loop
        has_windows = any(revisits(x.positions, sizes) for x in reads)
        fills_vectors = sizes[_channels(writer)] >= _LEAST_CHANNELS
        is_by_channels = fills_vectors and (has_windows or loop not in _pixels(writer))
        return _channels(writer) if is_by_channels else None

    def _choose(self, access: Access, loop: int) -> None:
        """Put innermost the axis that this loop walks, if the storage is still free to choose."""
        storage = access.storage
        if storage and storage.argument is None and storage not in self.schedule.flattened:
            for axis, position in enumerate(access.positions):
                if loop in dict(position.steps):
                    self.innermost.setdefault(storage, axis)


def _reads(launch: Launch) -> list[Access]:
    return [x for slot, x in enumerate(launch.accesses) if x.storage and slot not in launch.written]


def _convolves(launch: Launch) -> bool:
    """Whether it has loops over channels, then over a depth, and then over an image's pixels."""
    if not (launch.contraction and launch.accumulation and launch.accumulation.reduced):
        return False
    attrs = launch.contraction.attrs
    is_image = attrs["depth"] - 1 == attrs["columns"] != 1 and bool(_pixels(launch))
    return is_image and 0 not in launch.accumulation.reduced


def _channels(launch: Launch) -> int:
    assert launch.accumulation
    return launch.accumulation.reduced[0] - 1


def _pixels(launch: Launch) -> range:
    assert launch.accumulation
    return range(launch.accumulation.reduced[-1] + 1, len(launch.sizes))


def _images(launch: Launch) -> list[Access]:
    """The reads that move along both the depth and the pixels."""
    along = {_channels(launch) + 1, _pixels(launch)[-1]}
    return [x for x in _reads(launch) if along <= axes_of(x.positions)]
