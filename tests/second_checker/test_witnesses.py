"""The second checker's networks: their arrays, their hashes and their ideal function."""

from fractions import Fraction

import numpy as np
import pytest
import torch

from certify.second_checker import Choices
from certify.second_checker.head import Head
from certify.second_checker.scaled import Scaled
from tests.second_checker.by_hand import Model, dense, integers, numbers, relu, step

HAIR = Fraction(1, 2**700)


def gather(reads, positions, divisors, width):
    return step(3, reads, positions=positions, divisors=divisors, width=width)


@pytest.mark.parametrize(
    ("steps", "point", "value"),
    [
        ([dense([0], [[1, 2]], [0.5])], (1, -0.25), 1),
        ([step(1, [0], weights=[[2]], bias=[1, 0]), dense([1], [[1, 4]])], (1, 0.5), 7),
        ([step(2, [0], weights=[2, 3], bias=[0, 1]), dense([1], [[1, 1]])], (1, -1), 0),
        ([gather([0], [[0], [-1], [0], [1]], [3], 2)], (1, -0.5), 0.5),
        ([relu([0], 0.25), dense([1, 0], [[1, 1, 8, 0]])], (-1, 0.5), -7.75),
        ([step(6, [0])], (-1, -0.5), -0.5),
        ([step(9, [0])], (Fraction(1, 3), -0.75), -0.25),
        ([step(8, [0], step=0.25, width=1)], (0.375,), 0.5),
        ([step(8, [0], step=0.25, width=1)], (0.625,), 0.5),
        ([step(8, [0], step=0.25, width=1)], (-0.125,), 0),
        ([step(8, [0], step=0.25, width=1)], (Fraction(5, 8) + HAIR,), 0.75),
        ([step(8, [0], step=0.25, width=1)], (Fraction(3, 8) - HAIR,), 0.25),
        ([step(7, [0], formula=0)], (0,), 0.5),
        ([step(7, [0], formula=1), step(8, [1], step=0.25, width=1)], (1,), 0.75),
        ([], (0.5,), 0.5),
    ],
)
def test_each_operator_has_just_its_value(steps, point, value):
    model = Model(len(point), *steps)
    assert model.verdict(point, margin=value - 2.0**-48) == "wins"
    assert model.verdict(point, margin=value) == "4"


def test_a_witness_is_decided_exactly_and_must_be_in_the_box():
    model = Model(1, relu([0]))
    assert model.verdict((HAIR,)) == "wins"
    assert model.verdict((-HAIR,)) == model.verdict((1 + HAIR,)) == "4"


def test_a_steep_network_with_a_curve_gets_more_places():
    model = Model(1, step(7, [0], formula=1), dense([1], [[2.0**400]]))
    assert model.verdict((Fraction(1, 2**400),), margin=1 - 2.0**-50) == "wins"
    assert model.verdict((Fraction(1, 2**400),), margin=1) == "4"


@pytest.mark.parametrize("seed", range(12))
def test_a_correlation_and_its_transpose_agree_with_torch(seed):
    random = np.random.default_rng(seed)
    rank, groups, depth, width = 1 + seed % 3, *random.integers(1, 4, 3).tolist()
    taps, strides, dilations = random.integers(1, 3, (3, rank)).tolist()
    space, pads = random.integers(3, 6, rank).tolist(), random.integers(0, 3, (rank, 2))
    weights = random.integers(-9, 9, (groups * width, depth, *taps)) / 4
    x = torch.tensor(random.integers(-9, 9, (groups * depth, *space)) / 1, requires_grad=True)
    padded = torch.nn.functional.pad(x, pads[::-1].ravel().tolist())
    convolve = getattr(torch.nn.functional, f"conv{rank}d")
    y = convolve(padded, torch.tensor(weights), None, strides, 0, dilations, groups).ravel()
    g = random.integers(-1, 2, len(y))
    y.backward(torch.tensor(g / 1))

    arrays = {"weights": np.asfortranarray(weights), "bias": np.zeros(len(y)), "groups": groups}
    arrays |= {"space": space, "strides": strides, "dilations": dilations, "pads": pads}
    model = Model(x.numel(), step(4, [0], **arrays), weights=np.ones((2, len(y))))
    linear = Head(model.export(), Choices(), whole_network=True).network.steps[0].linear
    forward = linear.times(Scaled.of(x.ravel().tolist()))
    assert forward.reduced() == Scaled.of(y.tolist())
    assert linear.transposed_times(Scaled(g.tolist())).reduced() == Scaled.of(
        x.grad.ravel().tolist()
    )


def test_the_hash_covers_what_only_noise_uses():
    model = Model(1, relu([0]))
    model.arrays["graph.1.rounds"] = 1
    assert model.verdict((1,)) == "1"


def test_a_chain_keeps_the_hash_of_its_layers():
    mean = gather([1], [[0], [1]], [3], 2)
    model = Model(
        2, relu([0], 0.5), mean, dense([2], [[1]], [2]), step(2, [3], weights=[5], bias=[0])
    )
    model.arrays["graph.layers"] = [1, 2, 1]
    model.hashed = integers(2, 3, 2, 1) + numbers([1, 1, 0, 0, 0.5])
    model.hashed += (
        integers(1, 2) + numbers([1 / 3, 1 / 3, 2, 1]) + integers(1, 1) + numbers([5, 0, 1])
    )
    assert model.verdict((1, -1)) == "wins"


@pytest.mark.parametrize(
    "change",
    [
        {"graph.1.kind": 10},
        {"graph.1.reads": [1]},
        {"graph.1.reads": [0, 0]},
        {"graph.1.rounds": 2},
        {"graph.1.positions": [[2]]},
        {"graph.1.positions": [[0.5]]},
        {"graph.1.divisors": [0]},
        {"graph.1.bias_terms": [-1]},
        {"graph.1.bias": [1]},
        {"graph.2.leak": 1},
        {"graph.2.leak": np.nan},
        {"graph.4.kind": 6},
        {"graph.layers": [1]},
        {"graph.W": np.ones((2, 2))},
    ],
    ids=str,
)
def test_a_bad_export_cannot_be_read(change):
    model = Model(2, gather([0], [[0]], [1], 2), relu([1]))
    assert model.verdict((1, 1)) == "wins"
    model.arrays |= change
    with pytest.raises(ValueError):
        model.verdict((1, 1))
