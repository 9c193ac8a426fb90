"""Why a measured call casts, copies or leaves the AI Core. A profile shows only the kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opgraph.ascend.chips import Core
from opgraph.ascend.model.totals import Role, unversioned
from opgraph.profiles.kernels import Signature

_COPY_CAUSES = {
    "Slice": "an input is a slice of a larger tensor",
    "StridedSlice": "an input is a slice, perhaps with a step",
    "Transpose": "an input is transposed",
    "BroadcastTo": "an input is broadcast in memory",
    "AsStrided": "an input is a view that no slice or transpose describes",
    "ViewCopy": "the output is a view with gaps or in another order",
}


def is_overhead(kernel: Signature) -> bool:
    return kernel.role is not Role.WORK or kernel.core is Core.AI_CPU


def likely_causes(kernels: Sequence[Signature], durations_us: Sequence[float]) -> list[str]:
    """A phrase for each cast, copy and AI CPU kernel of one call, the costliest first."""
    costliest = sorted(range(len(kernels)), key=lambda index: -durations_us[index])
    return list(dict.fromkeys(text for index in costliest for text in _causes(kernels, index)))


def _causes(kernels: Sequence[Signature], index: int) -> Iterator[str]:
    kernel = kernels[index]
    working = [i for i, x in enumerate(kernels) if x.role is Role.WORK and x.op != "MemSet"]
    is_after_work = bool(working) and index > working[-1]
    given, made = kernel.inputs[:1], kernel.outputs[:1]
    if kernel.core is Core.AI_CPU:
        dtypes = " and ".join(dict.fromkeys(x.dtype for x in (*given, *made))) or "its dtype"
        lacking = f"{dtypes} in this layout" if kernel.role is Role.COPY else dtypes
        yield f"{kernel.op} runs on AI CPU, as AI Core has no kernel for {lacking}"
    if kernel.role is Role.CAST:
        change = f" from {given[0].dtype} to {made[0].dtype}" if given and made else ""
        if not working:
            yield f"the program converts a tensor{change}"
        elif is_after_work:
            yield f"the result is converted{change} for the output"
        else:
            yield f"an input is converted{change}, to the dtype that the call computes in"
    elif kernel.op == "TransData":
        change = f" from {given[0].format} to {made[0].format}" if given and made else ""
        yield f"a tensor changes format{change}, as the working kernel needs a private one"
    elif kernel.role is Role.COPY and is_after_work:
        yield _COPY_CAUSES["ViewCopy"]
    elif kernel.role is Role.COPY:
        yield _COPY_CAUSES.get(unversioned(kernel.op), "a tensor is copied as it is")
