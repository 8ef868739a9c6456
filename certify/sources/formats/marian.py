"""The npz files of the Marian translation toolkit.

The names follow Marian's src/models (model_factory.cpp, transformer.h, s2s.h, nematus.h and
amun.h) and src/layers/output.cpp.
"""

from dataclasses import dataclass
from typing import Any

import yaml

from certify.kernel.domains import Box, LayerNormRange, RMSNormRange
from certify.kernel.errors import InputError
from certify.sources.choices import Choices
from certify.sources.guards import listed, quoted
from certify.sources.picking import pick
from certify.sources.reading import Reading
from certify.sources.tensors import Tensors

Settings = dict[str, Any]

_SETTINGS = "special:model.yml"
# The embeddings of source and target where they are one matrix. In Nematus, else the source's.
_SHARED_EMBEDDINGS = "Wemb"
_BY_NAME = "name the head with --weight and --bias"
_FACTORED = "has a factored vocabulary, so it predicts a lemma and each factor apart: no one argmax"


@dataclass(frozen=True)
class _Decoder:
    # What the names of the output layer's tensors start with.
    output: str
    embeddings: str


_TRANSFORMER = _Decoder("decoder_ff_logit_out", "decoder_Wemb")
_RNN = _Decoder("decoder_ff_logit_l2", "decoder_Wemb")
_NEMATUS = _Decoder("ff_logit", "Wemb_dec")
_DECODERS = {
    **dict.fromkeys(["transformer", "lm-transformer"], _TRANSFORMER),
    **dict.fromkeys(["multi-transformer", "shared-multi-transformer"], _TRANSFORMER),
    **dict.fromkeys(["s2s", "lm", "multi-s2s", "shared-multi-s2s"], _RNN),
    **dict.fromkeys(["char-s2s", "transformer_s2s"], _RNN),
    **dict.fromkeys(["nematus", "amun"], _NEMATUS),
}


def is_marian(tensors: Tensors) -> bool:
    return _SETTINGS in tensors or _decoder_by_names(tensors) is not None


def read_head(tensors: Tensors, choices: Choices, source: str) -> Reading:
    settings = _settings(tensors, source)
    try:
        decoder = _decoder(tensors, settings, source)
        name = _head_name(tensors, settings, decoder, source)
    except InputError:
        if choices.weight is None:
            raise
        return pick(tensors, choices, source)
    if choices.overrule(name):
        return pick(tensors, choices, source)

    features_first = name == f"{decoder.output}_W"
    reading = Reading.of(tensors[name], tensors, "Marian's output layer", transpose=features_first)
    reading.tied = name in (decoder.embeddings, _SHARED_EMBEDDINGS)
    _require_one_softmax(reading, settings, decoder, source)
    bias = f"{decoder.output}_b"
    if not settings.get("output-omit-bias"):
        if bias in tensors:
            reading.set_bias(tensors[bias])
        elif choices.bias is None:
            reading.warnings.append(f"{source} has no {bias}, so the head is read without a bias")
    if decoder is _TRANSFORMER:
        _read_last_norm(reading, settings)
    else:
        reading.own_range, reading.range_note = Box(-1, 1), "the tanh of the decoder's last layer"
    return reading


def _settings(tensors: Tensors, source: str) -> Settings:
    if _SETTINGS not in tensors:
        return {}
    try:
        return dict(yaml.safe_load(tensors[_SETTINGS].read().tobytes().rstrip(b"\0")))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{_SETTINGS} in {source} is damaged") from error


def _decoder(tensors: Tensors, settings: Settings, source: str) -> _Decoder:
    kind = settings.get("type")
    decoder = _decoder_by_names(tensors) if kind is None else _DECODERS.get(str(kind))
    if decoder is None:
        raise InputError(
            f"{source} is a Marian model of type {quoted(str(kind))}, whose output layer is not "
            f"known; {_BY_NAME}"
        )
    return decoder


def _decoder_by_names(tensors: Tensors) -> _Decoder | None:
    for decoder in (_TRANSFORMER, _NEMATUS, _RNN):
        if any(f"{decoder.output}_{part}" in tensors for part in ("W", "Wt", "b")):
            return decoder
    return None


def _head_name(tensors: Tensors, settings: Settings, decoder: _Decoder, source: str) -> str:
    # Older versions store features by classes, as W. Marian looks for that first.
    untied = [f"{decoder.output}_W", f"{decoder.output}_Wt"]
    if decoder is _NEMATUS:  # saving renames W and b, but not Wt
        untied.append(f"{_RNN.output}_Wt")
    if settings.get("tied-embeddings-all") or settings.get("tied-embeddings-src"):
        tied = [_SHARED_EMBEDDINGS]
    elif "tied-embeddings-src" in settings:
        tied = [decoder.embeddings]
    else:
        tied = [decoder.embeddings, _SHARED_EMBEDDINGS]
    switches = [settings.get("tied-embeddings"), settings.get("tied-embeddings-all")]
    names = tied if any(switches) else untied
    if switches == [None, None]:  # as in files from Nematus itself, which have no settings
        names = untied + tied
    for name in names:
        if name in tensors:
            return name
    raise InputError(f"{source} has no {' or '.join(names)}, its output layer; {_BY_NAME}")


def _require_one_softmax(
    reading: Reading, settings: Settings, decoder: _Decoder, source: str
) -> None:
    extras = (f"{decoder.output}_lemma", f"{decoder.output}_factor")
    signs = [name for name in reading.tensors if name.startswith(extras)]
    signs += [key for key in ("lemma-dim-emb", "lemma-dependency") if settings.get(key)]
    if signs:
        raise InputError(f"{source} {_FACTORED} (it has {listed(signs, 2)})")
    # With factors, the settings count whole words, while the rows are lemmas and factors.
    sizes = settings.get("dim-vocabs")
    words = next((size for size in reversed(sizes) if size), 0) if isinstance(sizes, list) else 0
    if words and words != len(reading.weights):
        raise InputError(
            f"{source} has {len(reading.weights)} rows for {words} words: it is damaged, or "
            f"{_FACTORED}"
        )


def _read_last_norm(reading: Reading, settings: Settings) -> None:
    # Each letter is a step: n is LayerNorm, r is RMSNorm, and d, dropout, does nothing here.
    def steps(key: str) -> str:
        return str(settings.get(key) or "").replace("d", "")

    layer, last = "decoder_top", steps("transformer-postprocess-top")[-1:]
    if not last:
        order = settings.get("transformer-tied-layers")
        number = order[-1] if order and isinstance(order, list) else settings.get("dec-depth")
        layer, last = f"decoder_l{number}_ffn_ffn", steps("transformer-postprocess")[-1:]
    names = {"n": [f"{layer}_ln_scale", f"{layer}_ln_bias"], "r": [f"{layer}_rms_scale"]}.get(last)
    if names and all(name in reading.tensors for name in names):
        kind = LayerNormRange if last == "n" else RMSNormRange
        reading.own_range = kind(*(reading.tensors[name].vector() for name in names))
        reading.range_note = " and ".join(names)
    else:
        reading.range_note = "its settings do not show a norm just before the head"
