"""The layers in an export. docs/specification/network-certificate.md names the arrays."""

import json
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats, widen
from certify.kernel.model import Model
from certify.kernel.network.graph import OPERATIONS, Network, Step
from certify.kernel.network.hashing import chain_layers, step_arrays
from certify.kernel.network.numbers import joined
from certify.kernel.network.operation import Operation
from certify.model import operators as layers
from certify.model.graph import HeadedGraph, Node
from certify.model.lowering import Exported, NotANetwork, before_head, lowered
from certify.sources.reading import Reading
from certify.sources.tensors import Tensors

# Every network is written as a graph. A chain is also written as format 2's layers.
GRAPH, CHAIN = PREFIXES = "graph.", "network."


def network_arrays(head: Model, graph: HeadedGraph | None) -> dict[str, Any]:
    """Nothing, for a model that cannot be proved through."""
    with suppress(NotANetwork):
        whole = lowered(head, graph)
        assert graph and whole.network
        common = {"W": whole.weights, "b": whole.bias, "scale": whole.scale}
        common["inputs"], body = whole.network.inputs, before_head(graph)
        arrays = _named(GRAPH, common | _graph_arrays(whole, whole.network, body))
        if whole.network.layers is not None:
            arrays |= _named(CHAIN, common | _chain_arrays(whole.network, body, graph.clipping))
        return arrays
    return {}


def _named(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: np.asarray(array) for name, array in arrays.items()}


def _graph_arrays(whole: Model, network: Network, body: Network) -> dict[str, Any]:
    # No checker needs the first two. They let `load` notice damage, and tell where the head is.
    # A chain's own hash would leave out what only noise depends on.
    as_graph = replace(whole, network=replace(network, layers=None))
    arrays: dict[str, Any] = {
        "sha256": list(bytes.fromhex((whole if network.layers is None else as_graph).sha256)),
        "before_head": body.output,
    }
    if network.layers is not None:
        arrays["layers"] = np.array(network.layers, np.int64)
    for k, step in network.numbered():
        arrays |= _named(f"{k}.", step_arrays(step))
    return arrays


def _chain_arrays(network: Network, body: Network, clip: layers.Operator | None) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for k, layer in enumerate(chain_layers(network)):
        arrays |= _named(f"{k}.", layer._asdict())
    if clip:
        ends = (clip.lower, clip.upper) if isinstance(clip, layers.Clip) else (0.0, np.inf)
        arrays |= {"clip": ends, "before_head": len(body.layers or ())}
    return arrays


def read_network(reading: Reading, source: str) -> HeadedGraph:
    """The graph that gives the stored arrays again."""
    tensors, n = reading.tensors, len(reading.weights)
    head = Model(
        reading.weights,
        np.zeros(n) if reading.bias is None else reading.bias,
        None,
        reading.scale,
        None,
    )
    has_graph = GRAPH + "inputs" in tensors
    try:
        graph = (_stored_graph if has_graph else _chain)(tensors, head)
        again = {
            name: x
            for name, x in network_arrays(head, graph).items()
            if has_graph or name.startswith(CHAIN)
        }
        stored = {name for name in tensors if name.startswith(PREFIXES)}
        same = stored == again.keys() and all(
            np.array_equal(tensors[name].floats(), array) for name, array in again.items()
        )
        require(same, "they do not lead to W and b")
        if _table(tensors)["named"]:
            graph = replace(
                graph, input_names=[x for column in graph.columns for x in column.entry_names]
            )
    except (KeyError, ValueError, TypeError, IndexError, ArithmeticError) as error:
        raise InputError(f"the layers in {source} are damaged: {error}") from error
    return graph


