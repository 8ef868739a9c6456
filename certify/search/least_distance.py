"""One claim's working set in the unit ball, solved by DAQP's dual active-set method.

The shortest x at which every atom reaches a level is a least-distance problem. If x lies outside
the ball, the multipliers bound the best margin by less than that level, and the level is lowered.
Each solve begins with the last one's active atoms, and runs outside Python's lock.
"""

from functools import lru_cache

import daqp
import numpy as np

from certify.kernel.floats import Floats, Indices, Mask
from certify.search.geometry import gaps_at, in_own_span
from certify.search.screened import Screened

# On atoms of length 1: a gap that may be rounding noise, and a ceiling that is taken for a tie.
NOISE, TIE = 1e-11, 1e-7
# The level, as a share of the least ceiling so far.
AIM = 0.003
# A win needs only a positive gap, so an atom may miss the level by this share: half the steps.
SHORTFALL = 0.8
MOST_LEVELS = 16
# Stands in for a ceiling that is already below zero, since a level must be positive.
LOW_CEILING = 1e-3
# One more variable raises every atom by this much a unit, so that there is always a solution.
SLACK = 1e-4
# DAQP's marks: a constraint that is active at its lower end, an optimum, and no upper end.
ACTIVE, OPTIMAL, ENDLESS = 3, 1, 1e30


class LeastDistance:
    """With `tight`, a refutation is the working set's best, and not one atom that would do."""

    def __init__(self, claim: int, x: Floats, *, tight: bool = False) -> None:
        self.claim, self.x, self.tight, self.solves = claim, x, tight, 0
        self.rows: Indices = np.zeros(0, np.int64)
        self.atoms, self.alpha = np.zeros((0, len(x) + 1)), np.zeros(0)
        # No point's least gap is above this.
        self.ceiling = 1.0

    @property
    def refuted(self) -> bool:
        return self.ceiling < TIE

    def wins_on(self, atoms: Floats) -> bool:
        return bool(gaps_at(atoms, self.x).min(initial=1) > NOISE)

    def add(self, rows: Indices, atoms: Floats) -> bool:
        """Whether any row was new."""
        new = (rows[:, None] != self.rows).all(axis=1)
        self.rows, self.atoms = np.append(self.rows, rows[new]), np.vstack([self.atoms, atoms[new]])
        self.alpha = np.append(self.alpha, np.zeros(len(self.rows) - len(self.alpha)))
        return bool(new.any())

    def beat(self, rows: Indices, atoms: Floats, few: int, most_solves: int) -> bool:
        """Add the worst `few` of these rows until x wins on them all, if it can."""
        while not self.wins_on(atoms):
            worst = np.argsort(gaps_at(atoms, self.x))[:few]
            if self.solves >= most_solves or not self.add(rows[worst], atoms[worst]):
                return False
            if not self.solve() or self.refuted:
                return False
        return True

    def solve(self) -> bool:
        """Move until x wins on the working set or the weights refute. False if neither came."""
        self.solves += 1
        slopes, beta = self.atoms[:, :-1], self.atoms[:, -1]
        alone = np.sqrt(np.vecdot(slopes, slopes)) + beta
        if self.tight and alone.min() < TIE:
            self.ceiling = min(self.ceiling, LOW_CEILING)
        elif alone.min() < self.ceiling:
            self.ceiling = float(alone.min())
            if self.refuted:
                self.alpha = 1.0 * (np.arange(len(alone)) == alone.argmin())
                return True
        slack = SLACK
        for _ in range(MOST_LEVELS):
            if not self._reach(AIM * (before := self.ceiling), slack):
                return False
            if self.wins_on(self.atoms):
                self._prune()
                return True
            mean = self.alpha @ self.atoms
            self.ceiling = min(self.ceiling, float(np.linalg.norm(mean[:-1]) + mean[-1]))
            if self.refuted:
                return True
            if self.ceiling > before / 2:
                # The slack has taken the place of a long step.
                slack /= 10
        return False

    def screened(self, *, won: bool = False) -> Screened:
        used = self.alpha > 0
        fields = self.claim, won, self.refuted, self.x, self.rows[used], self.alpha[used]
        return Screened(*(np.array([field]) for field in fields))

    def _reach(self, level: float, slack: float) -> bool:
        # The solution lies in the atoms' span, which is a smaller problem if they are few.
        are_few = 2 * len(self.atoms) < len(self.x)
        span, atoms = in_own_span(self.atoms) if are_few else (None, self.atoms)
        matrix = atoms.copy()
        matrix[:, -1] = slack
        lower, shortfall = 1 - atoms[:, -1] / level, 1e-6 if self.tight else SHORTFALL
        if not (found := _shortest_point(matrix, lower, self.alpha > 0, shortfall)):
            return False
        y, alpha = found[0][:-1], -found[1].clip(max=0)
        x = level * (y if span is None else span @ y)
        self.alpha = alpha / (alpha.sum() or 1)
        # On the sphere the gaps are mostly larger, but the biases may favour the centre.
        length = max(float(np.linalg.norm(x)), NOISE)
        self.x = max(x / length, x / max(length, 1), key=lambda x: gaps_at(self.atoms, x).min())
        return True

    def _prune(self) -> None:
        """Keep the rows that have weight, and as many again of those that nearly do."""
        gaps = np.where(self.alpha > 0, -np.inf, gaps_at(self.atoms, self.x))
        kept = np.argsort(gaps)[: 8 * self.solves + 2 * np.count_nonzero(self.alpha)]
        self.rows, self.atoms, self.alpha = self.rows[kept], self.atoms[kept], self.alpha[kept]


