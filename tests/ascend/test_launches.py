"""The launch model against CANN's rules, with expected values worked out from those rules."""

import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opgraph as og
from opgraph import aclnn
from opgraph.ascend import Reason
from opgraph.ascend.model.workspace import allocate, padded, workspace_size
from opgraph.driver.inspection import lower_arguments
from opgraph.ir import Input
from opgraph.l0.core.structural import Take, bytes_read
from opgraph.l0.core.views import narrow
from opgraph.l0.families.create import ZerosLike
from opgraph.lowering.registry import all_apis
from opgraph.targets.examples import example_arguments
from tests.command_line import opgraph

CORE, CPU = "AI Core", "AI CPU"


def model(api, *inputs, out=None):
    return og.launches(og.lower(api, *inputs, out=out and og.spec(out)))


def ops(launches):
    return " ".join(kernel.op for kernel in launches.kernels)


def gathering(spec):
    """The kernels of Contiguous alone."""
    kernels = model("aclnnCast", spec, spec.dtype).kernels
    return [kernel for kernel in kernels if kernel.reason is Reason.INPUT_LAYOUT]


def storing(out):
    return model("aclnnInplaceCopy", out, out.dense())


@pytest.mark.parametrize(
    ("shape", "strides", "offset", "storage", "expected"),
    [
        ((6, 4), (1, 6), 0, 24, "Transpose"),
        ((4, 3), (6, 1), 0, 24, "Slice"),
        ((4, 3), (6, 1), 0, 21, "AsStrided"),
        ((4, 3), (6, 2), 0, 24, "StridedSlice"),
        ((3, 4), (1, 6), 0, 24, "Slice Transpose"),
        ((10,), (2,), 0, 20, "Slice"),
        ((10,), (2,), 0, 19, "AsStrided"),
        ((4, 6), (0, 1), 0, 6, "BroadcastTo"),
        ((1, 6, 4), (0, 1, 6), 0, 24, "Transpose BroadcastTo"),
        ((4, 3), (1, 1), 0, 6, "AsStrided"),
        ((4, 1, 3), (3, 77, 1), 5, 40, ""),
        ((4,), (-1,), 3, 4, "AsStrided"),
        ((4, 3), (6, 1), 3, 24, "Slice"),
        ((4, 3), (6, 1), 4, 30, "AsStrided"),  # each row would wrap into the next
        ((4, 3), (6, 2), 2, 30, "AsStrided"),
        ((2, 3, 2), (48, 12, 2), 0, 96, "StridedSlice"),
        ((2, 2, 2), (25, 10, 2), 0, 100, "StridedSlice"),
        ((2, 2, 2), (13, 5, 1), 0, 100, "AsStrided"),
        ((2, 3, 32), (128, 256, 1), 0, 768, "Slice Transpose"),
        ((2, 3, 64), (128, 256, 1), 0, 768, "AsStrided"),
        ((4, 10, 32, 128), (122880, 128, 3840, 1), 0, 491520, "AsStrided"),
        ((4, 512, 2, 2, 120, 120), (33177600, 57600, 240, 1, 480, 2), 0, 132710400, "AsStrided"),
        (
            (4, 511, 2, 2, 120, 120),
            (33177600, 57600, 240, 1, 480, 2),
            0,
            132710400,
            "SliceV2 Transpose",
        ),
        ((5, 4, 3), (0, 6, 1), 0, 24, "Slice BroadcastTo"),
    ],
)
def test_contiguous(shape, strides, offset, storage, expected):
    kernels = gathering(og.TensorSpec(shape, "float32", strides, offset, storage))
    assert [kernel.op for kernel in kernels] == expected.split()


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-1, 24)), max_size=4), st.integers(0, 40))
def test_any_layout_ends_as_a_dense_tensor_with_a_cause(axes, spare):
    shape, strides = [size for size, _ in axes], [stride for _, stride in axes]
    tight = og.TensorSpec(shape, "int32", strides, 12)
    spec = og.TensorSpec(shape, "int32", strides, 12, tight.storage + spare)
    kernels = gathering(spec)
    assert bool(kernels) != spec.is_contiguous
    assert all(len(kernel.cause) > len("`self` is ") for kernel in kernels)
    assert not kernels or kernels[-1].outputs[0].size == spec.size


def test_a_bool_broadcast_goes_through_int32():
    kernels = gathering(og.spec("bool[4,6]{strides=[0,1]}"))
    assert [(kernel.op, str(kernel.outputs[0])) for kernel in kernels] == [
        ("Cast", "int32[1,6]"),
        ("BroadcastTo", "int32[4,6]"),
        ("Cast", "bool[4,6]"),
    ]


