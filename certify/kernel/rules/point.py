"""The point rule: a claim holds if all its rows exceed the margin at one point of the domain."""

from collections.abc import Set
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from certify.kernel.arrays import FLOAT_TYPES, Arrays
from certify.kernel.errors import require
from certify.kernel.filters import Filter, Points, rounded
from certify.kernel.floats import Indices, Mask, row_slices
from certify.kernel.integers import Ratios, integers, whole
from certify.kernel.problem import Problem
from certify.kernel.rules.item import Item, Ruling, SingleItem
from certify.kernel.statement import Statement

# Binary places that a rational point keeps for the filter: more than any float64 has.
_PLACES = 1100
OUTSIDE = "the witness lies outside the domain"


@dataclass(frozen=True)
class Witness(SingleItem):
    """The claim holds at the point `numerators / denominator`."""

    holds = True
    numerators: tuple[int, ...]
    denominator: int

    @classmethod
    def read(cls, arrays: Arrays, statement: Statement) -> list[Self]:
        claims, d = arrays.take("witness.classes", "I64", None).tolist(), statement.point_size
        numerators = arrays.take_integers("witness.numerators", len(claims) * d)
        denominators = arrays.take_integers("witness.denominators", len(claims))
        return [
            cls(claim, tuple(numerators[i * d : (i + 1) * d]), denominators[i])
            for i, claim in enumerate(claims)
        ]

    @property
    def point(self) -> Ratios:
        return np.array(self.numerators, object), self.denominator

    def judge(self, problem: Problem, floats: Filter | None) -> Ruling:
        return self.ruling(self.fault(problem, floats))

    def fault(
        self, problem: Problem, floats: Filter | None, doubtful: Indices | None = None
    ) -> str | None:
        """The rule that it breaks. Rows outside `doubtful` are known to hold."""
        question, d = problem.question, problem.statement.point_size
        if not whole(self.claim, self.denominator, *self.numerators):
            return "the witness holds something other than integers"
        if not 0 <= self.claim < question.count:
            return f"no such {question.noun}"
        if len(self.numerators) != d or self.denominator <= 0:
            return f"the witness is not {d} numbers over a positive denominator"
        if problem.model.network:
            target = problem.target(self.claim)
            if not target.contains(self.point):
                return OUTSIDE
            failing = target.failing(self.point, use_floats=floats is not None)
            return None if failing is None else _shortfall(problem, failing)
        if not problem.domain.contains(self.point):
            return OUTSIDE
        doubtful = self.doubtful_rows(problem, floats) if doubtful is None else doubtful
        failing = problem.failing(self.claim, problem.domain.features(self.point), doubtful)
        return _shortfall(problem, failing) if len(failing) else None

    def doubtful_rows(self, problem: Problem, floats: Filter | None) -> Indices:
        """The rows that only integers can decide at this point."""
        if floats is None:
            return problem.rows(self.claim)
        # Only the quotient's leading bits matter, and a fraction of long integers is slow.
        cut = [Fraction((p << _PLACES) // self.denominator, 1 << _PLACES) for p in self.numerators]
        return floats.doubtful_rows(Points(self.covered, np.array([list(map(rounded, cut))])))[0]


def _shortfall(problem: Problem, failing: Indices) -> str:
    question = problem.question
    if question.shortfall or not len(failing):
        return f"the witness {question.shortfall or 'meets no case'}"
    verb = "beat rival" if question.about_classes else "satisfy row"
    by = " by more than the margin" if problem.need or problem.penalties.any() else ""
    return f"the witness does not {verb} {failing[0]}{by}"


class WitnessBlock(Points, Item):
    """Each of `claims` holds at its point."""

    holds = True

    @classmethod
    def read(cls, arrays: Arrays, statement: Statement) -> list[Self]:
        blocks: list[Self] = []
        d = statement.shape[1]
        while f"{(name := f'block.{len(blocks)}')}.classes" in arrays.left:
            claims = arrays.take(f"{name}.classes", "I64", None)
            require(len(claims), f"{name!r} is empty")
            basis, width = None, d
            if f"{name}.basis" in arrays.left:
                basis = arrays.take(f"{name}.basis", FLOAT_TYPES, None, d)
                width = len(basis)
                require(1 <= width <= d, f"the basis of {name!r} does not have 1 to {d} vectors")
            coordinates = arrays.take(f"{name}.coordinates", FLOAT_TYPES, len(claims), width)
            blocks.append(cls(claims, coordinates, basis))
        return blocks

    @property
    def covered(self) -> Indices:
        return self.claims

    def about(self, claims: Set[int]) -> Self:
        return self.select(np.array([claim in claims for claim in self.claims.tolist()], bool))

    def witness(self, i: int) -> Witness:
        point, denominator = integers(self.coordinates[i])
        if self.basis is not None:
            basis, basis_denominator = integers(self.basis)
            point, denominator = point @ basis, denominator * basis_denominator
        return Witness(int(self.claims[i]), tuple(point), denominator)

    def judge(self, problem: Problem, floats: Filter | None, *, quick: bool = False) -> Ruling:
        """With `quick`, the points get one float filter, and the unclear are passed over."""
        if faults := self._malformed(problem):
            return Ruling(faults=faults)
        inside, wins = self._sure(floats)
        swept = floats is not None and floats.sweeps(self)
        unclear = np.flatnonzero(~wins) if not (quick and swept) else self.claims[:0]
        for part in row_slices(len(unclear), problem.statement.shape[0], cells=2**23):
            batch = self.select(unclear[part])
            doubtful = floats.doubtful_rows(batch) if floats else [None] * len(batch.claims)
            for i, rows in zip(unclear[part], doubtful, strict=True):
                if inside[i] and rows is not None and not len(rows):
                    wins[i] = True
                elif quick:
                    continue
                elif fault := self.witness(i).fault(problem, floats, rows):
                    faults[int(self.claims[i])] = fault
                else:
                    wins[i] = True
        return Ruling(self.select(wins), faults)

    def _sure(self, floats: Filter | None) -> tuple[Mask, Mask]:
        """Which points are certainly in the domain, and which win by the float32 sweep too."""
        inside, wins = np.zeros((2, len(self.claims)), bool)
        if floats is not None:
            for part in row_slices(len(inside), floats.features):
                inside[part] = floats.inside(self.select(part))
            if floats.sweeps(self):
                wins = inside & floats.wins(self)
        return inside, wins

    def _malformed(self, problem: Problem) -> dict[int, str]:
        claims, basis, d = self.claims, self.basis, problem.statement.shape[1]
        width = d if basis is None else len(basis)
        if problem.model.network:
            broken, rule = claims, "an input must be a rational witness, not one of a block"
        elif basis is not None and not (1 <= width <= d and basis.shape == (width, d)):
            broken, rule = claims, f"the basis is not 1 to {d} vectors of {d} numbers"
        elif basis is not None and not np.isfinite(basis).all():
            broken, rule = claims, "the basis holds a NaN or an infinity"
        elif self.coordinates.shape != (len(claims), width):
            broken, rule = claims, f"the witness does not have {width} coordinates"
        elif len(broken := claims[(claims < 0) | (claims >= problem.question.count)]):
            rule = f"no such {problem.question.noun}"
        else:
            broken = claims[~np.isfinite(self.coordinates).all(axis=1)]
            rule = "the witness holds a NaN or an infinity"
        return dict.fromkeys(broken.tolist(), rule)
