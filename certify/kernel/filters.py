"""Float comparisons that are sure, by the error bounds of docs/specification/certificate.md.

A filter only ever says "certainly yes" or "unclear". Each test is written so that a NaN or an
infinite slack makes it unclear.
"""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, Self

import numpy as np

from certify.kernel.floats import (
    EPSILON_64,
    RANGE_64,
    Floats,
    Indices,
    Mask,
    row_slices,
    size,
    widen,
)
from certify.kernel.integers import integers
from certify.kernel.network.target import Target
from certify.kernel.network.tree import Tree
from certify.kernel.network.walk import walk
from certify.kernel.problem import Problem

EPSILON_32, RANGE_32 = 2.0**-23, 2.0**40
# One tile of float32 logits stays in the cache.
TILE_POINTS, TILE_RIVALS, SAMPLED_ROWS = 512, 2048, 1024

# Does what `best_rivals` does, in float32 or float64. One from outside must be trusted.
Sweep = Callable[[Floats, Indices, Floats, Mask], Floats] | None
# Does what `walk` does, perhaps in shares. One from outside must be trusted too.
Walker = Callable[[Target, Tree], bool] | None


def best_rivals(y: Floats, classes: Indices, rows: Floats, rivals: Mask, t: float = 0) -> Floats:
    """For each `y[i]`, its largest product with a rival's row but `classes[i]`; softened by t."""
    everyone, buffer = np.flatnonzero(rivals), np.empty((TILE_RIVALS, len(y)), np.float32)
    tops = np.full((TILE_RIVALS if t else 1, len(y)), -np.inf, np.float32)
    for some in (everyone[part] for part in row_slices(len(everyone), 1, cells=TILE_RIVALS)):
        logits = np.matmul(rows.take(some, axis=0), y.T, out=buffer[: len(some)])
        places = some.searchsorted(classes)
        here = np.flatnonzero(some.take(places, mode="clip") == classes)
        logits[places[here], here] = -np.inf
        np.maximum(top := tops[: len(some)], logits if t else logits.max(axis=0), out=top)
    return soft_top(widen(tops.T), len(rows), t) if t else widen(tops[0])


