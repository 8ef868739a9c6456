"""The exact question that a certificate answers."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certify.kernel.domains import Box, Domain, NormRange
from certify.kernel.errors import InputError
from certify.kernel.floats import Indices, Mask, finite_number, ordinals
from certify.kernel.model import Model


@dataclass(frozen=True, eq=False, kw_only=True)
class Statement:
    """Can each of `classes` beat every class not `excluded` by over `margin`, in `domain`?"""

    sha256: str
    shape: tuple[int, int]
    domain: Domain
    scale: float
    margin: float
    classes: Indices
    excluded: Indices

    @cached_property
    def competing(self) -> Mask:
        """Which classes count as rivals of the others."""
        competing = np.ones(self.shape[0], dtype=bool)
        competing[self.excluded] = False
        return competing

    def validated(self) -> "Statement":
        if ordinals(np.array([self.margin]))[0] < 0:
            raise InputError(f"the margin must be at least 0, not {self.margin:g}")
        if not len(self.classes):
            raise InputError("no class is asked about")
        rivals = self.competing.sum() - self.competing[self.classes]
        if not rivals.all():
            raise InputError(f"every rival of class {self.classes[rivals.argmin()]} is excluded")
        return self


def state(
    head: Model,
    domain: Domain | None = None,
    *,
    classes: Iterable[int] | None = None,
    margin: float = 0.0,
    exclude: Iterable[int] = (),
) -> Statement:
    """The statement about `head`. By default: all classes, in its own range or else unbounded."""
    n, d = head.shape
    if not isinstance(domain, Domain | None):
        raise InputError(f"the domain must be a Ball, a Box or a norm's range, not {domain!r}")
    if any(isinstance(x, NormRange) and x.trial_radius for x in (domain, head.own_range)):
        raise InputError("a norm's range with a trial radius cannot be certified")
    return Statement(
        sha256=head.sha256,
        shape=(n, d),
        domain=(domain or head.own_range or Box()).sized(d),
        scale=head.scale,
        margin=finite_number(margin, "the margin"),
        classes=class_indices(range(n) if classes is None else classes, n),
        excluded=class_indices(exclude, n),
    ).validated()


def class_indices(classes: Iterable[int], count: int) -> Indices:
    """Sorted, distinct and within a head of `count` classes."""
    distinct = set()
    try:
        for k in map(operator.index, classes):
            if not 0 <= k < count:
                raise InputError(f"class {k} is out of range: the classes are 0 to {count - 1}")
            distinct.add(k)
    except TypeError as error:
        raise InputError(f"classes must be a list of whole numbers: {error}") from error
    indices = np.array(sorted(distinct), dtype=np.int64)
    indices.flags.writeable = False
    return indices
