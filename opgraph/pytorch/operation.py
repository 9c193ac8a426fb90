"""One use of an ATen operator, as the rules see it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch.utils import _pytree as pytree

from opgraph.ir import DType, Shape, TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.lowering.registry import find_api
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer
from opgraph.pytorch.tensors import spec_of


class NoApi(Unsupported):
    """A rule does not cover these arguments."""


@dataclass
class Operation:
    tracer: Tracer
    arguments: dict[str, Any]  # by the schema's names and in its order, defaults included
    fakes: dict[str, Any]  # the same, with PyTorch's account of each tensor
    fake_result: Any
    conditions: list[str]  # on the sizes, for which the rule's choice is PyTorch's
    target: Traced | None = None  # what an in-place operator writes
    destination: Traced | None = None  # that, or the one `out=` tensor
    # Whether rules add the casts that PyTorch's values need, or make only torch_npu's calls.
    keeps_values: bool = True
    # In a recording: what a forward rule leaves for the rule of its derivative, or else the
    # values of an operand that the operator reads on the host.
    saved: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str, default: Any = None) -> Any:
        """An argument that may be None, or that only some overloads have."""
        given = self.arguments.get(name)
        return default if given is None else given

    @property
    def values(self) -> list[Any]:
        return list(self.arguments.values())

    @property
    def x(self) -> Traced:
        first: Traced = self.values[0]
        return first

    @property
    def result(self) -> TensorSpec:
        """The shape and dtype that PyTorch gives the first result."""
        return self.spec_of(pytree.tree_leaves(self.fake_result)[0])

    def spec_of(self, fake: Any) -> TensorSpec:
        return spec_of(fake)

    @property
    def dtype(self) -> DType:
        return self.result.dtype

    @property
    def shape(self) -> Shape:
        return self.result.shape

    def call(self, api: str, *inputs: Any, out: Any = None) -> Any:
        """`api` is the C name without `aclnn`."""
        found = find_api(f"aclnn{api}")
        return self.tracer.call(found, found.arrange(inputs, {}, out))

    def empty(self) -> Traced:
        return self.tracer.empty(self.shape, self.dtype)

    def zeros(self, shape: Shape, dtype: DType) -> Traced:
        made: Traced = self.call("InplaceZero", self.tracer.empty(shape, dtype))
        return made

    def ones(self, shape: Shape, dtype: DType) -> Traced:
        made: Traced = self.call("InplaceOne", self.tracer.empty(shape, dtype))
        return made

    def whole_axis(self) -> Traced:
        """To the indexing APIs, an empty index stands for `:`."""
        return self.tracer.empty((0,), dt.int64)

    def tensor(self, given: Any, dtype: DType) -> Traced:
        """A tensor cast to `dtype`, or a number as a 0-d tensor of it."""
        return (
            cast(given, dtype) if isinstance(given, Traced) else filled(self.tracer, given, dtype)
        )


Rule = Callable[[Operation], Any]


def as_given(api: str, op: Operation) -> Any:
    """The API has the operator's arguments."""
    return op.call(api, *op.values)


def leading(count: int, api: str, op: Operation) -> Any:
    """The API has the operator's first `count` arguments; the rest do not affect its values."""
    return op.call(api, *op.values[:count])


def camel_case(name: str) -> str:
    """As in the APIs' names, which have `2d` in lower case."""
    return "".join(map(str.capitalize, name.split("_")))


def traced_among(tree: Any) -> list[Traced]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Traced)]


def wanted_results(op: Operation, results: Any) -> Any:
    """Some operators return only the first of the API's results."""
    return results if isinstance(op.fake_result, tuple | list) else results[0]


def cast(x: Traced, dtype: DType) -> Traced:
    return x if x.spec.dtype is dtype else x.astype(dtype)


def filled(tracer: Tracer, number: Any, dtype: Any) -> Traced:
    """A 0-d tensor."""
    made: Traced = tracer.call_named("aclnnInplaceFillScalar", tracer.empty((), dtype), number)
    return made


def reshaped(x: Traced, shape: Shape) -> Traced:
    return x if x.shape == shape else x.reshape(shape)
