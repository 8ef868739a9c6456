"""Opens an ONNX model, and hands its translation to the passes that all readers share."""

import ast
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from certify.kernel.errors import InputError, require
from certify.model.graph import Node, NotUnderstood
from certify.model.operators import Opaque
from certify.model.passes.self_test import Misread
from certify.model.translation import Translation
from certify.sources.choices import Choices
from certify.sources.formats.onnx import blocks, classifiers, fused, runtime, shapes, translating
from certify.sources.formats.onnx.program import Call, Program, names, operator
from certify.sources.formats.onnx.step import Translated
from certify.sources.formats.onnx.stored import StoredModel
from certify.sources.formats.onnx.table import input_table
from certify.sources.graphs import read_translation
from certify.sources.guards import parsing
from certify.sources.reading import Reading

_REWRITES = (
    fused.REWRITES | classifiers.REWRITES | {"com.microsoft.MatMulNBits": blocks.block_product}
)
# The keys of the metadata under which exporters list the classes.
_LABEL_KEYS = ("names", "labels", "classes", "class_names", "id2label")
# skl2onnx writes out an estimator's probabilities if it has any, and else passes on its scores.
_BARE_SCORES = "the file gives the estimator's scores, and no probabilities"
_DRIFTS = "the model's arithmetic on its constants loses accuracy"
_FLOATS = ("float32", "float64", "float16", "bfloat16")
_CONSTANT = Translated(Node.of(Opaque("a constant", weighted=False)))


def read_head(path: Path, choices: Choices, fetch: Callable[[str], Path]) -> Reading:
    program, translation = _open(path, fetch, raw=choices.raw_output)
    if choices.raw_output:
        return _raw_output(program, translation, choices)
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


def _raw_output(program: Program, translation: Translation, choices: Choices) -> Reading:
    """The graph holds real numbers, so the file must take and give those, and not their codes."""
    stored = program.stored
    require(len(stored.inputs) == 1, f"{stored.path} has {len(stored.inputs)} inputs, and not one")
    try:
        reading = read_translation(translation, choices, str(stored.path))
    except Misread as error:
        if not program.drifts:
            raise
        raise InputError(
            f"{stored.path} gives other outputs in real numbers than as it runs, and {_DRIFTS}: "
            "fold them when you export it"
        ) from error
    types = {name: stored.dtype(code) for name, code in program.types.items() if code}
    ports = {types.get(name, "") for name in (*stored.inputs, choices.weight or stored.outputs[0])}
    for other in sorted(ports - set(_FLOATS)):
        raise InputError(f"{stored.path} takes or gives {other or 'an unknown type'}, not floats")
    if program.drifts:
        reading.unknown_rounding = _DRIFTS
    for other in sorted(set(types.values()).intersection(_FLOATS) - {"float32"}):
        reading.unknown_rounding = f"the model computes in {other}"
    return reading


def _open(
    path: Path, fetch: Callable[[str], Path], *, raw: bool = False
) -> tuple[Program, Translation]:
    """If `raw`, the whole input is one sample, whatever its first axis is, and it is ideal."""
    with parsing(path, "ONNX"):
        program = Program(StoredModel(path, fetch), ideal=raw)
        for call in chain.from_iterable(map(program.stored.written_out, program.stored.calls)):
            _add(program, call)
        shapes.infer_shapes(program)
        program.batch, program.batched = 1 if raw else program.batch, not raw
        table = input_table(program)
        values = translating.translate_values(program, table)
    outputs = {name: values.get(name, _CONSTANT) for name in program.stored.outputs}
    return program, Translation(
        outputs={name: value.node for name, value in outputs.items()},
        labels={name: names(x.labels) for name, x in outputs.items() if x.labels is not None},
        runtime=runtime.find_runtime(program, values, table),
        input_names=table.entry_names if table else None,
        quantised=program.quantised,
        no_probability=_BARE_SCORES if program.stored.proto.producer_name == "skl2onnx" else None,
    )


def _add(program: Program, call: Call) -> None:
    """In plain operators, if a rewrite has them."""
    if rewrite := _REWRITES.get(operator(call)):
        with suppress(NotUnderstood):
            if (value := rewrite(program, call, program.attributes(call))) != call.output[0]:
                program.emit("Identity", [value], call.output[0])
            return
    program.add(call)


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
