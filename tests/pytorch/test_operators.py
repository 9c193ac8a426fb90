"""ATen operators against torch eager, and the aclnn calls that they become."""

import collections
import itertools
import operator

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import opgraph as og
from opgraph.pytorch import rules
from opgraph.pytorch.rules import RULES, npu
from tests.pytorch.eager import assert_like_eager, calls, outputs, randn
from tests.reference_data import catalog, needs_shared

X, IMAGE = randn(4, 6), randn(2, 4, 7, 7)
PICKS = torch.tensor([[3, 0], [1, 1]])
ENCODER = torch.nn.TransformerEncoderLayer(6, 2, 8, batch_first=True).eval()
LSTM = torch.nn.LSTM(6, 3)


def assign_where_negative(x):
    x[x < 0] = 2
    return x


GROUPS = {
    "views": lambda x, image: (
        *(x.chunk(4, 1) + x.split([1, 3]) + x.unbind(0)),
        *(x[-3:, 1::2], x[-9:2], x[-1], x[3:1], x.narrow(1, -2, 2), x.unfold(1, 3, 2)),
        *(x.diagonal(1), image.movedim(1, -1).flatten(1), x.as_strided((2, 2), (1, 7), 3)),
    ),
    "creation": lambda x, image: (
        *(torch.arange(1, 9, 3), torch.arange(0, 1, 0.3), torch.arange(5, dtype=torch.int8)),
        *(torch.linspace(0, 1, 5), torch.eye(2, 3), x.new_full((2,), 3), torch.ones_like(x.T)),
        *(F.one_hot(PICKS, 5), torch.tensor([1.5, 2]) + 1, assign_where_negative(x.clone())),
        *(x.slice_scatter(x[:2] * 2, 0, 1, 3), x.select_scatter(x[0], 0, -1)),
    ),
    "elementwise": lambda x, image: (
        *(x.clamp(min=0), x.clamp(x[0], x[1]), x.clamp_max(x[0]), torch.where(x > 0, x, 1)),
        *(x.div(0.3, rounding_mode="floor"), x % 0.7, x.lerp(x * 2, 0.3), x.log().nan_to_num()),
        *(F.gelu(x, approximate="tanh"), F.relu6(x * 9), x.log().isnan(), x.copysign(-x)),
        *(
            x.long() / 2,
            x.long() >> 1,
            x.long().ceil(),
            x.long().sin(),
            x.logical_and(x.long()),
            x.logit(),
        ),
    ),
    "reductions": lambda x, image: (
        *(x.sum(), (x > 0).sum(0), x.mean(-1, True), x.amax(0), x.max(), *x.min(1), x.argmax()),
        *(x.var(1), x.std(correction=0), *torch.var_mean(x, 0), x.prod(0), x.norm(dim=1)),
        *((x > 0).cumsum(1), x.cumprod(0), (x > 0).any(0), x.softmax(0), x.logsumexp(1)),
        *(*x.sort(descending=True), x.argsort(), *x.topk(2), F.cross_entropy(x, PICKS.flatten())),
    ),
    "indexing": lambda x, image: (
        *(x[PICKS], x[:, PICKS], image[:, PICKS, :, -PICKS], x.gather(1, PICKS)),
        *(F.embedding(PICKS, x), x.repeat(2, 1, 2), x.repeat_interleave(2, 1), x.roll(2, 1)),
        *(torch.cat([x, x.half()]), torch.stack([x, x], -1), x.flip(0), x.tril()),
        *[F.pad(image, (1, 2, 0, 1), mode) for mode in ("constant", "reflect", "circular")],
    ),
    "layers": lambda x, image: (
        F.conv2d(image, image[:, :, :2, :3], padding="same"),
        F.conv2d(image[0], image[:, :2, :3, :3], x[0, :2], stride=2, groups=2),
        F.conv_transpose2d(image, image.transpose(0, 1), stride=2, output_padding=1),
        *F.max_pool2d(image, 3, 2, 1, return_indices=True),
        *(F.max_pool1d(x, 2), F.avg_pool2d(image, 2, ceil_mode=True)),
        *(F.adaptive_avg_pool2d(image, 3), F.group_norm(image, 2), F.instance_norm(image)),
        *(F.layer_norm(x, [6]), F.rms_norm(x, [6]), F.interpolate(image, (9, 5), mode="bilinear")),
        *(torch.einsum("ij,kj->ki", x, x), F.pixel_shuffle(image, 2), torch.cdist(x, x + 1)),
    ),
    "modules": lambda x, image: (
        ENCODER(image[0, :, :, :6]),
        LSTM(x)[0],
    ),
    "attention": lambda x, image: (
        F.scaled_dot_product_attention(image, image, image, is_causal=True),
        F.scaled_dot_product_attention(image, image[:, :2], image[:, 2:], enable_gqa=True),
        F.scaled_dot_product_attention(image, image, image, torch.ones(7, 7).bool().tril(-1)),
    ),
}


