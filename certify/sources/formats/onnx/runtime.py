"""The self-test: onnxruntime runs the stored nodes that the chain was read from.

Only those nodes are run, so a large body that is opaque costs nothing and needs no real input.
"""

import math
from importlib import import_module
from typing import Any

import numpy as np

from certify.model.chain import SelfTest
from certify.model.operators import Activation, Clip, Convolution, Dense, Norm, Opaque, Relu
from certify.sources.chains.self_test import TOO_LARGE, affordable, compare, sample_inputs
from certify.sources.formats.onnx.graph import Graph, names
from certify.sources.formats.onnx.tracing import Trace
from certify.sources.guards import first_line

# These can be run where only the last axis is known.
_ON_VECTORS = (Activation, Clip, Dense, Norm, Relu)


def run_self_test(trace: Trace, source: str) -> SelfTest:
    """Raises InputError if onnxruntime computes something other than the trace's chain."""
    try:
        onnxruntime = import_module("onnxruntime")
    except ImportError:
        return SelfTest(False, "onnxruntime is not installed")
    chain, (firsts, lasts) = trace.chain(), _ends(trace)
    if not (firsts and lasts):
        return SelfTest(False, "the graph does not show the head's features and scores")
    first = next((value for value in firsts if affordable(chain, trace.taps[value])), None)
    if first is None:
        return SelfTest(False, TOO_LARGE)
    start = trace.taps[first]
    tested = chain.layers[start : trace.taps[lasts[-1]]]
    try:
        dims = _input_dims(trace, first)
        model, dtype, precision = _part(trace.graph, first, lasts)
        session = _session(onnxruntime, model, chain.quantised)
        samples = sample_inputs(chain.shapes[start] or dims, tested).astype(dtype)
        runs = [session.run(lasts, {first: np.resize(x, dims)}) for x in samples]
    except Exception as error:  # onnxruntime's errors share no base class
        return SelfTest(False, f"onnxruntime cannot run it ({first_line(error)})")
    if chain.shapes[start] is None:
        samples = samples.reshape(-1, dims[-1])
    # A fixed batch was filled with copies of one sample.
    copies = trace.batch if chain.shapes[start] else 1
    for last, outputs in zip(lasts, zip(*runs, strict=True), strict=True):
        found = [_numbers(trace, last, output).reshape(copies, -1)[0] for output in outputs]
        where = {"start": start, "stop": trace.taps[last]}
        chain = compare(chain, samples, found, "onnxruntime", source, precision=precision, **where)
    return chain.self_test


def _ends(trace: Trace) -> tuple[list[str], list[str]]:
    """The stored values that can be fed, and those to compare: the head's scores and the last."""
    layers, shapes = trace.layers, trace.chain().shapes
    head = max(k for k, layer in enumerate(layers) if isinstance(layer, Dense | Convolution))
    opaque = [k for k, layer in enumerate(layers) if isinstance(layer, Opaque)]
    earliest = max((k + 1 for k in opaque if k < head), default=0)
    latest = min((k for k in opaque if k > head), default=len(layers))
    stored = {value: node.op_type for node in trace.graph.stored_nodes for value in node.output}
    taps = {v: k for v, k in trace.taps.items() if v in stored or v in trace.graph.inputs}
    firsts = [
        value
        for value, k in taps.items()
        if earliest <= k <= head
        and (shapes[k] or all(isinstance(layer, _ON_VECTORS) for layer in layers[k:head]))
    ]
    lasts = [v for v, k in taps.items() if head < k <= latest and stored[v] != "ZipMap"]
    return firsts, list(dict.fromkeys(lasts[:1] + lasts[-1:]))


def _input_dims(trace: Trace, first: str) -> tuple[int, ...]:
    dims = trace.graph.dims.get(first) or (1, None)
    if dims[-1] is None:
        dense = next(x for x in trace.layers[trace.taps[first] :] if isinstance(x, Dense))
        dims = (*dims[:-1], dense.weights.shape[1])
    return tuple(length or 1 for length in dims)


def _part(graph: Graph, first: str, lasts: list[str]) -> tuple[Any, Any, str]:
    """The stored model from `first` to `lasts`, its input's type, and its narrowest floats."""
    helper, needed, nodes = graph.onnx.helper, set(lasts), []
    for node in reversed(graph.stored_nodes):
        if (needed - {first} - graph.tensors.keys()) & set(node.output):
            nodes.append(node)
            needed |= set(node.input)
    constants = {name: graph.tensors[name].read() for name in sorted(needed & graph.tensors.keys())}
    casts = [graph.attribute(node, "to") for node in nodes if node.op_type == "Cast"]
    types = {array.dtype.name for array in constants.values()} | set(map(graph.dtype, casts))
    precision = next((name for name in ("bfloat16", "float16") if name in types), "float32")
    code = graph.types.get(first) or graph.onnx.TensorProto.FLOAT
    part = helper.make_graph(
        nodes[::-1],
        "self-test",
        [helper.make_tensor_value_info(first, code, None)],
        [helper.make_empty_tensor_value_info(name) for name in lasts],
        [graph.onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    # From version 4 on, constants need not be inputs too.
    version = max(graph.model.ir_version, 4)
    model = helper.make_model(part, opset_imports=graph.model.opset_import, ir_version=version)
    return model, helper.tensor_dtype_to_np_dtype(code), precision


def _session(onnxruntime: Any, model: Any, quantised: bool) -> Any:
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = levels.ORT_DISABLE_ALL
    if quantised:
        # Some x86 processors saturate sums of 8-bit products, unless this optimiser prevents it.
        options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    # Falling back would print to stdout, where results go.
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=0
    )


def _numbers(trace: Trace, value: str, output: Any) -> Any:
    """An output as real numbers. A label becomes the index of its class."""
    if value not in trace.labelled or trace.labels is None:
        return np.asarray(output, np.float64)
    indices = {label: k for k, label in enumerate(trace.labels)}
    return np.array([indices.get(name, math.nan) for name in names(output)])
