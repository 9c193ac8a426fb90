"""The text form, which is also the file format: one statement a line, in Python's syntax."""

from __future__ import annotations

import keyword
import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from opgraph.ir import dtypes
from opgraph.ir.calls import TypedNumber, fill_slots
from opgraph.ir.dims import Expr
from opgraph.ir.graph import Argument, Graph
from opgraph.ir.node import NOTES, Node, Origin, Value
from opgraph.ir.structure import Named

FORMAT_VERSION = 3

_RESERVED = re.compile("|".join([r"(c|npu|v)\d+", "version", *(t.name for t in dtypes.KNOWN)]))


def value_names(graph: Graph) -> dict[Value, str]:
    """What the text form calls each value: inputs by their names, then c0, c1... and v0, v1..."""
    names: dict[Value, str] = {}
    taken: set[str] = set()
    for value in graph.inputs:
        name = re.sub(r"\W", "_", unicodedata.normalize("NFKC", value.node.attrs["name"]))
        if not name.isidentifier():
            name = "input"
        while name in taken or keyword.iskeyword(name) or _RESERVED.fullmatch(name):
            name += f"_{len(names)}"
        names[value] = name
        taken.add(name)
    for prefix, level in ("c", graph.program), ("npu", graph.torch_npu), ("v", graph):
        values = (value for node in level.nodes for value in node.results) if level else ()
        names.update((value, f"{prefix}{index}") for index, value in enumerate(values))
    return names


def format_attribute(item: Any, names: dict[Value, str] | None = None) -> str:
    match item:
        case Value():
            return (names or {})[item]
        case Named():
            return f"Named({format_attribute(item._fields)}, {format_attribute(tuple(item))})"
        case tuple():
            members = [format_attribute(member, names) for member in item]
            return f"({', '.join(members)}{',' * (len(members) == 1)})"
        case list():
            return f"[{', '.join(format_attribute(member, names) for member in item)}]"
        case dict():
            pairs = (map(format_attribute, pair, (names, names)) for pair in item.items())
            return f"{{{', '.join(': '.join(pair) for pair in pairs)}}}"
        case TypedNumber(value, dtype):
            return f"{dtype}({format_attribute(value)})"
        case Expr():
            return f"dim({str(item)!r})"
        case complex():
            return f"complex({format_attribute(item.real)}, {format_attribute(item.imag)})"
        case float() if not math.isfinite(item):
            return f"float('{'-' * (math.copysign(1, item) < 0)}{abs(item)}')"
    return "..." if item is ... else repr(item)


def print_graph(graph: Graph) -> str:
    return "".join(f"{line}\n" for line in _lines(graph))


def _lines(graph: Graph) -> Iterator[str]:
    names = value_names(graph)
    yield f"version = {FORMAT_VERSION}"
    for value in graph.inputs:
        name = value.node.attrs["name"]
        renamed = "" if name == names[value] else f", name={name!r}"
        yield f"{names[value]} = Input({str(value.spec)!r}{renamed})"
    yield from _argument_lines(graph, names)
    yield from (f"Require({condition!r})" for condition in graph.conditions)
    for position, offset in graph.layouts:
        yield f"RequireLayout({names[graph.inputs[position]]}, offset={offset})"
    steps: dict[Origin | None, str] = {}
    if graph.program:
        yield ""
        for node in graph.program.nodes:
            yield _node_line(node, names, _source(node.origin))
            steps.setdefault(node.origin, names[node.result])
        yield f"Calls({_outputs(graph.program, names)})"
    steps.pop(None, None)
    if graph.torch_npu:
        yield ""
        for node in graph.torch_npu.nodes:
            yield _node_line(node, names, steps.get(node.origin) or _source(node.origin))
        for held in graph.torch_npu.held:
            yield f"Held{format_attribute(tuple(held), names)}"
        yield f"TorchNpuCalls({_outputs(graph.torch_npu, names)})"
    yield ""
    if graph.passes_ran:
        yield "Optimized()"
    group_ending_in = {group[-1]: group for group in graph.kernels}
    for node in graph.nodes:
        yield _node_line(node, names, steps.get(node.origin, ""))
        if node in group_ending_in:
            yield f"Kernel({names[group_ending_in[node][0].result]}, {names[node.result]})"
    returns = f"returns={format_attribute(graph.returns)}"
    yield f"Output({', '.join(filter(None, [_outputs(graph, names), returns]))})"


def _argument_lines(graph: Graph, names: dict[Value, str]) -> Iterator[str]:
    """Argument lines, unless each input is one argument. Weights are written as arguments."""
    plain = [Argument(value.node.attrs["name"], index) for index, value in enumerate(graph.inputs)]
    passed = {argument.input for argument in graph.arguments}
    arguments = [*graph.arguments, *(item for item in plain if item.input not in passed)]
    if arguments != plain:
        for name, index, view in arguments:
            place = f", {view!r}" if view else ""
            yield f"Argument({name!r}, {names[graph.inputs[index]]}{place})"


def _node_line(node: Node, names: dict[Value, str], origin: str) -> str:
    if node.op.name == "Call":
        op = node.attrs["api"]
        parts = [format_attribute(a, names) for a in fill_slots(node.attrs["args"], node.operands)]
    else:
        op = node.op.name
        parts = [names[operand] for operand in node.operands]
        parts += [f"{name}={format_attribute(attr)}" for name, attr in node.attrs.items()]
    targets = ", ".join(names[value] for value in node.results)
    types = ", ".join(str(value.spec.dense()) for value in node.results)
    return f"{targets} = {op}({', '.join(parts)}){origin and ' @ ' + origin}  # {types}"


def _source(origin: Origin | None) -> str:
    if origin is None:
        return ""
    notes = zip(NOTES, origin.notes, strict=True)
    extra = "".join(f", {name}={note!r}" for name, note in notes if note)
    return f"Source({origin.file!r}, {origin.line}{extra})"


def _outputs(graph: Graph, names: dict[Value, str]) -> str:
    parts = [names[value] for value in graph.results]
    if graph.writes:
        parts.append(f"writes={format_attribute(dict(graph.writes), names)}")
    if graph.data_sizes:
        parts.append(f"sizes={format_attribute(list(graph.data_sizes), names)}")
    return ", ".join(parts)
