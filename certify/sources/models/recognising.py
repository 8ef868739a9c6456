"""Tells which family a config describes."""

import re
from dataclasses import replace

from certify.sources.models.config import Config
from certify.sources.models.families import FAMILIES, TIMM_FAMILIES
from certify.sources.models.family import Family, Unknown
from certify.sources.tensors import Tensors, at_hand

_LANGUAGE_TASKS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ForMaskedLM")
_CLASSIFIERS = ("classifier", "classifier.out_proj", "score")


def recognise(config: Config, tensors: Tensors) -> Family | None:
    """None if the model has no head, or none that can be told for sure."""
    name = config.architecture
    if "pretrained_cfg" in config.values:
        return _timm(config, tensors)
    # Old configs have only a model type, and some spell a name in other capitals.
    model_type = str(config.get("model_type"))
    names = [name] if name else [model_type + task for task in _LANGUAGE_TASKS]
    known = {_plain(key): family for key, family in FAMILIES.items()}
    family = next((known[_plain(name)] for name in names if _plain(name) in known), None)
    if family is None:
        return _unlisted(name, config, tensors) if name else None
    if config.get("share_encoder_decoder_embeddings") is False:
        return replace(family, embeddings=("*decoder.embed_tokens",))
    return family


def is_listed(config: Config) -> bool:
    return _plain(config.architecture or "") in map(_plain, FAMILIES)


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
        modules, classes = ["lm_head"], config.vocabulary_size
    elif name.endswith("Classification"):
        modules, classes = list(_CLASSIFIERS), len(config.class_names) or 2
    else:
        return None
    modules = [module for module in modules if f"{module}.weight" in tensors]
    if len(modules) != 1 or tensors[f"{modules[0]}.weight"].shape[:1] != (classes,):
        return None
    biases = [key for key, tensor in at_hand(tensors).items() if tensor.length == classes]
    return _without_range(modules[0], name) if set(biases) <= {f"{modules[0]}.bias"} else None


def _without_range(module: str, name: str) -> Family:
    return Family(
        head=(module,),
        bias=(f"{module}.bias",),
        bias_optional=True,
        before=Unknown(f"{name} is not a listed family, so confirm its head with inspect --probe"),
    )
