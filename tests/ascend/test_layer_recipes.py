"""Sequences read in CANN's implementations of products, layers and rearrangements."""

import pytest

import opgraph as og
from opgraph.ascend.program.legalize import legalize
from opgraph.ir import TensorSpec
from opgraph.ir import dtypes as dt
from tests.ascend.sequences import launched, sequence


def view(shape, strides, dtype=dt.float16, offset=0, storage=None):
    return TensorSpec(shape, dtype, strides, offset, storage)


HH, BB, FF = ([f"{name}[4,3]", f"{name}[3,8]"] for name in ("f16", "bf16", "f32"))
BATCHES = "f16[2,4,3]", "f16[2,3,8]"
COLUMNS = view((4, 3), (1, 4))
NZ = "TransData TransData"

PRODUCTS = [
    ("910B", ("Matmul", *HH), "MatMulV2"),
    ("950", ("Matmul", *HH), "MatMulV3"),
    ("910B", ("Matmul", "f16[4,3]", "f32[3,8]"), "Cast MatMulV2"),
    ("910B", ("Matmul", *FF, 2), "Cast Cast MatMulV2 Cast"),
    ("910B", ("Matmul", "f16[3]", "f32[3]"), "Cast Dot"),
    ("910B", ("Matmul", "f16[4,0]", "f16[0,8]"), "Fill"),
    ("910B", ("Matmul", "f16[4,1]", "f16[1,8]"), "Mul"),
    ("910B", ("Matmul", "bf16[4,1]", "bf16[1,8]"), "MatMulV2"),
    ("910B", ("Matmul", "bf16[100,1]", "bf16[1,100]"), "Mul"),
    ("910B", ("Matmul", "f16[4096,100]", "f16[100,128]"), f"{NZ} MatMulV2 TransData"),
    ("910B", ("Matmul", "f16[4096,100]", "f16[100,256]"), f"{NZ} MatMulV3"),
    ("910B", ("Matmul", "f32[4096,100]", "f32[100,128]"), "MatMulV2"),
    ("910B", ("Matmul", "f16[8,70000]", "f16[70000,100]"), "MatMulV2"),
    ("910B", ("Matmul", "bf16[1,9216]", "bf16[9216,10240]"), "MatMulV3"),
    ("910B", ("Matmul", "f32[4,2048]", "f32[2048,8]", 4), "MatMulV3"),
    ("910B", ("Matmul", COLUMNS, "f16[3,8]"), "MatMulV2"),
    ("910B", ("Matmul", view((2, 4, 3), (12, 1, 4)), "f16[3,8]"), "Transpose MatMulV2"),
    ("910B", ("Matmul", COLUMNS, "f16[2,3,8]"), "Transpose BatchMatMulV2"),
    ("910B", ("Matmul", "f16[1,4,3]", "f16[1,3,8]"), "BatchMatMulV2"),
    ("950", ("Matmul", "f16[2,4,3]", "f16[1,3,8]"), "MatMulV3"),
    ("310P", ("Mm", "f16[16,32]", "f16[32,16]"), "MatMulV2"),
    ("310P", ("Mm", "f16[4,3]", "f16[3,16]"), f"{NZ} MatMulV2"),
    ("310P", ("Mm", "f16[16,128]", "f16[128,16]"), "MatMulV2 Cast"),
    ("910", ("Mm", "f16[16,128]", "f16[128,16]"), "MatMulV2 TransData Cast"),
    ("910", ("Mm", *FF, 1), f"Cast Cast {NZ} MatMulV2 TransData"),
    ("910B", ("BatchMatMul", *BATCHES), "BatchMatMulV2"),
    ("910B", ("BatchMatMul", "f16[2,4,3]", "f16[2,3,1]"), "BatchMatMulV3"),
    ("910B", ("BatchMatMul", "bf16[2,4,1]", "bf16[2,1,8]"), "Mul"),
    ("310P", ("BatchMatMul", *BATCHES), f"{NZ} BatchMatMulV2 TransData"),
    ("910B", ("Mv", COLUMNS, "f16[3]"), "Transpose MatMulV2"),
    ("910B", ("Mv", "f16[4,0]", "f16[0]"), "ZerosLike"),
    ("910B", ("Dot", "f16[0]", "f16[0]"), "Fill"),
    ("910B", ("Ger", "f16[4]", "f32[3]"), "Cast Ger"),
    ("910B", ("Ger", "i32[4]", "i32[3]"), "Mul"),
    ("910B", ("Addmm", "f32[4,8]", *FF), "MatMulV2 Add"),
    ("910B", ("InplaceAddmm", "f32[512,512]", "f16[512,512]", "f16[512,512]"), "GemmV3"),
    ("950", ("InplaceAddmm", "f32[512,512]", "f32[512,512]", "f32[512,512]"), "GemmV3"),
    ("950", ("Addmm", "f32[512,512]", "f32[512,512]", "f32[512,512]"), "MatMulV3 Add"),
    ("310P", ("Addmm", "f16[16]", "f16[16,128]", "f16[128,16]"), "MatMulV2 Cast Add Cast"),
    ("910B", ("Gemm", *BB, "bf16[8]"), "MatMulV2 Add"),
    ("910B", ("Gemm", *HH, "f16[4,8]", 2.0, 3.0), "Muls MatMulV2 Axpy"),
    ("950", ("Gemm", *HH, "f16[8]"), "MatMulV3"),
    ("910B", ("Baddbmm", "f16[2,4,8]", *BATCHES), "Muls BatchMatMulV2 Add"),
    ("910B", ("Baddbmm", "f16[2,4,8]", *BATCHES, 0, 1), "BatchMatMulV2 Muls"),
    ("910B", ("Baddbmm", "f16[2,4,8]", *BATCHES, 2, 3, 4), "GemmV3"),
    ("910B", ("Addbmm", "f16[4,8]", *BATCHES), "Muls BatchMatMulV2 ReduceSum Add"),
    ("910B", ("Addbmm", "f16[4,8]", *BATCHES, 0, 1), "BatchMatMulV2 ReduceSum Muls"),
    ("910B", ("Addbmm", "f16[4,8]", *BATCHES, 0, 0), "Fill"),
    ("910B", ("Addbmm", "bf16[4,8]", *BATCHES, 1, 0), "Cast Muls BroadcastTo"),
    ("910B", ("Addbmm", "f16[8]", "f16[1,4,3]", "f16[1,3,8]"), "BatchMatMulV2 ReduceSum"),
    ("910B", ("Addmv", "f16[4]", "f16[4,3]", "f16[3]"), "MatMulV2 Add"),
    ("910B", ("Addmv", "f32[4]", "f32[4,3]", "f32[3]", 2, 3), "MatMulV2 Mul Mul Add"),
    ("910B", ("Addmv", "i32[4]", "i32[4,3]", "i32[3]"), "Mul ReduceSum Add"),
    ("910B", ("Addr", "f16[4,3]", "f16[4]", "f16[3]", 2, 3), "Mul Mul Mul Add"),
    ("910B", ("Addr", "f16[4,3]", "f32[4]", "f32[3]", 0, 1), "Cast Mul"),
    ("950", ("Addr", "f16[4,3]", "f16[4]", "f16[3]"), "Addr"),
]

