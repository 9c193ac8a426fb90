"""Compiles a call once for all sizes, so that a new shape costs a check and not the passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgraph.driver.compiled import Compiled
from opgraph.driver.inspection import lower_arguments
from opgraph.ir import Input, Kind, Node, OpgraphError, Shape, TensorSpec, dims
from opgraph.ir.calls import fill_slots
from opgraph.ir.graph import Array
from opgraph.ir.node import reachable
from opgraph.lowering.api import Api


def named_shapes(tensors: Sequence[Array]) -> tuple[tuple[Shape, ...], dict[str, int]]:
    """The shapes with a name for each distinct size above 1, and the sizes of those names."""
    names: dict[int, str] = {}

    def name(size: int) -> dims.Dim:
        return size if size < 2 else dims.named(names.setdefault(size, f"n{len(names)}"))

    shapes = tuple([tuple(map(name, tensor.shape)) for tensor in tensors])
    return shapes, {label: size for size, label in names.items()}


class AnySize:
    """One pattern of shapes of one call. `compiled` is None where the sizes decide the graph."""

    def __init__(self, api: Api, slots: tuple[Any, ...], specs: Sequence[TensorSpec]) -> None:
        self.api = api
        self.slots = slots
        self.compiled: Compiled | None = None
        try:
            self.nodes = self._nodes(specs)
            if not any(node.kind is Kind.OPAQUE for node in self.nodes):
                self.compiled = Compiled(lower_arguments(api, fill_slots(slots, specs)))
                self.compiled.guard = None  # `serves` checks more
        except OpgraphError:
            self.nodes = []

    def serves(self, tensors: Sequence[Array], sizes: dict[str, int]) -> bool:
        """Run the call's checks, and see that it lowers to the same nodes at these sizes."""
        if self.compiled is None:
            return False
        nodes = self._nodes([TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors])
        pairs = zip(self.nodes, nodes, strict=True)
        return len(nodes) == len(self.nodes) and all(_same(a, b, sizes) for a, b in pairs)

    def _nodes(self, specs: Sequence[TensorSpec]) -> list[Node]:
        values = [Input(spec=spec, name="") for spec in specs]
        stored = self.api.lower(fill_slots(self.slots, values)).stored
        return reachable([item.value for item in stored], stop=lambda node: node.op is Input)


def _same(general: Node, sized: Node, sizes: dict[str, int]) -> bool:
    if general.op is not sized.op:
        return False
    for name, attr in general.attrs.items():
        if isinstance(attr, TensorSpec):
            if dims.substitute(attr.shape, sizes) != sized.attrs[name].shape:
                return False
        elif dims.substitute(attr, sizes) != sized.attrs.get(name):
            return False
    return True
