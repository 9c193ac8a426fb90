"""Small graphs for the passes' tests, and a check that every use of them makes."""

import inspect

import opgraph as og
from opgraph.ir import Graph, Input, Value
from opgraph.ir.verifier import verify_graph


def build(function, *specs):
    """The graph of a function of l0 values."""
    names = inspect.signature(function).parameters
    inputs = [Input(spec=og.spec(spec), name=name) for name, spec in zip(names, specs, strict=True)]
    made = function(*inputs)
    return Graph.of(inputs, [made] if isinstance(made, Value) else made)


def traced(function, *specs):
    return og.trace(function, *map(og.spec, specs))


def optimized(graph, passes=og.default_passes):
    """Each step leaves a valid graph, and the last computes the same bits as the first."""
    result = og.optimize(graph, passes)
    for step in result.account.steps:
        verify_graph(step.after)
    assert result.account.settled
    assert og.verify(graph, result, sizes=dict.fromkeys(graph.names, 5)) is None
    return result


def ops(nodes):
    """The primitives of a graph or a kernel, with each cast's type and without constants."""
    return [
        f"Cast {node.result.dtype}" if node.op.name == "Cast" else node.op.name
        for node in getattr(nodes, "nodes", nodes)
        if node.op.name != "Constant"
    ]


def reasons(graph, pass_name):
    return " / ".join(x.reason for x in graph.account.declined if x.pass_name == pass_name)
