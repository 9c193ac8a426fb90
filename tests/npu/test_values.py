"""What arrives at the library, and what comes back."""

import ctypes
import math

import numpy as np
import pytest
import torch

import opgraph as og
from opgraph import aclnn
from opgraph.backends.npu import abi
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import ALLOCATE
from opgraph.ir.structure import leaves, map_leaves, present_leaves
from opgraph.lowering.registry import all_apis
from opgraph.lowering.signatures.c_types import PLAIN_OPERANDS
from opgraph.lowering.signatures.parameters import Role
from tests.apis.harness import all_records
from tests.arrays import LAYOUTS, Maker, assert_same_bits, laid_out
from tests.programs import random_program
from tests.reference_data import catalog, needs_shared

IN_C = (
    "GtTensor InplaceGtTensor Cumprod InplaceCumprod L1Loss HardsigmoidBackward CdistBackward Cdist"
)
OTHER_CHIPS_ONLY = {"aclnnXlog1py"}  # the 910B has no kernel for any of their samples
# Their tensors are in FRACTAL_NZ, which no array is. test_formats.py has them.
TILED = {name for name in all_apis() if name.endswith(("WeightNz", "NpuFormatCast"))}
recording = pytest.mark.parametrize("layout", ["recording"])
make = Maker()


@needs_shared
def test_every_signature_is_the_catalogs():
    plain = {"aclDataType": "int", "char*": "char_p"}
    for name, api in all_apis().items():
        listed = [plain.get(p["ctype"], p["ctype"]) for p in catalog()[name]["params"]]
        names = ["void_p" if x.startswith("acl") else x.removesuffix("_t") for x in listed]
        wanted = [getattr(ctypes, f"c_{x}") for x in ("int32", *names, "void_p", "void_p")]
        assert list(abi.phase_one(api)) == wanted, name


@pytest.mark.parametrize("name", IN_C.split())
def test_the_headers_apis_against_torch(cann, name):
    record = all_records()[f"aclnn{name}"]
    for dtype in {dt.float32, dt.bfloat16, dt.int8} & set(record.tested_dtypes()):
        for inputs, expected in record.calls(dtype):
            record.compare(og.call(record.api, *inputs, backend="npu"), expected, inputs)


def assert_arrived(received, api, inputs):
    sent = api.convert(api.arrange(inputs, {}), lambda _, array: np.asarray(array))
    assert received.api == api.name
    for parameter, got, wanted in zip(api.parameters, received.args, sent, strict=True):
        if parameter.is_tensor and wanted is not ALLOCATE and wanted is not None:
            for pair in zip(leaves(got), leaves(wanted), strict=True):
                assert_same_bits(*pair, parameter.name)
        elif (api.name, parameter.name) == ("aclnnRepeatInterleaveIntWithDim", "outputSize"):
            x, repeats, dim = inputs
            assert got == x.shape[dim] * repeats
        elif parameter.ctype in PLAIN_OPERANDS:
            is_float = parameter.ctype.name == "float"
            assert got == (np.float32(wanted.value) if is_float else wanted.value), parameter.name
        elif wanted is not ALLOCATE:
            assert got == wanted or repr(got) == repr(wanted), parameter.name


@recording
@pytest.mark.parametrize("family", sorted({api.family for api in all_apis().values()}))
def test_every_record_through_a_recording_entry_point(cann, family):
    """The kernel checks each argument against what was sent, and stores PyTorch's results."""
    apis = [api for api in all_apis().values() if api.family == family and api.name not in TILED]
    for turn, api in enumerate(apis):
        if api.name == "aclnnBincount":  # never a single call; see test_data_sizes.py
            continue
        record = all_records()[api.name]
        dtypes = record.tested_dtypes()
        for dtype in dtypes[turn % len(dtypes) :] + dtypes:
            if sample := accepted_sample(api, record, dtype, turn):
                break
        if api.name in OTHER_CHIPS_ONLY:
            assert sample is None
            continue
        inputs, expected = sample
        sent = map_leaves(lambda x: x.copy() if isinstance(x, np.ndarray) else x, inputs)

        def kernel(received, api=api, sent=sent, expected=expected):
            assert_arrived(received, api, sent)
            role = Role.OUT if api.outputs else Role.INOUT
            pairs = zip(api.parameters, received.args, strict=True)
            outputs = [x for x in leaves([x for p, x in pairs if p.role is role]) if x is not None]
            for out, values in zip(outputs, expected, strict=True):
                if out.shape == values.shape:
                    out[...] = values
                else:
                    received.shrink(out, values)

        with cann.handling(kernel):
            results = og.compile(og.lower(api.name, *inputs), "npu", optimize=False)(
                *[x for x in leaves(inputs) if isinstance(x, np.ndarray)]
            )
        assert cann.launched() == [api.name]
        for got, wanted in zip(present_leaves(results), expected, strict=True):
            assert_same_bits(got, wanted, api.name)


