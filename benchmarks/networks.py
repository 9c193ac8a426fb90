"""Whole networks with random weights, at sizes that are drawn afresh for each run."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn


class Network(NamedTuple):
    module: nn.Module  # returns one tensor
    inputs: tuple[torch.Tensor, ...]
    is_trained: bool = False  # the module returns a loss, and a step computes its gradients


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0]


class NextToken(FirstOutput):
    """The logits for one more token, after the keys and values in `past`."""

    def forward(self, ids: torch.Tensor, *past: torch.Tensor) -> Any:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        return self.model(ids, cache=cache, use_cache=True).logits


class Loss(FirstOutput):
    def forward(self, ids: torch.Tensor) -> Any:
        return self.model(ids, labels=ids).loss


class CausalAttention(nn.Module):
    def forward(self, *operands: torch.Tensor) -> Any:
        return nn.functional.scaled_dot_product_attention(*operands, is_causal=True)


def _qwen3(draw: random.Random, layers: int) -> Any:
    heads = draw.choice([10, 12, 14])
    config = transformers.Qwen3Config(
        vocab_size=draw.randrange(6000, 9000),
        hidden_size=64 * heads,
        intermediate_size=64 * draw.randrange(28, 40),
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 2,
        head_dim=64,
        use_cache=False,
    )
    return transformers.Qwen3ForCausalLM(config)


def _tokens(batch: int, count: int) -> torch.Tensor:
    return torch.randint(5000, (batch, count))


def prompt(dtype: torch.dtype, draw: random.Random) -> Network:
    return Network(FirstOutput(_qwen3(draw, 3).to(dtype)), (_tokens(1, draw.randrange(80, 130)),))


def next_token(dtype: torch.dtype, draw: random.Random) -> Network:
    """The weights are several times the size of the processor's caches."""
    model = _qwen3(draw, 6).to(dtype)
    shape = 1, model.config.num_key_value_heads, draw.randrange(200, 400), 64
    past = [torch.randn(shape, dtype=dtype) for _ in range(2 * model.config.num_hidden_layers)]
    return Network(NextToken(model), (_tokens(1, 1), *past))


def training(draw: random.Random) -> Network:
    return Network(Loss(_qwen3(draw, 2)), (_tokens(2, draw.randrange(50, 80)),), is_trained=True)


def _encoder_sizes(draw: random.Random) -> dict[str, int]:
    heads = draw.choice([5, 6, 7])
    widths = {"hidden_size": 64 * heads, "intermediate_size": 256 * heads}
    return {"num_attention_heads": heads, "num_hidden_layers": 4, **widths}


def encoder(draw: random.Random) -> Network:
    model = transformers.BertModel(transformers.BertConfig(**_encoder_sizes(draw)))
    return Network(FirstOutput(model), (_tokens(draw.choice([1, 2, 3]), draw.randrange(70, 140)),))


def _classifier(config: Any, side: int) -> Network:
    model = transformers.AutoModelForImageClassification.from_config(config)
    image = torch.randn(1, 3, side, side)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():  # real statistics, or random weights would shrink every value to nothing
        model.train()(torch.randn(2, 3, side, side))
    return Network(FirstOutput(model), (image,))


def vision_transformer(draw: random.Random) -> Network:
    side = 16 * draw.randrange(12, 17)
    return _classifier(transformers.ViTConfig(image_size=side, **_encoder_sizes(draw)), side)


def convolutional(make_config: Callable[[], Any], draw: random.Random) -> Network:
    return _classifier(make_config(), draw.randrange(192, 256))


def long_attention(draw: random.Random) -> Network:
    shape = 1, draw.randrange(6, 11), draw.randrange(1500, 2500), 64
    return Network(CausalAttention(), tuple(torch.randn(shape) for _ in range(3)))


NETWORKS: dict[str, Callable[[random.Random], Network]] = {
    "decoder prompt, bfloat16": partial(prompt, torch.bfloat16),
    "decoder prompt, float32": partial(prompt, torch.float32),
    "decoder token, bfloat16": partial(next_token, torch.bfloat16),
    "decoder token, float32": partial(next_token, torch.float32),
    "encoder": encoder,
    "vision transformer": vision_transformer,
    "ResNet-50": partial(convolutional, transformers.ResNetConfig),
    "MobileNetV2": partial(convolutional, transformers.MobileNetV2Config),
    "ConvNeXt": partial(convolutional, partial(transformers.ConvNextConfig, depths=[2, 2, 4, 2])),
    "long attention": long_attention,
    "training step": training,
}
