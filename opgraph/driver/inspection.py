"""Questions about one call that need no data: its graph, and whether CANN accepts it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from opgraph.ascend.chips import DEFAULT_CHIP, Chip, as_chip
from opgraph.ascend.model.launches import assumptions
from opgraph.ascend.program.suggestions import Suggestion, library_refusal, suggest
from opgraph.ascend.support import unpromised
from opgraph.ir import Graph, Input, TensorSpec, Value
from opgraph.ir.cached import cached_property
from opgraph.lowering.errors import SUCCESS, AclnnError, Meaningless
from opgraph.lowering.registry import all_apis, find_api
from opgraph.lowering.signatures.api import Api, WrongArguments
from opgraph.lowering.tracing import arrays
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer


@dataclass(frozen=True)
class Verdict:
    """What phase 1 would return. It comes from CANN's documented rules, not from a device."""

    status: int
    reason: str
    argument: str = ""
    assumptions: str = assumptions(DEFAULT_CHIP)
    warning: str = ""  # what CANN's docs do not promise about an accepted call
    search: Callable[[], Suggestion | None] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def suggestion(self) -> Suggestion | None:
        """A cast or reshape after which the call passes. Finding one takes many more checks."""
        return self.search() if self.search else None

    def __bool__(self) -> bool:
        return self.status == SUCCESS

    def __str__(self) -> str:
        return f"status {self.status}: {self.reason} (assuming {self.assumptions})"


def apis() -> list[str]:
    """The C names of the APIs that work."""
    return list(all_apis())


def _spec(name: str, given: Any) -> TensorSpec:
    if not isinstance(given, TensorSpec | str):
        arrays.as_array(given, name)
    return arrays.spec(given)


def lower(name: str, /, *inputs: Any, out: Any = None, **keywords: Any) -> Graph:
    """The documented l0 graph of one call, from arrays or specs."""
    api = find_api(name)
    return lower_arguments(api, api.arrange(inputs, keywords, out))


def lower_arguments(api: Api, args: Sequence[Any], *, share: bool = False) -> Graph:
    """`args` are in C order. Each tensor is an input; the outputs that are given are written.

    With `share`, arguments that are the same array as a written one become one input.
    """
    tracer = Tracer()

    def tensor(name: str, given: Any) -> Traced:
        return tracer.argument(name, given if share else _spec(name, given))

    traced = api.convert(args, tensor)
    return tracer.run(lambda: tracer.call(api, traced)).without_written_results()


def check(name: str, /, *args: Any, chip: Chip | str = "910B") -> Verdict:
    """Would the chip accept the call? `args` is phase 1's whole list, outputs in place."""
    api, chip = find_api(name), as_chip(chip)
    tensors: list[Value] = []

    def verdict(*fields: Any, **more: Any) -> Verdict:
        return replace(Verdict(*fields, **more), assumptions=assumptions(chip, tensors=tensors))

    def tensor(name: str, given: Any) -> Value:
        try:
            tensors.append(Input(spec=_spec(name, given), name=name))
        except AclnnError as error:  # such as a tensor on another device: not CANN's verdict
            raise WrongArguments(f"{api.name}: {error.cause}; give a spec instead") from None
        return tensors[-1]

    converted = None
    try:
        converted = api.convert(args, tensor)
        refusal = library_refusal(api, converted, chip)
    except Meaningless as error:
        return verdict(SUCCESS, f"accepted, but opgraph will not run it: {error.cause}")
    except AclnnError as error:
        refusal = error
    if refusal:
        search = partial(suggest, api, converted, chip, refusal.argument) if converted else None
        reason = f"{api.name}: {refusal.cause}"
        return verdict(refusal.status, reason, refusal.argument, search=search)
    assert converted is not None
    warning = unpromised(api, chip, converted)
    reason = f"accepted, but not promised: {warning}" if warning else "accepted"
    try:
        if not chip.is_910b:
            api.lower(converted)
    except AclnnError as error:
        reason += f"; the 910B refuses it, so opgraph will not run it: {error.cause}"
    return verdict(SUCCESS, reason, warning=warning)
