"""An output that is null, or that a mask turns off, is neither allocated nor written."""

from __future__ import annotations

from unittest.mock import Mock, patch

import numpy as np
import pytest

import opgraph as og
from opgraph.ascend.recipes.declare import RECIPES
from opgraph.ascend.recipes.steps import fill
from opgraph.backends.npu.descriptors import c_arguments
from opgraph.backends.npu.placement import Placed
from opgraph.lowering.checks import masked_outputs
from opgraph.lowering.operands import Bools, Out, Tensor
from opgraph.targets.tensors import load_with_tensors
from tests.apis.declaring import declared

X = np.float32([1, -2])


def neg_and_abs(x: Tensor, mask: Bools, neg: Out | None, size: Out | None) -> None:
    outputs = masked_outputs("mask", mask, neg=neg, size=size)
    for out, result in zip(outputs, (-x.load(), abs(x.load())), strict=True):
        if out:
            out.store(result)


@pytest.fixture(scope="module")
def api():
    with declared("aclnnNegAndAbs", "neg", neg_and_abs) as made:
        yield made


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_masked_outputs_are_none_and_stay_as_they_were(api, backend):
    for _ in range(4):  # the later calls take the native entry
        kept = np.float32([7, 7])
        for out in None, (kept, None), (og.ABSENT, None):
            neg, size = og.call(api.name, X, [False, True], out=out, backend=backend)
            assert (neg, size.tolist(), kept.tolist()) == (None, [1, 2], [7, 7])
        assert og.call(api.name, X, [False, False], backend=backend) == (None, None)


def test_null_is_not_allocation():
    x = np.float32([[1, 3]])
    for _ in range(4):
        for mean_out, wanted in (og.ABSENT, None), (None, [[2]]):
            _, mean, rstd = og.call("layer_norm", x, [2], eps=0, out=(None, mean_out, None))
            assert (mean if mean is None else mean.tolist(), rstd.tolist()) == (wanted, [[1]])
    with pytest.raises(og.AclnnError, match="out is null"):
        og.call("neg", x, out=og.ABSENT)


def test_a_mask_must_fit_the_outputs(api):
    assert og.check(api.name, X, [True, False], X, None)
    assert og.check(api.name, X, [False, False], None, None)
    assert og.check(api.name, X, [True, True], X, None).status == 161001
    assert og.check(api.name, X, [True], X, X).status == 161002


@pytest.mark.parametrize("mask", [(False, True), (False, False)])
def test_traces_and_graph_text(api, mask):
    graph = og.trace(lambda x: og.call(api.name, x, mask), X)
    assert str(og.parse(str(graph))) == str(graph)
    neg, size = og.compile(og.parse(str(graph)))(X)
    assert neg is None
    assert size.tolist() == [1, 2] if mask[1] else size is None
    assert [kernel.op for kernel in og.launches(graph).kernels] == ["Abs"] * mask[1]


def test_a_recipe_gets_none(api):
    recipe = Mock(side_effect=lambda chip, x, mask, neg, size: fill(size))
    with patch.dict(RECIPES, {api.name: recipe}):
        og.launches(og.lower(api.name, "float16[3]", [False, True]))
    assert recipe.call_args.args[3] is None


def test_the_library_gets_a_null_pointer(api):
    (call,) = og.lower(api.name, X, [False, True]).program.nodes
    places = {x: Placed(0, x.spec) for x in (*call.operands, *call.results)}
    assert [x is None for x in c_arguments(Mock(), api, call, places)[2:]] == [True, False]


def test_the_command_line_saves_only_present_outputs(api):
    words = ["float32[2]", "[false,true]"]
    assert list(map(str, load_with_tensors(api.name, [*words, "size=a.npy"])[2])) == ["a.npy"]
    with pytest.raises(og.OpgraphError, match="neg is absent"):
        load_with_tensors(api.name, [*words, "size=a.npy", "neg=b.npy"])
