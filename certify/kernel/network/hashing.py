"""The bytes of a network that a certificate's hash covers."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from certify.kernel.floats import Floats, canonical_bytes, row_slices
from certify.kernel.network.bends import Rectifier
from certify.kernel.network.graph import Network, Step
from certify.kernel.network.linear import Diagonal, Linear, Matrix


class ChainLayer(NamedTuple):
    """Format 2's `h = max(z, leak * z)` with `z = weights @ x + bias`."""

    # A vector stands for a diagonal matrix.
    weights: Floats
    bias: Floats
    leak: float


def hashed_bytes(network: Network) -> Iterator[bytes]:
    return _of_graph(network) if network.layers is None else _of_chain(network)


def step_arrays(step: Step) -> dict[str, NDArray[Any]]:
    """All that defines it, in the order in which it is hashed."""
    facts = {"kind": step.operator.kind, "reads": step.reads, "rounds": int(step.rounds)}
    terms = {} if step.bias_terms is None else {"bias_terms": step.bias_terms}
    return {name: np.asarray(x) for name, x in (facts | step.operator.arrays() | terms).items()}


def _of_graph(network: Network) -> Iterator[bytes]:
    # No chain has 0 inputs.
    yield struct.pack("<QQQ", 0, network.inputs, len(network.steps))
    for arrays in map(step_arrays, network.steps):
        yield struct.pack("<Q", len(arrays))
        for array in arrays.values():
            yield struct.pack(f"<Q{array.ndim}Q", array.ndim, *array.shape)
            yield canonical_bytes(np.atleast_1d(array).astype(float, copy=False))


def _of_chain(network: Network) -> Iterator[bytes]:
    yield struct.pack("<QQ", network.inputs, len(network.layers or ()))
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
