"""Operators that cannot be mapped, and users' own mappings."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

import opgraph as og
from opgraph import aclnn
from opgraph.ir.opaque import Unmapped
from opgraph.pytorch import rules
from opgraph.views.report import report
from tests.pytorch.eager import assert_like_eager, calls, outputs, randn


@torch.library.custom_op("opgraph_tests::split", mutates_args=())
def split(x: torch.Tensor, *, scale: float = 2.0) -> tuple[torch.Tensor, torch.Tensor]:
    return x.clone(), x.sum(0) * scale


@torch.library.custom_op("opgraph_tests::add_to", mutates_args=("total",))
def add_to(x: torch.Tensor, total: torch.Tensor) -> None:
    total += x


@torch.library.custom_op("opgraph_tests::positives", mutates_args=())
def positives(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


split.register_fake(lambda x, scale=2.0: (torch.empty_like(x), x.new_empty(x.shape[1:])))
positives.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))


@pytest.fixture(autouse=True)
def forget_mappings():
    before = set(rules.RULES)
    yield
    for key in set(rules.RULES) - before:
        del rules.RULES[key]


def model(x, total):
    same, sums = split(x.relu(), scale=3.0)
    add_to(sums, total)
    return same.mul_(2) + total, x


def opaque_names(graph):
    return [call.api for call in og.launches(graph).calls if call.is_opaque]


def test_custom_operators_keep_their_shapes_writes_and_lines():
    rows = [{0: torch.export.Dim("rows")}, None]
    graph = og.from_torch(model, (randn(3, 4), randn(4)), rows)
    first, second = graph.opaque_calls
    assert [str(x.spec) for x in first.results] == ["float32[rows,4]", "float32[4]"]
    assert (second.attrs["writes"], graph.written_inputs) == ((1,), (1,))
    assert first.origin.source == f"{__file__}:{model.__code__.co_firstlineno + 1}"
    assert calls(graph) == ["aclnnRelu", "aclnnInplaceMuls", "aclnnAdd"]
    assert report(og.parse(str(graph))).to_dict()["opaque"]["calls"] == 2
    with pytest.raises(Unmapped, match=r"(?s)split.default: it is a custom.*add_to.default"):
        og.to_onnx(graph)


def test_a_collective_whose_result_is_unused_stays():
    def step(x):
        dist.all_reduce(x * 2)
        return x + 1

    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        graph = og.optimize(og.from_torch(step, randn(4)))
    finally:
        dist.destroy_process_group()
    assert "all_reduce" in opaque_names(graph)[0]
    with pytest.raises(Unmapped, match="it is a collective"):
        og.compile(graph)


def test_an_operator_that_writes_returns_its_destination():
    graph = og.from_torch(lambda x: x.cauchy_(generator=None).polygamma_(3).neg_(), randn(4))
    assert graph.opaque_calls
    assert graph.writes[0].value is graph.results[0]


def test_a_size_from_an_opaque_call_is_refused_with_every_operator():
    with pytest.raises(Unmapped, match=r"(?s)split.*positives"):
        og.from_torch(lambda x: positives(split(x)[0]), randn(3, 4))


def test_torch_compile_refuses_an_opaque_call():
    with pytest.raises(Exception, match=r"split\.default: it is a custom operator"):
        torch.compile(lambda x: split(x)[1] + 1, backend="opgraph")(randn(3, 4))


def test_mapped_operators_run_like_eager():
    @og.map_operator(split)
    def split_calls(x, *, scale):
        return x, aclnn.reduce_sum(x, [0], False, x.dtype) * scale

    @og.map_operator("opgraph_tests::add_to")
    def add_to_calls(x, total):
        total += x

    og.map_operator(torch.ops.opgraph_tests.positives)(lambda x: x[x > 0])
    assert not opaque_names(assert_like_eager(model, randn(3, 4), randn(4)))
    assert_like_eager(lambda x: split(x)[0].add_(1), randn(3, 4))  # x itself must not change
    assert_like_eager(lambda x: positives(x) * 2, randn(3, 4))
    compiled = torch.compile(lambda x: split(x)[1] + 2, backend="opgraph")
    torch.testing.assert_close(compiled(randn(3, 4)), randn(3, 4).sum(0) * 2 + 2)


def test_a_mapping_may_decline():
    og.map_operator(split)(lambda x, scale: NotImplemented)
    (call,) = og.from_torch(lambda x: split(x), randn(3, 4)).opaque_calls
    assert call.attrs["why"] == "its mapping declines these arguments"


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, scale: x, "returns 1 values; expected 2"),
        (lambda x, scale: (x, x), r"gives float32\[3,4\] as result 1; expected float32\[4\]"),
        (lambda x, scale: (x.T, x[0]), r"gives float32\[4,3\] as result 0"),
        (lambda x, scale: (x, x[0].astype("float16")), r"gives float16\[4\] as result 1"),
        (lambda x, scale: (x, np.zeros(4, "float32")), "gives a ndarray as result 1"),
        (lambda x, scale: (aclnn.inplace_relu(x), x[0]), "writes to `x`, which the operator only"),
        (lambda x, scale: x.sum(0), "raised .* no 'sum'"),
        (lambda x: x, "does not take the arguments of .*scale"),
    ],
)
def test_a_wrong_mapping_is_named(function, cause):
    with pytest.raises(og.OpgraphError, match=f"of opgraph_tests.split.default {cause}"):
        og.map_operator(split)(function)
        og.from_torch(lambda x: split(x), randn(3, 4))


def test_a_mapping_must_write_where_its_operator_does():
    @og.map_operator(add_to)
    def rebinds(x, total):
        total = total + x

    with pytest.raises(og.OpgraphError, match="writes to no argument"):
        og.from_torch(lambda x, total: add_to(x, total), (randn(4), randn(4)))
    og.map_operator(torch.ops.aten.polygamma_.default)(lambda x, n: aclnn.inplace_neg(x) * 2)
    with pytest.raises(og.OpgraphError, match="expected the argument that it writes"):
        og.from_torch(lambda x: x.polygamma_(3), randn(4))


@pytest.mark.parametrize(
    ("operator", "cause"),
    [
        ("opgraph_tests::missing", "not a registered PyTorch operator"),
        (torch.relu, "not a registered PyTorch operator"),
        (torch.ops.aten.poisson, "several overloads"),
        (torch.ops.aten.relu.default, "opgraph maps aten.relu.default itself"),
        (torch.ops.aten._neg_view.default, "returns a view"),
    ],
)
def test_only_an_operator_without_a_rule_can_be_mapped(operator, cause):
    with pytest.raises(og.OpgraphError, match=cause):
        og.map_operator(operator)(lambda x: x)


def test_a_recording_has_the_same_opaque_calls_and_mappings():
    graph = og.record(model, randn(3, 4), randn(4))
    assert opaque_names(graph) == [f"opgraph_tests.{x}.default" for x in ("split", "add_to")]
    og.map_operator(split)(lambda x, scale: (x, aclnn.reduce_sum(x, [0], False, x.dtype) * scale))
    graph = og.record(split, randn(3, 4))
    got = outputs(og.compile(graph, "numpy")(randn(3, 4) + 1))
    torch.testing.assert_close(got, list(split(randn(3, 4) + 1)))