@pytest.mark.parametrize("group", GROUPS)
def test_values(group):
    assert_like_eager(GROUPS[group], X, IMAGE, rtol=1e-4, atol=1e-4)


DTYPES = (torch.bool, torch.uint8, torch.int32, torch.float16, torch.bfloat16, torch.float64)


@pytest.mark.parametrize("function", [operator.add, operator.mul, operator.truediv, operator.gt])
def test_promotion_is_pytorchs_to_the_bit(function):
    numbers = torch.tensor([0.1, 3, 100.3, 2049, 2051], dtype=torch.float64)
    vectors = [numbers.long().to(t) if t is torch.uint8 else numbers.to(t) for t in DTYPES]

    def every_pair(*tensors):
        others = [*tensors, *[tensor[2] for tensor in tensors], True, 3, 0.1, 2049.5]
        return [function(x, y) for x, y in itertools.product(tensors, others)]

    assert_like_eager(every_pair, *vectors, rtol=0, atol=0)


def test_a_written_tensors_dtype_does_not_decide_the_arithmetic():
    def function(half, single, double):
        torch.mul(single, single, out=double)
        return half.add_(single), half.clone().mul_(single[0, 0]), half.clone().atan2_(single)

    assert_like_eager(function, X.half(), X / 3, X.double(), rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_bfloat16_sampling_rounds_once(mode):
    """Eager rounds the coordinates to bfloat16, so float64 is the reference."""

    def sample(image, grid):
        return F.grid_sample(image, grid, mode, align_corners=False)

    image, grid = IMAGE.bfloat16(), randn(2, 5, 5, 2).tanh().bfloat16()
    (got,) = outputs(og.compile(og.from_torch(sample, (image, grid)), "numpy")(image, grid))
    exact = sample(image.double(), grid.double())
    torch.testing.assert_close(got.double(), exact, rtol=2**-8, atol=1e-5)


@needs_shared
def test_calls_agree_with_torch_npus_table():
    """An operator that the catalog gives to some APIs is mapped to one of them."""
    expected = collections.defaultdict(set)
    for api, row in catalog().items():
        for name in row.get("aten") or ():
            expected[name.partition(".")[0].removeprefix("aten::")].add(api)
    checked = 0
    for key, rule in RULES.items():
        named = [f"aclnn{x}" for x in getattr(rule, "args", ()) if f"aclnn{x}" in og.apis()]
        if named and key in expected:
            assert expected[key].intersection(named), key
            checked += 1
    assert checked > 100


STEPS = [
    lambda x: x.transpose(0, -1),
    lambda x: x * 2,
    lambda x: x.add_(1),
    lambda x: x.reshape(-1, x.shape[0]),
    lambda x: x.flatten(),
    lambda x: x.contiguous(),
    lambda x: x.clone(),
    lambda x: x.double(),
    lambda x: x[..., : (x.shape[-1] + 1) // 2],
]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(STEPS), min_size=3, max_size=7))
def test_a_write_reaches_the_same_tensors_as_in_pytorch(steps):
    def chain(x):
        made = list(itertools.accumulate(steps, lambda x, step: step(x), initial=x))
        made[-1].neg_()
        return made

    assert_like_eager(chain, X.T)


def test_no_two_families_have_a_rule_for_one_operator():
    tables = rules.ALIASING, *[family.RULES for family in rules._FAMILIES]
    assert sum(map(len, tables)) == len(set().union(*tables))


def test_every_rule_names_an_operator():
    for key in [key for key in RULES if key not in npu.RULES and "::" not in key]:  # ATen's
        name, _, overload = key.partition(".")
        packet = getattr(torch.ops.aten, name, None) or getattr(torch.ops.aten, f"{name}_")
        assert not overload or overload in packet.overloads()


def test_an_api_that_refuses_the_dtype_is_named():
    with pytest.raises(og.OpgraphError, match=r"aten.matmul.*aclnnMatmul: self is int64"):
        og.compile(og.from_torch(lambda x: x @ x, PICKS))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("number", [0.1, 2049, 1e-8])
def test_half_products_and_quotients_do_not_round_their_scalar(dtype, number):
    def function(x):
        whole = [torch.div(x, number, rounding_mode=mode) for mode in ("trunc", "floor")]
        results = [x * number, number * x.T, x / number, x // number, *whole]
        x[1:, ::2].mul_(number)
        x[0].div_(number)
        return results

    assert_like_eager(function, (randn(16, 32) * 20).to(dtype), rtol=0, atol=0)


def test_a_float16_product_widens_only_where_the_scalar_needs_it():
    graph = og.from_torch(lambda x: (x * 0.125, x / 0.1, x * 0.1), X.half())
    assert calls(graph.program) == ["aclnnMuls", "aclnnDivs", "aclnnCast", "aclnnMuls"]
