"""A node as a linear program, for HiGHS or for rationals.

Its unknowns are the inputs and the outputs of the undecided units, each of which lies in the
triangle that its lines enclose. With no undecided unit, the program is exact.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.integers import Integers, Ratios, integers
from certify.kernel.layers import Network, times
from certify.kernel.substitution import LEAKING, LOWER, PASSING, UPPER

# The id of a fact that needs no multiplier, since back-substitution uses it by itself.
IMPLIED = -1


@dataclass(frozen=True, eq=False)
class Program:
    """Affine functions of the unknowns: each is a row of coefficients and then a constant."""

    # Those that must be positive, over `denominator`.
    rows: Integers
    denominator: int
    # Those that are at least zero, with the id of each one's multiplier, and its denominator.
    # The box's lower faces come first, and then its upper faces.
    facts: Integers
    ids: Indices
    denominators: Integers


def linearise(network: Network, ranges: Floats, signs: Floats, rows: Integers) -> Program:
    """In integers if `rows` are, and otherwise in floats, over denominators of 1."""
    exact, inputs = rows.dtype == object, network.inputs

    def numbers(values: Any) -> Ratios:
        return integers(values) if exact else (np.asarray(values), 1)

    undecided = (ranges[:, LOWER] < 0) & (ranges[:, UPPER] > 0)
    undecided[:inputs] = True
    unknowns = np.eye(undecided.sum() + 1, dtype=int).astype(rows.dtype)
    column, constant = np.cumsum(undecided) - 1, unknowns[-1]
    h, scale = unknowns[:inputs], 1
    box, one = numbers(ranges[:inputs])
    faces = [one * h - box[:, [LOWER]] * constant, box[:, [UPPER]] * constant - one * h]
    groups = [(np.vstack(faces), np.full(2 * inputs, IMPLIED), one)]
    for layer, units in zip(network.layers, network.units, strict=True):
        weights, bias, one = layer.exact if exact else (layer.weights, layer.bias, 1)
        h, scale = times(h.T, weights.T).T + bias[:, None] * scale * constant, scale * one
        if not layer.bends:
            continue
        (leak,), one = numbers([layer.leak])
        z, leaked, scale = h * one, h * leak, scale * one
        free, variables = undecided[units], np.arange(units.start, units.stop)
        h = np.where(ranges[units, LOWER, None] >= 0, z, leaked)
        h[free] = scale * unknowns[column[units][free]]
        for side, fact, sign in ((LEAKING, h - leaked, 1), (PASSING, h - z, -1)):
            stated = free | (signs[units] == sign)
            groups.append((fact[stated], 2 * variables[stated] + side, scale))
        # Under the chord from (low, leak * low) to (high, high).
        ends, per = numbers(ranges[units][free])
        low, high = ends[:, [LOWER]], ends[:, [UPPER]]
        above_low = per * z[free] - low * scale * constant
        chords = (one - leak) * high * above_low - one * per * (high - low) * (h - leaked)[free]
        groups.append((chords, np.full(len(chords), IMPLIED), 1))
    return Program(
        rows[:, :-1] @ h + rows[:, -1:] * scale * constant,
        scale,
        np.vstack([facts for facts, _, _ in groups]),
        np.concatenate([ids for _, ids, _ in groups]),
        np.array([one for _, ids, one in groups for _ in ids], object),
    )
