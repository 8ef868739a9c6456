"""The spanning rule: near these rounded weights lie exact ones, a refutation with v = 0."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from certify.kernel.arrays import MAX_CLASSES, Arrays
from certify.kernel.errors import require
from certify.kernel.filters import Filter
from certify.kernel.floats import EPSILON_64, Floats, positive_number, row_slices, size, widen
from certify.kernel.integers import Ceiling, Integers, fraction, integers, whole
from certify.kernel.problem import Problem
from certify.kernel.rules.combination import Means, Refutation
from certify.kernel.rules.item import Ruling
from certify.kernel.statement import Statement


@dataclass(frozen=True)
class Spanning(Refutation):
    """Moving the weights by at most `correction` cancels v, as the rows span with `sigma`."""

    version = 2
    correction: int
    sigma: float
    constant: float

    @classmethod
    def read(cls, arrays: Arrays, statement: Statement) -> list[Self]:
        spans: list[list[Self]] = []
        while f"{(name := f'span.{len(spans)}')}.classes" in arrays.left:
            claims = arrays.take(f"{name}.classes", "I64", None).tolist()
            rows = tuple(arrays.take(f"{name}.rivals", "I64", None).tolist())
            require(claims and 1 <= len(rows) <= MAX_CLASSES, f"{name!r} is empty or too large")
            weights = arrays.take(f"{name}.weights", "I32 I64", len(claims), len(rows)).tolist()
            corrections = arrays.take(f"{name}.corrections", "I64", len(claims)).tolist()
            sigma = positive_number(arrays.take(f"{name}.sigma", "F64", 1), "a span's σ")
            constant = positive_number(arrays.take(f"{name}.constant", "F64", 1), "a span's c")
            each = zip(claims, weights, corrections, strict=True)
            spans.append([cls(k, rows, tuple(own), rho, sigma, constant) for k, own, rho in each])
        return [item for span in spans for item in span]

    def judge(self, problem: Problem, floats: Filter | None) -> Ruling:
        if fault := self.malformed(problem):
            return self.ruling(fault)
        if not (whole(self.correction) and 0 <= self.correction < min(self.weights)):
            return self.ruling("the refutation's correction is not from 0 to below every weight")
        if not (ceiling := self.ceiling(problem)).at_most(problem.need):
            return self.ruling("the refutation's inequality does not hold")
        if not self._cancels(problem, floats):
            return self.ruling("the refutation's weights leave more than its correction can cancel")
        if not self._spans(problem, exact=floats is None):
            return self.ruling("the refutation's rows do not span the features with its σ")
        return self.ruling(None, strict=ceiling.below(problem.need))

    def ceiling(self, problem: Problem) -> Ceiling:
        """At least `β / Σα` for the corrected weights."""
        table, denominator = problem.exact_rows(self.claim, np.array(self.rows), slopes=False)
        beta, total = table[:, 0], denominator * sum(self.weights)
        spread = beta @ beta - Fraction(sum(beta) ** 2, len(beta))
        linear = Fraction(np.array(self.weights, object) @ beta, total)
        return Ceiling(linear, Fraction(self.correction, total) ** 2 * spread)

    def _cancels(self, problem: Problem, floats: Filter | None) -> bool:
        """Whether ‖v‖ ≤ σρ."""
        limit = fraction(self.sigma) * self.correction / sum(self.weights)
        if floats is not None:
            [bound] = Means(floats, [(self.claim, self.rows, self.weights)]).norm_bounds()
            if np.isfinite(bound) and fraction(bound) <= limit:
                return True
        mean, q = self.mean(problem)
        return bool(sum(mean[0, :-1] ** 2) <= (q * limit) ** 2)

    def _spans(self, problem: Problem, *, exact: bool) -> bool:
        (n, d), m = problem.head.shape, len(self.rows)
        sides = np.array(problem.question.sides(self.claim, np.array(self.rows)))
        if (sides[0] == sides[0, 0]).all():
            # A correction sums to zero, so it does not see this class. Score n has no weights.
            sides[0] = n

        def rows(part: slice) -> Floats:
            scores = sides[:, part]
            both = np.zeros((*scores.shape, d + 1))
            both[scores < n, :d] = widen(problem.head.weights[scores[scores < n]])
            both[0, :, d] = self.constant
            return both

        key = sides.tobytes() + np.array([self.sigma, self.constant]).tobytes()
        with problem.lock:
            if key not in problem.spans:
                problem.spans[key] = m > d and n >= d and exceeds(rows, m, d + 1, self.sigma, exact)
            return problem.spans[key]


def exceeds(rows: Callable[[slice], Floats], m: int, width: int, sigma: float, exact: bool) -> bool:
    """Whether B's singular values exceed σ, as docs/specification/refutations.md derives it.

    `rows` gives some of B's m rows, as two float64 matrices whose exact difference they are.
    """
    if not exact:
        rest, squares = np.identity(width) * (-2 * sigma * sigma), 2 * width * _squares([[sigma]])
        for part in row_slices(m, width, cells=2**23):
            block = np.subtract(*rows(part))
            rest += block.T @ block
            squares += _squares(block)
        try:
            # Nothing is assumed about this factor: what it leaves is measured.
            factor = np.linalg.cholesky(rest)
        except np.linalg.LinAlgError:
            factor = rest[:, :0]
        slack = 4 * (m + width + 16) * EPSILON_64 * (squares + _squares(factor))
        if np.sqrt(_squares(rest - factor @ factor.T)) + slack < sigma * sigma / 2:
            return True
    (plus, minus), q = integers(rows(slice(None)))
    matrix, level = plus - minus, (q * fraction(sigma)) ** 2
    if not exact and np.isfinite(rest).all():
        # One vector with a short image spares a wrong file the long way below.
        x = integers(np.linalg.eigh(rest)[1][:, 0])[0]
        if x.any() and sum((matrix @ x) ** 2) <= level * (x @ x):
            return False
    identity = np.identity(width, object)
    return _definite(matrix.T @ matrix * level.denominator - identity * level.numerator)


def _squares(rows: Floats | list[list[float]]) -> float:
    return sum(float((size(row) ** 2).sum()) for row in rows)


def _definite(matrix: Integers) -> bool:
    """Elimination that rounds down. The first scale is quick, and the second never misses."""
    order = len(matrix)
    for scale in (4 * order**2, 4 * order**2 * abs(matrix.trace()) ** order):
        rest = matrix * scale - np.identity(order, object) * order**2
        while len(rest) and rest[0, 0] > 0:
            rest = rest[1:, 1:] - np.outer(rest[0, 1:], rest[0, 1:]) // rest[0, 0]
        if not len(rest):
            return True
    return False
