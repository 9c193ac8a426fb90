"""Reads the text form. Lines are parsed with `ast` and never evaluated."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

from opgraph.ir import dtypes, limits
from opgraph.ir.calls import TypedNumber
from opgraph.ir.conditions import holds, names_in_condition
from opgraph.ir.dims import as_dim
from opgraph.ir.errors import GraphError, OpgraphError
from opgraph.ir.graph import ROLES, Argument, DataSize, FixedLayout, Graph, Held, Write
from opgraph.ir.node import PRIMITIVES, Input, Node, Origin, Value
from opgraph.ir.opaque import Opaque
from opgraph.ir.printer import FORMAT_VERSION
from opgraph.ir.spec import TensorSpec, parse_spec
from opgraph.ir.structure import leaves, named_tuple
from opgraph.ir.verifier import verify_graph

_DTYPES = {dtype.name: dtype for dtype in dtypes.KNOWN}
_MAKERS: dict[str, Callable[..., Any]] = {
    "dim": as_dim,
    "spec": parse_spec,
    "float": float,
    "complex": complex,
    "Named": named_tuple,
}
# The lines that define no value, and the keywords that each takes.
_KEYWORDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Argument", "Require", "Held", "Optimized", "Kernel"), ()),
    "RequireLayout": ("offset",),
    **dict.fromkeys(("Calls", "TorchNpuCalls", "Output"), ("writes", "sizes", "returns")),
}
# What type rules and `ast` raise when a line has arguments of the wrong type.
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, AssertionError)


def split_lines(text: str) -> list[str]:
    """The lines of a graph's text, if it is within the limits."""
    if len(text if text.isascii() else text.encode(errors="replace")) > limits.MAX_TEXT_BYTES:
        raise GraphError(f"the graph is longer than the limit of {limits.MAX_TEXT_BYTES:,} bytes")
    lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"), maxsplit=limits.MAX_NODES)
    if not lines[-1]:
        lines.pop()
    if len(lines) > limits.MAX_NODES:
        raise GraphError(f"the graph has more lines than the limit of {limits.MAX_NODES:,}")
    for number, line in enumerate(lines, 1):
        if len(line) > limits.MAX_LINE_LENGTH:
            limit = f"the limit of {limits.MAX_LINE_LENGTH:,} characters"
            raise GraphError(f"line {number}: longer than {limit}")
    return lines


