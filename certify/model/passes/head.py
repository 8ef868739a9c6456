"""Finds the head behind an output."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.model.graph import Node, operators_of
from certify.model.operators import Concatenate, Convolution, Dense, Opaque, Window
from certify.model.passes.lines import from_last_linear, line_to
from certify.model.passes.tail import FoundHead

_JOINED = (
    "; if it joins the class scores to something else, as a detector does to its boxes, export "
    "the scores of one position as an output of their own"
)


def find_head(output: Node, source: str) -> FoundHead:
    """The last linear layer with what follows it, or an InputError that names the obstacle."""
    nodes = from_last_linear(output)
    if not nodes:
        last = ", ".join(map(str, operators_of(line_to(output))[-4:])) or "its input"
        joins = isinstance(line_to(output)[0].operator, Concatenate)
        raise InputError(
            f"{source} has no head: its output comes from {last}, not a linear layer"
            + (_JOINED if joins else "")
        )
    rows = _rows(nodes, source)
    require_finite(nodes, source)
    return FoundHead(nodes, rows, source)


def require_finite(nodes: Iterable[Node], source: str) -> None:
    """A run of training that diverged leaves such weights."""
    for layer in operators_of(nodes):
        if not isinstance(layer, Dense | Convolution):
            continue
        if not (np.isfinite(layer.weights).all() and np.isfinite(layer.bias).all()):
            raise InputError(f"{source}: {layer} holds a NaN or an infinite number")


def _rows(nodes: list[Node], source: str) -> Floats:
    """Classes by features. A convolution will do if it has one position."""
    head, layer = nodes[0], nodes[0].operator
    if isinstance(layer, Dense):
        return layer.weights
    assert isinstance(layer, Convolution)
    plain = Window.plain(layer.window.size)
    covers_input = head.inputs[0].shape == layer.weight_shape[1:] and layer.groups == 1
    if not covers_input or replace(layer.window, strides=plain.strides) != plain:
        opaque = [x for x in operators_of(nodes) if isinstance(x, Opaque)]
        raise InputError(
            f"{source} has no head: its last linear layer, {layer}, is not known to give one "
            "score for each class" + "".join(f", and {x} follows it" for x in opaque[:1])
        )
    return layer.weights.reshape(len(layer.bias), -1)
