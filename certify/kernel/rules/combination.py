"""The combination rule: a claim fails if a weighted mean of its rows never exceeds the margin."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from typing import Self

import numpy as np

from certify.kernel.arrays import MAX_CLASSES, Arrays, runs
from certify.kernel.errors import require
from certify.kernel.filters import Filter
from certify.kernel.floats import row_slices
from certify.kernel.integers import Ceiling, Ratios, whole
from certify.kernel.means import Means
from certify.kernel.problem import Problem
from certify.kernel.rules.item import Item, Ruling, SingleItem
from certify.kernel.statement import Statement

# They share one dense table, which grows as the square of this.
FILTERED_AT_ONCE = 64


@dataclass(frozen=True)
class Refutation(SingleItem):
    """Weights on some rows of the claim."""

    holds = False
    rows: tuple[int, ...]
    weights: tuple[int, ...]

    @classmethod
    def read(cls, arrays: Arrays, statement: Statement) -> list[Self]:
        claims = arrays.take("refutation.classes", "I64", None).tolist()
        sizes = arrays.take("refutation.sizes", "I64", len(claims))
        in_range = (sizes >= 0) & (sizes <= MAX_CLASSES)
        require(in_range.all(), "a refutation's size is out of range")
        rows = arrays.take("refutation.rivals", "I64", int(sizes.sum()))
        weights = arrays.take_integers("refutation.weights", len(rows))
        return [
            cls(claim, tuple(rows[part].tolist()), tuple(weights[part]))
            for claim, part in zip(claims, runs(sizes), strict=True)
        ]

    @staticmethod
    def filtered(items: Iterable[Item], floats: Filter) -> Iterator["Refutation"]:
        """Those of this very kind that float64 shows to be valid, and strict."""
        plain = (item for item in items if type(item) is Refutation)
        formed = [item for item in plain if not item.malformed(floats.problem)]
        for part in row_slices(len(formed), 1, cells=FILTERED_AT_ONCE):
            means = Means(floats, [(x.claim, x.rows, x.weights) for x in formed[part]])
            yield from compress(formed[part], means.surely_refute())

    def judge(self, problem: Problem, floats: Filter | None) -> Ruling:
        if fault := self.malformed(problem):
            return self.ruling(fault)
        ceiling = self.ceiling(problem)
        if ceiling is None:
            gains = f"the {problem.question.noun} gains"
            return self.ruling(f"the refutation leaves an unbounded direction in which {gains}")
        if not ceiling.at_most(problem.need):
            return self.ruling("the refutation's inequality does not hold")
        return self.ruling(None, strict=ceiling.below(problem.need))

    def ceiling(self, problem: Problem) -> Ceiling | None:
        """`(s(v) + β) / Σα`, which the least row never exceeds; None where s(v) is infinite."""
        (combined,), total = problem.domain.pull_back(self.mean(problem))
        support = problem.domain.support(combined[:-1])
        if support is None:
            return None
        return Ceiling(Fraction(support.linear + combined[-1], total), support.square / total**2)

    def mean(self, problem: Problem) -> Ratios:
        """`(v, β) / Σα`, as a table of one row."""
        d, alpha = problem.statement.shape[1], np.array([self.weights], object)
        total, q = np.zeros((1, d + 1), object), 1
        for part in row_slices(len(self.rows), d):
            table, denominator = problem.exact_rows(self.claim, np.array(self.rows[part]))
            total, q = total * denominator + alpha[:, part] @ table * q, q * denominator
        return total, q * sum(self.weights)

    def malformed(self, problem: Problem) -> str | None:
        question, rows, weights = problem.question, self.rows, self.weights
        row = "rival" if question.about_classes else "row"
        if not whole(self.claim, *rows, *weights):
            return "the refutation holds something other than integers"
        if not 0 <= self.claim < question.count:
            return f"no such {question.noun}"
        if len(rows) != len(weights) or len(set(rows)) != len(rows):
            return f"the refutation does not give each of its {row}s one weight"
        # No claim has the row -1.
        numbers = np.array([i if 0 <= i < 2**63 else -1 for i in rows], np.int64)
        if not (known := problem.has_rows(self.claim, numbers)).all():
            stranger = rows[known.argmin()]
            return (
                f"the refutation uses {stranger}, which is not one of the {question.noun}'s {row}s"
            )
        if min(weights, default=0) < 0:
            return "the refutation has a negative weight"
        if not any(weights):
            return "the refutation has no positive weight"
        return None
