"""An operator's values, from the rule that maps it to aclnn calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from opgraph.driver.cache import Cache
from opgraph.driver.compiled import Compiled
from opgraph.ir import TensorSpec
from opgraph.lowering.tracing import arrays
from opgraph.lowering.tracing.overlap import place_arguments
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer
from opgraph.pytorch.generator import reseeder
from opgraph.pytorch.operation import NoApi, Operation, traced_among
from opgraph.pytorch.rules.npu import OPERATORS
from opgraph.pytorch.rules.npu.declare import Arguments
from opgraph.pytorch.schemas import written_arguments
from opgraph.pytorch.tensors import number_of, to_torch


class _Program(NamedTuple):
    compiled: Compiled
    results: Any  # the rule's, with a spec for each tensor
    reseed: Callable[[], None] | None


_PROGRAMS: Cache[_Program] = Cache(256)


def trace(name: str, overload: Any, arguments: Arguments, example: Any) -> tuple[Tracer, Any]:
    """Apply the rule. `example` gives the array or the spec that stands for a tensor."""
    tracer = Tracer()

    def traced(parameter: str, leaf: Any) -> Any:
        return (
            tracer.argument(parameter, example(leaf)) if torch.is_tensor(leaf) else number_of(leaf)
        )

    given = {
        parameter: [traced(parameter, x) for x in arg]
        if type(arg) is list
        else traced(parameter, arg)
        for parameter, arg in arguments.items()
    }
    op = Operation(tracer, given, arguments, fake_result=None, conditions=[])
    op.target = op.x if overload._schema.arguments[0].is_write else None
    try:
        return tracer, OPERATORS[name].rule(op)
    except NoApi as error:
        raise NoApi(f"{overload._schema.name}: {error}") from None


def _as_array(tensor: Any) -> Any:
    return arrays.as_array(tensor.detach())


def tensors_in(arguments: Any) -> list[Any]:
    return list(filter(torch.is_tensor, pytree.tree_leaves(arguments)))


def returned(overload: Any, written: list[Any], results: Any) -> Any:
    """An operator that writes returns the tensors that it wrote, or nothing."""
    if not (written and overload._schema.returns):
        return results
    return written[0] if len(written) == 1 else tuple(written)


def values(name: str, overload: Any, arguments: Arguments) -> Any:
    """The kernel for tensors with memory.

    `numpy` needs no time to compile, but would copy a whole cache to write one token into it.
    """

    def build() -> _Program:
        tracer, results = trace(name, overload, arguments, _as_array)
        made = traced_among(results)
        graph = tracer.run(lambda: [] if written else made)
        compiled = Compiled(graph) if written else Compiled(graph, "numpy", optimize=False)
        specs = pytree.tree_map_only(Traced, lambda x: x.spec, results)
        return _Program(compiled, specs, reseeder(compiled.graph))

    with torch._C.DisableTorchFunction(), _disable_current_modes():
        tensors, written = tensors_in(arguments), written_arguments(overload, arguments)
        given = list(map(_as_array, tensors))
        positions = [n for n, x in enumerate(tensors) if any(x is other for other in written)]
        key = name, _forms(arguments), place_arguments(given, positions)
        state = torch.get_rng_state()
        program = _PROGRAMS.get(key, build)
        if program.reseed:
            torch.set_rng_state(state)  # tracing drew a seed too, but only the first time
            program.reseed()
        made = map(to_torch, program.compiled.apply(given)[0])
    torch.autograd.graph.increment_version([x for x in written if not x.is_inference()])
    if written:
        return returned(overload, written, None)
    return pytree.tree_map_only(TensorSpec, lambda _: next(made), program.results)


def _forms(arguments: Arguments) -> Hashable:
    def form(leaf: Any) -> Hashable:
        return (leaf.dtype, leaf.shape, leaf.stride()) if torch.is_tensor(leaf) else repr(leaf)

    return tuple([tuple(map(form, x)) if type(x) is list else form(x) for x in arguments.values()])
