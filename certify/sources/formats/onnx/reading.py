"""Opens an ONNX model, and hands its translation to the passes that all readers share."""

import ast
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from certify.model.graph import Node
from certify.model.operators import Opaque
from certify.model.translation import Translation
from certify.sources.choices import Choices
from certify.sources.formats.onnx import classifiers, fused
from certify.sources.formats.onnx.blocks import block_product
from certify.sources.formats.onnx.program import Program, names, operator
from certify.sources.formats.onnx.runtime import find_runtime
from certify.sources.formats.onnx.shapes import infer_shapes
from certify.sources.formats.onnx.step import Value
from certify.sources.formats.onnx.stored import StoredModel
from certify.sources.formats.onnx.translating import translate_values
from certify.sources.graphs import read_translation
from certify.sources.guards import parsing
from certify.sources.reading import Reading

_REWRITES = fused.RULES | classifiers.RULES | {"com.microsoft.MatMulNBits": block_product}
# The keys of the metadata under which exporters list the classes.
_LABEL_KEYS = ("names", "labels", "classes", "class_names", "id2label")
_CONSTANT = Value(Node.of(Opaque("a constant", weighted=False)))


def read_head(path: Path, choices: Choices, fetch: Callable[[str], Path]) -> Reading:
    program, translation = _open(path, fetch)
    tensors = {name: tensor for name, tensor in program.tensors.items() if name == tensor.name}
    reading = read_translation(translation, choices, str(path), tensors)
    if reading.graph is not None:
        reading.labels = reading.labels or _listed_labels(program.stored, len(reading.weights))
    elif not choices.transpose:
        reading.warnings.append(
            f"{choices.weight} is read as classes by features; for MatMul, --transpose"
        )
    return reading


def translate(path: Path) -> Translation:
    return _open(path, path.parent.joinpath)[1]


def _open(path: Path, fetch: Callable[[str], Path]) -> tuple[Program, Translation]:
    with parsing(path, "ONNX"):
        program = Program(StoredModel(path, fetch))
        for call in program.stored.plain_calls():
            rewrite = _REWRITES.get(operator(call))
            if rewrite is None or not rewrite(program, call):
                program.add(call)
        infer_shapes(program)
        values = translate_values(program)
    outputs = {name: values.get(name, _CONSTANT) for name in program.stored.outputs}
    return program, Translation(
        outputs={name: value.node for name, value in outputs.items()},
        labels={name: names(x.labels) for name, x in outputs.items() if x.labels is not None},
        runtime=find_runtime(program, values),
        quantised=program.quantised,
    )


def _listed_labels(stored: StoredModel, count: int) -> list[str] | None:
    """A list, or a map from indices, in the metadata. It must name just `count` classes."""
    for entry in stored.proto.metadata_props:
        with suppress(ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
            listed = ast.literal_eval(entry.value) if entry.key in _LABEL_KEYS else None
            if isinstance(listed, dict):
                by_index = {int(index): label for index, label in listed.items()}
                listed = [by_index[k] for k in range(len(listed))]
            if isinstance(listed, list) and len(listed) == count:
                return list(map(str, listed))
    return None
