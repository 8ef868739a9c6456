"""Reads a head, and the layer before it, from where its family keeps them."""

import re
from collections.abc import Iterable

import numpy as np

from certify.kernel.errors import InputError
from certify.sources.choices import Choices
from certify.sources.guards import Unavailable, listed
from certify.sources.models.config import Config
from certify.sources.models.family import Activation, Family, Norm
from certify.sources.models.recognising import is_listed, recognise
from certify.sources.picking import named, pick
from certify.sources.reading import Reading
from certify.sources.tensors import Tensors, candidates, exact_sum

_TASK_HEAD = re.compile(r"(score|classifier|classification_head|qa_outputs)\.")


def read_model(config: Config, tensors: Tensors, choices: Choices, source: str) -> Reading:
    try:
        family = recognise(config, tensors)
        if family is None:
            kind = config.architecture or config.get("model_type")
            raise InputError(f"{source} ({kind}) has no head, or none in a known place")
        name = _head_name(family, config, tensors, source)
    except Unavailable:
        raise
    except InputError as error:
        if choices.weight is None:
            raise InputError(f"{error}; {candidates(tensors)}") from error
        return pick(tensors, choices, source)
    if choices.overrule(name):
        reading = pick(tensors, choices, source)
        reading.warnings.append(f"the model's own head is {name}, as it is stored")
        return reading

    reading = Reading.of(tensors[name], tensors, f"the head of {config.architecture or source}")
    _note_tying(reading, family, config)
    if choices.bias is None:
        _read_bias(reading, family, source)
    if family.second_head is not None:
        _join(reading, family.second_head, source)
    _read_range(reading, family, config)
    reading.scale = family.scale(config)
    if family.soft_cap is not None and config.get("final_logit_softcapping", family.soft_cap):
        reading.soft_cap = config.number("final_logit_softcapping", family.soft_cap)
    if config.get("auto_map") and is_listed(config):
        reading.warnings.append(
            f"the model comes with code, which is not run: it is read as {config.architecture}"
        )
    reading.multi_label = config.get("problem_type") == "multi_label_classification"
    if config.get("problem_type") == "regression":
        reading.warnings.append("the model is for regression, not an argmax")
    return reading


def _stored(names: Iterable[str], family: Family, tensors: Tensors, suffix: str = "") -> str | None:
    spellings = (name.replace("*", prefix) + suffix for name in names for prefix in family.prefixes)
    return next((name for name in spellings if name in tensors), None)


def _says_tied(family: Family, config: Config) -> bool:
    return bool(family.embeddings and config.get("tie_word_embeddings", family.tied))


def _head_name(family: Family, config: Config, tensors: Tensors, source: str) -> str:
    name = _stored(family.head, family, tensors, ".weight")
    if name is None and _says_tied(family, config):
        name = _stored(family.embeddings, family, tensors, ".weight")
        others = [key for key in tensors if _TASK_HEAD.match(key)]
        if others:
            raise InputError(f"{source} has the config of a language model, but holds {others[0]}")
    for module in (*family.head, *([name.removesuffix(".weight")] if name else [])):
        parts = [key for key in tensors if key.startswith(f"{module}.")]
        strange = sorted(set(parts) - {f"{module}.weight", f"{module}.bias"})
        if strange:
            raise InputError(
                f"the head of {source} is quantised or has an adapter ({listed(strange, 3)}): "
                "use the unquantised, merged model"
            )
    if name is None:
        untied = family.embeddings and not _says_tied(family, config)
        why = ", and its config says that the embeddings are not the head" if untied else ""
        raise InputError(f"{source} stores no {family.head[0]}.weight{why}")
    # Without the rest of its head, a language model's embeddings are those of a bare encoder.
    needs_bias = family.bias and not family.bias_optional
    if needs_bias and not _stored(family.bias, family, tensors):
        raise InputError(f"{source} was saved without its head: it stores no {family.bias[-1]}")
    return name


def _note_tying(reading: Reading, family: Family, config: Config) -> None:
    if not family.embeddings:
        return
    embeddings = _stored(family.embeddings, family, reading.tensors, ".weight")
    reading.tied = _says_tied(family, config)
    if embeddings == reading.weight_name:
        reading.why = f"{reading.why} is tied to the input embeddings"
    elif reading.tied and embeddings and not reading.tensors[embeddings].equals(reading.weights):
        reading.tied = False
        reading.warnings.append(
            f"the config says that the head is tied to {embeddings}, but a different "
            f"{reading.weight_name} is stored, and that is used"
        )


def _read_bias(reading: Reading, family: Family, source: str) -> None:
    name = _stored(family.bias, family, reading.tensors)
    unexpected = _stored(family.head, family, reading.tensors, ".bias")
    if unexpected not in (None, *family.bias):
        raise InputError(
            f"{source} stores {unexpected}, which its architecture does not use: "
            f"pass --bias {unexpected} or --bias none"
        )
    if name is not None:
        reading.set_bias(reading.tensors[name])


def _join(reading: Reading, module: str, source: str) -> None:
    """Two heads whose logits are added are one head on both sets of features."""
    weight, bias = (named(reading.tensors, f"{module}.{x}", source) for x in ("weight", "bias"))
    if weight.shape != reading.weights.shape or bias.length != len(reading.weights):
        raise InputError(f"the two heads of {source} have different shapes")
    reading.weights = np.hstack([reading.weights, weight.floats()])
    reading.why = f"{reading.why}, with {weight.name} beside it and the two biases added"
    if reading.bias is not None:
        reading.bias = exact_sum(reading.bias, bias.vector())


def _read_range(reading: Reading, family: Family, config: Config) -> None:
    before = family.before(config) if callable(family.before) else family.before
    if isinstance(before, Norm):
        _read_norm(reading, before, family, config)
    elif isinstance(before, Activation):
        reading.own_range, reading.range_note = before.box, f"{before.name} before the head"
    else:
        reading.range_note = before.reason


def _read_norm(reading: Reading, norm: Norm, family: Family, config: Config) -> None:
    tensors, module = reading.tensors, norm.module
    if "{last}" in module:
        module = module.format(last=int(config.number(norm.depth, 12)) - 1)
    gain = _stored([f"{module}.weight", f"{module}.gamma"], family, tensors)
    shift = _stored([f"{module}.bias", f"{module}.beta"], family, tensors)
    if gain is None or norm.shifted != (shift is not None):
        reading.range_note = f"{module.lstrip('*')} is not stored as its architecture has it"
        return
    gains = tensors[gain].vector()
    # These models add the 1 in float32, so the sum as rounded is the gain that they apply.
    gains = gains.astype(np.float32) + np.float32(1) if norm.plus_one else gains
    reading.own_range = norm.kind(gains, tensors[shift].vector() if shift else None)
    reading.range_note = (
        ("1 + " if norm.plus_one else "") + gain + (f" and {shift}" if shift else "")
    )
