"""Activations, norms and decisions."""

import math
from dataclasses import dataclass, field

import numpy as np

from certify.kernel.floats import Floats
from certify.model.activations import ACTIVATIONS
from certify.model.operators.affine import Window
from certify.model.operators.operator import Operator, wide_array


class Relu(Operator):
    kind = "ReLU"

    def apply(self, x: Floats) -> Floats:
        return np.maximum(x, 0)


@dataclass(frozen=True, eq=False)
class LeakyRelu(Operator):
    """x where it is positive, and `slope * x` elsewhere."""

    kind = "leaky ReLU"
    slope: float

    def apply(self, x: Floats) -> Floats:
        return np.where(x > 0, x, self.slope * x)


@dataclass(frozen=True, eq=False)
class Clip(Operator):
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
    """Where a model rounds its activations. The graph keeps the clipping and not the rounding.

    The clipping matters, since exporters drop a ReLU that it implies. `Quantise()` is dynamic
    quantisation, which clips nothing and has 8 bits for the range of each sample.
    """

    kind = "quantise"
    step: float | None = None


@dataclass(frozen=True, eq=False)
class MaxPool(Operator):
    """The greatest entry in each window of (channels, *space). Padding never counts."""

    kind = "max pool"
    window: Window

    def apply(self, x: Floats) -> Floats:
        return self.window.patches(x, -math.inf).max(tuple(range(2 - x.ndim, 0)))


@dataclass(frozen=True, eq=False)
class Activation(Operator):
    """One of `ACTIVATIONS`. Those that mix entries, such as softmax, act along the last axis."""

    kind = "activation"
    function: str
    # The least that l1_normalise and l2_normalise divide by. At most 1, so probabilities stay.
    floor: float = 0.0

    def apply(self, x: Floats) -> Floats:
        if self.floor:
            order = 1 if self.function == "l1_normalise" else 2
            return x / np.linalg.norm(x, order, axis=-1, keepdims=True).clip(self.floor)
        return ACTIVATIONS[self.function].apply(x)

    @property
    def operation(self) -> str:
        return self.function


@dataclass(frozen=True, eq=False)
class Norm(Operator):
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
class Pick(Operator):
    """The index of the greatest entry along the last axis, or of the least."""

    kind = "pick"
    least: bool = False

    def apply(self, x: Floats) -> Floats:
        return (x.argmin(-1) if self.least else x.argmax(-1)).astype(np.float64)

    @property
    def operation(self) -> str:
        return "argmin" if self.least else "argmax"


@dataclass(frozen=True, eq=False)
class Threshold(Operator):
    """1 where an entry is above `level`, and 0 elsewhere. One level, or one for each class."""

    kind = "threshold"
    level: Floats

    def __post_init__(self) -> None:
        self._freeze(level=wide_array(self.level))

    def apply(self, x: Floats) -> Floats:
        return (x > self.level).astype(np.float64)
