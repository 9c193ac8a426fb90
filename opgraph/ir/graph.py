"""A graph: nodes in order, with what goes in, what comes out and what is written."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opgraph.ir.cached import cached_property
from opgraph.ir.calls import TypedNumber
from opgraph.ir.conditions import holds, names_in_condition
from opgraph.ir.dims import Dim, named, names_in, substitute
from opgraph.ir.errors import GraphError
from opgraph.ir.node import Input, Node, Value, adopt, reachable, watermark
from opgraph.ir.opaque import Opaque, Unmapped, places_of
from opgraph.ir.spec import TensorSpec
from opgraph.ir.structure import Named, leaves, map_leaves, named_leaves

if TYPE_CHECKING:
    import networkx as nx

Array = np.ndarray[Any, np.dtype[Any]]

# Begins the name of a size from data that counts the values which a recorded program read at one
# line, and which are now different. The graph requires it to be 0.
CHANGED = "changed_in_"
ROLES = ("weight", "gradient", "optimizer state", "argument", "other")


class Write(NamedTuple):
    """After the graph has run, `value` is stored into the caller's tensor, the input `target`."""

    target: Value
    value: Value


class DataSize(NamedTuple):
    """A named dimension whose size is read from `value`, a 0-d int64, while the graph runs."""

    size: Dim  # a number only where `Graph.at` has assumed one
    value: Value
    limit: Dim | None = None  # the largest that it can be, if that is known


class Held(NamedTuple):
    """What a recorded program kept in the buffer that `value` lies in, and for how long."""

    value: Value
    role: str  # one of `ROLES`
    until: Value | None  # a result of the last call before it was freed; None if it never was


class Argument(NamedTuple):
    """A tensor that the caller passes, and the input that it arrives in.

    Arguments that overlap a written one share an input. Unless they are the same tensor, that
    input is their flat storage, and `view` places each of them in it.
    """

    name: str
    input: int
    view: TensorSpec | None = None


