"""What can be said about a head without solving anything."""

from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats, row_slices, widen
from certify.model.duplicates import duplicate_groups
from certify.model.head import Head


@dataclass(frozen=True, kw_only=True)
class Inspection:
    # Groups of classes with the same weights, whatever their biases.
    duplicates: list[list[int]]
    zero_rows: list[int]
    padding_rows: range
    # The classes with the least and the greatest ‖w‖₂, and those norms.
    shortest: tuple[int, float]
    longest: tuple[int, float]
    median_norm: float


def inspect_head(head: Head) -> Inspection:
    n = head.shape[0]
    norms = row_norms(head)
    first_padding_row = head.origin.first_padding_row
    return Inspection(
        duplicates=duplicate_groups(head),
        zero_rows=np.flatnonzero(norms == 0).tolist(),
        padding_rows=range(n if first_padding_row is None else first_padding_row, n),
        shortest=(int(norms.argmin()), float(norms.min())),
        longest=(int(norms.argmax()), float(norms.max())),
        median_norm=float(np.quantile(norms, 0.5, method="lower")),
    )


def row_norms(head: Head) -> Floats:
    return np.concatenate([_norms(head.weights[rows]) for rows in row_slices(*head.shape)])


def _norms(rows: Floats) -> Floats:
    """Scaled first, so that a square neither overflows nor turns a tiny row into a zero one."""
    rows = widen(rows)
    largest = np.abs(rows).max(axis=1)
    rows /= np.where(largest > 0, largest, 1)[:, None]
    with np.errstate(over="ignore"):
        return np.minimum(largest * np.linalg.norm(rows, axis=1), np.finfo(np.float64).max)
