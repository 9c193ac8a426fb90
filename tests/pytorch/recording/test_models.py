"""Decoding and training steps of small models, replayed on `cpu`, and a real profile."""

import csv

import pytest
import torch
import transformers
from torch import nn

import opgraph as og
from tests.pytorch.eager import outputs
from tests.pytorch.recording.replay import launched
from tests.pytorch.test_models import MODELS, inputs, tiny
from tests.reference_data import SHARED, needs_shared

QWEN = "Qwen3ForCausalLM"


def one_layer_of_qwen():
    torch.manual_seed(0)
    sizes = MODELS[QWEN] | {"num_hidden_layers": 1, "initializer_range": 0.3}
    return transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**sizes))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate(cache):
    model, tokens = one_layer_of_qwen().eval(), torch.tensor([[0, 0, 5, 9], [3, 4, 7, 8]])
    options = {"max_new_tokens": 3, "cache_implementation": cache, "pad_token_id": 0}

    def generate(tokens):
        return model.generate(tokens, attention_mask=(tokens != 0).long(), **options)

    graph = og.record(generate, tokens)
    assert launched(graph).count("FlashAttentionScore") == 3
    assert any("generation/utils.py" in wait.source for wait in og.launches(graph).waits)
    other = torch.tensor([[0, 0, 11, 30], [20, 41, 6, 13]])
    assert generate(other)[:, 4:].tolist() != generate(tokens)[:, 4:].tolist()
    assert og.compile(graph)(other).tolist() == generate(other).tolist()


def assert_step_replays(model, optimizer, loss_of, x, tolerance):
    """Recording changes no bit of a step. From the same state, a replay changes it alike."""

    def step(x):
        loss = loss_of(x)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    step(x)
    state = [*model.state_dict().values()]
    state += [x for own in optimizer.state.values() for x in own.values()]
    before = [x.clone() for x in state]

    def changes(run):
        torch._foreach_copy_(state, before)
        return run(x), torch._foreach_sub(state, before)

    loss, expected = changes(step)
    graph, recorded = changes(lambda x: og.record(step, x))
    torch.testing.assert_close(recorded, expected, rtol=0, atol=0)
    replayed_loss, replayed = changes(og.compile(graph))
    torch.testing.assert_close(outputs(replayed_loss), [loss], rtol=tolerance, atol=0)
    for ours, theirs in zip(replayed, expected, strict=True):
        assert (ours - theirs).double().norm() <= tolerance * theirs.double().norm()
    return launched(graph)


@pytest.mark.parametrize(
    ("options", "api"),
    [
        ({"foreach": False}, "InplaceLerps"),
        ({"foreach": True}, "ForeachLerpScalar"),
        ({"fused": True}, "ApplyAdamWV2"),
    ],
)
def test_a_training_step_of_qwen3(options, api):
    model = one_layer_of_qwen()

    def loss_of(tokens):
        with torch.autocast("cpu", torch.bfloat16):
            return model(tokens, labels=tokens).loss

    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3, **options)
    apis = assert_step_replays(model, optimizer, loss_of, inputs(QWEN)["input_ids"], 0.05)
    assert api in apis and apis.count("FlashAttentionScoreGrad") == 1
    assert apis.count("Matmul") == 3 * 8  # for each of 8 weights, a product and its two gradients


def test_a_training_step_of_a_resnet():
    model = tiny("ResNetModel").train().requires_grad_()

    def loss_of(images):
        logits = model(images).pooler_output.flatten(1)
        return nn.functional.cross_entropy(logits, torch.tensor([3, 7]))

    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9, weight_decay=1e-2)
    apis = assert_step_replays(model, optimizer, loss_of, *inputs("ResNetModel").values(), 1e-3)
    norms = sum(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    assert apis.count("BatchNorm") == apis.count("BatchNormBackward") == norms


@needs_shared
def test_the_profiled_mlp_gives_its_profiles_kernels():
    with open(SHARED / "profiles" / "samples" / "op_summary_mlp.csv", encoding="utf-8") as file:
        profiled = [row["Op Name"] for row in csv.DictReader(file)]
    layers = [layer for _ in range(4) for layer in (nn.Linear(1024, 1024), nn.GELU())]
    model, x = nn.Sequential(*layers[:-1]), torch.randn(32, 1024)
    graph = og.record(lambda x: [model(x) for _ in range(5)], x)
    assert [kernel.name for kernel in og.launches(graph, chip="910B3").kernels] == profiled
