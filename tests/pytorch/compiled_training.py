"""Backward passes of whole models under torch.compile, against eager mode.

`python -m tests.pytorch.compiled_training [NAME...]` runs them all.
"""

import copy
import sys
import warnings

import torch

from opgraph.pytorch.dynamo import backend
from tests.pytorch.recording.architectures import (
    DECODER,
    EXPERTS,
    TEXT,
    VISION,
    images,
    of_transformers,
    text,
)

_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
MODELS = {
    "Qwen3": of_transformers("Qwen3ForCausalLM", text, DECODER, use_cache=False),
    "Qwen3-MoE": of_transformers("Qwen3MoeForCausalLM", text, EXPERTS, use_cache=False),
    "BERT": of_transformers("BertForMaskedLM", text, TEXT),
    "GPT-2": of_transformers("GPT2LMHeadModel", text, TEXT, use_cache=False),
    "ViT": of_transformers("ViTForImageClassification", images, VISION),
    "ResNet": of_transformers("ResNetForImageClassification", images, _STAGES, embedding_size=8),
    "MobileNetV2": of_transformers(
        "MobileNetV2ForImageClassification",
        lambda: {"pixel_values": torch.randn(4, 3, 64, 64)},
        {"depth_multiplier": 0.1, "finegrained_output": False},
    ),
    "ConvNeXt": of_transformers(
        "ConvNextForImageClassification", images, _STAGES, num_stages=2, layer_scale_init_value=0.5
    ),
}


def check(architecture):
    """opgraph runs the whole backward pass. Gives its gradients' relative distance from eager's."""
    torch.manual_seed(0)
    model, inputs = architecture.make().train(), architecture.inputs()
    model.loss_type = model.loss_type or "ForCausalLM"  # or GPT-2 logs, which breaks the graph
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0  # a graph draws other bits
    first, *_ = inputs.values()
    inputs["labels"] = torch.arange(len(first)) % 2 if first.is_floating_point() else first
    ours = copy.deepcopy(model)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "PyTorch runs this")
        torch.compile(ours, backend=backend, fullgraph=True)(**inputs).loss.backward()
    model(**inputs).loss.backward()
    got, expected = (torch.cat([x.grad.flatten() for x in m.parameters()]) for m in (ours, model))
    distance = ((got - expected).norm() / expected.norm()).item()
    assert distance < 1e-4
    return distance


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print(f"passes {name}: gradients within {check(MODELS[name]):.0e}", flush=True)
