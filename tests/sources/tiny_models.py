"""Tiny random models of every family, and what their heads really see and give."""

import torch
import transformers

VOCABULARY, WIDTH, CLASSES = 53, 16, 5

# Each config takes the settings that it knows.
SMALL = {
    **dict.fromkeys(["vocab_size", "decoder_vocab_size", "vocab_size_per_layer_input"], VOCABULARY),
    **dict.fromkeys(["hidden_size", "n_embd", "d_model", "dim", "word_embed_proj_dim"], WIDTH),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "n_layers", "num_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "n_head", "n_heads", "num_heads"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
    **dict.fromkeys(["intermediate_size", "d_ff", "ffn_dim", "hidden_dim"], 24),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "moe_intermediate_size"], 24),
    **dict.fromkeys(["head_dim", "d_kv", "global_head_dim", "hidden_size_per_layer_input"], 8),
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads", "num_key_value_heads"], 2),
    **dict.fromkeys(["num_experts", "num_local_experts", "num_experts_per_tok"], 2),
    "shared_expert_intermediate_size": 24,
    "encoder_layers": 1,
    "decoder_layers": 3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    "rotary_dim": 4,
    "attention_types": [[["global"], 2]],
    "num_kv_shared_layers": 0,
    "num_mel_bins": 4,
    "max_source_positions": 6,
    "begin_suppress_tokens": [3],
    "conv_dim": (8, 8),
    "conv_stride": (2, 2),
    "conv_kernel": (3, 3),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "image_size": 16,
    "patch_size": 8,
    "embedding_size": 8,
    "hidden_sizes": [8, WIDTH],
    "depths": [1, 1],
}
VISION = {"depth": 1, "num_position_embeddings": 16, "out_hidden_size": WIDTH}


def small_settings(config_class, **changes):
    known = config_class.__dataclass_fields__
    settings = {key: value for key, value in (SMALL | VISION).items() if key in known}
    if "linear_key_head_dim" in known:
        settings["layer_types"] = ["linear_attention", "full_attention"]
    if "text_config" in known:
        parts = config_class.sub_configs
        settings["text_config"] = small_settings(parts["text_config"])
        if "Gemma3" in config_class.__name__:
            settings["vision_config"] = small_settings(transformers.SiglipVisionConfig)
            settings["mm_tokens_per_image"] = 4
        elif "Qwen" in config_class.__name__:
            settings["vision_config"] = small_settings(parts["vision_config"])
    return settings | changes


def build(architecture, **changes):
    """Every parameter is random, so a wrong norm or a missed bias cannot pass."""
    model_class = getattr(transformers, architecture)
    if "Classification" in architecture:
        changes.setdefault("id2label", {k: f"class {k}" for k in range(CLASSES)})
    torch.manual_seed(0)
    config_class = model_class.config_class
    model = model_class(config_class(**small_settings(config_class, **changes))).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(0, 1 if parameter.dim() == 1 else 0.3)
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias.normal_()
    return model


def inputs(model):
    tokens = torch.randint(3, VOCABULARY, (3, 6))
    tokens[:, -1] = 2
    name = model.main_input_name
    if type(model).__name__ == "WhisperForCausalLM":
        name = "input_ids"
    shapes = {"input_values": (3, 64), "input_features": (3, 4, 12), "pixel_values": (3, 3, 16, 16)}
    given = {name: torch.randn(shapes[name]).to(model.dtype) if name in shapes else tokens}
    if model.config.is_encoder_decoder and "Classification" not in type(model).__name__:
        given["decoder_input_ids"] = tokens
    return given


def run(model):
    """(features, logits): what went into the last layer that has a score for each class."""
    seen = []
    hooks = [
        module.register_forward_hook(lambda layer, given, _: seen.append((layer, given[0])))
        for module in model.modules()
        if isinstance(module, torch.nn.Linear) and module.out_features in (VOCABULARY, CLASSES)
    ]
    with torch.no_grad():
        logits = model(**inputs(model))[0]
    for hook in hooks:
        hook.remove()
    features = torch.cat([given for _, given in seen], dim=-1)
    if features.dim() > logits.dim():  # a decoder classifies by its last token
        features = features[:, -1]
    if getattr(model.config, "scale_decoder_outputs", False):  # T5 scales before its head
        features = features * WIDTH**0.5
    return tuple(x.float().reshape(-1, x.shape[-1]).numpy() for x in (features, logits))
