"""Models with float8 tensors, and with quantized ones."""

import pytest
import torch

import opgraph as og
from opgraph.pytorch.tensors import to_torch

SCALES, ZEROS = torch.tensor([0.1, 0.7]), torch.tensor([1, 2])
NEAR_TIES = (torch.arange(-150, 150) + 0.5) * SCALES[:, None]


def assert_as_eager(function, *inputs):
    graph = og.from_torch(function, inputs)
    for ours, theirs in zip(
        map(to_torch, og.compile(graph)(*inputs)), function(*inputs), strict=True
    ):
        assert ours.dtype is theirs.dtype
        torch.testing.assert_close(ours.float(), theirs.float(), rtol=0, atol=0, equal_nan=True)
    return graph


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_casts_to_float8_round_and_saturate_as_in_eager(dtype):
    large = [448, 464, 465, -500, 61439, 61440, 1e9, torch.inf, torch.nan]
    x = torch.tensor([*large, 1.0625 + 2**-40, 1.125 + 2**-40, 2**-10], dtype=torch.float64)
    assert_as_eager(lambda x: (x.to(dtype), x.half().to(dtype).float()), x)


def test_float8_weights_are_viewed_copied_and_widened():
    weight = torch.linspace(-3, 3, 12).view(3, 4).to(torch.float8_e4m3fn)

    def model(x, given):
        return x * weight.t().float(), given.t().reshape(-1).bfloat16(), given[1:].clone()

    assert og.launches(assert_as_eager(model, torch.ones(4, 3), weight.clone()), chip="950").calls


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32])
@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantized_round_trips(dtype):
    """With one scale, eager's vector code fuses the product and the sum, so both are exact."""

    def model(x, ties):
        return (
            torch.quantize_per_tensor(ties, 0.25, 3, dtype).dequantize(),
            torch.quantize_per_tensor(ties, torch.tensor(0.5), ZEROS[0], dtype).dequantize(),
            torch.quantize_per_channel(x, SCALES, ZEROS, 0, dtype).dequantize(),
        )

    calls = og.launches(assert_as_eager(model, NEAR_TIES, torch.arange(-300, 300) / 8)).calls
    assert [call.api for call in calls].count("aclnnQuantize") == 3


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_a_quantized_result_is_not_passed_off_as_floats():
    def model(x):
        return torch.quantize_per_tensor(x, 0.7, 3, torch.qint8)

    with pytest.raises(og.OpgraphError, match="only as the operand of dequantize"):
        og.compile(og.from_torch(model, (NEAR_TIES,)))
