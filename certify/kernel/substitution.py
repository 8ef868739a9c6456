"""Back-substitution: a ceiling on an affine function of a layer's outputs, over part of the box.

That part is given by `ranges`: a lower and an upper end for each of the network's variables. A
function is a row and then an offset. docs/network-certificate.md derives all that is here.
"""

import math

import numpy as np

from certify.kernel.filters import size
from certify.kernel.floats import EPSILON_64, RANGE_64, Floats, Indices, Mask
from certify.kernel.integers import Integers, fraction, integers
from certify.kernel.layers import Network, times

LOWER, UPPER = 0, 1
# A unit has a multiplier on `h - leak * z ≥ 0` and one on `h - z ≥ 0`.
LEAKING, PASSING = 0, 1


def exact_ceilings(
    network: Network, ranges: Floats, depth: int, functions: Integers, mu: Integers | None = None
) -> Integers:
    """For functions of the outputs of `depth` layers and multipliers `mu`, times a number > 0."""
    rows, offsets, scale = functions[:, :-1], functions[:, -1], 1
    for layer, units in reversed(list(zip(network.layers, network.units, strict=True))[:depth]):
        if layer.bends:
            leak, floor, roof, lift, one = _exact_lines(layer.leak, ranges[units])
            leaking, passing = (0, 0) if mu is None else (mu[units] * scale).T
            rows = rows + leaking + passing
            offsets, scale = offsets * one + np.maximum(rows, 0) @ lift, scale * one
            rows = rows * np.where(rows > 0, roof, floor) - (leaking * leak + passing * one)
        weights, bias, one = layer.exact
        rows, offsets, scale = times(rows, weights), offsets * one + rows @ bias, scale * one
    box, one = integers(ranges[: network.inputs])
    return offsets * one + np.maximum(rows * box[:, LOWER], rows * box[:, UPPER]).sum(axis=1)


def _exact_lines(leak: float, ranges: Floats) -> tuple[int, Integers, Integers, Integers, int]:
    """The leak, and `floor * z ≤ h ≤ roof * z + lift` for each unit, over one denominator."""
    (p, q), (undecided, steep) = fraction(leak).as_integer_ratio(), _states(ranges)
    ends, unit = integers(ranges[undecided])
    low, high = ends.T
    width = math.lcm(*(high - low))
    floor, roof = np.tile(np.array([p, q], object)[steep.astype(int)] * unit * width, (2, 1))
    lift = np.zeros(len(ranges), object)
    roof[undecided] = (q * high - p * low) * unit * (width // (high - low))
    lift[undecided] = (p - q) * low * high * (width // (high - low))
    return p * unit * width, floor, roof, lift, q * unit * width


def _states(ranges: Floats) -> tuple[Mask, Mask]:
    """Which units are undecided, and which have z as their lower line."""
    low, high = ranges[..., LOWER], ranges[..., UPPER]
    undecided = (low < 0) & (high > 0)
    return undecided, (low >= 0) | (undecided & (high > -low))


def tolerance(network: Network, rows: int) -> float:
    """The filter's slack, as a share of a function's size, where `rows` rows are combined."""
    steps = network.inputs + rows + 16 + sum(2 * len(x.bias) + 32 for x in network.layers)
    return 2 * steps * EPSILON_64


class Relaxation:
    """The float filter, for a batch of nodes. It says "certainly below zero" or "unclear"."""

    def __init__(self, network: Network, ranges: Floats, rows: int) -> None:
        self.network, self.tolerance = network, tolerance(network, rows)
        self.box = ranges[:, : network.inputs]
        # By node: the size of each layer's outputs, that of h and z together, and the lines.
        self.sizes, self.unit_sizes = [size(self.box).max(axis=2)], np.zeros(ranges.shape[:2])
        self.lines: dict[int, tuple[Floats, ...]] = {}
        for k, (layer, units) in enumerate(zip(network.layers, network.units, strict=True)):
            of_h = of_z = size(times(self.sizes[k], np.abs(layer.weights).T) + np.abs(layer.bias))
            if layer.bends:
                low, high, leak = ranges[:, units, LOWER], ranges[:, units, UPPER], layer.leak
                undecided, steep = _states(ranges[:, units])
                floor = np.where(steep, 1, leak)
                steeper = np.where(undecided, (high - leak * low) / (high - low) - floor, 0)
                lift = np.where(undecided, (leak - 1) * low * high / (high - low), 0)
                of_h = size(np.where(undecided, 1, floor) * of_z + lift)
                self.lines[k], self.unit_sizes[:, units] = (floor, steeper, lift), of_h + of_z
            self.sizes.append(of_h)
        self.in_range = np.hstack([*self.sizes, self.unit_sizes]).max(axis=1) < np.inf

    def below_zero(
        self, nodes: Indices, depth: int, functions: Floats, terms: Floats, mu: Floats | None = None
    ) -> Mask:
        """`terms` sums the magnitudes of what each entry of `functions` was computed from."""
        rows, offsets = functions[:, :-1], functions[:, -1]
        total = np.vecdot(terms[:, :-1] + 1 / RANGE_64, self.sizes[depth][nodes]) + terms[:, -1]
        total += 0 if mu is None else np.vecdot(mu.sum(axis=2), self.unit_sizes[nodes])
        for k, layer in reversed(list(enumerate(self.network.layers[:depth]))):
            if layer.bends:
                floor, steeper, lift = (line[nodes] for line in self.lines[k])
                leaking, passing = (0, 0) if mu is None else mu[:, self.network.units[k]].T.mT
                rising = np.maximum(rows := rows + (leaking + passing), 0)
                offsets = offsets + np.vecdot(rising, lift)
                rows = rows * floor + rising * steeper - (leaking * layer.leak + passing)
            rows, offsets = times(rows, layer.weights), offsets + rows @ layer.bias
        corners = np.maximum(rows * self.box[nodes, :, LOWER], rows * self.box[nodes, :, UPPER])
        slack = self.tolerance * size(total, RANGE_64**2)
        return self.in_range[nodes] & (offsets + corners.sum(axis=1) < -slack)
