"""Rules for the operators that act entry by entry."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from certify.model import building
from certify.model import operators as ops
from certify.model.graph import Node, require
from certify.sources.formats.onnx.linear import real
from certify.sources.formats.onnx.program import ROUNDS
from certify.sources.formats.onnx.step import OnnxStep, Rule, Translated

_FLOATS = ("float64", "float32", "float16", "bfloat16")
_FUNCTIONS = {
    **{
        op: op.lower()
        for op in ("Sigmoid", "Tanh", "Softsign", "Softplus", "Log", "Mish", "Erf", "Selu")
    },
    "HardSwish": "hard_swish",
    "com.microsoft.Gelu": "gelu",
}
_ARITHMETIC: dict[str, building.Arithmetic] = {
    "Add": "add",
    "Sum": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Max": "maximum",
    "Min": "minimum",
}
# Before this version, PRelu's slopes were one for each channel, whatever their shape.
_BROADCAST_SLOPES = 7


def arithmetic(step: OnnxStep) -> Node:
    """Of any number of inputs, of which at least one varies."""
    names, operation = step.call.input, _ARITHMETIC[step.op]
    variables = step.program.variables(step.call)
    require(variables, "of constants")
    ranks = {len(step.program.dims[name]) for name in variables if name in step.program.dims}
    require(len(ranks) < 2, "of values that differ in their number of axes")
    commutes = operation not in ("subtract", "divide")
    first, *others = sorted(range(len(names)), key=lambda k: commutes and not step.varies(k))
    result = _operand(step, first)
    # A MatMul and an Add are one layer, unless the product is used without the bias too.
    is_private = step.program.uses[names[first]] == 1
    for k in others:
        if operation == "add" and not step.varies(k):
            result = _shifted(result, _operand(step, k), step.stored_name(k), is_private)
        else:
            result = building.arithmetic(operation, result, _operand(step, k), step.op)
    return result


def _operand(step: OnnxStep, position: int) -> Any:
    return step.value(position).node if step.varies(position) else real(step.numbers(position))


def _shifted(x: Node, shift: Any, name: str, is_private: bool) -> Node:
    layer: Any = x.operator
    lacks_bias = isinstance(layer, ops.Dense) and not layer.bias_name
    if not (is_private and lacks_bias and shift.shape in ((), layer.bias.shape)):
        return building.arithmetic("add", x, shift, name)
    dense = ops.Dense(
        layer.stored, layer.bias + shift, name=layer.name, bias_name=name, dtype=layer.dtype
    )
    return Node.of(dense, *x.inputs)


def _dropout(step: OnnxStep) -> Node:
    require(not step.constant(2, default=False), "in training")
    return step.x


def _cast(step: OnnxStep) -> Translated:
    to, value = step.program.stored.dtype(step.options["to"]), step.value(0)
    decided = isinstance(value.made_by, ops.Pick | ops.Threshold)
    of_truth = step.program.types.get(step.name(0)) == step.program.onnx.TensorProto.BOOL
    widens = of_truth and to in ("int32", "int64")
    require(to in _FLOATS or widens or (decided and to != "bool"), f"to {to}")
    return value


def _zip_map(step: OnnxStep) -> Translated:
    labels = step.options.take("classlabels_strings") or step.options["classlabels_int64s"]
    return Translated(step.x, labels=np.array(labels, object))


def _clip(step: OnnxStep) -> Node:
    lower = float(real(step.constant(1, "min", -math.inf)))
    upper = float(real(step.constant(2, "max", math.inf)))
    require(lower <= upper, "whose ends are the wrong way round")
    return step.x.then(ops.Clip(lower, upper))


def _leaky_relu(step: OnnxStep) -> Node:
    slopes = real(step.constant(1, "alpha", np.float32(0.01)))
    require(step.program.opset >= _BROADCAST_SLOPES or not np.ptp(slopes), "of an old version")
    return building.prelu(step.x, slopes)


def _above(step: OnnxStep) -> Node:
    """`x > level`, or `level < x`."""
    position = int(step.op.startswith("Less"))
    return step.value(position).node.then(ops.Threshold(real(step.constant(1 - position))))


def _round(step: OnnxStep) -> Node:
    require(step.x.operator.operation == "sigmoid")
    return step.x.then(ops.Threshold(real(0.5)))


def _coding(step: OnnxStep) -> tuple[float, float]:
    """The one scale and zero point of an activation."""
    scale, zero = step.constant(1), step.constant(2, default=0)
    require(scale.size == 1 and 0 < scale.item() < math.inf, "without one positive scale")
    return float(scale.item()), float(zero.item())


def _quantise(step: OnnxStep) -> Translated:
    named = step.options.take("output_dtype") or step.program.onnx.TensorProto.UINT8
    zero = np.zeros((), step.program.onnx.helper.tensor_dtype_to_np_dtype(named))
    dtype = step.constant(2, default=zero).dtype
    require("int" in dtype.name, f"to {dtype.name}")
    (scale, offset), limits = _coding(step), ml_dtypes.iinfo(dtype)
    lower, upper = ((int(end) - offset) * scale for end in (limits.min, limits.max))
    return Translated(step.x.then(ops.Quantise(lower, upper, scale)), (scale, offset))


def _dequantise(step: OnnxStep) -> Node:
    (scale, offset), held = _coding(step), step.value(0).coding
    require(held in (None, (scale, offset)), "with another scale than its input's")
    return step.x if held else step.x.then(ops.Scale(scale, -offset * scale, name=step.op))


RULES: dict[str, Rule] = {
    "Identity": lambda step: (
        step.x.then(ops.Quantise()) if step.call.doc_string == ROUNDS else step.value(0)
    ),
    "Dropout": _dropout,
    "Cast": _cast,
    "ZipMap": _zip_map,
    "Neg": lambda step: step.x.then(ops.Scale(-1, name="Neg")),
    "Relu": lambda step: step.x.then(ops.Relu()),
    "Clip": _clip,
    "HardSigmoid": lambda step: building.hard_sigmoid(
        step.x, step.options.take("alpha", np.float32(0.2)), step.options.take("beta", 0.5), step.op
    ),
    "Elu": lambda step: building.elu(step.x, step.options.take("alpha", 1.0)),
    "Binarizer": lambda step: step.x.then(ops.Threshold(step.options.take("threshold", 0.0))),
    "Gelu": lambda step: step.x.then(
        ops.Activation("gelu_tanh" if step.options.take("approximate") == "tanh" else "gelu")
    ),
    "Round": _round,
    "Pow": lambda step: building.power(step.x, step.constant(1), step.op),
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    **dict.fromkeys(_ARITHMETIC, arithmetic),
    **dict.fromkeys(_FUNCTIONS, lambda step: step.x.then(ops.Activation(_FUNCTIONS[step.op]))),
    **dict.fromkeys(("LeakyRelu", "PRelu"), _leaky_relu),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), _above),
}
