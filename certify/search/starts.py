"""Starting points: each class aims at its own whitened row, within the top principal directions.

Testing all classes in m directions costs n²m instead of n²d, and stores m numbers a class.
"""

from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats, Indices, row_slices
from certify.kernel.rules.point import WitnessBlock
from certify.search.geometry import Geometry

# With the column for the offsets, these fill whole SIMD registers.
SUBSPACE_SIZES = (31, 63, 127, 255, 511)
RIDGE = 1e-3
# Where there is no bound, go so far that the offsets hardly count.
FAR = 2.0**12
# Leaves room for rounding the coordinates to float16.
SHRINK = 0.998


@dataclass(frozen=True, eq=False)
class Whitening:
    mean: Floats
    # Orthonormal rows, by falling variance.
    directions: Floats
    variances: Floats

    def top(self, m: int) -> "Whitening":
        return Whitening(self.mean, self.directions[:m], self.variances[:m])


def whiten(geometry: Geometry) -> Whitening:
    n, d = geometry.weights.shape
    sample = geometry.weights[:: max(1, n // max(4 * d, 2**24 // d))]
    mean = sample.mean(axis=0, dtype=float)
    if len(sample) < d:
        rows = geometry.centre(_scaled(geometry, sample, mean))
        _, singular, directions = np.linalg.svd(np.nan_to_num(rows), False)
        variances = singular**2
    else:
        covariance = np.zeros((d, d), np.float32)
        for part in row_slices(len(sample), 1, cells=2048):
            rows = _scaled(geometry, sample[part], mean)
            covariance += rows.T @ rows
        covariance = geometry.centre(geometry.centre(covariance).T)
        variances, columns = np.linalg.eigh(np.nan_to_num(covariance))
        variances, directions = variances[::-1].clip(min=0), np.ascontiguousarray(columns.T[::-1])
    ridge = RIDGE * np.median(variances) + 1e-6 * variances[0]
    return Whitening(mean, directions, variances + ridge)


def subspace_sizes(geometry: Geometry, whitening: Whitening) -> list[int]:
    """The sizes worth trying, ending with all directions."""
    full = len(whitening.directions)
    smaller = [m for m in SUBSPACE_SIZES if 1.5 * m <= full] if _has_subspaces(geometry) else []
    return [*smaller, full]


def propose_starts(
    geometry: Geometry, whitening: Whitening, classes: Indices, *, with_basis: bool
) -> WitnessBlock:
    directions, mean = whitening.directions, whitening.mean.astype(geometry.weights.dtype)
    folded = (geometry.centre(directions) * geometry.gain).astype(mean.dtype)
    aims = np.concatenate(
        [
            (geometry.weights[classes[part]] - mean) @ folded.T
            for part in row_slices(len(classes), directions.shape[1], cells=2**17)
        ]
    )
    aims = aims / whitening.variances.astype(float)
    aims = np.nan_to_num(aims / np.linalg.norm(aims, axis=1, keepdims=True))
    if geometry.round:
        reach, coordinates = 1.0, SHRINK * aims
    elif _has_subspaces(geometry):
        reach = min(FAR, -geometry.lower.max(), geometry.upper.min())
        x = aims @ directions
        filled = np.maximum(x / geometry.upper, x / geometry.lower).max(axis=1, keepdims=True)
        coordinates = SHRINK * aims / np.maximum(filled * reach, 1 / 64)
    else:
        return WitnessBlock(classes, _clipped_starts(geometry, aims @ directions))
    basis = geometry.unmixed(directions) * (reach * geometry.stretch)
    # A stretched direction is lost in the rounding of float32.
    compact = _compact if geometry.mixing is None else np.asarray
    if with_basis:
        return WitnessBlock(classes, coordinates.astype(np.float16), compact(basis))
    return WitnessBlock(classes, compact(np.nan_to_num(coordinates @ basis)))


def _has_subspaces(geometry: Geometry) -> bool:
    """Whether every direction from zero stays in the domain for a while."""
    return bool((geometry.lower < 0).all() and (geometry.upper > 0).all())


def _clipped_starts(geometry: Geometry, x: Floats) -> Floats:
    widths = np.minimum(geometry.upper - geometry.lower, FAR)
    x = x / x.std(axis=1, keepdims=True).clip(min=1e-9) * widths
    # Only integers can show that a point on a face is inside, so stop just short of the faces.
    margins = 1e-4 * widths
    return _compact(geometry.points(x.clip(geometry.lower + margins, geometry.upper - margins)))


def _scaled(geometry: Geometry, rows: Floats, mean: Floats) -> Floats:
    rows = rows - mean.astype(rows.dtype)
    rows *= geometry.gain.astype(rows.dtype)
    return rows.astype(np.float32, copy=False)


def _compact(values: Floats) -> Floats:
    return values.astype(np.float32) if 2.0**-60 < np.abs(values).max() < 2.0**60 else values
