"""Functions that a model applies to its tensors: `keras.ops`, or TensorFlow's in Keras 2."""

from types import EllipsisType
from typing import Any

import numpy as np

from certify.model import building
from certify.model.graph import Node, NotUnderstood, require
from certify.model.operators import Activation, Pick, Reshape
from certify.sources.formats import keras_activations as activations
from certify.sources.formats.keras_call import Call

# Names are in lower case and without underscores, where the two libraries' spellings meet.
_ARITHMETIC: dict[str, Any] = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")},
    **dict.fromkeys(("truedivide", "truediv"), "divide"),
}
_AS_LAYERS = {"relu": "ReLU", "leakyrelu": "LeakyReLU", "elu": "ELU"}
_ACTIVATIONS = {
    name.replace("_", ""): name for name in (*activations.FUNCTIONS, "relu6", "hard_sigmoid")
}


def translate_function(call: Call) -> Node:
    """Its keyword arguments are in `call.config`. Raises NotUnderstood."""
    config = call.config
    function = config.take("function", call.layer.kind).rpartition(".")[2]
    match function := function.lower().replace("_", ""):
        case _ if function in _ARITHMETIC and len(call.operands) == 2:
            left, right = (x if isinstance(x, Node) else _constant(x) for x in call.operands)
            ranks = {len(x.shape or ()) for x in (left, right) if isinstance(x, Node)}
            require(len(ranks) == 1, "of tensors with unequal numbers of axes")
            return building.arithmetic(_ARITHMETIC[function], left, right, call.name)
        case _ if function in _AS_LAYERS:
            return activations.ACTIVATION_LAYERS[_AS_LAYERS[function]](call)
        case "gelu" if config.take("approximate"):
            return call.input.then(Activation("gelu_tanh", name=call.name))
        case "softmax" | "logsoftmax":
            return activations.along_last_axis(call, _ACTIVATIONS[function])
        case _ if function in _ACTIVATIONS:
            return activations.activated(call, call.input, _ACTIVATIONS[function])
        case "argmax" | "argmin":
            call.require_last_axis(default=None)
            kept = [Reshape((*call.shape[:-1], 1))] if config.take("keepdims") else []
            return call.input.then(Pick(function == "argmin", name=call.name), *kept)
        case "getitem" if len(call.operands) == 2:
            return _sliced(call, *call.operands)
    raise NotUnderstood


def _sliced(call: Call, node: Node, index: Any) -> Node:
    """The index's first entry is the batch's."""
    require(
        isinstance(index, list) and all(isinstance(x, int | slice | EllipsisType) for x in index)
    )
    require(index[0] in (slice(None), ...), "across the batch")
    return building.rearranged(node, lambda x: x[None][tuple(index)][0], call.name)


def _constant(saved: Any) -> Any:
    require(isinstance(saved, int | float | list | np.ndarray))
    return np.asarray(saved, np.float32)
