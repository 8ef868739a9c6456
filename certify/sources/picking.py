"""Finds the head among tensors that come with no description of their model."""

import difflib
import re
from collections.abc import Callable

from certify.kernel.errors import InputError
from certify.sources.choices import Choices
from certify.sources.guards import listed
from certify.sources.reading import Reading
from certify.sources.tensors import (
    LazyTensors,
    Tensor,
    Tensors,
    at_hand,
    candidates,
    named_like_head,
)

# The last word of a weight's name, and of the bias that goes with it.
_PAIRS = {"weight": "bias", "weights": "biases", "kernel": "bias", "W": "b", "w": "b"}
_LONE_BIASES = ("b", "bias", "biases", "intercept", "intercept_")
_MOST_WITH_ONE_LAYER = 12
NEVER_HEADS = re.compile(r"(?i)(?<!un)emb(?!ed_out)|wte|wpe|lora_")


# Gives the end of a refusal.
Suggest = Callable[[Tensors], str]


def pick(tensors: Tensors, choices: Choices, source: str) -> Reading:
    """The tensor that the user named, or the only one that can be the head."""
    return read_weight(*choose_weight(tensors, choices, source), tensors, choices, source)


def choose_weight(
    tensors: Tensors, choices: Choices, source: str, suggest: Suggest = candidates
) -> tuple[Tensor, str]:
    """The head's matrix, and why it is that one."""
    if choices.weight is not None:
        return named(tensors, choices.weight, source, suggest), "named by --weight"
    if "W" in tensors:
        return tensors["W"], "it is named W"
    return _only_matrix(tensors, source, suggest), "it is the only matrix"


def read_weight(
    weight: Tensor, why: str, tensors: Tensors, choices: Choices, source: str
) -> Reading:
    refuse_packed(weight)
    reading = Reading.of(weight, tensors, why, transpose=choices.transpose)
    if choices.bias is None and (bias := find_bias(weight, len(reading.weights), tensors, source)):
        reading.set_bias(bias)
    if weight.name.endswith("kernel") and not choices.transpose:
        reading.warnings.append(
            f"{weight} is read as classes by features, but a kernel usually needs --transpose"
        )
    if _is_whole_model(tensors, weight):
        reading.range_note = "nothing says which layer comes before this tensor"
    return reading


def refuse_packed(weight: Tensor) -> None:
    if weight.name.endswith("qweight"):
        raise InputError(
            f"{weight.name} holds packed, quantised weights: use the unquantised model"
        )


def named(tensors: Tensors, name: str, source: str, suggest: Suggest = candidates) -> Tensor:
    if name in tensors:
        return tensors[name]
    if isinstance(tensors, LazyTensors) and (whole := tensors.wholes.get(name)):
        tensors[whole].require_real()
        raise InputError(
            f"{name} in {source} is only a part of what its layer applies: name {whole}"
        )
    close = difflib.get_close_matches(name, list(tensors), n=3)
    advice = f"did you mean {' or '.join(close)}?" if close else suggest(tensors)
    raise InputError(f"{source} has no tensor {name}; {advice}")


def _only_matrix(tensors: Tensors, source: str, suggest: Suggest) -> Tensor:
    if any("lora_A" in name for name in tensors):
        raise InputError(f"{source} holds a LoRA adapter: merge it into its base model first")
    known = at_hand(tensors)
    if len(tensors) == len(known) == 1 and not NEVER_HEADS.search(next(iter(known))):
        return next(iter(known.values()))
    matrices = [t for t in known.values() if len(t.shape) == 2 and t.length is None]
    matrices = matrices or [t for t in known.values() if len(t.shape) == 2]
    has_rival = any(
        _is_rival(tensor, matrix) for matrix in matrices[:1] for tensor in known.values()
    )
    if len(matrices) > 1 or has_rival or len(known) < len(tensors):
        raise InputError(f"several tensors in {source} could be the head; {suggest(tensors)}")
    if matrices and not NEVER_HEADS.search(matrices[0].name):
        # A network can end in a convolution and have its one matrix in the middle.
        alone = all(len(tensor.shape) <= 2 for tensor in known.values())
        if alone or named_like_head(matrices[0].name):
            return matrices[0]
    raise InputError(f"no tensor in {source} is clearly a head; {suggest(tensors)}")


def _is_rival(tensor: Tensor, matrix: Tensor) -> bool:
    """Whether a layer that is not stored as a matrix could come after this one."""
    if tensor.name == matrix.name or not tensor.name.endswith("weight"):
        return False
    is_packed = tensor.refusal is not None or tensor.dtype == "uint8"
    return is_packed or tensor.shape == (1, matrix.shape[0])


def paired_bias(weight: str) -> str | None:
    """The name that the bias of this weight would have."""
    parts = re.fullmatch(r"(.*?)([A-Za-z]+)(\d*)", weight)
    return parts[1] + _PAIRS[parts[2]] + parts[3] if parts and parts[2] in _PAIRS else None


def own_bias(weight: Tensor, tensors: Tensors) -> list[str]:
    """The stored tensors whose names say that they are the bias of `weight`."""
    names = [paired_bias(weight.name), *(() if _is_whole_model(tensors, weight) else _LONE_BIASES)]
    return [name for name in dict.fromkeys(names) if name is not None and name in tensors]


def find_bias(weight: Tensor, classes: int, tensors: Tensors, source: str) -> Tensor | None:
    found = own_bias(weight, tensors)
    if len(found) == 1:
        return tensors[found[0]]
    sizes = {classes} if _is_whole_model(tensors, weight) else set(weight.shape)
    fitting = found or [
        name
        for name, tensor in at_hand(tensors).items()
        if tensor.length in sizes and name != weight.name and not tensor.dtype.startswith("str")
    ]
    if fitting:
        raise InputError(
            f"{listed([str(tensors[name]) for name in fitting])} in {source} could be the bias of "
            f"{weight.name}: pass --bias with a name, or --bias none"
        )
    return None


def _is_whole_model(tensors: Tensors, weight: Tensor) -> bool:
    if len(tensors) > _MOST_WITH_ONE_LAYER:
        return True
    others = (tensor for tensor in at_hand(tensors).values() if tensor.name != weight.name)
    return any(tensor.shape and tensor.length is None for tensor in others)
