"""ONNX models. The head is the linear layer that an output's scores come from."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.domains import Box, LayerNormRange, RMSNormRange
from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, widen
from certify.sources.choices import Choices
from certify.sources.formats.onnx_graph import Graph
from certify.sources.guards import listed, parsing
from certify.sources.picking import pick
from certify.sources.reading import Reading
from certify.sources.tensors import Tensor, candidates, exact_sum

_NOT_SCORES = re.compile(r"(?i)emb|hidden|pool|feature|present|past")
# These move, select or average numbers, so that bounds common to all of them still hold.
_KEEP_BOUNDS = (
    *("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Gather"),
    *("GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool", "ReduceMean"),
)


@dataclass(frozen=True)
class _Layer:
    output: str
    node: Any
    weight: Tensor
    # Those that Add nodes put on top of the node's own.
    biases: list[Tensor]


def read_head(path: Path, choices: Choices, fetch: Callable[[str], Path]) -> Reading:
    with parsing(path, "ONNX"):
        graph = Graph(path, fetch)
        found = (_last_layer(graph, output) for output in graph.outputs)
        layers = {layer.node.output[0]: layer for layer in found if layer is not None}
        chosen = [layer for layer in layers.values() if not choices.overrule(layer.weight.name)]
        if len(chosen) > 1:
            heads = listed([f"{layer.weight} for {layer.output}" for layer in chosen])
            raise InputError(f"{path} has several heads; name one with --weight: {heads}")
        if chosen:
            return _read_layer(graph, chosen[0], path)
    if choices.weight is None:
        raise InputError(
            f"{path} has no head: none of its outputs ({listed(list(graph.outputs), 3)}) is the "
            f"scores of an unquantised linear layer; {candidates(graph.tensors)}"
        )
    reading = pick(graph.tensors, choices, str(path))
    if not choices.transpose:
        reading.warnings.append(
            f"{reading.weight_name} is read as classes by features; for MatMul, --transpose"
        )
    return reading


def _last_layer(graph: Graph, output: str) -> _Layer | None:
    if _NOT_SCORES.search(output):
        return None
    axes = []

    def keeps_order(node: Any) -> bool:
        if node.op_type in ("Softmax", "LogSoftmax", "ArgMax"):
            axes.append(graph.attribute(node, "axis", 0 if node.op_type == "ArgMax" else -1))
            return True
        if node.op_type == "Cast":
            before = graph.maker(node.input[0])
            is_label = before is not None and before.op_type in ("ArgMax", "LinearClassifier")
            return is_label or "float" in str(graph.casts_to(node))
        return node.op_type in ("Identity", "ZipMap")

    node = graph.skip(output, keeps_order)
    biases: list[Tensor] = []
    while node is not None and node.op_type == "Add" and len(biases) < 4:
        constants = [graph.constant(value) for value in node.input]
        bias = constants[1] or constants[0]
        if bias is None:
            return None
        biases.append(bias)
        node = graph.maker(node.input[0 if constants[1] else 1])
    if node is not None and node.op_type == "LinearClassifier" and not biases:
        return _Layer(output, node, _coefficients(graph, node), [])
    if node is None or node.op_type not in ("Gemm", "MatMul"):
        return None
    weight = graph.constant(node.input[1])
    rank = 2 if node.op_type == "Gemm" else graph.outputs[output]
    if weight is None or len(weight.shape) != 2 or set(axes) - {-1, rank - 1}:
        return None
    return _Layer(output, node, weight, biases)


def _coefficients(graph: Graph, node: Any) -> Tensor:
    values = np.array(graph.attribute(node, "coefficients"), np.float32)
    values = values.reshape(len(graph.attribute(node, "intercepts")), -1)
    return Tensor(node.name or "coefficients", values.shape, "float32", values.copy)


def _read_layer(graph: Graph, layer: _Layer, path: Path) -> Reading:
    node = layer.node
    as_stored = node.op_type == "LinearClassifier" or graph.attribute(node, "transB")
    why = f"the {node.op_type} behind the output {layer.output}"
    reading = Reading.of(layer.weight, graph.tensors, why, transpose=not as_stored)
    if node.op_type == "LinearClassifier":
        _finish_classifier(graph, node, reading)
        return reading

    reading.weights = _times(reading.weights, graph.attribute(node, "alpha", 1.0), path)
    terms = [(bias, 1.0) for bias in layer.biases]
    if len(node.input) > 2 and node.input[2]:
        own = graph.constant(node.input[2])
        if own is None:
            raise InputError(f"the bias of the head in {path} is computed, not stored")
        terms.append((own, graph.attribute(node, "beta", 1.0)))
    n = len(reading.weights)
    for bias, _ in terms:
        if bias.shape and (bias.length is None or bias.length != bias.shape[-1]):
            raise InputError(f"{bias} in {path} is not one bias for each class")
    if terms:
        vectors = [_times(bias.floats().reshape(-1), factor, path) for bias, factor in terms]
        reading.bias = np.broadcast_to(reduce(exact_sum, vectors), n)
        reading.bias_name = " + ".join(bias.name for bias, _ in terms)
    _read_range(graph, node, reading)
    return reading


def _times(values: Floats, factor: float, path: Path) -> Floats:
    """Exact, since float64 holds the product of two float32s."""
    if factor == 1:
        return values
    if values.dtype == np.float64 and abs(np.frexp(factor)[0]) not in (0, 0.5):
        raise InputError(f"Gemm in {path} scales float64 weights by {factor}, which would round")
    return widen(values) * factor


def _finish_classifier(graph: Graph, node: Any, reading: Reading) -> None:
    names = [name.decode() for name in graph.attribute(node, "classlabels_strings", [])]
    reading.labels = names or list(map(str, graph.attribute(node, "classlabels_ints", []))) or None
    reading.bias, reading.bias_name = np.array(graph.attribute(node, "intercepts")), "intercepts"
    if len(reading.weights) == 1:
        # One score, for the second of two classes.
        reading.weights = np.vstack([np.zeros_like(reading.weights), reading.weights])
        reading.bias = np.append(0.0, reading.bias)


def _read_range(graph: Graph, head: Any, reading: Reading) -> None:
    reading.range_note = "the graph has no ReLU, tanh or norm operator just before the head"
    activation = graph.skip(head.input[0], lambda node: node.op_type in _KEEP_BOUNDS)
    if activation is not None and activation.op_type in ("Relu", "Tanh"):
        reading.own_range = Box(0) if activation.op_type == "Relu" else Box(-1, 1)
        reading.range_note = f"{activation.op_type} before the head"
    norm = graph.skip(head.input[0], lambda node: node.op_type == "Identity")
    kinds = {"LayerNormalization": LayerNormRange, "RMSNormalization": RMSNormRange}
    if norm is None or norm.op_type not in kinds or graph.attribute(head, "transA"):
        return
    stored = [graph.constant(value) for value in norm.input[1:] if value]
    vectors = [t for t in stored if t is not None and t.shape == reading.weights.shape[1:]]
    if graph.attribute(norm, "axis", -1) == -1 and len(vectors) == len(stored):
        reading.own_range = kinds[norm.op_type](*(tensor.floats() for tensor in vectors))
        reading.range_note = " and ".join(tensor.name for tensor in vectors)
