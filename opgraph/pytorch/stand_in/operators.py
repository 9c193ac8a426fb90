"""Registers the declared operators as `torch.ops.npu`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from opgraph.ir import OpgraphError
from opgraph.pytorch.rules.npu import OPERATORS
from opgraph.pytorch.rules.npu.declare import Arguments, Operator
from opgraph.pytorch.schemas import by_name
from opgraph.pytorch.stand_in import gradients, running, shapes

NAMES = sorted({name.partition(".")[0] for name in OPERATORS})


def call(name: str, /, *args: Any, **keywords: Any) -> Any:
    """Looks the operator up each time, since every block registers it anew."""
    packet, _, overload = name.partition(".")
    found = getattr(vars(torch.ops).get("npu"), packet, None)
    if found is None:
        raise OpgraphError(f"torch_npu.{packet} works only inside `with og.npu_stand_in():`")
    return (getattr(found, overload) if overload else found)(*args, **keywords)


def install(undo: ExitStack) -> None:
    """An operator that the program has defined itself stays as it is."""
    if "npu" not in vars(torch.ops):
        undo.callback(_forget_namespace)
    taken = {name for name in NAMES if hasattr(torch.ops.npu, name)}
    ours = [x for x in OPERATORS.values() if x.name.partition(".")[0] not in taken]
    library = undo.enter_context(torch.library._scoped_library("npu", "FRAGMENT"))
    for operator in ours:
        library.define(operator.schema, tags=operator.tags)
    for operator in ours:
        undo.callback(_retire, _implement(library, operator))


def _implement(library: Any, operator: Operator) -> Any:
    packet, _, name = operator.name.partition(".")
    overload = getattr(getattr(torch.ops.npu, packet), name or "default")

    def taking_names(kernel: Callable[[Arguments], Any]) -> Callable[..., Any]:
        return lambda *args, **keywords: kernel(by_name(overload, args, keywords))

    if operator.kernel:
        library.impl(operator.name, operator.kernel, "CompositeExplicitAutograd")
    else:
        library.impl(
            operator.name, taking_names(partial(running.values, operator.name, overload)), "CPU"
        )
        fake = taking_names(partial(shapes.shapes, operator.name, overload))
        torch.library.register_fake(overload, fake, lib=library)
    differentiated = taking_names(gradients.autograd_kernel(overload, operator.gradient))
    library.impl(operator.name, differentiated, "Autograd")
    return overload


def _retire(overload: Any) -> None:
    """A program may keep the operator's object, whose C++ side is about to be freed."""
    overload._op = partial(call, f"{overload._opname}.{overload._overloadname}")
    overload.overloadpacket._op = partial(call, overload._opname)


def _forget_namespace() -> None:
    del torch.ops.npu
    torch.ops._dir.remove("npu")
