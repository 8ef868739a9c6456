"""A question yields numbered claims. A claim says that some point makes all its rows exceed M.

A row is a difference `score[above] - score[below]`, where the first n scores are the logits and the
next n are the labels' thresholds. Rows are numbered within their claim, and made when asked for.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from certify.kernel.arrays import MAX_CLASSES, Arrays, Value
from certify.kernel.errors import require
from certify.kernel.floats import Floats, Indices, Mask, frozen_vector
from certify.kernel.integers import Integers

# Some rows, and by how many logits each exceeds what it needs: numerators over one denominator.
Leads = tuple[Indices, Integers, int]


class Question(Value):
    noun: ClassVar[str]
    # Whether claim k is that class k beats its rivals, with row i for rival i.
    about_classes: ClassVar[bool] = False
    # Whether a user listed the claims; and whether a list is of the labels that are on.
    is_listed, of_labels = False, False
    # The logit at which each label turns on, if that is asked about.
    thresholds: Floats | None = None
    # Whether a claim is just that every row exceeds the margin. If not, it is still enough that
    # every row exceeds the margin by `lead`, and `spare` rows need not. t is a temperature.
    every_row: ClassVar[bool] = True
    lead, spare, t = Fraction(0), 0, Fraction(0)
    # What a failed witness does wrong, where that is not to fail one row.
    shortfall = ""

    def __init__(self, n: int) -> None:
        self.n = n

    @classmethod
    def read(cls, arrays: Arrays, n: int) -> Self:
        return cls(n)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {} if self.thresholds is None else {"thresholds": self.thresholds}

    @property
    def count(self) -> int:
        """How many claims there are."""
        return self.n

    def rows(self, claim: int, competing: Mask) -> Indices:
        """All rows of a claim, in increasing order."""
        raise NotImplementedError

    def has_rows(self, claim: int, rows: Indices, competing: Mask) -> Mask:
        return np.isin(rows, self.rows(claim, competing))

    def sides(self, claim: int, rows: Indices) -> tuple[Indices, Indices]:
        """For each of these rows of a claim, the score above and the score below."""
        raise NotImplementedError

    def unclear(self, leads: Floats, scale: Fraction) -> Mask:
        """From a lower bound on each row's lead, the rows that integers must look at."""
        unclear = ~(leads > 0)
        return unclear & (np.count_nonzero(unclear) > self.spare)

    def failing(self, parts: Iterable[Leads]) -> Indices:
        """Some of the rows that are to blame; none only if the claim holds."""
        failing = np.zeros(0, np.int64)
        for rows, leads, _ in parts:
            if len(failing := np.append(failing, rows[leads <= 0])) > self.spare:
                return failing
        return failing[:0]


class Argmax(Question):
    """Claim k: class k beats every rival."""

    kind, noun, about_classes = "argmax", "class", True

    def rows(self, claim: int, competing: Mask) -> Indices:
        rivals = np.flatnonzero(competing)
        return rivals[rivals != claim]

    def has_rows(self, claim: int, rows: Indices, competing: Mask) -> Mask:
        return (rows >= 0) & (rows < self.n) & (rows != claim) & competing.take(rows, mode="clip")

    def sides(self, claim: int, rows: Indices) -> tuple[Indices, Indices]:
        return np.full(len(rows), claim), rows


class EachLabel(Question):
    """Claim i: label i is on. Claim n + i: it is off. Either has the one row i."""

    kind, noun = "each-label", "claim"

    def __init__(self, n: int, thresholds: Floats) -> None:
        self.n, self.thresholds = n, frozen_vector(thresholds, "a threshold")

    @classmethod
    def read(cls, arrays: Arrays, n: int) -> Self:
        return cls(n, arrays.take("question.thresholds", "F64", n))

    @property
    def count(self) -> int:
        return 2 * self.n

    def rows(self, claim: int, competing: Mask) -> Indices:
        return np.array([claim % self.n])

    def sides(self, claim: int, rows: Indices) -> tuple[Indices, Indices]:
        return (rows, rows + self.n) if claim < self.n else (rows + self.n, rows)