PACKED = "TransData MemSet TransData"
GROUPED = f"{PACKED} MemSet TransData"
IMAGE, VOLUME = "f16[1,4,8,8]", "f16[1,4,8,8,8]"
TRANSPOSED_2D, TRANSPOSED_3D = ([[1] * n, [0] * n, [1] * n, True, [0] * n] for n in (2, 3))

CONVOLUTIONS = [
    ("910B", ("Convolution", IMAGE, "f16[6,4,3,3]", "f16[6]"), f"{PACKED} Conv2D TransData"),
    ("950", ("Convolution", "bf16[1,4,8,8]", "bf16[6,4,3,3]", "bf16[6]"), "Conv2DV2"),
    (
        "910B",
        ("Convolution", "bf16[1,4,8]", "bf16[6,4,3]", "bf16[6]"),
        f"{PACKED} Cast Conv2D TransData",
    ),
    (
        "310P",
        (
            "Convolution",
            "f32[1,4,8,8]",
            "f16[6,4,3,3]",
            None,
            [1, 1],
            [0, 0],
            [1, 1],
            False,
            [0, 0],
            1,
            1,
        ),
        f"Cast {PACKED} Conv2D TransData Cast",
    ),
    ("910B", ("Convolution", IMAGE, "f16[6,4,8,8]", "f16[6]"), "BatchMatMulV2"),
    (
        "910B",
        ("Convolution", "f16[1,1,650]", "f16[6,1,64]", None, [64]),
        "Transpose MatMulV2 Transpose",
    ),
    ("910B", ("Convolution", "f16[1,8,8,4200]", "f16[6,8,3,3]"), f"{PACKED} Conv3DV2 TransData"),
    ("910B", ("Convolution", VOLUME, "f16[6,4,3,3,3]"), f"{PACKED} Conv3DV2 TransData"),
    ("910B", ("Convolution", VOLUME, "f16[6,4,1,1,1]", "f16[6]"), "Cast Conv3DV2"),
    ("910", ("Convolution", VOLUME, "f16[6,4,3,3,3]"), f"{PACKED} Conv3D TransData"),
    ("310P", ("Convolution", "f16[1,4,1,8,8]", "f16[6,4,1,3,3]"), f"{PACKED} Conv2D TransData"),
    (
        "910B",
        ("Convolution", IMAGE, "f16[4,6,3,3]", "f16[6]", *TRANSPOSED_2D),
        f"{PACKED} Conv2DTranspose TransData",
    ),
    (
        "950",
        ("Convolution", IMAGE, "f16[4,6,3,3]", "f16[6]", *TRANSPOSED_2D),
        "Cast Conv3DTransposeV2",
    ),
    (
        "910B",
        ("Convolution", VOLUME, "f16[4,6,3,3,3]", "f16[6]", *TRANSPOSED_3D),
        f"{PACKED} Conv3DTransposeV2 TransData Add",
    ),
    ("910B", ("ConvDepthwise2d", IMAGE, "f16[4,1,3,3]", [3, 3]), f"{GROUPED} Conv2D TransData"),
]

