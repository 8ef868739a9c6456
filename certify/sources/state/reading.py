"""Reads the head of a state dict, and accounts for what is stored with it."""

import re
from collections.abc import Collection
from functools import partial

import numpy as np

from certify.kernel.errors import InputError
from certify.sources.choices import Choices
from certify.sources.picking import (
    choose_weight,
    find_bias,
    own_bias,
    read_weight,
    refuse_packed,
)
from certify.sources.reading import Reading
from certify.sources.state.neighbours import Concern, Effect, Surroundings
from certify.sources.state.quantised import dequantise
from certify.sources.state.reparametrised import undo_reparametrisations
from certify.sources.tensors import Tensor, Tensors, candidates

_MOST_WARNINGS = 4
_NO_CLASSES = re.compile(r"position|pos_emb|token_type|wpe")


def as_applied(tensors: Tensors, quantisation: object = None) -> Tensors:
    """The weights that the layers multiply by, in place of those that they are stored as."""
    return dequantise(undo_reparametrisations(tensors), quantisation)


def read_state(tensors: Tensors, choices: Choices, source: str) -> Reading:
    """The head among tensors that `as_applied` has given."""
    weight, why = choose_weight(tensors, choices, source, partial(suggestions, source=source))
    concerns = _concerns(weight, tensors, choices)
    _refuse(concerns, weight, tensors, choices, source)
    reading = read_weight(weight, why, tensors, choices, source)
    _note(reading, concerns)
    return reading


def account_for_neighbours(
    reading: Reading, explained: Collection[str], choices: Choices, source: str
) -> None:
    """For a head that was found by other means. `explained` names the tensors that those used."""
    weight = reading.tensors[str(reading.weight_name)]
    concerns = _concerns(weight, reading.tensors, choices, explained)
    _refuse(concerns, weight, reading.tensors, choices, source)
    _note(reading, concerns)


def suggestions(tensors: Tensors, source: str, among: Tensors | None = None) -> str:
    """The end of a refusal, with only those matrices that --weight can read."""
    return candidates(among or tensors, partial(_flags_needed, tensors=tensors, source=source))


def _flags_needed(weight: Tensor, tensors: Tensors, source: str) -> list[str] | None:
    refuse_packed(weight)
    if _NO_CLASSES.search(weight.name):
        return None
    lengths = [tensors[name].length for name in own_bias(weight, tensors)]
    is_transposed = weight.name.endswith("kernel") or (
        lengths == [weight.shape[1]] != [weight.shape[0]]
    )
    concerns = _concerns(weight, tensors, Choices(transpose=is_transposed))
    if any(concern.effect is Effect.DISCOURAGE for concern in concerns):
        return None
    for concern in concerns:
        if concern.effect in (Effect.REFUSE, Effect.ASK):
            raise InputError(concern.text)
    classes = weight.shape[1 if is_transposed else 0]
    try:
        bias = find_bias(weight, classes, tensors, source)
        is_bias_clear = bias is None or bias.length == classes
    except InputError:
        is_bias_clear = False
    flags = {
        "--transpose": is_transposed,
        "--bias": not is_bias_clear,
        "--multi-label": classes == 1,
    }
    return [flag for flag, is_needed in flags.items() if is_needed]


def _concerns(
    weight: Tensor, tensors: Tensors, choices: Choices, explained: Collection[str] = ()
) -> list[Concern]:
    if len(weight.shape) != 2 or weight.refusal:
        return []  # It is refused for a plainer reason.
    classes, features = weight.shape[::-1] if choices.transpose else weight.shape
    biases = own_bias(weight, tensors)
    chosen = [
        x for x in (choices.bias, choices.norm_gain, choices.norm_shift) if isinstance(x, str)
    ]
    surroundings = Surroundings(
        weight=weight.name,
        classes=classes,
        features=features,
        has_bias=bool(biases or explained) or choices.bias is not None,
        tensors=tensors,
        explained={*explained, *biases, *_copies(biases, tensors), *chosen},
    )
    return list(surroundings.concerns())


def _copies(biases: list[str], tensors: Tensors) -> list[str]:
    """BERT and others store their head's bias again in the module that holds the head."""
    twins = {name: re.sub(r"\w+\.bias$", "bias", name) for name in biases}
    return [
        twin
        for name, twin in twins.items()
        if twin != name
        and twin in tensors
        and np.array_equal(tensors[twin].numbers(), tensors[name].numbers())
    ]


def _refuse(
    concerns: list[Concern], weight: Tensor, tensors: Tensors, choices: Choices, source: str
) -> None:
    for concern in concerns:
        if concern.effect is Effect.REFUSE:
            raise InputError(f"{source}: {concern.text}")
    for concern in concerns:
        if concern.effect is Effect.ASK and choices.bias is None:
            bias = next(iter(own_bias(weight, tensors)), "none")
            raise InputError(
                f"{source}: {concern.text}; fold it into the head, or confirm that the head alone "
                f"gives the logits with --bias {bias}"
            )


def _note(reading: Reading, concerns: list[Concern]) -> None:
    concerns = sorted(concerns, key=lambda concern: concern.effect.value)
    reading.warnings += [concern.text for concern in concerns[:_MOST_WARNINGS]]
    if len(concerns) > _MOST_WARNINGS:
        reading.warnings.append(f"{len(concerns) - _MOST_WARNINGS} more tensors are not applied")
    for concern in concerns:
        if concern.effect is Effect.WITHHOLD_SCALE:
            reading.unknown_scale = reading.unknown_scale or concern.text