class Listed(Question):
    """Each claim is about one list of classes. `members` holds the lists one after another."""

    is_listed, ordered = True, False

    def __init__(self, n: int, sizes: Indices, members: Indices) -> None:
        self.n, self.sizes, self.members = n, sizes, members
        self.starts = np.append(0, sizes.cumsum())
        require(1 <= len(sizes) <= MAX_CLASSES, f"the number of {self.noun}s is not 1 to 2^24")
        require(self.allows(n, sizes).all(), f"a {self.noun} has too few or too many classes")
        require(((members >= 0) & (members < n)).all(), f"a {self.noun} has a class out of range")
        keys = np.repeat(np.arange(len(sizes)), sizes) * n + members
        distinct = (np.diff(np.sort(keys) if self.ordered else keys) > 0).all()
        require(distinct, f"a {self.noun} repeats a class, or is a set that is not sorted")

    @staticmethod
    def allows(n: int, sizes: Indices) -> Mask:
        """Which sizes a list may have."""
        raise NotImplementedError

    @classmethod
    def read(cls, arrays: Arrays, n: int) -> Self:
        return cls(n, *_read_lists(arrays, n))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"sizes": self.sizes, "members": self.members, **super().arrays()}

    @property
    def count(self) -> int:
        return len(self.sizes)

    def listed(self, claim: int) -> Indices:
        return self.members[self.starts[claim] : self.starts[claim + 1]]

    def _inside(self, claim: int) -> Mask:
        inside = np.zeros(self.n, bool)
        inside[self.listed(claim)] = True
        return inside


class LabelSets(Listed):
    """The listed labels are on, and the other competing ones are off. Row i is about label i."""

    kind, noun, of_labels = "label-sets", "label set", True

    def __init__(self, n: int, sizes: Indices, members: Indices, thresholds: Floats) -> None:
        super().__init__(n, sizes, members)
        self.thresholds = frozen_vector(thresholds, "a threshold")

    @staticmethod
    def allows(n: int, sizes: Indices) -> Mask:
        return (sizes >= 0) & (sizes <= n)

    @classmethod
    def read(cls, arrays: Arrays, n: int) -> Self:
        return cls(n, *_read_lists(arrays, n), arrays.take("question.thresholds", "F64", n))

    def rows(self, claim: int, competing: Mask) -> Indices:
        return np.flatnonzero(competing | self._inside(claim))

    def sides(self, claim: int, rows: Indices) -> tuple[Indices, Indices]:
        on, thresholds = self._inside(claim)[rows], rows + self.n
        return np.where(on, rows, thresholds), np.where(on, thresholds, rows)


class TopSets(Listed):
    """Each listed class a beats each competing class b outside the list, in row `a·n + b`."""

    kind, noun = "top-sets", "top set"

    @staticmethod
    def allows(n: int, sizes: Indices) -> Mask:
        return (sizes >= 1) & (sizes < n) & (sizes * (n - sizes) <= MAX_CLASSES)

    def rows(self, claim: int, competing: Mask) -> Indices:
        outside = np.flatnonzero(competing & ~self._inside(claim))
        return (self.listed(claim)[:, None] * self.n + outside).ravel()

    def sides(self, claim: int, rows: Indices) -> tuple[Indices, Indices]:
        return rows // self.n, rows % self.n


class Rankings(Listed):
    """Each listed class beats the next, and the last beats the competing rest.

    Every class but the first is beaten once, so row b is the one in which class b is below.
    """

    kind, noun, ordered = "rankings", "ranking", True

    @staticmethod
    def allows(n: int, sizes: Indices) -> Mask:
        return (sizes >= 1) & (sizes <= n)

    def rows(self, claim: int, competing: Mask) -> Indices:
        beaten = np.flatnonzero(competing | self._inside(claim))
        return beaten[beaten != self.listed(claim)[0]]

    def sides(self, claim: int, rows: Indices) -> tuple[Indices, Indices]:
        ranking = self.listed(claim)
        above = np.full(self.n, ranking[-1])
        above[ranking[1:]] = ranking[:-1]
        return above[rows], rows


def _read_lists(arrays: Arrays, n: int) -> tuple[Indices, Indices]:
    sizes = arrays.take("question.sizes", "I64", None)
    require(((sizes >= 0) & (sizes <= n)).all(), "a list's size is out of range")
    return sizes, arrays.take("question.members", "I64", int(sizes.sum()))
