"""What each of Keras's own layers computes at inference."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify.kernel.floats import Floats
from certify.model import operators as layers
from certify.model.operators import Opaque, Operator, Shape, Window
from certify.sources.chains.flow import channels_last, mean_over, require, zero_padding
from certify.sources.formats.keras_activations import activation, activation_layer
from certify.sources.formats.keras_file import Config, Saved

# A sample's shape, of which some sizes or even the number of axes may be unknown.
Sizes = tuple[int | None, ...] | None
_LEAST_DEVIATION = 1e-7
_ONLY_IN_TRAINING = re.compile(
    r"(Spatial|Gaussian|Alpha)?Dropout(\dD)?|GaussianNoise|ActivityRegularization|Identity"
    r"|Random(Flip|Rotation|Zoom|Translation|Contrast|Brightness)"
)


@dataclass(frozen=True)
class Call:
    """A layer at one of the places where a model uses it."""

    layer: Saved
    # With the names of the nested models around it.
    name: str
    sizes: Sizes

    @property
    def config(self) -> Config:
        return self.layer.config

    @property
    def shape(self) -> Shape | None:
        return known(self.sizes)

    @property
    def space_axes(self) -> int:
        """The 2 of Conv2D."""
        return int(self.layer.kind[-2])

    @property
    def is_channels_last(self) -> bool:
        return self.config.get("data_format") != "channels_first"

    def variables(self, **present: object) -> dict[str, Floats]:
        """Takes the names in Keras's order, each with whether the layer has that variable."""
        names = [name for name, wanted in present.items() if wanted]
        require(len(self.layer.variables) == len(names), "whose saved variables do not fit it")
        floats = (one.dtype.startswith(("float", "bfloat")) for one in self.layer.variables)
        return {
            name: tensor.floats() if is_float else tensor.read()
            for name, tensor, is_float in zip(names, self.layer.variables, floats, strict=True)
        }

    def is_last(self, axis: int | Sequence[int]) -> bool:
        """Keras counts the batch as axis 0."""
        axes = np.ravel(axis).tolist()
        return axes == [-1] or (self.sizes is not None and axes == [len(self.sizes)])

    def along(self, axis: int | Sequence[int], values: Floats) -> Floats:
        """Values for each index along `axis`, shaped to broadcast against a sample."""
        if values.size == 1 or self.is_last(axis):
            return values.reshape(-1)
        require(self.sizes is not None, "on an input of unknown shape")
        rank = len(self.sizes or ()) + 1
        axes = sorted(one % rank for one in np.ravel(axis).tolist())
        require(0 not in axes and len(axes) == values.ndim)
        return np.expand_dims(values, [k - 1 for k in range(1, rank) if k not in axes])

    def in_layout(self, *steps: Operator) -> list[Operator]:
        return channels_last(self.space_axes, *steps) if self.is_channels_last else list(steps)

    def window(self, size: Shape, strides: Sequence[int], dilations: Sequence[int]) -> Window:
        window = replace(Window.plain(size), strides=tuple(strides), dilations=tuple(dilations))
        if self.config["padding"] == "causal":
            return replace(window, pads=(((size[0] - 1) * dilations[0], 0),))
        if self.config["padding"] == "valid":
            return window
        # With strides of 1, the padding is the same for every length.
        space = size if set(strides) == {1} else None
        if self.shape is not None:
            space = self.shape[:-1] if self.is_channels_last else self.shape[1:]
        require(space is not None, "on an input of unknown size")
        return window.same(space or ())


def known(sizes: Sizes) -> Shape | None:
    return None if sizes is None or None in sizes else tuple(size or 0 for size in sizes)


def translate(call: Call) -> list[Operator]:
    """Raises NotUnderstood for a layer that has no counterpart."""
    kind = call.layer.kind
    require(call.layer.built_in)
    if _ONLY_IN_TRAINING.fullmatch(kind):
        return []
    return _TRANSLATORS.get(re.sub(r"[123]D$", "", kind), _activation_layer)(call)


def policy(layer: Saved) -> str:
    """Such as "float32", "mixed_float16" or "int8_from_float32"."""
    stored = layer.config.get("dtype")
    if not isinstance(stored, dict):
        return str(stored)
    settings = stored.get("config", {})
    return f"{settings['mode']}_from_" if "mode" in settings else str(settings.get("name"))


def _dense(call: Call) -> list[Operator]:
    mode, is_quantised, _ = policy(call.layer).partition("_from_")
    require(not is_quantised or mode == "int8", f"with {mode} weights")
    held = call.variables(kernel=True, bias=call.config["use_bias"], divisor=is_quantised)
    kernel = held["kernel"]
    require(kernel.shape[1:] == (call.config["units"],), "whose saved variables do not fit it")
    require((kernel.dtype.kind == "f") != bool(is_quantised), f"with {kernel.dtype} weights")
    if is_quantised:
        kernel = kernel.astype(np.float64) / held["divisor"].astype(np.float64)
    dense = layers.Dense(kernel.T, held.get("bias"), **_names(call))
    rounding = [layers.Quantise()] if is_quantised else []
    return [*rounding, dense, *_own_activation(call)]


def _names(call: Call) -> dict[str, Any]:
    dtype = call.layer.variables[0].dtype
    return {"name": f"{call.name}.weight", "bias_name": f"{call.name}.bias", "dtype": dtype}