ON_CUBE = "TransData Memcpy Pooling"

POOLS = [
    ("910B", ("MaxPool", IMAGE, [2]), "TransData MaxPoolV3 TransData"),
    ("910B", ("MaxPool", "f16[1,1,2000]", [1, 1001]), "MaxPool3DWithArgmaxV2"),
    ("950", ("MaxPool", IMAGE, [2]), "MaxPoolV3"),
    ("910B", ("MaxPool2dWithIndices", IMAGE, [2]), "MaxPool3DWithArgmaxV2 Cast"),
    ("950", ("MaxPool2dWithIndices", IMAGE, [2]), "MaxPoolWithArgmaxV3"),
    ("910B", ("MaxPool3dWithArgmax", VOLUME, [2]), "MaxPool3DWithArgmaxV2"),
    ("910B", ("MaxPool2dWithMask", IMAGE, [2]), "MaxPool3DWithArgmaxV2"),
    (
        "910B",
        ("MaxPool2dWithMask", "bf16[4,8,8]", [1]),
        "Cast TransData MaxPoolWithArgmaxV1 TransData Cast",
    ),
    ("310P", ("MaxPool2dWithMask", "f32[4,8,8]", [2]), "TransData MaxPoolWithArgmaxV1 TransData"),
    ("910B", ("AdaptiveMaxPool2d", IMAGE, [2, 2]), "MaxPool3DWithArgmaxV2 Cast"),
    ("910B", ("AdaptiveMaxPool2d", IMAGE, [3, 2]), "AdaptiveMaxPool3d Cast"),
    ("910B", ("AdaptiveMaxPool2d", "f64[4,8,8]", [2, 2]), "AdaptiveMaxPool2d*"),
    ("910B", ("AdaptiveMaxPool3d", VOLUME, [3, 2, 2]), "AdaptiveMaxPool3d"),
    ("910B", ("AvgPool2d", IMAGE, [2]), f"{ON_CUBE} TransData"),
    (
        "910B",
        ("AvgPool2d", IMAGE, [2], [2], [1], False, False),
        f"{ON_CUBE} AvgPoolUpdate TransData",
    ),
    ("910B", ("AvgPool2d", "bf16[4,8,8]", [8]), "Cast ReduceMean Cast"),
    ("910B", ("AvgPool2d", "f16[4,8,16]", [2]), "Transpose AvgPool3D Transpose"),
    ("310P", ("AvgPool2d", "f16[4,300,300]", [256]), "AvgPoolV2*"),
    ("950", ("AvgPool2d", IMAGE, [2]), "AvgPoolV2"),
    ("910B", ("AvgPool3d", VOLUME, [2]), "Transpose AvgPool3D Transpose"),
    ("910B", ("AvgPool3d", VOLUME, [2, 1, 1]), "AvgPool3D"),
    ("910B", ("AvgPool3d", "f16[300,8,8,8]", [2]), "AvgPool3D"),
    ("910B", ("AdaptiveAvgPool2d", IMAGE, [1, 1]), "ReduceMean"),
    ("910B", ("AdaptiveAvgPool2d", IMAGE, [3, 2]), "Transpose AdaptiveAvgPool3d Transpose"),
    ("950", ("AdaptiveAvgPool3d", VOLUME, [3, 2, 2]), "AdaptiveAvgPool3d"),
    (
        "910",
        ("AdaptiveAvgPool2d", "f16[4,32,32]", [16, 16]),
        "AdaptiveAvgPool2dAssistMatrix* Cast Cast BatchMatMulV2 BatchMatMulV2 Cast Mul",
    ),
]

