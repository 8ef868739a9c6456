"""Keras's activations, as functions that a config names and as layers."""

from typing import Any

from certify.model.operators import Activation, Clip, LeakyRelu, Opaque, Operator, Relu
from certify.sources.chains.flow import NotUnderstood, require
from certify.sources.formats.keras_file import Config

_SAME_NAME = ("sigmoid", "tanh", "softsign", "softplus", "elu", "selu", "gelu", "silu", "mish")
_FUNCTIONS = {name: name for name in (*_SAME_NAME, "softmax", "log_softmax", "hard_swish")} | {
    "swish": "silu",
    "hard_silu": "hard_swish",
    "exponential": "exp",
    # TensorFlow's own functions, which Keras 2 saves under these names.
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
}
_DEFAULT_SLOPE = 0.2


def activation(saved: Any, name: str) -> list[Operator]:
    """What a layer's `activation` stands for."""
    if isinstance(saved, dict):
        kind, config = str(saved.get("class_name")), saved.get("config")
        is_keras = str(saved.get("module", "keras")).split(".")[0] in ("keras", "tf_keras")
        if is_keras and isinstance(config, dict) and config.get("axis", -1) == -1:
            try:
                return activation_layer(kind, config, name)
            except NotUnderstood:
                pass
        return [Opaque(f"the activation {config if isinstance(config, str) else kind}", name=name)]
    match saved:
        case None | "linear":
            return []
        case "relu":
            return [Relu(name=name)]
        case "relu6":
            return [Clip(0.0, 6.0, name=name)]
        case "hard_tanh":
            return [Clip(-1.0, 1.0, name=name)]
        case "leaky_relu":
            return [LeakyRelu(_DEFAULT_SLOPE, name=name)]
        case "hard_sigmoid":
            # Its slope differs between Keras 2 and 3.
            return [Opaque(saved, lower=0.0, upper=1.0, name=name)]
    if saved in _FUNCTIONS:
        return [Activation(_FUNCTIONS[saved], name=name)]
    return [Opaque(f"the activation {saved}", name=name)]


def activation_layer(kind: str, config: Config, name: str) -> list[Operator]:
    """A layer that is nothing but an activation, along the last axis."""
    match kind:
        case "Activation":
            return activation(config["activation"], name)
        case "Softmax":
            return activation("softmax", name)
        case "UnitNormalization":
            return [Activation("l2_normalise", name=name)]
        case "ELU" if config["alpha"] == 1:
            return activation("elu", name)
        case "LeakyReLU":
            slope = config["alpha"] if "alpha" in config else config["negative_slope"]
            return [LeakyRelu(_number(slope), name=name)]
        case "ReLU":
            return _relu(config, name)
    raise NotUnderstood


def _relu(config: Config, name: str) -> list[Operator]:
    require(not _number(config.get("threshold", 0)), "with a threshold")
    slope, top = _number(config.get("negative_slope", 0)), config.get("max_value")
    if not slope:
        return [Relu(name=name) if top is None else Clip(0.0, _number(top), name=name)]
    cap = [] if top is None else [Clip(upper=_number(top), name=name)]
    return [LeakyRelu(slope, name=name), *cap]


def _number(saved: Any) -> float:
    """Keras 2 holds these as NumPy arrays, which a `.keras` file wraps."""
    if isinstance(saved, dict):
        require(saved.get("class_name") == "__numpy__")
        saved = saved["config"]["value"]
    return float(saved)
