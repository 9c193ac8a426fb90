"""What a kernel computes at each point of its loops, free of sizes, strides and scalar values."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import cache

from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.ir.cached import cached_property
from opgraph.passes.fusion.indexing import axes_of
from opgraph.passes.fusion.launches import DIFFERENCES, Launch, Term, Terms, copy_terms

ACCESSES = frozenset({"Load", "Store", "Take", "Index"})
ACCUMULATIONS = frozenset({"Reduce", "Scan"})
_SLOW = {"RealDiv": 8, "Sqrt": 8, "IntDiv": 24, "Mod": 24, "Take": 32, "Libm": 400}
_WIDER = {dt.float32: dt.float64, dt.complex64: dt.complex128}
_WORTH_KEEPING = 12
# The detail of a Cast that is there only to make a sum more accurate.
FOR_SUM = "for a sum"
# A Reduce that is wider than its operand first sums this many terms a lane in the operand's type.
BATCH = 32
X, Y, SUMS, ROWS, DEPTHS, *AHEAD = range(9)  # the slots of `multiplying`


class KernelBody:
    """Terms in running order. The slots in `along` move with the reduced or scanned axes.

    A row is the elements that accumulate together, and a pass is one walk along it.
    """

    def __init__(self, terms: Sequence[Term], along: Iterable[int] = ()) -> None:
        self.terms = tuple(terms)
        accesses = {term.detail: term for term in self.terms if term.op in ACCESSES}
        self.slots = tuple(accesses)
        self.accesses = tuple(accesses.values())
        self.along = frozenset(along).intersection(self.slots)
        self.stores = self.find({"Store"})
        self.accumulations = self.find(ACCUMULATIONS)
        self._hash = hash((self.terms, self.along))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, KernelBody) and (self.terms, self.along) == (
            other.terms,
            other.along,
        )

    def find(self, ops: Container[str]) -> list[int]:
        return [number for number, term in enumerate(self.terms) if term.op in ops]

    @cached_property
    def itemsizes(self) -> tuple[int, ...]:
        """For each slot, the stride at which its elements lie side by side."""
        return tuple([1 if term.op == "Index" else term.dtype.itemsize for term in self.accesses])

    @cached_property
    def arithmetic(self) -> int:
        """A rough count of the instructions for one vector."""
        return _cost([term for n, term in enumerate(self.terms) if n not in self.rare])

    @cached_property
    def arithmetic_per_row(self) -> int:
        """The part of `arithmetic` that is done once for each row."""
        others = self.moving_along | self.rare | set(self.accumulations)
        return _cost([term for n, term in enumerate(self.terms) if n not in others])

    def gathers_saved(self, slots: Container[int]) -> int:
        """The part of `arithmetic` that goes if only these slots move along the vectors.

        A Take whose index is the same in every lane is a plain load.
        """
        takes = [self.terms[number] for number in self.find({"Take"})]
        moving = self.moving(slots, ACCUMULATIONS) if takes else ()
        return _cost([take for take in takes if take.operands[0] not in moving])

    @cached_property
    def rare(self) -> frozenset[int]:
        """The terms that are needed only where a SelectRare picks its rare operand."""
        usual: set[int] = set()
        rare: set[int] = set()
        for number, term in reversed(list(enumerate(self.terms))):
            is_arithmetic = term.operands and term.op not in ACCESSES | ACCUMULATIONS
            if is_arithmetic and number not in usual:
                rare.add(number)
            else:
                usual.update(term.operands[::2] if term.op == "SelectRare" else term.operands)
        return frozenset(rare)

    @cached_property
    def traffic(self) -> int:
        """The bytes moved for one element."""
        slots = zip(self.slots, self.itemsizes, strict=True)
        return sum([size for slot, size in slots if slot in self.along or not self.along])

    @cached_property
    def widest(self) -> int:
        """The largest itemsize among the terms."""
        return max(term.dtype.itemsize for term in self.terms)

    @cached_property
    def is_copy(self) -> bool:
        return [term.op for term in self.terms] == ["Load", "Store"]

    @cached_property
    def scans(self) -> bool:
        return bool(self.find({"Scan"}))

    @cached_property
    def batched(self) -> list[int]:
        """The Reduces that add up `BATCH` terms in float32 before each step in float64."""
        reduces = [(number, self.terms[number]) for number in self.accumulations]
        return [n for n, term in reduces if term.dtype is not self.terms[term.operands[0]].dtype]

    @cached_property
    def is_ordered(self) -> bool:
        """Whether the result depends on the order of accumulation, as a sum of floats does."""
        return any(is_ordered(self.terms[number]) for number in self.accumulations)

    @cached_property
    def may_stop_early(self) -> bool:
        """Whether it is a lone `any` or `all` with no index to check, so a row can end early."""
        if len(self.accumulations) != 1 or self.passes != [self.accumulations]:
            return False
        reduce = self.terms[self.accumulations[0]]
        fed = self.terms[reduce.operands[0]]
        of_bools = fed.op == "Cast" and self.terms[fed.operands[0]].dtype is dt.bool_
        is_extreme = reduce.detail in ("max", "min") and reduce.dtype is dt.uint8
        return of_bools and is_extreme and not self.find({"Take"})

    def needed(self, targets: Iterable[int], known: Container[int] = ()) -> list[int]:
        """`targets` and their dependencies in order, not looking past `known` terms or Reduces."""
        found: set[int] = set()
        pending = list(targets)
        while pending:
            number = pending.pop()
            if number not in found:
                found.add(number)
                if number not in known and self.terms[number].op != "Reduce":
                    pending.extend(self.terms[number].operands)
        return sorted(found)

    def moving(self, slots: Container[int], accumulations: Container[str]) -> frozenset[int]:
        """The terms that depend on one of these slots, or on one of these kinds of accumulation."""
        found: set[int] = set()
        for number, term in enumerate(self.terms):
            if term.op in ACCUMULATIONS:
                moves = term.op in accumulations
            else:
                moves = term.op in ACCESSES and term.detail in slots
                moves = moves or not found.isdisjoint(term.operands)
            if moves:
                found.add(number)
        return frozenset(found)

    @cached_property
    def moving_along(self) -> frozenset[int]:
        return self.moving(self.along, {"Scan"})

    @cached_property
    def final_stores(self) -> list[int]:
        """The stores that happen once for each row, after its passes."""
        return [number for number in self.stores if number not in self.moving_along]

    @cached_property
    def passes(self) -> list[list[int]]:
        """For each walk along the reduced axes, the Reduces and Stores that it serves.

        Stores wait for the last walk, since they may overwrite what the others read.
        """
        waits: list[int] = []
        passes: dict[int, list[int]] = {}
        for number, term in enumerate(self.terms):
            wait = max([waits[operand] for operand in term.operands], default=0)
            waits.append(wait + (term.op == "Reduce"))
            if term.op == "Reduce":
                passes.setdefault(wait, []).append(number)
        if stores := [number for number in self.stores if number in self.moving_along]:
            last = max(*passes, *[waits[number] for number in stores], 0)
            passes.setdefault(last, []).extend(stores)
        return [passes[wait] for wait in sorted(passes)]

    @cached_property
    def longest_pass(self) -> list[int]:
        """The pass with most arithmetic, or the later of two that are equal."""

        def length(targets: list[int]) -> int:
            kept = self.worth_keeping if targets is self.passes[-1] else ()
            return len(self.moving_along.intersection(self.needed(self.operands_of(targets), kept)))

        return max(reversed(self.passes), key=length)

    @cached_property
    def worth_keeping(self) -> list[int]:
        """Costly terms that several passes need, which are cheaper to buffer than to recompute."""
        kept: list[int] = []
        computed: set[int] = set()
        for targets in self.passes:
            roots = self.operands_of(targets)
            needed = set(roots)
            for number in reversed(self.needed(roots, kept)):
                if number not in needed or number in kept or number not in self.moving_along:
                    continue
                if number in computed and self._is_costly(number, kept):
                    kept.append(number)
                else:
                    computed.add(number)
                    needed.update(self.terms[number].operands)
        return kept

    def _is_costly(self, number: int, kept: Sequence[int]) -> bool:
        parts = self.moving_along.intersection(self.needed([number], kept)).difference(kept)
        cost = _cost([self.terms[part] for part in parts])
        return cost >= _WORTH_KEEPING and self.terms[number].dtype.kind != "b"

    def operands_of(self, numbers: Iterable[int]) -> list[int]:
        return [operand for number in numbers for operand in self.terms[number].operands]


def body_of(launch: Launch) -> KernelBody:
    """A launch's terms, with the accumulators that this back end gives them."""
    reduced = launch.accumulation.reduced if launch.accumulation else ()
    accesses = enumerate(launch.accesses)
    along = [slot for slot, x in accesses if axes_of(x.positions).intersection(reduced)]
    return KernelBody(
        with_accumulators(launch.terms) if launch.accumulation else launch.terms, along
    )


