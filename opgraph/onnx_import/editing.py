"""Optimizes a model by taking nodes out of it, so that a runtime never gets more to do.

An export of the imported graph would add the nodes that keep opgraph's rules on values, and would
lose the patterns that runtimes fuse.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import external_data_helper, helper, numpy_helper

from opgraph.backends.onnx import weights
from opgraph.backends.onnx.model import Draft
from opgraph.ir import Graph, TensorSpec, dims
from opgraph.ir import dtypes as dt
from opgraph.onnx_import import shortcuts
from opgraph.onnx_import.ordering import captured_names, in_running_order
from opgraph.onnx_import.program import Program
from opgraph.onnx_import.reading import Model, domain_of
from opgraph.onnx_import.shortcuts import CASTS, MAY_CANCEL, MOVES, Chain
from opgraph.onnx_import.values import Known, Tensor
from opgraph.passes.pipeline import Choice, default_passes

MAX_CHAIN = 6  # nodes
_INTEGER_CONSTANTS_OPSET = 9


class Edit(NamedTuple):
    old: Chain
    new: Chain
    graphs: tuple[Graph, Graph]  # of the two

    def __str__(self) -> str:
        old, new = (", ".join(node.op_type for node in chain) for chain in (self.old, self.new))
        return f"{self.old[-1].output[0]!r}: {old} -> {'nothing' if new == 'Identity' else new}"


class Editor:
    """Changes the model's proto in place."""

    def __init__(self, model: Model, passes: Sequence[Choice] | None = None) -> None:
        program, graph = Program(model), model.proto.graph
        self.model, self.imported = model, program.graph()
        self.edits: list[Edit] = []
        self._passes = default_passes if passes is None else passes
        self._values = dict(program.scope.values)
        self._opset = program.scope.opsets.get("", 0)
        inputs = {item.name for item in graph.input} if model.proto.ir_version >= 4 else set()
        self._constants = {tensor.name for tensor in graph.initializer} - inputs
        # Where the import assumed something, or a caller may replace an initializer, the model may
        # run with other sizes and values than the import found.
        assumed = self.imported.conditions or self.imported.data_sizes
        self._is_certain = not assumed and len(self._constants) == len(graph.initializer)
        self._constants |= {x.output[0] for x in graph.node if x.op_type == "Constant"}
        self._kept = {item.name for item in graph.output}
        self._kept |= {name for node in graph.node for name in captured_names(node)}
        for note in graph.quantization_annotation:
            self._kept |= {note.tensor_name, *[x.value for x in note.quant_parameter_tensor_names]}
        self._readers = Counter([*self._kept, *[name for x in graph.node for name in x.input]])
        self._taken = set(self._values) | self._kept
        self._producers: dict[str, onnx.NodeProto] = {}

    def census(self) -> str:
        nodes = self.model.proto.graph.node
        return f"{len(nodes)} nodes and {sum(node.op_type in CASTS for node in nodes)} casts"

    def edit(self) -> None:
        graph = self.model.proto.graph
        nodes: list[onnx.NodeProto] = []
        aliases: dict[str, str] = {}
        first_results: dict[tuple[Any, ...], str] = {}
        for _, node in in_running_order(graph.node):
            node.input[:] = [aliases.get(name, name) for name in node.input]
            for made in self._replacement(node) if _is_plain(node, None) else [node]:
                same = self._same_value(made, first_results)
                if same is None or made.output[0] in self._kept:
                    nodes.append(made)
                    self._producers.update(dict.fromkeys(made.output[:1], made))
                else:
                    aliases[made.output[0]] = same
                    self._readers[same] += self._readers[made.output[0]]
                    self._readers[made.input[0]] -= 1
        _keep_needed(graph, nodes, self._kept)

    def _same_value(self, node: onnx.NodeProto, seen: dict[tuple[Any, ...], str]) -> str | None:
        """An earlier value that the node only repeats."""
        if _is_plain(node, {"Identity"}):
            return str(node.input[0])
        if "cse" not in self._passes or not _is_plain(node, CASTS):
            return None
        key = *node.input, *[item.SerializeToString() for item in node.attribute]
        first = seen.setdefault(key, node.output[0])
        return None if first == node.output[0] else first

    def _replacement(self, node: onnx.NodeProto) -> Chain:
        if constant := self._as_constant(node):
            return [constant]
        for chain in reversed(list(self._chains(node))):
            if edit := self._shortest(chain):
                self.edits.append(edit)
                self._taken.update([x.output[0] for x in edit.new])
                self._readers[chain[0].input[0]] += self._is_shared(chain)
                return edit.new
        return [node]

    def _as_constant(self, node: onnx.NodeProto) -> onnx.NodeProto | None:
        """For arithmetic on fixed sizes. Floats stay, as a runtime may round them otherwise."""
        value = self._values[node.output[0]]
        applies = "constants" in self._passes and self._opset >= _INTEGER_CONSTANTS_OPSET
        if not (applies and self._is_certain and isinstance(value, Known)):
            return None
        if (
            value.is_named
            or value.dtype is not dt.int64
            or node.op_type in ("Constant", "Identity")
        ):
            return None
        tensor = numpy_helper.from_array(value.array)
        return helper.make_node("Constant", [], node.output, node.name, value=tensor)

    def _chains(self, last: onnx.NodeProto) -> Iterator[Chain]:
        """Those that end at the node, the shortest first."""
        chain: Chain = []
        node: onnx.NodeProto | None = last
        while node and _is_plain(node, MAY_CANCEL) and len(chain) < MAX_CHAIN:
            is_arithmetic = node.op_type not in CASTS | MOVES | {"Expand"}
            if is_arithmetic and not all(map(self._is_number, node.input[1:])):
                return
            chain = [node, *chain]
            yield chain
            node = self._producers.get(node.input[0])

    def _is_number(self, name: str) -> bool:
        value = self._values.get(name)
        return not name or (isinstance(value, Known) and value.array.size == 1)

    def _is_shared(self, chain: Chain) -> bool:
        return any(self._readers[node.output[0]] > 1 for node in chain[:-1])

    def _shortest(self, chain: Chain) -> Edit | None:
        source, result = chain[0].input[0], chain[-1].output[0]
        read = [source, *filter(None, [name for node in chain for name in node.input[1:]])]
        if not all(isinstance(self._values.get(name), Tensor) for name in [*read, result]):
            return None
        given = {name: self._operand(name, name != source) for name in read}
        ends = [self._values[name].spec.dense() for name in (source, result)]
        # onnxruntime rounds to float16 at a view, and not between two neighbours that compute.
        if ends[1].dtype is dt.float16 and not any(node.op_type in CASTS for node in chain):
            return None
        for new in shortcuts.shortcuts(chain, self._is_shared(chain), self._taken):
            if new[0].op_type == "Identity" and ends[0] != ends[1]:
                continue
            graphs = shortcuts.as_graphs(self.model, given, chain, new)
            if graphs and shortcuts.are_same(graphs, self._passes):
                return Edit(chain, new, (graphs[0], graphs[1]))
        return None

    def _operand(self, name: str, may_be_known: bool) -> Known | TensorSpec:
        """What an edit may rely on: the value, or its spec, or only its dtype and rank."""
        value = self._values[name]
        if (
            may_be_known
            and isinstance(value, Known)
            and (self._is_certain or name in self._constants)
        ):
            return value
        if self._is_certain:
            return TensorSpec(value.shape, value.spec.dtype)
        prefix = f"n{id(value)}_"
        return TensorSpec(
            [dims.named(f"{prefix}{i}") for i in range(len(value.shape))], value.spec.dtype
        )

    def save(self, path: Path) -> None:
        """Initializers that were external go to a new file beside the model."""
        proto, arrays = self.model.proto, {}
        for tensor in list(proto.graph.initializer):
            value = self._values[tensor.name]
            if external_data_helper.uses_external_data(tensor) and isinstance(value, Known):
                arrays[tensor.name] = value.array
        _retain(proto.graph.initializer, lambda tensor: tensor.name not in arrays)
        for tensor in self.model.external_tensors():
            tensor.CopyFrom(self.model.loaded(tensor))
        weights.save(Draft(proto, arrays), path, external_data=bool(arrays))


def _is_plain(node: onnx.NodeProto, operators: set[str] | None) -> bool:
    """Whether it is a standard operator with one result, and if they are given, one of these."""
    is_listed = operators is None or node.op_type in operators
    return is_listed and len(node.output) == 1 and not domain_of(node)


def _keep_needed(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto], kept: set[str]) -> None:
    """Makes these the graph's nodes, less the unread ones. A custom operator may have effects."""
    needed, live = kept | {item.name for item in graph.input}, []
    for node in reversed(nodes):
        if domain_of(node) or needed.intersection(node.output) - {""}:
            live.append(node)
            needed.update(node.input, node.output)
    count = len(graph.node)
    graph.node.extend(reversed(live))
    del graph.node[:count]
    for named in graph.initializer, graph.value_info:
        _retain(named, lambda item: item.name in needed)


def _retain(items: Any, is_kept: Any) -> None:
    for position in reversed(range(len(items))):
        if not is_kept(items[position]):
            del items[position]
