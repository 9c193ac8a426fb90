"""The parameters of an API, and how Python values become their C arguments."""

from __future__ import annotations

import enum
import re
import reprlib
from dataclasses import dataclass
from typing import Any

from opgraph.ir import GraphError
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import ALLOCATE
from opgraph.lowering.errors import AclnnError, NotModelled
from opgraph.lowering.signatures.c_types import SCALAR_LIST, TENSOR, TENSOR_LIST, CType


class Role(enum.Enum):
    IN = "in"
    OUT = "out"
    INOUT = "inout"


class _Required:
    def __repr__(self) -> str:
        return "REQUIRED"


REQUIRED = _Required()


class Absent(enum.Enum):
    """In `out=`, where None asks for allocation, `ABSENT` is C's null pointer."""

    ABSENT = enum.auto()


ABSENT = Absent.ABSENT

# Where a PyTorch user would not guess the C name in snake case.
_PYTHON_NAMES = {
    "keep_dim": "keepdim",
    "keep_dims": "keepdim",
    "clip_value_min": "min",
    "clip_value_max": "max",
    "lambda": "lambd",
    "lambda_": "lambd",
    "from_": "low",
    "p_scalar": "p",
    "epsilon": "eps",
}


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str  # as in the C header
    ctype: CType
    role: Role = Role.IN
    optional: bool = False  # None, the null pointer, is accepted
    default: Any = REQUIRED
    dtypes: dt.DTypes | None = None
    choices: tuple[str, ...] = ()  # the names of an integer's values 0, 1...

    @property
    def is_tensor(self) -> bool:
        return self.ctype is TENSOR or self.ctype is TENSOR_LIST

    @property
    def python_name(self) -> str:
        name = snake_case(self.name).removesuffix("_optional").removesuffix("_ref")
        return _PYTHON_NAMES.get(name, name)

    def answers_to(self, keyword: str) -> bool:
        """Its C or Python name in any case, and `dim` or `dims` for either."""
        spellings = (self.name, self.python_name, keyword)
        c_name, python_name, given = (
            text.replace("_", "").lower().replace("dims", "dim") for text in spellings
        )
        return given in (c_name, python_name)

    def check_not_null(self, given: Any, status: int) -> None:
        holds_pointers = self.ctype in (TENSOR_LIST, SCALAR_LIST)
        members = given if holds_pointers and isinstance(given, tuple) else ()
        missing = given is None and self.ctype.is_pointer and not self.optional
        if missing or any(member is None for member in members):
            raise AclnnError(self.name, f"is null; expected a non-null {self.ctype}", status)

    def convert(self, given: Any) -> Any:
        """The argument in the one form that lowerings and Call nodes hold. Tensors pass through."""
        if self.is_tensor or given is ALLOCATE or (given is None and self.optional):
            return given
        try:
            return self._convert(given)
        except dt.UnknownDType as error:
            raise NotModelled(f"{self.name}: {error}") from None
        except GraphError as error:
            raise AclnnError(self.name, f"is not valid: {error}") from None
        except (TypeError, ValueError, OverflowError):
            numbered = ", ".join(f"{index} ({name!r})" for index, name in enumerate(self.choices))
            expected = numbered or self.ctype.expected
            raise AclnnError(self.name, f"is {reprlib.repr(given)}; expected {expected}") from None

    def _convert(self, given: Any) -> Any:
        if self.choices and isinstance(given, str | None):
            return self.choices.index(str(given).strip().lower())
        converted = self.ctype.convert(given)
        if self.choices and converted not in range(len(self.choices)):
            raise ValueError
        return converted
