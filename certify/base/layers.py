"""The layers that a chain is made of.

A layer maps one sample to one sample, so no shape or axis here counts the batch. `apply` takes
a float64 batch, with the samples along axis 0. Arrays are copied, and never change.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from certify.base.activations import ACTIVATIONS
from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, as_floats, row_slices, widen

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Layer:
    kind: ClassVar[str]
    # What the model calls it. For Dense and Convolution, the name that --weight takes.
    name: str = field(default="", kw_only=True)

    def apply(self, x: Floats) -> Floats:
        raise NotImplementedError

    def shape_after(self, shape: Shape | None) -> Shape | None:
        """None stands for a shape that is unknown. ValueError if `shape` does not fit."""
        return None if shape is None else self.apply(np.zeros((0, *shape))).shape[1:]

    @property
    def operation(self) -> str:
        return self.kind

    def __str__(self) -> str:
        return f"{self.operation} ({self.name})" if self.name else self.operation

    def _freeze(self, **arrays: ArrayLike) -> None:
        for key, values in arrays.items():
            array = np.array(as_floats(values, f"the {key} of {self}"), order="C")
            array.flags.writeable = False
            object.__setattr__(self, key, array)


@dataclass(frozen=True, eq=False, init=False)
class _Weighted(Layer):
    # Outputs first. float32 or float64; the bias is float64, and zero if the model has none.
    weights: Floats = field(repr=False)
    bias: Floats = field(repr=False)
    bias_name: str | None
    # The weights' type as stored.
    dtype: str

    def __init__(
        self,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        name: str = "",
        bias_name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        vars(self).update(name=name, bias_name=None if bias is None else bias_name or "bias")
        self._freeze(weights=weights)
        outputs = self.weights.shape[:1]
        offsets = np.zeros(outputs) if bias is None else as_floats(bias, f"the bias of {self}")
        if self.weights.ndim < 2 or offsets.shape != outputs:
            raise InputError(
                f"{self} has weights of shape {self.weights.shape} and a bias of {offsets.shape}"
            )
        self._freeze(bias=widen(offsets))
        vars(self).update(dtype=dtype or self.weights.dtype.name)


class Dense(_Weighted):
    """`weights @ x + bias` along the last axis. The weights are outputs by inputs."""

    kind = "dense"

    def apply(self, x: Floats) -> Floats:
        parts = [x @ widen(self.weights[rows]).T for rows in row_slices(*self.weights.shape)]
        return np.concatenate(parts, axis=-1) + self.bias

    def shape_after(self, shape: Shape | None) -> Shape | None:
        if shape is not None and shape[-1:] != self.weights.shape[1:]:
            raise ValueError(f"it takes {self.weights.shape[1]} numbers")
        return None if shape is None else (*shape[:-1], len(self.weights))


@dataclass(frozen=True)
class Window:
    """How a kernel slides over (channels, *space). Each field has an entry for each space axis."""

    size: Shape
    strides: Shape
    # Zeros before and after.
    pads: tuple[tuple[int, int], ...]
    dilations: Shape

    @classmethod
    def plain(cls, size: Shape) -> Self:
        ones = (1,) * len(size)
        return cls(tuple(size), ones, ((0, 0),) * len(size), ones)

    def same(self, space: Shape, *, extra_first: bool = False) -> Self:
        """Padded so that an axis has ceil(length / stride) outputs; an odd zero comes last."""
        pads = []
        for length, stride, span in zip(space, self.strides, self._spans, strict=True):
            total = max((math.ceil(length / stride) - 1) * stride + span - length, 0)
            less, more = total // 2, total - total // 2
            pads.append((more, less) if extra_first else (less, more))
        return type(self)(self.size, self.strides, tuple(pads), self.dilations)

    @property
    def _spans(self) -> Shape:
        return tuple((k - 1) * gap + 1 for k, gap in zip(self.size, self.dilations, strict=True))

    def patches(self, x: Floats) -> Floats:
        """From (batch, channels, *space) to (batch, channels, *positions, *size)."""
        padded = np.pad(x, ((0, 0), (0, 0), *self.pads))
        view = sliding_window_view(padded, self._spans, tuple(range(2, x.ndim)))
        steps = (1, 1, *self.strides, *self.dilations)
        return view[tuple(slice(None, None, step) for step in steps)]


class Convolution(_Weighted):
    """Cross-correlation of (channels, *space), with weights (outputs, channels / groups, *size)."""

    kind = "convolution"
    window: Window
    groups: int

    def __init__(
        self,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        window: Window | None = None,
        groups: int = 1,
        name: str = "",
        bias_name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(weights, bias, name=name, bias_name=bias_name, dtype=dtype)
        vars(self).update(window=window or Window.plain(self.weights.shape[2:]), groups=groups)

    def apply(self, x: Floats) -> Floats:
        space = x.ndim - 2
        axes = ([1, *range(-space, 0)], range(1, space + 2))
        patches = np.split(self.window.patches(x), self.groups, axis=1)
        kernels = np.split(widen(self.weights), self.groups)
        parts = [np.tensordot(p, k, axes) for p, k in zip(patches, kernels, strict=True)]
        return np.moveaxis(np.concatenate(parts, axis=-1) + self.bias, -1, 1)


@dataclass(frozen=True, eq=False)
class AveragePool(Layer):
    """The mean of each window of (channels, *space). `Window.plain(space)` pools globally."""

    kind = "average pool"
    window: Window
    # Whether the padding's zeros count towards the mean.
    counts_padding: bool = False

    def apply(self, x: Floats) -> Floats:
        axes = tuple(range(2 - x.ndim, 0))
        sums = self.window.patches(x).sum(axes)
        if self.counts_padding:
            return sums / math.prod(self.window.size)
        return sums / self.window.patches(np.ones((1, 1, *x.shape[2:]))).sum(axes)


@dataclass(frozen=True, eq=False, init=False)
class Scale(Layer):
    """`factor * x + shift`, entry by entry: a scaler, BatchNorm, a temperature or a prior.

    Both are float64 and broadcast against a sample, so BatchNorm on (C, H, W) has (C, 1, 1).
    """

    kind = "scale and shift"
    factor: Floats = field(repr=False)
    shift: Floats = field(repr=False)

    def __init__(self, factor: ArrayLike = 1.0, shift: ArrayLike = 0.0, *, name: str = "") -> None:
        vars(self).update(name=name)
        self._freeze(factor=_wide(factor), shift=_wide(shift))

    @classmethod
    def batch_norm(
        cls,
        mean: ArrayLike,
        variance: ArrayLike,
        epsilon: float,
        gain: ArrayLike = 1.0,
        shift: ArrayLike = 0.0,
        *,
        name: str = "BatchNorm",
    ) -> Self:
        factor = _wide(gain) / np.sqrt(_wide(variance) + epsilon)
        return cls(factor, _wide(shift) - _wide(mean) * factor, name=name)

    def apply(self, x: Floats) -> Floats:
        if max(self.factor.ndim, self.shift.ndim) >= x.ndim:
            raise ValueError("its constants have more axes than a sample")
        return self.factor * x + self.shift


@dataclass(frozen=True, eq=False)
class Reshape(Layer):
    """The same numbers in the same (C) order. One size may be -1, so `(-1,)` flattens."""

    kind = "reshape"
    shape: Shape

    def apply(self, x: Floats) -> Floats:
        return x.reshape(len(x), *self.shape)

    def shape_after(self, shape: Shape | None) -> Shape | None:
        if shape is None:
            return None if -1 in self.shape else self.shape
        return np.broadcast_to(0, math.prod(shape)).reshape(self.shape).shape


@dataclass(frozen=True, eq=False)
class Transpose(Layer):
    """`(2, 0, 1)` turns (H, W, C) into the (C, H, W) that convolution and pooling take."""

    kind = "transpose"
    axes: Shape

    def apply(self, x: Floats) -> Floats:
        return x.transpose(0, *(axis + 1 for axis in self.axes))


class Relu(Layer):
    kind = "ReLU"

    def apply(self, x: Floats) -> Floats:
        return np.maximum(x, 0)


@dataclass(frozen=True, eq=False)
class LeakyRelu(Layer):
    """x where it is positive, and `slope * x` elsewhere."""

    kind = "leaky ReLU"
    slope: float

    def apply(self, x: Floats) -> Floats:
        return np.where(x > 0, x, self.slope * x)


@dataclass(frozen=True, eq=False)
class Clip(Layer):
    """Either end may be infinite, or both."""

    kind = "clip"
    lower: float = -math.inf
    upper: float = math.inf

    def apply(self, x: Floats) -> Floats:
        return np.clip(x, self.lower, self.upper)

    @property
    def operation(self) -> str:
        ends = math.isfinite(self.lower) or math.isfinite(self.upper)
        return f"{self.kind} to [{self.lower:.6g}, {self.upper:.6g}]" if ends else self.kind


@dataclass(frozen=True, eq=False)
class Quantise(Clip):
    """Where a model rounds its activations. The chain keeps the clipping and not the rounding.

    The clipping matters, since exporters drop a ReLU that it implies. `Quantise()` is dynamic
    quantisation, which clips nothing and has 8 bits for the range of each sample.
    """

    kind = "quantise"
    step: float | None = None


@dataclass(frozen=True, eq=False)
class Activation(Layer):
    """One of `ACTIVATIONS`. Those that mix entries, such as softmax, act along the last axis."""

    kind = "activation"
    function: str

    def apply(self, x: Floats) -> Floats:
        return ACTIVATIONS[self.function].apply(x)

    @property
    def operation(self) -> str:
        return self.function


@dataclass(frozen=True, eq=False)
class Norm(Layer):
    """LayerNorm if `centred`, or else RMSNorm, along the last axis. Gain and shift are vectors."""

    kind = "norm"
    gain: Floats = field(repr=False)
    shift: Floats = field(repr=False)
    epsilon: float
    centred: bool

    def __post_init__(self) -> None:
        self._freeze(gain=self.gain, shift=self.shift)

    def apply(self, x: Floats) -> Floats:
        u = x - x.mean(-1, keepdims=True) if self.centred else x
        return self.gain * u / np.sqrt((u**2).mean(-1, keepdims=True) + self.epsilon) + self.shift

    @property
    def operation(self) -> str:
        return "LayerNorm" if self.centred else "RMSNorm"


@dataclass(frozen=True, eq=False)
class Pick(Layer):
    """The index of the greatest entry along the last axis, or of the least."""

    kind = "pick"
    least: bool = False

    def apply(self, x: Floats) -> Floats:
        return (x.argmin(-1) if self.least else x.argmax(-1)).astype(np.float64)

    @property
    def operation(self) -> str:
        return "argmin" if self.least else "argmax"


@dataclass(frozen=True, eq=False)
class Threshold(Layer):
    """1 where an entry is above `level`, and 0 elsewhere. One level, or one for each class."""

    kind = "threshold"
    level: Floats

    def __post_init__(self) -> None:
        self._freeze(level=_wide(self.level))

    def apply(self, x: Floats) -> Floats:
        return (x > self.level).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Opaque(Layer):
    """Anything else, under the name of its operator. It cannot be run, or proved through."""

    kind = "opaque"
    operator: str
    # Of its output, where that is known.
    shape: Shape | None = None
    # "bounds": bounds common to all its inputs hold for its outputs, as with max pooling.
    # "rows": it only selects whole vectors along the last axis, as `x[:, -1]` does.
    keeps: Literal["bounds", "rows"] | None = None
    # Bounds on every output, whatever the input.
    lower: float = -math.inf
    upper: float = math.inf

    def apply(self, x: Floats) -> Floats:
        raise InputError(f"{self} is not a layer that certify can run")

    def shape_after(self, shape: Shape | None) -> Shape | None:
        return self.shape

    @property
    def operation(self) -> str:
        return self.operator


def _wide(values: ArrayLike) -> Floats:
    array = as_floats(values, "a layer's constants")
    return widen(np.atleast_1d(array)).reshape(array.shape)