def with_accumulators(terms: Sequence[Term]) -> list[Term]:
    """Casts each accumulation to the type that it runs in, and back. A Contract becomes a sum."""
    written = Terms()
    numbers: list[int] = []
    for op, dtype, old_operands, detail in terms:
        operands = tuple([numbers[operand] for operand in old_operands])
        if op == "Contract":
            if detail == DIFFERENCES:
                operands = (written.add(Term("Sub", dtype, operands)),) * 2
            op, operands, detail = "Reduce", (written.add(Term("Mul", dtype, operands)),), "sum"
        wide = _accumulator_type(dtype, detail) if op in ACCUMULATIONS else dtype
        if wide is not dtype:
            is_float32_sum = (op, detail, dtype) == ("Reduce", "sum", dt.float32)
            widened = written.add(Term("Cast", wide, operands, FOR_SUM if is_float32_sum else None))
            op, operands, detail = "Cast", (written.add(Term(op, wide, (widened,), detail)),), None
        numbers.append(written.add(Term(op, dtype, operands, detail)))
    return list(written)


def _accumulator_type(dtype: DType, combine: str) -> DType:
    """Sums and products of floats run in double precision, and bools accumulate as bytes."""
    if dtype is dt.bool_:
        return dt.uint8
    return _WIDER.get(dtype, dtype) if combine in ("sum", "prod") else dtype