class Parser:
    """`build_call` makes the node of an aclnn call; `check` may refuse any other node."""

    def __init__(
        self, build_call: Callable[[str, tuple[Any, ...]], Node], check: Callable[[Node], object]
    ) -> None:
        self.build_call = build_call
        self.check = check
        self.version = 0  # until the first line gives it
        self.passes_ran = False
        self.values: dict[str, Value] = {}
        self.inputs: dict[Value, int] = {}  # and their positions
        self.arguments: list[Argument] = []
        self.conditions: list[str] = []
        self.layouts: list[FixedLayout] = []
        self.held: list[Held] = []
        self.nodes: list[Node] = []
        self.positions: dict[Node, int] = {}
        self.kernels: list[tuple[Node, ...]] = []
        self.program: Graph | None = None
        self.torch_npu: Graph | None = None
        self.graph: Graph | None = None

    def parse(self, text: str) -> Graph:
        lines = split_lines(text)
        for number, line in enumerate(lines, 1):
            try:
                self._line(line.strip())
            except (RecursionError, MemoryError):
                raise GraphError(f"line {number}: nested too deeply") from None
            except (OpgraphError, SyntaxError, *_MALFORMED) as error:
                cause = error.msg if isinstance(error, SyntaxError) else error
                raise GraphError(f"line {number}: {cause}\n  {line.strip()[:200]}") from None
        if self.graph is None:
            raise GraphError(f"line {len(lines) + 1}: the graph ends without an Output line")
        return self.graph

    def _line(self, line: str) -> None:
        for statement in ast.parse(line).body:
            if self.graph:
                raise GraphError("nothing may follow the Output line")
            match statement:
                case ast.Assign([ast.Name("version")], ast.Constant(version)):
                    if self.version:
                        raise GraphError("the version is given twice")
                    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
                        raise GraphError(
                            f"this opgraph reads format versions 1 to {FORMAT_VERSION}"
                        )
                    self.version = version
                case _ if not self.version:
                    raise GraphError(f"a graph begins with `version = {FORMAT_VERSION}`")
                case ast.Assign([target], ast.BinOp(call, ast.MatMult(), origin)):
                    self._define(target, self._node(call, origin))
                case ast.Assign([target], call):
                    self._define(target, self._node(call, None))
                case ast.Expr(call):
                    self._directive(call)
                case _:
                    raise GraphError("expected a line such as `v1 = Abs(v0)`")

    def _define(self, target: ast.expr, node: Node) -> None:
        names = target.elts if isinstance(target, ast.Tuple) else [target]
        if len(names) != len(node.results):
            raise GraphError(f"{node.op.name} has {len(node.results)} results, not {len(names)}")
        for name, value in zip(names, node.results, strict=True):
            if not isinstance(name, ast.Name) or name.id in self.values or name.id in _DTYPES:
                raise GraphError(f"{ast.unparse(name)} is not a new name")
            if node.op is Input and node.attrs["name"] is None:
                node.attrs = {**node.attrs, "name": name.id}
            self.values[name.id] = value
        if node.op is Input:
            self.inputs[node.result] = len(self.inputs)
        else:
            self.positions[node] = len(self.nodes)
            self.nodes.append(node)

    def _node(self, call: ast.expr, origin: ast.expr | None) -> Node:
        op, args, attrs = self._call(call)
        if op == "Input":
            return _input(*args, **attrs)
        if op in PRIMITIVES and op != "Call":
            node = Node(PRIMITIVES[op], _all_values(args), attrs)
            self.check(node)
            if op == "NotLaunched" and self.program is None:
                raise GraphError("NotLaunched stands only among torch_npu's calls")
        elif op.startswith("acl") and not attrs and self.torch_npu is None:
            node = self.build_call(op, args)
        else:
            raise GraphError(f"{op} is neither an l0 primitive nor a call before the Calls line")
        if isinstance(origin, ast.Name):
            node.origin = _all_values([self._read(origin)])[0].node.origin
        elif origin or node.op.name == "Call":
            marker, args, attrs = self._call(origin) if origin else ("Source", (), {})
            api = node.attrs.get("name" if node.op is Opaque else "api")
            node.origin = made = Origin(api, *args, **attrs)
            texts = {type(text) for text in (made.file, *made.notes)}
            if marker != "Source" or type(made.line) is not int or texts != {str}:
                raise GraphError("expected `@ c0` or `@ Source('file.py', 12)`")
        return node

    def _directive(self, call: ast.expr) -> None:
        directive, args, attrs = self._call(call)
        if directive not in _KEYWORDS:
            raise GraphError(f"expected `v1 = {directive}(...)`, or one of {', '.join(_KEYWORDS)}")
        if unknown := attrs.keys() - _KEYWORDS[directive]:
            raise GraphError(f"{directive} takes no {min(unknown)}=")
        match directive, args, attrs:
            case "Argument", (str(name), Value() as value, *view), {} if value in self.inputs:
                if view and (len(view) > 1 or not isinstance(view[0], TensorSpec)):
                    raise GraphError("an argument's view is a spec")
                self.arguments.append(Argument(name, self.inputs[value], *view))
            case "Require", (str(condition),), {}:
                holds(condition, dict.fromkeys(names_in_condition(condition), 1))
                self.conditions.append(condition)
            case "RequireLayout", (Value() as x,), {"offset": bool(offset)} if x in self.inputs:
                self.layouts.append(FixedLayout(self.inputs[x], offset))
            case "Kernel", (Value() as first, Value() as last), {}:
                start, stop = self.positions.get(first.node), self.positions.get(last.node)
                if start is None or stop is None or start > stop:
                    raise GraphError("a kernel runs from one l0 node to a later one, or to itself")
                if self.kernels and start <= self.positions[self.kernels[-1][-1]]:
                    raise GraphError("a kernel begins after the one before it")
                self.kernels.append(tuple(self.nodes[start : stop + 1]))
            case "Held", (Value() as x, str(role), Value() | None as until), {} if role in ROLES:
                if self.program is None or self.torch_npu:
                    raise GraphError("Held stands only among torch_npu's calls")
                own = [y for y in (x, until) if y is not None and y.op is not Input]
                if not all(y.node in self.positions for y in own):
                    raise GraphError("Held takes inputs and the results of torch_npu's calls")
                self.held.append(Held(x, role, until))
            case "Optimized", (), {}:
                self.passes_ran = True
            case "Calls", results, options if self.program is None:
                self.program = self._close(results, **options)
            case "TorchNpuCalls", results, options if self.program and self.torch_npu is None:
                self.torch_npu = self._close(results, **options).replace(held=tuple(self.held))
            case "Output", results, options:
                self.graph = self._finish(self._close(results, **options))
            case _:
                raise GraphError(f"{directive}(...) has the wrong arguments, or is out of place")

    def _close(
        self, results: tuple[Any, ...], writes: Any = None, sizes: Any = (), returns: Any = ...
    ) -> Graph:
        pairs = [Write(*_all_values(pair)) for pair in dict(writes or {}).items()]
        graph = Graph.of([*self.inputs], _all_values(results), pairs)
        graph = graph.replace(
            nodes=tuple(self.nodes),
            kernels=tuple(self.kernels),
            conditions=tuple(self.conditions),
            data_sizes=tuple([DataSize(*item) for item in sizes]),
            layouts=tuple(self.layouts),
            arguments=tuple(self.arguments) or graph.arguments,
            returns=graph.returns if returns is ... else returns,
        )
        verify_graph(graph)
        self.nodes, self.kernels, self.positions = [], [], {}
        return graph

    def _finish(self, graph: Graph) -> Graph:
        known = {None, *range(len(graph.results)), *(item.name for item in graph.arguments)}
        if not all(type(leaf) is not float and leaf in known for leaf in leaves(graph.returns)):
            raise GraphError("`returns` holds something other than results and arguments")
        if {argument.input for argument in graph.arguments} != set(range(len(graph.inputs))):
            raise GraphError("an input has no Argument line")
        ones = dict.fromkeys(graph.names, 1)
        for condition in graph.conditions:
            holds(condition, ones)  # raises for a name that the graph lacks
        has_calls = any(node.op.name in ("Call", "NotLaunched") for node in graph.nodes)
        if self.program and has_calls:
            raise GraphError("a call stands before the Calls or the TorchNpuCalls line")
        if graph.kernels and has_calls:
            raise GraphError("a kernel holds l0 nodes, which follow the Calls line")
        graph = graph.replace(passes_ran=self.passes_ran)
        if self.program is None:
            return graph
        if _interface(self.program) != _interface(graph):
            raise GraphError("the calls and the l0 nodes differ in inputs, results or writes")
        if self.torch_npu and len(self.torch_npu.results) != len(graph.results):
            raise GraphError("torch_npu's calls and the l0 nodes differ in their results")
        return graph.replace(program=self.program, torch_npu=self.torch_npu).with_programs(
            lambda calls: calls.replace(arguments=graph.arguments, returns=graph.returns)
        )

    def _call(self, tree: ast.expr) -> tuple[str, tuple[Any, ...], dict[str, Any]]:
        if not (isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name)):
            raise GraphError("expected a call such as `Abs(v0)`")
        attrs = {str(item.arg): self._read(item.value) for item in tree.keywords}
        if len(attrs) < len(tree.keywords):
            raise GraphError("an attribute is given twice")
        return tree.func.id, tuple(map(self._read, tree.args)), attrs

    def _read(self, tree: ast.expr | None) -> Any:
        match tree:
            case ast.Constant(constant):
                return constant
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
                return -number
            case ast.Name(name) if name in self.values or name in _DTYPES:
                return self.values[name] if name in self.values else _DTYPES[name]
            case ast.Name(name):
                raise GraphError(f"{name} is not defined")
            case ast.Tuple(members):
                return tuple(map(self._read, members))
            case ast.List(members):
                return list(map(self._read, members))
            case ast.Dict(keys, members):
                return dict(zip(map(self._read, keys), map(self._read, members), strict=True))
            case ast.Call(ast.Name(name), [given], []) if name in _DTYPES:
                return TypedNumber(self._read(given), _DTYPES[name]).to(_DTYPES[name])
            case ast.Call(ast.Name(name), args, []) if name in _MAKERS:
                return _MAKERS[name](*map(self._read, args))
        raise GraphError(f"cannot read {ast.unparse(tree) if tree else '**'}")


def _input(spec: str, name: str | None = None) -> Node:
    if not (isinstance(spec, str) and isinstance(name, str | None)):
        raise GraphError("expected `x = Input('float16[2,3]')`")
    return Input(spec=parse_spec(spec), name=name).node


def _all_values(items: Any) -> list[Value]:
    for item in items:
        if not isinstance(item, Value):
            raise GraphError(f"expected the name of a value, not {item!r}")
    return list(items)


def _interface(graph: Graph) -> object:
    types = [(value.shape, value.dtype) for value in graph.results]
    sizes = [item.size for item in graph.data_sizes]
    return graph.inputs, types, [write.target for write in graph.writes], sizes
