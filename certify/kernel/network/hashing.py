"""The bytes of a network that a certificate's hash covers."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from certify.kernel.floats import Floats, canonical_bytes, row_slices
from certify.kernel.network.bends import Rectifier
from certify.kernel.network.graph import Network
from certify.kernel.network.linear import Diagonal, Linear, Matrix


class ChainLayer(NamedTuple):
    """Format 2's `h = max(z, leak * z)` with `z = weights @ x + bias`."""

    # A vector stands for a diagonal matrix.
    weights: Floats
    bias: Floats
    leak: float


def hashed_bytes(network: Network) -> Iterator[bytes]:
    assert network.layers is not None
    yield struct.pack("<QQ", network.inputs, len(network.layers))
    for weights, bias, leak in chain_layers(network):
        yield struct.pack("<QQ", len(bias), weights.ndim)
        yield from map(canonical_bytes, (weights, bias, np.array([leak])))


def chain_layers(network: Network) -> Iterator[ChainLayer]:
    """A chain as format 2 names it. Nothing is proved about these matrices."""
    first = 0
    for count in network.layers or ():
        operators = [step.operator for step in network.steps[first : first + count]]
        linear = [operator for operator in operators if isinstance(operator, Linear)]
        width, first = network.sizes[first], first + count
        bias = linear[-1].bias if linear else np.zeros(width)
        leak = operators[-1].leak if isinstance(operators[-1], Rectifier) else 1.0
        yield ChainLayer(_matrix(linear, width), bias, leak)


def _matrix(operators: list[Linear], width: int) -> Floats:
    match operators:
        case []:
            return np.ones(width)
        case [Diagonal() as only]:
            return only.weights
        case [Matrix() as only] if only.weights.shape[1] == width:
            return only.weights
    # At a unit vector every sum has one term, so only a mean's quotient is rounded.
    matrix = np.empty((len(operators[-1].bias), width))
    for part in row_slices(width, width + len(matrix), cells=2**17):
        columns = np.eye(part.stop - part.start, width, part.start)
        for operator in operators:
            columns = operator.times(columns)
        matrix[:, part] = columns.T
    return matrix
