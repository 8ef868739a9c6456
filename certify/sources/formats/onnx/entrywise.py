"""Rules for the operators that act entry by entry."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from certify.model import building
from certify.model import operators as ops
from certify.model.graph import Node, require
from certify.sources.formats.onnx.fused import ROUNDS
from certify.sources.formats.onnx.linear import real
from certify.sources.formats.onnx.step import Rule, Step, Value

_FLOATS = ("float64", "float32", "float16", "bfloat16")
_FUNCTIONS = {
    **{
        op: op.lower()
        for op in ("Sigmoid", "Tanh", "Softsign", "Softplus", "Exp", "Log", "Mish", "Erf")
    },
    "HardSwish": "hard_swish",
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
# Attributes are float32, and so are their defaults.
_SELU = {"alpha": np.float32(1.6732632), "gamma": np.float32(1.050701)}
# Before this version, PRelu's slopes were one for each channel, whatever their shape.
_BROADCAST_SLOPES = 7


def arithmetic(step: Step) -> Node:
    """Of any number of inputs, of which at least one varies."""
    positions = list(range(len(step.call.input)))
    varying = [k for k in positions if step.varies(k)]
    require(varying, "of constants")
    ranks = {len(dims) for k in varying if (dims := step.program.dims.get(step.name(k)))}
    require(len(ranks) < 2, "of values that differ in their number of axes")
    if step.op not in ("Sub", "Div"):
        positions.sort(key=varying.__contains__, reverse=True)
    result = _operand(step, positions[0])
    for k in positions[1:]:
        operand, name = _operand(step, k), step.op
        if _ARITHMETIC[step.op] == "add" and k not in varying:
            name = step.stored_name(k)
            if len(varying) == 1 and k == positions[1] and _takes_bias(step, varying[0], operand):
                result = _with_bias(result, real(operand), name)
                continue
        result = building.arithmetic(_ARITHMETIC[step.op], result, operand, name)
    return result


def _operand(step: Step, position: int) -> Any:
    if step.varies(position):
        return step.value(position).node
    require(step.constant(position).dtype.kind not in "iub", "of integers")
    return step.program.weights(step.name(position), step.output)


def _takes_bias(step: Step, position: int, bias: Any) -> bool:
    """A MatMul and an Add are one layer, unless the product is used without the bias too."""
    layer = step.value(position).node.operator
    if not isinstance(layer, ops.Dense) or layer.bias_name:
        return False
    fits = real(bias).shape in ((), layer.bias.shape) and np.isfinite(real(bias)).all()
    return bool(fits) and step.program.uses[step.name(position)] == 1


def _with_bias(product: Node, bias: Any, name: str) -> Node:
    layer: Any = product.operator
    dense = ops.Dense(
        layer.stored, layer.bias + bias, name=layer.name, bias_name=name, dtype=layer.dtype
    )
    return Node.of(dense, *product.inputs)


def _identity(step: Step) -> Node | Value:
    return step.x.then(ops.Quantise()) if step.call.doc_string == ROUNDS else step.value(0)


def _dropout(step: Step) -> Node:
    step.options.expect("is_test", 1)
    require(not step.constant(2, default=False), "in training")
    return step.x


def _cast(step: Step) -> Value:
    to, value = step.program.stored.dtype(step.options["to"]), step.value(0)
    decided = isinstance(value.made_by, ops.Pick | ops.Threshold)
    require(to in _FLOATS or (decided and to != "bool"), f"to {to}")
    return value


def _zip_map(step: Step) -> Value:
    labels = step.options.take("classlabels_strings") or step.options["classlabels_int64s"]
    return Value(step.x, labels=np.array(labels, object))


def _clip(step: Step) -> Node:
    lower = float(real(step.constant(1, "min", -math.inf)))
    upper = float(real(step.constant(2, "max", math.inf)))
    require(lower <= upper, "whose ends are the wrong way round")
    return step.x.then(ops.Clip(lower, upper))


def _leaky_relu(step: Step) -> Node:
    slopes = real(step.constant(1, "alpha", np.float32(0.01)))
    require(step.program.opset >= _BROADCAST_SLOPES or not np.ptp(slopes), "of an old version")
    return building.prelu(step.x, slopes)


def _hard_sigmoid(step: Step) -> Node:
    alpha, beta = step.options.take("alpha", np.float32(0.2)), step.options.take("beta", 0.5)
    return building.hard_sigmoid(step.x, alpha, beta, step.op)


def _selu(step: Step) -> Node:
    for key, usual in _SELU.items():
        step.options.expect(key, usual)
    return step.x.then(ops.Activation("selu"))


def _gelu(step: Step) -> Node:
    step.options.expect("approximate", "none", "tanh")
    by_tanh = step.options.take("approximate") == "tanh"
    return step.x.then(ops.Activation("gelu_tanh" if by_tanh else "gelu"))


def _above(step: Step) -> Node:
    """`x > level`, or `level < x`."""
    position = int(step.op.startswith("Less"))
    return step.value(position).node.then(ops.Threshold(real(step.constant(1 - position))))


def _round(step: Step) -> Node:
    require(step.x.operator.operation == "sigmoid")
    return step.x.then(ops.Threshold(real(0.5)))


def _coding(step: Step) -> tuple[float, float]:
    """The one scale and zero point of an activation, for which the axis means nothing."""
    step.options.take("axis")
    step.options.expect("block_size", 0)
    scale, zero = step.constant(1), step.constant(2, default=0)
    require(scale.size == 1 and 0 < scale.item() < math.inf, "without one positive scale")
    return float(scale.item()), float(zero.item())


def _quantise(step: Step) -> Value:
    step.options.expect("saturate", 1)
    named = step.options.take("output_dtype") or step.program.onnx.TensorProto.UINT8
    zero = np.zeros((), step.program.onnx.helper.tensor_dtype_to_np_dtype(named))
    dtype = step.constant(2, default=zero).dtype
    require("int" in dtype.name, f"to {dtype.name}")
    (scale, offset), limits = _coding(step), ml_dtypes.iinfo(dtype)
    lower, upper = ((int(end) - offset) * scale for end in (limits.min, limits.max))
    return Value(step.x.then(ops.Quantise(lower, upper, scale)), (scale, offset))


def _dequantise(step: Step) -> Node:
    (scale, offset), held = _coding(step), step.value(0).coding
    require(held in (None, (scale, offset)), "with another scale than its input's")
    return step.x if held else step.x.then(ops.Scale(scale, -offset * scale, name=step.op))


RULES: dict[str, Rule] = {
    "Identity": _identity,
    "Dropout": _dropout,
    "Cast": _cast,
    "ZipMap": _zip_map,
    "Neg": lambda step: step.x.then(ops.Scale(-1, name="Neg")),
    "Relu": lambda step: step.x.then(ops.Relu()),
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "Elu": lambda step: building.elu(step.x, step.options.take("alpha", 1.0)),
    "Selu": _selu,
    "Binarizer": lambda step: step.x.then(ops.Threshold(step.options.take("threshold", 0.0))),
    "Round": _round,
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    **dict.fromkeys(_ARITHMETIC, arithmetic),
    **dict.fromkeys(_FUNCTIONS, lambda step: step.x.then(ops.Activation(_FUNCTIONS[step.op]))),
    **dict.fromkeys(("LeakyRelu", "PRelu"), _leaky_relu),
    **dict.fromkeys(("Gelu", "com.microsoft.Gelu"), _gelu),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), _above),
}
