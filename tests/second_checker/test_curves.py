"""The second checker's enclosures of curves, and the facts that its test of a line rests on."""

from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from certify.second_checker.curves import BOUNDED, STEEPEST, curve_at, line_clears
from tests.network.curves import IN_BALLS, IN_FLOATS

each_curve = pytest.mark.parametrize("formula", range(10))


@each_curve
@pytest.mark.parametrize("places", [40, 128])
def test_values_are_enclosed_narrowly(formula, places):
    for size in (0, 2.0**-40, 0.3, 1, 2.9, 6.2, 8.9, 11.2, 15.9, 32, 119, 500):
        for z in {int(Fraction(size) * 2**places), -int(Fraction(size) * 2**places)}:
            low, high = curve_at(formula, z, places)
            with ctx.workprec(800):
                truth = IN_BALLS[formula](arb(z) / 2**places) * 2**places
                assert not (truth < low or truth > high) and truth.rad() < 2.0**-200
            assert high - low <= 2**9


@each_curve
def test_slopes_curvatures_and_tails_are_as_assumed(formula):
    f, h = IN_FLOATS[formula], 2.0**-8
    z = np.arange(-60, 60, h)
    assert abs(np.diff(f(z))).max() / h < STEEPEST
    assert abs(np.diff(f(z), 2))[abs(z[1:-1]) != 3].max() / h**2 <= 1
    far = z[z >= 32]
    assert np.ptp(f(-far)) < 2.0**-30
    assert np.ptp(f(far) - (0 if formula in BOUNDED else far)) < 2.0**-30


@each_curve
@pytest.mark.parametrize("side", [1, -1])
def test_a_line_passes_just_if_it_is_clear(formula, side):
    random = np.random.default_rng(formula)
    for width in (0, 0.001, 1, 4, 9, 80):
        lower = float(np.float32(random.normal() - width / 2))
        upper = float(np.float32(lower + width))
        z = np.append(np.linspace(lower, upper, 200_000), np.clip([-3, 3], lower, upper))
        values = IN_FLOATS[formula](z)
        slope = float(np.float32((values[-3] - values[0]) / (width or 1)))
        touching = side * (side * (values - slope * z)).max()
        for room, clear in ((2.0**-18, True), (-(2.0**-30), False)):
            line = slope, round((touching + side * room) * 2**40) / 2**40
            assert line_clears(formula, side, line, (lower, upper)) == clear


def test_lines_over_huge_ranges():
    huge = (-(2.0**120), 2.0**120)
    assert line_clears(1, 1, (0.0, 1.001), huge)
    assert not line_clears(1, 1, (2.0**-110, 1.001), huge)
    assert line_clears(5, -1, (1.0, -0.28), huge)
    assert not line_clears(5, -1, (1.0, -0.27), huge)
