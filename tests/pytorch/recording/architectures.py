"""Architectures at small sizes, made from configs, with random weights.

A row makes a model and says how to call it. `MAIN` has those that opgraph was built to take.
`OTHERS` is a sample, chosen before any of them had been tried.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
import transformers

VOCABULARY = 64
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
}
TEXT = SMALL | {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
VISION = SMALL | {"image_size": 32, "patch_size": 8}
EXPERTS = DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
SEQ2SEQ = {
    **{key: TEXT[key] for key in TEXT if "token" in key or key == "vocab_size"},
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
    "d_model": 32,
    "init_std": 0.2,
    "decoder_start_token_id": 1,
}
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
CODEC = {"hidden_size": 16, "num_filters": 4, "upsampling_ratios": [4, 2], "codebook_size": 16}
IMAGE_TOKEN, VISION_START = 62, 63


@dataclass
class Architecture:
    make: Callable
    inputs: Callable  # draws the keyword arguments
    method: str = "__call__"
    options: dict = field(default_factory=dict)

    def generating(self):
        options = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False}
        return Architecture(self.make, self.inputs, "generate", options)


def of_transformers(name, inputs, config, **changes):
    def make():
        model_class = getattr(transformers, name)
        return model_class(model_class.config_class(**config | changes))

    return Architecture(make, inputs)


def tokens(batch=2, length=8):
    return torch.randint(3, IMAGE_TOKEN - 1, (batch, length))


def text():
    """The first row is padded on the left."""
    mask = torch.ones(2, 8, dtype=torch.int64)
    mask[0, :2] = 0
    return {"input_ids": tokens() * mask, "attention_mask": mask}


def translation():
    return text() | {"decoder_input_ids": tokens(length=5)}


def images():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def text_and_images():
    return {"input_ids": tokens()} | images()


def prompts_with_images(count):
    """Each prompt has `count` places for its image's embeddings."""
    ids = tokens(length=count + 5)
    ids[:, 1], ids[:, 2 : count + 2] = VISION_START, IMAGE_TOKEN
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)} | images()


def prompts_with_patches():
    prompts = prompts_with_images(6)
    return prompts | {
        "pixel_values": torch.randn(48, 3 * 2 * 4 * 4),
        "image_grid_thw": torch.tensor([[1, 4, 6], [1, 6, 4]]),
        "mm_token_type_ids": (prompts["input_ids"] == IMAGE_TOKEN).int(),
    }


def images_and_points():
    return images() | {"input_points": torch.rand(2, 1, 2, 2) * 32}


def waves(*shape):
    return {"input_values": torch.randn(shape)}


def speech():
    return {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": tokens(length=3)}


def latents():
    noisy, prompt = torch.randn(2, 4, 8, 8), torch.randn(2, 5, 16)
    steps = torch.randint(1000, (2,))
    return {"sample": noisy, "timestep": steps, "encoder_hidden_states": prompt}


def unet():
    import diffusers

    return diffusers.UNet2DConditionModel(
        block_out_channels=(16, 32),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=16,
        attention_head_dim=2,
    )


_MIXTURES = {
    "Qwen3-MoE": partial(of_transformers, "Qwen3MoeForCausalLM", text, EXPERTS),
    "Mixtral": partial(of_transformers, "MixtralForCausalLM", text, EXPERTS),
    "DeepSeek-V3": partial(
        of_transformers,
        "DeepseekV3ForCausalLM",
        text,
        TEXT | {"num_key_value_heads": 4, "first_k_dense_replace": 1, "moe_intermediate_size": 16},
        **{"n_routed_experts": 8, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2},
        **{"q_lora_rank": 16, "kv_lora_rank": 8, "v_head_dim": 8},
        **{"qk_rope_head_dim": 4, "qk_nope_head_dim": 8},
    ),
}
_GENERATIVE = {
    **{name: row() for name, row in _MIXTURES.items()},
    **{f"{name}/eager": row(experts_implementation="eager") for name, row in _MIXTURES.items()},
    "Qwen2.5-VL": of_transformers(
        "Qwen2_5_VLForConditionalGeneration",
        prompts_with_patches,
        {"image_token_id": IMAGE_TOKEN, "vision_start_token_id": VISION_START},
        text_config=DECODER
        | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}},
        vision_config={
            **{"depth": 2, "hidden_size": 32, "intermediate_size": 48, "out_hidden_size": 32},
            **{"num_heads": 4, "patch_size": 4, "window_size": 16, "fullatt_block_indexes": [1]},
        },
    ),
    "Whisper": of_transformers(
        "WhisperForConditionalGeneration",
        speech,
        SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 10, "begin_suppress_tokens": [5]},
    ),
}
MAIN = {
    **_GENERATIVE,
    **{f"{name}/generate": row.generating() for name, row in _GENERATIVE.items()},
    "UNet": Architecture(unet, latents),
}

