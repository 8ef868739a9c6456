"""What every kind of evidence can do."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from certify.kernel.arrays import Arrays
from certify.kernel.filters import Filter
from certify.kernel.floats import Indices
from certify.kernel.problem import Problem
from certify.kernel.questions import Question
from certify.kernel.statement import Statement


@dataclass(frozen=True)
class Ruling:
    accepted: "Item | None" = None
    # The broken rule, by claim.
    faults: Mapping[int, str] = field(default_factory=dict)
    # Whether a refutation's inequality is strict, so that the claim cannot even tie.
    strict: bool = False


class Item:
    """One piece of evidence. It proves nothing until its rule accepts it."""

    # What it shows about its claims if it is accepted: that they hold, or that they do not.
    holds: ClassVar[bool]

    @property
    def version(self) -> int:
        """The first format that can hold it."""
        return 1

    @classmethod
    def read(cls, arrays: Arrays, statement: Statement) -> Sequence[Self]:
        """All evidence of this kind in a file."""
        raise NotImplementedError

    @property
    def covered(self) -> Indices:
        """The claims that it is about."""
        raise NotImplementedError

    def about(self, claims: Set[int]) -> Self | None:
        """The part that concerns `claims`."""
        raise NotImplementedError

    def applies_to(self, question: Question) -> bool:
        """Showing that some row always fails refutes only a claim that needs them all."""
        return self.holds or question.every_row

    def judge(self, problem: Problem, floats: Filter | None) -> Ruling:
        """Apply the rule, in integers alone if there is no float filter."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class SingleItem(Item):
    """Evidence about one claim."""

    claim: int

    @property
    def covered(self) -> Indices:
        return np.array([self.claim], np.int64)

    def about(self, claims: Set[int]) -> Self | None:
        return self if self.claim in claims else None

    def ruling(self, fault: str | None, *, strict: bool = False) -> Ruling:
        return Ruling(faults={self.claim: fault}) if fault else Ruling(self, strict=strict)
