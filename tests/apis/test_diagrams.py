"""Lowerings against the diagrams in CANN's headers."""

import itertools

import networkx as nx
import pytest

import opgraph as og
from opgraph.ir import dtypes as dt
from tests.apis.harness import all_records
from tests.reference_data import SHARED, catalog, needs_shared

pytestmark = needs_shared

EXCEPTIONS = {
    "aclnnStd": "The diagram draws the expanded mean as a tensor, though the API has no such one.",
}


def usable():
    rows = catalog().values() if SHARED.is_dir() else ()
    drawn = [row for row in rows if "diagram" in row and "diagram_doubt" not in row]
    return [row["name"] for row in drawn if row["tier"] < 2 and row["name"] in og.apis()]


def drawn_graph(name):
    diagram = catalog()[name]["diagram"]
    network = nx.DiGraph([tuple(edge) for edge in diagram["edges"]])
    for key, node in diagram["nodes"].items():
        network.add_node(key, op=node["label"] if node["kind"] == "l0" else node["kind"])
    network.remove_nodes_from([key for key, op in network.nodes(data="op") if op == "attr"])
    # A header draws an in-place tensor once or twice; an output is a vertex of its own here.
    for source, target in list(network.edges):
        if network.nodes[target]["op"] == "tensor" and network.out_degree(target):
            network.remove_edge(source, target)
            network.add_node((target, "written"), op="tensor")
            network.add_edge(source, (target, "written"))
    return network


def lowered_graph(graph):
    network = nx.DiGraph(graph.to_networkx())
    network.remove_nodes_from([key for key, op in network.nodes(data="op") if op == "Constant"])
    for _, node in network.nodes(data=True):
        node["op"] = "tensor" if node["op"] in ("Input", "Output") else node["op"]
    return network


def without_sources_of_copies(network):
    """Drops ViewCopy's destination, where a header draws it as an operand, and unused tensors."""
    for source, target in list(network.edges):
        is_copy = network.nodes[target]["op"] == "ViewCopy" and network.in_degree(target) > 1
        if is_copy and network.nodes[source]["op"] == "tensor":
            network.remove_edge(source, target)
    network.remove_nodes_from(list(nx.isolates(network)))
    return network


def casts(network):
    return [key for key, op in network.nodes(data="op") if op == "Cast"]


def matches(lowered, drawn):
    """Whether bypassing some Casts of the lowering gives the diagram."""
    for bypassed in itertools.combinations(
        casts(lowered), max(0, len(casts(lowered)) - len(casts(drawn)))
    ):
        network = lowered.copy()
        for key in bypassed:
            network.add_edges_from(itertools.product(network.pred[key], network.succ[key]))
            network.remove_node(key)
        if nx.is_isomorphic(network, drawn, node_match=lambda a, b: a["op"] == b["op"]):
            return True
    return False


def lowerings(name):
    """A diagram shows one path through an API, so any of its test samples may be the one."""
    record = all_records()[name]
    for dtype in sorted(record.tested_dtypes(), key=lambda dtype: dtype is not dt.int32):
        for inputs, _ in record.calls(dtype):
            yield without_sources_of_copies(lowered_graph(og.lower(name, *inputs)))


@pytest.mark.parametrize("name", usable())
def test_lowering_is_the_diagram(name):
    drawn = without_sources_of_copies(drawn_graph(name))
    found = any(matches(lowered, drawn) for lowered in lowerings(name))
    edges = [f"{drawn.nodes[a]['op']}>{drawn.nodes[b]['op']}" for a, b in drawn.edges]
    assert found != (name in EXCEPTIONS), EXCEPTIONS.get(name, " ".join(edges))
