"""The known architectures. Each has a test against the logits of the model itself."""

import re
from dataclasses import replace

from certify.sources.models.config import Config
from certify.sources.models.family import (
    RELU,
    TANH,
    Before,
    Family,
    Unknown,
    layer_norm,
    rms_norm,
)
from certify.sources.models.logits import COHERE_STEPS, GRANITE_STEPS, Steps, capped


def _classifier(module: str, before: Before, prefix: str = "") -> Family:
    return Family(prefixes=(prefix,), head=(module,), bias=(f"{module}.bias",), before=before)


def _before_opt(config: Config) -> Before:
    if config.get("word_embed_proj_dim") not in (None, config.get("hidden_size", 768)):
        return Unknown("this OPT projects its features after the last norm")
    if not config.get("layer_norm_elementwise_affine", True):
        return Unknown("this OPT's last norm has no stored gain")
    if not config.get("do_layer_norm_before", True):
        return layer_norm("*decoder.layers.{last}.final_layer_norm")
    if config.get("_remove_final_layer_norm"):
        return Unknown("this OPT has no norm before its head")
    return layer_norm("*decoder.final_layer_norm")


def _before_ctc(config: Config) -> Before:
    if config.get("add_adapter"):
        return Unknown("convolutions follow this model's last norm")
    if config.get("do_stable_layer_norm"):
        return layer_norm("*encoder.layer_norm")
    return layer_norm("*encoder.layers.{last}.final_layer_norm")


def _before_resnet(config: Config) -> Before:
    activation = config.get("hidden_act", "relu")
    return RELU if activation == "relu" else Unknown(f"this ResNet uses {activation}, not ReLU")


def _t5_scale(config: Config) -> float:
    # Older configs tell T5 1.0 from 1.1 only by the tying flag.
    scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings") is not False)
    return config.number("d_model", 512) ** -0.5 if scaled else 1.0


_GPT2 = Family(
    prefixes=("transformer.", ""), embeddings=("*wte",), tied=True, before=layer_norm("*ln_f")
)
_LLAMA = Family(embeddings=("*embed_tokens",), before=rms_norm("*norm"))
_QWEN3_NEXT = replace(
    _LLAMA,
    # MLX puts even a model without images under language_model.
    prefixes=("model.", "", "language_model.model."),
    head=("lm_head", "language_model.lm_head"),
    before=rms_norm("*norm", plus_one=True, added_by_mlx=True),
)
_GEMMA = replace(_LLAMA, tied=True, before=rms_norm("*norm", plus_one=True))
_COHERE = replace(
    _LLAMA,
    tied=True,
    before=layer_norm("*norm", shifted=False),
    steps=COHERE_STEPS,
)
_DECODERS = {
    "GPT2": _GPT2,
    "GPTNeo": _GPT2,
    "GPTJ": replace(_GPT2, tied=False, bias=("lm_head.bias",)),
    "GPTNeoX": Family(
        prefixes=("gpt_neox.", ""),
        head=("embed_out", "lm_head"),
        embeddings=("*embed_in",),
        before=layer_norm("*final_layer_norm"),
    ),
    **dict.fromkeys(["Llama", "Mistral", "Mixtral", "Phi3", "Olmo2"], _LLAMA),
    **dict.fromkeys(["Qwen2", "Qwen2Moe", "Qwen3", "Qwen3Moe"], _LLAMA),
    **dict.fromkeys(["Qwen3Next", "Qwen3_5", "Qwen3_5Moe"], _QWEN3_NEXT),
    "SmolLM3": replace(_LLAMA, tied=True),
    "Gemma": _GEMMA,
    "Gemma2": replace(_GEMMA, steps=capped(30)),
    "Gemma3": replace(_GEMMA, steps=capped(None)),
    "Gemma3n": replace(_LLAMA, tied=True, steps=capped(30)),
    "Gemma4": replace(_LLAMA, tied=True, steps=capped(None)),
    "Phi": replace(_LLAMA, bias=("lm_head.bias",), before=layer_norm("*final_layernorm")),
    "Cohere": _COHERE,
    "Cohere2": _COHERE,
    "Granite": replace(_LLAMA, steps=GRANITE_STEPS),
    "OPT": Family(embeddings=("*decoder.embed_tokens",), tied=True, before=_before_opt),
}
_TEXT_OF_MULTIMODAL = ("model.language_model.", "language_model.model.")

