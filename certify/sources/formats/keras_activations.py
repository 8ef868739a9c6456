"""Keras's activations, as a config names them and as layers or functions of their own."""

from dataclasses import replace
from typing import Any

from certify.model import building
from certify.model.graph import Node, require
from certify.model.operators import (
    Activation,
    Clip,
    LeakyRelu,
    Opaque,
    Operator,
    Pick,
    Relu,
    Reshape,
)
from certify.sources.formats.keras_call import Call, Translator
from certify.sources.formats.keras_file import describe

_DEFAULT_SLOPE = 0.2
_SAME_NAME = ("sigmoid", "tanh", "softsign", "softplus", "elu", "selu", "gelu", "silu", "mish")
_BY_NAME: dict[str, Operator] = {
    **{name: Activation(name) for name in (*_SAME_NAME, "softmax", "log_softmax", "hard_swish")},
    "swish": Activation("silu"),
    "hard_silu": Activation("hard_swish"),
    "exponential": Activation("exp"),
    "relu": Relu(),
    "relu6": Clip(0.0, 6.0),
    "hard_tanh": Clip(-1.0, 1.0),
    "leaky_relu": LeakyRelu(_DEFAULT_SLOPE),
    # TensorFlow's own functions, which Keras 2 saves under these names.
    "softmax_v2": Activation("softmax"),
    "log_softmax_v2": Activation("log_softmax"),
}


def activated(call: Call, node: Node, saved: Any) -> Node:
    """After what a config's `activation` stands for: a function's name, a function or a layer."""
    name = call.name
    match saved:
        case None | "linear":
            return node
        case str() if saved in _BY_NAME:
            return node.then(replace(_BY_NAME[saved], name=name))
        case "hard_sigmoid" if call.context.major_version >= 3:
            return building.hard_sigmoid(node, 1 / 6, 0.5, name)
        case "hard_sigmoid":
            # Keras 2 gives it a slope of 1/5, and Keras 3 loads the same file with 1/6.
            return node.then(Opaque(saved, node.shape, lower=0.0, upper=1.0, name=name))
        case {"module": "keras.ops" | "keras.ops.nn", "class_name": "function", "config": "gelu"}:
            return node.then(Activation("gelu_tanh", name=name))
        case {"module": "keras.ops" | "keras.ops.nn" | "keras.activations", "config": str(word)}:
            return activated(call, node, word)
        case {"class_name": _, "config": dict()} if describe(saved).family in ACTIVATIONS:
            return Call(describe(saved), name, [node], call.context).translated(ACTIVATIONS)
        case {"config": str(saved)} | {"class_name": saved}:
            pass
    return node.then(Opaque(f"the activation {saved}", name=name))


def _named(function: str) -> Translator:
    return lambda call: activated(call, call.input, function)


def _gelu(call: Call) -> Node:
    function = "gelu_tanh" if call.config.take("approximate") else "gelu"
    return call.input.then(Activation(function, name=call.name))


def _pick(call: Call) -> Node:
    call.require_last_axis(default=None)
    kept = [Reshape((*call.shape[:-1], 1))] if call.config.take("keepdims") else []
    return call.input.then(Pick(call.layer.family == "argmin", name=call.name), *kept)


def _along_last_axis(call: Call, function: str) -> Node:
    call.require_last_axis()
    return call.input.then(Activation(function, name=call.name))


def _relu(call: Call) -> Node:
    config, name = call.config, call.name
    require(not config.take("threshold"), "with a threshold")
    slope, top = float(config.take("negative_slope", 0)), config.take("max_value")
    if top is None:
        return call.input.then(LeakyRelu(slope, name=name) if slope else Relu(name=name))
    require(min(slope, top) >= 0, "with a slope or a ceiling below 0")
    if not slope:
        return call.input.then(Clip(0.0, float(top), name=name))
    return call.input.then(LeakyRelu(slope, name=name), Clip(upper=float(top), name=name))


def _leaky_relu(call: Call) -> Node:
    slope = call.config.take("alpha", call.config.take("negative_slope", _DEFAULT_SLOPE))
    return call.input.then(LeakyRelu(float(slope), name=call.name))


ACTIVATIONS: dict[str, Translator] = {
    **{name.replace("_", ""): _named(name) for name in (*_BY_NAME, "hard_sigmoid")},
    "activation": lambda call: activated(call, call.input, call.config["activation"]),
    "softmax": lambda call: _along_last_axis(call, "softmax"),
    "logsoftmax": lambda call: _along_last_axis(call, "log_softmax"),
    "unitnormalization": lambda call: _along_last_axis(call, "l2_normalise"),
    "relu": _relu,
    "leakyrelu": _leaky_relu,
    "gelu": _gelu,
    "elu": lambda call: building.elu(call.input, float(call.config.take("alpha", 1)), call.name),
    "prelu": lambda call: building.prelu(call.input, call.variables(a=True)["a"], call.name),
    "argmax": _pick,
    "argmin": _pick,
}