def soft_top(tops: Floats, n: int, t: float) -> Floats:
    """At least `t ln(Σ exp(logit / t) / (n - 1))`, from the top logit at each place in a tile."""
    top, tiles = tops.max(axis=1), -(-n // tops.shape[1])
    halvings = ((top[:, None] - tops) * (1.44 / t)).clip(max=60).astype(np.int32)
    mantissa, exponent = np.frexp(np.ldexp(1.0, -halvings).sum(axis=1) * tiles / (n - 1))
    return top + t * np.minimum(0, 0.693 * exponent + mantissa - 0.99)


def rounded(value: Fraction) -> float:
    return float(value) if abs(value) <= RANGE_64 else math.inf


@dataclass(frozen=True, eq=False)
class Points:
    """For `claims[i]`, the exact product `coordinates[i] @ basis`, or else `coordinates[i]`."""

    claims: Indices
    coordinates: Floats
    basis: Floats | None = None

    def select(self, rows: Mask | Indices | slice) -> Self:
        return type(self)(self.claims[rows], self.coordinates[rows], self.basis)


class Filter:
    """Shows, for most points, that they lie in the domain and that their claim's rows hold."""

    def __init__(self, problem: Problem, sweep: Sweep = None, walker: Walker = None) -> None:
        self.best_rivals, self.walk = sweep or best_rivals, walker or walk
        self.problem, self.head, self.domain = problem, problem.head, problem.domain
        head, self.features = problem.head, problem.head.shape[1]
        self.gain, self.shift = self.domain.gain_and_shift(self.features)
        self.need, self.penalties = rounded(problem.need), problem.penalties
        if 1 / RANGE_32 < (temperature := problem.question.t / problem.scale) < RANGE_32:
            self.best_rivals = partial(best_rivals, t=float(temperature))
        thresholds = problem.question.thresholds
        numerators, q = integers([] if thresholds is None else thresholds)
        self.thresholds = np.array([rounded(Fraction(p, q) / problem.scale) for p in numerators])
        self.tolerance = 4 * (3 * self.features + 16) * EPSILON_64
        # A maximum may flush a subnormal, so the smallest normal number is added.
        largest = np.abs(head.column_range).max(axis=0)
        self.columns = columns = size(largest) + float(np.finfo(largest.dtype).tiny)
        self.size_per_unit = 2 * size(self.gain) @ columns
        self.size_at_zero = size(self.shift) @ columns + size(head.bias).max() + size(self.need)
        self.size_at_zero += size(self.thresholds).max(initial=0)
        self.size_at_zero += size(self.penalties[self.penalties != 0]).max(initial=0)
        self._projection: dict[bytes, tuple[Floats, ...]] = {}
        self._lock = threading.Lock()

    def inside(self, block: Points) -> Mask:
        """Which points certainly lie in the domain."""
        errors = self.tolerance * 2 * self._point_sizes(block)
        return self.domain.surely_contains(self.domain.centre(self._points(block)), errors)

    def doubtful_rows(self, block: Points) -> list[Indices]:
        """For each point, the rows that float64 cannot show to hold, worst first."""
        doubtful = []
        for (rows, leads), slack in zip(self.leads(block), self._slack(block), strict=True):
            unclear = self.problem.question.unclear(leads - slack, self.problem.scale)
            doubtful.append(rows[unclear][np.argsort(leads[unclear])])
        return doubtful

    def leads(self, block: Points) -> Iterator[tuple[Indices, Floats]]:
        """For each point, its claim's rows and by how much each exceeds the margin in float64."""
        n, d = self.head.shape
        z = self.domain.centre(self._points(block)) * self.gain + self.shift
        scores = np.empty((len(z), n + len(self.thresholds)))
        scores[:, n:] = self.thresholds
        for part in row_slices(n, d, cells=2**17):
            scores[:, part] = z @ widen(self.head.weights[part]).T + self.head.bias[part]
        for claim, score in zip(block.claims.tolist(), scores, strict=True):
            rows = self.problem.rows(claim)
            above, below = self.problem.question.sides(claim, rows)
            least, most = score - self.penalties, score + self.penalties
            yield rows, least[above] - most[below] - self.need

    def sweeps(self, block: Points) -> bool:
        """Whether the float32 sweep applies, and has enough points to repay its projection."""
        many = block.basis is not None or len(block.claims) > self.features
        return many and self.problem.question.about_classes

    def wins(self, block: Points) -> Mask:
        """Which points certainly beat every rival, by one sweep in float32."""
        gap, slack = self.sweep(block, skip=not self.problem.question.t)
        return gap - self.need > slack

    def sweep(self, block: Points, *, skip: bool = False) -> tuple[Floats, Floats]:
        """Each class's least gap in float32, and its error. `skip` omits rivals far behind."""
        rows, columns, spread, lengths = self._projected(block.basis)
        count, m = block.coordinates.shape
        y = np.column_stack([widen(block.coordinates), np.ones(count)])
        slack = self._slack(block) + 4 * (m + 8) * EPSILON_32 * (size(y, RANGE_32) @ columns)
        y = y.astype(np.float32)
        gaps = widen(np.einsum("ij,ij->i", y, rows[block.claims]))
        # `rows` hold each class as a rival, with its penalty added.
        gaps -= 2 * self.penalties[block.claims]
        # By Cauchy–Schwarz, a row that is shorter than this cannot come close.
        level = (gaps - self.need - 2 * slack) / (1.001 * np.linalg.norm(widen(y) * spread, axis=1))
        for some in np.array_split(np.argsort(level), 1 + count // TILE_POINTS):
            rivals = self.problem.contenders & ~(skip & (lengths < level[some].min(initial=np.inf)))
            gaps[some] -= widen(self.best_rivals(y[some], block.claims[some], rows, rivals))
        return gaps, slack

    def _projected(self, basis: Floats | None) -> tuple[Floats, ...]:
        key = b"" if basis is None else widen(basis).tobytes()
        with self._lock:
            if key not in self._projection:
                self._projection.clear()
                self._projection[key] = self._project(basis)
            return self._projection[key]

    def _project(self, basis: Floats | None) -> tuple[Floats, ...]:
        """Logits per coordinate and at zero; their columns' sizes and spreads; their lengths."""
        n, d = self.head.shape
        directions = self.domain.centre(np.eye(d) if basis is None else widen(basis)) * self.gain
        directions = np.vstack([directions, self.shift])

        def project(part: slice) -> Any:
            logits = widen(self.head.weights[part]) @ directions.T
            logits[:, -1] += self.head.bias[part] + self.penalties[part]
            return logits

        # Gaps ignore what all rows share, and without it float32 resolves them better.
        sample = project(slice(0, n, 1 + n // SAMPLED_ROWS))
        shared, spread = sample.mean(axis=0), size(sample.std(axis=0))
        rows, lengths = np.empty((n, len(directions)), np.float32), np.empty(n)
        for part in row_slices(n, d):
            rows[part] = project(part) - shared
            lengths[part] = np.linalg.norm(widen(rows[part]) / spread, axis=1)
        columns = size([rows.max(axis=0), rows.min(axis=0)], RANGE_32).max(axis=0)
        return rows, columns, spread, lengths

    def _slack(self, block: Points) -> Floats:
        return self.tolerance * (self._point_sizes(block) * self.size_per_unit + self.size_at_zero)

    @staticmethod
    def _points(block: Points) -> Floats:
        coordinates = widen(block.coordinates)
        return coordinates if block.basis is None else coordinates @ widen(block.basis)

    @staticmethod
    def _point_sizes(block: Points) -> Floats:
        """For each point, a bound on every entry and on every partial sum that forms one."""
        sizes = size(block.coordinates)
        return sizes.max(axis=1) if block.basis is None else sizes @ size(block.basis).max(axis=1)
