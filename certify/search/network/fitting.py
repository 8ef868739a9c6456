"""Lines around a curve, and ends of ranges, in the float32 that a tree stores."""

import numpy as np

from certify.kernel.floats import Floats
from certify.kernel.network.bends import LOWER, UPPER
from certify.kernel.network.curves import TABLE_ERROR, Curve, polyline

SMALLEST = 2.0**-120
# One error of the table to be true, and two for the room that every checker must accept.
CLEARANCE = 3.01 * TABLE_ERROR
FITTING_STEPS = 4


def rounded_up(values: Floats) -> Floats:
    """Normal float32 numbers that are no smaller."""
    above = (values + np.abs(values) * 2.0**-22).astype(np.float32).astype(float)
    return np.where(above > 0, np.maximum(above, SMALLEST), np.where(above > -SMALLEST, 0, above))


def rounded(values: Floats) -> Floats:
    """The nearest normal float32 numbers."""
    return np.where(np.abs(values) < SMALLEST, 0, values.astype(np.float32)).astype(float)


def fitted_lines(curve: Curve, ranges: Floats) -> Floats:
    """For each range, the lower and the upper line that are closest at its middle."""
    table, middle, columns = polyline(curve.formula), ranges.mean(axis=1), []
    everyone = np.arange(len(ranges))
    for sign in (-1, 1):
        # The best line rests on a point on each side of the middle. Each step improves one.
        left, right = ranges[:, LOWER], ranges[:, UPPER]
        lowest, best = np.full(len(ranges), np.inf), np.zeros((2, len(ranges)))
        for _ in range(FITTING_STEPS):
            slopes = rounded(
                np.nan_to_num((table.at(right) - table.at(left)) / (right - left)).clip(-2, 2)
            )
            points = table.peaks(sign, slopes, ranges)
            excesses = sign * (table.at(points) - slopes * points)
            peak, excess = points[excesses.argmax(axis=0), everyone], excesses.max(axis=0)
            height = excess + sign * slopes * middle
            best, lowest = (
                np.where(height < lowest, [slopes, excess], best),
                np.minimum(lowest, height),
            )
            left, right = np.where(peak < middle, peak, left), np.where(peak < middle, right, peak)
        slack = 2.0**-40 * (np.abs(ranges).sum(axis=1) + 32)
        columns += [best[0], sign * rounded_up(best[1] + CLEARANCE + slack)]
    return np.column_stack(columns)
