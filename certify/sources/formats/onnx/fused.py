"""Rewrites quantised operators, and those of onnxruntime's optimiser, as plain ones.

A rule adds nodes that compute the same outputs and returns True, or adds none that matter and
returns False.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from certify.sources.formats.onnx.graph import Graph, Node

# The doc string of an Identity that stands for dynamic quantisation.
ROUNDS = "rounds to 8 bits"

_ACTIVATION_PARAMETERS = {
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def _inputs(node: Node, count: int) -> list[str]:
    return [*node.input, *[""] * count][:count]


def _real(graph: Graph, inputs: Sequence[str], axis: int = 1) -> str:
    """From integers, their scale and their zero point."""
    return graph.emit("DequantizeLinear", list(filter(None, inputs)), axis=axis)


def _finish(graph: Graph, node: Node, value: str, scale: str = "", zero: str = "") -> bool:
    inputs = list(filter(None, [value, scale, zero]))
    graph.emit("QuantizeLinear" if scale else "Identity", inputs, node.output[0])
    return True


def _real_bias(graph: Graph, bias: str, x_scale: str, w_scale: str, alpha: float = 1.0) -> str:
    step = graph.array(x_scale).astype(np.float64) * graph.array(w_scale).ravel() * alpha
    return graph.store(f"{bias} (dequantised)", graph.array(bias) * step)


def _plain(graph: Graph, node: Node) -> bool:
    graph.emit(node.op_type, node.input, node.output[0], **graph.attributes(node))
    return True


def _q_linear_product(graph: Graph, node: Node) -> bool:
    *_, y_scale, y_zero, bias = inputs = _inputs(node, 9)
    if graph.variables(node) != inputs[:1] or graph.attribute(node, "channels_last"):
        return False
    op = node.op_type.removeprefix("QLinear")
    operands = [_real(graph, inputs[:3]), _real(graph, inputs[3:6], 0 if op == "Conv" else 1)]
    operands += [_real_bias(graph, bias, inputs[1], inputs[4])] if bias else []
    return _finish(graph, node, graph.emit(op, operands, **graph.attributes(node)), y_scale, y_zero)


def _q_gemm(graph: Graph, node: Node) -> bool:
    *_, bias, y_scale, y_zero = inputs = _inputs(node, 9)
    if graph.variables(node) != inputs[:1]:
        return False
    options = graph.attributes(node)
    operands = [_real(graph, inputs[:3]), _real(graph, inputs[3:6], 1 - options.get("transB", 0))]
    if bias:
        operands.append(_real_bias(graph, bias, inputs[1], inputs[4], options.get("alpha", 1.0)))
    return _finish(graph, node, graph.emit("Gemm", operands, **options), y_scale, y_zero)


def _q_linear_entrywise(graph: Graph, node: Node) -> bool:
    op, options = node.op_type.removeprefix("QLinear"), graph.attributes(node)
    if options.pop("channels_last", 0):
        return False
    options.pop("opset", None)
    count = 2 if op in ("Add", "Mul") else 1
    inputs = _inputs(node, 3 * count + 2)
    operands = [_real(graph, inputs[3 * k : 3 * k + 3]) for k in range(count)]
    return _finish(graph, node, graph.emit(op, operands, **options), *inputs[-2:])


def _dynamic_product(
    graph: Graph, node: Node, op: str, x: str, weight: list[str], bias: str = "", **options: Any
) -> bool:
    """`weight` names the integers, their scale and their zero point."""
    scale = graph.array(weight[1])
    if scale is None:
        return False
    weight[1] = graph.store("scale", scale.ravel())
    operands = [graph.emit("Identity", [x], doc_string=ROUNDS)]
    operands.append(_real(graph, weight, 0 if op == "Conv" else 1))
    product = graph.emit(op, operands, **options)
    return _finish(graph, node, graph.emit("Add", [product, bias]) if bias else product)


def _rescaled_integers(graph: Graph, node: Node) -> bool:
    """Cast(MatMulInteger(q, w)) * (q's scale * w's scale), with q from DynamicQuantizeLinear."""
    for integers, factor in (node.input, node.input[::-1]):
        cast, scales = graph.maker(integers, "Cast"), graph.maker(factor, "Mul")
        product = cast and graph.maker(cast.input[0], "MatMulInteger", "ConvInteger")
        if not (product and scales):
            continue
        q, w, q_zero, w_zero = _inputs(product, 4)
        quantiser = graph.maker(q, "DynamicQuantizeLinear")
        if quantiser and [q, *graph.variables(scales), q_zero] == list(quantiser.output):
            (w_scale,) = set(scales.input) - set(quantiser.output)
            op, options = product.op_type.removesuffix("Integer"), graph.attributes(product)
            x = quantiser.input[0]
            return _dynamic_product(graph, node, op, x, [w, w_scale, w_zero], **options)
    return False


def _integers_to_float(graph: Graph, node: Node) -> bool:
    q, w, q_scale, w_scale, q_zero, w_zero, bias = _inputs(node, 7)
    quantiser = graph.maker(q, "DynamicQuantizeLinear")
    if quantiser and [q, q_scale, q_zero] == list(quantiser.output):
        x = quantiser.input[0]
        return _dynamic_product(graph, node, "MatMul", x, [w, w_scale, w_zero], bias)
    return False


def _dynamic_matmul(graph: Graph, node: Node) -> bool:
    x, *weight, bias = _inputs(node, 5)
    return _dynamic_product(graph, node, "MatMul", x, weight, bias)


def _with_activation(graph: Graph, node: Node) -> bool:
    if len(node.input) > 3:
        return False
    options = graph.attributes(node)
    activation = options.pop("activation", b"Identity").decode()
    values = options.pop("activation_params", ())
    parameters = dict(zip(_ACTIVATION_PARAMETERS.get(activation, ()), values, strict=False))
    for name in ("alpha", "beta", "gamma"):
        if f"activation_{name}" in options:
            parameters[name] = options.pop(f"activation_{name}")
    linear = graph.emit(node.op_type.removeprefix("Fused"), node.input, **options)
    graph.emit(activation, [linear], node.output[0], **parameters)
    return True


def _fused_matmul(graph: Graph, node: Node) -> bool:
    options = graph.attributes(node)
    alpha, transposed = options.pop("alpha", 1.0), options.pop("transB", 0)
    weight = graph.stored(node.input[1])
    if any(options.values()) or graph.variables(node) != node.input[:1] or weight is None:
        return False
    matrix = graph.emit("Transpose", node.input[1:], perm=[1, 0]) if transposed else node.input[1]
    product = graph.emit("MatMul", [node.input[0], matrix])
    graph.emit("Mul", [product, graph.store("alpha", np.array(alpha, np.float32))], node.output[0])
    return True


def _skip_norm(graph: Graph, node: Node) -> bool:
    centred = "Simplified" not in node.op_type
    x, skip, *affine, bias = _inputs(node, 5 if centred else 4)
    total = graph.emit("Add", [x, skip])
    total = graph.emit("Add", [total, bias]) if bias else total
    op, epsilon = "LayerNormalization" if centred else "RMSNormalization", 1e-12
    inputs = [total, *filter(None, affine)]
    graph.emit(op, inputs, node.output[0], epsilon=graph.attribute(node, "epsilon", epsilon))
    for statistic in filter(None, node.output[1:]):
        graph.add(
            graph.onnx.helper.make_node(node.op_type, [x, skip], [statistic], domain=node.domain)
        )
    return True


_ENTRYWISE = ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
_MICROSOFT = {
    "QuantizeLinear": _plain,
    "DequantizeLinear": _plain,
    "QGemm": _q_gemm,
    "MatMulIntegerToFloat": _integers_to_float,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "FusedGemm": _with_activation,
    "FusedConv": _with_activation,
    "FusedMatMul": _fused_matmul,
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": _skip_norm,
} | {f"QLinear{op}": _q_linear_entrywise for op in _ENTRYWISE}
RULES: dict[str, Callable[[Graph, Node], bool]] = {
    "QLinearMatMul": _q_linear_product,
    "QLinearConv": _q_linear_product,
    "Mul": _rescaled_integers,
} | {f"com.microsoft.{op}": rule for op, rule in _MICROSOFT.items()}
