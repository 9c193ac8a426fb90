"""Rules that users write for their own operators, and the checks on what those return."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from opgraph.ir import OpgraphError
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import ACTIVE
from opgraph.pytorch.operation import NoApi, Operation, traced_among
from opgraph.pytorch.schemas import args_and_keywords, returns_only_written, written_arguments
from opgraph.pytorch.tensors import number_of


class MappingError(OpgraphError):
    """A user's mapping does not fit its operator."""


def find_operator(given: Any) -> Any:
    """The overload that a name, a `torch.ops` member or a `torch.library.custom_op` stands for."""
    found = getattr(given, "_opoverload", given)
    if isinstance(found, str):
        path, found = found.replace("::", "."), torch.ops
        for name in path.split("."):
            found = getattr(found, name, None)
    if isinstance(found, torch._ops.OpOverloadPacket):
        overloads = found.overloads()
        if len(overloads) > 1:
            listed = ", ".join(f"{found}.{name}" for name in overloads)
            raise MappingError(f"{found} has several overloads; map each of {listed}")
        found = getattr(found, overloads[0])
    if not isinstance(found, torch._ops.OpOverload):
        raise MappingError(
            f"{given!r} is not a registered PyTorch operator; expected one such as"
            " torch.ops.mylib.scale or 'mylib::scale'"
        )
    return found


@dataclass(frozen=True)
class UserRule:
    """`function` takes the operator's arguments, makes its writes and returns its results."""

    operator: Any
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        schema = self.operator._schema
        if any(item.alias_info and not item.is_write for item in schema.returns):
            raise MappingError(f"{self.operator} returns a view, which a mapping cannot give")
        args, keywords = args_and_keywords(
            self.operator, {item.name: None for item in schema.arguments}
        )
        try:
            inspect.signature(self.function).bind(*args, **keywords)
        except TypeError as error:
            raise self._error(f"does not take the arguments of {schema}: {error}") from None

    def __call__(self, op: Operation) -> Any:
        first_step = len(op.tracer.steps)
        returned = self._run(op)
        if returned is NotImplemented:
            raise NoApi("its mapping declines these arguments")
        self._check_writes(op, first_step)
        fakes, layout = pytree.tree_flatten(op.fake_result)
        results = pytree.tree_leaves(returned)
        if len(results) != len(fakes):
            raise self._error(f"returns {len(results)} values; expected {len(fakes)}")
        for number, (result, fake) in enumerate(zip(results, fakes, strict=True)):
            self._check_result(op, number, result, fake)
        return pytree.tree_unflatten(self._unshared(op, results), layout)

    def _run(self, op: Operation) -> Any:
        args, keywords = args_and_keywords(self.operator, op.arguments)
        token = ACTIVE.set(op.tracer)
        try:
            return self.function(*args, **keywords)
        except (AclnnError, Unsupported):  # these refuse the arguments, as a built-in rule may
            raise
        except Exception as error:
            raise self._error(f"raised {type(error).__name__}: {error}") from error
        finally:
            ACTIVE.reset(token)

    def _check_writes(self, op: Operation, first_step: int) -> None:
        items = self.operator._schema.arguments
        stored = {handle.root for step in op.tracer.steps[first_step:] for handle in step.stored}
        declared = {x.handle.root for x in self._written(op)}
        for item in items:
            if (stored - declared) & {x.handle.root for x in traced_among(op[item.name])}:
                raise self._error(f"writes to `{item.name}`, which the operator only reads")
        if stored and declared and not stored & declared and returns_only_written(self.operator):
            raise self._error("computes, but writes to no argument; write as in `x[...] = y`")

    def _written(self, op: Operation) -> list[Traced]:
        return traced_among(written_arguments(self.operator, op.arguments))

    def _check_result(self, op: Operation, number: int, result: Any, fake: Any) -> None:
        if torch.is_tensor(fake):
            # A size from data fits any size.
            shape = ["*" if free_unbacked_symbols(n) else number_of(n) for n in fake.shape]
            dtype = dt.as_dtype(fake.dtype)
            wanted = f"{dtype}[{','.join(map(str, shape))}]"
            fits = op.tracer.owns(result) and _fits(result, shape, dtype, op.keeps_values)
        else:
            wanted = repr(number_of(fake))
            fits = not isinstance(result, Traced) and repr(result) == wanted
        if not fits:
            found = result.spec.dense() if op.tracer.owns(result) else f"a {type(result).__name__}"
            raise self._error(f"gives {found} as result {number}; expected {wanted}")

    def _unshared(self, op: Operation, results: list[Any]) -> list[Any]:
        """New results get memory of their own, so that a later write reaches nothing else."""
        if returns_only_written(self.operator):
            written = {x.handle for x in self._written(op)}
            if any(x.handle not in written for x in traced_among(results)):
                raise self._error("returns a new tensor; expected the argument that it writes")
            return results
        taken = {x.handle.root for x in traced_among(op.values)} | op.tracer.captured
        own = []
        for result in results:
            if isinstance(result, Traced):
                if result.handle.root in taken or not result.spec.is_contiguous:
                    result = result.copy()
                taken.add(result.handle.root)
            own.append(result)
        return own

    def _error(self, problem: str) -> MappingError:
        name = getattr(self.function, "__name__", "function")
        return MappingError(f"the mapping `{name}` of {self.operator} {problem}")


def _fits(result: Traced, shape: list[Any], dtype: dt.DType, keeps_values: bool) -> bool:
    """torch_npu may hold in float32 what PyTorch has in float64."""
    is_narrowed = not keeps_values and (result.spec.dtype, dtype) == (dt.float32, dt.float64)
    if result.ndim != len(shape) or not (result.spec.dtype is dtype or is_narrowed):
        return False
    return all(wanted in ("*", size) for size, wanted in zip(result.shape, shape, strict=True))