HALVES, SINGLES = ["f16[4]"] * 4, ["f32[4]"] * 4
TWO_STEPS = "BNTrainingReduce BNTrainingUpdate"

NORMS = [
    ("910B", ("LayerNorm", "f16[2,0]", [0]), "Fill Fill"),
    ("910B", ("LayerNorm", "f16[2,64]", [64], "f16[64]", "f16[64]"), "LayerNormV3 Cast Cast"),
    ("910B", ("GroupNorm", IMAGE, None, None, 1, 4, 64, 2), "OnesLike ZerosLike GroupNormSilu"),
    ("910", ("GroupNorm", "f32[1,4]", *SINGLES[:2], 1, 4, 1, 2), "GroupNorm Add Rsqrt"),
    ("910B", ("BatchNorm", IMAGE, *HALVES), "Cast Cast Cast Cast BNInfer"),
    ("910B", ("BatchNorm", IMAGE, "f16[4]", "f16[4]"), "Fill Fill Cast Cast BNInfer"),
    ("950", ("BatchNorm", IMAGE, *HALVES), "BatchNormV3"),
    ("910", ("BatchNorm", VOLUME, *SINGLES), "Transpose BNInfer Transpose"),
    ("910B", ("BatchNorm", IMAGE, *SINGLES, True), TWO_STEPS),
    ("910B", ("BatchNorm", VOLUME, *SINGLES, True), TWO_STEPS.replace("BN", "BN3D")),
    ("910B", ("BatchNorm", "f16[2,64]", *["f16[64]"] * 4, True), "Cast Cast BatchNormV3 Cast Cast"),
    ("910B", ("BatchNormElemt", IMAGE, None, *SINGLES[:3]), "Fill Mul OnesLike Div Sub BNInfer"),
]

SKIP = "i64[0]"