def is_ordered(term: Term) -> bool:
    return term.detail in ("sum", "prod") and term.dtype.kind in "fc"


def _cost(terms: Iterable[Term]) -> int:
    return sum(_SLOW.get(term.op, 1) for term in terms if term.operands)


def pruned(terms: Sequence[Term], stores: Sequence[int], along: Iterable[int] = ()) -> KernelBody:
    """A body of these stores and the terms that they need."""
    live = set(stores)
    for number in reversed(range(len(terms))):
        if number in live:
            live.update(terms[number].operands)
    renumbered = {old: new for new, old in enumerate(sorted(live))}
    kept = [
        terms[old]._replace(operands=tuple([renumbered[n] for n in terms[old].operands]))
        for old in renumbered
    ]
    return KernelBody(kept, along)


@cache
def copying(dtype: DType) -> KernelBody:
    """A body that copies slot 0 to slot 1."""
    return KernelBody(copy_terms(dtype))


@cache
def multiplying(dtype: DType, detail: str | DType | None = None) -> KernelBody:
    """The body of the kernel that multiplies, which `codegen.product` describes.

    `detail` is a Contract's, or the dtype of factors that come in pairs.
    """
    held = dt.int32 if isinstance(detail, DType) else dtype
    factors = [Term("Load", held, (), slot) for slot in (X, Y)]
    product = [Term("Contract", dtype, (0, 1), detail), Term("Store", dtype, (2,), SUMS)]
    tables = [Term("Load", dt.int64, (), slot) for slot in (ROWS, DEPTHS)]
    ahead = [Term("Index", dt.int64, (), slot) for slot in AHEAD]
    return KernelBody([*factors, *product, *tables, *ahead])
