"""Builds a chain while a reader walks a model from its input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel.floats import as_floats
from certify.model.chain import Chain
from certify.model.graph import NotUnderstood as NotUnderstood
from certify.model.graph import require as require
from certify.model.operators import (
    AveragePool,
    Convolution,
    Dense,
    Opaque,
    Operator,
    Reshape,
    Scale,
    Shape,
    Transpose,
    Window,
)

Arithmetic = Literal["add", "subtract", "multiply", "divide"]


@dataclass(frozen=True)
class Flow:
    """A value in a model, and the layers that lead to it."""

    input_shape: Shape | None
    layers: tuple[Operator, ...]
    # Of one sample.
    shape: Shape | None

    @classmethod
    def start(cls, shape: Shape | None) -> Self:
        return cls(shape, (), shape)

    def then(self, *layers: Operator) -> Self:
        shape = self.shape
        for layer in layers:
            try:
                shape = layer.shape_after(shape)
            except (ValueError, IndexError) as error:
                raise NotUnderstood(f"on an input of shape {shape}") from error
        return replace(self, layers=self.layers + layers, shape=shape)

    def restart(self, merge: Opaque) -> Self:
        """Where several values meet, `merge` stands for all that came before."""
        return replace(self, layers=(merge,), shape=merge.shape)

    def chain(self, *, quantised: bool = False) -> Chain:
        return Chain(self.input_shape, self.layers, quantised=quantised)


def channels_last(space_axes: int, *layers: Operator) -> list[Operator]:
    """Layers that take (channels, *space), on values that are (*space, channels)."""
    to_front = Transpose((space_axes, *range(space_axes)))
    return [to_front, *layers, Transpose((*range(1, space_axes + 1), 0))]


def zero_padding(pads: Sequence[Sequence[int]], name: str) -> Operator:
    """Around (channels, *space). The mean of one entry is that entry."""
    require(np.min(pads) >= 0, "that crops")
    window = replace(Window.plain((1,) * len(pads)), pads=tuple((a, b) for a, b in pads))
    return AveragePool(window, counts_padding=True, name=name)


def mean_over(axes: Sequence[int], shape: Shape, *, keep: bool, name: str) -> list[Operator]:
    """The mean along some axes of a sample; with `keep`, they stay with a length of 1."""
    others = [axis for axis in range(len(shape)) if axis not in axes]
    order = (*others, *sorted(axes))
    space = tuple(shape[axis] for axis in sorted(axes))
    steps: list[Operator] = [] if order == tuple(range(len(shape))) else [Transpose(order)]
    if len(others) != 1:
        steps.append(Reshape((-1, *space)))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    result = kept if keep else tuple(shape[axis] for axis in others)
    return [*steps, AveragePool(Window.plain(space), name=name), Reshape(result)]


def with_constant(
    operation: Arithmetic, constant: ArrayLike, rank: int | None, *, first: bool, name: str
) -> Scale:
    """`x + constant` and the like, or `constant + x` if it comes `first`.

    The constant broadcasts against a batch, and `rank` counts the axes of one sample.
    """
    values = as_floats(constant, name).astype(np.float64)
    while values.ndim and len(values) == 1:
        values = values[0]
    require(values.ndim <= (1 if rank is None else rank), "with a constant for each sample")
    require(np.isfinite(values).all(), "with a constant that is not finite")
    match operation:
        case "add":
            return Scale(shift=values, name=name)
        case "subtract":
            return Scale(-1.0, values, name=name) if first else Scale(shift=-values, name=name)
        case "multiply":
            return Scale(values, name=name)
    require(not first and values.all())
    return Scale(1 / values, name=name)


def runnable_span(chain: Chain) -> range:
    """The longest stretch around the last linear layer that has no Opaque; empty without one."""
    linear = [k for k, layer in enumerate(chain.layers) if isinstance(layer, Dense | Convolution)]
    if not linear:
        return range(0)
    opaque = [k for k, layer in enumerate(chain.layers) if isinstance(layer, Opaque)]
    start = max((k + 1 for k in opaque if k < linear[-1]), default=0)
    return range(start, min((k for k in opaque if k > linear[-1]), default=len(chain.layers)))
