"""The screen for many classes of a head that is not wide, in a ball, without torch.

Taking working sets one at a time would cost more in Python than in solving them. So all but DAQP's
own call is done for a batch at once. It is a first pass, which leaves close cases ambiguous.

A point is priced against the rivals in tiers: against the next only if it beats the last, and never
against a rival that cannot reach it.
"""

from collections.abc import Iterator

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask, row_slices
from certify.machine.budget import Budget
from certify.search.geometry import Geometry, gaps_at
from certify.search.least_distance import NOISE, TIE, reach
from certify.search.screened import NO_ROW, Screened

# How many numbers a batch's atoms may hold, and how many points are priced together.
BATCH_CELLS, POINTS_AT_ONCE = 2**20, 64
# The fewest rivals that a round adds, each the best of a group of at least so many.
FEW, GROUP = 48, 16
# The first tier of rivals, and by how much each outgrows the last.
FIRST_TIER, TIER = 4096, 16
# The level, as a share of the ceiling. It is high, so that float32 can confirm most wins.
AIM = 0.03


class Rivals:
    """The contenders, by the highest logit that each can reach in the ball."""

    def __init__(self, geometry: Geometry) -> None:
        weights, self.needs = geometry.weights, geometry.need + geometry.handicaps
        slopes = geometry.centre((weights - weights.mean(axis=0, dtype=float)) * geometry.gain)
        # A logit is a row's product with (x, 1).
        self.table = np.column_stack([slopes, geometry.offsets])
        highest = np.linalg.norm(slopes, axis=1) + geometry.offsets
        self.few = max(FEW, slopes.shape[1])
        contenders = np.flatnonzero(geometry.problem.contenders)
        self.order = contenders[np.argsort(-highest[contenders])]
        self.falling_reach = -highest[self.order]
        self.places = np.full(len(weights), len(self.order))
        self.places[self.order] = np.arange(len(self.order))
        self.columns = np.ascontiguousarray(self.table[self.order].T, np.float32)

    def worst(self, claims: Indices, x: Floats) -> tuple[Indices, Mask]:
        """Some of the highest rivals in the first tier that beats each point, and if none does."""
        y = np.column_stack([x, np.ones(len(x))])
        level = np.vecdot(self.table[claims], y) - self.needs[claims]
        threats = self.falling_reach.searchsorted(-level, side="right")
        rivals, won = np.zeros((len(x), self.few), np.int64), np.zeros(len(x), bool)
        going, tier = np.argsort(threats), FIRST_TIER
        while len(going):
            for some in (going[part] for part in row_slices(len(going), 1, POINTS_AT_ONCE)):
                logits = self._logits(claims[some], y[some], min(tier, int(threats[some].max())))
                tops = logits.max(axis=1)
                won[some] = level[some] - tops.max(axis=1) > NOISE
                beaten = np.flatnonzero(~won[some])
                rivals[some[beaten]] = self._best_of_groups(logits, tops, beaten)
            going, tier = going[won[going] & (threats[going] > tier)], tier * TIER
        return rivals, won

    def _logits(self, claims: Indices, y: Floats, count: int) -> Floats:
        """Of the first `count` rivals or a few more, by point, place in a group, and group."""
        groups = min(max(self.few, -(-count // GROUP)), 32 * self.few)
        logits = np.empty((len(y), max(1, -(-count // groups)) * groups), np.float32)
        count = min(logits.shape[1], len(self.order))
        np.matmul(y.astype(np.float32), self.columns[:, :count], out=logits[:, :count])
        logits[:, count:] = -np.inf
        among = np.flatnonzero(self.places[claims] < count)
        logits[among, self.places[claims[among]]] = -np.inf
        return logits.reshape(len(y), -1, groups)

    def _best_of_groups(self, logits: Floats, tops: Floats, points: Indices) -> Indices:
        """The top rival in each of the best groups: far cheaper than the best rivals of all."""
        best = np.argpartition(tops[points], -self.few, axis=1)[:, -self.few :]
        places = best + tops.shape[1] * logits[points[:, None], :, best].argmax(axis=2)
        real = tops[points[:, None], best] > -np.inf
        return np.where(real, self.order.take(places, mode="clip"), NO_ROW)

    def atoms(self, claims: Indices, rows: Indices) -> Floats:
        """As `Geometry.atoms`, for a batch. An empty slot holds an atom that is never active."""
        atoms = self.table[claims, None] - self.table.take(rows, axis=0)
        atoms[:, :, -1] -= self.needs[claims, None]
        atoms[rows == NO_ROW] = np.arange(atoms.shape[2]) == atoms.shape[2] - 1
        return np.asarray(atoms / np.sqrt(np.vecdot(atoms, atoms)).clip(min=1e-300)[:, :, None])


def screen_narrow(rivals: Rivals, claims: Indices, budget: Budget) -> Iterator[Screened]:
    width = rivals.table.shape[1]
    for part in row_slices(len(claims), width * (width + rivals.few), cells=BATCH_CELLS):
        yield from _screen(rivals, claims[part], budget)


def _screen(rivals: Rivals, claims: Indices, budget: Budget) -> Iterator[Screened]:
    x = rivals.table[claims, :-1]
    x = x / np.linalg.norm(x, axis=1, keepdims=True).clip(min=NOISE)
    rows: Indices = np.zeros((len(x), 0), np.int64)
    alpha: Floats = np.zeros((len(x), 0))
    ceiling, rounds = np.ones(len(x)), 8 + x.shape[1] // 4
    for done in range(1, rounds + 1):
        budget.check()
        new, won = rivals.worst(claims, x)
        yield Screened(claims[won], won[won], ~won[won], x[won], rows[won], alpha[won])
        if won.all():
            return
        new[(new[:, :, None] == rows[:, None, :]).any(axis=2)] = NO_ROW
        claims, ceiling, rows = claims[~won], ceiling[~won], np.hstack([rows, new])[~won]
        atoms, active = (
            rivals.atoms(claims, rows),
            np.pad(alpha[~won] > 0, ((0, 0), (0, rivals.few))),
        )
        x, alpha, solved = reach(atoms, active, AIM * ceiling)
        mean = np.einsum("ij,ijk->ik", alpha, atoms)
        bound = np.linalg.norm(mean[:, :-1], axis=1) + mean[:, -1]
        ceiling = np.minimum(ceiling, np.where(alpha.any(axis=1), bound, 1))
        # The rows that have weight are kept, and some of those that nearly do.
        gaps = np.where(alpha > 0, -np.inf, gaps_at(atoms, x))
        kept = np.argsort(gaps, axis=1)[:, : x.shape[1] + 2 + 4 * done]
        rows, alpha = np.take_along_axis(rows, kept, 1), np.take_along_axis(alpha, kept, 1)
        refuted = ceiling < TIE
        ends = refuted | ~solved | (done == rounds)
        used = np.where(alpha[ends] > 0, rows[ends], NO_ROW)
        yield Screened(claims[ends], ~ends[ends], refuted[ends], x[ends], used, alpha[ends])
        if ends.all():
            return
        claims, x, rows, alpha, ceiling = (v[~ends] for v in (claims, x, rows, alpha, ceiling))
