"""Weighted means of claims' rows in float64, under the bounds of docs/refutations.md."""

from collections.abc import Sequence

import numpy as np

from certify.kernel.filters import Filter, rounded, size
from certify.kernel.floats import EPSILON_64, Floats, Mask, row_slices, widen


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
        self.floats, self.tolerance = floats, floats.tolerance + 16 * (max(counts) + 2) * EPSILON_64

    def surely_refute(self) -> Mask:
        """Where `s(v) + β` is certainly below M / τ."""
        floats, domain, v = self.floats, self.floats.domain, self.v
        if (limit := domain.radius_squared) is None:
            lower, upper = domain.ends(floats.features)
            reach, support = (
                size([lower, upper]).max(),
                np.maximum(v * lower, v * upper).sum(axis=1),
            )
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
