"""Refutations on many rows with short weights, for claims that fail where v is zero.

Where the inequality can have room, rounded weights refute as they are. Where it cannot, they come
with what the spanning rule needs.
"""

import math
from collections.abc import Iterator

import numpy as np

from certify.kernel.floats import EPSILON_64, Floats, Indices, row_slices
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.spanning import Spanning
from certify.machine.budget import Budget
from certify.search.balancing import Table, balance
from certify.search.geometry import Geometry
from certify.search.refutations import HEAVIEST

CLAIMS_AT_ONCE = 256


def propose_balanced(
    geometry: Geometry, claims: Indices, rows: Indices, budget: Budget
) -> Iterator[Refutation]:
    """Candidates on `rows`. Several claims must be classes, which then share their rivals."""
    if len(rows) <= len(geometry.gain) or geometry.mixing is not None:
        return
    above, below = geometry.sides(int(claims[0]), rows)
    shared = bool((above == above[0]).all())
    leaders = claims if geometry.problem.question.about_classes else above[:1]
    roomy = _can_have_room(geometry)
    table = Table(geometry, None if shared else above, below, folded=roomy)
    span = None if roomy else _span(table)
    if not roomy and span is None:
        return
    numbers = tuple(rows.tolist())
    for part in row_slices(len(claims), 1, cells=CLAIMS_AT_ONCE):
        targets = table.slopes(leaders[part]) * shared
        levels = (table.biases - geometry.handicaps)[leaders[part]] * shared - geometry.need
        reached, alpha = balance(table, targets, levels, budget)
        weights = np.rint(alpha * (HEAVIEST / alpha.max(axis=1, keepdims=True)))
        totals = weights.sum(axis=1)
        left = np.linalg.norm(table.combine(weights / totals[:, None]) - targets[reached], axis=1)
        rooms = (weights * (table.offsets - levels[reached, None])).sum(axis=1) / totals
        for claim, own, residual, room in zip(
            claims[part][reached].tolist(), weights.astype(int).tolist(), left, rooms, strict=True
        ):
            if span is None:
                if room > residual * _reach(geometry):
                    yield Refutation(claim, numbers, tuple(own))
                continue
            sigma, constant, noise = span
            correction = math.ceil(2 * (residual + noise) * sum(own) / sigma)
            if room >= 0 and correction < min(own):
                in_units = (math.ldexp(x, geometry.exponent) for x in (sigma, constant))
                yield Spanning(claim, numbers, tuple(own), correction, *in_units)


def _can_have_room(geometry: Geometry) -> bool:
    needs_more = geometry.need + geometry.handicaps.max() > 0
    return math.isfinite(_reach(geometry)) and bool(np.ptp(geometry.offsets) or needs_more)


def _reach(geometry: Geometry) -> float:
    """The greatest length of a search point."""
    corner: Floats = np.maximum(-geometry.lower, geometry.upper)
    return 1.0 if geometry.round else float(np.linalg.norm(corner))


def _span(table: Table) -> tuple[float, float, float] | None:
    """σ, c, and the checker's allowance for rounding in a mean v.

    None unless its float filters will be sure, since integers take hours on a wide head.
    """
    m, d, variance = len(table.below), len(table.mean), table.least_variance()
    # With this c, BᵀB has no eigenvalue below half the variance. The filter needs 2σ².
    constant_squared = max(2 * table.mean @ table.mean, variance / m)
    sigma_squared = variance / 8
    squares = table.trace + m * (table.mean @ table.mean + constant_squared)
    if not sigma_squared > 32 * (m + d + 17) * EPSILON_64 * squares:
        return None
    if not 2.0**-50 < np.ldexp(np.sqrt(sigma_squared), table.geometry.exponent) < 2.0**50:
        return None
    noise = 8 * (3 * d + 4 * m + 24) * EPSILON_64 * np.linalg.norm(table.geometry.largest)
    return math.sqrt(sigma_squared), math.sqrt(constant_squared), float(noise)
