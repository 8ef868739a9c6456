"""The steps that readers share, against torch and NumPy."""

import itertools

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax
from torch.nn import functional

from certify.model import building
from certify.model.attributes import Attributes
from certify.model.graph import Graph, Node, NotUnderstood
from certify.model.operators import Activation, Window

_random = np.random.default_rng(0)
X, START = _random.normal(size=(5, 2, 3, 4)), Node.input((2, 3, 4))


def assert_gives(node, expected, x=X):
    assert node.shape == expected.shape[1:]
    np.testing.assert_allclose(Graph(node).forward(x), expected, atol=1e-12)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum", "minimum"])
def test_arithmetic(name):
    function = getattr(np, name)
    for constant in (np.array(0.3), X[:1, :, :1]):
        assert_gives(building.arithmetic(name, START, constant), function(X, constant))
        if name != "divide":
            assert_gives(building.arithmetic(name, constant, START), function(constant, X))
    row = building.rearranged(START, lambda x: x[1, 2])
    if name != "divide":
        assert_gives(building.arithmetic(name, row, START), function(X[:, 1:, 2:], X))
    with pytest.raises(NotUnderstood, match="a constant for each sample"):
        building.arithmetic(name, START, X)


@pytest.mark.parametrize("kind", ["mean", "sum", "max", "logsumexp"])
@pytest.mark.parametrize("axes", [(0,), (-1,), (2, 0), (0, 1, 2)])
def test_reductions(kind, axes):
    for keep in (False, True):
        batched = tuple(axis % 3 + 1 for axis in axes)
        expected = getattr(np, kind, logsumexp)(X, axis=batched, keepdims=keep)
        assert_gives(building.reduced(kind, START, axes, keep=keep), expected)


@pytest.mark.parametrize(
    ("pads", "mode", "value"),
    [
        ((1, 2, 0, 1), "constant", 0),
        ((1, 2, 0, 1), "constant", 1.5),
        ((1, -2, -1, 1, 1, 0), "constant", 0),
        ((2, 1, 0, 2), "reflect", 0),
    ],
)
def test_padding(pads, mode, value):
    pairs = [*np.reshape(pads, (-1, 2)), (0, 0)][2::-1]
    expected = functional.pad(torch.tensor(X), pads, mode, value or None).numpy()
    assert_gives(building.padded(START, pairs, mode, value), expected)


def test_pools_in_ceil_mode():
    for length, size, stride, pad in itertools.product(range(1, 8), (2, 3), (1, 2, 3), (0, 1)):
        if length + 2 * pad + stride <= size:
            continue
        x, start = _random.normal(size=(2, 2, length)), Node.input((2, length))
        window, options = Window((size,), (stride,), ((pad, pad),), (1,)), (size, stride, pad)
        expected = functional.max_pool1d(torch.tensor(x), *options, ceil_mode=True)
        assert_gives(building.pooled("max", start, window, ceil=True), expected.numpy(), x)
        for counts in (False, True):
            expected = functional.avg_pool1d(torch.tensor(x), *options, True, counts)
            assert_gives(building.pooled("mean", start, window, True, counts), expected.numpy(), x)


def test_activations_with_options():
    x, slopes = torch.tensor(X), np.array([0.1, -2.0])
    expected = functional.prelu(x, torch.tensor(slopes))
    assert_gives(building.prelu(START, slopes[:, None, None]), expected.numpy())
    assert_gives(building.elu(START, 0.3), functional.elu(x, 0.3).numpy())
    assert_gives(building.hard_sigmoid(START, 1 / 6, 0.5), functional.hardsigmoid(x).numpy())
    assert_gives(building.along_axis(Activation("softmax"), START, -3), softmax(X, axis=1))
    assert_gives(building.concatenate([START, START], -2), np.concatenate([X, X], 2))


def test_every_attribute_is_accounted_for():
    def read(**values):
        with Attributes(values, harmless={"name"}) as given:
            given.expect("mode", "constant", None)
            return given["units"], given.take("axis", -1)

    assert read(units=3, name="x", mode=None) == (3, -1)
    for values, words in (
        ({"units": 3, "mask": True}, "with mask"),
        ({"units": 3, "mode": "wrap"}, "with mode=wrap"),
        ({}, "without units"),
    ):
        with pytest.raises(NotUnderstood, match=words):
            read(**values)
