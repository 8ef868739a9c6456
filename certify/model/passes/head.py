"""Finds the head behind an output."""

from dataclasses import replace

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.model.graph import Node, operators_of
from certify.model.operators import Convolution, Dense, Opaque, Window
from certify.model.passes.lines import from_last_linear, line_to
from certify.model.passes.tail import FoundHead


def find_head(output: Node, source: str) -> FoundHead:
    """The last linear layer with what follows it, or an InputError that names the obstacle."""
    nodes = from_last_linear(output)
    if not nodes:
        last = ", ".join(map(str, operators_of(line_to(output))[-4:])) or "its input"
        raise InputError(f"{source} has no head: its output comes from {last}, not a linear layer")
    return FoundHead(nodes, _rows(nodes, source), source)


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
