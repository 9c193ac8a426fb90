"""Autograd for the declared operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.function import _SingleLevelFunction
from torch.utils import _pytree as pytree

from opgraph.ir.errors import Unsupported
from opgraph.pytorch.operation import camel_case
from opgraph.pytorch.rules.npu.declare import Arguments, Gradient
from opgraph.pytorch.schemas import written_arguments
from opgraph.pytorch.stand_in.running import tensors_in


def autograd_kernel(overload: Any, gradient: Gradient | None) -> Callable[[Arguments], Any]:
    """Backward passes through an operator without a gradient fail, and do not just stop there."""

    def below_autograd(arguments: Arguments) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return overload(**arguments)

    def forward(context: Any, arguments: Arguments, layout: list[Any], *_: Any) -> Any:
        with torch.enable_grad():  # for the outer transforms of torch.func
            results, structure = pytree.tree_flatten(below_autograd(arguments))
        layout.append(structure)
        context.owners = [name for name, arg in arguments.items() for _ in tensors_in(arg)]
        context.set_materialize_grads(False)
        if gradient:
            context.mark_non_differentiable(*tensors_in(results[1:]))
            _save(context, _backward_arguments(gradient, arguments, results))
        return tuple(results)

    def backward(context: Any, grad: Any, *_: Any) -> Any:
        needs = list(zip(context.owners, context.needs_input_grad[2:], strict=True))
        if gradient is None:
            _refuse(overload)
        for name, is_needed in needs:
            if is_needed and name in gradient.not_modelled.split():
                raise Unsupported(f"the gradient of {overload._opname} for {name} is not modelled")
        found = {}
        if grad is not None:
            found = dict(zip(gradient.inputs.split(), _run(context, gradient, grad), strict=False))
        return None, None, *[found.get(name) if is_needed else None for name, is_needed in needs]

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(camel_case(overload._opname), (_SingleLevelFunction,), methods)

    def kernel(arguments: Arguments) -> Any:
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors_in(arguments))):
            return below_autograd(arguments)
        if written := written_arguments(overload, arguments):
            for tensor in [x for x in written if x.grad_fn]:
                tensor.register_hook(lambda _: _refuse(overload))
            return below_autograd(arguments)
        if gradient and gradient.settle:
            arguments = arguments | gradient.settle(arguments)
        layout: list[Any] = []
        with enable_single_level_autograd_function():
            results = function.apply(arguments, layout, *tensors_in(arguments))
        return pytree.tree_unflatten(results, layout[0])

    return kernel


def _refuse(overload: Any) -> NoReturn:
    raise Unsupported(f"torch_npu has no gradient for {overload._opname}")


def _backward_arguments(gradient: Gradient, forward: Arguments, results: list[Any]) -> Arguments:
    """All but the incoming gradient."""
    if gradient.operator is None:
        return {}
    known = forward | {f"result{n}": result for n, result in enumerate(results)}
    taken = {}
    for item in getattr(torch.ops.npu, gradient.operator).default._schema.arguments:
        source = gradient.sources.get(item.name, item.name)
        if callable(source):
            taken[item.name] = source(forward)
        elif source in known:
            taken[item.name] = known[source]
    return taken


def _save(context: Any, arguments: Arguments) -> None:
    context.saved_names = [name for name, arg in arguments.items() if torch.is_tensor(arg)]
    context.save_for_backward(*[arguments.pop(name) for name in context.saved_names])
    context.settings = arguments


def _run(context: Any, gradient: Gradient, grad: Any) -> list[Any]:
    if gradient.operator is None:
        return [grad]
    incoming = {name: grad for name, source in gradient.sources.items() if source == "grad"}
    saved = dict(zip(context.saved_names, context.saved_tensors, strict=True))
    return tensors_in(
        getattr(torch.ops.npu, gradient.operator)(**incoming, **saved, **context.settings)
    )