_T5 = Family(
    embeddings=("shared", "decoder.embed_tokens", "encoder.embed_tokens"),
    tied=True,
    before=rms_norm("decoder.final_layer_norm"),
    scale=_t5_scale,
)
_BART = Family(
    embeddings=("*shared", "*decoder.embed_tokens"),
    tied=True,
    bias=("final_logits_bias",),
    bias_optional=True,
    before=layer_norm("*decoder.layers.{last}.final_layer_norm", depth="decoder_layers"),
)
_WHISPER = Family(
    head=("proj_out",),
    embeddings=("*decoder.embed_tokens",),
    tied=True,
    before=layer_norm("*decoder.layer_norm"),
)
_BERT = Family(
    head=("cls.predictions.decoder",),
    embeddings=("bert.embeddings.word_embeddings",),
    tied=True,
    bias=("cls.predictions.decoder.bias", "cls.predictions.bias"),
    before=layer_norm("cls.predictions.transform.LayerNorm"),
)
_ROBERTA = Family(
    head=("lm_head.decoder",),
    embeddings=("roberta.embeddings.word_embeddings",),
    tied=True,
    bias=("lm_head.decoder.bias", "lm_head.bias"),
    before=layer_norm("lm_head.layer_norm"),
)
_CTC = Family(bias=("lm_head.bias",), before=_before_ctc)
_LAST_ENCODER_NORM = layer_norm("*encoder.layer.{last}.output.LayerNorm")

FAMILIES = {
    **{f"{name}ForCausalLM": family for name, family in _DECODERS.items() if name != "GPT2"},
    "GPT2LMHeadModel": _GPT2,
    **{
        f"{name}ForConditionalGeneration": replace(
            _DECODERS[name],
            prefixes=_TEXT_OF_MULTIMODAL,
            head=("lm_head", "language_model.lm_head"),
            steps=Steps() if name == "Gemma3" else _DECODERS[name].steps,
        )
        for name in ("Gemma3", "Gemma4", "Qwen3_5", "Qwen3_5Moe")
    },
    "T5ForConditionalGeneration": _T5,
    "T5WithLMHeadModel": _T5,
    "MT5ForConditionalGeneration": replace(_T5, tied=False, scale=lambda config: 1.0),
    "BartForConditionalGeneration": _BART,
    "MarianMTModel": _BART,
    "MBartForConditionalGeneration": replace(_BART, before=layer_norm("*decoder.layer_norm")),
    "WhisperForConditionalGeneration": _WHISPER,
    "WhisperForCausalLM": _WHISPER,
    **dict.fromkeys(["BertForMaskedLM", "BertForPreTraining", "BertLMHeadModel"], _BERT),
    **{f"{name}ForMaskedLM": _ROBERTA for name in ("Roberta", "XLMRoberta", "Camembert")},
    "DistilBertForMaskedLM": Family(
        head=("vocab_projector",),
        embeddings=("distilbert.embeddings.word_embeddings",),
        tied=True,
        bias=("vocab_projector.bias",),
        before=layer_norm("vocab_layer_norm"),
    ),
    **{
        f"{name}ForCTC": replace(_CTC, prefixes=(f"{name.lower()}.",))
        for name in ("Wav2Vec2", "Hubert", "WavLM")
    },
    "ResNetForImageClassification": replace(
        _classifier("classifier.1", RELU), before=_before_resnet
    ),
    "ViTForImageClassification": _classifier("classifier", layer_norm("vit.layernorm")),
    "DeiTForImageClassification": _classifier("classifier", layer_norm("deit.layernorm")),
    "DeiTForImageClassificationWithTeacher": replace(
        _classifier("cls_classifier", Unknown("the features are two norms' outputs side by side")),
        second_head="distillation_classifier",
        scale=lambda config: 0.5,
    ),
    "Dinov2ForImageClassification": _classifier(
        "classifier", Unknown("the features are a norm's output and a mean of others, side by side")
    ),
    "BertForSequenceClassification": _classifier("classifier", TANH),
    "DistilBertForSequenceClassification": _classifier("classifier", RELU),
    "BartForSequenceClassification": _classifier("classification_head.out_proj", TANH),
    **{
        f"{name}ForSequenceClassification": _classifier("classifier.out_proj", TANH)
        for name in ("Roberta", "XLMRoberta", "Camembert")
    },
    **{
        f"{name}ForSequenceClassification": Family(
            prefixes=_DECODERS[name].prefixes,
            head=("score",),
            before=_DECODERS[name].before,
            steps=Steps(unused=_DECODERS[name].steps.known_keys),
        )
        for name in "GPT2 GPTNeoX Llama Mistral Qwen2 Qwen3 Gemma Gemma2 Phi Phi3 OPT".split()  # noqa: SIM905
    },
    "BertForTokenClassification": _classifier("classifier", _LAST_ENCODER_NORM, "bert."),
    **{
        f"{name}ForTokenClassification": _classifier("classifier", _LAST_ENCODER_NORM, "roberta.")
        for name in ("Roberta", "XLMRoberta", "Camembert")
    },
}

# timm names a design, not a class. Only the plain designs are known.
TIMM_FAMILIES = {
    re.compile(r"(wide_)?resne(t|xt)\d+[cdst]?(_2|_\d+x\d+d)?"): _classifier("fc", RELU),
    re.compile(r"(vit|deit3?)_(tiny|small|base|large)_patch\d+_\d+"): _classifier(
        "head", layer_norm("norm")
    ),
}
