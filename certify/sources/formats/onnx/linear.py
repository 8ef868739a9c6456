"""ONNX's affine operators as layers. A rule gives None where it does not understand a node."""

from collections.abc import Callable
from typing import Any

import numpy as np

from certify.kernel.floats import Floats, as_floats, widen
from certify.model.operators import AveragePool, Convolution, Dense, Operator, Scale, Window
from certify.sources.formats.onnx.graph import Node, operator
from certify.sources.formats.onnx.tracing import Trace

Layers = list[Operator] | None
Rule = Callable[[Trace, Node], Layers]


def real(values: Any) -> Floats:
    """In float64, without leading axes of length 1, so that it broadcasts against a sample."""
    values = np.asarray(values)
    while values.shape[:1] == (1,):
        values = values[0, ...]
    return widen(as_floats(values, "a constant"))


def _name(trace: Trace, value: str) -> str:
    stored = trace.graph.stored(value)
    return value if stored is None else stored.name


def _description(trace: Trace, node: Node) -> dict[str, Any]:
    """The names and the stored type of a Gemm's, MatMul's or Conv's constants."""
    graph = trace.graph
    stored = graph.stored(node.input[1])
    trace.quantised |= node.input[1] in graph.dequantised or any(
        graph.maker(value, "DequantizeLinear") for value in graph.ancestors(node.input[1])
    )
    trace.head = node.output[0]
    return {
        "name": _name(trace, node.input[1]),
        "bias_name": _name(trace, node.input[2]) if any(node.input[2:]) else None,
        "dtype": stored and stored.dtype,
    }


def _dense(trace: Trace, node: Node) -> Layers:
    options, matrix = trace.graph.attributes(node), trace.graph.operand(node, 1)
    if matrix is None or matrix.ndim != 2 or matrix.dtype.kind in "iu" or options.get("transA"):
        return None
    weights = as_floats(matrix if options.get("transB") else matrix.T, node.input[1])
    if options.get("alpha", 1) != 1:
        weights = widen(weights) * options["alpha"]
    bias = None
    if any(node.input[2:]):
        stored = trace.graph.operand(node, 2)
        if stored is None or real(stored).shape not in ((), weights.shape[:1]):
            return None
        bias = np.broadcast_to(real(stored) * options.get("beta", 1), len(weights))
    return [Dense(weights, bias, **_description(trace, node))]


def _window(trace: Trace, node: Node, size: tuple[int, ...]) -> Window | None:
    options, ones = trace.graph.attributes(node), [1] * len(size)
    pads = options.get("pads", [0, 0] * len(size))
    window = Window(
        size,
        tuple(options.get("strides", ones)),
        tuple(zip(pads[: len(size)], pads[len(size) :], strict=True)),
        tuple(options.get("dilations", ones)),
    )
    mode = options.get("auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        return window
    return window.same(trace.shape[1:], extra_first=mode == b"SAME_LOWER") if trace.shape else None


def _convolution(trace: Trace, node: Node) -> Layers:
    graph = trace.graph
    weights, bias = graph.operand(node, 1), graph.operand(node, 2)
    if weights is None or (bias is None and any(node.input[2:])):
        return None
    window, groups = _window(trace, node, weights.shape[2:]), graph.attribute(node, "group", 1)
    if window is None:
        return None
    return [Convolution(weights, bias, window=window, groups=groups, **_description(trace, node))]


def _average_pool(trace: Trace, node: Node) -> Layers:
    if trace.shape is None:
        return None
    size = trace.graph.attribute(node, "kernel_shape", trace.shape[1:])
    window = _window(trace, node, tuple(size))
    counts_padding = bool(trace.graph.attribute(node, "count_include_pad"))
    return None if window is None else [AveragePool(window, counts_padding)]


def _pad(trace: Trace, node: Node) -> Layers:
    """Zeros around the space axes are what pooling by windows of one entry gives."""
    graph = trace.graph
    pads, fill = graph.operand(node, 1, "pads"), graph.operand(node, 2, "value", 0)
    if graph.attribute(node, "mode", b"constant") != b"constant" or len(node.input) > 3:
        return None
    if pads is None or fill != 0 or (pads < 0).any() or pads.reshape(2, -1)[:, :2].any():
        return None
    ends = tuple(map(tuple, pads.reshape(2, -1).T[2:].tolist()))
    ones = (1,) * len(ends)
    return [AveragePool(Window(ones, ones, ends, ones), True, name="Pad")] if ends else []


def _arithmetic(trace: Trace, node: Node) -> Layers:
    op, first = operator(node), node.input[0] == trace.value
    name = node.input[1 if first else 0]
    stored = trace.graph.array(name)
    # Before version 7, `axis` said where a constant lines up.
    if stored is None or trace.graph.attribute(node, "axis") is not None:
        return None
    if stored.dtype.kind in "iub" or (op == "Div" and not (first and stored.all())):
        return None
    constant, name = real(stored), _name(trace, name)
    if op == "Add":
        return _with_bias(trace, constant, name) or [Scale(shift=constant, name=name)]
    if op == "Sub":
        return [Scale(1, -constant, name=op) if first else Scale(-1, constant, name=op)]
    return [Scale(constant if op == "Mul" else 1 / constant, name=op)]


def _with_bias(trace: Trace, bias: Floats, name: str) -> Layers:
    """MatMul and Add are one layer. It takes the place of the MatMul's."""
    last = trace.layers[-1] if trace.layers else None
    if not isinstance(last, Dense) or last.bias_name or bias.shape not in ((), last.bias.shape):
        return None
    trace.layers.pop()
    trace.shape = trace.chain().shapes[-1]
    trace.taps = {value: k for value, k in trace.taps.items() if k <= len(trace.layers)}
    return [Dense(last.weights, last.bias + bias, name=last.name, bias_name=name, dtype=last.dtype)]


def _scaler(trace: Trace, node: Node) -> Layers:
    offset, factor = (
        real(trace.graph.attribute(node, *field)) for field in (("offset", 0.0), ("scale", 1.0))
    )
    return [Scale(factor, -offset * factor, name="Scaler")]


def _batch_norm(trace: Trace, node: Node) -> Layers:
    graph = trace.graph
    stored = [graph.operand(node, k) for k in range(1, 5)]
    if trace.dims is None or any(x is None or x.ndim != 1 for x in stored):
        return None
    if graph.attribute(node, "training_mode"):
        return None
    gain, shift, mean, variance = (x.reshape(-1, *[1] * (len(trace.dims) - 2)) for x in stored)
    return [Scale.batch_norm(mean, variance, graph.attribute(node, "epsilon", 1e-5), gain, shift)]


RULES: dict[str, Rule] = {
    "Gemm": _dense,
    "MatMul": _dense,
    "Conv": _convolution,
    "AveragePool": _average_pool,
    "GlobalAveragePool": _average_pool,
    "Pad": _pad,
    "Neg": lambda trace, node: [Scale(-1, name="Neg")],
    "Scaler": _scaler,
    "BatchNormalization": _batch_norm,
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
}
