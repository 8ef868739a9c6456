"""Arrays of floats or of fractions, so that one piece of code is the filter and the exact rule."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certify.kernel.floats import RANGE_64, Floats
from certify.kernel.integers import Integers, Ratios, integers

# Of float64, or of Python's fractions and integers.
Numbers = NDArray[Any]

# Takes numerators and denominators.
as_fractions: Callable[[Any, Any], Numbers] = np.frompyfunc(Fraction, 2, 1)


def fractions(floats: ArrayLike) -> Numbers:
    return as_fractions(*integers(floats))


def is_exact(values: Numbers) -> bool:
    return bool(values.dtype == object)


def like(model: Numbers, floats: ArrayLike) -> Numbers:
    """Finite floats, as fractions if `model` holds fractions."""
    return fractions(floats) if is_exact(model) else np.asarray(floats, float)


def over_one_denominator(fractions: Numbers) -> Ratios:
    common = math.lcm(*{x.denominator for x in fractions.flat})
    numerators = [x.numerator * (common // x.denominator) for x in fractions.flat]
    return np.array(numerators, object).reshape(fractions.shape), common


def nearest_floats(numerators: Integers, denominator: int = 1) -> Floats:
    """NaN stands for a number that is too large for a filter."""
    small = np.abs(numerators) <= int(RANGE_64) * denominator
    return np.where(small, np.where(small, numerators, 0) / denominator, np.nan).astype(float)


def joined(parts: Sequence[Numbers]) -> Numbers:
    """Side by side. One part is not copied."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
