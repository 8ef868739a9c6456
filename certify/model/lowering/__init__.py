"""Turns a model's graph into the network that the kernel knows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from certify.kernel.floats import Floats, widen
from certify.kernel.model import Model
from certify.kernel.network.graph import Network
from certify.model import operators as ops
from certify.model.graph import Graph, HeadedGraph, Node, ancestors, operators_of
from certify.model.lowering.builder import NotANetwork, StepBuilder, View
from certify.model.lowering.steps import LOWERINGS, can_lower
from certify.model.passes.head import find_head

# Several times what a ResNet-50 has.
LIMITS = {"inputs": 2**20, "weights": 2**27, "activations": 2**27, "multiplications": 2**35}

_ENTRYWISE = (ops.Scale, ops.Relu, ops.LeakyRelu, ops.Clip, ops.Activation)


@dataclass(frozen=True, eq=False)
class Exported(ops.Operator):
    """All the layers before the head, as an export holds them."""

    kind = "the layers of an export"
    before_head: Network = field(repr=False)
    # Where the logits are clipped or rounded: the whole model, and the hash of its head alone.
    whole: Model | None = field(default=None, repr=False)
    head_hash: str = ""

    def apply(self, x: Floats) -> Floats:
        return self.before_head.features(x)


def lowered(head: Model, graph: HeadedGraph | None) -> Model:
    """The head with the steps before it. Where the logits are clipped or rounded, it is one."""
    if graph is None:
        raise NotANetwork("the source holds a head without the layers before it")
    if isinstance(stored := graph.features.operator, Exported) and stored.whole:
        _require_unchanged(head.sha256 == stored.head_hash)
        return stored.whole
    if scores := _rounded_scores(graph):
        return _with_own_head(head, graph, scores)
    if graph.clipping is None:
        network = before_head(graph)
        return Model(head.weights, head.bias, None, head.scale, head.soft_cap, network=network)
    # Classes with the same row share a unit, so that they are still seen to be duplicates.
    table = np.column_stack([widen(head.weights), head.bias]) + 0.0
    rows, units = np.unique(table, axis=0, return_inverse=True)
    layers = ops.Dense(rows[:, :-1], rows[:, -1]), ops.Scale(head.scale), graph.clipping
    _require_one_position(graph)
    network = network_to(graph, graph.features.then(ops.Reshape((-1,)), *layers))
    return Model(
        np.eye(len(rows))[units.ravel()], np.zeros(len(table)), None, 1.0, None, network=network
    )


def can_prove_through(graph: HeadedGraph) -> bool:
    """As far as its operators and shapes tell, without reading a weight."""
    if isinstance(graph.features.operator, Exported):
        return True
    try:
        _require_one_position(graph)
        _require_within_limits(ancestors([graph.features]))
        _input_shape(graph)
    except NotANetwork:
        return False
    return graph.clipping is None or can_lower(graph.clipping)


def before_head(graph: HeadedGraph) -> Network:
    if isinstance(graph.features.operator, Exported):
        return graph.features.operator.before_head
    _require_one_position(graph)
    return network_to(graph, graph.features)


def network_to(graph: HeadedGraph, end: Node) -> Network:
    """From the input to the flattened values of a node. The steps to the features come first."""
    nodes = ancestors([graph.features, end])
    _require_lowerable(operators_of(nodes))
    _require_within_limits(nodes)
    builder = StepBuilder(_input_shape(graph), exact_quotients=graph.exact_quotients)
    views = {nodes[0]: builder.input}
    for node in nodes[1:]:
        lower = LOWERINGS[type(node.operator)]
        view = lower(builder, node.operator, *(views[x] for x in node.inputs))
        views[node] = builder.ordered(view) if node is graph.features else view
    builder.ordered(View(views[end].value, views[end].places.ravel()))
    return builder.network()


def _rounded_scores(graph: HeadedGraph) -> Node | None:
    """The last scores before a softmax or a decision, if they are rounded after the head."""
    scores = graph.logits
    for node in graph.tail:
        if isinstance(node.operator, ops.Activation | ops.Pick | ops.Threshold):
            break
        if isinstance(node.operator, ops.Clip | ops.Relu):
            scores = node
    before = set(ancestors([graph.features]))
    after = operators_of(node for node in ancestors([scores]) if node not in before)
    return scores if any(isinstance(x, ops.Quantise) and x.step for x in after) else None


def _with_own_head(head: Model, graph: HeadedGraph, scores: Node) -> Model:
    """Rounding may come between the layers that a head folds, so they are taken as they are."""
    own, classes = find_head(graph.output, "the model"), head.shape[0]
    _require_one_position(graph)
    _require_unchanged(
        np.array_equal(own.weights, head.weights) and np.array_equal(own.bias, head.bias)
    )
    network = network_to(graph, scores)
    return Model(
        np.eye(classes), np.zeros(classes), None, head.scale / own.scale, None, network=network
    )


def _require_unchanged(unchanged: bool) -> None:
    if not unchanged:
        raise NotANetwork(
            "its scores are clipped or rounded, so its head cannot be given another bias"
        )


def _require_one_position(graph: HeadedGraph) -> None:
    _require_lowerable(graph.before_head)
    layer, shape = graph.head.operator, graph.features.shape
    if isinstance(layer, ops.Dense) and shape and math.prod(shape[:-1]) > 1:
        raise NotANetwork(f"its head is applied at several positions of {shape}")


def _require_lowerable(layers: Sequence[ops.Operator]) -> None:
    """Before anything else, since an operator's name says the most."""
    if others := [str(x) for x in layers if not can_lower(x)]:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        raise NotANetwork(f"it has {', '.join(others[:3])}{more}, which cannot be proved through")


def _require_within_limits(nodes: Sequence[Node]) -> None:
    """From the shapes alone, so that no weight is read for a refusal."""
    found = dict.fromkeys(LIMITS, 0) | {"inputs": nodes[0].size or 0}
    for node in nodes:
        layer, size = node.operator, node.size or 0
        taps = (
            math.prod(layer.window.size) if isinstance(layer, ops.AveragePool | ops.MaxPool) else 1
        )
        found["activations"] += size * taps
        if isinstance(layer, ops.Dense | ops.Convolution):
            found["weights"] += math.prod(layer.weight_shape)
            found["multiplications"] += size * math.prod(layer.weight_shape[1:])
    for name, limit in LIMITS.items():
        if found[name] > limit:
            raise NotANetwork(f"it has {found[name]:,} {name}, over the limit of {limit:,}")


def _input_shape(graph: Graph) -> ops.Shape:
    if len(graph.inputs) > 1:
        raise NotANetwork("it has several inputs")
    if graph.input_shape is not None:
        return graph.input_shape
    first = next((x for x in graph.layers if not isinstance(x, _ENTRYWISE)), None)
    if not isinstance(first, ops.Dense):
        raise NotANetwork("the size of its input is not fixed; export it with a fixed size")
    return first.weight_shape[1:]