@pytest.mark.parametrize(
    ("layout", "op", "on_cpu"),
    [
        ("[6,4]{strides=[1,6]}", "Transpose", "float64 complex64 complex128"),
        ("[4,3]{strides=[6,1],storage=24}", "Slice", "float64 complex64 complex128"),
        ("[4,3]{strides=[6,2],storage=24}", "StridedSlice", "float64 complex128"),
        ("[4,3]{strides=[1,1]}", "AsStrided", "float64 complex128"),
        ("[4,6]{strides=[0,1]}", "BroadcastTo", "float64 complex64 complex128 int16 uint64"),
    ],
)
def test_the_cores_of_layout_kernels(layout, op, on_cpu):
    for dtype in ["float16", "int16", "uint32", "uint64", "float64", "complex64", "complex128"]:
        (kernel,) = gathering(og.spec(dtype + layout))
        core = CPU if dtype in on_cpu.split() else CORE
        assert (kernel.op, kernel.core) == (
            "ViewCopy" if (op, core) == ("AsStrided", CPU) else op,
            core,
        )


@pytest.mark.parametrize(
    ("core", "pairs"),
    [
        (CPU, "f32>f64 u64>i64 complex64>f32 u16>f16 bool>u32 i16>bf16 bool>i16 u8>bool"),
        (CORE, "f32>f16 i64>bf16 u16>i32 u32>i64 i16>f16 bool>u8 i8>bool"),
    ],
)
def test_the_cores_of_casts(core, pairs):
    for source, target in (pair.split(">") for pair in pairs.split()):
        assert [k.core for k in model("aclnnCast", f"{source}[4]", target).kernels] == [core]


@pytest.mark.parametrize(
    ("out", "op", "core"),
    [
        ("float32[100000]", "Memcpy", "memcpy"),
        ("float32[100001]", "TensorMove", CORE),
        ("complex64[100001]", "Identity", CPU),
        ("float32[6,4]{strides=[1,6]}", "Transpose", CORE),
        ("float32[1,6,4]{strides=[0,1,6]}", "ViewCopy", CPU),
        ("float32[4,3]{strides=[6,1]}", "ViewCopy", CORE),
        ("float32[4,3]{strides=[6,2]}", "ViewCopy", CORE),
        ("float64[4,3]{strides=[6,1]}", "ViewCopy", CPU),
        ("float32[2,4,31]{strides=[999,64,1]}", "ViewCopy", CPU),
        ("float32[2,4,32]{strides=[999,64,1]}", "ViewCopy", CORE),
        ("float32[2,2,2,2,32]{strides=[9999,999,199,64,1]}", "ViewCopy", CPU),
        ("float32[3,8,2]{strides=[32,1,8]}", "ViewCopy", CORE),
    ],
)
def test_view_copy(out, op, core):
    assert [(kernel.op, kernel.core) for kernel in storing(og.spec(out)).kernels] == [(op, core)]


def test_a_copy_onto_itself_launches_nothing():
    def program(x):
        aclnn.inplace_copy(x[1:], x[1:])
        aclnn.inplace_copy(x[:2], x[2:])

    calls = og.launches(og.trace(program, og.spec("float32[4]"))).calls
    assert [ops(call) for call in calls] == ["", "Memcpy"]


def test_ai_cpu_cannot_copy_wide_unsigned_types():
    out = og.spec("uint32[2,4,3]{strides=[99,8,1]}")
    assert storing(out).calls[0].refusal.status == 561103
    verdict = og.check("aclnnCast", "int8[2,4,3]", "uint32", out)
    assert verdict.status == 561103
    assert str(verdict.suggestion) == "make `out` a contiguous uint32[2,4,3]"


def test_the_worked_example():
    stepped = "float16[1000]{strides=[2],storage=2000}"
    launches = model("aclnnGtTensor", stepped, "float32[1000]", out="float32[1000]")
    assert [(k.name, k.cause, k.bytes_moved) for k in launches.kernels] == [
        ("aclnnGtTensor_SliceAiCore_Slice", "`self` is a stepped slice", 4000),
        (
            "aclnnGtTensor_CastAiCore_Cast",
            "`self` is float16, and the call computes in float32",
            6000,
        ),
        ("aclnnGtTensor_GreaterAiCore_Greater", "the call's own work", 9000),
        ("aclnnGtTensor_CastAiCore_Cast", "`out` is float32, and the result is bool", 5000),
    ]
    buffers = [(x.spec.nbytes, x.first, x.last, x.bucket) for x in launches.calls[0].buffers]
    assert buffers == [(2000, 0, 1, 0), (4000, 1, 2, 1), (1000, 2, 3, 0)]
    assert launches.workspace == 6144


