"""PyTorch's eager mode as the reference."""

import copy

import torch
from torch.utils._pytree import tree_leaves

import opgraph as og
from opgraph.pytorch.tensors import to_torch


def _tensors(leaf):
    if hasattr(leaf, "layers"):  # a key-value cache
        return [x for layer in leaf.layers for x in (layer.keys, layer.values)]
    return [leaf] if hasattr(leaf, "shape") else []


def outputs(returned):
    leaves = [x for leaf in tree_leaves(returned) for x in _tensors(leaf)]
    return [leaf if torch.is_tensor(leaf) else to_torch(leaf) for leaf in leaves]


def assert_like_eager(function, *examples, backend="numpy", **tolerances):
    """The same results, and the same writes to the arguments. Gives the graph."""
    ours, theirs = copy.deepcopy(examples), copy.deepcopy(examples)
    graph = og.from_torch(function, ours)
    with torch.no_grad():
        expected = outputs(function(*theirs))
    got = outputs(og.compile(graph, backend)(*outputs(ours)))
    torch.testing.assert_close(got, expected, equal_nan=True, **tolerances)
    torch.testing.assert_close(outputs(ours), outputs(theirs), equal_nan=True, **tolerances)
    return graph


def calls(graph):
    """Those that torch_npu makes, or those of a program."""
    return [
        node.attrs["api"] for node in (graph.torch_npu or graph).nodes if node.op.name == "Call"
    ]


def randn(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(dtype)