def _stored_graph(tensors: Tensors, head: Model) -> HeadedGraph:
    def array(name: str) -> Any:
        return widen(tensors[GRAPH + name].floats()) if GRAPH + name in tensors else None

    steps: list[Step] = []
    values: list[Floats] = [np.zeros((0, int(array("inputs"))))]
    while (kind := array(f"{(k := len(values))}.kind")) is not None:
        operator = _operation(int(kind), {name: array(f"{k}.{name}") for name in _FIELDS})
        reads = tuple(array(f"{k}.reads").astype(int).tolist())
        require(min(reads) >= 0, "a step reads no value")
        values.append(operator.forward(joined([values[value] for value in reads])))
        rounds, terms = bool(array(f"{k}.rounds")), array(f"{k}.bias_terms")
        steps.append(Step(operator, reads, values[k].shape[1], rounds, terms))
    counts = None if array("layers") is None else tuple(array("layers").astype(int).tolist())
    network, cut = Network(values[0].shape[1], tuple(steps), counts), int(array("before_head"))
    stored = Exported(network)
    if cut < len(steps):
        before = counts and counts[: int(np.searchsorted(np.cumsum(counts), cut, "right"))]
        whole = Model(array("W"), array("b"), None, float(array("scale")), None, network=network)
        stored = Exported(Network(network.inputs, network.steps[:cut], before), whole, head.sha256)
    clip = (
        layers.Clip(*tensors[CHAIN + "clip"].floats().tolist())
        if CHAIN + "clip" in tensors
        else None
    )
    clip = clip or (layers.Clip() if "clipped" in tensors else None)
    return _graph(_input(tensors, network.inputs).then(stored, _dense(head)), clip)


_FIELDS = {field.name for kind in OPERATIONS for field in fields(kind)}


def _operation(kind: int, arrays: dict[str, Any]) -> Operation:
    (operation,) = (x for x in OPERATIONS if x.kind == kind)
    given = {}
    for field in fields(operation):
        if (array := arrays[field.name]) is not None:
            array = array if field.type in (float, Floats) else array.astype(np.int64)
            given[field.name] = array if array.ndim else array.item()
    return operation(**given)


def _table(tensors: Tensors) -> dict[str, Any]:
    return (
        json.loads(str(tensors["columns"].read()))
        if "columns" in tensors
        else {"named": False, "columns": []}
    )


def _input(tensors: Tensors, size: int) -> Node:
    columns = tuple(
        layers.Column(**x | {"categories": x["categories"] and tuple(x["categories"])})
        for x in _table(tensors)["columns"]
    )
    require(sum(len(x.entry_names) for x in columns) in (0, size), "the columns are not the inputs")
    return Node(layers.Input(columns), (), (size,))


def _dense(head: Model) -> layers.Dense:
    return layers.Dense(head.weights, head.bias)


def clipped_head(reading: Reading) -> HeadedGraph:
    """Without its layers, an export must still keep a gate from passing on clipped logits."""
    clip = layers.Opaque("a ReLU or clip")
    features = Node.input(None).then(layers.Opaque("layers that the export lacks"))
    return _graph(features.then(layers.Dense(reading.weights, reading.bias)), clip)


def _graph(head: Node, clip: layers.Operator | None = None) -> HeadedGraph:
    tail = (head.then(clip),) if clip else ()
    return HeadedGraph((head, *tail)[-1], head=head, logits=head, tail=tail, clipping=clip)


def _chain(tensors: Tensors, head: Model) -> HeadedGraph:
    def array(name: str) -> Any:
        return tensors[CHAIN + name].floats()

    count = sum(name.startswith(CHAIN) and name.endswith(".leak") for name in tensors)
    clips = [layers.Clip(*array("clip").tolist())] if CHAIN + "clip" in tensors else []
    steps: list[layers.Operator] = []
    for k in range(int(array("before_head")) if clips else count):
        weights, bias, leak = (array(f"{k}.{name}") for name in ("weights", "bias", "leak"))
        steps.append((layers.Scale if weights.ndim == 1 else layers.Dense)(weights, bias))
        if leak != 1:
            steps.append(layers.LeakyRelu(float(leak)) if leak else layers.Relu())
    return _graph(_input(tensors, int(array("inputs"))).then(*steps, _dense(head)), *clips)
