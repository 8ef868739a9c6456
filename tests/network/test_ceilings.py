"""Ceilings, and the slack of their float filter, are those of docs/network-certificate.md.

Real rounding errors stay far below the slack, so verdicts would not show one that is too small.
"""

from fractions import Fraction

import numpy as np
import pytest

from certify.kernel.layers import Layer, Network
from certify.kernel.substitution import Relaxation, exact_ceilings
from tests.kernel.oracle import exactly

ETA, ROWS = 2.0**-150, 50
# An active unit, an inactive one, and an undecided one with each lower line.
STATES = np.array([[0.0, 3], [-3, 0], [-0.75, 1.25], [-1.5, 0.25]])


def matrix(layer):
    return np.diag(layer.weights) if layer.weights.ndim == 1 else layer.weights


def lines(leak, low, high):
    """p, q and r."""
    if low >= 0 or high <= 0:
        return (1, 1, 0) if low >= 0 else (leak, leak, 0)
    q = (high - leak * low) / (high - low)
    return 1 if high > -low else leak, q, (1 - q) * high


def ceiling(network, ranges, g, mu):
    ranges, g, mu, e = exactly(ranges), exactly(g), exactly(mu), 0
    for layer, units in zip(network.layers[::-1], network.units[::-1], strict=True):
        leak = Fraction(layer.leak)
        for j, (ends, (m, n)) in enumerate(zip(ranges[units], mu[units], strict=True)):
            (p, q, r), s = lines(leak, *ends), g[j] + m + n
            e, g[j] = e + max(s, 0) * r, s * (q if s > 0 else p) - leak * m - n
        e, g = e + g @ exactly(layer.bias), g @ exactly(matrix(layer))
    return e + (ranges[: network.inputs] * g[:, None]).max(axis=1).sum()


def slack(network, ranges, terms, mu):
    """2·N·ε·F."""
    sizes, f = np.abs(ranges[: network.inputs]).max(axis=1) + ETA, terms[-1] + ETA**2
    for layer, units in zip(network.layers, network.units, strict=True):
        sizes = np.abs(matrix(layer)) @ sizes + np.abs(layer.bias) + ETA
        for j, ((low, high), own) in enumerate(zip(ranges[units], mu[units], strict=True)):
            kappa = layer.leak if low < 0 and high <= 0 else 1
            of_h = kappa * sizes[j] + lines(layer.leak, low, high)[2] + ETA
            f, sizes[j] = f + own.sum() * (of_h + sizes[j]), of_h
    steps = network.inputs + ROWS + 16 + sum(2 * len(x.bias) + 32 for x in network.layers)
    return 2 * steps * 2.0**-52 * (f + (terms[:-1] + ETA) @ sizes)


def setting(seed, weight=1.0, bias=1.0, box=1.0, unit=1.0, row=1.0, multiplier=1.0):
    random = np.random.default_rng(seed)
    layers = [
        Layer(random.normal(size=shape) * weight, random.normal(size=4) * bias, leak)
        for shape, leak in [((4, 3), 0.375), (4, 1.0), ((4, 4), seed % 2 / 4)]
    ]
    ends = np.sort(random.normal(size=(3, 2))) * box
    ranges = np.vstack([ends, STATES * unit, random.permutation(STATES + 0.125) * unit])
    mu = random.integers(0, 3, ranges.shape) * multiplier
    mu[:3] = 0
    return Network(3, tuple(layers)), ranges, random.integers(-9, 10, 4) * row, mu


@pytest.mark.parametrize("seed", range(4))
def test_the_exact_ceiling_is_zero_just_where_the_page_says(seed):
    network, ranges, g, mu = setting(seed, multiplier=seed // 2)
    p, q = ceiling(network, ranges, g, mu).as_integer_ratio()
    g, mu = (x.astype(int).astype(object) * q for x in (g, mu))
    functions = np.array([[*g, step - p] for step in (-1, 0, 1)], object)
    found = exact_ceilings(network, ranges, 3, functions, mu if mu.any() else None)
    assert np.sign(found).tolist() == [-1, 0, 1]


def test_the_least_positive_coefficient_takes_the_upper_line():
    network = Network(1, (Layer(np.ones((1, 1)), np.zeros(1), 0.0),))
    ranges, h = np.array([[-2.0, 1], [-2, 1]]), np.array([[1, -1], [1, 0]], object)
    assert np.sign(exact_ceilings(network, ranges, 1, h)).tolist() == [0, 1]


# Between them, these let each term of F be the largest.
@pytest.mark.parametrize(
    "scales",
    [
        {},
        {"multiplier": 0},
        {"row": 0},
        {"row": 0, "multiplier": 0},
        {"box": 1e6},
        {"bias": 1e6},
        {"unit": 1e6},
        {"weight": 0, "bias": 0, "unit": ETA},
        {"box": 0, "bias": 0, "unit": ETA},
        {"weight": 0, "bias": 0, "unit": ETA, "row": 0, "multiplier": 0},
        {"row": ETA, "multiplier": 0, "box": 1e6},
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(2))
def test_the_filter_is_sure_just_beyond_its_slack(seed, scales):
    network, ranges, g, mu = setting(seed, **scales)
    tie = -float(ceiling(network, ranges, g, mu))
    terms = np.abs([*g, tie])
    room = slack(network, ranges, terms, mu)
    functions = np.array([[*g, tie - factor * room] for factor in (0.99, 1.01)])
    floats = Relaxation(network, np.stack([2 * ranges, ranges]), ROWS)
    multipliers = np.stack([mu, mu]) if mu.any() else None
    sure = floats.below_zero(np.array([1, 1]), 3, functions, np.stack([terms] * 2), multipliers)
    assert sure.tolist() == [False, True]


@pytest.mark.parametrize(("factor", "sure"), [(0.99, True), (1.01, False)])
def test_nothing_is_sure_of_numbers_that_could_overflow(factor, sure):
    def is_sure(end, offset):
        network = Network(1, (Layer(np.ones((1, 1)), np.zeros(1)),))
        floats, function = Relaxation(network, np.array([[[0, end]]]), 1), np.array([[0, -offset]])
        with np.errstate(all="ignore"):
            return floats.below_zero(np.array([0]), 1, function, abs(function))[0]

    assert is_sure(factor / ETA, 1.0) == is_sure(1.0, factor / ETA**2) == sure
