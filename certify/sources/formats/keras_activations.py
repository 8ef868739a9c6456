"""Keras's activations, as functions that a config names and as layers."""

from collections.abc import Callable
from typing import Any

from certify.model import building
from certify.model.graph import Node, require
from certify.model.operators import Activation, Clip, LeakyRelu, Opaque, Relu, Scale
from certify.sources.formats.keras_call import Call
from certify.sources.formats.keras_file import describe

_SAME_NAME = ("sigmoid", "tanh", "softsign", "softplus", "elu", "selu", "gelu", "silu", "mish")
FUNCTIONS = {name: name for name in (*_SAME_NAME, "softmax", "log_softmax", "hard_swish")} | {
    "swish": "silu",
    "hard_silu": "hard_swish",
    "exponential": "exp",
    # TensorFlow's own functions, which Keras 2 saves under these names.
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
}
_DEFAULT_SLOPE = 0.2


def activated(call: Call, node: Node, saved: Any) -> Node:
    """After what a config's `activation` stands for: a function's name, a function or a layer."""
    name = call.name
    match saved:
        case None | "linear":
            return node
        case "relu":
            return node.then(Relu(name=name))
        case "relu6" | "hard_tanh":
            return node.then(Clip(*(0.0, 6.0) if saved == "relu6" else (-1.0, 1.0), name=name))
        case "leaky_relu":
            return node.then(LeakyRelu(_DEFAULT_SLOPE, name=name))
        case "hard_sigmoid" if call.setting.major_version >= 3:
            return node.then(Scale(1 / 6, 0.5, name=name), Clip(0.0, 1.0, name=name))
        case "hard_sigmoid":
            # Keras 2 gives it a slope of 1/5, and Keras 3 loads the same file with 1/6.
            return node.then(Opaque(saved, node.shape, lower=0.0, upper=1.0, name=name))
        case str() if saved in FUNCTIONS:
            return node.then(Activation(FUNCTIONS[saved], name=name))
        case {"module": "keras.ops" | "keras.ops.nn", "class_name": "function", "config": "gelu"}:
            return node.then(Activation("gelu_tanh", name=name))
        case {"module": "keras.ops" | "keras.ops.nn" | "keras.activations", "config": str(word)}:
            return activated(call, node, word)
        case {"class_name": kind, "config": dict()} if kind in ACTIVATION_LAYERS:
            inner = Call(describe(saved), name, [node], call.setting)
            require(inner.layer.built_in, f"with the activation {kind}")
            with inner.config:
                return ACTIVATION_LAYERS[kind](inner)
        case {"config": str(saved)} | {"class_name": saved}:
            pass
    return node.then(Opaque(f"the activation {saved}", name=name))


def along_last_axis(call: Call, function: str) -> Node:
    call.require_last_axis()
    return call.input.then(Activation(function, name=call.name))


def relu(call: Call) -> Node:
    config, name = call.config, call.name
    require(not config.take("threshold"), "with a threshold")
    slope, top = float(config.take("negative_slope", 0)), config.take("max_value")
    if top is None:
        return call.input.then(LeakyRelu(slope, name=name) if slope else Relu(name=name))
    require(min(slope, top) >= 0, "with a slope or a ceiling below 0")
    if not slope:
        return call.input.then(Clip(0.0, float(top), name=name))
    return call.input.then(LeakyRelu(slope, name=name), Clip(upper=float(top), name=name))


def leaky_relu(call: Call) -> Node:
    slope = call.config.take("alpha", call.config.take("negative_slope", _DEFAULT_SLOPE))
    return call.input.then(LeakyRelu(float(slope), name=call.name))


ACTIVATION_LAYERS: dict[str, Callable[[Call], Node]] = {
    "Activation": lambda call: activated(call, call.input, call.config["activation"]),
    "Softmax": lambda call: along_last_axis(call, "softmax"),
    "UnitNormalization": lambda call: along_last_axis(call, "l2_normalise"),
    "ReLU": relu,
    "LeakyReLU": leaky_relu,
    "ELU": lambda call: building.elu(call.input, float(call.config.take("alpha", 1)), call.name),
    "PReLU": lambda call: building.prelu(call.input, call.variables(a=True)["a"], call.name),
}
