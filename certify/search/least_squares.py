"""Lawson and Hanson's non-negative least squares, in exact rationals. It always terminates."""

from typing import Any


def nearest_in_cone(vectors: list[list[int]], first: list[int]) -> tuple[list[int], list[int]]:
    """Weights α ≥ 0 that bring `Σ α_i vectors[i]` nearest to e = (0, …, 0, 1).

    Returns α and the residual `Σ α_i vectors[i] - e`, both times one positive integer. The
    residual's product with every vector is at least 0. The search begins with the vectors `first`.
    """
    from flint import fmpq, fmpq_mat, fmpz_mat

    matrix = fmpz_mat(vectors)
    squares = [sum(x * x for x in vector) for vector in vectors]

    def unconstrained(support: list[int]) -> dict[int, Any]:
        if not support:
            return {}
        chosen = fmpz_mat([vectors[i] for i in support])
        target = fmpz_mat([[vectors[i][-1]] for i in support])
        return dict(
            zip(support, (chosen * chosen.transpose()).solve(target).entries(), strict=True)
        )

    alpha = unconstrained(_independent(vectors, first))
    while any(a <= 0 for a in alpha.values()):
        alpha = unconstrained([i for i, a in alpha.items() if a > 0])

    while True:
        weights, denominator = fmpq_mat(
            [[alpha.get(i, 0) for i in range(len(vectors))]]
        ).numer_denom()
        residual = weights * matrix
        residual[0, matrix.ncols() - 1] -= denominator
        slopes = (matrix * residual.transpose()).entries()
        descending = [i for i, slope in enumerate(slopes) if slope < 0]
        if not descending:
            return [int(a) for a in weights.entries()], [int(x) for x in residual.entries()]
        alpha[max(descending, key=lambda i: slopes[i] ** 2 // squares[i])] = fmpq(0)
        goal = unconstrained(list(alpha))
        while any(a <= 0 for a in goal.values()):
            step = min(alpha[i] / (alpha[i] - a) for i, a in goal.items() if a <= 0)
            moved = {i: a + step * (goal[i] - a) for i, a in alpha.items()}
            alpha = {i: a for i, a in moved.items() if a > 0}
            goal = unconstrained(list(alpha))
        alpha = goal


def _independent(vectors: list[list[int]], candidates: list[int]) -> list[int]:
    from flint import fmpz_mat

    if not candidates:
        return []
    reduced, _, rank = fmpz_mat([vectors[i] for i in candidates]).transpose().rref()
    return [candidates[j] for j in pivot_columns(reduced, rank)]


def pivot_columns(reduced: Any, rank: int) -> list[int]:
    """Where each row of a matrix in echelon form begins."""
    pivots: list[int] = []
    for column in range(reduced.ncols()):
        if len(pivots) < rank and reduced[len(pivots), column] != 0:
            pivots.append(column)
    return pivots
