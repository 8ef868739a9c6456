"""Turns the nodes behind an output into layers. Any node that no rule understands is opaque."""

import math

import ml_dtypes
import numpy as np

from certify.model import operators as layers
from certify.model.operators import Activation, Operator
from certify.sources.formats.onnx import linear, moving
from certify.sources.formats.onnx.fused import ROUNDS
from certify.sources.formats.onnx.graph import Graph, Node, names, operator
from certify.sources.formats.onnx.linear import Layers, Rule, real
from certify.sources.formats.onnx.tracing import MOVERS, Trace, start_trace

# Bounds that are common to all their inputs hold for their outputs.
_KEEP_BOUNDS = (*MOVERS, "MaxPool", "GlobalMaxPool", "GlobalAveragePool", "ReduceMean", "ReduceMax")
# They do to quantised integers what they would do to the real numbers.
_ON_INTEGERS = (*MOVERS, "Identity", "MaxPool", "ArgMax", "ArgMin", "DequantizeLinear")
_FLOATS = ("float64", "float32", "float16", "bfloat16")
_FUNCTIONS = {
    **{op: op.lower() for op in ("Sigmoid", "Tanh", "Softsign", "Softplus", "Exp", "Log", "Mish")},
    "HardSwish": "hard_swish",
}


def trace_output(graph: Graph, output: str) -> Trace:
    trace, steps = start_trace(graph, output)
    for node, value in steps:
        op = operator(node)
        readable = value == node.output[0] and (trace.coding is None or op in _ON_INTEGERS)
        found = _RULES[op](trace, node) if readable and op in _RULES else None
        if found is None or not trace.extend(found, value):
            trace.extend([_opaque(trace, node, value)], value)
    return trace


def _opaque(trace: Trace, node: Node, value: str) -> Operator:
    op = operator(node)
    unpadded = op == "AveragePool" and not trace.graph.attribute(node, "count_include_pad")
    keeps = value == node.output[0] and (op in _KEEP_BOUNDS or unpadded)
    if not keeps:
        trace.coding = None
    return layers.Opaque(op, trace.sample(value), "bounds" if keeps else None)


def _identity(trace: Trace, node: Node) -> Layers:
    return [layers.Quantise()] if node.doc_string == ROUNDS else []


def _dropout(trace: Trace, node: Node) -> Layers:
    training = trace.graph.operand(node, 2, default=False)
    return [] if training is not None and not training else None


def _cast(trace: Trace, node: Node) -> Layers:
    to = trace.graph.dtype(trace.graph.attribute(node, "to"))
    kept = to in _FLOATS or (trace.decided and to != "bool")
    return [] if kept else trace.opaque(node, detail=f" to {to}")


def _zip_map(trace: Trace, node: Node) -> Layers:
    options = trace.graph.attributes(node)
    trace.labels = names(options.get("classlabels_strings") or options["classlabels_int64s"])
    return []


def _clip(trace: Trace, node: Node) -> Layers:
    lower = trace.graph.operand(node, 1, "min", -math.inf)
    upper = trace.graph.operand(node, 2, "max", math.inf)
    if lower is None or upper is None or not float(real(lower)) <= float(real(upper)):
        return None
    return [layers.Clip(float(real(lower)), float(real(upper)))]


def _leaky_relu(trace: Trace, node: Node) -> Layers:
    slope = trace.graph.operand(node, 1, "alpha", np.float32(0.01))
    if slope is None or len(np.unique(slope)) != 1:
        return None
    return [layers.LeakyRelu(float(slope.flat[0]))]


def _hard_sigmoid(trace: Trace, node: Node) -> Layers:
    options = {"alpha": float(np.float32(0.2)), "beta": 0.5} | trace.graph.attributes(node)
    line = layers.Scale(options["alpha"], options["beta"], name="HardSigmoid")
    return [line, layers.Clip(0, 1, name="HardSigmoid")]


