"""Follows a value back for as long as one input carries it."""

from certify.model.graph import Node
from certify.model.operators import Convolution, Dense, Opaque, Sum


def line_to(node: Node) -> list[Node]:
    """The nodes that lead to `node`, and itself, from the input or from where values last meet."""
    line = [node]
    while before := _carrier(line[-1]):
        line.append(before)
    return line[::-1]


def from_last_linear(node: Node) -> list[Node]:
    """The end of `line_to(node)`, from its last linear layer on. Empty if it has none."""
    line = line_to(node)
    linear = [k for k, x in enumerate(line) if isinstance(x.operator, Dense | Convolution)]
    return line[linear[-1] :] if linear else []


def _carrier(node: Node) -> Node | None:
    """The input that a node acts on: its only one, or the one that the others merely serve."""
    inputs = list(node.inputs)
    match node.operator:
        case Opaque(keeps="rows" | "bounds"):
            inputs = inputs[:1]
        case Sum():
            # The others add one number to all entries along the last axis.
            inputs = [x for x in inputs if x.shape is None or x.shape[-1:] != (1,)]
            inputs = inputs if all(x.shape == node.shape for x in inputs) else []
    return inputs[0] if len(inputs) == 1 else None