GATHERS = [
    ("910B", ("Embedding", "f16[10,4]", "i64[3]"), "GatherV2"),
    ("950", ("Embedding", "f16[10,4]", "i64[3]"), "Embedding"),
    ("950", ("Embedding", "f16[10,1024]", "i64[32]"), "GatherV2"),
    ("910B", ("IndexSelect", "f16[10,4]", 0, "i64[3]"), "GatherV3"),
    ("910B", ("IndexSelect", "f64[10,4]", 0, "i64[3]"), "GatherV2*"),
    ("310P", ("IndexSelect", "f16[10,4]", 0, "i64[3]"), "GatherV2"),
    ("910B", ("Gather", "f16[3,4]", 1, "i64[3,2]"), "Cast GatherElementsV2"),
    ("910B", ("Gather", "f16[3,4]", 1, "i64[2,2]"), "GatherElements"),
    ("910B", ("Gather", "i64[3,4]", 0, "i64[2,4]"), "Transpose Transpose GatherElements Transpose"),
    ("910B", ("Gather", "f32[50000,64]", 0, "i32[8,64]"), "GatherElementsV2"),
    ("910B", ("Gather", "i64[20,50000]", 1, "i64[20,1000]"), "GatherElements*"),
    ("910B", ("Gather", "i64[100,5000]", 1, "i64[100,50000]"), "GatherElements"),
    ("910B", ("Gather", "f16[9,4]", 0, view((3, 4), (1, 0), dt.int64)), "Slice GatherV2"),
    ("310P", ("Gather", "f16[256,8]", 1, "i64[256,512]"), "Cast GatherElements"),
    ("950", ("Gather", COLUMNS, 0, "i64[2,3]"), "GatherElements"),
    ("910B", ("Index", "f16[5,4]", ["i64[3]", "i64[3]"]), "IndexCheck Index"),
    ("910B", ("Index", "f16[5,4]", ["i64[3]", "i32[3]"]), "Index"),
    ("910B", ("Index", "f16[5,4]", ["i64[3,1]", "i64[3]"]), "IndexCheck Index*"),
    ("910B", ("Index", "f16[5,4]", [SKIP, "i64[3]"]), "IndexCheck Transpose Index Transpose"),
    ("910B", ("Index", "f16[5,4,32]", [SKIP, "i64[3]"]), "IndexCheck Index"),
    ("910B", ("Index", "f16[5,4,3]", ["i64[3]", SKIP, "i64[3]"]), "IndexCheck Index*"),
    ("950", ("Index", "f16[5,4,3]", ["i64[3]", SKIP, "i64[3]"]), "Index"),
    ("310P", ("Index", "f16[5]", ["i64[500001]"]), "Index*"),
]