def test_cdist_backward_holds_four_expanded_tensors():
    pairs, points = "float32[256,256]", "float32[256,64]"
    assert model("aclnnCdistBackward", pairs, points, points, pairs).workspace == 67_110_912


def test_the_allocator():
    assert [padded(size) for size in (0, 480, 481, 512)] == [512, 512, 1024, 1024]
    large, small = og.spec("int8[4000]"), og.spec("int8[1]")
    buffers = allocate([(large, 0, 1), (small, 1, 1), (large, 2, 2)])
    assert ([x.bucket for x in buffers], workspace_size(buffers)) == ([0, 1, 1], 8192)


F, H, B = "float32[2,2]", "float16[2,2]", "bfloat16[2,2]"
TWICE = "BroadcastTo BroadcastTo"


@pytest.mark.parametrize(
    ("call", "expected", "last_name"),
    [
        (("GtTensor", "bool[2]", "bool[2,2]"), "Cast Cast Greater", "GreaterAiCore_Greater"),
        (("GtTensor", "int16[2]", "int16[2]"), "Greater", "GreaterAiCpu_Greater"),
        (("Cumprod", H, 0, "float32"), "Cast Cumprod", "Cumprod_Cumprod"),
        (("Cumprod", "float32[]", 0), "Cumprod", "Cumprod_Cumprod"),
        (("L1Loss", F, "float32[2]"), f"{TWICE} LpLoss", "LpLossAiCore_LpLoss"),
        (
            ("L1Loss", "int64[2]", "int64[2]", 2),
            "Sub Abs ReduceSum",
            "ReduceSumOpAiCore_ReduceSum",
        ),
        (("L1Loss", "float32[0]", "float32[0]", 1), "Fill", "FillAiCore_Fill"),
        (("HardsigmoidBackward", H, F), "Cast HardSigmoidGrad", "HardSigmoidGrad_HardSigmoidGrad"),
        (("Cdist", H, H), f"{TWICE} {TWICE} Cdist", "CdistAiCore_Cdist"),
        (("Cdist", B, B), f"{TWICE} Cast Cast {TWICE} Cdist Cast", "CastAiCore_Cast"),
        (("Cdist", "float32[2,0]", "float32[2,0]"), "Fill", "FillAiCore_Fill"),
        (("CdistBackward", F, F, F, F), f"{TWICE} {TWICE} CdistGrad", "CdistGradAiCore_CdistGrad"),
        (("Relu", F), "Relu", "Relu_Relu"),
        (("Add", H, F), "Add", "AddAiCore_Add"),
        (("Add", H, F, 2), "Cast Axpy", "AxpyAiCore_Axpy"),
        (("Mul", F, B), "Mul", "MulAiCore_Mul"),
        (("InplaceMul", F, B), "Cast Mul", "MulAiCore_Mul"),
        (("Div", H, B), "RealDiv", "RealDivAiCore_RealDiv"),
    ],
)
def test_sequences_and_profiler_names(call, expected, last_name):
    launches = model(f"aclnn{call[0]}", *call[1:])
    assert ops(launches) == expected
    assert launches.kernels[-1].name == f"aclnn{call[0]}_{last_name}"


@pytest.mark.parametrize(
    ("call", "names"),
    [
        (
            ("InplaceGtTensor", F, F),
            "aclnnGtTensor_GreaterAiCore_Greater aclnnGtTensor_CastAiCore_Cast",
        ),
        (("InplaceAdd", F, B), "aclnnAdd_AddAiCore_Add"),
        (("InplaceMuls", F, 2), "aclnnInplaceMuls_MulAiCore_Mul"),
        (
            ("RmsNorm", "float32[2,2]{strides=[4,1],storage=8}", "float32[2]"),
            "aclnnContiguous_SliceAiCore_Slice RmsNorm",
        ),
    ],
)
def test_the_api_in_a_profiler_name(call, names):
    assert [kernel.name for kernel in model(f"aclnn{call[0]}", *call[1:]).kernels] == names.split()


def test_empty_tensors_launch_nothing():
    assert ops(model("aclnnGtTensor", "float16[0,2]", "float32[2]")) == ""
    assert ops(model("aclnnCdistBackward", "float32[2,0]", F, "float32[0,2]", "float32[2,0]")) == ""


