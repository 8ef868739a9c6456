"""Turns a model's graph into the network that the kernel knows."""

import numpy as np

from certify.kernel.floats import widen
from certify.kernel.model import Model
from certify.model import operators as ops
from certify.model.graph import HeadedGraph, ancestors
from certify.model.lowering.builder import NotANetwork, StepBuilder, View
from certify.model.lowering.steps import LOWERINGS

_ENTRYWISE = (ops.Scale, ops.Relu, ops.LeakyRelu, ops.Clip)


def lowered(head: Model, graph: HeadedGraph | None) -> Model:
    """The head with the steps before it. Where the logits are clipped, the head is one of them."""
    if graph is None:
        raise NotANetwork("the source holds a head without the layers before it")
    _require_lowerable([*graph.before_head, *filter(None, [graph.clipping])])
    builder = StepBuilder(_input_shape(graph, head))
    views = {graph.inputs[0]: builder.input}
    for node in ancestors([graph.features])[1:]:
        views[node] = _lower(builder, node.operator, *(views[x] for x in node.inputs))
    value, places = views[graph.features]
    if places.size != head.shape[1]:
        raise NotANetwork(f"its head is applied at several positions of {places.shape}")
    x = builder.ordered(View(value, places.ravel()))
    if graph.clipping is None:
        network = builder.network()
        return Model(head.weights, head.bias, None, head.scale, head.soft_cap, network=network)
    # Classes with the same row share a unit, so that they are still seen to be duplicates.
    table = np.column_stack([widen(head.weights), head.bias]) + 0.0
    rows, units = np.unique(table, axis=0, return_inverse=True)
    for layer in (ops.Dense(rows[:, :-1], rows[:, -1]), ops.Scale(head.scale), graph.clipping):
        x = _lower(builder, layer, x)
    choosing = np.eye(len(rows))[units.ravel()]
    return Model(choosing, np.zeros(len(choosing)), None, 1.0, None, network=builder.network())


def can_lower(layer: ops.Operator) -> bool:
    return type(layer) in LOWERINGS


def _lower(builder: StepBuilder, layer: ops.Operator, *inputs: View) -> View:
    return LOWERINGS[type(layer)](builder, layer, *inputs)


def _require_lowerable(layers: list[ops.Operator]) -> None:
    """Before anything else, since an operator's name says the most."""
    if others := [str(x) for x in layers if not can_lower(x)]:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        raise NotANetwork(
            f"it has {', '.join(others[:3])}{more}; only dense layers, convolutions, BatchNorm, "
            "scalers, average pooling, reshaping, ReLU, leaky ReLU and clip can be proved through"
        )


def _input_shape(graph: HeadedGraph, head: Model) -> ops.Shape:
    if len(graph.inputs) > 1:
        raise NotANetwork("it has several inputs")
    if any(column.categories for column in getattr(graph.inputs[0].operator, "columns", ())):
        # A point of a box may be half in one category and half in another.
        raise NotANetwork("it has a one-hot encoded column, which a box of inputs cannot describe")
    if graph.input_shape is not None:
        return graph.input_shape
    sized = next((x for x in graph.before_head if not isinstance(x, _ENTRYWISE)), None)
    if not isinstance(sized, ops.Dense | None):
        raise NotANetwork("the size of its input is not fixed; export it with a fixed size")
    return (head.shape[1],) if sized is None else sized.weights.shape[1:]