REARRANGEMENTS = [
    ("910B", ("Cat", ["f16[2,3]"] * 32), "ConcatD"),
    ("910B", ("Cat", ["f16[2,3]"] * 33), "ConcatD ConcatD"),
    ("910B", ("Cat", ["f16[2,3]"] * 34), "ConcatD ConcatD ConcatD"),
    ("910B", ("Cat", ["f16[2,16]"] * 34), "ConcatDV2"),
    ("950", ("Cat", ["f16[2,3]"] * 34), "ConcatD"),
    ("910B", ("Cat", ["f16[2,3]", "f32[0,3]"]), "Cast"),
    ("950", ("Cat", [view((4, 3), (6, 1)), "f16[4,3]"], 1), "ConcatD"),
    ("910B", ("Stack", ["f16[2]"] * 33), "Pack Pack ConcatD"),
    ("910B", ("SplitTensor", "f16[40]", 1), "Slice SplitV Slice SplitV"),
    ("910B", ("SplitTensor", "i32[40]", 1), "SplitV*"),
    ("910B", ("SplitTensor", "f16[40]", 40), "Memcpy"),
    ("910B", ("SplitTensor", "f16[40]", 41), "SplitV"),
    ("910B", ("SplitWithSize", "f16[2,40000]", [1000] * 40, 1), "SplitV2"),
    ("910B", ("Expand", "f16[]", []), "Memcpy"),
    ("910B", ("Repeat", "f16[]", [2]), "BroadcastTo Tile"),
    ("910B", ("Repeat", "f16[]", []), "Memcpy"),
    ("910B", ("RepeatInterleaveInt", "bool[4]", 2), "BroadcastTo Cast RepeatInterleave Cast"),
    ("910B", ("RepeatInterleaveInt", "f16[4]", 1), "Memcpy"),
    ("950", ("RepeatInterleaveInt", "f16[4]", 2), "RepeatInterleave"),
    (
        "910B",
        ("RepeatInterleaveIntWithDim", "f16[2,64]", 2, 1, 128),
        "BroadcastTo RepeatInterleaveV2",
    ),
    ("910B", ("RepeatInterleaveIntWithDim", "f16[2,64]", 2, 0, 4), "BroadcastTo RepeatInterleave"),
    ("910B", ("Flatten", IMAGE), "Flatten"),
    ("950", ("Flatten", IMAGE), "Memcpy"),
    ("910B", ("Flip", "f16[4]", []), "ReverseV2"),
    ("910B", ("Roll", "f16[4,3]", [1, 1], [0, 1]), "Roll Transpose Roll Transpose"),
    ("910B", ("Roll", "bool[1,3]", [1], [1]), "Cast Roll Cast"),
    ("950", ("Roll", "f16[4,3]", [1, 1], [0, 1]), "Roll"),
    ("910B", ("ConstantPadNd", "f16[4,3]", [1, -1, 1, 1]), "PadV3 StridedSlice StridedSlice"),
    ("910B", ("ConstantPadNd", "f16[4,3]", [0, -1]), "StridedSlice"),
    ("910B", ("ConstantPadNd", "bool[4,3]", [1, 1]), "Cast Cast PadV3 Cast"),
    ("910B", ("ConstantPadNd", "f16[4,0]", [1, 1]), "Fill"),
    ("910B", ("ReflectionPad1d", "f16[4,3]", [1, -1]), "MirrorPad"),
    ("910B", ("ReflectionPad1d", "complex64[4,3]", [1, 1]), "PadV3*"),
    ("910B", ("ReplicationPad1d", "i32[4,3]", [1, -1]), "PadV3*"),
    ("910B", ("CircularPad2d", IMAGE, [1, -1, 1, 1]), "CircularPad"),
    ("910B", ("Linspace", 0, 1, 1), "Fill"),
    ("910B", ("LogSpace", 0, 3, 4), "LinSpace Pow"),
]

ROWS = 1 << 15

SLICES = [
    ("910B", ("Abs", view((ROWS, 64), (128, 1), offset=16, storage=ROWS * 128)), "SliceV2 Abs"),
    ("910B", ("Abs", view((ROWS, 64), (128, 1), offset=64, storage=ROWS * 128)), "Slice Abs"),
    ("950", ("Abs", view((ROWS, 64), (128, 1), offset=16, storage=ROWS * 128)), "Slice Abs"),
    ("910B", ("Abs", view((2, 4096, 2048), (2**24, 2048, 1), storage=2**25)), "SliceV2 Abs"),
    ("910B", ("Abs", view((2, 1024, 2048), (2**24, 2048, 1), storage=2**25)), "Slice Abs"),
]

CALLS = PRODUCTS + CONVOLUTIONS + POOLS + NORMS + GATHERS + REARRANGEMENTS + SLICES


@pytest.mark.parametrize(("chip", "call", "expected"), CALLS)
def test_sequences(chip, call, expected):
    assert sequence(chip, *call) == expected


PREFIX = view((4,), (1,), storage=8)


