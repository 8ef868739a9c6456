"""Rewrites quantised operators, and those of onnxruntime's optimiser, as plain ones.

A rule adds calls that compute the same outputs and returns True, or adds none that matter and
returns False. It hands on each attribute that it does not use, for the strict rules to judge.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from certify.sources.formats.onnx.program import Program
from certify.sources.formats.onnx.stored import Call

# The doc string of an Identity that stands for dynamic quantisation.
ROUNDS = "rounds to 8 bits"

Rewrite = Callable[[Program, Call], bool]

_ACTIVATION_PARAMETERS = {
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def _inputs(call: Call, count: int) -> list[str]:
    return [*call.input, *[""] * count][:count]


def _real(program: Program, inputs: Sequence[str], axis: int = 1) -> str:
    """From integers, their scale and their zero point."""
    return program.emit("DequantizeLinear", list(filter(None, inputs)), axis=axis)


def _finish(program: Program, call: Call, value: str, scale: str = "", zero: str = "") -> bool:
    inputs = list(filter(None, [value, scale, zero]))
    program.emit("QuantizeLinear" if scale else "Identity", inputs, call.output[0])
    return True


def _real_bias(program: Program, bias: str, x_scale: str, w_scale: str, alpha: float = 1.0) -> str:
    step = program.array(x_scale).astype(np.float64) * program.array(w_scale).ravel() * alpha
    return program.store(f"{bias} (dequantised)", program.array(bias) * step)


def _plain(program: Program, call: Call) -> bool:
    program.emit(call.op_type, call.input, call.output[0], **program.attributes(call))
    return True


def _q_linear_product(program: Program, call: Call) -> bool:
    *_, y_scale, y_zero, bias = inputs = _inputs(call, 9)
    options = program.attributes(call)
    if program.variables(call) != inputs[:1] or options.pop("channels_last", 0):
        return False
    op = call.op_type.removeprefix("QLinear")
    operands = [_real(program, inputs[:3]), _real(program, inputs[3:6], 0 if op == "Conv" else 1)]
    operands += [_real_bias(program, bias, inputs[1], inputs[4])] if bias else []
    return _finish(program, call, program.emit(op, operands, **options), y_scale, y_zero)


def _q_gemm(program: Program, call: Call) -> bool:
    *_, bias, y_scale, y_zero = inputs = _inputs(call, 9)
    if program.variables(call) != inputs[:1]:
        return False
    options = program.attributes(call)
    operands = [
        _real(program, inputs[:3]),
        _real(program, inputs[3:6], 1 - options.get("transB", 0)),
    ]
    if bias:
        operands.append(_real_bias(program, bias, inputs[1], inputs[4], options.get("alpha", 1.0)))
    return _finish(program, call, program.emit("Gemm", operands, **options), y_scale, y_zero)


def _q_linear_entrywise(program: Program, call: Call) -> bool:
    op, options = call.op_type.removeprefix("QLinear"), program.attributes(call)
    if options.pop("channels_last", 0) or options.pop("opset", program.opset) != program.opset:
        return False
    count = 2 if op in ("Add", "Mul") else 1
    inputs = _inputs(call, 3 * count + 2)
    operands = [_real(program, inputs[3 * k : 3 * k + 3]) for k in range(count)]
    return _finish(program, call, program.emit(op, operands, **options), *inputs[-2:])


def _q_linear_concat(program: Program, call: Call) -> bool:
    scale, zero, *parts = call.input
    operands = [_real(program, parts[k : k + 3]) for k in range(0, len(parts), 3)]
    joined = program.emit("Concat", operands, **program.attributes(call))
    return _finish(program, call, joined, scale, zero)


def _dynamic_product(
    program: Program, call: Call, op: str, x: str, weight: list[str], bias: str = "", **options: Any
) -> bool:
    """`weight` names the integers, their scale and their zero point."""
    scale = program.array(weight[1])
    if scale is None:
        return False
    weight[1] = program.store("scale", scale.ravel())
    operands = [program.emit("Identity", [x], doc_string=ROUNDS)]
    operands.append(_real(program, weight, 0 if op == "Conv" else 1))
    product = program.emit(op, operands, **options, **program.attributes(call))
    return _finish(program, call, program.emit("Add", [product, bias]) if bias else product)


def _rescaled_integers(program: Program, call: Call) -> bool:
    """Cast(MatMulInteger(q, w)) * (q's scale * w's scale), with q from DynamicQuantizeLinear."""
    for integers, factor in (call.input, call.input[::-1]):
        cast, scales = program.maker(integers, "Cast"), program.maker(factor, "Mul")
        product = cast and program.maker(cast.input[0], "MatMulInteger", "ConvInteger")
        if not (product and scales):
            continue
        q, w, q_zero, w_zero = _inputs(product, 4)
        quantiser = program.maker(q, "DynamicQuantizeLinear")
        if quantiser and [q, *program.variables(scales), q_zero] == list(quantiser.output):
            (w_scale,) = set(scales.input) - set(quantiser.output)
            op, options = product.op_type.removesuffix("Integer"), program.attributes(product)
            x = quantiser.input[0]
            return _dynamic_product(program, call, op, x, [w, w_scale, w_zero], **options)
    return False


def _integers_to_float(program: Program, call: Call) -> bool:
    q, w, q_scale, w_scale, q_zero, w_zero, bias = _inputs(call, 7)
    quantiser = program.maker(q, "DynamicQuantizeLinear")
    if quantiser and [q, q_scale, q_zero] == list(quantiser.output):
        x = quantiser.input[0]
        return _dynamic_product(program, call, "MatMul", x, [w, w_scale, w_zero], bias)
    return False


def _dynamic_matmul(program: Program, call: Call) -> bool:
    x, *weight, bias = _inputs(call, 5)
    return _dynamic_product(program, call, "MatMul", x, weight, bias)


def _with_activation(program: Program, call: Call) -> bool:
    if len(call.input) > 3:
        return False
    options = program.attributes(call)
    activation = options.pop("activation", "Identity")
    keys = _ACTIVATION_PARAMETERS.get(activation, ())
    parameters = dict(zip(keys, options.pop("activation_params", ()), strict=False)) if keys else {}
    for name in ("alpha", "beta", "gamma"):
        if f"activation_{name}" in options:
            parameters[name] = options.pop(f"activation_{name}")
    linear = program.emit(call.op_type.removeprefix("Fused"), call.input, **options)
    program.emit(activation, [linear], call.output[0], **parameters)
    return True


def _fused_matmul(program: Program, call: Call) -> bool:
    options = program.attributes(call)
    alpha, transposed = options.pop("alpha", 1.0), options.pop("transB", 0)
    flips = [options.pop(key, 0) for key in ("transA", "transBatchA", "transBatchB")]
    if any(flips) or program.variables(call) != call.input[:1]:
        return False
    matrix = program.emit("Transpose", call.input[1:], perm=[1, 0]) if transposed else call.input[1]
    product = program.emit("MatMul", [call.input[0], matrix], **options)
    program.emit(
        "Mul", [product, program.store("alpha", np.array(alpha, np.float32))], call.output[0]
    )
    return True


def _skip_norm(program: Program, call: Call) -> bool:
    centred = "Simplified" not in call.op_type
    x, skip, *affine, bias = _inputs(call, 5 if centred else 4)
    total = program.emit("Add", [x, skip])
    total = program.emit("Add", [total, bias]) if bias else total
    op = "LayerNormalization" if centred else "RMSNormalization"
    options = {"epsilon": 1e-12} | program.attributes(call)
    program.emit(op, [total, *filter(None, affine)], call.output[0], **options)
    for statistic in filter(None, call.output[1:]):
        program.emit(call.op_type, [x, skip], statistic, domain=call.domain)
    return True


_ENTRYWISE = ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
_MICROSOFT = {
    "QuantizeLinear": _plain,
    "DequantizeLinear": _plain,
    "QGemm": _q_gemm,
    "QLinearConcat": _q_linear_concat,
    "MatMulIntegerToFloat": _integers_to_float,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "FusedGemm": _with_activation,
    "FusedConv": _with_activation,
    "FusedMatMul": _fused_matmul,
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": _skip_norm,
} | {f"QLinear{op}": _q_linear_entrywise for op in _ENTRYWISE}
RULES: dict[str, Rewrite] = {
    "QLinearMatMul": _q_linear_product,
    "QLinearConv": _q_linear_product,
    "Mul": _rescaled_integers,
} | {f"com.microsoft.{op}": rule for op, rule in _MICROSOFT.items()}