@recording
def test_a_strided_member_of_a_list_is_written_through_a_dense_one(cann):
    def kernel(received):
        if received.api == "aclnnInplaceCopy":
            received.args[0][...] = received.args[1]
            return
        members, scalars, outs = received.args
        for x, scalar, out in zip(members, scalars, outs, strict=True):
            assert out.flags.c_contiguous
            out[...] = x * scalar.value

    tensors = [np.float32([[1, 2], [3, 4]]).T, np.float32([5])]
    with cann.handling(kernel):
        og.call("ForeachMulScalarList", tensors, [2.0, 3.0], out=tensors, backend="npu")
    assert [x.tolist() for x in tensors] == [[[2, 6], [4, 8]], [15]]


@recording
def test_einsum_gets_the_only_format_that_it_takes(cann):
    formats, vectors = set(), np.ones((1, 1, 1, 2), np.float32)
    with cann.handling(lambda received: formats.update(received.formats)):
        og.call("Einsum", [vectors, vectors[None].copy()], "abcd,abced->abce", backend="npu")
    assert formats == {2}  # ND


def is_one_call(api, inputs):
    """Others may come first, to find the output's size. CANN counts nothing in a 0-d tensor."""
    graph = og.lower(api.name, *inputs)
    return not graph.data_sizes or (not api.measures and inputs[0].ndim)


def accepted_sample(api, record, dtype, turn):
    """One of the first samples that has elements, and that CANN's library takes."""
    chosen = None
    for index, (inputs, expected) in enumerate(record.calls(dtype)):
        arrays = [x for x in leaves(inputs) if isinstance(x, np.ndarray)]
        if (
            all(x.size for x in arrays)
            and og.check(api.name, *api.arrange(inputs, {}))
            and is_one_call(api, inputs)
        ):
            chosen = inputs, expected
        if chosen and index >= turn % 3:
            break
    return chosen


def strict_kernel(received):
    """Computes with `numpy`, and refuses an overlap whose result CANN leaves unspecified."""
    api = all_apis()[received.api]
    pairs = list(zip(api.parameters, received.args, strict=True))
    inputs = [x for p, x in pairs if p.role is not Role.OUT]
    outputs = [x for p, x in pairs if p.role is not Role.IN]
    for out in outputs:
        for x in leaves(inputs):
            if isinstance(x, np.ndarray) and np.shares_memory(x, out):
                assert x.ctypes.data == out.ctypes.data
                assert np.squeeze(x).strides == np.squeeze(out).strides
    og.call(api.name, *inputs, out=outputs[0] if api.outputs else None, backend="numpy")


@recording
@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_programs_with_views_aliases_and_writes(cann, first):
    for program in map(random_program, range(first, first + 10)):
        expected = program.call_by_call("numpy")
        for optimize in False, True:
            compiled = og.compile(program.graph, "npu", optimize=optimize)
            with cann.handling(strict_kernel):
                program.assert_same(program.run(compiled), expected)
            launched = cann.launched()
        assert launched == [call.api for call in og.launches(compiled.graph).calls]


def step(x, y):
    mask = aclnn.gt_tensor(x.astype("float32"), y.copy())
    aclnn.cumprod(x, 0)
    return aclnn.l1_loss(mask.astype("float32"), y, "sum")


