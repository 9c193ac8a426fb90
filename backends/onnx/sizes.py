"""Named dimensions as int64 tensors, computed from the shapes of the model's inputs."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from opgraph.ir import Dim, Expr, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import NeedsFixedSize

if TYPE_CHECKING:
    from .builder import Builder, Tensor


class Sizes:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.axes: dict[Expr, tuple[Tensor, int]] = {}  # where each size can be read
        self.computed: dict[Expr, Tensor] = {}
        self.ask_caller: Callable[[Expr], Tensor] | None = None  # inside a function

    def learn(self, tensor: Tensor) -> None:
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, Expr):
                self.axes.setdefault(size, (tensor, axis))

    def name(self, size: Tensor) -> Dim:
        """A dimension that stands for a tensor of shape [1]."""
        if size.number is not None:
            return int(size.number)
        made = dims.named(f"#{len(self.computed)}")
        self.computed[made] = size
        return made

    def scalar(self, size: Dim) -> Tensor:
        if isinstance(size, int):
            return self.builder.constant(size)
        return self.vector([size]).apply("Squeeze", sized=())

    def vector(self, sizes: Sequence[Dim]) -> Tensor:
        parts: list[Tensor] = []
        for named, run in itertools.groupby(sizes, lambda size: isinstance(size, Expr)):
            members = list(run)
            parts += map(self._of, members) if named else [self.builder.constant(members)]
        if len(parts) > 1:
            return self.builder.apply("Concat", *parts, axis=0, sized=(len(sizes),))
        return parts[0] if parts else self.builder.constant([])

    def _of(self, size: Dim) -> Tensor:
        if isinstance(size, int):
            return self.builder.constant([size])
        if size in self.computed:
            return self.computed[size]
        if size in self.axes:
            tensor, axis = self.axes[size]
            shape = tensor.apply("Shape", dtype=dt.int64, sized=(tensor.ndim,))
            return shape.apply("Gather", indices=[axis], sized=(1,))
        if str(size) in size.names:
            return self.ask_caller(size) if self.ask_caller else self._solve(size)
        return functools.reduce(operator.add, itertools.starmap(self._term, size.terms))

    def _term(self, names: tuple[str, ...], factor: int) -> Tensor:
        factors: list[Dim] = [
            *map(dims.named, names),
            *([factor] if factor != 1 or not names else []),
        ]
        return functools.reduce(operator.mul, map(self._of, factors))

    def _solve(self, name: Expr) -> Tensor:
        """From an input's dimension such as 2*N+1, whose other names can be read directly."""
        for size in self.axes:
            rest = Expr(tuple([term for term in size.terms if str(name) not in term[0]])) + 0
            slope = dims.divide_exactly(size - rest, name)
            others = dims.names_in([rest, slope])
            if slope and all(dims.named(other) in self.axes for other in others):
                return (self._of(size) - self._of(rest)) / self._of(slope)
        raise NeedsFixedSize(f"dimension {name} needs a fixed size, because no input reveals it")
