"""Positive weights on a few times d rows that make v vanish, by alternating projections.

A claim that fails deep inside the hull of its rows needs d + 1 of them, and Wolfe's method would
bring those in one at a time. With several times as many, nearly equal weights will do.
"""

from collections.abc import Iterator

import numpy as np

from certify.kernel.floats import Floats, Indices, row_slices
from certify.machine.budget import Budget
from certify.search.geometry import Geometry

# As shares of the mean weight: where low weights are reflected, and how low they may end.
FLOOR, LEAST = 0.1, 0.01
MOST_ROUNDS = 100
# A claim is given up when a round leaves more than this share of its shortfall.
STALLED = 0.97
# Relative to a diagonal of ones. It lets a table of lower rank be inverted.
RIDGE = 1e-9
# The room that is asked of the inequality, as a share of the offsets' spread.
ROOM = 0.02
POWER_STEPS = 20


class Table:
    """Rows `score[below] - score[above]` as slopes and offsets, or `score[below]` alone.

    If `folded`, they are functions of the search point, and otherwise of the features.
    """

    def __init__(
        self, geometry: Geometry, above: Indices | None, below: Indices, *, folded: bool
    ) -> None:
        self.geometry, self.above, self.below, self.folded = geometry, above, below, folded
        self.biases = geometry.offsets if folded else geometry.bias
        leaders = 0 if above is None else self.biases[above] - geometry.handicaps[above]
        self.offsets = self.biases[below] - leaders
        m, d = len(below), len(geometry.gain)
        self.mean = self.combine(np.full((1, m), 1 / m))[0]
        gram = np.zeros((d, d))
        for _, block in self._blocks(cells=2**23):
            block -= self.mean
            gram += block.T @ block
        self.trace = float(gram.trace())
        lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        gram[np.diag_indices(d)] += RIDGE * lengths**2
        self.inverse = np.linalg.inv(gram)
        # The direction in which the weights can change the mean offset and nothing else.
        self.lever = self.project(self.offsets[None], np.zeros((1, d)), total=0)[0]

    def slopes(self, classes: Indices) -> Floats:
        rows = self.geometry.weights[classes].astype(float, copy=False)
        return self.geometry.centre(rows * self.geometry.gain) if self.folded else rows

    def least_variance(self) -> float:
        """About the least eigenvalue of the centred slopes' Gram matrix."""
        x = np.random.default_rng(0).standard_normal(len(self.inverse))
        for _ in range(POWER_STEPS):
            x = self.inverse @ (x / np.linalg.norm(x))
        return float(1 / np.linalg.norm(x))

    def combine(self, alpha: Floats) -> Floats:
        return np.asarray(sum(alpha[:, part] @ block for part, block in self._blocks()))

    def project(self, alpha: Floats, targets: Floats, *, total: float = 1) -> Floats:
        """The nearest weights that sum to `total` and combine the slopes to `targets`."""
        alpha = alpha + (total - alpha.sum(axis=1, keepdims=True)) / alpha.shape[1]
        pull = (targets - self.combine(alpha)) @ self.inverse
        for part, block in self._blocks():
            alpha[:, part] += pull @ block.T
        return np.asarray(alpha - (pull @ self.mean)[:, None])

    def _blocks(self, cells: int = 2**19) -> Iterator[tuple[slice, Floats]]:
        for part in row_slices(len(self.below), len(self.geometry.gain), cells):
            block = self.slopes(self.below[part])
            yield part, block if self.above is None else block - self.slopes(self.above[part])


def balance(
    table: Table, targets: Floats, levels: Floats, budget: Budget
) -> tuple[Indices, Floats]:
    """Which targets were reached with a mean offset of at least their level, and the weights."""
    m, lever = len(table.below), table.lever
    movable = lever @ lever > 1e-20 * m * np.ptp(table.offsets) ** 2 > 0
    levels = levels + ROOM * lever.std()
    alpha = np.full((len(targets), m), 1 / m)
    going, shortfall = np.arange(len(targets)), np.full(len(targets), np.inf)
    for _ in range(MOST_ROUNDS):
        budget.check()
        moved = table.project(FLOOR / m + np.abs(alpha[going] - FLOOR / m), targets[going])
        if movable:
            lacking = (levels[going] - moved @ table.offsets).clip(min=0)
            moved += lacking[:, None] * lever / (lever @ lever)
        alpha[going] = moved
        left = np.linalg.norm((FLOOR / m - moved).clip(min=0), axis=1)
        hopeful = (moved.min(axis=1) < LEAST / m) & (left < STALLED * shortfall)
        going, shortfall = going[hopeful], left[hopeful]
        if not len(going):
            break
    reached = np.flatnonzero(alpha.min(axis=1) >= LEAST / m)
    return reached, table.project(alpha[reached], targets[reached])
