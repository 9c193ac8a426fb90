import networkx as nx
import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn, l0
from opgraph.ir import Kind
from opgraph.l0.core import views
from tests.passes.graphs import build, ops, optimized, reasons, traced
from tests.programs import random_program

SQUARE, PICKS = "float32[6,6]", "int32[6,6]"


def kernels(graph):
    return [[node.op.name for node in group if node.kind not in FREE] for group in graph.kernels]


FREE = (Kind.VIEW, Kind.SOURCE)


def fused(function, *specs, policy="fuse"):
    return optimized(build(function, *specs), policy)


def total(x, axis, keepdims=True):
    return l0.ReduceSumOp(x, axes=(axis,), keepdims=keepdims)


def turned(x):
    return views.permute(x, (1, 0))


def mixed_chain(x, y, z, target):
    """Twenty elementwise calls, then a loss."""
    for dtype in ("float16", "bfloat16", "float32", "int32"):
        x = aclnn.s_where(x > z, x * 1.5, (x - y).astype(dtype))
    return aclnn.l1_loss(x, target, "mean")


def test_a_mixed_chain_that_ends_in_a_loss_is_one_kernel():
    graph = optimized(
        traced(mixed_chain, "float16[256,64]", "int8[64]", "float32[256,1]", "float32[256,64]")
    )
    assert len(graph.program.nodes) == 21
    assert len(graph.kernels) == 1
    assert graph.account.memory.size == 0
    arrays = [np.ones(x.shape, x.dtype.numpy) for x in graph.inputs]
    assert og.compile(graph).plan(arrays).workspace_size < arrays[0].size


def test_a_norm_written_from_calls_is_one_kernel():
    def layer_norm(x, weight):
        centred = x.astype("float32") - aclnn.mean(x.astype("float32"), [-1], True)
        spread = aclnn.mean(centred * centred, [-1], False)[..., None] + 1e-6
        return (centred / spread**0.5).astype("float16") * weight, spread

    for shape in "2,5,8", "N,8":
        assert len(optimized(traced(layer_norm, f"float16[{shape}]", "bfloat16[8]")).kernels) == 1


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x: l0.Sqrt(total(x * x, 1, keepdims=False)), 1),
        (lambda x: l0.Cumprod(x + 1, axes=(0,)) * x, 1),
        (lambda x: total(l0.SoftmaxV2(x * 2, axes=(1,)) * x, 1), 1),
        (lambda x: x / total(x, 0, keepdims=False), 1),
        (lambda x: (x + 1, x * 2, total(x, 1)), 1),
        (lambda x: turned(l0.Exp(x)) + x, 1),
        (lambda x: total(l0.Reshape(l0.Exp(x), shape=(6, 2, 3)), 1), 1),
        (lambda x: total(l0.Reshape(l0.Exp(x), shape=(4, 9)), 1), 2),  # it joins axes
        (lambda x: views.narrow(l0.Exp(x), 0, 1, 2) + 1, 1),
        (lambda x: x / total(x, 1, keepdims=False), 2),  # each row's sum meets a column
        (lambda x: total(l0.Cumprod(x, axes=(0,)), 1), 2),
        (lambda x: total(total(x, 1), 0), 2),
        (lambda x: turned(l0.Cumprod(x, axes=(0,))) + 1, 2),
    ],
)
def test_how_many_kernels(function, count):
    graph = fused(function, SQUARE, policy=["fuse", "memory"])
    assert len(graph.kernels) == len(graph.account.memory.launches) == count


def test_costly_work_is_not_repeated():
    def both_ways(x):
        costly = l0.Exp(x)
        return costly + turned(costly)

    spread = fused(lambda x, y: x * l0.Exp(y), SQUARE, "float32[6]")
    for graph in spread, fused(both_ways, SQUARE):
        assert len(graph.kernels) == 2
        assert "costly" in reasons(graph, "fuse")
    assert kernels(fused(lambda x, y: x * -y, SQUARE, "float32[6]")) == [["Neg", "Mul"]]


def test_sharing_an_operand_yields_to_feeding_a_reader():
    graph = fused(lambda x: (total(x, 0), total(-x, 1)), SQUARE)
    assert kernels(graph) == [["ReduceSumOp"], ["Neg", "ReduceSumOp"]]