_TEXT = {
    "Gemma3": of_transformers("Gemma3ForCausalLM", text, DECODER, sliding_window=4),
    "GPT-OSS": of_transformers("GptOssForCausalLM", text, EXPERTS, sliding_window=4),
    "Llama4": of_transformers(
        "Llama4ForCausalLM", text, EXPERTS, intermediate_size_mlp=48, attention_chunk_size=4
    ),
    "Phi3": of_transformers("Phi3ForCausalLM", text, DECODER),
    "Falcon": of_transformers("FalconForCausalLM", text, TEXT),
    "BLOOM": of_transformers("BloomForCausalLM", text, TEXT),
    "T5": of_transformers("T5ForConditionalGeneration", translation, TEXT, d_kv=8, d_ff=48),
    "BART": of_transformers("BartForConditionalGeneration", translation, SEQ2SEQ),
    "DeBERTa-v2": of_transformers(
        "DebertaV2Model",
        text,
        TEXT | {"relative_attention": True, "position_buckets": 4, "pos_att_type": ["p2c", "c2p"]},
    ),
    "ModernBERT": of_transformers(
        "ModernBertModel", text, TEXT, local_attention=4, cls_token_id=1, sep_token_id=2
    ),
    "Longformer": of_transformers("LongformerModel", text, TEXT, attention_window=4),
    "XLNet": of_transformers("XLNetModel", text, TEXT, d_inner=48, d_head=8),
}
_STATE_SPACE = {
    "Mamba": of_transformers("MambaForCausalLM", text, TEXT, state_size=4),
    "Mamba2": of_transformers(
        "Mamba2ForCausalLM",
        text,
        TEXT | {"state_size": 4, "num_heads": 8, "head_dim": 8, "n_groups": 2, "chunk_size": 4},
    ),
    "Jamba": of_transformers(
        "JambaForCausalLM",
        text,
        EXPERTS | {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    ),
    "Qwen3-Next": of_transformers(
        "Qwen3NextForCausalLM",
        text,
        DECODER | {"layer_types": ["linear_attention", "full_attention"]},
        **{"num_experts": 4, "num_experts_per_tok": 2},
        **{"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16},
        **{"linear_key_head_dim": 8, "linear_value_head_dim": 8},
        **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    ),
    "RWKV": of_transformers("RwkvForCausalLM", text, TEXT),
}
_VISION = {
    "Swin": of_transformers(
        "SwinModel",
        images,
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4},
    ),
    "DINOv2": of_transformers("Dinov2Model", images, VISION, image_size=48),
    "EfficientNet": of_transformers(
        "EfficientNetModel",
        images,
        {"width_coefficient": 0.25, "depth_coefficient": 0.1, "hidden_dim": 320},
        initializer_range=0.5,
    ),
    "SegFormer": of_transformers(
        "SegformerForSemanticSegmentation",
        images,
        {"depths": [1] * 4, "hidden_sizes": [8, 8, 10, 16], "decoder_hidden_size": 16},
    ),
    "DETR": of_transformers(
        "DetrForObjectDetection", images, SEQ2SEQ, backbone_config=RESNET, num_queries=5
    ),
    "SAM": of_transformers(
        "SamModel",
        images_and_points,
        {"mask_decoder_config": SMALL | {"mlp_dim": 48, "iou_head_hidden_dim": 16}},
        prompt_encoder_config={"hidden_size": 32, "image_size": 32, "patch_size": 8},
        vision_config=VISION
        | {"output_channels": 32, "num_pos_feats": 16, "mlp_dim": 48}
        | {"window_size": 3, "global_attn_indexes": [1]},
    ),
}
_AUDIO = {
    "Wav2Vec2": of_transformers(
        "Wav2Vec2ForCTC",
        partial(waves, 2, 200),
        TEXT | {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]},
        **{"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2},
    ),
    "EnCodec": of_transformers(
        "EncodecModel", partial(waves, 2, 1, 64), CODEC, target_bandwidths=[24.0]
    ),
    "Mimi": of_transformers(
        "MimiModel",
        partial(waves, 2, 1, 64),
        SMALL | CODEC | {"num_key_value_heads": 4, "head_dim": 4, "num_quantizers": 3},
        **{"codebook_dim": 8, "vector_quantization_hidden_dimension": 8, "upsample_groups": 16},
    ),
    "HiFi-GAN": of_transformers(
        "SpeechT5HifiGan",
        lambda: {"spectrogram": torch.randn(2, 6, 8)},
        {"model_in_dim": 8, "upsample_initial_channel": 16, "initializer_range": 0.2},
        **{"upsample_rates": [4, 2], "upsample_kernel_sizes": [8, 4]},
    ),
}
_TOWERS = {"text_config": TEXT, "vision_config": VISION}
_MULTIMODAL = {
    "CLIP": of_transformers("CLIPModel", text_and_images, _TOWERS, projection_dim=16),
    "LLaVA": of_transformers(
        "LlavaForConditionalGeneration",
        partial(prompts_with_images, 16),
        {"image_token_index": IMAGE_TOKEN, "text_config": DECODER | {"model_type": "llama"}},
        vision_config=VISION | {"model_type": "clip_vision_model"},
    ),
    "BLIP-2": of_transformers(
        "Blip2ForConditionalGeneration",
        partial(prompts_with_images, 4),
        {"image_token_index": IMAGE_TOKEN, "num_query_tokens": 4, "vision_config": VISION},
        text_config=TEXT | {"model_type": "opt", "ffn_dim": 48, "word_embed_proj_dim": 32},
        qformer_config=TEXT,
    ),
}
OTHERS = _TEXT | _STATE_SPACE | _VISION | _AUDIO | _MULTIMODAL
