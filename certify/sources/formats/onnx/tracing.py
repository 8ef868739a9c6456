"""Follows one output back to the input, and writes the nodes on the way as layers."""

import math
from dataclasses import dataclass, field
from typing import Literal

from certify.model.chain import Chain
from certify.model.operators import Opaque, Operator, Pick, Quantise, Reshape, Shape, Threshold
from certify.sources.formats.onnx.graph import Dims, Graph, Node, operator

# Their other inputs only say which numbers go where, and may be computed.
MOVERS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Gather", "Slice")


@dataclass
class Trace:
    """The chain behind one output, as far as it has been written."""

    graph: Graph
    batch: int
    input_shape: Shape | None
    # The value that the layers compute so far, and the shape of a sample of it.
    value: str
    shape: Shape | None
    layers: list[Operator] = field(default_factory=list)
    labels: list[str] | None = None
    # The values that hold a class's label in place of its index.
    labelled: set[str] = field(default_factory=set)
    quantised: bool = False
    # The scale and zero point, while the graph holds the values as integers.
    coding: tuple[float, float] | None = None
    # The value that the last linear layer puts out.
    head: str = ""
    # For each value that holds real numbers or a decision, how many layers lead to it.
    taps: dict[str, int] = field(default_factory=dict)

    def chain(self) -> Chain:
        quantised = self.quantised or any(isinstance(layer, Quantise) for layer in self.layers)
        return Chain(self.input_shape, self.layers, quantised=quantised)

    @property
    def dims(self) -> Dims | None:
        return self.graph.dims.get(self.value)

    @property
    def decided(self) -> bool:
        steps = [layer for layer in self.layers if not isinstance(layer, Reshape)]
        return bool(steps) and isinstance(steps[-1], Pick | Threshold)

    @property
    def picked(self) -> bool:
        """Whether the value is a class. Its shape then no longer matters."""
        return bool(self.layers) and isinstance(self.layers[-1], Pick)

    def sample(self, value: str) -> Shape | None:
        return sample_shape(self.graph.dims.get(value), self.batch)

    def from_end(self, axis: int) -> int | None:
        """An axis of the current value, counted from its end."""
        if axis < 0:
            return axis
        return None if self.dims is None else axis - len(self.dims)

    def opaque(
        self, node: Node, keeps: Literal["bounds", "rows"] | None = None, detail: str = ""
    ) -> list[Operator]:
        return [Opaque(operator(node) + detail, self.sample(node.output[0]), keeps)]

    def extend(self, layers: list[Operator], output: str) -> bool:
        """Appends the layers, unless they contradict the shape that onnx infers for `output`."""
        shape, inferred = self.shape, self.sample(output)
        try:
            for layer in layers:
                shape = layer.shape_after(shape)
        except (ValueError, IndexError):
            return False
        picked = any(isinstance(layer, Pick) for layer in (self.layers + layers)[-1:])
        if inferred is not None and shape is not None and shape != inferred and not picked:
            if math.prod(shape) != math.prod(inferred):
                return False
            layers, shape = [*layers, Reshape(inferred)], inferred
        self.layers += layers
        self.value, self.shape = output, shape
        if self.labels and self.picked:
            self.labelled.add(output)
        # A label that two classes share does not say which of them won.
        ambiguous = self.labels and len(set(self.labels)) < len(self.labels)
        if self.coding is None and not ambiguous:
            self.taps[output] = len(self.layers)
        return True


def sample_shape(dims: Dims | None, batch: int) -> Shape | None:
    """Without the batch, which is the first axis or has been merged into it."""
    lengths = [length for length in dims or () if length is not None]
    if not dims or len(lengths) < len(dims) or lengths[0] % batch:
        return None
    first, *rest = lengths
    return tuple(rest) if first == batch and rest else (first // batch, *rest)


def start_trace(graph: Graph, output: str) -> tuple[Trace, list[tuple[Node, str]]]:
    """An empty trace, and the nodes that lead from it to `output`, each with its value."""
    steps, value = [], output
    while (node := graph.maker(value)) is not None:
        variables = graph.variables(node)
        if len(variables) != 1 and not (operator(node) in MOVERS and node.input[0] in variables):
            break
        steps.append((node, value))
        value = variables[0]
    inputs = [name for name in graph.ancestors(value) if name in graph.inputs]
    dims = graph.dims.get(inputs[0], ()) if inputs else ()
    batch = (dims[0] or 1) if len(dims) > 1 else 1
    input_shape = sample_shape(dims, batch) if len(inputs) == 1 else None
    trace = Trace(graph, batch, input_shape, value, input_shape)
    if value in graph.inputs:
        trace.taps[value] = 0
    else:
        what = "a constant" if node is None else f"{operator(node)} and the graph before it"
        trace.extend([Opaque(what, trace.sample(value))], value)
    return trace, steps[::-1]
