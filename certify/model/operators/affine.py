"""The layers that are affine maps."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, Indices, as_floats, row_slices, widen
from certify.model.operators.operator import Operator, Shape, frozen, wide_array


@dataclass(frozen=True)
class Deferred:
    """Weights that are read only if they are needed. Most of a transformer's never are."""

    shape: Shape
    read: Callable[[], ArrayLike]

    def copy(self) -> Floats:
        return np.array(self.read())

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.read(),)


@dataclass(frozen=True, eq=False, init=False)
class _Weighted(Operator):
    stored: Floats | Deferred = field(repr=False)
    # float64, and zero if the model has none.
    bias: Floats = field(repr=False)
    bias_name: str | None
    # The weights' type as stored.
    dtype: str

    def __init__(
        self,
        weights: ArrayLike | Deferred,
        bias: ArrayLike | None = None,
        *,
        name: str = "",
        bias_name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        vars(self).update(name=name, bias_name=None if bias is None else bias_name or "bias")
        stored = (
            weights if isinstance(weights, Deferred) else frozen(weights, f"the weights of {self}")
        )
        vars(self).update(stored=stored)
        outputs = stored.shape[:1]
        offsets = np.zeros(outputs) if bias is None else as_floats(bias, f"the bias of {self}")
        if len(stored.shape) < 2 or offsets.shape != outputs:
            raise InputError(
                f"{self} has weights of shape {stored.shape} and a bias of {offsets.shape}"
            )
        self._freeze(bias=widen(offsets))
        vars(self).update(dtype=dtype or self.weights.dtype.name)

    @cached_property
    def weights(self) -> Floats:
        """Outputs first, in float32 or float64."""
        values = self.stored.read() if isinstance(self.stored, Deferred) else self.stored
        return frozen(values, f"the weights of {self}")

    @property
    def weight_shape(self) -> Shape:
        return tuple(self.stored.shape)


class Dense(_Weighted):
    """`weights @ x + bias` along the last axis. The weights are outputs by inputs."""

    kind = "dense"

    def apply(self, x: Floats) -> Floats:
        parts = [x @ widen(self.weights[rows]).T for rows in row_slices(*self.weights.shape)]
        return np.concatenate(parts, axis=-1) + self.bias

    def shape_after(self, shape: Shape | None) -> Shape | None:
        if shape is not None and shape[-1:] != self.weight_shape[1:]:
            raise ValueError(f"it takes {self.weight_shape[1]} numbers")
        return None if shape is None else (*shape[:-1], len(self.bias))


@dataclass(frozen=True)
class Window:
    """How a kernel slides over (channels, *space). Each field has an entry for each space axis."""

    size: Shape
    strides: Shape
    # Before and after.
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

    def rounded_up(self, space: Shape) -> Self:
        """Padded further, for a last window that starts inside the input and hangs over its end."""
        pads = []
        for length, stride, span, (before, after) in zip(
            space, self.strides, self._spans, self.pads, strict=True
        ):
            last = math.ceil((before + length + after - span) / stride) * stride
            last -= stride if last >= before + length else 0
            pads.append((before, max(last + span - before - length, after)))
        return replace(self, pads=tuple(pads))

    @property
    def _spans(self) -> Shape:
        return tuple((k - 1) * gap + 1 for k, gap in zip(self.size, self.dilations, strict=True))

    def patches(self, x: Floats, padding: float = 0) -> Floats:
        """From (batch, channels, *space) to (batch, channels, *positions, *size)."""
        padded = np.pad(x, ((0, 0), (0, 0), *self.pads), constant_values=padding)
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
        weights: ArrayLike | Deferred,
        bias: ArrayLike | None = None,
        *,
        window: Window | None = None,
        groups: int = 1,
        name: str = "",
        bias_name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(weights, bias, name=name, bias_name=bias_name, dtype=dtype)
        vars(self).update(window=window or Window.plain(self.weight_shape[2:]), groups=groups)

    def apply(self, x: Floats) -> Floats:
        space = x.ndim - 2
        axes = ([1, *range(-space, 0)], range(1, space + 2))
        patches = np.split(self.window.patches(x), self.groups, axis=1)
        kernels = np.split(widen(self.weights), self.groups)
        parts = [np.tensordot(p, k, axes) for p, k in zip(patches, kernels, strict=True)]
        return np.moveaxis(np.concatenate(parts, axis=-1) + self.bias, -1, 1)

    def shape_after(self, shape: Shape | None) -> Shape | None:
        if shape is None:
            return None
        outputs, channels, *size = self.weight_shape
        if shape[0] != channels * self.groups or outputs % self.groups:
            raise ValueError(f"it takes {channels * self.groups} channels")
        patches = self.window.patches(np.zeros((0, *shape))).shape
        if patches[len(shape) + 1 :] != tuple(size):
            raise ValueError("its window is not the size of its weights")
        return outputs, *patches[2 : len(shape) + 1]


@dataclass(frozen=True, eq=False)
class AveragePool(Operator):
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
class Scale(Operator):
    """`factor * x + shift`, entry by entry: a scaler, BatchNorm, a temperature or a prior.

    Both are float64 and broadcast against a sample, so BatchNorm on (C, H, W) has (C, 1, 1).
    """

    kind = "scale and shift"
    factor: Floats = field(repr=False)
    shift: Floats = field(repr=False)
    # For a BatchNorm, |mean * factor| + |beta|: the size of the shift before its terms cancel.
    shift_terms: Floats | None = field(repr=False)
    # For a division: what the factor is the rounded reciprocal of.
    divisor: Floats | None = field(repr=False)

    def __init__(
        self,
        factor: ArrayLike = 1.0,
        shift: ArrayLike = 0.0,
        *,
        name: str = "",
        shift_terms: Floats | None = None,
        divisor: Floats | None = None,
    ) -> None:
        vars(self).update(name=name, shift_terms=shift_terms, divisor=divisor)
        self._freeze(factor=wide_array(factor), shift=wide_array(shift))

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
        factor = wide_array(gain) / np.sqrt(wide_array(variance) + epsilon)
        beta, centre = wide_array(shift), wide_array(mean) * factor
        return cls(factor, beta - centre, name=name, shift_terms=np.abs(centre) + np.abs(beta))

    def apply(self, x: Floats) -> Floats:
        if max(self.factor.ndim, self.shift.ndim) >= x.ndim:
            raise ValueError("its constants have more axes than a sample")
        return self.factor * x + self.shift


@dataclass(frozen=True, eq=False)
class Reshape(Operator):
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
class Transpose(Operator):
    """`(2, 0, 1)` turns (H, W, C) into the (C, H, W) that convolution and pooling take."""

    kind = "transpose"
    axes: Shape

    def apply(self, x: Floats) -> Floats:
        return x.transpose(0, *(axis + 1 for axis in self.axes))


@dataclass(frozen=True, eq=False)
class Select(Operator):
    """Some entries of the flattened sample: a slice, a crop, a repeat or padding."""

    kind = "select"
    # In the shape of the output. -1 stands for a zero.
    positions: Indices = field(repr=False)

    def apply(self, x: Floats) -> Floats:
        flat = x.reshape(len(x), math.prod(x.shape[1:]))
        return np.pad(flat, ((0, 0), (0, 1)))[:, self.positions]

    def keeps_rows(self, shape: Shape | None) -> bool:
        """Whether it takes whole vectors along the last axis of an input of that shape."""
        if not shape or self.positions.shape[-1:] != shape[-1:]:
            return False
        starts = self.positions[..., :1]
        whole = (self.positions == starts + np.arange(shape[-1])).all()
        return bool(whole and (starts >= 0).all() and not (starts % shape[-1]).any())