def test_each_copy_names_the_view_that_caused_it():
    def program(x, out):
        sliced = x[:, :3]
        turned = sliced.T
        aclnn.cumprod(turned[None], 0, out=out)

    first = sys._getframe().f_lineno - 4
    graph = og.trace(program, og.spec("float32[4,6]"), og.spec("float32[1,3,4]{strides=[24,8,2]}"))
    kernels = og.launches(graph).kernels
    assert [(k.argument, k.reason, k.view and k.view_origin.line - first) for k in kernels] == [
        ("input", Reason.INPUT_LAYOUT, 0),
        ("input", Reason.INPUT_LAYOUT, 1),
        ("", Reason.WORK, None),
        ("out", Reason.OUTPUT_LAYOUT, None),
    ]
    assert {kernel.source for kernel in kernels} == {f"{__file__}:{first + 2}"}
    assert all(kernel.node in graph.nodes for kernel in kernels)
    assert f"`input` is transposed, made at {__file__}:{first + 1}" in str(og.launches(graph))


def test_one_tensor_as_two_arguments():
    graph = og.trace(lambda x: aclnn.gt_tensor(x, x), og.spec("bool[3]"))
    assert [kernel.argument for kernel in og.launches(graph).kernels] == ["self", "other", ""]


def test_named_dimensions():
    graph = og.trace(lambda x: aclnn.cumprod(x.T, 0), og.spec("float32[N,3]"))
    assert og.launches(graph, {"N": 1000}).workspace == 12288
    assert ops(og.launches(graph, {"N": 1})) == "Cumprod"
    assert json.dumps(og.launches(graph, {"N": np.int64(5)}).sizes) == '{"N": 5}'
    assert "N = 64" in str(og.launches(graph))
    with pytest.raises(og.OpgraphError, match="no dimension named 'M'"):
        og.launches(graph, {"M": 2})


def test_a_graph_without_calls():
    text = "version = 1\nx = Input('float32[4,3]{strides=[1,4]}')\ny = Abs(x)\nOutput(y)"
    launches = og.launches(og.parse(text))
    assert (ops(launches), launches.workspace) == ("Transpose Abs", 512)


def test_every_api_accounts_for_its_layouts():
    for api in all_apis().values():
        graph = lower_arguments(api, example_arguments(api))
        (call,) = og.launches(graph).calls
        assert call.kernels, api.name
        assert all(kernel.node in graph.nodes for kernel in call.kernels), api.name
        for node in graph.nodes:
            if node.op.name == "Contiguous":
                assert (node in call.free) == node.operands[0].spec.is_contiguous, api.name


def test_the_command():
    printed = opgraph("launches aclnnCumprod 'float32[N,3]{strides=[1,N]}' 0 --size N=1000").out
    assert "aclnnCumprod_Cumprod_Cumprod  AI CPU (!)" in printed
    assert "12,288 bytes in bucket 0" in printed and "without kernel scratch" in printed
    assert "N=128" in opgraph("launches aclnnCumprod --size N").err


TABLE = "float32[1000,16]"


@pytest.mark.parametrize(
    ("api", "inputs", "picked", "indices"),
    [
        ("aclnnEmbedding", (TABLE, "int64[3]"), 3 * 16, 3),
        ("aclnnIndexSelect", (TABLE, 0, "int64[3]"), 3 * 16, 3),
        ("aclnnGatherV2", (TABLE, 1, "int64[2]"), 1000 * 2, 2),
        ("aclnnGather", (TABLE, 0, "int64[2,5]"), 10, 10),
        ("aclnnIndex", (TABLE, [og.spec("int64[3]")] * 2), 3, 6),
    ],
)
def test_a_gather_moves_what_it_picks_and_not_its_table(api, inputs, picked, indices):
    (*_, gather) = (x for x in model(api, *inputs).kernels if x.reason == "work")
    assert gather.bytes_moved == 2 * 4 * picked + 8 * indices


def test_bytes_read_counts_each_element_at_most_once():
    table = Input(spec=og.spec(TABLE), name="table")
    few, many = (Input(spec=og.spec(f"int64[{n},1]"), name="index") for n in (3, 5000))
    assert [bytes_read(Take(table, few, axis=0).node, i) for i in (0, 1)] == [3 * 64, 3 * 8]
    assert bytes_read(Take(table, many, axis=0).node, 0) == 1000 * 64
    assert bytes_read(narrow(table, 0, 5, 2).node, 0) == 2 * 64
    assert bytes_read(ZerosLike(table).node, 0) == 0
    assert bytes_read((table + table).node, 1) == 1000 * 64