def _exponential_unit(trace: Trace, node: Node) -> Layers:
    """Elu and Selu, with their usual constants."""
    usual = {"alpha": 1.0} if operator(node) == "Elu" else {"alpha": 1.6732632, "gamma": 1.050701}
    given = trace.graph.attributes(node)
    same = all(np.float32(value) == np.float32(usual.get(key, 0)) for key, value in given.items())
    return [Activation(operator(node).lower())] if same else None


def _gelu(trace: Trace, node: Node) -> Layers:
    by_tanh = trace.graph.attribute(node, "approximate") == b"tanh"
    return [Activation("gelu_tanh" if by_tanh else "gelu")]


def _norm(trace: Trace, node: Node) -> Layers:
    graph = trace.graph
    gain, shift = graph.operand(node, 1), graph.operand(node, 2, default=0.0)
    if gain is None or shift is None or gain.ndim != 1 or shift.shape not in ((), gain.shape):
        return None
    if trace.from_end(graph.attribute(node, "axis", -1)) != -1:
        return None
    norm = layers.Norm(
        gain,
        np.broadcast_to(shift, gain.shape),
        graph.attribute(node, "epsilon", 1e-5),
        centred=operator(node) == "LayerNormalization",
        name=" and ".join(filter(None, node.input[1:])),
    )
    return [norm]


def _threshold(trace: Trace, node: Node) -> Layers:
    op = operator(node)
    if op == "Binarizer":
        return [layers.Threshold(real(trace.graph.attribute(node, "threshold", 0.0)))]
    if op == "Round":
        after_sigmoid = bool(trace.layers) and trace.layers[-1].operation == "sigmoid"
        return [layers.Threshold(real(0.5))] if after_sigmoid else None
    level = trace.graph.operand(node, 1 if op.startswith("Greater") else 0)
    return None if level is None else [layers.Threshold(real(level))]


def _coding(trace: Trace, node: Node) -> tuple[float, float] | None:
    """The one scale and zero point of an activation."""
    scale, zero = trace.graph.operand(node, 1), trace.graph.operand(node, 2, default=0)
    if scale is None or zero is None or scale.size != 1 or not scale.item() > 0:
        return None
    return float(scale.item()), float(zero.item())


def _quantise(trace: Trace, node: Node) -> Layers:
    graph, coding = trace.graph, _coding(trace, node)
    zero = graph.operand(node, 2, default=np.uint8(0))
    if coding is None or "int" not in zero.dtype.name or graph.attribute(node, "output_dtype"):
        return None
    trace.coding, (step, offset), limits = coding, coding, ml_dtypes.iinfo(zero.dtype)
    return [
        layers.Quantise((int(limits.min) - offset) * step, (int(limits.max) - offset) * step, step)
    ]


def _dequantise(trace: Trace, node: Node) -> Layers:
    coding, held, trace.coding = _coding(trace, node), trace.coding, None
    if coding is None or held not in (None, coding):
        return None
    step, offset = coding
    return [] if held else [layers.Scale(step, -offset * step, name="DequantizeLinear")]


_RULES: dict[str, Rule] = {
    **linear.RULES,
    **moving.RULES,
    "Identity": _identity,
    "Dropout": _dropout,
    "Cast": _cast,
    "ZipMap": _zip_map,
    "Relu": lambda trace, node: [layers.Relu()],
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    **dict.fromkeys(_FUNCTIONS, lambda trace, node: [Activation(_FUNCTIONS[operator(node)])]),
    **dict.fromkeys(("LeakyRelu", "PRelu"), _leaky_relu),
    **dict.fromkeys(("Elu", "Selu"), _exponential_unit),
    **dict.fromkeys(("Gelu", "com.microsoft.Gelu"), _gelu),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _norm),
    "SimplifiedLayerNormalization": _norm,
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), _threshold),
    **dict.fromkeys(("Binarizer", "Round"), _threshold),
}
