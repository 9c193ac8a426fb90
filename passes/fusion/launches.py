"""The launches of a scheduled graph, and the storage between them. Sizes may still be named."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from opgraph.ir import Dim, DType, Node, Shape, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.cached import cached_property
from opgraph.passes.fusion.indexing import Index, Position, axes_of, flattened
from opgraph.passes.fusion.roots import Accumulation, Root, Source

DIFFERENCES = "squared differences"


@dataclass(eq=False)
class Storage:
    """An input with its caller's strides, or a dense result or intermediate."""

    shape: Shape
    dtype: DType
    argument: int | None = None  # its place among the inputs, then the results
    node: Node | None = None  # the graph's node that computes an intermediate

    @property
    def nbytes(self) -> int:
        return int(dims.product(self.shape)) * self.dtype.itemsize


class Access(NamedTuple):
    """The elements of a storage that a launch reads or writes."""

    storage: Storage | None  # None for an Iota
    positions: Index
    flat: bool = False  # the index is one row-major position

    @staticmethod
    def of(source: Source, homes: Mapping[Root, Storage]) -> Access:
        """The read of a root that is stored."""
        return Access(homes[source.root], source.positions, source.flat)

    def position(self) -> Position:
        """The index as one row-major position."""
        assert self.storage
        return self.positions[0] if self.flat else flattened(self.positions, self.storage.shape)


class Term(NamedTuple):
    """One step at each point of a nest: a pointwise core op on earlier terms, or one of these.

    op            detail
    Load, Store   the slot, which is a position among the nest's accesses
    Take          the slot; the operands are index, stride, bound and where to report a fault
    Index         the slot, whose address is the value: an Iota walks one that starts at 0
    Scalar        the position of its bits among the nest's scalars
    Literal       its bytes
    Reduce, Scan  how it combines
    Contract      DIFFERENCES to sum its operands' squared differences, or none for their products
    Library       a node such as an Argsort, taken whole; alone between its Loads and a Store
    Attend        its node; it stands alone between its Loads and a Store
    Scatter       how it combines, and whether it skips; see `scatter_launches`
    Check         whether negative indices pass; the operands are index and where to report a fault
    """

    op: str
    dtype: DType
    operands: tuple[int, ...] = ()
    detail: Any = None


class Terms(dict[Term, int]):
    """Numbers terms in order, and equal terms alike."""

    def add(self, term: Term) -> int:
        return self.setdefault(term, len(self))


def copy_terms(dtype: DType) -> tuple[Term, ...]:
    """A copy from slot 0 to slot 1."""
    return Term("Load", dtype, (), 0), Term("Store", dtype, (0,), 1)


def whole_step_terms(op: str, node: Node) -> tuple[Term, ...]:
    """A Library or Attend, with a slot for each of the node's operands and then for its result."""
    count, dtype = len(node.operands), node.result.dtype
    loads = [Term("Load", x.dtype, (), slot) for slot, x in enumerate(node.operands)]
    return *loads, Term(op, dtype, tuple(range(count)), node), Term("Store", dtype, (count,), count)


class TakenStride(NamedTuple):
    """A scalar: a slot's stride along the axis that a Take picks from, numbered after the loops."""

    slot: int


@dataclass(eq=False)
class Launch:
    """A loop nest that computes its terms at each point."""

    nodes: tuple[Node, ...]  # the graph's nodes that it does work of; none for a plain copy
    accesses: list[Access]
    written: set[int]  # slots
    sizes: Shape  # of its loops
    terms: tuple[Term, ...]
    scalars: tuple[Dim | TakenStride, ...] = ()
    accumulation: Accumulation | None = None
    is_checked: bool = False  # earlier launches have checked its indices

    def reads(self, storage: Storage) -> list[Access]:
        numbered = enumerate(self.accesses)
        return [x for slot, x in numbered if x.storage is storage and slot not in self.written]

    def slot_writing(self, storage: Storage) -> int | None:
        return next((slot for slot in self.written if self.accesses[slot].storage is storage), None)

    @property
    def may_fail(self) -> bool:
        return not self.is_checked and any(term.op in ("Take", "Check") for term in self.terms)

    @property
    def scatters(self) -> bool:
        return any(term.op == "Scatter" for term in self.terms)

    @property
    def stores_point_by_point(self) -> bool:
        """Whether each point of its loops stores one element, after reading all that it needs.

        Only then can a store replace what it reads, or be sent to a temporary.
        """
        return not any(term.op in ("Scatter", "Library", "Attend") for term in self.terms)

    @property
    def contraction(self) -> Node | None:
        """The Contract that it computes. It may have the loops of one and only read the result."""
        computes = self.accumulation and any(term.op == "Contract" for term in self.terms)
        return self.accumulation.contraction if self.accumulation and computes else None

    @property
    def bytes_moved(self) -> int:
        """Read plus written, counting no storage more than once each way. Sizes must be numbers."""
        moved: Counter[tuple[Storage, bool]] = Counter()
        for slot, (storage, positions, _) in enumerate(self.accesses):
            if storage and storage is not FAULT:
                axes = axes_of(positions)
                is_taken = len(self.sizes) in axes
                walked = self.sizes if is_taken else [self.sizes[axis] for axis in axes]
                size = int(dims.product(walked)) * storage.dtype.itemsize
                moved[storage, slot in self.written] += size
        return sum([min(size, storage.nbytes) for (storage, _), size in moved.items()])


@dataclass
class Schedule:
    inputs: list[Storage]
    launches: list[Launch]
    named_sizes: set[Dim]  # it holds only while all of these are positive

    @cached_property
    def flattened_inputs(self) -> list[Storage]:
        """The inputs that some launch reaches by row-major position."""
        return [storage for storage in self.inputs if storage in self.flattened]

    @cached_property
    def flattened(self) -> set[Storage | None]:
        """The storages that some launch reaches by row-major position."""
        return {x.storage for launch in self.launches for x in launch.accesses if x.flat}

    @cached_property
    def written(self) -> set[Storage | None]:
        return {x.accesses[slot].storage for x in self.launches for slot in x.written}


# Where a Take leaves an index that is out of range, and the bound.
FAULT = Storage((2,), dt.int64)
