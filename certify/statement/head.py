"""A classifier's last layer."""

import hashlib
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from certify.statement.domains import Domain
from certify.statement.errors import InputError
from certify.statement.floats import (
    Floats,
    as_floats,
    canonical_bytes,
    frozen_vector,
    positive_number,
    row_slices,
)
from certify.statement.origin import Origin


@dataclass(frozen=True, eq=False, init=False)
class Head:
    """Logits are `scale * (weights @ z + bias)`, for n classes and d features."""

    weights: Floats = field(repr=False)
    bias: Floats = field(repr=False)
    labels: tuple[str, ...] | None = field(repr=False)
    # What the layer before the head can put out, where that is known.
    own_range: Domain | None
    scale: float
    # The model then applies `soft_cap * tanh(logit / soft_cap)`, which keeps the order.
    soft_cap: float | None
    origin: Origin

    def __init__(
        self,
        weights: object,
        bias: object = None,
        *,
        labels: Iterable[object] | None = None,
        own_range: Domain | None = None,
        scale: float = 1.0,
        soft_cap: float | None = None,
        origin: Origin | None = None,
    ) -> None:
        rows = _frozen_rows(weights)
        n, d = rows.shape
        offsets = frozen_vector(np.zeros(n) if bias is None else bias, "the bias")
        if len(offsets) != n:
            raise InputError(f"the bias has {len(offsets)} entries for {n} classes")
        names = None if labels is None else tuple(map(str, labels))
        if names is not None and len(names) != n:
            raise InputError(f"there are {len(names)} labels for {n} classes")
        vars(self).update(
            weights=rows,
            bias=offsets,
            labels=names,
            own_range=None if own_range is None else own_range.sized(d),
            scale=positive_number(scale, "the logit scale"),
            soft_cap=None if soft_cap is None else positive_number(soft_cap, "the soft cap"),
            origin=origin or Origin(),
        )

    @property
    def shape(self) -> tuple[int, int]:
        """(classes, features)."""
        return self.weights.shape[0], self.weights.shape[1]

    @cached_property
    def sha256(self) -> str:
        """A hash of the shape and the exact values of weights and bias, whatever their dtype."""
        digest = hashlib.sha256(struct.pack("<QQ", *self.shape))
        for rows in row_slices(*self.shape, cells=2**16):
            digest.update(canonical_bytes(self.weights[rows]))
        digest.update(canonical_bytes(self.bias))
        return digest.hexdigest()


def _frozen_rows(weights: object) -> Floats:
    rows = as_floats(weights, "the weights")
    if rows.ndim != 2:
        raise InputError(f"the weights must be classes by features, not of shape {rows.shape}")
    if len(rows) < 2:
        raise InputError(f"a head needs at least two classes, and this one has {len(rows)}")
    if rows.shape[1] < 1:
        raise InputError("a head needs at least one feature")
    for part in row_slices(*rows.shape):
        finite = np.isfinite(rows[part])
        if not finite.all():
            i, j = np.argwhere(~finite)[0] + (part.start, 0)
            raise InputError(f"the weight of class {i}, feature {j} is {rows[i, j]}")
    # The caller could change its array after it has been hashed. Arrays that were just
    # converted or are handed over read-only are kept, so a large head is held once.
    converted = isinstance(weights, np.ndarray) and not np.may_share_memory(rows, weights)
    owner = rows.base if isinstance(rows.base, np.ndarray) else rows
    private = converted or not (rows.flags.writeable or owner.flags.writeable or _mapped(owner))
    rows = np.ascontiguousarray(rows) if private else rows.copy(order="C")
    rows.flags.writeable = False
    return rows


def _mapped(array: Floats) -> bool:
    """Whether something outside NumPy, such as a file on disk, may change the array."""
    return not isinstance(array.base, bytes | None)
