"""What each of Keras's own layers and functions computes at inference."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from certify.kernel.floats import Floats
from certify.model import building, operators
from certify.model.graph import Node, require
from certify.model.operators import (
    Convolution,
    Opaque,
    Operator,
    Reshape,
    Scale,
    Shape,
    Transpose,
    Window,
)
from certify.sources.formats.keras_activations import ACTIVATIONS, activated
from certify.sources.formats.keras_call import Call, Translator

_LEAST_DEVIATION = 1e-7
_ONLY_IN_TRAINING = re.compile(
    r"(Spatial|Gaussian|Alpha)?Dropout(\dD)?|GaussianNoise|ActivityRegularization|Identity"
    r"|Random(Flip|Rotation|Zoom|Translation|Contrast|Brightness)"
)
_ARITHMETIC: dict[str, Any] = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")},
    **{"truedivide": "divide", "truediv": "divide", "average": "add"},
}
# An einsum that keeps the first axes of its input, and maps the others to the last of its output.
_DENSE_EQUATION = re.compile(r"([\w.]+?)(\w+),\2(\w+)->\1\3")


def translate_layer(call: Call) -> Node:
    """Raises NotUnderstood for a layer that has no counterpart."""
    if call.layer.built_in and _ONLY_IN_TRAINING.fullmatch(call.layer.kind):
        return call.input
    # A mask marks steps of a sequence, so none reaches a plain vector.
    heeds_masks = call.layer.family in ("softmax", *_ARITHMETIC) and not call.layer.is_function
    if call.context.masked and heeds_masks:
        require(all(len(x.shape or ()) == 1 for x in call.operands), "with a mask")
    return call.translated(_TRANSLATORS)


def _dense(call: Call) -> Node:
    mode, is_quantised, _ = call.layer.policy.partition("_from_")
    require(not is_quantised or mode == "int8", f"with {mode} weights")
    # It can only say how the activations are rounded.
    call.config.take("quantization_config")
    held = call.variables(kernel=True, bias=call.config["use_bias"], divisor=is_quantised)
    kernel, node = held["kernel"], call.input
    require(kernel.shape[1:] == (call.config["units"],), "whose saved variables do not fit it")
    require((kernel.dtype.kind == "f") != bool(is_quantised), f"with {kernel.dtype} weights")
    if is_quantised:
        kernel = kernel.astype(np.float64) / held["divisor"].astype(np.float64)
        node = node.then(operators.Quantise())
    node = node.then(operators.Dense(kernel.T, held.get("bias"), **_names(call)))
    return activated(call, node, call.config.take("activation"))


def _einsum_dense(call: Call) -> Node:
    equation = call.config["equation"]
    parts = _DENSE_EQUATION.fullmatch(equation)
    summed, made = parts.group(2, 3) if parts else ("", "")
    require(parts and len(set(summed + made)) == len(summed + made), f"with {equation}")
    call.config.expect("quantization_config", None)
    held = call.variables(kernel=True, bias=call.config["bias_axes"])
    kept, outputs = call.shape[: -len(summed)], held["kernel"].shape[len(summed) :]
    require(set(call.config["bias_axes"] or "") <= set(made), "with a bias for each position")
    bias = np.broadcast_to(held["bias"], outputs).ravel() if "bias" in held else None
    dense = operators.Dense(held["kernel"].reshape(-1, math.prod(outputs)).T, bias, **_names(call))
    node = call.input.then(Reshape((*kept, -1)), dense, Reshape((*kept, *outputs)))
    return activated(call, node, call.config.take("activation"))


def _names(call: Call) -> dict[str, Any]:
    dtype = call.layer.variables[0].dtype
    return {"name": f"{call.name}.weight", "bias_name": f"{call.name}.bias", "dtype": dtype}


def _convolution(call: Call) -> Node:
    config, is_separable = call.config, call.layer.kind.startswith("Separable")
    held = call.variables(kernel=True, pointwise=is_separable, bias=config["use_bias"])
    kernel, groups, bias = held["kernel"], config.take("groups", 1), held.get("bias")
    size = kernel.shape[:-2]
    require(kernel.dtype.kind == "f" and len(size) == _space_axes(call))
    if not call.layer.kind.startswith("Conv"):
        # From (*size, channels, copies) to one group for each channel.
        kernel, groups = kernel.reshape(*size, 1, -1), kernel.shape[-2]
    window = _window(call, size, config["strides"], config["dilation_rate"])
    own_bias, names = None if is_separable else bias, _names(call)
    steps = [Convolution(_outputs_first(kernel), own_bias, window=window, groups=groups, **names)]
    if is_separable:
        steps.append(Convolution(_outputs_first(held["pointwise"]), bias, **names))
    return activated(call, _in_layout(call, *steps), config.take("activation"))


def _outputs_first(kernel: Floats) -> Floats:
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _space_axes(call: Call) -> int:
    """The 2 of Conv2D."""
    return int(call.layer.kind[-2])


def _in_layout(call: Call, *steps: Operator) -> Node:
    turned = building.channels_last(_space_axes(call), *steps)
    return call.input.then(*turned if call.is_channels_last else steps)


def _window(call: Call, size: Shape, strides: Sequence[int], dilations: Sequence[int]) -> Window:
    window = replace(Window.plain(size), strides=tuple(strides), dilations=tuple(dilations))
    if call.config["padding"] == "causal":
        return replace(window, pads=(((size[0] - 1) * dilations[0], 0),))
    if call.config["padding"] == "valid":
        return window
    # With strides of 1, the padding is the same for every length.
    if set(strides) == {1}:
        return window.same(size)
    return window.same(call.shape[:-1] if call.is_channels_last else call.shape[1:])


def _batch_norm(call: Call) -> Node:
    config = call.config
    held = call.variables(gain=config["scale"], shift=config["center"], mean=True, variance=True)
    shaped = {name: call.along_axis(values) for name, values in held.items()}
    return call.input.then(Scale.batch_norm(epsilon=config["epsilon"], name=call.name, **shaped))


def _normalization(call: Call) -> Node:
    # Keras rounds those of the config to float32.
    stated = {key: np.asarray(call.config.take(key), "f4") for key in ("mean", "variance")}
    adapted = call.config.take("mean") is None
    held = call.variables(mean=adapted, variance=adapted, count=adapted) or stated
    mean, variance = (call.along_axis(held[key].astype(np.float64)) for key in stated)
    deviation = np.maximum(np.sqrt(variance), _LEAST_DEVIATION)
    if call.config.take("invert"):
        return call.input.then(Scale(deviation, mean, name=call.name))
    return call.input.then(Scale(1 / deviation, -mean / deviation, name=call.name))


def _rescaling(call: Call) -> Node:
    factor, shift = (np.asarray(call.config[key], np.float32) for key in ("scale", "offset"))
    # Where Keras is set to channels first, which no file records, the scale goes along that axis.
    layouts, fits_first = call.context.layouts, (call.input.shape or ())[-3:-2] == factor.shape[:1]
    may_be_first = "channels_first" in layouts or (fits_first and not layouts)
    is_plain = factor.size == 1 or factor.ndim >= 3
    require(is_plain or not may_be_first, "with a scale for each channel, which may come first")
    return call.input.then(Scale(factor, shift, name=call.name))


def _layer_norm(call: Call) -> Node:
    config, centred = call.config, call.layer.kind == "LayerNormalization"
    call.require_last_axis()
    config.expect("rms_scaling", False)
    held = call.variables(gain=config.take("scale", True), shift=centred and config["center"])
    width = len(next(iter(held.values()))) if held else call.shape[-1]
    gain, shift = held.get("gain", np.ones(width)), held.get("shift", np.zeros(width))
    return call.input.then(operators.Norm(gain, shift, config["epsilon"], centred, name=call.name))


def _pool(call: Call) -> Node:
    size = tuple(call.config["pool_size"])
    window = _window(call, size, call.config["strides"] or size, (1,) * len(size))
    pool = operators.MaxPool if "Max" in call.layer.kind else operators.AveragePool
    return _in_layout(call, pool(window, name=call.name))


def _global_pool(call: Call) -> Node:
    kind, keep, node = call.layer.kind, call.config.take("keepdims", False), call.input
    axes = np.arange(_space_axes(call)) + (not call.is_channels_last)
    pooled = node.shape and building.reduced(
        "max" if "Max" in kind else "mean", node, axes.tolist(), keep=keep, name=call.name
    )
    is_masked = call.context.masked and kind == "GlobalAveragePooling1D"
    if pooled and not (is_masked or call.context.open_sizes):
        return pooled
    what, shape = f"{kind} with a mask" if is_masked else kind, pooled.shape if pooled else None
    return node.then(Opaque(what, shape, "bounds", name=call.name))


def _flatten(call: Call) -> Node:
    node = call.input if call.is_channels_last else building.channels_to_back(call.input)
    return node.then(Reshape((-1,), name=call.name))


def _pad_or_crop(call: Call) -> Node:
    key, sign = ("cropping", -1) if "Cropping" in call.layer.kind else ("padding", 1)
    pads = [[0, 0], *(sign * np.reshape(call.config[key], (_space_axes(call), 2))).tolist()]
    if not call.is_channels_last:
        return building.padded(call.input, pads, name=call.name)
    node = building.padded(building.channels_to_front(call.input), pads, name=call.name)
    return building.channels_to_back(node)


def _arithmetic(call: Call) -> Node:
    family, count = call.layer.family, len(call.operands)
    operands: list[Any] = [x if isinstance(x, Node) else np.asarray(x, "f4") for x in call.operands]
    # A layer adds the missing axes after the batch's, and a function before it.
    ranks = {len(x.shape or ()) for x in call.operands if isinstance(x, Node)}
    require(not call.layer.is_function or (count == 2 and len(ranks) == 1 and family != "average"))
    result = reduce(partial(building.arithmetic, _ARITHMETIC[family], name=call.name), operands)
    return result.then(Scale(1 / count, name=call.name)) if family == "average" else result


def _sliced(call: Call) -> Node:
    node, index = call.operands[0], call.operands[-1]
    is_plain = isinstance(index, list) and all(type(x) in (int, slice, type(...)) for x in index)
    require(is_plain and index[0] in (slice(None), ...))
    return building.rearranged(node, lambda x: x[None][tuple(index)][0], call.name)


def _concatenate(call: Call) -> Node:
    axis = call.config["axis"]
    require(axis and all(isinstance(x, Node) for x in call.operands))
    return building.concatenate(call.operands, axis - (axis > 0), call.name)


def _time_distributed(call: Call) -> Node:
    [inner], _ = call.layer.layers, call.config["layer"]
    require(inner.kind in ("Dense", "Activation", "Dropout"), f"of {inner.kind}")
    return translate_layer(Call(inner, call.name, call.operands, call.context))


_TRANSLATORS: dict[str, Translator] = {
    **ACTIVATIONS,
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    "getitem": _sliced,
    "concatenate": _concatenate,
    "dense": _dense,
    "einsumdense": _einsum_dense,
    "conv": _convolution,
    "depthwiseconv": _convolution,
    "separableconv": _convolution,
    "batchnormalization": _batch_norm,
    "normalization": _normalization,
    "rescaling": _rescaling,
    "layernormalization": _layer_norm,
    "rmsnormalization": _layer_norm,
    "averagepooling": _pool,
    "maxpooling": _pool,
    "globalaveragepooling": _global_pool,
    "globalmaxpooling": _global_pool,
    "flatten": _flatten,
    "reshape": lambda call: call.input.then(
        Reshape(tuple(call.config["target_shape"]), name=call.name)
    ),
    "permute": lambda call: call.input.then(Transpose(tuple(k - 1 for k in call.config["dims"]))),
    "zeropadding": _pad_or_crop,
    "cropping": _pad_or_crop,
    "timedistributed": _time_distributed,
}
