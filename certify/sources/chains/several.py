"""Chooses among a model's outputs, each of which is a chain of its own."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from certify.base.chain import Chain
from certify.base.layers import Activation, Convolution, Dense, Pick
from certify.kernel.errors import InputError
from certify.sources.chains.reading import read_chain, read_last_layer
from certify.sources.choices import Choices
from certify.sources.guards import listed
from certify.sources.reading import Reading
from certify.sources.tensors import Tensor, Tensors


def read_outputs(
    outputs: Mapping[str, Chain], choices: Choices, source: str, tensors: Tensors | None = None
) -> Reading:
    """The head of the only output, of the one that picks a class, or of the one that is named."""
    tensors = _dense_tensors(outputs.values()) if tensors is None else tensors
    if choices.weight and choices.weight in outputs and choices.weight not in tensors:
        name, choices = choices.weight, replace(choices, weight=None)
    else:
        name = next(iter(outputs)) if len(outputs) == 1 else _choose(outputs, choices, source)
    reading = read_chain(outputs[name], choices, source, tensors=tensors)
    others = [other for other in outputs if other != name]
    if others and reading.chain is not None:
        reading.why = f"the last linear layer before the output {name}"
        reading.warnings.append(f"the output {name} is read, and not {listed(others)}")
    return reading


def _choose(outputs: Mapping[str, Chain], choices: Choices, source: str) -> str:
    readings = {}
    for name, chain in outputs.items():
        with suppress(InputError):
            readings[name] = read_last_layer(chain, source)
    heads = {name: reading.weight_name for name, reading in readings.items()}
    named = [name for name in heads if heads[name] == choices.weight]
    if not readings or (choices.weight is not None and not named):
        return next(iter(heads or outputs))
    # An output that was refused still counts: it may well be the one that the user means.
    candidates = named if choices.weight is not None else list(outputs)
    likely = [name for name in candidates if _picks_a_class(outputs[name])] or candidates
    first, *rest = (readings.get(name) for name in likely)
    if all(first and other and _same_question(first, other) for other in rest):
        return likely[0]
    raise InputError(
        f"several outputs of {source} could be its classes ({listed(likely)}); --weight can name "
        + listed([f"{name} (from {head})" for name, head in heads.items()])
    )


def _picks_a_class(chain: Chain) -> bool:
    for layer in reversed(chain.layers):
        if isinstance(layer, Dense | Convolution):
            break
        if isinstance(layer, Pick) or (
            isinstance(layer, Activation) and "softmax" in layer.function
        ):
            return True
    return False


def _same_question(one: Reading, other: Reading) -> bool:
    parts = ("weights", "bias", "scale", "soft_cap", "multi_label", "argmin")
    return all(np.array_equal(getattr(one, part), getattr(other, part)) for part in parts)


def _dense_tensors(chains: Iterable[Chain]) -> Tensors:
    """The matrices as outputs by inputs, whichever way the format stores them."""
    tensors = {}
    for layer in (layer for chain in chains for layer in chain.layers):
        if isinstance(layer, Dense):
            for name, values in ((layer.name, layer.weights), (layer.bias_name, layer.bias)):
                if name:
                    tensors[name] = Tensor(name, values.shape, layer.dtype, values.copy, None, True)
    return tensors
