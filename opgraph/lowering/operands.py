"""A call's arguments as its lowering sees them: named, so that refusals can say which is wrong."""

from __future__ import annotations

import cmath
import enum
import math
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

from opgraph.ir import DType, Expr, Shape, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape, product
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.sources import constant, size_of
from opgraph.l0.core.views import overlaps_itself
from opgraph.l0.families.layout import Contiguous, ViewCopy
from opgraph.lowering.errors import INVALID_PARAMETER, LOWERING_FAILED, AclnnError, Meaningless
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.promotion import can_cast
from opgraph.lowering.variables import Variable

# Annotations that choose a C type. Plain int is int64_t, and float is double.
Int8: TypeAlias = int
Int32: TypeAlias = int
UInt64: TypeAlias = int
Float32: TypeAlias = float
Keyword: TypeAlias = str  # keeps its case, which plain str does not
Ints: TypeAlias = tuple[int, ...]
Bools: TypeAlias = tuple[bool, ...]
Floats: TypeAlias = tuple[float, ...]  # rounded to float32


class Operand:
    waived: Sequence[ExtraCheck] = ()  # the rules that the chip in hand does not have

    def __init__(self, name: str, library_refusals: list[AclnnError]) -> None:
        self.name = name
        self.library_refusals = library_refusals

    def refuse(self, reason: str, status: int = INVALID_PARAMETER) -> NoReturn:
        """`reason` follows the name: "is int32; expected a float type"."""
        raise AclnnError(self.name, reason, status)

    def library_refuses(self, rule: ExtraCheck, found: str, argument: str = "") -> None:
        """Go on lowering, though by `rule` `og.check` and the NPU refuse the call.

        `found` follows the name, which is this operand's unless `argument` gives another.
        """
        if rule not in self.waived:
            refusal = AclnnError(argument or self.name, rule.explain(found), rule.status)
            self.library_refusals.append(refusal)

    def meaningless(self, reason: str) -> NoReturn:
        """Refuse to run a call that `og.check` accepts."""
        raise Meaningless(self.name, reason)


class Typed(Operand):
    dtype: DType

    def require(self, dtypes: dt.DTypes) -> None:
        if self.dtype not in dtypes:
            self.refuse(f"is {self.dtype}; expected {dt.describe(dtypes)}")


class Scalar(Typed):
    """An aclScalar."""

    shape: Shape = ()

    def __init__(self, name: str, refusals: list[AclnnError], value: Any, dtype: DType) -> None:
        super().__init__(name, refusals)
        self.value = value
        self.dtype = dtype

    def load(self, dtype: DType | None = None) -> Value:
        """A 0-d constant. The host converts it, so no Cast appears."""
        if type(self.value) is Variable:
            return self.value.input.to(dtype or self.dtype)
        make = size_of if isinstance(self.value, Expr) else constant
        return make(self.value, dtype or self.dtype)

    def load_negated(self, dtype: DType) -> Value:
        if type(self.value) is Variable:
            return (-self.value.input).to(dtype)
        return Scalar(self.name, self.library_refusals, -self.value, self.dtype).load(dtype)

    @property
    def is_finite(self) -> bool:
        return isinstance(self.value, Expr | Variable) or cmath.isfinite(self.value)

    def survives(self, dtype: DType) -> bool:
        """Whether `dtype` is known to hold the value exactly."""
        is_known = not isinstance(self.value, Expr | Variable)
        return is_known and dtype.convert(self.value) == self.value

    def require_within(self, dtype: DType) -> None:
        """Refuse a finite value that is too large for `dtype`."""
        if dtype is dt.bool_:
            return
        if isinstance(self.value, Expr):
            if dtype.max < dt.int32.max:  # notes the range, for an exported model to check
                falls_below(self.value, int(dtype.min))
                falls_below(int(dtype.max), self.value)
            return
        for part in self.value.real, self.value.imag:
            is_held = dtype.precision and not -math.inf < part < math.inf
            if not (is_held or dtype.min <= part <= dtype.max):
                self.refuse(f"is {self.value}, which is outside the range of {dtype}")


class Tensor(Typed):
    """An aclTensor that the call reads."""

    def __init__(self, name: str, refusals: list[AclnnError], value: Value) -> None:
        Operand.__init__(self, name, refusals)
        self.value = value
        self.spec = value.spec
        self.shape = value.shape
        self.ndim = value.ndim
        self.dtype = value.dtype
        self.is_empty = value.spec.is_empty

    def load(self, dtype: DType | None = None) -> Value:
        """Contiguous, then a Cast if `dtype` is given, even where they do nothing."""
        if not self.spec.is_contiguous:
            low, high = self.spec.bounds
            if any(isinstance(room, int) and room < 0 for room in (low, self.spec.storage - high)):
                reason = f"reaches elements {low} to {high - 1} of a storage of {self.spec.storage}"
                self.refuse(reason, LOWERING_FAILED)
        dense = Contiguous(self.value)
        return dense if dtype is None else Cast(dense, dtype=dtype)


