"""Finds heads of low rank whose other directions hold nothing but the rounding of their weights."""

import numpy as np

from certify.kernel.floats import Floats

# A sketch has at most this many columns and twice as many rows, so it finds ranks of half as much.
SKETCH, LEAST_SKETCH = 256, 8
# Singular values below this share of the largest are zero, for all that float64 can tell.
NULL = 1e-13


def rank_but_for_rounding(weights: Floats) -> int | None:
    """The head's rank, if most directions are rounding noise and not zero."""
    n, d = weights.shape
    width = min(SKETCH, d, n // 2)
    if width < LEAST_SKETCH:
        return None
    rows, columns = (
        np.arange(some) * total // some for some, total in ((2 * width, n), (width, d))
    )
    sketch = weights[np.ix_(rows, columns)].astype(float)
    with np.errstate(all="ignore"):
        precision = _precision(sketch)
        # Rounding is relative, so each row and column counts alike.
        for axis in (0, 1, 0):
            sketch /= np.abs(sketch).max(axis=axis, keepdims=True).clip(min=1e-300)
    singular = np.linalg.svd(sketch, compute_uv=False)
    # About twice the norm of a matrix of independent rounding errors.
    noise = precision * np.sqrt(np.mean(sketch**2)) * np.sqrt(sketch.shape).sum()
    rank = int(np.count_nonzero(singular > noise))
    faint = np.count_nonzero(singular[rank:] > NULL * singular[0])
    return rank if faint >= width // 2 else None


def _precision(values: Floats) -> float:
    """The relative rounding error of the shortest usual type that holds these values."""
    significands = np.frexp(values)[0]
    return next((2.0**-p for p in (8, 11, 24) if not (np.ldexp(significands, p) % 1).any()), 0.0)
