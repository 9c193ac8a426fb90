"""Random windows, paddings and indices: opgraph refuses what PyTorch does, or gives its values."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional

import opgraph as og
from opgraph import l0
from opgraph.ir.structure import leaves
from tests.arrays import Maker, assert_close
from tests.cpu.graphs import graph_of

torch.set_num_threads(1)


def per_axis(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


def whole_numbers(*shape):
    """Their sums are exact in any order, and their maxima have ties."""
    return Maker("int8")(*shape).astype(np.float32)


def agree(api, reference, *inputs):
    try:
        expected = reference(*[torch.tensor(x) if hasattr(x, "dtype") else x for x in inputs])
    except RuntimeError:
        with pytest.raises(og.AclnnError):
            og.call(api, *inputs, backend="numpy")
        return
    assume(leaves(expected)[0].numel())
    actual = og.call(api, *inputs, backend="numpy")
    for got, wanted in zip(leaves(actual), leaves(expected), strict=True):
        assert_close(got, wanted.numpy())


@given(st.data(), st.integers(1, 3), st.booleans(), per_axis(3, 1, 3))
def test_convolution(data, rank, transposed, channels):
    groups, taken, made = channels
    sizes, kernel, stride, padding, dilation = (
        data.draw(per_axis(rank, *bounds)) for bounds in ((3, 7), (1, 3), (1, 3), (0, 2), (1, 2))
    )
    extra = tuple(data.draw(st.integers(0, step - 1)) for step in stride)
    filters = (groups * taken, made) if transposed else (groups * made, taken)
    tensors = (2, groups * taken, *sizes), (*filters, *kernel), (groups * made,)
    geometry = stride, padding, dilation, transposed, extra, groups
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        agree(
            "aclnnConvolution", torch.convolution, *[whole_numbers(*s) for s in tensors], *geometry
        )


@given(per_axis(2, 1, 9), per_axis(2, 2, 5), per_axis(2, 1, 4), per_axis(2, 0, 1), st.booleans())
def test_pooling(sizes, kernel, stride, padding, ceil_mode):
    inputs = whole_numbers(2, *sizes), kernel, stride, padding
    agree("aclnnMaxPool2dWithIndices", functional.max_pool2d_with_indices, *inputs, 1, ceil_mode)
    for count_include_pad in False, True:
        agree("aclnnAvgPool2d", functional.avg_pool2d, *inputs, ceil_mode, count_include_pad)


@given(per_axis(2, 1, 9), per_axis(2, 0, 2), per_axis(2, 1, 3))
def test_a_window_far_larger_than_the_image_costs_no_more(sizes, padding, dilation):
    """Transformers' EfficientNet pools with a kernel as long as it has channels."""
    x, kernel, stride = whole_numbers(2, *sizes), (20_000, 4), (60_000, 12)
    inputs = x, kernel, stride, padding
    agree("aclnnMaxPool2dWithIndices", functional.max_pool2d_with_indices, *inputs, 1, True)
    for count_include_pad in False, True:
        agree("aclnnAvgPool2d", functional.avg_pool2d, *inputs, True, count_include_pad)
    geometry = {"kernel": kernel, "strides": stride, "dilations": dilation, "ceil_mode": True}
    pool = partial(l0.MaxPoolV3, pads=tuple(zip(padding, padding, strict=True)), **geometry)
    graph = og.optimize(graph_of(pool, x), ["memory"])
    assert graph.results[0].shape == (2, 1, 1) and graph.account.memory.size < 4096


@given(per_axis(2, 1, 15), per_axis(2, 1, 12))
def test_adaptive_pooling(sizes, counts):
    x = whole_numbers(2, *sizes)
    agree("aclnnAdaptiveAvgPool2d", functional.adaptive_avg_pool2d, x, counts)
    agree("aclnnAdaptiveMaxPool2d", functional.adaptive_max_pool2d_with_indices, x, counts)


@given(per_axis(2, 3, 5), per_axis(4, -1, 4))
def test_padding(sizes, amounts):
    x = whole_numbers(2, *sizes)
    agree("aclnnConstantPadNd", torch.constant_pad_nd, x, amounts, 9)
    agree("aclnnReflectionPad2d", torch.ops.aten.reflection_pad2d, x, amounts)
    agree("aclnnReplicationPad2d", torch.ops.aten.replication_pad2d, x, amounts)


@given(st.lists(st.sampled_from([None, (), (3,), (2, 1)]), min_size=1, max_size=4))
def test_advanced_indexing(shapes):
    assume(shapes[-1] is not None)
    make = Maker("int64")
    x = np.arange(120).reshape(2, 3, 4, 5)
    indices = [make(*(0,) if shape is None else shape, low=-2, high=1) for shape in shapes]
    key = tuple(index if index.size else slice(None) for index in indices)
    assert_close(og.call("aclnnIndex", x, indices, backend="numpy"), np.asarray(x[key]))
