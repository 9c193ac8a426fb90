"""The APIs that make tensors: outputs of every type, named sizes and refusals."""

import numpy as np
import pytest
import torch

import opgraph as og
from opgraph import aclnn
from opgraph.ir import dtypes as dt
from opgraph.lowering.registry import find_api
from tests.arrays import assert_close, laid_out

BACKENDS = pytest.mark.parametrize("backend", ["numpy", "cpu"])


@BACKENDS
@pytest.mark.parametrize(
    ("api", "inputs", "reference"),
    [
        ("aclnnArange", (-5, 3000, 7), torch.arange),
        ("aclnnRange", (9, -3, -3), torch.ops.aten.range.step),
        ("aclnnLinspace", (3, 100, 8), torch.linspace),
        ("aclnnLogSpace", (-2, 3, 9, 3.0), torch.logspace),
        ("aclnnEye", (3, 4), torch.eye),
    ],
)
def test_every_output_type(api, inputs, reference, backend):
    for dtype in dt.in_order(find_api(api).outputs[0].dtypes):
        computed_in = torch.float64 if dtype.is_float else getattr(torch, dtype.name)
        expected = reference(*inputs, dtype=computed_in).numpy().astype(dtype.numpy)
        out = laid_out(np.zeros_like(expected), "stepped")
        og.call(api, *inputs, out=out, backend=backend)
        assert_close(out, expected, note=dtype.name)


@BACKENDS
def test_sizes_may_be_named(backend):
    def made(x):
        (n,) = x.shape
        sequences = aclnn.arange(0, n), aclnn.arange(2 * n, 0, -2), aclnn.linspace(0, n, n)
        return *sequences, aclnn.eye(n, n + 1), x * n, x > n

    compiled = og.compile(og.trace(made, og.spec("float32[N]")), backend=backend)
    for n in 1, 6:
        x = np.arange(n, dtype=np.float32) * 2
        expected = np.arange(n), np.arange(2 * n, 0, -2), np.linspace(0, n, n, dtype=np.float32)
        expected += np.eye(n, n + 1, dtype=np.float32), x * n, x > n
        for actual, wanted in zip(compiled(x), expected, strict=True):
            assert_close(actual, wanted)


def test_a_length_may_be_counted_in_float32():
    end, step = np.float32(0.3), np.float32(0.1)
    assert og.call("aclnnArange", 0, end, step, backend="numpy").shape == (4,)
    out = og.call("aclnnArange", 0, end, step, out=np.empty(3, np.float32), backend="numpy")
    assert_close(out, np.float32([0, 0.1, 0.2]))


@pytest.mark.parametrize(
    ("api", "inputs", "message"),
    [
        ("aclnnArange", (0, 5, 0), "step is 0"),
        ("aclnnArange", (0, 5, -1), "away from 5"),
        ("aclnnArange", (0, np.inf, 1), "end is inf"),
        ("aclnnArange", (0, 1e300, 1e-300), "more values than"),
        ("aclnnLinspace", (0, 1, -1), "steps is -1"),
        ("aclnnInplaceFillDiagonal", ("float32[2,2,3]", 1), "equal sizes"),
        ("aclnnInplaceFillDiagonal", ("int8[2,2]", 300), "outside the range"),
        ("aclnnOneHot", ("int64[2]", 3, "float32[0]", "float32[1]"), "onValue is empty"),
    ],
)
def test_refusals_name_the_argument(api, inputs, message):
    with pytest.raises(og.AclnnError, match=message):
        og.lower(api, *inputs)
