"""A decoder layer in torch_npu's fused operators, against one in plain PyTorch."""

import pytest
import torch

import opgraph as og
from tests.pytorch.eager import calls, outputs, randn
from tests.pytorch.stand_in import formulas

WIDTH, HEADS, KEY_HEADS, SIZE = 32, 4, 2, 8


class Layer(torch.nn.Module):
    def __init__(self, keep_prob=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.qkv = torch.nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * SIZE)
        self.out = torch.nn.Linear(HEADS * SIZE, WIDTH, bias=False)
        self.gate_up = torch.nn.Linear(WIDTH, 48, bias=False)
        self.down = torch.nn.Linear(24, WIDTH, bias=False)
        self.norms = torch.nn.ParameterList(torch.rand(WIDTH) + 0.5 for _ in range(2))
        self.register_buffer("triangle", torch.ones(2048, 2048, dtype=torch.bool).triu(1))
        self.keep_prob = keep_prob

    def forward(self, x, cos, sin):
        import torch_npu

        return self.run(torch_npu, x, cos, sin)

    def run(self, ops, x, cos, sin):
        heads = self.qkv(ops.npu_rms_norm(x, self.norms[0])[0]).unflatten(-1, (-1, SIZE))
        query, key, value = heads.split([HEADS, KEY_HEADS, KEY_HEADS], 2)
        query, key = (ops.npu_rotary_mul(y, cos, sin) for y in (query, key))
        options = {"atten_mask": self.triangle, "sparse_mode": 3, "keep_prob": self.keep_prob}
        mixed = ops.npu_fusion_attention(query, key, value, HEADS, "BSND", scale=0.35, **options)
        x = x + self.out((mixed if ops is formulas else mixed[0]).flatten(2))
        return x + self.down(ops.npu_swiglu(self.gate_up(ops.npu_rms_norm(x, self.norms[1])[0])))


def inputs(batch=2, length=5):
    angles = randn(1, length, 1, SIZE)
    return randn(batch, length, WIDTH), angles.cos(), angles.sin()


def loss_and_gradients(forward, layer, *tensors):
    loss = forward(*tensors).square().mean()
    return loss.detach(), *torch.autograd.grad(loss, list(layer.parameters()))


def fused(graph):
    words = "Rms", "Rotary", "Flash", "SwiGlu", "Dropout"
    return [name[5:] for name in calls(graph) if name[5:].startswith(words)]


ROPE = "RotaryPositionEmbedding"
FORWARD = f"RmsNorm {ROPE}V2 {ROPE}V2 FlashAttentionScore RmsNorm SwiGlu".split()
BACKWARD = (
    f"SwiGluGrad RmsNormGrad FlashAttentionScoreGrad {ROPE}Grad {ROPE}Grad RmsNormGrad".split()
)


def test_from_torch_at_any_size(torch_npu):
    layer = Layer().npu()
    batch, length = torch.export.Dim("B"), torch.export.Dim("S")
    sizes = {0: batch, 1: length}, {1: length}, {1: length}
    graph = og.from_torch(layer, [x.npu() for x in inputs()], sizes)
    assert fused(graph) == FORWARD
    assert {node.origin.file for node in graph.torch_npu.nodes if node.origin} == {__file__}
    (got,) = outputs(og.compile(graph)(*inputs(3, 7)))
    torch.testing.assert_close(got, layer.run(formulas, *inputs(3, 7)), rtol=1e-4, atol=1e-4)


def test_a_recorded_training_step_replays(torch_npu):
    plain, layer = Layer(), Layer().npu()

    def step(x, cos, sin):
        return loss_and_gradients(layer, layer, x.npu(), cos.npu(), sin.npu())

    graph = og.record(step, *inputs())
    assert fused(graph) == FORWARD + BACKWARD
    assert not graph.opaque_calls and not graph.torch_npu.opaque_calls
    other = [x.flip(1) for x in inputs()]
    expected = loss_and_gradients(lambda *x: plain.run(formulas, *x), plain, *other)
    for got in step(*other), og.compile(graph, "cpu")(*other):
        torch.testing.assert_close(outputs(got), list(expected), rtol=1e-4, atol=1e-5)


def test_a_step_without_memory_makes_the_same_calls(torch_npu):
    with torch.device("meta"):
        layer = Layer(keep_prob=0.9).npu()
    tensors = [x.to("meta") for x in inputs()]
    graph = og.record(lambda: loss_and_gradients(layer, layer, *tensors))
    assert fused(graph) == [*FORWARD[:3], "DropoutGenMaskV2", *FORWARD[3:], *BACKWARD]


def test_dropout_follows_the_seed_and_its_gradient_takes_the_same_mask(torch_npu):
    query, value = torch.zeros(1, 1, 64, 64), torch.eye(64)[None, None].requires_grad_()

    def weights_and_gradient(query):
        weights = torch_npu.npu_fusion_attention(query, query, value, 1, "BNSD", keep_prob=0.75)[0]
        return weights.detach()[0, 0], torch.autograd.grad(weights.sum(), value)[0][0, 0, :, 0]

    replay = og.compile(og.record(weights_and_gradient, query), "numpy")
    torch.npu.manual_seed(1)
    runs = [outputs(run(query)) for run in (weights_and_gradient, replay) for _ in range(2)]
    for weights, gradient in runs:
        assert weights.unique().tolist() == pytest.approx([0, 1 / 64 / 0.75])
        assert (weights > 0).float().mean().item() == pytest.approx(0.75, abs=0.03)
        torch.testing.assert_close(gradient, weights.sum(0))
    assert len({weights.numpy().tobytes() for weights, _ in runs}) == 4
    torch.npu.manual_seed(1)
    with torch.no_grad():
        again = torch_npu.npu_fusion_attention(query, query, value, 1, "BNSD", keep_prob=0.75)[0]
    assert torch.equal(again[0, 0], runs[0][0])


def test_transformers_takes_its_npu_path_inside_the_block_only():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 8, "vocab_size": 32}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    torch.manual_seed(0)
    model = transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**sizes, **counts)).half()
    ids, mask = torch.randint(32, (2, 5)), torch.tensor([[0, 0, 1, 1, 1], [1] * 5])
    expected = model(ids, mask).logits[:, 2:]
    assert not transformers.is_torch_npu_available()
    with og.npu_stand_in():
        model.npu().set_attn_implementation("flash_attention_2")
        graph = og.record(lambda ids: model(ids.npu(), mask.npu()).logits[:, 2:], ids)
    assert not transformers.is_torch_npu_available()
    assert fused(graph) == ["FlashAttentionVarLenScore"]
    (got,) = outputs(og.compile(graph, "numpy")(ids))
    torch.testing.assert_close(got, expected, rtol=1e-2, atol=1e-3)
