"""Turns float dual weights into integer ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask, row_slices
from certify.kernel.integers import integers
from certify.kernel.rules.combination import Refutation
from certify.machine.budget import Budget
from certify.machine.children import isolated
from certify.search.geometry import Geometry
from certify.search.least_squares import pivot_columns

# Entries of v below this, with atoms of length 1, are meant to be zero.
ZERO = 1e-6
# Smaller exact systems take milliseconds, and are not worth a child process.
INLINE_CELLS = 2500
# The largest rounded weight, which fits in four bytes, and the room that such weights must leave.
HEAVIEST, ROOM = 2**31 - 1, 1e-13


def refutation(claim: int, rows: Sequence[int], weights: Sequence[int]) -> Refutation:
    """In lowest terms, sorted, and without the rows that have no weight."""
    divisor = math.gcd(*weights) or 1
    pairs = sorted((int(i), a // divisor) for i, a in zip(rows, weights, strict=True) if a)
    return Refutation(claim, tuple(i for i, _ in pairs), tuple(a for _, a in pairs))


def rounded_refutations(
    geometry: Geometry, duals: Mapping[int, tuple[Indices, Floats]]
) -> Iterator[Refutation]:
    """The same weights as short integers, for the claims whose inequality has room for that."""
    claims = [claim for claim, (rows, _) in duals.items() if len(rows)]
    for part in row_slices(len(claims), (len(geometry.gain) + 1) ** 2, cells=2**17):
        some = claims[part]
        rows, alpha = (np.concatenate([duals[k][i] for k in some]) for i in (0, 1))
        counts = [len(duals[k][0]) for k in some]
        starts, owners = np.cumsum([0, *counts[:-1]]), np.repeat(np.arange(len(some)), counts)
        sides = np.hstack([geometry.sides(k, duals[k][0]) for k in some])
        atoms, lengths = geometry.atoms_between(*sides)
        weights = alpha / lengths
        weights = np.rint(weights * (HEAVIEST / np.maximum.reduceat(weights, starts))[owners])
        combined = np.add.reduceat((weights * lengths)[:, None] * atoms, starts)
        room = ROOM * np.add.reduceat(weights * lengths, starts)
        pairs = zip(rows.tolist(), weights.astype(np.int64).tolist(), strict=True)
        for claim, count, total, least in zip(some, counts, combined, room, strict=True):
            merged: dict[int, int] = {}
            for row, weight in islice(pairs, count):
                merged[row] = merged.get(row, 0) + weight
            if geometry.support(total[:-1]) + total[-1] < -least:
                yield refutation(claim, list(merged), list(merged.values()))


def propose_refutations(
    geometry: Geometry, claim: int, rows: Indices, alpha: Floats, budget: Budget
) -> Iterator[Refutation]:
    """Candidates from weights on atoms of length 1, the cheaper first."""
    rows, position = np.unique(rows, return_inverse=True)
    alpha = np.bincount(position, alpha, len(rows)).astype(float)
    order = np.argsort(-alpha)[: np.count_nonzero(alpha > 1e-11 * alpha.max(initial=0))]
    rows, alpha = rows[order], alpha[order] / alpha[order].sum()
    atoms, lengths = geometry.atoms(claim, rows)
    combined, weights = alpha @ atoms, alpha / lengths
    if not len(rows) or not np.isfinite([*combined, *weights]).all():
        return
    v, beta, exact = combined[:-1], combined[-1], integers(weights)[0].tolist()
    if geometry.support(v) + beta < -ROOM:
        yield refutation(claim, rows.tolist(), exact)
    if geometry.round:
        zero = np.full(len(v), np.linalg.norm(v) < 1e3 * ZERO)
    else:
        zero = (np.abs(v) < ZERO) | np.isinf(np.where(v > 0, geometry.upper, geometry.lower))
    balanced = balanced_weights(geometry, claim, rows, exact, zero, budget)
    yield refutation(claim, rows.tolist(), balanced)


def balanced_weights(
    geometry: Geometry, claim: int, rows: Indices, guess: list[int], zero: Mask, budget: Budget
) -> list[int]:
    """Weights near a multiple of `guess` for which v vanishes exactly where `zero` says."""
    equations = _equations(geometry, claim, rows, zero)
    if len(equations) * len(rows) <= INLINE_CELLS:
        return null_vector_near(equations, guess)
    return isolated(null_vector_near, equations, guess, budget=budget)


def _equations(geometry: Geometry, claim: int, rows: Indices, zero: Mask) -> list[list[int]]:
    """Integer vectors whose product with the weights vanishes when v does where `zero` says."""
    problem = geometry.problem
    slopes = problem.domain.pull_back(problem.exact_rows(claim, rows))[0].T[:-1]
    if geometry.centred:
        # All entries equal, rather than all equal to their mean: the integers stay shorter.
        slopes = slopes - slopes[0]
    return [(row // divisor).tolist() for row in slopes[zero] if (divisor := math.gcd(*row))]


def null_vector_near(equations: list[list[int]], guess: list[int]) -> list[int]:
    """An exact solution of `equations @ α = 0` that keeps the last free entries as guessed."""
    from flint import fmpz_mat

    if not equations:
        return guess
    reduced, denominator, rank = fmpz_mat(equations).rref()
    pivots = pivot_columns(reduced, rank)
    free = sorted(set(range(len(guess))) - set(pivots))
    divisor = math.gcd(*(guess[j] for j in free)) or 1
    sign = 1 if denominator > 0 else -1
    alpha = [0] * len(guess)
    for j in free:
        weight = sign * (guess[j] // divisor)
        alpha[j] = weight * int(denominator)
        for row, pivot in enumerate(pivots):
            alpha[pivot] -= weight * int(reduced[row, j])
    return alpha