def test_no_kernel_surrounds_one_that_it_feeds():
    def function(x, picks):
        scaled = x * 2
        return scaled + l0.Take(scaled, picks, axis=0)

    graph = fused(function, SQUARE, PICKS)
    assert kernels(graph) == [["Mul"], ["Take"], ["Add"]]
    assert "cycle" in reasons(graph, "fuse") and "Take runs alone" in reasons(graph, "fuse")


def test_a_kernel_waits_for_one_that_it_does_not_feed():
    graph = fused(lambda x, y: -x + l0.Take(x, y, axis=0), SQUARE, PICKS)
    assert kernels(graph) == [["Take"], ["Neg", "Add"]]


def test_a_product_takes_cheap_work_into_its_reads_and_any_into_its_writes():
    def layer(x, weight, scale):
        hidden = l0.MatMul(l0.Exp(x), turned(weight.to("float32") * scale))
        return l0.MatMul((l0.Tanh(hidden) + x).to("float16").to("float32"), x)

    graph = fused(layer, SQUARE, "int8[6,6]", "float32[6,1]", policy=["fuse", "memory"])
    first = ["Cast", "Mul", "MatMul", "Tanh", "Add", "Cast", "Cast"]
    assert kernels(graph) == [["Exp"], first, ["MatMul"]]
    assert len(graph.account.memory.launches) == 3


def test_a_residual_joins_the_latest_product_through_its_folded_batch():
    def block(x, weight):
        hidden = x + aclnn.matmul(x, weight)
        normed = hidden * aclnn.rsqrt(aclnn.mean(hidden * hidden, [-1], True))
        return hidden + aclnn.relu(aclnn.matmul(normed, weight))

    graph = og.optimize(og.trace(block, og.spec("float32[B,5,6]"), og.spec(SQUARE)))
    norm = ["Mul", "ReduceMean", "Rsqrt", "Mul"]
    assert kernels(graph) == [["MatMulV3Nd", "Add"], norm, ["MatMulV3Nd", "Relu", "Add"]]
    assert len(og.optimize(graph.at({"B": 3}), ["memory"]).account.memory.launches) == 3


@pytest.mark.parametrize("seed", range(40))
def test_kernels_cover_the_work_and_form_no_cycle(seed):
    graph = og.optimize(random_program(seed, steps=30).graph)
    place = {node: index for index, group in enumerate(graph.kernels) for node in group}
    assert all(node in place for node in graph.nodes if node.kind not in FREE)
    edges = [(operand.node, node) for node in graph.nodes for operand in node.operands]
    quotient = nx.DiGraph((place.get(a, a), place.get(b, b)) for a, b in edges)
    quotient.remove_edges_from(list(nx.selfloop_edges(quotient)))
    assert nx.is_directed_acyclic_graph(quotient)
    assert str(og.parse(str(graph))) == str(graph)


def long_chain(x):
    for _ in range(300):
        x = -x
    return x


def test_a_kernel_has_a_bounded_size():
    assert list(map(len, fused(long_chain, "int8[4]").kernels)) == [44, 128, 128]


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({"max_nodes": 1}, lambda x: abs(-x)),
        ({"max_repeated": 0}, lambda x: -views.narrow(x, 0, 0, 1) * x),
        ({"reductions": False}, lambda x: total(-x, 1)),
        ({"max_reductions": 1}, lambda x: total(x / total(x, 1), 1)),
        ({"rows": False}, lambda x: x / total(x, 1)),
        ({"views": False}, lambda x: abs(turned(-x))),
        ({"siblings": False}, lambda x: (-x, abs(x))),
        ({"prologues": False}, lambda x: abs(l0.MatMul(-x, x))),
        ({"epilogues": False}, lambda x: abs(l0.MatMul(-x, x))),
    ],
)
def test_each_option_of_the_policy_splits_a_kernel(options, function):
    assert len(fused(function, SQUARE).kernels) == 1
    assert len(fused(function, SQUARE, policy=og.FusionPolicy(**options)).kernels) == 2


def test_a_policy_of_ones_own():
    class NoExp(og.FusionPolicy):
        def objection(self, first, second):
            return "no Exp" if "Exp" in ops([*first, *second]) else None

    graph = fused(lambda x: abs(-l0.Exp(x)), SQUARE, policy=[*og.default_passes, NoExp()])
    assert len(graph.kernels) == 2
    assert "no Exp" in reasons(graph, "fuse")
