"""Ceilings, and the slack of their float filter, are those of docs/specification/split-rule.md.

Real rounding errors stay far below the slack, so verdicts would not show one that is too small.
"""

from fractions import Fraction

import numpy as np
import pytest

from certify.kernel.network.ceilings import Functions, Relaxation
from certify.kernel.network.hashing import ChainLayer
from certify.kernel.network.numbers import fractions
from certify.kernel.network.slack import Slack
from tests.kernel.oracle import exactly
from tests.network.trees import chain

ETA, ROWS = 2.0**-150, 50
# An active unit, an inactive one, and an undecided one with each lower line.
STATES = np.array([[0.0, 3], [-3, 0], [-0.75, 1.25], [-1.5, 0.25]])
# The variables of each of the three layers, after the three inputs.
UNITS = slice(3, 7), slice(7, 7), slice(7, 11)


def exact_ceilings(network, ranges, rows, offsets, mu=None):
    relaxation = Relaxation(network, fractions(ranges[None, : network.inputs]), ranges[None])
    functions = Functions({network.output: exactly(rows)}, np.array(offsets, object), None, mu)
    return relaxation.ceilings(np.zeros(len(rows), int), functions)


def surely_negative(network, ranges, node, functions, terms, mu=None, rows=ROWS):
    floats = Slack(Relaxation(network, ranges[:, : network.inputs], ranges), rows)
    pair = (Functions({network.output: x[:, :-1]}, x[:, -1], None, mu) for x in (functions, terms))
    return floats.surely_negative(np.full(len(functions), node), *pair)


def matrix(layer):
    return np.diag(layer.weights) if layer.weights.ndim == 1 else layer.weights


def lines(leak, low, high):
    """p, q and r."""
    if low >= 0 or high <= 0:
        return (1, 1, 0) if low >= 0 else (leak, leak, 0)
    q = (high - leak * low) / (high - low)
    return 1 if high > -low else leak, q, (1 - q) * high


def ceiling(layers, ranges, g, mu):
    ranges, g, mu, e = exactly(ranges), exactly(g), exactly(mu), 0
    for layer, units in zip(layers[::-1], UNITS[::-1], strict=True):
        leak = Fraction(layer.leak)
        for j, (ends, (m, n)) in enumerate(zip(ranges[units], mu[units], strict=True)):
            (p, q, r), s = lines(leak, *ends), g[j] + m + n
            e, g[j] = e + max(s, 0) * r, s * (q if s > 0 else p) - leak * m - n
        e, g = e + g @ exactly(layer.bias), g @ exactly(matrix(layer))
    return e + (ranges[:3] * g[:, None]).max(axis=1).sum()


def slack(layers, ranges, terms, mu):
    """2·N·ε·F."""
    sizes, f = np.abs(ranges[:3]).max(axis=1) + ETA, terms[-1] + ETA**2
    for layer, units in zip(layers, UNITS, strict=True):
        sizes = np.abs(matrix(layer)) @ sizes + np.abs(layer.bias) + ETA
        for j, ((low, high), own) in enumerate(zip(ranges[units], mu[units], strict=True)):
            kappa = layer.leak if low < 0 and high <= 0 else 1
            of_h = kappa * sizes[j] + lines(layer.leak, low, high)[2] + ETA
            f, sizes[j] = f + own.sum() * (of_h + sizes[j]), of_h
    # Two matrices of 4 rows and a diagonal; with the two bends, five steps of size 4.
    steps = 3 + ROWS + 16 + (4 + 1 + 4) + 5 * (4 + 1 + 24)
    return 2 * steps * 2.0**-52 * (f + (terms[:-1] + ETA) @ sizes)


def setting(seed, weight=1.0, bias=1.0, box=1.0, unit=1.0, row=1.0, multiplier=1.0):
    random = np.random.default_rng(seed)
    layers = [
        ChainLayer(random.normal(size=shape) * weight, random.normal(size=4) * bias, leak)
        for shape, leak in [((4, 3), 0.375), (4, 1.0), ((4, 4), seed % 2 / 4)]
    ]
    ends = np.sort(random.normal(size=(3, 2))) * box
    ranges = np.vstack([ends, STATES * unit, random.permutation(STATES + 0.125) * unit])
    mu = random.integers(0, 3, ranges.shape) * multiplier
    mu[:3] = 0
    return layers, ranges, random.integers(-9, 10, 4) * row, mu


@pytest.mark.parametrize("seed", range(4))
def test_the_exact_ceiling_is_what_the_page_says(seed):
    layers, ranges, g, mu = setting(seed, multiplier=seed // 2)
    expected, multipliers = ceiling(layers, ranges, g, mu), exactly(mu[None]) if mu.any() else None
    assert exact_ceilings(chain(3, *layers), ranges, g[None], [0], multipliers) == [expected]


def test_the_least_positive_coefficient_takes_the_upper_line():
    network, ranges = chain(1, (np.ones((1, 1)), np.zeros(1), 0.0)), np.array([[-2.0, 1]] * 2)
    assert exact_ceilings(network, ranges, np.full((1, 1), 5e-324), [0]) == [Fraction(5e-324)]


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
    layers, ranges, g, mu = setting(seed, **scales)
    tie = -float(ceiling(layers, ranges, g, mu))
    terms = np.abs([*g, tie])
    room = slack(layers, ranges, terms, mu)
    functions = np.array([[*g, tie - factor * room] for factor in (0.99, 1.01)])
    network, nodes = chain(3, *layers), np.stack([2 * ranges, ranges])
    multipliers = np.stack([mu, mu]) if mu.any() else None
    sure = surely_negative(network, nodes, 1, functions, np.stack([terms] * 2), multipliers)
    assert sure.tolist() == [False, True]


@pytest.mark.parametrize(("factor", "sure"), [(0.99, True), (1.01, False)])
def test_nothing_is_sure_of_numbers_that_could_overflow(factor, sure):
    def is_sure(end, offset):
        network, ranges = chain(1, (np.ones((1, 1)), np.zeros(1), 1)), np.array([[[0, end]]])
        function = np.array([[0, -offset]])
        with np.errstate(all="ignore"):
            return surely_negative(network, ranges, 0, function, abs(function), rows=1)[0]

    assert is_sure(factor / ETA, 1.0) == is_sure(1.0, factor / ETA**2) == sure
