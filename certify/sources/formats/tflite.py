"""TFLite models, in floats or quantised."""

from pathlib import Path

from certify.model.graph import Node, NotUnderstood
from certify.model.operators import Opaque
from certify.model.runtime import Runtime
from certify.model.translation import Translation
from certify.sources.choices import Choices
from certify.sources.formats.tflite_file import Interpreter, Subgraph
from certify.sources.formats.tflite_operators import OperatorReader
from certify.sources.graphs import read_translation
from certify.sources.guards import first_line, parsing
from certify.sources.reading import Reading


def read_head(path: Path, choices: Choices) -> Reading:
    return read_translation(translate(path), choices, str(path))


def translate(path: Path) -> Translation:
    with parsing(path, "TFLite"):
        file, failure = Subgraph(path), None
        try:
            interpreter = Interpreter(file)
            file.shapes |= interpreter.shapes()
        except (RuntimeError, TypeError, ValueError) as error:
            failure = f"LiteRT cannot run the model ({first_line(error)})"
        entries = {tensor: _entry(file, tensor) for tensor in file.inputs}
        nodes = _nodes(file, entries)
        constant = Node.of(Opaque("a constant", weighted=False))
        outputs = {file.name(tensor): nodes.get(tensor, constant) for tensor in file.outputs}
    runtime = failure or Runtime(
        name="LiteRT",
        keys={node: tensor for tensor, node in nodes.items()},
        evaluate=lambda _, batch, tensors: interpreter.values(batch, tensors),
        evaluate_named=interpreter.named_values,
        entries=list(entries.values()),
        fills_inputs=True,
        # Kernels for 16-bit activations take exp from a coarse table.
        precision="float16" if "int16" in map(file.dtype, nodes) else "float32",
    )
    return Translation(outputs=outputs, runtime=runtime)


def _nodes(file: Subgraph, entries: dict[int, Node]) -> dict[int, Node]:
    """For each tensor that depends on an input."""
    nodes = {tensor: node.then(*file.rounding(tensor)) for tensor, node in entries.items()}
    for call in file.calls:
        if nodes.keys() & call.inputs:
            step = OperatorReader(file, call, nodes)
            try:
                nodes[call.outputs[0]] = step.translated()
            except NotUnderstood as reason:
                nodes |= {tensor: step.opaque(tensor, reason) for tensor in call.outputs}
    return nodes


def _entry(file: Subgraph, tensor: int) -> Node:
    shape, name = file.sample_shape(tensor), file.name(tensor)
    if file.varies(tensor):
        return Node.input(None, name).then(Opaque("an input of any size", shape, name=name))
    return Node.input(shape, name, "" if file.is_quantised(tensor) else file.dtype(tensor))