def reach(atoms: Floats, active: Mask, levels: Floats) -> tuple[Floats, Floats, Mask]:
    """`LeastDistance._reach` for a batch: the points, their weights, and which were found.

    That method does not call this one, since a batch of one slows its screen by a quarter.
    """
    matrices, lower = atoms.copy(), 1 - atoms[:, :, -1] / levels[:, None]
    matrices[:, :, -1] = SLACK
    y, alpha = np.zeros(atoms.shape[::2]), np.zeros(active.shape)
    solved = np.zeros(len(y), bool)
    for i, problem in enumerate(zip(matrices, lower, active, strict=True)):
        if found := _shortest_point(*problem, SHORTFALL):
            (y[i], alpha[i]), solved[i] = found, True
    alpha = np.maximum(-alpha, 0)
    x = levels[:, None] * y[:, :-1]
    lengths = np.maximum(np.linalg.norm(x, axis=1, keepdims=True), NOISE)
    outer, inner = x / lengths, x / np.maximum(lengths, 1)
    further = gaps_at(atoms, outer).min(axis=1) >= gaps_at(atoms, inner).min(axis=1)
    x = np.where(further[:, None], outer, inner)
    return x, alpha / np.maximum(alpha.sum(axis=1, keepdims=True), 1e-300), solved


def _shortest_point(
    matrix: Floats, lower: Floats, active: Mask, shortfall: float
) -> tuple[Floats, Floats] | None:
    """The shortest y with `matrix @ y ≥ lower - shortfall`, and multipliers that are at most 0."""
    identity, zeros, upper = _constants(*matrix.shape)
    steps = 50 * len(lower)
    for start in (active * np.intc(ACTIVE), np.zeros(len(lower), np.intc)):
        y, _, status, details = daqp.solve(
            identity, zeros, matrix, upper, lower, start, iter_limit=steps, primal_tol=shortfall
        )
        if status == OPTIMAL:
            return y, details["lam"]
    return None


@lru_cache(maxsize=4)
def _constants(count: int, width: int) -> tuple[Floats, Floats, Floats]:
    return np.identity(width), np.zeros(width), np.full(count, ENDLESS)
