"""What the records cannot say about the APIs that models use: matmul to pooling."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import opgraph as og
from opgraph import aclnn
from opgraph.l0.decompose import decompose
from tests.apis import test_diagrams as diagrams
from tests.arrays import Maker, assert_close, assert_same_bits, numpy_dtype
from tests.reference_data import catalog, needs_shared

on_both = pytest.mark.parametrize("backend", ["numpy", "cpu"])


@needs_shared
def test_lowerings_are_the_diagrams():
    rows = [row for row in catalog().values() if row["tier"] == 2 and "diagram" in row]
    names = [row["name"] for row in rows if "diagram_doubt" not in row]
    assert names
    for name in names:
        drawn = diagrams.without_sources_of_copies(diagrams.drawn_graph(name))
        # CANN turns an axis or a size into a small tensor, where a node here has an attribute.
        labels = catalog()[name]["diagram"]["nodes"]
        drawn.remove_nodes_from(k for k in labels if labels[k]["label"].endswith("Tensor"))
        assert any(diagrams.matches(lowered, drawn) for lowered in diagrams.lowerings(name)), name


def nodes(graph, name):
    return [node for node in graph.nodes if node.op.name == name]


def test_a_linear_layer_is_one_product_with_no_copy():
    def linear(x, weight):
        return aclnn.matmul(x, weight.T)

    graph = og.trace(linear, og.spec("float32[2,5,8]"), og.spec("float32[6,8]"))
    assert len(og.launches(graph).kernels) == 1
    (product,) = nodes(decompose(graph), "MatMul")
    x, weight = product.operands
    assert (x.shape, weight.spec.strides) == ((10, 8), (1, 8))


@on_both
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_round_once(dtype, backend):
    """big + 1 is not a number of the type, but (big + 1) - big is."""
    x, ones = (np.array(row, numpy_dtype(dtype)) for row in ([[2048, 1]], [[1, 1]]))
    minus_big = -x[0, :1]
    results = [
        og.call("aclnnAddmm", minus_big, x, ones.T, backend=backend),
        og.call("aclnnAddmm", -minus_big, x, ones.T, beta=-1, backend=backend),
        og.call("aclnnBaddbmm", minus_big, x[None], ones.T[None], backend=backend),
        og.call("aclnnAddmv", minus_big, x, ones[0], backend=backend),
        og.call("aclnnConvolution", x[None], ones[None], minus_big, backend=backend),
    ]
    assert [float(result.item()) for result in results] == [1] * 5
    wide = og.call("aclnnMm", x, ones.T, out=np.empty((1, 1), np.float32), backend=backend)
    assert wide.item() == 2049


@on_both
def test_use_fp16_rounds_the_factors_only(backend):
    x, ones = np.float32([[2049, 1]]), np.ones((2, 1), np.float32)
    modes = [og.call("aclnnMm", x, ones, mode, backend=backend).item() for mode in range(5)]
    assert modes == [2050, 2050, 2049, 2050, 2050]


@on_both
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_only_addr_reads_its_factors_when_alpha_is_zero(dtype, backend):
    ones, nans = np.ones((2, 2), dtype), np.full((2, 2), np.nan, dtype)
    assert og.call("aclnnAddmv", ones[0], nans, nans[0], 0, backend=backend).tolist() == [1, 1]
    assert np.isnan(og.call("aclnnAddr", ones, nans[0], nans[0], 1, 0, backend=backend)).all()


@on_both
def test_training_updates_the_running_statistics(backend):
    make = Maker()
    x, mean, variance = make(4, 3, 5), make(3), make(3, low=1)
    expected = torch.tensor(mean), torch.tensor(variance)
    functional.batch_norm(torch.tensor(x), *expected, training=True, momentum=0.25)
    og.call("aclnnBatchNorm", x, None, None, mean, variance, True, 0.25, backend=backend)
    assert_close(mean, expected[0].numpy())
    assert_close(variance, expected[1].numpy())


@on_both
@pytest.mark.parametrize(
    ("api", "arguments", "bad"),
    [
        ("aclnnEmbedding", [np.array([0, 3])], 3),
        ("aclnnEmbedding", [np.int32([-1])], -1),
        ("aclnnIndexSelect", [1, np.array([2**40])], 2**40),
        ("aclnnGather", [1, np.array([[0, 4]])], 4),
        ("aclnnIndex", [[np.array([-4])]], -4),
        ("aclnnIndex", [[np.array([0]), np.array([4])]], 4),  # inside the flattened tensor
    ],
)
def test_an_index_out_of_range_is_named(api, arguments, bad, backend):
    with pytest.raises(og.OpgraphError, match=f"index {bad} is outside an axis of size"):
        og.call(api, np.zeros((3, 4), np.float32), *arguments, backend=backend)


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_a_large_convolution_copies_no_windows(batch):
    make = Maker()
    x, weight = make(batch, 4, 290, 280), make(6, 2, 3, 3)
    compiled = og.compile(og.lower("aclnnConvolution", x, weight, padding=1, groups=2))
    assert compiled.plan([x, weight]).workspace_size <= 2 * x.nbytes  # windows would take 9 times
    expected = functional.conv2d(torch.tensor(x), torch.tensor(weight), padding=1, groups=2)
    assert_close(compiled(x, weight), expected.numpy(), 16)


def test_convolution_pads_each_side_as_told():
    make = Maker()
    x, weight = make(1, 2, 4, 5), make(3, 2, 2, 2)
    top, bottom, left, right = sides = 1, 0, 2, 3
    expected = functional.conv2d(
        functional.pad(torch.tensor(x), (left, right, top, bottom)), torch.tensor(weight)
    )
    actual = og.call("aclnnConvolution", x, weight, padding=sides, backend="numpy")
    assert_close(actual, expected.numpy(), 16)


def sequence_model(tokens, table, weight):
    batch, length = tokens.shape
    x = aclnn.layer_norm(aclnn.embedding(table, tokens) + aclnn.slice(table, 0, 0, length), [8])[0]
    x = aclnn.rms_norm(aclnn.matmul(x, weight.T), weight[0])[0]
    x = aclnn.matmul(aclnn.tril(aclnn.matmul(x, x.swapaxes(1, 2))), x)
    x = aclnn.cat([aclnn.roll(x, [-7], [1]), aclnn.flip(x, [1])], 1)
    x = aclnn.reflection_pad1d(aclnn.constant_pad_nd(x, [0, 0, 1, -1]).swapaxes(1, 2), [1, 2])
    x = aclnn.slice(aclnn.repeat_interleave_int_with_dim(x, 2, 2), 2, 1)
    return aclnn.topk(x, 2)[0], aclnn.expand(table[0], [batch, length, 8])


def image_model(x, weight):
    x = aclnn.convolution(x, weight, padding=1)
    x = aclnn.batch_norm(x, weight[0, :, 0, 0])[0]
    x = aclnn.convolution(x, weight, stride=2, transposed=True)
    x = aclnn.group_norm(x, None, None, x.shape[0], 2, x.shape[2] * x.shape[3], 2)[0]
    x = aclnn.avg_pool2d(aclnn.convolution(x, weight, padding=1), 2, 2, 0, True)
    x, indices = aclnn.max_pool2d_with_indices(x, 3, 1, 1)
    return aclnn.adaptive_avg_pool2d(aclnn.avg_pool2d(x, 3, 1, 1, False, False), [1, 1]), indices


@on_both
@pytest.mark.parametrize("sizes", [(1, 3), (3, 5)])
def test_named_dimensions_give_what_fixed_ones_do(sizes, backend):
    make = Maker()
    tokens = make(*sizes, low=0, high=9, dtype="int64")
    for model, first, arrays in (
        (sequence_model, "int64[B,S]", (tokens, make(10, 8), make(8, 8))),
        (image_model, "float32[B,2,H,4]", (make(sizes[0], 2, sizes[1], 4), make(2, 2, 3, 3))),
    ):
        named = og.compile(og.trace(model, og.spec(first), *arrays[1:]), backend)
        fixed = og.compile(og.trace(model, *arrays), backend)
        for actual, expected in zip(named(*arrays), fixed(*arrays), strict=True):
            assert_same_bits(actual, expected)


IMAGE, FILTERS = "float32[1,4,5,5]", "float32[6,4,3,3]"


@pytest.mark.parametrize(
    ("api", "arguments", "message"),
    [
        ("Mm", ["float32[2,3]", "float32[4,5]"], r"mat2 has shape \[4,5\]; expected 3 rows"),
        ("Addmm", ["float32[3]", "float32[2,2]", "float32[2,2]"], "self .* does not broadcast"),
        ("RmsNorm", ["float32[2,3]", "float32[2]"], "gamma .* the last sizes of x's"),
        ("Cat", [[]], "tensors is an empty list"),
        ("SplitTensor", ["float32[4]", 0], "splitSections is 0"),
        ("Expand", ["float32[3]", [-1, 3]], "size holds -1"),
        ("Permute", ["float32[2,3]", [0, -2]], "dims .* at most once"),
        ("ReflectionPad1d", ["float32[1,3]", [3, 0]], "padding holds 3; expected at most 2"),
        ("Topk", ["float32[3]", 4], "k is 4; expected 0 to 3"),
        ("Convolution", [IMAGE, FILTERS, None, 0], "stride .* at least 1"),
        ("Convolution", [IMAGE, FILTERS, None, 1, 0, 3], r"input .* no window of \[7,7\] fits"),
        ("Convolution", [IMAGE, FILTERS, None, 1, 0, 1, False, 0, 2], "input has 4 channels"),
        ("Convolution", [IMAGE, "float32[4,1,3,3]", None, 2, 0, 1, True, 2], "outputPadding"),
        ("AvgPool2d", [IMAGE, 3, 1, 2], "paddings adds 4 elements"),
    ],
)
def test_a_refusal_names_the_argument_and_the_rule(api, arguments, message):
    with pytest.raises(og.AclnnError, match=f"aclnn{api}: {message}") as refusal:
        og.lower(api, *arguments)
    assert refusal.value.status in (161002, 561002)
