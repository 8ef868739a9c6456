"""Finds the head among tensors that come with no description of their model."""

import difflib
import re

from certify.kernel.errors import InputError
from certify.sources.choices import Choices
from certify.sources.guards import listed
from certify.sources.reading import Reading
from certify.sources.tensors import Tensor, Tensors, at_hand, candidates, named_like_head

# The last word of a weight's name, and of the bias that goes with it.
_PAIRS = {"weight": "bias", "weights": "biases", "kernel": "bias", "W": "b", "w": "b"}
_LONE_BIASES = ("b", "bias", "biases", "intercept", "intercept_")
_NEVER_HEADS = re.compile(r"(?i)emb(?!ed_out)|wte|wpe|lora_")


def pick(tensors: Tensors, choices: Choices, source: str) -> Reading:
    """The tensor that the user named, or the only one that can be the head."""
    if choices.weight is not None:
        weight, why = named(tensors, choices.weight, source), "named by --weight"
    elif "W" in tensors:
        weight, why = tensors["W"], "it is named W"
    else:
        weight, why = _only_matrix(tensors, source), "it is the only matrix"
    if weight.name.endswith("qweight"):
        raise InputError(
            f"{weight.name} holds packed, quantised weights: use the unquantised model"
        )
    reading = Reading.of(weight, tensors, why, transpose=choices.transpose)
    if choices.bias is None:
        _find_bias(reading, weight, source)
    if weight.name.endswith("kernel") and not choices.transpose:
        reading.warnings.append(
            f"{weight} is read as classes by features, but a kernel usually needs --transpose"
        )
    if _is_whole_model(tensors, weight):
        reading.range_note = "nothing says which layer comes before this tensor"
    return reading


def named(tensors: Tensors, name: str, source: str) -> Tensor:
    if name not in tensors:
        close = difflib.get_close_matches(name, list(tensors), n=3)
        advice = f"did you mean {' or '.join(close)}?" if close else candidates(tensors)
        raise InputError(f"{source} has no tensor {name}; {advice}")
    return tensors[name]


def _only_matrix(tensors: Tensors, source: str) -> Tensor:
    if any("lora_A" in name for name in tensors):
        raise InputError(f"{source} holds a LoRA adapter: merge it into its base model first")
    known = at_hand(tensors)
    if len(tensors) == len(known) == 1 and not _NEVER_HEADS.search(next(iter(known))):
        return next(iter(known.values()))
    matrices = [t for t in known.values() if len(t.shape) == 2 and t.length is None]
    matrices = matrices or [t for t in known.values() if len(t.shape) == 2]
    if len(matrices) > 1 or len(known) < len(tensors):
        raise InputError(f"several tensors in {source} could be the head; {candidates(tensors)}")
    if matrices and not _NEVER_HEADS.search(matrices[0].name):
        # A network can end in a convolution and have its one matrix in the middle.
        alone = all(len(tensor.shape) <= 2 for tensor in known.values())
        if alone or named_like_head(matrices[0].name):
            return matrices[0]
    raise InputError(f"no tensor in {source} is clearly a head; {candidates(tensors)}")


def _find_bias(reading: Reading, weight: Tensor, source: str) -> None:
    tensors = reading.tensors
    parts = re.fullmatch(r"(.*?)([A-Za-z]+)(\d*)", weight.name)
    names = [parts[1] + _PAIRS[parts[2]] + parts[3]] if parts and parts[2] in _PAIRS else []
    if not _is_whole_model(tensors, weight):
        names += _LONE_BIASES
    found = [name for name in dict.fromkeys(names) if name in tensors]
    if len(found) == 1:
        reading.set_bias(tensors[found[0]])
        return
    sizes = {len(reading.weights)} if _is_whole_model(tensors, weight) else set(weight.shape)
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


def _is_whole_model(tensors: Tensors, weight: Tensor) -> bool:
    others = (tensor for tensor in at_hand(tensors).values() if tensor.name != weight.name)
    return len(tensors) > 12 or any(tensor.shape and tensor.length is None for tensor in others)
