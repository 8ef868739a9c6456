"""The numbers that a certificate is about."""

import hashlib
import struct
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from certify.kernel.domains import Domain
from certify.kernel.floats import Floats, canonical_bytes, ordinals, row_slices, widen
from certify.kernel.network.graph import Network, Step
from certify.kernel.network.hashing import hashed_bytes
from certify.kernel.network.linear import Diagonal, Matrix


@dataclass(frozen=True, eq=False)
class Model:
    """Logits are `scale * (weights @ z + bias)`. The arrays are finite, and never change."""

    weights: Floats = field(repr=False)
    bias: Floats = field(repr=False)
    # What the layer before the head can put out, where that is known.
    own_range: Domain | None
    scale: float
    # The model then applies `soft_cap * tanh(logit / soft_cap)`, which keeps the order.
    soft_cap: float | None
    # The operators before the head, if the model is asked about from its inputs.
    network: Network | None = field(default=None, repr=False, kw_only=True)

    @property
    def shape(self) -> tuple[int, int]:
        """(classes, features)."""
        return self.weights.shape[0], self.weights.shape[1]

    @cached_property
    def column_range(self) -> tuple[Floats, Floats]:
        """The least and the largest weight of each feature."""
        return self.weights.min(axis=0), self.weights.max(axis=0)

    @cached_property
    def in_float32(self) -> "Model":
        """The same function, with all that rounds as steps of a network that allows for float32."""
        assert self.network
        steps, classes = list(self.network.steps), len(self.weights)
        weights = ordinals(self.weights)
        only_picks = (self.weights == 1).any(axis=1).all() and np.count_nonzero(weights) == classes
        if only_picks and not ordinals(self.bias).any() and self.scale == 1:
            return replace(self, network=replace(self.network, float32=True))
        steps.append(Step(Matrix(widen(self.weights), self.bias), (len(steps),), classes))
        if self.scale != 1:
            scaling = Diagonal(np.full(classes, self.scale), np.zeros(classes))
            steps.append(Step(scaling, (len(steps),), classes))
        network = Network(self.network.inputs, tuple(steps), float32=True)
        return Model(np.eye(classes), np.zeros(classes), None, 1.0, None, network=network)

    @cached_property
    def sha256(self) -> str:
        """A hash of the shapes and exact values of weights and biases, whatever their dtype."""
        digest = hashlib.sha256(struct.pack("<QQ", *self.shape))
        for rows in row_slices(*self.shape, cells=2**16):
            digest.update(canonical_bytes(self.weights[rows]))
        digest.update(canonical_bytes(self.bias))
        for part in hashed_bytes(self.network) if self.network else ():
            digest.update(part)
        return digest.hexdigest()
