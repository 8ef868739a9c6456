"""Tells which family a config describes."""

import re
from dataclasses import replace

from certify.sources.models.config import LANGUAGE_TASKS, Config
from certify.sources.models.families import FAMILIES, TIMM_FAMILIES
from certify.sources.models.family import Family, Unknown
from certify.sources.models.logits import STEPS, Steps
from certify.sources.tensors import Tensors, at_hand

_EMBEDDINGS = "model.embed_tokens"
_CLASSIFIERS = ("classifier", "classifier.out_proj", "score")


def recognise(config: Config, tensors: Tensors) -> Family | None:
    """None if the model has no head, or none that can be told for sure."""
    name = config.architecture
    if "pretrained_cfg" in config.values:
        return _timm(config, tensors)
    # Old configs have only a model type, and some spell a name in other capitals.
    model_type = str(config.get("model_type"))
    names = [name] if name else [model_type + task for task in LANGUAGE_TASKS]
    known = {_plain(key): family for key, family in FAMILIES.items()}
    family = next((known[_plain(name)] for name in names if _plain(name) in known), None)
    if family is None:
        return _unlisted(name, config, tensors) if name else None
    if config.get("share_encoder_decoder_embeddings") is False:
        return replace(family, embeddings=("*decoder.embed_tokens",))
    return family


def _plain(name: str) -> str:
    return re.sub(r"[-_]", "", name).lower()


def _timm(config: Config, tensors: Tensors) -> Family | None:
    design = str(config.architecture)
    # Arguments and pooling can change the layer before the head and leave the name as it is.
    pooling = config.get("global_pool")
    for pattern, family in TIMM_FAMILIES.items():
        if pattern.fullmatch(design) and not config.get("model_args"):
            usual = "avg" if family.head == ("fc",) else "token"
            if pooling in (None, usual) and not any(
                name.startswith("attn_pool") for name in tensors
            ):
                return family
    settings = config.get("pretrained_cfg")
    module = settings.get("classifier") if isinstance(settings, dict) else None
    return _without_range(module, f"timm's {design}") if isinstance(module, str) else None


def _unlisted(name: str, config: Config, tensors: Tensors) -> Family | None:
    """A model that keeps to the conventions of transformers shows its head, but not its range."""
    if config.get("auto_map"):
        return None  # Its own code may do anything to the weights, such as normalise the rows.
    if name.endswith("ForCausalLM"):
        modules = ["lm_head"]
    elif name.endswith("Classification"):
        modules = list(_CLASSIFIERS)
    else:
        return None
    stored = [module for module in modules if f"{module}.weight" in tensors]
    # Only an explicit flag counts, since each architecture has a default of its own.
    is_tied = modules == ["lm_head"] and config.get("tie_word_embeddings") is True
    by_embeddings = is_tied and not stored and f"{_EMBEDDINGS}.weight" in tensors
    if len(stored) != 1 and not by_embeddings:
        return None
    shape = tensors[f"{_EMBEDDINGS if by_embeddings else stored[0]}.weight"].shape
    if not shape or shape[0] not in (config.classes, config.get("unpadded_vocab_size")):
        return None
    family = _without_range(stored[0] if stored else "lm_head", name)
    biases = [key for key, tensor in at_hand(tensors).items() if tensor.length == shape[0] > 1]
    if not set(biases) <= set(family.bias):
        return None
    return replace(family, embeddings=(_EMBEDDINGS,)) if by_embeddings else family


def _without_range(module: str, name: str) -> Family:
    return Family(
        head=(module,),
        bias=(f"{module}.bias",),
        bias_optional=True,
        before=Unknown(f"{name} is not a listed family, so confirm its head with inspect --probe"),
        steps=STEPS.get(name, Steps()),
        listed=False,
    )
