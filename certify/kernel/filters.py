"""Float comparisons that are sure, by the error bounds derived in docs/certificate.md.

A filter only ever says "certainly yes" or "unclear". Each test is written so that a NaN or an
infinite slack makes it unclear.
"""

import math
import threading
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel import exact
from certify.kernel.domains import Box, NormRange
from certify.kernel.evidence import WitnessBlock
from certify.kernel.floats import Floats, Indices, Mask, row_slices, widen
from certify.kernel.model import Model
from certify.kernel.statement import Statement

EPSILON_64, RANGE_64 = 2.0**-52, 2.0**150
EPSILON_32, RANGE_32 = 2.0**-23, 2.0**40
# One tile of float32 logits stays in a core's cache.
TILE_POINTS, TILE_RIVALS = 256, 2048


def size(values: ArrayLike, limit: float = RANGE_64) -> Floats:
    """|x|, raised so that underflow is a relative error, and infinite if overflow is possible."""
    magnitude = np.abs(widen(np.asarray(values)))
    return np.where(magnitude <= limit, magnitude + 1 / limit, np.inf)


def rounded(value: Fraction) -> float:
    return float(value) if abs(value) <= RANGE_64 else math.inf


class Filter:
    """Shows, for most witnesses, that they lie in the domain and beat their rivals."""

    def __init__(self, head: Model, statement: Statement) -> None:
        self.head, self.statement = head, statement
        domain, d = statement.domain, head.shape[1]
        self.centred = isinstance(domain, NormRange) and domain.centred
        self.gain = domain.gain if isinstance(domain, NormRange) else np.ones(d)
        self.shift = domain.shift if isinstance(domain, NormRange) else np.zeros(d)
        self.need = rounded(exact.required_gap(statement))
        self.tolerance = 4 * (3 * d + 16) * EPSILON_64
        # A maximum may flush a subnormal, so the smallest normal number is added.
        largest = np.maximum(head.weights.max(axis=0), -head.weights.min(axis=0))
        columns = size(largest) + float(np.finfo(largest.dtype).tiny)
        self.size_per_unit = 2 * size(self.gain) @ columns
        self.size_at_zero = size(self.shift) @ columns + size(head.bias).max() + size(self.need)
        self._projection: tuple[bytes, Floats, Floats] | None = None
        self._lock = threading.Lock()

    def inside(self, block: WitnessBlock) -> Mask:
        """Which points certainly lie in the domain."""
        domain, d = self.statement.domain, self.head.shape[1]
        points = self._centre(self._points(block))
        error = self.tolerance * 2 * self._point_sizes(block)
        if isinstance(domain, Box):
            error = error[:, None]
            return np.all((points - error > domain.lower) & (points + error < domain.upper), axis=1)
        limit = float(min(exact.radius_squared(domain), Fraction(RANGE_64) ** 4))
        norms = np.sqrt(np.einsum("ij,ij->i", points, points))
        return (norms + math.sqrt(d) * error) ** 2 < limit

    def threats(self, block: WitnessBlock) -> list[Indices]:
        """For each point, the rivals that float64 cannot show to be beaten, worst first."""
        z = self._centre(self._points(block)) * self.gain + self.shift
        logits = np.empty((len(z), self.head.shape[0]))
        for rows in row_slices(*self.head.shape, cells=2**17):
            logits[:, rows] = z @ widen(self.head.weights[rows]).T + self.head.bias[rows]
        threats = []
        for k, row, slack in zip(block.classes, logits, self._slack(block), strict=True):
            lead = row[k] - row - self.need
            unclear = self.statement.competing & ~(lead > slack)
            unclear[k] = False
            rivals = np.flatnonzero(unclear)
            threats.append(rivals[np.argsort(lead[rivals])])
        return threats

    def wins(self, block: WitnessBlock) -> Mask:
        """Which points certainly beat every rival, by one sweep in float32."""
        gap, slack = self.sweep(block)
        return gap - self.need > slack

    def sweep(self, block: WitnessBlock) -> tuple[Floats, Floats]:
        """Each point's least gap in float32, and how far from the truth that may be."""
        rows, columns = self._projected(block.basis)
        count, m = block.coordinates.shape
        y = np.column_stack([widen(block.coordinates), np.ones(count)])
        slack = self._slack(block) + 4 * (m + 8) * EPSILON_32 * (size(y, RANGE_32) @ columns)
        y = y.astype(np.float32)
        own = np.einsum("ij,ij->i", y, rows[block.classes])
        best = [
            self._best_rival(y[part], block.classes[part], rows)
            for part in row_slices(count, 1, cells=TILE_POINTS)
        ]
        return widen(own) - widen(np.concatenate(best)), slack

    def _best_rival(self, y: Floats, classes: Indices, rows: Floats) -> Floats:
        best = np.full(len(y), -np.inf, np.float32)
        buffer = np.empty((len(y), TILE_RIVALS), np.float32)
        for part in row_slices(len(rows), 1, cells=TILE_RIVALS):
            logits = np.matmul(y, rows[part].T, out=buffer[:, : part.stop - part.start])
            logits[:, ~self.statement.competing[part]] = -np.inf
            here = np.flatnonzero((part.start <= classes) & (classes < part.stop))
            logits[here, classes[here] - part.start] = -np.inf
            best = np.maximum(best, logits.max(axis=1))
        return best

    def _projected(self, basis: Floats | None) -> tuple[Floats, Floats]:
        """Logits per unit of each coordinate and at zero, less class 0's; and column sizes."""
        key = b"" if basis is None else widen(basis).tobytes()
        with self._lock:
            if self._projection is None or self._projection[0] != key:
                self._projection = None
                self._projection = (key, *self._project(basis))
            return self._projection[1:]

    def _project(self, basis: Floats | None) -> tuple[Floats, Floats]:
        n, d = self.head.shape
        directions = self._centre(np.eye(d) if basis is None else widen(basis)) * self.gain
        directions = np.vstack([directions, self.shift])

        def project(part: slice) -> Any:
            logits = widen(self.head.weights[part]) @ directions.T
            logits[:, -1] += self.head.bias[part]
            return logits

        # Gaps ignore what all rows share, and without it float32 resolves them better.
        shared = project(slice(0, 1))
        rows = np.empty((n, len(directions)), np.float32)
        for part in row_slices(n, d):
            rows[part] = project(part) - shared
        return rows, size(np.maximum(rows.max(axis=0), -rows.min(axis=0)), RANGE_32)

    def _centre(self, vectors: Floats) -> Floats:
        return vectors - vectors.mean(axis=1, keepdims=True) if self.centred else vectors

    def _slack(self, block: WitnessBlock) -> Floats:
        return self.tolerance * (self._point_sizes(block) * self.size_per_unit + self.size_at_zero)

    @staticmethod
    def _points(block: WitnessBlock) -> Floats:
        coordinates = widen(block.coordinates)
        return coordinates if block.basis is None else coordinates @ widen(block.basis)

    @staticmethod
    def _point_sizes(block: WitnessBlock) -> Floats:
        """For each point, a bound on every entry and on every partial sum that forms one."""
        sizes = size(block.coordinates)
        return sizes.max(axis=1) if block.basis is None else sizes @ size(block.basis).max(axis=1)
