"""One use of an ONNX operator, as the rules see it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from opgraph.ir import Dim, DType, Expr
from opgraph.ir.errors import NeedsFixedSize, Unsupported
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import.reading import InvalidModel
from opgraph.onnx_import.values import Known, Recorder


@dataclass(frozen=True)
class Body:
    """A subgraph, which sees the values around its node."""

    # Takes the inputs, and how often it is known to run, so that too many nodes show at once.
    run: Callable[[Sequence[Any], int], list[Any]]
    output_count: int


@dataclass(frozen=True)
class Operation:
    """Many attributes became inputs in later opsets, so a rule asks for either by its name."""

    recorder: Recorder
    name: str
    version: int  # the opset that last changed the operator
    inputs: Sequence[Any]  # tensors, lists of them for sequences, and None for those left out
    input_names: Sequence[str]  # the schema's
    attributes: dict[str, Any]  # with the defaults
    outputs: Sequence[str]  # empty for those left out
    dtypes: Sequence[DType | None]  # of the outputs, as ONNX infers them

    def __getitem__(self, name: str) -> Any:
        if (found := self.get(name)) is None:
            raise InvalidModel(f"it lacks {name}")
        return found

    def get(self, name: str, default: Any = None) -> Any:
        named = dict(zip(self.input_names, self.inputs, strict=False))
        found = named.get(name, self.attributes.get(name))
        return default if found is None else found

    @property
    def x(self) -> Traced:
        return self.recorder.tensor(self.inputs[0])

    @property
    def tensors(self) -> list[Traced]:
        return [self.recorder.tensor(given) for given in self.inputs if given is not None]

    @property
    def dtype(self) -> DType:
        """Of the first output."""
        dtype: DType = self.dtypes[0] or self.inputs[0].spec.dtype
        return dtype

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])

    def tensor(self, name: str) -> Traced:
        return self.recorder.tensor(self[name])

    def optional(self, name: str) -> Traced | None:
        return None if self.get(name) is None else self.tensor(name)

    def axis(self, rank: int | None = None, name: str = "axis") -> int:
        """Counted from the front of `rank` axes, or else of the first input's."""
        (axis,) = self.numbers(name)
        return normalize_axis_index(axis, len(self.inputs[0].shape) if rank is None else rank)

    def sizes(self, name: str, default: Sequence[Dim] = ()) -> list[Dim]:
        """Integers that may be named, or be read from the data."""
        return list(map(self.recorder.size, self.elements(name, default)))

    def elements(self, name: str, default: Sequence[Dim] = ()) -> list[Any]:
        """As `sizes`, but with 0-d tensors for those from the data, whose signs are unknown."""
        given = self.get(name, default)
        if isinstance(given, Known | Traced):
            return list(self.recorder.elements(given))
        return [given] if isinstance(given, int | Expr) else list(given)

    def numbers(self, name: str, default: Sequence[Any] = ()) -> list[Any]:
        """Numbers that the import must know."""
        given = self.get(name, default)
        if isinstance(given, Traced) and given.size != 0:
            raise Unsupported(f"its input {name} is not a constant")
        if isinstance(given, Known) and given.is_named:
            raise NeedsFixedSize(f"its input {name} depends on a named size")
        if isinstance(given, Known | Traced):
            return list(given.array.ravel().tolist()) if isinstance(given, Known) else []
        return [given] if isinstance(given, int | float) else list(given)

    def choice(self, name: str, choices: dict[Any, Any], default: Any = None) -> Any:
        """What `choices` has for the attribute's value."""
        if (given := self.get(name, default)) not in choices:
            raise InvalidModel(f"its {name} is {given!r}; expected one of {list(choices)}")
        return choices[given]

    def call(self, api: str, *inputs: Any, out: Any = None) -> Any:
        return self.recorder.call(api, *inputs, out=out)

    def filled(self, number: Any, dtype: DType, shape: Sequence[Dim] = ()) -> Traced:
        return self.recorder.filled(number, dtype, shape)

    def where(self, condition: Traced, x: Traced, otherwise: Any) -> Traced:
        if not isinstance(otherwise, Traced):
            otherwise = self.filled(otherwise, x.spec.dtype)
        chosen: Traced = self.call("SWhere", condition, x, otherwise)
        return chosen

    def positions(self, size: Dim, trailing: int = 0) -> Traced:
        """0, 1, ... size - 1, along an axis that has `trailing` axes of size 1 after it."""
        counted: Traced = self.call("Arange", 0, size, 1)
        return counted[(..., *[None] * trailing)] if trailing else counted


Rule = Callable[[Operation], Any]
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    """Declares how these operators map. Each result is then cast to the dtype that ONNX infers."""

    def declare(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return declare
