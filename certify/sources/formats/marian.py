"""The npz files of the Marian translation toolkit."""

from typing import Any

import yaml

from certify.kernel.domains import LayerNormRange
from certify.kernel.errors import InputError
from certify.sources.choices import Choices
from certify.sources.picking import pick
from certify.sources.reading import Reading
from certify.sources.tensors import Tensors, candidates

_OUTPUT = "decoder_ff_logit_out"
_SETTINGS = "special:model.yml"


def read_head(tensors: Tensors, choices: Choices, source: str) -> Reading:
    settings = _settings(tensors, source)
    name = _head_name(tensors, settings)
    if choices.weight is not None and (name is None or choices.overrule(name)):
        return pick(tensors, choices, source)
    if name is None:
        raise InputError(f"{source} has no output layer, tied or not; {candidates(tensors)}")
    choices.overrule(name)
    features_first = name == f"{_OUTPUT}_W"
    reading = Reading.of(tensors[name], tensors, "Marian's output layer", transpose=features_first)
    reading.tied = name.endswith("Wemb")
    if f"{_OUTPUT}_b" in tensors:
        reading.set_bias(tensors[f"{_OUTPUT}_b"])
    norm = f"decoder_l{settings.get('dec-depth')}_ffn_ffn_ln"
    ends_in_norm = (
        settings.get("type") == "transformer"
        and str(settings.get("transformer-postprocess")).endswith("n")
        and not settings.get("transformer-postprocess-top")
    )
    if ends_in_norm and f"{norm}_scale" in tensors and f"{norm}_bias" in tensors:
        gain, shift = tensors[f"{norm}_scale"], tensors[f"{norm}_bias"]
        reading.own_range = LayerNormRange(gain.vector(), shift.vector())
        reading.range_note = f"{gain.name} and {shift.name}"
    else:
        reading.range_note = "its settings do not show a LayerNorm just before the head"
    return reading


def _head_name(tensors: Tensors, settings: dict[str, Any]) -> str | None:
    names = [f"{_OUTPUT}_Wt", f"{_OUTPUT}_W"]
    if not settings or settings.get("tied-embeddings") or settings.get("tied-embeddings-all"):
        names += ["decoder_Wemb", "Wemb"]
    return next((name for name in names if name in tensors), None)


def _settings(tensors: Tensors, source: str) -> dict[str, Any]:
    if _SETTINGS not in tensors:
        return {}
    try:
        return dict(yaml.safe_load(tensors[_SETTINGS].read().tobytes().rstrip(b"\0")))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{_SETTINGS} in {source} is damaged") from error
