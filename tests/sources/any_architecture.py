"""Builds any architecture of transformers at a tiny size, with its options off their defaults."""

import inspect
import re

import torch
import transformers

from tests.sources.tiny_models import CLASSES, SMALL, VOCABULARY, WIDTH

_MOST_NUMBERS = 40_000_000
_SIZES = SMALL | {
    **dict.fromkeys(["embedding_dim", "emb_dim", "embed_dim", "pooler_hidden_size"], WIDTH),
    **dict.fromkeys(
        ["d_embed", "lru_width", "attention_hidden_size", "input_embedding_size"], WIDTH
    ),
    **dict.fromkeys(["n_inner", "d_inner", "dff", "ffn_hidden_size", "dim_ff", "mlp_dim"], 24),
    **dict.fromkeys(["expert_ffn_hidden_size", "shared_intermediate_size"], 24),
    **dict.fromkeys(["kv_lora_rank", "q_lora_rank", "v_head_dim", "d_head", "kv_channels"], 8),
    **dict.fromkeys(["qk_rope_head_dim", "qk_nope_head_dim"], 4),
    **dict.fromkeys(["n_routed_experts", "moe_num_experts"], 4),
    **dict.fromkeys(["n_group", "topk_group", "n_groups", "mamba_n_groups"], 1),
    **dict.fromkeys(["moe_topk", "moe_k", "top_k_experts", "num_kv_heads"], 2),
    **dict.fromkeys(["mamba_n_heads", "mamba_num_heads", "n_mamba_heads"], 4),
    **dict.fromkeys(["mamba_d_head", "mamba_head_dim", "mamba_d_state", "ssm_state_size"], 8),
    **dict.fromkeys(["mamba_chunk_size", "chunk_size", "state_size"], 8),
    "mamba_d_ssm": 2 * WIDTH,
    "entity_vocab_size": 11,
    "embedding_size": WIDTH,
    "decoder_layers": 1,
    "image_size": 32,
    "tdnn_dim": (8, 8, 8, 8, 8),
}
_DEPTHS = {"num_hidden_layers", "n_layer", "n_layers", "num_layers", "attention_types"}
_HEAD_SIZES = {"head_dim", "num_attention_heads", "num_key_value_heads", "qk_rope_head_dim"}
# Each attempt leaves some sizes at their defaults, since configs tie them together in many ways.
_KEPT = [
    set(),
    _DEPTHS,
    {"head_dim"},
    _DEPTHS | _HEAD_SIZES,
    _DEPTHS | {"head_dim", "num_kv_shared_layers"},
    _SIZES.keys() - {"vocab_size", "pad_token_id", "bos_token_id", "eos_token_id"},
]
# Far wider than what the reader looks for, so that the survey can find what the reader misses.
_FACTOR = re.compile(r"scal(e|ing|ar)|multipl|cap|temperature|logit|mup|factor")
_NOT_A_FACTOR = re.compile(r"rope|rotary|capacity|init|depth_multiplier|width_factor|expan|proj_f")
_SWITCHED = {
    "lm_head_bias": True,
    "use_ordered_embeddings": True,
    "num_centroids": 1,
    "centroid_intermediate_top_k": 1,
    "unpadded_vocab_size": VOCABULARY - 3,
}


_SMALL_PERCEIVER = {"d_latents": 16, "num_latents": 4, "num_self_attends_per_block": 1}
# What an architecture needs besides, by its model type.
_NEEDS = {
    "cohere_compass_text": {"rope_parameters": {"full_attention": None}},
    "dbrx": {"attn_config": {"rope_theta": 10000.0, "clip_qkv": 8.0, "kv_n_heads": 1}}
    | {"ffn_config": {"hidden_size": WIDTH, "ffn_hidden_size": WIDTH}},
    "audio-spectrogram-transformer": {"num_mel_bins": 16, "max_length": 16},
    "bros": {"hidden_size": 64},
    "patchtst": {"num_targets": CLASSES},
    "patchtsmixer": {"num_targets": CLASSES},
    "dots1": {"n_shared_experts": 1},
    "efficientnet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    "gemma4_text": {"layer_types": ["sliding_attention", "full_attention"]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "hiera": {"depths": [1] * 4, "image_size": [224, 224], "num_heads": [1] * 4},
    "kimi_linear": {"num_experts_per_token": 2},
    "layoutlmv3": {"hidden_size": 24, "coordinate_size": 4, "shape_size": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "lilt": {"hidden_size": 48},
    "mamba2": {"num_heads": 4},
    "musicgen_decoder": {"num_codebooks": 1},
    "musicgen_melody_decoder": {"num_codebooks": 1},
    "perceiver": _SMALL_PERCEIVER | {"num_cross_attention_heads": 1, "image_size": 224},
    "reformer": {"is_decoder": True, "axial_pos_embds": False},
    "t5": {"decoder_start_token_id": 1},
    "vilt": {"num_images": 1},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "layers_block_type": ["mamba", "hybrid", "hybrid"],
        "num_hidden_layers": 3,
        "attention_hidden_size": 2 * WIDTH,
        "attention_head_dim": 16,
    },
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "attention_hidden_size": 2 * WIDTH},
    "zaya": {"num_experts_per_tok": 1},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
}


