"""Reads a head, and the layer before it, from where its family keeps them."""

import re

import numpy as np

from certify.kernel.errors import InputError
from certify.sources.choices import Choices
from certify.sources.guards import Unavailable, listed
from certify.sources.models.config import Config
from certify.sources.models.family import Family
from certify.sources.models.logits import (
    Steps,
    note_ignored_keys,
    note_unknown_keys,
    refuse_reordering,
)
from certify.sources.models.own_range import read_range
from certify.sources.models.recognising import recognise
from certify.sources.picking import NEVER_HEADS, named
from certify.sources.reading import Reading
from certify.sources.state.reading import (
    account_for_neighbours,
    as_applied,
    read_state,
    suggestions,
)
from certify.sources.tensors import Tensors, at_hand, exact_sum, matrix_names

_ALTERED = re.compile(r"qweight|scale|lora_|base_layer|packed|quant")
_TASK_HEAD = re.compile(r"(score|classifier|classification_head|qa_outputs)\.")


def read_model(config: Config, tensors: Tensors, choices: Choices, source: str) -> Reading:
    tensors = as_applied(tensors, config.get("quantization_config") or config.get("quantization"))
    family = recognise(config, tensors)
    if family is None or not family.listed:
        refuse_reordering(config, family.steps if family else Steps(), source)
    if choices.weight is None or (
        family and family.stored(family.head, [choices.weight], ".weight")
    ):
        _refuse_altered_head(family, tensors, source)
    try:
        if family is None:
            kind = config.architecture or config.get("model_type")
            raise InputError(f"{source} ({kind}) has no head, or none in a known place")
        name = _head_name(family, config, tensors, source)
    except Unavailable:
        raise
    except InputError as error:
        if choices.weight is None:
            raise InputError(f"{error}; {_hint(config, tensors, source)}") from error
        return _read_named(config, tensors, choices, source)
    if choices.overrule(name):
        reading = _read_named(config, tensors, choices, source)
        reading.warnings.insert(0, f"the model's own head is {name}, as it is stored")
        return reading
    return _read_family(family, name, config, tensors, choices, source)


def _read_named(config: Config, tensors: Tensors, choices: Choices, source: str) -> Reading:
    """The tensor that --weight names, of which the config says nothing for sure."""
    reading = read_state(tensors, choices, source)
    note_unknown_keys(reading, config, Steps())
    if config.get("auto_map"):
        reading.warnings.append(
            "the model comes with code, which is not run and may change the head or its logits"
        )
    note_task(reading, config)
    return reading


def _read_family(
    family: Family, name: str, config: Config, tensors: Tensors, choices: Choices, source: str
) -> Reading:
    reading = Reading.of(tensors[name], tensors, f"the head of {config.architecture or source}")
    _note_tying(reading, family, config)
    if choices.bias is None:
        _read_bias(reading, family, source)
    modules = (*family.head, family.second_head)
    explained = {*family.bias, *(f"{module}.{x}" for module in modules for x in ("weight", "bias"))}
    account_for_neighbours(reading, explained, choices, source)
    if family.second_head is not None:
        _join(reading, family.second_head, source)
    read_range(reading, family, config)
    reading.scale = family.scale(config)
    family.steps.apply(reading, config)
    if config.get("auto_map"):
        reading.warnings.append(
            f"the model comes with code, which is not run: it is read as {config.architecture}"
        )
        refuse_reordering(config, family.steps, source)
    is_known_code = family.listed and not config.get("auto_map")
    (note_ignored_keys if is_known_code else note_unknown_keys)(reading, config, family.steps)
    note_task(reading, config)
    return reading


def note_task(reading: Reading, config: Config) -> None:
    reading.multi_label = config.get("problem_type") == "multi_label_classification"
    if config.get("problem_type") == "regression":
        reading.warnings.append("the model is for regression, not an argmax")


def _says_tied(family: Family, config: Config) -> bool:
    return bool(family.embeddings and config.get("tie_word_embeddings", family.tied))


def _head_name(family: Family, config: Config, tensors: Tensors, source: str) -> str:
    name = family.stored(family.head, tensors, ".weight")
    if name is None and _says_tied(family, config):
        name = family.stored(family.embeddings, tensors, ".weight")
        others = [key for key in tensors if _TASK_HEAD.match(key)]
        if others:
            raise InputError(f"{source} has the config of a language model, but holds {others[0]}")
    if name is None:
        untied = family.embeddings and not _says_tied(family, config)
        why = ", and its config says that the embeddings are not the head" if untied else ""
        raise InputError(f"{source} stores no {family.head[0]}.weight{why}")
    # Without the rest of its head, a language model's embeddings are those of a bare encoder.
    needs_bias = family.bias and not family.bias_optional
    if needs_bias and not family.stored(family.bias, tensors):
        raise InputError(f"{source} was saved without its head: it stores no {family.bias[-1]}")
    return name


def _note_tying(reading: Reading, family: Family, config: Config) -> None:
    if not family.embeddings:
        return
    embeddings = family.stored(family.embeddings, reading.tensors, ".weight")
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
    name = family.stored(family.bias, reading.tensors)
    unexpected = family.stored(family.head, reading.tensors, ".bias")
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


def _hint(config: Config, tensors: Tensors, source: str) -> str:
    """The end of a refusal. Where the config gives the head's size, only that size is suggested."""
    known = at_hand(tensors)
    fitting = {name: x for name, x in known.items() if x.shape[:-1] == (config.classes,)}
    likely = {name: x for name, x in fitting.items() if not NEVER_HEADS.search(name)}
    if not likely and not config.is_classifier and config.get("tie_word_embeddings") is not False:
        likely = fitting
    if likely or config.classes is None or len(known) < len(tensors):
        return suggestions(tensors, source, among=likely or tensors)
    matrices = [str(known[name]) for name in matrix_names(tensors)]
    return f"no layer has the config's {config.classes} outputs, among {listed(matrices) or 'none'}"


def _refuse_altered_head(family: Family | None, tensors: Tensors, source: str) -> None:
    """Without a hint, since no other tensor is the head either."""
    modules = ("lm_head",) if family is None else family.head
    if family is not None and family.stored(modules, tensors, ".weight") is None:
        embeddings = family.stored(family.embeddings, tensors, ".weight")
        modules += (embeddings.removesuffix(".weight"),) if embeddings else ()
    for module in modules:
        parts = [key for key in tensors if key.startswith(f"{module}.")]
        strange = sorted(set(parts) - {f"{module}.weight", f"{module}.bias"})
        if strange and (family is not None or _ALTERED.search(" ".join(strange))):
            raise InputError(
                f"the head of {source} has parts that are not read ({listed(strange, 3)}): if it "
                "is quantised or has an adapter, use the unquantised, merged model"
            )
