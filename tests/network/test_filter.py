"""The float filter is sure only of what integers confirm, and of most of that."""

import numpy as np
import pytest

from certify.kernel.integers import integers
from certify.kernel.layers import Layer, Network
from certify.kernel.substitution import Relaxation, exact_ceilings


def random_node(random, spread):
    """Numbers differ in size by up to 2^spread. The ranges need not be true ones."""

    def numbers(*shape):
        return random.normal(size=shape) * 2.0 ** random.integers(-spread, spread + 1, shape)

    leaks = random.choice([0, 0.1, 1], 3)
    shapes = [(4, 4), (4,), (4, 4)]
    layers = (Layer(numbers(*x), numbers(4), leak) for x, leak in zip(shapes, leaks, strict=True))
    network = Network(4, tuple(layers))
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
        whole, one = integers(np.append(row, multipliers))
        functions = np.array([[*whole[:4], 0], [*whole[:4], one]], object)
        at_0, at_1 = exact_ceilings(network, ranges, 3, functions, whole[4:].reshape(-1, 2))
        ceiling = at_0 / (at_1 - at_0)
        # With the first of these offsets the ceiling is above zero, and with the second far below.
        offsets = np.array([np.nextafter(-ceiling, np.inf), -ceiling - 1e-6 * (1 + abs(ceiling))])
        functions = np.column_stack([[row, row], offsets])
        floats = Relaxation(network, ranges[None], rows=1)
        nodes, both = np.zeros(2, int), np.array([multipliers, multipliers])
        wrong, right = floats.below_zero(nodes, 3, functions, np.abs(functions), both)
        assert not wrong
        sure += right
    assert sure == 30 if spread == 0 else sure > 0
