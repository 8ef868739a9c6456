"""Rewrites quantised operators, and those of onnxruntime's optimiser, as plain ones.

A rewrite takes a call and its attributes, adds plain calls, and returns the value that equals the
call's first output; or it raises NotUnderstood, and the call stays. It hands on each attribute
that it does not use, for the strict rules to judge.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from certify.model.graph import NotUnderstood, require
from certify.sources.formats.onnx.program import ROUNDS, Call, Program

Options = dict[str, Any]
Rewrite = Callable[[Program, Call, Options], str]

_ACTIVATION_PARAMETERS = {
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def inputs_of(call: Call, count: int) -> list[str]:
    return [*call.input, *[""] * count][:count]


def plus(program: Program, value: str, bias: str) -> str:
    return program.emit("Add", [value, bias]) if bias else value


def _real(program: Program, inputs: Sequence[str], axis: int = 1) -> str:
    """From integers, their scale and their zero point."""
    return program.emit("DequantizeLinear", inputs, axis=axis)


def _q_linear(program: Program, call: Call, options: Options) -> str:
    """An operator on integers is the plain one on their real numbers, quantised again."""
    require(not options.pop("channels_last", 0))
    require(options.pop("opset", program.opset) == program.opset)
    op, inputs = call.op_type.removeprefix("Q").removeprefix("Linear"), inputs_of(call, 9)
    end = 6 if op in ("Add", "Mul", "MatMul", "Gemm", "Conv") else 3
    axis = 0 if op == "Conv" or options.get("transB") else 1
    operands = [_real(program, inputs[k : k + 3], axis) for k in range(0, end, 3)]
    if bias := inputs.pop(6 if op == "Gemm" else 8):
        require(program.variables(call) == inputs[:1])
        step = program.array(inputs[1]).astype(np.float64) * program.array(inputs[4]).ravel()
        real_bias = program.array(bias) * (step * options.get("alpha", 1.0))
        operands.append(program.store(f"{bias} (dequantised)", real_bias))
    result = program.emit(op, operands, **options)
    return (
        program.emit("QuantizeLinear", [result, *inputs[end : end + 2]]) if inputs[end] else result
    )


def _q_linear_concat(program: Program, call: Call, options: Options) -> str:
    scale, zero, *parts = call.input
    operands = [_real(program, parts[k : k + 3]) for k in range(0, len(parts), 3)]
    return program.emit(
        "QuantizeLinear", [program.emit("Concat", operands, **options), scale, zero]
    )


def _dynamic_product(program: Program, op: str, inputs: Sequence[str], options: Options) -> str:
    """Of real numbers, and of weights with their scale and zero point; then a bias, if any."""
    x, weights, scale, zero, bias = inputs
    require(scale in program.constants)
    quantised = [weights, program.store("scale", program.array(scale).ravel()), zero]
    rounded = program.emit("Identity", [x], doc_string=ROUNDS)
    matrix = _real(program, quantised, 0 if op == "Conv" else 1)
    return plus(program, program.emit(op, [rounded, matrix], **options), bias)


def _unquantised(program: Program, *outputs: str) -> str:
    """The input of the DynamicQuantizeLinear that gives these integers, scale and zero point."""
    quantiser = program.maker(outputs[0], "DynamicQuantizeLinear")
    require(quantiser and tuple(quantiser.output) == outputs)
    return quantiser.input[0]


def _rescaled_integers(program: Program, call: Call, options: Options) -> str:
    """Cast(MatMulInteger(q, w)) * (q's scale * w's scale), with q from DynamicQuantizeLinear."""
    for integers, factor in (call.input, call.input[::-1]):
        cast, scales = program.maker(integers, "Cast"), program.maker(factor, "Mul")
        product = cast and program.maker(cast.input[0], "MatMulInteger", "ConvInteger")
        if product and scales:
            q, w, q_zero, w_zero = inputs_of(product, 4)
            q_scale, w_scale = sorted(scales.input, key=program.constants.__contains__)
            inputs = [_unquantised(program, q, q_scale, q_zero), w, w_scale, w_zero, ""]
            op = product.op_type.removesuffix("Integer")
            return _dynamic_product(program, op, inputs, options | program.attributes(product))
    raise NotUnderstood


def _integers_to_float(program: Program, call: Call, options: Options) -> str:
    q, w, q_scale, w_scale, q_zero, w_zero, bias = inputs_of(call, 7)
    inputs = [_unquantised(program, q, q_scale, q_zero), w, w_scale, w_zero, bias]
    return _dynamic_product(program, "MatMul", inputs, options)


def _with_activation(program: Program, call: Call, options: Options) -> str:
    require(len(call.input) <= 3)
    activation = options.pop("activation", "Identity")
    named = [key for key in options if key.startswith("activation_")]
    parameters = {key.removeprefix("activation_"): options.pop(key) for key in named}
    if keys := _ACTIVATION_PARAMETERS.get(activation):
        parameters |= zip(keys, parameters.pop("params", ()), strict=False)
    linear = program.emit(call.op_type.removeprefix("Fused"), call.input, **options)
    return program.emit(activation, [linear], **parameters)


def _fused_matmul(program: Program, call: Call, options: Options) -> str:
    """Also of two values, which is opaque, but lets onnx infer the shapes in attention."""
    require(not options.pop("transBatchA", 0) and not options.pop("transBatchB", 0))
    left = "ji" if options.pop("transA", 0) else "ij"
    right = "kj" if options.pop("transB", 0) else "jk"
    alpha = program.store("alpha", np.array(options.pop("alpha", 1.0), np.float32))
    equation = f"...{left},{'' if call.input[1] in program.constants else '...'}{right}->...ik"
    product = program.emit("Einsum", call.input, equation=equation, **options)
    return program.emit("Mul", [product, alpha])


def _skip_norm(program: Program, call: Call, options: Options) -> str:
    centred = "Simplified" not in call.op_type
    x, skip, *affine, bias = inputs_of(call, 5 if centred else 4)
    for statistic in filter(None, call.output[1:]):
        program.emit(call.op_type, [x, skip], statistic, domain=call.domain)
    inputs = [plus(program, plus(program, x, skip), bias), *affine]
    op = "LayerNormalization" if centred else "RMSNormalization"
    return program.emit(op, inputs, **{"epsilon": 1e-12} | options)


_ENTRYWISE = ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
_MICROSOFT: dict[str, Rewrite] = {
    **dict.fromkeys(
        ("QuantizeLinear", "DequantizeLinear"),
        lambda program, call, options: program.emit(
            call.op_type, call.input, call.output[0], **options
        ),
    ),
    **dict.fromkeys(("QGemm", *(f"QLinear{op}" for op in _ENTRYWISE)), _q_linear),
    "QLinearConcat": _q_linear_concat,
    "MatMulIntegerToFloat": _integers_to_float,
    "DynamicQuantizeMatMul": lambda program, call, options: _dynamic_product(
        program, "MatMul", inputs_of(call, 5), options
    ),
    "FusedGemm": _with_activation,
    "FusedConv": _with_activation,
    "FusedMatMul": _fused_matmul,
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": _skip_norm,
}
REWRITES: dict[str, Rewrite] = {
    "QLinearMatMul": _q_linear,
    "QLinearConv": _q_linear,
    "Mul": _rescaled_integers,
    **{f"com.microsoft.{op}": rewrite for op, rewrite in _MICROSOFT.items()},
}
