"""The combination rule: a claim fails if a weighted mean of its rows never exceeds the margin."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from typing import Self

import numpy as np

from certify.kernel.arrays import MAX_CLASSES, Arrays, runs
from certify.kernel.errors import require
from certify.kernel.filters import Filter, rounded
from certify.kernel.floats import EPSILON_64, Floats, Mask, row_slices, size, widen
from certify.kernel.integers import Ceiling, Ratios, whole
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
        d, alpha = problem.head.shape[1], np.array([self.weights], object)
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
            stranger, noun = rows[known.argmin()], question.noun
            return f"the refutation uses {stranger}, which is not one of the {noun}'s {row}s"
        if min(weights, default=0) < 0:
            return "the refutation has a negative weight"
        if not any(weights):
            return "the refutation has no positive weight"
        return None


class Means:
    """`(v, β) / Σα` for each claim, with its rows and their weights α ≥ 0."""

    def __init__(self, floats: Filter, each: Sequence[tuple[int, Sequence[int], Sequence[int]]]):
        head, (n, d), question = floats.head, floats.head.shape, floats.problem.question
        sides = np.hstack([question.sides(claim, np.array(rows)) for claim, rows, _ in each])
        alpha = np.array([a / total for *_, own in each for total in [sum(own)] for a in own])
        counts = [len(rows) for _, rows, _ in each]
        scores, positions = np.unique(sides.ravel(), return_inverse=True)
        # What each claim's rows put on each score: plus above, and minus below.
        shares = np.zeros((len(each), len(scores)))
        owners = np.tile(np.repeat(np.arange(len(each)), counts), 2)
        np.add.at(shares, (owners, positions), np.append(alpha, -alpha))
        classes, thresholds = scores[scores < n], floats.thresholds[scores[scores >= n] - n]
        self.v = np.zeros((len(each), d))
        for part in row_slices(len(classes), d, cells=2**17):
            self.v += shares[:, part] @ widen(head.weights[classes[part]])
        self.beta = shares @ np.append(head.bias[classes], thresholds)
        penalties = alpha * floats.penalties[sides].sum(axis=0)
        self.beta -= np.bincount(owners[: len(alpha)], penalties, len(each))
        self.floats, self.tolerance = floats, floats.tolerance + 16 * (max(counts) + 2) * EPSILON_64

    def surely_refute(self) -> Mask:
        """Where `s(v) + β` is certainly below M / τ."""
        floats, domain, v = self.floats, self.floats.domain, self.v
        if (limit := domain.radius_squared) is None:
            lower, upper = domain.ends(floats.features)
            reach = size([lower, upper]).max()
            support = np.maximum(v * lower, v * upper).sum(axis=1)
        else:
            reach = np.sqrt(size([rounded(limit)])[0])
            norms = np.linalg.norm(domain.centre(v * floats.gain), axis=1)
            support = reach * norms + v @ floats.shift
        slack = self.tolerance * (reach * floats.size_per_unit + floats.size_at_zero)
        return np.asarray(floats.need - (support + self.beta) > slack)

    def norm_bounds(self) -> Floats:
        """At least ‖v‖, unless it is a NaN."""
        entries = size(self.v) + 2 * self.tolerance * self.floats.columns
        return np.asarray(np.linalg.norm(entries, axis=1))
