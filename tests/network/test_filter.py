"""The float filter is sure only of what integers confirm, and of most of that."""

import numpy as np
import pytest

from certify.kernel.network.ceilings import Functions, Relaxation
from certify.kernel.network.numbers import fractions
from certify.kernel.network.slack import Slack
from tests.network.trees import chain


def random_node(random, spread):
    """Numbers differ in size by up to 2^spread. The ranges need not be true ones."""

    def numbers(*shape):
        return random.normal(size=shape) * 2.0 ** random.integers(-spread, spread + 1, shape)

    leaks = random.choice([0, 0.1, 1], 3)
    shapes = [(4, 4), (4,), (4, 4)]
    network = chain(4, *zip([numbers(*x) for x in shapes], numbers(3, 4), leaks, strict=True))
    ranges = np.sort(numbers(network.variables, 2).astype(np.float32), axis=1).astype(float)
    multipliers = np.abs(numbers(network.variables, 2)) * (random.random(ranges.shape) < 0.3)
    multipliers[:4] = 0
    return network, ranges, numbers(4), multipliers


@pytest.mark.parametrize("spread", [0, 12, 60])
@np.errstate(all="ignore")
def test_the_filter_at_the_very_edge(spread):
    random, sure = np.random.default_rng(spread), 0
    for _ in range(30):
        network, ranges, row, multipliers = random_node(random, spread)
        nodes, last, box = np.zeros(2, int), network.output, ranges[None, :4]
        function = Functions({last: row[None]}, np.zeros(1), None, multipliers[None]).exactly()
        exact = Relaxation(network, fractions(box), ranges[None])
        ceiling = float(exact.ceilings(nodes[:1], function)[0])
        # With the first of these offsets the ceiling is above zero, and with the second far below.
        offsets = np.array([np.nextafter(-ceiling, np.inf), -ceiling - 1e-6 * (1 + abs(ceiling))])
        functions = Functions(
            {last: np.array([row, row])}, offsets, None, np.array([multipliers] * 2)
        )
        floats = Slack(Relaxation(network, box, ranges[None]), 1)
        wrong, right = floats.surely_negative(nodes, functions, functions.magnitudes())
        assert not wrong
        sure += right
    assert sure == 30 if spread == 0 else sure > 0
