"""Turns a model's chain of layers into the plain layers that the kernel knows.

Every weight of the result is a weight of the model, or comes from an entrywise operation on a few
of them, so the hash is the same on every machine. No two layers are multiplied out.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, row_slices, widen
from certify.kernel.layers import Layer, Network, times
from certify.kernel.model import Model
from certify.model import operators as chain_layers
from certify.model.graph import HeadedGraph
from certify.model.operators import AveragePool, Clip, Convolution, Dense, Quantise, Shape

# Far beyond what the search can finish. Convolutions count as the full matrices that they become.
MOST_INPUTS, MOST_UNITS, MOST_WEIGHTS = 2**12, 2**14, 2**24


class NotANetwork(InputError):
    """Why a model cannot be proved through, as a clause."""


def lowered(head: Model, chain: HeadedGraph | None) -> Model:
    """The head with the layers before it. Where the logits are clipped, the head is one of them."""
    if chain is None:
        raise NotANetwork("the source holds a head without the layers before it")
    steps = [*chain.before_head, *filter(None, [chain.clipping])]
    shape, n = _plain_input_shape(chain, steps, head), head.shape[0]
    builder = _Builder(shape, weights=head.weights.size)
    for step in chain.before_head:
        builder.follow(step)
    if builder.places.size != head.shape[1]:
        raise NotANetwork(f"its head is applied at several positions of {builder.places.shape}")
    builder.flatten()
    if chain.clipping is None:
        return Model(
            head.weights, head.bias, None, head.scale, head.soft_cap, network=builder.network()
        )
    # Classes with the same row share a unit, so that they are still seen to be duplicates.
    table = np.column_stack([widen(head.weights), head.bias]) + 0.0
    rows, units = np.unique(table, axis=0, return_inverse=True)
    builder.spend(n * n)
    for step in (Dense(rows[:, :-1], rows[:, -1]), chain_layers.Scale(head.scale), chain.clipping):
        builder.follow(step)
    return Model(
        np.eye(len(rows))[units.ravel()], np.zeros(n), None, 1.0, None, network=builder.network()
    )


def run_layers(network: Network, x: Floats) -> Floats:
    """The features at a batch of inputs, in floats."""
    for layer in network.layers:
        z = times(x, layer.weights.T) + layer.bias
        x = np.maximum(z, layer.leak * z)
    return x


def can_lower(step: chain_layers.Operator) -> bool:
    return isinstance(step, _PLAIN) and not isinstance(step, Quantise)


def _plain_input_shape(
    chain: HeadedGraph, steps: list[chain_layers.Operator], head: Model
) -> Shape:
    """Refuses an operator before anything else, since its name says the most."""
    if others := [str(x) for x in steps if not can_lower(x)]:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        raise NotANetwork(
            f"it has {', '.join(others[:3])}{more}; only dense layers, convolutions, BatchNorm, "
            "scalers, average pooling, reshaping, ReLU, leaky ReLU and clip can be proved through"
        )
    if len(chain.inputs) > 1:
        raise NotANetwork("it has several inputs")
    if chain.input_shape is not None:
        return chain.input_shape
    sized = next((x for x in steps if not isinstance(x, _ENTRYWISE)), None)
    if not isinstance(sized, Dense | None):
        raise NotANetwork("the size of its input is not fixed; export it with a fixed size")
    return (head.shape[1],) if sized is None else sized.weights.shape[1:]


_ENTRYWISE = (chain_layers.Scale, chain_layers.Relu, chain_layers.LeakyRelu, Clip)
_MOVING = (chain_layers.Reshape, chain_layers.Transpose)
_PLAIN = (Dense, Convolution, AveragePool, *_ENTRYWISE, *_MOVING)


class _Builder:
    def __init__(self, shape: Shape, weights: int) -> None:
        self.inputs, self.weights, self.units = math.prod(shape), weights, 0
        _require_size(self.inputs, MOST_INPUTS, "inputs")
        self.layers: list[Layer] = []
        # For each entry of the model's current tensor, its place among the last layer's outputs.
        self.places = np.arange(self.inputs).reshape(shape)

    def network(self) -> Network:
        self.spend(0)
        if not all(np.isfinite(x.weights).all() and np.isfinite(x.bias).all() for x in self.layers):
            raise NotANetwork("one of its layers holds a NaN or an infinity")
        return Network(self.inputs, tuple(self.layers))

    def spend(self, weights: int) -> None:
        self.weights += weights
        _require_size(self.weights, MOST_WEIGHTS, "weights, with convolutions written out")

    def follow(self, step: chain_layers.Operator) -> None:
        match step:
            case Dense() if self.places.ndim == 1:
                self.spend(step.weights.size)
                self._append(widen(step.weights), step.bias, (len(step.bias),))
            case Dense():
                self._linear(step, Dense(step.weights).apply)
            case Convolution():
                plain = Convolution(step.weights, window=step.window, groups=step.groups)
                self._linear(step, plain.apply)
            case AveragePool():
                self._linear(step, step.apply)
            case chain_layers.Scale():
                self._scale(step.factor, step.shift)
            case chain_layers.Relu():
                self._bend(0.0)
            case chain_layers.LeakyRelu():
                self._leaky(float(step.slope))
            case Clip():
                self._clip(step.lower, step.upper)
            case _:
                self.places = step.apply(self.places[None].astype(float))[0].astype(int)

    def flatten(self) -> None:
        """Puts the last layer's outputs in the order of the model's tensor."""
        self.places = self.places.ravel()
        if (np.diff(self.places) < 0).any():
            self._linear(chain_layers.Scale(), lambda x: x)

    def _linear(
        self, step: chain_layers.Operator, without_bias: Callable[[Floats], Floats]
    ) -> None:
        shape, count = self.places.shape, self.places.size
        after = step.shape_after(shape) or ()
        self.spend(count * math.prod(after))
        # At a unit vector every sum has one term, so nothing is rounded.
        columns = [
            without_bias(np.eye(part.stop - part.start, count, part.start).reshape(-1, *shape))
            for part in row_slices(count, count + math.prod(after), cells=2**17)
        ]
        bias = step.apply(np.zeros((1, *shape))).ravel()
        self._append(np.concatenate(columns).reshape(count, -1).T, bias, after)

    def _append(self, matrix: Floats, bias: Floats, shape: Shape) -> None:
        weights = np.ascontiguousarray(matrix[:, np.argsort(self.places.ravel())])
        self.layers.append(Layer(weights, bias))
        self.places = np.arange(len(bias)).reshape(shape)

    def _diagonal(self, factor: Floats | float, shift: Floats | float) -> Layer:
        weights, bias = np.empty((2, self.places.size))
        weights[self.places], bias[self.places] = factor, shift
        return Layer(weights, bias)

    def _scale(self, factor: Floats | float, shift: Floats | float) -> None:
        if np.any(factor != 1) or np.any(shift != 0):
            self.layers.append(self._diagonal(factor, shift))

    def _bend(self, leak: float) -> None:
        self.units += self.places.size
        _require_size(self.units, MOST_UNITS, "ReLU units")
        last = self.layers.pop() if self.layers and not self.layers[-1].bends else None
        self.layers.append(replace(last or self._diagonal(1, 0), leak=leak))

    def _leaky(self, slope: float) -> None:
        if slope == 1:
            return
        if 0 <= slope < 1:
            self._bend(slope)
            return
        # It is `relu(x) - slope * relu(-x)`.
        shape, count = self.places.shape, self.places.size
        self.spend(4 * count * count)
        one = np.eye(count)
        self._append(np.vstack([one, -one]), np.zeros(2 * count), (2 * count,))
        self._bend(0.0)
        self._append(np.hstack([one, -slope * one]), np.zeros(count), shape)

    def _clip(self, lower: float, upper: float) -> None:
        """As `lower + relu(x - lower)` and `upper - relu(upper - x)`."""
        for sign, end in ((1, lower), (-1, upper)):
            if end != -sign * math.inf:
                self._scale(sign, -sign * end)
                self._bend(0.0)
                self._scale(sign, end)


def _require_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise NotANetwork(
            f"it has over {most:,} {what}, far beyond the few hundred units that are practical"
        )
