"""Opens an ONNX model, and shows its outputs to the choice that all readers share."""

from collections.abc import Callable, Iterator, Set
from functools import cache, partial
from pathlib import Path

from certify.model.chain import Chain, SelfTest
from certify.sources.chains.outputs import Value
from certify.sources.chains.several import read_outputs
from certify.sources.choices import Choices
from certify.sources.formats.onnx import classifiers, fused
from certify.sources.formats.onnx.blocks import block_product
from certify.sources.formats.onnx.graph import Graph, operator
from certify.sources.formats.onnx.operators import trace_output
from certify.sources.formats.onnx.runtime import run_self_test
from certify.sources.formats.onnx.shapes import infer_shapes
from certify.sources.guards import parsing
from certify.sources.reading import Reading

_CLASSIFYING = ("Softmax", "LogSoftmax", "ArgMax", "ArgMin", "ZipMap")
_RULES = fused.RULES | classifiers.RULES | {"com.microsoft.MatMulNBits": block_product}


def read_head(path: Path, choices: Choices, fetch: Callable[[str], Path]) -> Reading:
    with parsing(path, "ONNX"):
        graph = Graph(path, fetch)
        stored = dict(graph.tensors)
        _rewrite(graph)
        reading = read_outputs(_GraphOutputs(graph, str(path)), choices, str(path), stored)
    if reading.chain is None and not choices.transpose:
        reading.warnings.append(
            f"{choices.weight} is read as classes by features; for MatMul, --transpose"
        )
    return reading


def _rewrite(graph: Graph) -> None:
    """Fills the graph with its nodes, in plain operators where a rule has them."""
    nodes = graph.stored_nodes
    if any(node.op_type == "Concat" for node in nodes):
        infer_shapes(graph, nodes)
    for node in nodes:
        rule = _RULES.get(operator(node))
        if rule is None or not rule(graph, node):
            graph.add(node)
    infer_shapes(graph, graph.nodes)


class _GraphOutputs:
    """A value is its name in the graph. An output is followed only once its chain is asked for."""

    def __init__(self, graph: Graph, source: str) -> None:
        self._graph, self._source, self.names = graph, source, graph.outputs
        self._trace = cache(partial(trace_output, graph))

    def chain(self, name: str) -> Chain:
        return self._trace(name).chain()

    def value(self, name: str) -> Value:
        return name

    def head(self, name: str) -> Value:
        return self._trace(name).head

    def ancestors(self, value: Value) -> Set[Value]:
        return set(self._graph.ancestors(str(value)))

    def ends_in_classes(self, name: str) -> bool:
        return self._graph.maker(name, *_CLASSIFYING) is not None

    def rankings(self, name: str, head: Value) -> Iterator[Chain]:
        graph = self._graph
        for value in graph.ancestors(name):
            node = graph.maker(value, "ArgMax", "ArgMin", "TopK")
            if node is not None and head in self.ancestors(value):
                takes_largest = node.op_type == "TopK" and graph.attribute(node, "largest", 1)
                yield self.chain(node.input[0] if takes_largest else value)

    def has_own_weights(self, name: str, head: Value) -> bool:
        own = (self.ancestors(name) - self.ancestors(head)) & self._graph.tensors.keys()
        shapes = (self._graph.tensors[str(value)].shape for value in own)
        return any(sum(length > 1 for length in shape) > 1 for shape in shapes)

    def labels(self, name: str) -> list[str] | None:
        return self._trace(name).labels

    def self_test(self, name: str) -> SelfTest:
        return run_self_test(self._trace(name), self._source)
