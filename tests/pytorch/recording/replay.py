"""A replay of a recording, against PyTorch's eager mode."""

import copy

import torch

import opgraph as og
from tests.pytorch.eager import outputs


def assert_replays(function, *examples, others=None, backend="numpy", **tolerances):
    """The replay, on `others` if given, has eager mode's results and writes. Gives the graph."""
    graph = og.record(function, *copy.deepcopy(examples))
    ours, theirs = (copy.deepcopy(others or examples) for _ in range(2))
    got = og.compile(graph, backend)(*[x.detach() for x in ours])
    torch.testing.assert_close(outputs(got), outputs(function(*theirs)), **tolerances)
    torch.testing.assert_close(ours, theirs, **tolerances)
    return graph


def launched(graph):
    """Without `aclnn`, and with a check that the 910B takes them all."""
    calls = og.launches(graph).calls
    assert not [call.refusal for call in calls if call.refusal or call.is_opaque]
    return [call.api.removeprefix("aclnn") for call in calls]
