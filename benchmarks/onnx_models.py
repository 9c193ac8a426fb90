"""Published models as ONNX files: two that are downloaded, and three that torch.onnx exports."""

from __future__ import annotations

import shutil
from collections.abc import Callable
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


def _download(file: str) -> Callable[[Path], None]:
    def save(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)

    return save


def _export(
    loader: str, name: str, example: Feeds, *axes: dict[int, str]
) -> Callable[[Path], None]:
    def save(path: Path) -> None:
        import torch
        import transformers

        class Logits(torch.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.model = getattr(transformers, loader).from_pretrained(name)
                self.model.config.use_cache = False

            def forward(self, *inputs: Any) -> Any:
                return self.model(**dict(zip(example, inputs, strict=True))).logits

        torch.onnx.export(
            Logits().eval(),
            tuple(map(torch.from_numpy, example.values())),
            path,
            input_names=list(example),
            output_names=["logits"],
            dynamic_shapes=(axes,),
            verbose=False,
        )

    return save


class Model(NamedTuple):
    save: Callable[[Path], None]
    feeds: tuple[Feeds, Feeds]  # at two sizes


_SEQUENCES = {0: "batch", 1: "length"}
MODELS = {
    "minilm": Model(_download("model.onnx"), (_sentences(1, 9), _sentences(3, 40))),
    "minilm_quantized": Model(
        _download("model_quantized.onnx"), (_sentences(1, 9), _sentences(3, 40))
    ),
    "resnet50": Model(
        _export(
            "AutoModelForImageClassification",
            "microsoft/resnet-50",
            _images(2, 224, 224),
            {0: "batch", 2: "height", 3: "width"},
        ),
        (_images(1, 224, 224), _images(2, 97, 131)),
    ),
    "distilgpt2": Model(
        _export(
            "AutoModelForCausalLM", "distilbert/distilgpt2", _text(2, 16), _SEQUENCES, _SEQUENCES
        ),
        (_text(1, 9), _text(3, 40)),
    ),
    "whisper_tiny": Model(
        _export(
            "AutoModelForSpeechSeq2Seq",
            "openai/whisper-tiny",
            _speech(2, 6),
            {0: "batch"},
            _SEQUENCES,
        ),
        (_speech(1, 4), _speech(2, 11)),
    ),
}


def model_file(name: str, folder: Path) -> Path:
    """The model's file in `folder`, which is made if it is not there yet."""
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        MODELS[name].save(path)
    return path
