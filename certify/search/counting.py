"""Looks for a point at which few rivals beat a class, by minimising a smooth count of them.

The loss is logistic in the rivals' gaps. It sharpens step by step, and a rival that is far ahead
loses its weight, so that it is given up. The largest margin would be a poor guide: where it is
negative, d + 1 rivals share it.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.rules.point import WitnessBlock
from certify.machine.budget import Budget
from certify.search.geometry import Geometry, gaps_at
from certify.search.newton import Interior

# The gaps, on atoms of length 1, over which the loss goes from a loss to a win.
WIDTHS = np.geomspace(1e-1, 1e-5, 14)
# How many rivals each pricing may add, besides those that are let off.
FEW_RIVALS = 256
PRICINGS = 8


def propose_by_counting(geometry: Geometry, claim: int, budget: Budget) -> Iterator[WitnessBlock]:
    interior, spare = Interior.of(geometry), geometry.problem.question.spare
    rows = geometry.worst_rows(claim, geometry.first_guess(claim), spare + FEW_RIVALS)
    atoms, weights, x = geometry.atoms(claim, rows)[0], np.ones(len(rows)), interior.inner_point()
    for width in WIDTHS:
        for _ in range(PRICINGS):
            budget.check()
            slopes, offsets = atoms[:, :-1] @ interior.span / width, atoms[:, -1] / width
            x = interior.minimise(partial(_logistic, slopes, offsets, weights), 1.0, x)
            point, known = interior.span @ x, len(rows)
            rows = _with(rows, geometry.worst_rows(claim, point, spare + FEW_RIVALS))
            atoms = np.vstack([atoms, geometry.atoms(claim, rows[known:])[0]])
            weights = np.append(weights, np.ones(len(rows) - known))
            gaps = gaps_at(atoms, point)
            if np.count_nonzero(gaps <= 0) <= spare:
                yield WitnessBlock(np.array([claim]), geometry.points(point[None]))
            if (gaps[known:] > 0).all():
                break
        weights = 1 / (1 + np.logaddexp(0, -gaps / width))


def _with(rows: Indices, more: Indices) -> Indices:
    return np.append(rows, np.setdiff1d(more, rows))


def _logistic(
    slopes: Floats, offsets: Floats, weights: Floats, x: Floats
) -> tuple[float, Callable[[], tuple[Floats, Floats]]]:
    gaps = slopes @ x + offsets

    def derivatives() -> tuple[Floats, Floats]:
        behind = 1 / (1 + np.exp(gaps))
        bend = weights * behind * (1 - behind)
        near = bend > 1e-12
        return -(weights * behind) @ slopes, slopes[near] * np.sqrt(bend[near])[:, None]

    return float(weights @ np.logaddexp(0, -gaps)), derivatives
