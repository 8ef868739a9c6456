"""onnxruntime, which runs the user's file as it is.

The file shows only its outputs. For the values inside, and to start after a body that is opaque,
a second session runs a copy of just those stored calls that are needed.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from certify.kernel.floats import Floats
from certify.model.graph import Node, ancestors
from certify.model.operators import Convolution, Dense, Opaque
from certify.model.runtime import Runtime
from certify.sources.formats.onnx.program import Program, names
from certify.sources.formats.onnx.step import Translated
from certify.sources.formats.onnx.table import InputTable

# The optimiser must not fuse the roundings of a quantised model, or merge two into another one.
_QUANTISED_SETTINGS = ("x64quantprecision", "disable_quant_qdq", "disable_double_qdq_remover")
# The key of an input table. No value has this name.
_TABLE = ""


def find_runtime(
    program: Program, values: Mapping[str, Translated], table: InputTable | None
) -> Runtime | str:
    if find_spec("onnxruntime") is None:
        return "onnxruntime is not installed"
    stored = program.stored
    inner = [name for call in stored.calls for name in call.output]
    shown = {name: values[name] for name in (*stored.inputs, *inner) if name in values}
    # The first value of real numbers feeds a node. An output shows it, or else the last value.
    feeds: dict[Node, str | InputTable] = {table.node: table} if table else {}
    for name, value in shown.items():
        if value.coding is None and value.labels is None:
            feeds.setdefault(value.node, name)
    # A label that two classes share does not say which of them won.
    clear = [
        x for x, value in shown.items() if len(set(labels := names(value.labels))) == len(labels)
    ]
    keys = {values[name].node: name for name in sorted(clear, key=stored.outputs.__contains__)}
    keys |= {table.node: _TABLE} if table else {}
    hidden = _before_opaque_bodies(list(keys))
    types = set(map(stored.dtype, program.types.values()))
    session = cache(partial(_session, program))
    return Runtime(
        name="onnxruntime",
        keys=keys,
        evaluate=partial(_evaluate, session, program, values, feeds),
        evaluate_named=partial(_evaluate_named, session, program, values),
        entries=[node for node in feeds if node not in hidden],
        precision=next((name for name in ("bfloat16", "float16") if name in types), "float32"),
    )


def _before_opaque_bodies(nodes: Sequence[Node]) -> set[Node]:
    """Feeding these could mean running a whole transformer, on tokens that it does not have."""
    body = ancestors(node for node in nodes if isinstance(node.operator, Dense | Convolution))
    return set(
        ancestors(x for node in body if isinstance(node.operator, Opaque) for x in node.inputs)
    )


def _evaluate(
    session: Any,
    program: Program,
    values: Mapping[str, Translated],
    feeds: Mapping[Node, str | InputTable],
    entry: Node,
    batch: Floats,
    wanted: list[str],
) -> list[Any]:
    stored, first = program.stored, feeds[entry]
    found: dict[str, Any] = {}
    if isinstance(first, InputTable):
        found[_TABLE], rows = zip(*map(first.feeds, batch), strict=True)
    else:
        rows = tuple({first: x} for x in batch)
    width = None if entry.shape else batch.shape[-1]
    fed = [{name: _filled(program, name, x, width) for name, x in row.items()} for row in rows]
    firsts = tuple(fed[0])
    found |= {name: [x[name] for x in fed] for name in firsts}
    whole = tuple(x for x in wanted if x in stored.outputs and firsts == tuple(stored.inputs))
    inside = tuple(name for name in wanted if name not in (*found, *whole))
    for asked, part in ((whole, None), (inside, (firsts, inside))):
        runs = [session(part).run(asked, x) for x in fed if asked]
        found |= zip(asked, zip(*runs, strict=True), strict=True)
    return [
        [x if name == _TABLE else _sample(program, values[name], x) for x in found[name]]
        for name in wanted
    ]


def _type_code(program: Program, value: str) -> int:
    return program.types.get(value) or program.onnx.TensorProto.FLOAT


def _filled(program: Program, value: str, sample: Any, width: int | None) -> Any:
    """A fixed batch is filled with copies of one sample. `width` is that of the last axis."""
    dims = [length or 1 for length in program.dims.get(value, (1, 1))]
    dims[-1] = width or dims[-1]
    kind = program.onnx.helper.tensor_dtype_to_np_dtype(_type_code(program, value))
    return np.resize(sample, dims).astype(kind)


def _evaluate_named(
    session: Any,
    program: Program,
    values: Mapping[str, Translated],
    inputs: Mapping[str, Any],
    wanted: list[str],
) -> list[Any]:
    types = {x: program.onnx.helper.tensor_dtype_to_np_dtype(program.types[x]) for x in inputs}
    runs = []
    for i in range(min(map(len, inputs.values()))):
        fed = {
            x: np.repeat(inputs[x][i : i + 1], program.batch, 0).astype(types[x]) for x in inputs
        }
        runs.append(session((tuple(inputs), tuple(wanted))).run(wanted, fed))
    codings = (values[name].coding or (1, 0) for name in wanted)
    found = (
        np.array(x, float).reshape(len(runs), program.batch, -1) for x in zip(*runs, strict=True)
    )
    return [(x[:, 0] - zero) * scale for x, (scale, zero) in zip(found, codings, strict=True)]


def _sample(program: Program, value: Translated, output: Any) -> Any:
    """The first sample of an output, as real numbers. A label becomes the index of its class."""
    if isinstance(output, list):  # of ZipMap's dictionaries
        by_label = dict(zip(names(list(output[0])), output[0].values(), strict=True))
        return [by_label[label] for label in names(value.labels)]
    if value.labels is not None:
        indices = {x: k for k, x in enumerate(names(value.labels.astype(output.dtype)))}
        output = np.array([indices.get(label, math.nan) for label in names(output)])
    scale, zero = value.coding or (1, 0)
    numbers = (output.astype(np.float64) - zero) * scale
    if value.node.shape is None:
        return numbers.flat[: 1 if value.picked else numbers.shape[-1]]
    return numbers.reshape(program.batch, -1)[0]


def _part(program: Program, firsts: Sequence[str], lasts: Sequence[str]) -> bytes:
    """The stored model from `firsts` to `lasts`."""
    stored, helper = program.stored, program.onnx.helper
    needed, calls = set(lasts), []
    for call in reversed(stored.calls):
        if needed.difference(firsts) & set(call.output):
            calls.append(call)
            needed |= set(call.input)
    constants = {
        name: stored.tensors[name].read() for name in sorted(needed & stored.tensors.keys())
    }
    part = helper.make_graph(
        calls[::-1],
        "self-test",
        [helper.make_tensor_value_info(x, _type_code(program, x), None) for x in firsts],
        [helper.make_empty_tensor_value_info(name) for name in lasts],
        [program.onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(
        part,
        opset_imports=stored.proto.opset_import,
        functions=stored.proto.functions,
        # From version 4 on, constants need not be inputs too.
        ir_version=max(stored.proto.ir_version, 4),
    ).SerializeToString()


def _session(program: Program, part: tuple[Sequence[str], Sequence[str]] | None) -> Any:
    onnxruntime = import_module("onnxruntime")
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = levels.ORT_DISABLE_ALL
    if program.quantised:
        # Some x86 processors saturate sums of 8-bit products, unless this optimiser prevents it.
        options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
        for setting in _QUANTISED_SETTINGS:
            options.add_session_config_entry(f"session.{setting}", "1")
    model = _part(program, *part) if part else program.stored.unchanged
    # Falling back would print to stdout, where results go.
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=0
    )
