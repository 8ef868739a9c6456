"""A weighted mean of a claim's rows in float64, under the bounds of docs/refutations.md."""

import numpy as np

from certify.kernel.filters import Filter, rounded, size
from certify.kernel.floats import EPSILON_64, row_slices, widen


class Mean:
    def __init__(self, floats: Filter, claim: int, rows: tuple[int, ...], weights: tuple[int, ...]):
        head, (n, d), total = floats.head, floats.head.shape, sum(weights)
        alpha = np.array([weight / total for weight in weights])
        sides = np.concatenate(floats.problem.question.sides(claim, np.array(rows)))
        scores, positions = np.unique(sides, return_inverse=True)
        shares, classes = np.bincount(positions, np.append(alpha, -alpha)), scores[scores < n]
        parts = row_slices(len(classes), d, cells=2**16)
        self.v = np.sum([shares[p] @ widen(head.weights[classes[p]]) for p in parts], axis=0)
        self.beta = shares @ np.append(
            head.bias[classes], floats.thresholds[scores[scores >= n] - n]
        )
        self.floats, self.tolerance = floats, floats.tolerance + 16 * (len(rows) + 2) * EPSILON_64

    def surely_refutes(self) -> bool:
        """Whether `s(v) + β` is certainly below M / τ."""
        floats, domain, v = self.floats, self.floats.domain, self.v
        if (limit := domain.radius_squared) is None:
            ends = np.array(domain.ends(len(v)))
            reach, support = size(ends).max(), (v * ends).max(axis=0).sum()
        else:
            reach = np.sqrt(size([rounded(limit)])[0])
            support = reach * np.linalg.norm(domain.centre(v * floats.gain)) + v @ floats.shift
        slack = self.tolerance * (reach * floats.size_per_unit + floats.size_at_zero)
        return bool(floats.need - (support + self.beta) > slack)

    def norm_bound(self) -> float:
        """At least ‖v‖, unless it is a NaN."""
        return float(np.linalg.norm(size(self.v) + 2 * self.tolerance * self.floats.columns))