def _convolution(call: Call) -> list[Operator]:
    config, is_separable = call.config, call.layer.kind.startswith("Separable")
    held = call.variables(kernel=True, pointwise=is_separable, bias=config["use_bias"])
    kernel, groups = held["kernel"], config.get("groups", 1)
    size = kernel.shape[:-2]
    require(kernel.dtype.kind == "f" and len(size) == call.space_axes)
    if not call.layer.kind.startswith("Conv"):
        # From (*size, channels, copies) to one group for each channel.
        kernel, groups = kernel.reshape(*size, 1, -1), kernel.shape[-2]
    window = call.window(size, config["strides"], config["dilation_rate"])
    bias = held.get("bias")
    steps = [
        layers.Convolution(
            _outputs_first(kernel),
            None if is_separable else bias,
            window=window,
            groups=groups,
            **_names(call),
        )
    ]
    if is_separable:
        steps.append(layers.Convolution(_outputs_first(held["pointwise"]), bias, **_names(call)))
    return [*call.in_layout(*steps), *_own_activation(call)]


def _outputs_first(kernel: Floats) -> Floats:
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _own_activation(call: Call) -> list[Operator]:
    return activation(call.config.get("activation"), call.name)


def _activation_layer(call: Call) -> list[Operator]:
    require(call.is_last(call.config.get("axis", -1)), "along another axis than the last")
    return activation_layer(call.layer.kind, call.config, call.name)


def _batch_norm(call: Call) -> list[Operator]:
    config = call.config
    held = call.variables(gain=config["scale"], shift=config["center"], mean=True, variance=True)
    shaped = {name: call.along(config["axis"], values) for name, values in held.items()}
    return [layers.Scale.batch_norm(epsilon=config["epsilon"], name=call.name, **shaped)]


def _normalization(call: Call) -> list[Operator]:
    config = call.config
    adapted = config.get("mean") is None
    held = call.variables(mean=adapted, variance=adapted, count=adapted) or config
    # Keras rounds those of the config to float32.
    stored = [np.asarray(held[name], None if adapted else "f4") for name in ("mean", "variance")]
    mean, variance = (call.along(config["axis"], x.astype(np.float64)) for x in stored)
    deviation = np.maximum(np.sqrt(variance), _LEAST_DEVIATION)
    if config.get("invert"):
        return [layers.Scale(deviation, mean, name=call.name)]
    return [layers.Scale(1 / deviation, -mean / deviation, name=call.name)]


def _rescaling(call: Call) -> list[Operator]:
    factor, shift = (np.asarray(call.config[key], np.float32) for key in ("scale", "offset"))
    return [layers.Scale(factor, shift, name=call.name)]


def _layer_norm(call: Call) -> list[Operator]:
    config, centred = call.config, call.layer.kind == "LayerNormalization"
    require(call.is_last(config["axis"]) and not config.get("rms_scaling"))
    held = call.variables(gain=config.get("scale", True), shift=centred and config["center"])
    width = len(next(iter(held.values()))) if held else (call.sizes or [None])[-1]
    require(width, "on an input of unknown size")
    gain, shift = held.get("gain", np.ones(width or 0)), held.get("shift", np.zeros(width or 0))
    return [layers.Norm(gain, shift, config["epsilon"], centred, name=call.name)]


def _pool(call: Call) -> list[Operator]:
    size = tuple(call.config["pool_size"])
    window = call.window(size, call.config["strides"] or size, (1,) * len(size))
    steps = call.in_layout(layers.AveragePool(window, name=call.name))
    if call.layer.kind.startswith("Average"):
        return steps
    shape = call.shape
    for step in steps:
        shape = step.shape_after(shape)
    return [Opaque(call.layer.kind, shape, "bounds", name=call.name)]


def _global_pool(call: Call) -> list[Operator]:
    count, keep = call.space_axes, call.config.get("keepdims", False)
    if call.shape is not None and "Average" in call.layer.kind:
        axes = range(count) if call.is_channels_last else range(1, count + 1)
        return mean_over(axes, call.shape, keep=keep, name=call.name)
    channels = call.sizes[-1 if call.is_channels_last else 0] if call.sizes else None
    space = (1,) * count if keep else ()
    shape = known((*space, channels) if call.is_channels_last else (channels, *space))
    return [Opaque(call.layer.kind, shape, "bounds", name=call.name)]


def _flatten(call: Call) -> list[Operator]:
    flatten = layers.Reshape((-1,), name=call.name)
    if call.is_channels_last:
        return [flatten]
    require(call.sizes, "on an input of unknown shape")
    return [layers.Transpose((*range(1, len(call.sizes or ())), 0)), flatten]


def _zero_padding(call: Call) -> list[Operator]:
    pads = np.reshape(call.config["padding"], (call.space_axes, 2)).tolist()
    return call.in_layout(zero_padding(pads, call.name))


def _time_distributed(call: Call) -> list[Operator]:
    [inner] = call.layer.layers
    require(inner.kind in ("Dense", "Activation", "Dropout"), f"of {inner.kind}")
    return translate(replace(call, layer=inner))


_TRANSLATORS: dict[str, Callable[[Call], list[Operator]]] = {
    "Dense": _dense,
    "Conv": _convolution,
    "DepthwiseConv": _convolution,
    "SeparableConv": _convolution,
    "BatchNormalization": _batch_norm,
    "Normalization": _normalization,
    "Rescaling": _rescaling,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _layer_norm,
    "AveragePooling": _pool,
    "MaxPooling": _pool,
    "GlobalAveragePooling": _global_pool,
    "GlobalMaxPooling": _global_pool,
    "Flatten": _flatten,
    "Reshape": lambda call: [layers.Reshape(tuple(call.config["target_shape"]), name=call.name)],
    "Permute": lambda call: [layers.Transpose(tuple(axis - 1 for axis in call.config["dims"]))],
    "ZeroPadding": _zero_padding,
    "TimeDistributed": _time_distributed,
}
