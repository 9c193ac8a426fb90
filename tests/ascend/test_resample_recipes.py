"""Kernel sequences, as read in CANN's source. A star marks a kernel on AI CPU."""

import pytest

import opgraph as og
from tests.apis.harness import all_records
from tests.arrays import Maker
from tests.ascend.sequences import sequence

HALF, SINGLE, BRAIN = (f"{dtype}[1,2,8,16]" for dtype in ("f16", "f32", "bf16"))
TWICE, SOURCE = [16, 32], [1, 2, 4, 8]
PACKED_BILINEAR = "TransData TransData Cast ResizeBilinearV2 TransData"
SEQUENCES = [
    (("UpsampleNearest2dV2", HALF, TWICE, 2, 2), "UpsampleNearest3d"),
    (("UpsampleNearest2dV2", HALF, TWICE), "TransData TransData ResizeNearestNeighborV2 TransData"),
    (
        ("UpsampleNearest2d", "u8[1,2,8,16]", TWICE),
        "Transpose Transpose ResizeNearestNeighbor* Transpose",
    ),
    (("UpsampleNearestExact2d", HALF, TWICE), "Transpose UpsampleNearest Transpose"),
    (("UpsampleBilinear2d", HALF, TWICE, False, 2, 2), PACKED_BILINEAR),
    (("UpsampleBilinear2d", BRAIN, TWICE, False, 2, 2), "Cast Cast Cast UpsampleBilinear2d Cast"),
    (("UpsampleBilinear2d", SINGLE, [24, 48], False, 3, 3), "Cast UpsampleBilinear2d"),
    (("UpsampleBicubic2d", HALF, TWICE), "Cast UpsampleBicubic2d Cast"),
    (("UpsampleBicubic2d", "f32[2,2,82,8]", [2, 8]), "Transpose Transpose ResizeD Transpose"),
    (("UpsampleTrilinear3d", "f16[1,1,2,2,102]", [2, 2, 2]), "UpsampleTrilinear3d*"),
    (("UpsampleNearest1dBackward", "f16[1,2,8]", [8], [1, 2, 4]), "Cast ResizeGrad* Cast"),
    (
        ("UpsampleNearest2dBackward", HALF, [8, 16], SOURCE, 2, 2),
        "TransData UpsampleNearest2dGrad TransData",
    ),
    (("UpsampleBilinear2dBackwardV2", HALF, [8, 16], SOURCE), "Cast UpsampleBilinear2dGrad Cast"),
    (("GridSampler2D", HALF, "f16[1,3,3,2]"), "Transpose GridSample"),
    (
        ("GridSampler2DBackward", HALF, HALF, "f16[1,8,16,2]"),
        "Transpose Transpose GridSampler2DGrad Transpose",
    ),
    (("AffineGrid", "f32[1,2,3]", [1, 1, 4, 4]), "AffineGrid*"),
]
APIS = [api for api in og.apis() if api.startswith(("aclnnUpsample", "aclnnGridSampler"))]


@pytest.mark.parametrize(("call", "expected"), SEQUENCES)
def test_sequences_on_the_910b(call, expected):
    assert sequence("910B", *call) == expected


@pytest.mark.parametrize("api", APIS)
def test_every_sample_has_known_kernels(api):
    record = all_records()[api]
    for turn, dtype in enumerate(record.tested_dtypes()):
        for inputs in list(record.samples(Maker(dtype)))[turn % 2 :: 2]:
            kernels = og.launches(og.lower(api, *inputs)).kernels
            assert all(kernel.core in ("AI Core", "AI CPU") for kernel in kernels)
            assert bool(kernels) == bool(inputs[0].size)
