"""FRACTAL_NZ and int4 tensors, byte by byte as the stand-in's kernels see them."""

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn
from opgraph.backends.npu.stand_in.calls import FRACTAL_NZ
from opgraph.lowering.registry import find_api
from opgraph.targets.examples import example_arguments
from tests.arrays import Maker

pytestmark = pytest.mark.parametrize("layout", ["recording"])
make = Maker("float16")


def tiled(matrix):
    """A float16 matrix's bytes in FRACTAL_NZ, by the format's definition."""
    rows, columns = matrix.shape
    tiles = np.zeros((-(-columns // 16), -(-rows // 16), 16, 16), np.float16)
    for (row, column), value in np.ndenumerate(matrix):
        tiles[column // 16, row // 16, row % 16, column % 16] = value
    return tiles.view(np.uint8).ravel()


def test_a_converted_weight_stays_in_tiles(cann):
    x, weight, product = make(3, 37), make(19, 37), make(3, 19)

    def layer(x, weight):
        converted = aclnn.npu_format_cast(weight)
        return aclnn.matmul_weight_nz(x, converted.T), converted

    def kernel(received):
        assert FRACTAL_NZ in received.formats
        if received.api == "aclnnNpuFormatCast":
            received.args[1][...] = tiled(received.args[0])
        else:
            assert received.args[1].tolist() == tiled(weight).tolist()
            received.args[2][...] = product

    with cann.handling(kernel):
        results = og.compile(og.trace(layer, x, weight), "npu")(x, weight)
    assert [x.tolist() for x in results] == [product.tolist(), weight.tolist()]


@pytest.mark.parametrize("name", ["MatmulWeightNz", "BatchMatMulWeightNz", "AddmmWeightNz"])
def test_the_host_tiles_an_input(cann, name):
    specs = [x for x in example_arguments(find_api(name)) if isinstance(x, og.TensorSpec)]
    arrays, seen = [make(*spec.shape) for spec in specs], []
    with cann.handling(lambda received: seen.append(received.args[len(specs) - 1].tolist())):
        og.compile(og.lower(name, *specs), "npu")(*arrays)
    matrices = arrays[-1].reshape(-1, *arrays[-1].shape[-2:])
    assert seen == [np.concatenate(list(map(tiled, matrices))).tolist()]


def test_a_part_of_tiled_matrices_is_refused(cann):
    def top(x, weight):
        return aclnn.matmul_weight_nz(x, aclnn.npu_format_cast(weight)[:16])

    arrays = make(2, 16), make(32, 16)
    with pytest.raises(og.OpgraphError, match="only whole FRACTAL_NZ"):
        og.compile(og.trace(top, *arrays), "npu")(*arrays)


def test_int4_travels_in_pairs(cann):
    weight, seen = make(2, 2, dtype="int4"), []
    weight[...] = [[1, -2], [7, -8]]
    with cann.handling(lambda received: seen.extend(received.args[1][:2].tolist())):
        og.call("WeightQuantBatchMatmulV2", make(1, 2), weight, make(2), backend="npu")
    assert seen == [0xE1, 0x87]

    def kernel(received):
        received.args[4][:2] = 0xE1, 0x87

    with cann.handling(kernel):
        y, *_ = og.call("DynamicQuantV2", make(2, 2), dst_type=29, backend="npu")
    assert y.astype(np.int8).tolist() == [[1, -2], [7, -8]]
