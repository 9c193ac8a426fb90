"""Published models as ONNX files: downloaded, or exported by torch.onnx."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opgraph.ir.graph import Array

Feeds = dict[str, Array]
_RANDOM = np.random.default_rng(0)


def _tokens(batch: int, length: int) -> Array:
    return _RANDOM.integers(1000, 20000, (batch, length))


def _text(batch: int, length: int) -> Feeds:
    mask = np.ones((batch, length), np.int64)
    mask[1:, -2:] = 0
    return {"input_ids": _tokens(batch, length), "attention_mask": mask}


def _sentences(batch: int, length: int) -> Feeds:
    return _text(batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def _images(batch: int, height: int, width: int) -> Feeds:
    return {"pixel_values": _RANDOM.standard_normal((batch, 3, height, width), np.float32)}


def _speech(batch: int, length: int) -> Feeds:
    features = _RANDOM.standard_normal((batch, 80, 3000), np.float32)
    return {"input_features": features, "decoder_input_ids": _tokens(batch, length)}


class Pretrained(NamedTuple):
    """A model of the transformers library, which gives its first output."""

    loader: str
    name: str
    example: Feeds
    axes: tuple[dict[int, str], ...]
    feeds: tuple[Feeds, Feeds]  # at two sizes
    options: Mapping[str, Any] = {}

    def module(self) -> Any:
        import torch
        import transformers

        source = self

        class FirstOutput(torch.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.model = getattr(transformers, source.loader).from_pretrained(source.name)
                self.model.config.use_cache = False

            def forward(self, *inputs: Any) -> Any:
                named = dict(zip(source.example, inputs, strict=True))
                return self.model(**named, **source.options)[0]

        return FirstOutput().eval()

    def save(self, path: Path) -> None:
        """By torch.onnx."""
        import torch

        torch.onnx.export(
            self.module(),
            tuple(map(torch.from_numpy, self.example.values())),
            path,
            input_names=list(self.example),
            output_names=["logits"],
            dynamic_shapes=(self.axes,),
            verbose=False,
        )


class Downloaded(NamedTuple):
    file: str
    feeds: tuple[Feeds, Feeds] = (_sentences(1, 9), _sentences(3, 40))

    def save(self, path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{self.file}"), path)


_SEQUENCES = {0: "batch", 1: "length"}
_IMAGES = {0: "batch", 2: "height", 3: "width"}
_PICTURES = _images(1, 224, 224), _images(2, 97, 131)
PRETRAINED = {
    "minilm_torch": Pretrained(
        "AutoModel",
        "sentence-transformers/all-MiniLM-L6-v2",
        _sentences(2, 16),
        (_SEQUENCES,) * 3,
        (_sentences(1, 9), _sentences(3, 40)),
    ),
    "resnet50": Pretrained(
        "AutoModelForImageClassification",
        "microsoft/resnet-50",
        _images(2, 224, 224),
        (_IMAGES,),
        _PICTURES,
    ),
    "distilgpt2": Pretrained(
        "AutoModelForCausalLM",
        "distilbert/distilgpt2",
        _text(2, 16),
        (_SEQUENCES,) * 2,
        (_text(1, 9), _text(3, 40)),
    ),
    "whisper_tiny": Pretrained(
        "AutoModelForSpeechSeq2Seq",
        "openai/whisper-tiny",
        _speech(2, 6),
        ({0: "batch"}, _SEQUENCES),
        (_speech(1, 4), _speech(2, 11)),
    ),
    "vit": Pretrained(
        "AutoModelForImageClassification",
        "google/vit-base-patch16-224",
        _images(2, 224, 256),
        (_IMAGES,),
        _PICTURES,
        {"interpolate_pos_encoding": True},
    ),
    "dinov2": Pretrained(
        "AutoModel", "facebook/dinov2-small", _images(2, 224, 252), (_IMAGES,), _PICTURES
    ),
}
MODELS: dict[str, Downloaded | Pretrained] = {
    "minilm": Downloaded("model.onnx"),
    "minilm_quantized": Downloaded("model_quantized.onnx"),
    **{name: PRETRAINED[name] for name in ("resnet50", "distilgpt2", "whisper_tiny")},
}


def model_file(name: str, folder: Path) -> Path:
    """The model's file in `folder`, which is made if it is not there yet."""
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        (MODELS | PRETRAINED)[name].save(path)
    return path