def _settings(config, kept):
    settings = {}
    for key, value in config.to_dict().items():
        if isinstance(part := vars(config).get(key), transformers.PreTrainedConfig):
            settings[key] = {"model_type": part.model_type} | _settings(part, kept)
        elif key in _SWITCHED:
            settings[key] = _SWITCHED[key]
        elif key in _SIZES and key not in kept:
            if isinstance(value, list | tuple) == isinstance(_SIZES[key], list | tuple):
                settings[key] = _SIZES[key]
        elif _FACTOR.search(key) and not _NOT_A_FACTOR.search(key):
            # The value depends on the name, so that one option cannot pass for another.
            if isinstance(value, float) or (value is None and re.search("cap|logit|multipl", key)):
                settings[key] = 1.5 + len(key) / 16
            elif type(value) is int and re.search("cap|logit", key):
                settings[key] = 3
    return settings | _NEEDS.get(config.model_type, {})


def _build(model_class, kept):
    config_class = model_class.config_class
    settings = _settings(config_class(), kept)
    if "Classification" in model_class.__name__:
        settings["id2label"] = {k: f"class {k}" for k in range(CLASSES)}
    with torch.device("meta"):
        plan = model_class(config_class(**settings))
    if sum(x.numel() for x in (*plan.parameters(), *plan.buffers())) > _MOST_NUMBERS:
        raise MemoryError("it stays too large")
    torch.manual_seed(0)
    model = model_class(config_class(**settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.is_floating_point():
                fan_in = parameter[0].numel() if parameter.dim() > 1 else 1
                parameter.normal_(0, fan_in**-0.5)
    return model


def _inputs(model):
    name, config = model.main_input_name, model.config
    accepted = inspect.signature(model.forward).parameters
    tokens = torch.randint(3, VOCABULARY - 3, (2, 8))
    tokens[:, -1] = 2
    if "entity_ids" in accepted and "Entity" in type(model).__name__:
        spans = torch.zeros(2, 2, dtype=torch.long)
        given = {"input_ids": tokens, "entity_ids": spans, "entity_position_ids": spans[..., None]}
        return given | {key: spans for key in accepted if re.match("entity_(start|end)", key)}
    if name == "input_ids" or ("input_ids" in accepted and "Image" not in type(model).__name__):
        extras = {"use_cache": False}
        if config.model_type == "bros":
            extras |= {"bbox": torch.rand(2, 8, 4), "attention_mask": torch.ones(2, 8)}
        if config.model_type == "vilt":
            extras |= {"pixel_values": torch.randn(2, 3, 32, 32)}
        return {"input_ids": tokens} | {k: v for k, v in extras.items() if k in accepted}
    if config.model_type == "perceiver" and "Sequence" in type(model).__name__:
        return {name: tokens}
    if name == "past_values":
        return {name: torch.randn(2, config.context_length, config.num_input_channels)}
    if config.model_type == "audio-spectrogram-transformer":
        return {name: torch.randn(2, config.max_length, config.num_mel_bins)}
    side = getattr(getattr(config, "vision_config", config), "image_size", 32)
    image = (3, *side) if isinstance(side, list | tuple) else (3, side, side)
    if "Video" in type(model).__name__:
        image = (getattr(config, "num_frames", 2), *image)
    sound = (4, 12) if config.model_type == "whisper" else (20, 160)
    shape = {"input_values": (400,), "input_features": sound}.get(name, image)
    return {name: torch.randn(2, *shape)}


def _run(model):
    given = {}

    def note(name):
        return lambda _, inputs: given.update({name: inputs[0]} if inputs else {})

    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(note(name))
    with torch.no_grad():
        logits = model(**_inputs(model))[0]
    if logits.isnan().any():
        raise ArithmeticError("its logits are not numbers")
    return given, logits


def build_and_run(architecture):
    """(model, what each of its Linear layers was given, its logits), or the first failure."""
    model_class, failures = getattr(transformers, architecture), []
    for kept in _KEPT:
        try:
            model = _build(model_class, kept)
            return model, *_run(model)
        except Exception as error:
            failures.append(error)
    raise failures[0]