@pytest.mark.parametrize(
    ("chip", "call", "out", "expected"),
    [
        ("910B", ("Mm", *HH), "f32[4,8]", "MatMulV3"),
        ("910B", ("Addmm", "f16[4,8]", *HH), "f32[4,8]", "GemmV3"),
        ("910B", ("Linspace", 0, 9, 4), "i64[4]", "LinSpace Cast"),
        ("910B", ("Abs", "f16[4]"), PREFIX, "Abs"),
        ("310P", ("Abs", "f16[4]"), PREFIX, "Abs Memcpy"),
        ("310P", ("Abs", "f16[4]"), view((4,), (1,), offset=4, storage=8), "Abs"),
        ("910", ("Abs", "f16[500000]"), view((500_000,), (1,), storage=10**6), "Abs Memcpy"),
        ("910B", ("Abs", "f16[3,8,2]"), view((3, 8, 2), (20, 1, 8)), "Abs ViewCopy"),
        ("910B", ("Abs", "f16[3,5,2]"), view((3, 5, 2), (20, 1, 5)), "Abs ViewCopy*"),
    ],
)
def test_sequences_that_depend_on_the_output(chip, call, out, expected):
    assert sequence(chip, *call, out=og.spec(out)) == expected


@pytest.mark.parametrize("dtype", dt.in_order(dt.WIDE_UNSIGNED))
def test_wide_unsigned_types_follow_the_stride_rule_but_have_no_ai_cpu_copy(dtype):
    def copy(strides):
        return launched("910B", "InplaceCopy", view((4, 3), strides, dtype), f"{dtype}[4,3]")

    assert [kernel.core for kernel in copy((6, 1)).kernels] == ["AI Core"]
    assert copy((6, 1)).calls[0].refusal is None
    assert copy((8, 2)).calls[0].refusal.status == 561103


def test_names_that_depend_on_the_call():
    def names(*call):
        return [kernel.name.partition("_")[2] for kernel in launched("910B", *call).kernels]

    assert names("Embedding", "f16[1024,64]", "i64[103424]") == [
        "GatherV2WithImplModeAiCore_GatherV2"
    ]
    assert names("Embedding", "f16[1024,64]", "i64[103423]") == ["GatherV2AiCore_GatherV2"]
    assert names("Addmm", "f16[4,8]", *HH, 0, 3)[-1] == "MulsInplace_Muls"
    assert names("MaxPool", IMAGE, [2])[0] == "TransDataSpecial_TransData"
    assert names("ConvDepthwise2d", IMAGE, "f16[4,1,3,3]", [3, 3])[1:5] == [
        "TransDataToFzWithoutGroup_MemSet",
        "TransDataToFzWithoutGroup_TransData",
        "TransDataFzToDst_MemSet",
        "TransDataFzToDst_TransData",
    ]


def test_an_empty_axis_is_split_only_by_a_size_of_0():
    def status(size, dim, pieces):
        outs = [og.spec(x) for x in pieces]
        return og.check("aclnnSplitTensor", og.spec("f16[0,3]"), size, dim, outs).status

    assert status(0, 0, ["f16[0,3]"]) == status(2, 1, ["f16[0,2]", "f16[0,1]"]) == 0
    assert status(2, 0, ["f16[0,3]"]) == 161002


def test_the_npu_is_given_the_output_size_without_which_it_writes_nothing():
    graph = og.lower("aclnnRepeatInterleaveIntWithDim", og.spec("f16[2,3]"), 4, -1)
    (call,) = [node for node in legalize(graph.program).nodes if "api" in node.attrs]
    assert call.attrs["args"][1:4] == (4, -1, 12)


@pytest.mark.parametrize(
    ("chip", "width", "mode", "status"),
    [("910B", 8, 0, 0), ("910B", 8, 1, 161002), ("910B", 16, 1, 0), ("950", 8, 1, 0)],
)
def test_the_910b_averages_no_float32_in_hf32(chip, width, mode, status):
    x, out = og.spec(f"f32[4,8,{width}]"), og.spec(f"f32[4,4,{width // 2}]")
    arguments = x, [2], [2], [0], False, True, 0, mode, out
    assert og.check("aclnnAvgPool2d", *arguments, chip=chip).status == status