@pytest.mark.parametrize(
    ("optimize", "calls"),
    [(False, "Cast InplaceCopy GtTensor Cumprod Cast L1Loss"), (True, "GtTensor L1Loss")],
)
def test_intermediates_stay_on_the_device_and_buffers_are_reused(cann, optimize, calls):
    x, y = make(3, 4, dtype="float16"), make(3, 4)
    compiled = og.compile(og.trace(step, x, y), "npu", optimize=optimize)
    assert compiled(x, y) == pytest.approx(np.abs((x > y) - y).sum())
    assert cann.launched() == [f"aclnn{name}" for name in calls.split()]
    assert compiled(-x, y) == pytest.approx(np.abs((-x > y) - y).sum())
    counts = [
        *map(cann.take("trace").count, ("aclrtMemcpy", "aclrtSynchronizeStream", "aclrtMalloc"))
    ]
    assert counts == [3, 1, 0]


def test_a_parsed_optimized_graph_launches_what_it_did_before(cann):
    x, y = make(3, 4, dtype="float16"), make(3, 4)
    og.compile(og.parse(str(og.optimize(og.trace(step, x, y)))), "npu", optimize=False)(x, y)
    assert cann.launched() == ["aclnnGtTensor", "aclnnL1Loss"]


@pytest.mark.parametrize("traced", LAYOUTS)
def test_other_strides_than_the_traced_ones(cann, traced):
    def program(x, y):
        aclnn.inplace_gt_tensor(x[1:], y[:-1])
        return aclnn.cumprod(y.T.reshape(-1), 0), x.T

    x, y = make(3, 4), make(3, 4)
    compiled = og.compile(og.trace(program, laid_out(x, traced), laid_out(y, traced)), "npu")
    for given in LAYOUTS:
        target = laid_out(x, given)
        product, turned = compiled(target, laid_out(y, given))
        assert_same_bits(target, np.concatenate([x[:1], x[1:] > y[:-1]]))
        assert_same_bits(turned, target.T)
        np.testing.assert_allclose(product, np.cumprod(y.T), rtol=1e-6)
        assert product.flags.c_contiguous and turned.flags.c_contiguous


def test_a_broadcast_example_does_not_fix_the_values_of_later_arguments(cann):
    example, x = np.broadcast_to(np.float32(2), (2, 3)), make(2, 3)
    compiled = og.compile(og.trace(lambda x: aclnn.cumprod(x.T.reshape(6), 0), example), "npu")
    for given in example, x:
        np.testing.assert_allclose(compiled(given), np.cumprod(given.T), rtol=1e-6)


def test_a_small_view_does_not_take_its_storage_along(cann):
    """The stand-in has no room for the traced gigabyte."""
    column = og.TensorSpec([4], "float32", strides=[1 << 26])
    compiled = og.compile(og.lower("aclnnCumprod", column, 0), "npu")
    assert compiled(np.arange(1, 5, dtype=np.float32)).tolist() == [1, 2, 6, 24]


def test_named_dimensions(cann):
    compiled = og.compile(og.trace(step, og.spec("float16[N,2]"), og.spec("float32[N,2]")), "npu")
    for rows in 3, 0, 700:
        x, y = make(rows, 2, dtype="float16"), make(rows, 2)
        assert compiled(x, y) == pytest.approx(np.abs((x > y) - y).sum(), rel=1e-5)


def test_a_view_as_another_dtype_is_written_in_place(cann):
    def program(x):
        aclnn.inplace_cumprod(x[1:].view("int32")[:, 1:], 1)

    x = np.arange(1, 25, dtype=np.int16).reshape(3, 8)
    expected = x.copy()
    pairs = expected[1:].view(np.int32)[:, 1:]
    pairs[...] = np.cumprod(pairs, 1, np.int32)
    og.jit(program, "npu")(x)
    assert (x.tolist(), cann.launched()) == (expected.tolist(), ["aclnnInplaceCumprod"])


def test_divided_dimensions(cann):
    compiled = og.compile(og.trace(lambda x: aclnn.cumprod(x[::2], 0), "int32[N]"), "npu")
    for size in 0, 1, 4, 7:
        x = np.arange(2, size + 2, dtype=np.int32)
        assert compiled(x).tolist() == np.cumprod(x[::2]).tolist()


