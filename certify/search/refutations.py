"""Turns float dual weights into integer ones."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from certify.base.budget import Budget
from certify.kernel import exact
from certify.kernel.domains import NormRange
from certify.kernel.evidence import Refutation
from certify.kernel.floats import Floats, Indices, Mask
from certify.search.children import isolated
from certify.search.geometry import Geometry
from certify.search.least_squares import pivot_columns

# Entries of v below this, with atoms of length 1, are meant to be zero.
ZERO = 1e-6
# Smaller exact systems take milliseconds, and are not worth a child process.
INLINE_CELLS = 2500


def refutation(k: int, rivals: Sequence[int], weights: Sequence[int]) -> Refutation:
    """In lowest terms, sorted, and without the rivals that have no weight."""
    divisor = math.gcd(*weights) or 1
    pairs = sorted((int(i), a // divisor) for i, a in zip(rivals, weights, strict=True) if a)
    return Refutation(k, tuple(i for i, _ in pairs), tuple(a for _, a in pairs))


def propose_refutations(
    geometry: Geometry, k: int, rivals: Indices, alpha: Floats, budget: Budget
) -> Iterator[Refutation]:
    """Candidates from weights on atoms of length 1, the cheaper first."""
    rivals, position = np.unique(rivals, return_inverse=True)
    alpha = np.bincount(position, alpha, len(rivals)).astype(float)
    order = np.argsort(-alpha)[: np.count_nonzero(alpha > 1e-11 * alpha.max(initial=0))]
    rivals, alpha = rivals[order], alpha[order] / alpha[order].sum()
    atoms, lengths = geometry.atoms(k, rivals)
    combined, weights = alpha @ atoms, alpha / lengths
    if not len(rivals) or not np.isfinite([*combined, *weights]).all():
        return
    v, beta = combined[:-1], combined[-1]
    if geometry.support(v) + beta < -1e-13:
        yield refutation(k, rivals.tolist(), exact.integers(weights)[0].tolist())
    if geometry.round:
        zero = np.full(len(v), np.linalg.norm(v) < 1e3 * ZERO)
    else:
        zero = (np.abs(v) < ZERO) | np.isinf(np.where(v > 0, geometry.upper, geometry.lower))
    equations = _equations(geometry, k, rivals, zero)
    guess = exact.integers(weights)[0].tolist()
    if len(equations) * len(rivals) <= INLINE_CELLS:
        balanced = null_vector_near(equations, guess)
    else:
        balanced = isolated(null_vector_near, equations, guess, budget=budget)
    yield refutation(k, rivals.tolist(), balanced)


def _equations(geometry: Geometry, k: int, rivals: Indices, zero: Mask) -> list[list[int]]:
    """Integer rows whose product with the weights vanishes when v does on the features `zero`."""
    rows = exact.differences(geometry.head, k, rivals)[0].T[:-1]
    domain = geometry.statement.domain
    if isinstance(domain, NormRange):
        rows = rows * exact.integers(domain.gain)[0][:, None]
    if geometry.centred:
        # All entries equal, rather than all equal to their mean: the integers stay shorter.
        rows = rows - rows[0]
    return [(row // divisor).tolist() for row in rows[zero] if (divisor := math.gcd(*row))]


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