class FixedLayout(NamedTuple):
    """An input that must have its spec's strides, as the program's meaning depends on them."""

    input: int
    offset: bool = False  # and its spec's storage offset


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Immutable. Every node reads the inputs as they were before any write."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]  # in running order, without the inputs
    results: tuple[Value, ...]
    writes: tuple[Write, ...] = ()
    arguments: tuple[Argument, ...] = ()
    # What the function returns: tuples, lists and dicts of result numbers and argument names.
    returns: Any = None
    # Inputs that the graph supplies itself, by position: a model's weights, captured arrays.
    weights: Mapping[int, Array] = field(default_factory=dict)
    # The same program as whole aclnn calls and views, over the same inputs. Passes leave it alone.
    program: Graph | None = None
    # Of a PyTorch model: the calls that torch_npu makes, over the same inputs. They are only shown
    # and costed, since they may give other values than `program` does, or be refused.
    torch_npu: Graph | None = None
    # Fused groups. The nodes of each stand together in `nodes`.
    kernels: tuple[tuple[Node, ...], ...] = ()
    conditions: tuple[str, ...] = ()  # on the named dimensions, such as `N <= 512`
    data_sizes: tuple[DataSize, ...] = ()  # each depends only on those before it
    layouts: tuple[FixedLayout, ...] = ()
    held: tuple[Held, ...] = ()  # only in `torch_npu`; for an exported model, only its weights
    account: Any = None  # what `optimize` did to get here
    passes_ran: bool = False  # it comes from `optimize`. Unlike the account, a file keeps this.

    @classmethod
    def of(
        cls, inputs: Sequence[Value], results: Sequence[Value], writes: Sequence[Write] = ()
    ) -> Graph:
        """The graph of all that `results` and `writes` depend on, with an argument per input."""
        outputs = [*results, *(write.value for write in writes)]
        return cls(
            inputs=tuple(inputs),
            nodes=tuple(reachable(outputs, stop=lambda node: node.op is Input)),
            results=tuple(results),
            writes=tuple(writes),
            arguments=tuple(Argument(v.node.attrs["name"], i) for i, v in enumerate(inputs)),
            returns=0 if len(results) == 1 else tuple(range(len(results))) or None,
        )

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The results, then the values written, then those that sizes are read from."""
        written = [write.value for write in self.writes]
        return (*self.results, *written, *[size.value for size in self.data_sizes])

    @cached_property
    def opaque_calls(self) -> tuple[Node, ...]:
        return tuple([node for node in self.nodes if node.op is Opaque])

    @cached_property
    def waits(self) -> tuple[Node, ...]:
        """Among torch_npu's calls: where the host takes values from the device."""
        return tuple([node for node in self.nodes if node.origin and node.origin.wait])

    @property
    def needed(self) -> tuple[Value, ...]:
        """What must be computed: the outputs, and each opaque call and wait, for its effects."""
        return (*self.outputs, *[node.result for node in (*self.opaque_calls, *self.waits)])

    def refuse_opaque_calls(self) -> None:
        """For whatever runs or exports the graph."""
        if self.opaque_calls:
            raise Unmapped(places_of(self.opaque_calls))

    @property
    def as_written(self) -> Graph | None:
        """The calls that the user's own code makes on a device."""
        return self.torch_npu or self.program

    @property
    def is_optimized(self) -> bool:
        """Whether passes have run or nodes are fused, in which case compiling runs no more."""
        return self.passes_ran or bool(self.kernels)

    @cached_property
    def result_keys(self) -> Mapping[int, str]:
        """For each result that is returned under a key, its path, such as `hidden_states_0`."""
        keyed = self.returns._asdict() if isinstance(self.returns, Named) else self.returns
        members = keyed.items() if isinstance(keyed, dict) else ()
        paths = [pair for key, member in members for pair in named_leaves(str(key), member)]
        return {leaf: path for path, leaf in paths if isinstance(leaf, int) and path}

    @cached_property
    def written_inputs(self) -> tuple[int, ...]:
        """The position of each write's target."""
        positions = {value: position for position, value in enumerate(self.inputs)}
        return tuple(positions[write.target] for write in self.writes)

    @cached_property
    def names(self) -> frozenset[str]:
        """The named dimensions."""
        return self.input_names | names_in([item.size for item in self.data_sizes])

    @cached_property
    def input_names(self) -> frozenset[str]:
        """The named dimensions that do not come from data."""
        return frozenset(name for value in self.inputs for name in value.spec.names)

    @cached_property
    def users(self) -> Mapping[Value, Sequence[Node]]:
        """The nodes that read each value, once for each time they read it."""
        users: dict[Value, list[Node]] = {value: [] for value in self.inputs}
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
            for value in node.results:
                users[value] = []
        return users

    @cached_property
    def kernel_numbers(self) -> Mapping[Node, int]:
        """For each fused node, the position of its group in `kernels`."""
        return {node: number for number, group in enumerate(self.kernels) for node in group}

    def replace(self, **changes: Any) -> Graph:
        return dataclasses.replace(self, **changes)

    def with_programs(self, change: Callable[[Graph], Graph]) -> Graph:
        """This graph with `change` applied to each of the graphs of calls that it keeps."""
        return self.replace(
            program=self.program and change(self.program),
            torch_npu=self.torch_npu and change(self.torch_npu),
        )

    def rebuilt(self, nodes: Iterable[Node], new: Mapping[Value, Value]) -> Graph:
        """This graph with other nodes, unfused, and its inputs and outputs looked up in `new`."""
        return self.replace(
            inputs=tuple([new.get(value, value) for value in self.inputs]),
            nodes=tuple(nodes),
            results=tuple([new.get(value, value) for value in self.results]),
            writes=tuple([Write(new.get(t, t), new.get(v, v)) for t, v in self.writes]),
            data_sizes=tuple(
                [x._replace(value=new.get(x.value, x.value)) for x in self.data_sizes]
            ),
            held=tuple(
                [
                    Held(new.get(x, x), role, None if y is None else new.get(y, y))
                    for x, role, y in self.held
                ]
            ),
            kernels=(),
        )

    def map(
        self,
        build: Callable[[Node, list[Value]], Sequence[Value] | None],
        inputs: Sequence[Value] | None = None,
    ) -> Graph:
        """Replace each node by `build(node, new operands)`, or keep it where that gives None.

        New nodes inherit the origin and the fused group of the node that they replace.
        """
        new = dict(zip(self.inputs, inputs or self.inputs, strict=True))
        made: dict[Node, list[Node]] = {}
        for node in self.nodes:
            operands = [new[operand] for operand in node.operands]
            mark = watermark()
            results = build(node, operands)
            if results is None:
                kept = node.with_operands(operands)
                made[node], results = [kept], kept.results
            else:
                made[node] = adopt(results, mark, node.origin)
            new.update(zip(node.results, results, strict=True))
        groups = (tuple(part for node in group for part in made[node]) for group in self.kernels)
        graph = self.rebuilt((part for parts in made.values() for part in parts), new)
        return graph.replace(kernels=tuple(filter(None, groups))) if self.kernels else graph

    def pruned(self) -> Graph:
        """Without the nodes that no output or opaque call depends on."""
        live = set(reachable(self.needed))
        groups = (tuple(node for node in group if node in live) for group in self.kernels)
        nodes = tuple(node for node in self.nodes if node in live)
        return self.replace(nodes=nodes, kernels=tuple(filter(None, groups)))

    def without_written_results(self) -> Graph:
        """Without the results that `returns` omits because it names the written argument."""
        kept = sorted({leaf for leaf in leaves(self.returns) if isinstance(leaf, int)})
        if len(kept) == len(self.results):
            return self
        returns = map_leaves(lambda x: kept.index(x) if isinstance(x, int) else x, self.returns)

        def trim(level: Graph) -> Graph:
            return level.replace(results=tuple(level.results[i] for i in kept), returns=returns)

        return trim(self).with_programs(trim)

    def requiring(self, conditions: Iterable[str]) -> Graph:
        """This graph and its calls, with more conditions on the named dimensions."""
        merged = tuple(dict.fromkeys([*self.conditions, *conditions]))
        return self.replace(conditions=merged).with_programs(lambda x: x.replace(conditions=merged))

    def at(self, sizes: Mapping[str, int]) -> Graph:
        """This graph with its named dimensions given sizes. Type rules check what they reach.

        Every node stays one node, and every value keeps its dtype. A primitive whose first result's
        dtype depends on a size must take a `dtype` attribute that overrides it.
        A size that comes from data may be left out, and then keeps its name.
        """
        unknown = self.names - self.input_names - sizes.keys()
        pending = [x for x in self.conditions if unknown and unknown & names_in_condition(x)]
        for condition in self.conditions:
            if condition not in pending and not holds(condition, sizes):
                raise GraphError(f"the graph was made for {condition}")

        known: Any = {**sizes, **{name: named(name) for name in unknown}}

        def resolve(attr: Any) -> Any:
            if isinstance(attr, tuple):
                return tuple(map(resolve, attr))
            if isinstance(attr, TensorSpec | TypedNumber):
                return attr.at(known)
            return substitute(attr, known)

        def build(node: Node, operands: list[Value]) -> Sequence[Value] | None:
            attrs = {name: resolve(attr) for name, attr in node.attrs.items()}
            if tuple(operands) == node.operands and attrs == node.attrs:
                return None
            results = Node(node.op, operands, attrs).results
            if len(results) != len(node.results):
                name = attrs.get("api", node.op.name)
                raise GraphError(f"{name} writes other tensors at these sizes; trace it with them")
            if results and results[0].dtype is not node.result.dtype:
                return Node(node.op, operands, {**attrs, "dtype": node.result.dtype}).results
            return results

        inputs = [(build(value.node, []) or [value])[0] for value in self.inputs]

        def sized(level: Graph) -> Graph:
            level = level.map(build, inputs)
            data_sizes = tuple([DataSize(*substitute(item, known)) for item in level.data_sizes])
            return level.replace(conditions=tuple(pending), data_sizes=data_sizes)

        return sized(self).with_programs(sized)

    def __repr__(self) -> str:
        return f"<Graph of {len(self.inputs)} inputs and {len(self.nodes)} nodes>"

    def __str__(self) -> str:
        from opgraph.ir.printer import print_graph

        return print_graph(self)

    def _repr_svg_(self) -> str:
        from opgraph.display.picture import to_svg

        return to_svg(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # As text, since pickling a long chain of nodes would exhaust the stack.
        from opgraph.lowering.program import parse

        return parse, (str(self), dict(self.weights))

    def to_networkx(self) -> nx.MultiDiGraph[str]:
        from opgraph.display.network import to_networkx

        return to_networkx(self)

    def to_mermaid(self) -> str:
        from opgraph.display.diagrams import to_mermaid

        return to_mermaid(self)

    def to_dot(self) -> str:
        from opgraph.display.diagrams import to_dot

        return to_dot(self)
