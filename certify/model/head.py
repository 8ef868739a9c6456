"""A classifier's last layer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from certify.kernel.arrays import MAX_CLASSES, MAX_FEATURES
from certify.kernel.domains import Domain
from certify.kernel.errors import InputError
from certify.kernel.floats import (
    Floats,
    as_floats,
    frozen_vector,
    positive_number,
    row_slices,
)
from certify.kernel.model import Model
from certify.model.graph import HeadedGraph
from certify.model.origin import Origin


@dataclass(frozen=True, eq=False, init=False)
class Head(Model):
    """Logits are `scale * (weights @ z + bias)`, for n classes and d features."""

    labels: tuple[str, ...] | None = field(repr=False)
    # What the model does with its logits, which decides the question that is asked by default:
    # compare each with a threshold, as after a sigmoid; or predict the class with the lowest.
    multi_label: bool
    argmin: bool
    # The whole model around the head, where the source describes it.
    chain: HeadedGraph | None = field(repr=False)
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
        multi_label: bool = False,
        argmin: bool = False,
        chain: HeadedGraph | None = None,
        origin: Origin | None = None,
    ) -> None:
        rows = _frozen_rows(weights)
        n, d = rows.shape
        if n < (1 if multi_label else 2):
            hint = "; if it is the one output of a sigmoid, pass --multi-label" if n else ""
            raise InputError(f"a head needs at least two classes, and this one has {n}{hint}")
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
            multi_label=bool(multi_label),
            argmin=bool(argmin),
            chain=chain,
            origin=origin or Origin(),
        )

    @property
    def graph(self) -> HeadedGraph | None:
        """The same as `chain`, which was named when a model could have no merges."""
        return self.chain


def require_within_limits(shape: Sequence[int], name: str) -> None:
    """Refuse a head of classes by features that no certificate can be about."""
    limits = {"2^24 classes": MAX_CLASSES, "2^20 features": MAX_FEATURES}
    for size, (words, limit) in zip(shape, limits.items(), strict=False):
        if size > limit:
            sizes = " by ".join(f"{size:,}" for size in shape)
            raise InputError(f"{name} is of size {sizes}, which is over the limit of {words}")


def _frozen_rows(weights: object) -> Floats:
    # Before the conversion too, which may take several times the memory.
    require_within_limits(getattr(weights, "shape", ()), "the head")
    rows = as_floats(weights, "the weights")
    require_within_limits(rows.shape, "the head")
    if rows.ndim != 2:
        raise InputError(f"the weights must be classes by features, not of shape {rows.shape}")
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
