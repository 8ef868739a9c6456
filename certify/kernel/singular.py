"""Whether every singular value of a matrix B exceeds σ, as docs/refutations.md derives it."""

from collections.abc import Callable

import numpy as np

from certify.kernel.filters import size
from certify.kernel.floats import EPSILON_64, Floats, row_slices
from certify.kernel.integers import Integers, fraction, integers


def exceeds(rows: Callable[[slice], Floats], m: int, width: int, sigma: float, exact: bool) -> bool:
    """`rows` gives some of B's m rows, as two float64 matrices whose exact difference they are."""
    if not exact:
        rest, squares = np.identity(width) * (-2 * sigma * sigma), 2 * width * _squares([[sigma]])
        for part in row_slices(m, width, cells=2**23):
            block = np.subtract(*rows(part))
            rest += block.T @ block
            squares += _squares(block)
        try:
            # Nothing is assumed about this factor: what it leaves is measured.
            factor = np.linalg.cholesky(rest)
        except np.linalg.LinAlgError:
            factor = rest[:, :0]
        slack = 4 * (m + width + 16) * EPSILON_64 * (squares + _squares(factor))
        if np.sqrt(_squares(rest - factor @ factor.T)) + slack < sigma * sigma / 2:
            return True
    (plus, minus), q = integers(rows(slice(None)))
    matrix, level = plus - minus, (q * fraction(sigma)) ** 2
    if not exact and np.isfinite(rest).all():
        # One vector with a short image spares a wrong file the long way below.
        x = integers(np.linalg.eigh(rest)[1][:, 0])[0]
        if x.any() and sum((matrix @ x) ** 2) <= level * (x @ x):
            return False
    identity = np.identity(width, object)
    return _definite(matrix.T @ matrix * level.denominator - identity * level.numerator)


def _squares(rows: Floats | list[list[float]]) -> float:
    return sum(float((size(row) ** 2).sum()) for row in rows)


def _definite(matrix: Integers) -> bool:
    """Elimination that rounds down. The first scale is quick, and the second never misses."""
    order = len(matrix)
    for scale in (4 * order**2, 4 * order**2 * abs(matrix.trace()) ** order):
        rest = matrix * scale - np.identity(order, object) * order**2
        while len(rest) and rest[0, 0] > 0:
            rest = rest[1:, 1:] - np.outer(rest[0, 1:], rest[0, 1:]) // rest[0, 0]
        if not len(rest):
            return True
    return False
