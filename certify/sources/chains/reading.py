"""Finds the head of a chain, and accounts for what precedes and follows it."""

import math
from dataclasses import replace

from certify.kernel.errors import InputError
from certify.model.chain import Chain
from certify.model.lowering import can_lower
from certify.model.operators import (
    Convolution,
    Dense,
    Opaque,
    Operator,
    Quantise,
    Reshape,
    Scale,
    Window,
)
from certify.model.origin import HeadOnly
from certify.sources.chains.ranges import own_range
from certify.sources.chains.tail import Tail
from certify.sources.choices import Choices
from certify.sources.guards import listed
from certify.sources.picking import pick
from certify.sources.reading import Reading
from certify.sources.tensors import QUANTISED, Tensors


def read_bare(tensors: Tensors, choices: Choices, source: str, doubts: list[str]) -> Reading:
    reading = pick(tensors, choices, source)
    reading.warnings += [
        f"{reading.weight_name} is read as a bare matrix, without the layers around it",
        *doubts,
    ]
    return reading


def read_last_layer(chain: Chain, source: str) -> Reading:
    """The chain's last linear layer, or an InputError that names the layer in the way."""
    chain, start = _with_dense_head(chain, source)
    dense = chain.layers[start]
    assert isinstance(dense, Dense)
    tail = Tail(dense, source)
    for layer, shape in zip(chain.layers[start + 1 :], chain.shapes[start + 1 :], strict=False):
        tail.follow(layer, shape)
    chain = replace(
        chain,
        head=range(start, start + 1 + tail.folded),
        clipping=tail.clipping,
        logit_threshold=tail.logit_threshold,
    )
    features = dense.weights.shape[1]
    domain, range_note = own_range(chain, features)
    quantised = chain.quantised or any(isinstance(layer, Quantise) for layer in chain.layers)
    return Reading(
        weights=tail.weights,
        bias=tail.bias,
        scale=tail.scale,
        soft_cap=tail.soft_cap,
        multi_label=tail.multi_label,
        logit_threshold=tail.logit_threshold,
        argmin=tail.argmin,
        own_range=domain,
        range_note=range_note,
        chain=chain,
        weight_name=dense.name or None,
        bias_name=" + ".join(tail.bias_names) or None,
        dtype=dense.dtype,
        warnings=[QUANTISED] * quantised
        + tail.warnings
        + _features_are_not_inputs(chain, features),
    )


def _with_dense_head(chain: Chain, source: str) -> tuple[Chain, int]:
    """The head's position. A convolution with one output position is rewritten as a Dense."""
    linear = [k for k, layer in enumerate(chain.layers) if isinstance(layer, Dense | Convolution)]
    if not linear:
        last = listed([str(layer) for layer in chain.layers[-4:]]) or "its input"
        raise InputError(f"{source} has no head: its output comes from {last}, not a linear layer")
    start = linear[-1]
    layer, shape = chain.layers[start], chain.shapes[start]
    if not isinstance(layer, Convolution):
        return chain, start
    plain = Window.plain(layer.window.size)
    covers_input = shape == layer.weights.shape[1:] and layer.groups == 1
    if not covers_input or replace(layer.window, strides=plain.strides) != plain:
        raise InputError(
            f"{source} has no head: its last linear layer, {layer}, is not known to give one "
            "score for each class"
        )
    n = len(layer.weights)
    dense = Dense(
        layer.weights.reshape(n, -1),
        layer.bias if layer.bias_name else None,
        name=layer.name,
        bias_name=layer.bias_name,
        dtype=layer.dtype,
    )
    rewritten: list[Operator] = list(chain.layers)
    rewritten[start : start + 1] = Reshape((-1,)), dense, Reshape((n, *plain.strides))
    return replace(chain, layers=rewritten), start + 1


def _features_are_not_inputs(chain: Chain, features: int) -> list[str]:
    """A warning where bounds meant for the inputs could be laid on the features unnoticed."""
    steps = [layer for layer in chain.before_head if not isinstance(layer, Reshape | Quantise)]
    same_size = chain.input_shape is not None and math.prod(chain.input_shape) == features
    entrywise = not any(isinstance(layer, Dense | Convolution | Opaque) for layer in steps)
    if not steps or not (same_size or entrywise or _rescales(steps[0])):
        return []
    provable = all(map(can_lower, chain.before_head))
    warning = (
        f"the head comes after {listed([str(layer) for layer in steps], 4)}, so --lower, --upper "
        "and --radius bound what that puts out, not the model's inputs"
    )
    return [HeadOnly(warning + "; those take --input-lower and --input-upper" * provable)]


def _rescales(layer: Operator) -> bool:
    return isinstance(layer, Scale) and bool((layer.factor != 1).any() or layer.shift.any())