class Casts(enum.Enum):
    """Which dtypes an output may have, given the result's."""

    SAFE = "CanCast holds"
    ANY = "any"
    SAME = "the same, after a Cast that does nothing"
    NONE = "the same, with no Cast"


class Out(Operand):
    """An aclTensor that the call writes. `given` is None if the call is to allocate it."""

    counted: tuple[int, Value] | None = None  # an axis, and how much of it the call filled
    destination: Value | None = None  # the given tensor before the call; set only for recipes

    def __init__(self, name: str, refusals: list[AclnnError], given: TensorSpec | None) -> None:
        super().__init__(name, refusals)
        self.given = given
        self.stored: Value | None = None

    @property
    def is_given_empty(self) -> bool:
        return self.given is not None and self.given.is_empty

    def dtype_or(self, allocated: DType) -> DType:
        return self.given.dtype if self.given else allocated

    def shape_or_single(self, shape: Shape) -> Shape:
        """`shape`, or the output's if both hold one element, whose rank ViewCopy may change."""
        return self.given.shape if self.given and self.given.size == product(shape) == 1 else shape

    def require_dtype(self, dtype: DType, why: str = "") -> None:
        if self.given and self.given.dtype is not dtype:
            self.refuse(f"is {self.given.dtype}; expected {dtype}{why and ', ' + why}")

    def library_requires_dtype(self, rule: ExtraCheck, dtype: DType) -> None:
        if self.given and self.given.dtype is not dtype:
            self.library_refuses(rule, f"is {self.given.dtype}")

    def require_shape(self, shape: Shape, status: int = INVALID_PARAMETER) -> None:
        if self.given and self.given.shape != shape:
            found = format_shape(self.given.shape)
            self.refuse(f"has shape {found}; expected {format_shape(shape)}", status)

    def store(
        self,
        result: Value,
        casts: Casts = Casts.SAFE,
        *,
        allocate: DType | None = None,
        shape: Shape | None = None,
    ) -> None:
        """Check the output against `result`, then Cast and ViewCopy.

        `allocate` is an allocated output's dtype, if not the result's. `shape` is the output's,
        if not the result's: ViewCopy lets one element change its rank.
        """
        shape = result.shape if shape is None else shape
        spec = self.given or TensorSpec(shape, allocate or result.dtype)
        if casts in (Casts.SAME, Casts.NONE):
            self.require_dtype(result.dtype)
        elif casts is Casts.SAFE and self.given and not can_cast(result.dtype, spec.dtype):
            self.refuse(f"is {spec.dtype}, which the {result.dtype} result cannot be cast to")
        self.require_shape(shape)
        if overlaps_itself(spec):
            self.meaningless(f"overlaps itself: strides {format_shape(spec.strides)}")
        if casts is not Casts.NONE:
            result = Cast(result, dtype=spec.dtype)
        self.stored = ViewCopy(result, out=spec)

    def store_counted(self, padded: Value, count: Value, axis: int = 0) -> None:
        """Store a result that has only `count` slices along `axis`, and zeros after them.

        The caller gets a view of those slices. A call's counted outputs share one count.
        """
        if self.given and self.given.shape != padded.shape:
            found, wanted = format_shape(self.given.shape), format_shape(padded.shape)
            self.meaningless(f"has shape {found}; expected {wanted}, which holds any result")
        self.store(padded, Casts.NONE)
        self.counted = axis, count


class InOut(Tensor, Out):
    """An aclTensor that the call reads and writes."""

    def __init__(self, name: str, refusals: list[AclnnError], value: Value) -> None:
        Tensor.__init__(self, name, refusals, value)
        Out.__init__(self, name, refusals, value.spec)


Seed: TypeAlias = Scalar  # an int64_t that is an operand: a draw's seed or offset
Rate: TypeAlias = Scalar  # a C float that is an operand, since a schedule changes it
Argument: TypeAlias = Tensor | Scalar
Scalars: TypeAlias = Sequence[Scalar]
Tensors: TypeAlias = Sequence[Tensor]
InOuts: TypeAlias = Sequence[InOut]


class Outs(Operand):
    """An aclTensorList that the call writes."""

    def __init__(self, name: str, refusals: list[AclnnError], given: list[Out] | None) -> None:
        super().__init__(name, refusals)
        self.given = given
        self.members: list[Out] = []

    def take(self, count: int) -> list[Out]:
        """The outputs, of which there must be `count`."""
        if self.given is None:
            self.given = [Out(self.name, self.library_refusals, None) for _ in range(count)]
        if len(self.given) != count:
            self.refuse(f"holds {len(self.given)} tensors; expected {count}")
        self.members = self.given
        return self.members
