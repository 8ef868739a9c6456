"""The kernel's values of curves, and the facts that its test of a line rests on."""

import numpy as np
import pytest
from flint import arb, ctx

from certify.kernel.integers import integers
from certify.kernel.network.curves import TABLE_ERROR, Curve, polyline
from certify.kernel.network.formulas import FORMULAS, values_at
from tests.network.curves import IN_BALLS, IN_FLOATS

pytestmark = pytest.mark.parametrize("formula", range(len(FORMULAS)))


@pytest.mark.parametrize("places", [1, 44, 300])
def test_a_value_is_within_two_of_its_last_place(formula, places):
    sizes = np.array([0, 2.0**-200, 0.3, 1, 2.9, 6.2, 8.9, 11.2, 17.3, 24.6, 119, 2.0**20])
    points = np.append(sizes, -sizes)
    values = values_at(FORMULAS[formula], *integers(points), places)
    with ctx.workprec(800):
        for z, value in zip(points, values, strict=True):
            assert abs(IN_BALLS[formula](arb(z)) * 2**places - value) < 2


def test_the_polyline_the_gain_and_the_crude_ends_hold_everywhere(formula):
    curve, step = Curve(formula), 2.0**-10
    z = np.arange(-60, 60, step)
    values = IN_FLOATS[formula](z)
    assert abs(polyline(formula).at(z) - values).max() < TABLE_ERROR
    assert abs(np.diff(values)).max() / step < curve.gain
    low, high = curve.output_ends((z, z), (z, z))
    assert ((low <= values) & (values <= high)).all()


@pytest.mark.parametrize("use_floats", [True, False])
def test_lines_pass_if_they_are_clear_and_fail_if_they_cross(formula, use_floats):
    for ends in [(0.3, 0.3), (-1, -0.999), (-2.1, 1.7), (-9.3, -1.1), (1.6, 9.3), (-40, 41)]:
        z = np.append(np.linspace(*ends, 50_000), np.clip([-3, 3], *ends))
        values = IN_FLOATS[formula](z)
        slope = (values[-3] - values[0]) / (np.ptp(ends) or 1)
        below, above = min(values - slope * z), max(values - slope * z)
        clear, crossing = 2.0**-17, -(2.0**-30)
        rooms = (clear, clear), (crossing, clear), (clear, crossing)
        lines = np.array([[slope, below - down, slope, above + up] for down, up in rooms])
        hold = Curve(formula).lines_hold(np.array([ends] * 3), lines, use_floats=use_floats)
        assert hold.tolist() == [True, False, False]
