"""The numbers that a certificate is about."""

import hashlib
import struct
from dataclasses import dataclass, field
from functools import cached_property

from certify.kernel.domains import Domain
from certify.kernel.floats import Floats, canonical_bytes, row_slices
from certify.kernel.network.graph import Network
from certify.kernel.network.hashing import hashed_bytes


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
    def sha256(self) -> str:
        """A hash of the shapes and exact values of weights and biases, whatever their dtype."""
        digest = hashlib.sha256(struct.pack("<QQ", *self.shape))
        for rows in row_slices(*self.shape, cells=2**16):
            digest.update(canonical_bytes(self.weights[rows]))
        digest.update(canonical_bytes(self.bias))
        for part in hashed_bytes(self.network) if self.network else ():
            digest.update(part)
        return digest.hexdigest()