def test_all_reads_see_the_values_from_before_the_call(cann):
    x = np.array([5, 3, 2, 4, 1], np.float32)
    og.jit(lambda x: aclnn.inplace_gt_tensor(x[1:], x[:-1]), "npu")(x)
    assert x.tolist() == [5, 0, 0, 1, 0]


def test_the_gaps_of_a_strided_output_are_left_alone(cann):
    storage = np.full((2, 6), 7, np.float32)
    aclnn.gt_tensor(np.eye(2, 3), np.zeros(3), out=storage[:, ::2], backend="npu")
    assert storage.tolist() == [[1, 7, 0, 7, 0, 7], [0, 7, 1, 7, 0, 7]]


def test_an_empty_batch_gives_zeros_for_every_gradient(cann):
    x, vector, outputs = make(0, 2), make(2), (None, np.ones(2, "f"), np.ones(2, "f"))
    aclnn.batch_norm_backward(x, x, vector, None, None, vector, vector, out=outputs, backend="npu")
    assert (np.stack(outputs[1:]).tolist(), cann.launched()) == ([[0, 0], [0, 0]], [])


def test_cdist_backward_without_points_gives_zeros(cann):
    def program(grad, x1, x2, out):
        aclnn.cdist_backward(grad, x1, x2, grad, 2, out=out[:, ::2])

    out = np.ones((2, 4), np.float32)
    og.jit(program, "npu")(make(2, 0), make(2, 2), make(0, 2), out)
    assert out.tolist() == [[0, 1, 0, 1]] * 2


@pytest.mark.parametrize(("layout", "sent"), [("recording 8.x", -1), ("recording", math.inf)])
@pytest.mark.parametrize("p", [-1, math.inf])
def test_each_release_gets_its_own_spelling_of_infinity(cann, sent, p):
    received = []
    with cann.handling(lambda call: received.append(call.args[4])):
        aclnn.cdist_backward(*[make(2, 2)] * 4, p, backend="npu")
    assert received == [sent]


@recording
def test_every_tensor_gets_the_format_of_its_rank(cann):
    formats = []
    with cann.handling(lambda call: formats.append(call.formats)):
        geometry = {"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1]}
        aclnn.convolution(make(1, 1, 3, 3), make(1, 1, 2, 2), **geometry, backend="npu")
        for rank in range(2, 7):
            aclnn.relu(make(*[2] * rank), backend="npu")
    assert formats == [{0}, {2}, {47}, {0}, {30}, {2}]


@recording
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_convolution_sends_its_defaults_and_bare_integers_for_each_axis(cann, rank):
    x, weight = make(1, 1, *[4] * rank), make(1, 1, *[2] * rank)
    received = []
    with cann.handling(lambda call: received.append(tuple(call.args[3:8]))):
        aclnn.convolution(x, weight, backend="npu")
        aclnn.convolution(x, weight, stride=2, transposed=True, output_padding=1, backend="npu")
    zeros, ones, twos = ((number,) * rank for number in range(3))
    assert received == [(ones, zeros, ones, False, zeros), (twos, zeros, ones, True, ones)]


@recording
def test_only_a_list_of_one_stride_is_the_librarys_to_refuse(cann):
    x, weight = make(1, 1, 3, 3), make(1, 1, 2, 2)
    received = []
    with cann.handling(lambda call: received.append(call.args[2])):
        aclnn.conv_depthwise2d(x, weight, 2, backend="npu")
    assert received == [(2, 2)]
    with pytest.raises(og.AclnnError, match="stride has one value"):
        aclnn.convolution(x, weight, stride=[1], backend="npu")


@recording
def test_a_new_axis_has_no_stride_of_0_for_cann_to_broadcast(cann):
    strides = []
    with cann.handling(lambda call: strides.append(call.args[0].strides)):
        og.jit(lambda x: aclnn.neg(x.T[None]), "npu")(make(2, 3))
    assert strides == [(12, 4, 12)]


def test_torch_tensors(cann):
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], dtype=torch.bfloat16)
    aclnn.inplace_cumprod(x.T, 1, backend="npu")
    assert x.tolist() == [[1, 2], [3, 8]]
