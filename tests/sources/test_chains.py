"""What is read from a chain of layers, and the self-test."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch

from certify.kernel.errors import InputError
from certify.model import operators as layers
from certify.model.activations import ACTIVATIONS
from certify.model.chain import Chain
from certify.model.operators import Activation, Dense, Opaque, Quantise, Relu, Reshape, Scale
from certify.sources.chains.reading import read_last_layer
from certify.sources.chains.self_test import self_test

_random = np.random.default_rng(0)
W, B, X = _random.normal(size=(4, 3)), _random.normal(size=4), _random.normal(size=(9, 3))
HEAD = Dense(W, B, name="head")
NORM = layers.Norm(W[0], W[1], 1e-5, centred=True)


def read(*steps, shape=(3,)):
    return read_last_layer(Chain(shape, steps), "model")


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_stays_within_its_bounds(name):
    function = ACTIVATIONS[name]
    x = np.linspace(1e-3 if name == "log" else -30, 30, 20001)[None]
    values = function.apply(x)
    assert function.lower <= values.min() <= values.max() <= function.upper


@pytest.mark.parametrize("size", [2, 3, 4])
def test_same_padding(size):
    weights, x = _random.normal(size=(2, 3, size)), _random.normal(size=(2, 3, 7))
    layer = layers.Convolution(weights, window=layers.Window.plain((size,)).same((7,)))
    padded = torch.nn.functional.pad(torch.tensor(x), ((size - 1) // 2, size // 2))
    np.testing.assert_allclose(layer.apply(x), torch.conv1d(padded, torch.tensor(weights)))


def test_affine_tail_is_folded():
    tail = Scale(0.5), Scale(B, W[:, 0]), Scale(3, B)
    reading = read(HEAD, *tail, Activation("softmax"))
    logits = reading.scale * (X @ reading.weights.T + reading.bias)
    np.testing.assert_allclose(logits, reading.chain.forward(X, stop=4))
    assert reading.chain.head == range(4)


def test_soft_cap():
    reading = read(HEAD, Scale(1 / 32), Activation("tanh"), Scale(32))
    assert (reading.scale, reading.soft_cap) == (1, 32)
    capped = 32 * np.tanh((X @ W.T + B) / 32)
    np.testing.assert_allclose(
        reading.chain.forward(capped, start=reading.chain.head.stop), reading.chain.forward(X)
    )


@pytest.mark.parametrize(
    "tail",
    [
        [Activation("l1_normalise")],
        [Activation("softmax"), Scale(B)],
        [Activation("softmax"), Scale(-1)],
        [Activation("softmax"), layers.Threshold(0.5)],
        [Activation("softmax"), layers.Clip(0.2, 0.3)],
        [Activation("log_softmax"), Activation("l1_normalise")],
        [layers.LeakyRelu(-1)],
        [Reshape((2, 2)), Activation("softmax")],
        [Reshape((4, 1)), Activation("softmax")],
        [Reshape((2, 2)), layers.Transpose((1, 0)), Reshape((4,))],
        [layers.Pick(), Scale(2)],
        [Opaque("MaxPool", keeps="bounds")],
    ],
    ids=lambda tail: " ".join(map(str, tail)),
)
def test_tail_that_may_change_the_winner_is_refused(tail):
    with pytest.raises(InputError, match="not known to keep the order"):
        read(HEAD, *tail)


def test_convolution_with_one_position_is_a_head():
    convolution = layers.Convolution(W.reshape(4, 3, 1, 1), B)
    reading = read(convolution, Reshape((-1,)), Activation("softmax"), shape=(3, 1, 1))
    assert np.array_equal(reading.weights, W)
    np.testing.assert_allclose(reading.chain.forward(X, stop=2), X @ W.T + B)
    with pytest.raises(InputError, match="one score for each class"):
        read(convolution, shape=(3, 2, 2))


def test_range_after_a_scale_is_rounded_outwards():
    factor, shift = np.array([0.1, -0.7, 0]), np.array([0.3, 1e-20, 0.2])
    box = read(layers.Clip(0.3, 6), Scale(factor, shift), HEAD).own_range
    for j in range(3):
        ends = sorted(Fraction(factor[j]) * Fraction(x) + Fraction(shift[j]) for x in (0.3, 6))
        assert 0 <= ends[0] - Fraction(box.lower[j]) < 1e-14
        assert 0 <= Fraction(box.upper[j]) - ends[1] < 1e-14


def test_padding_widens_a_range():
    pool = layers.AveragePool(layers.Window((2,), (1,), ((1, 1),), (1,)), counts_padding=True)
    box = read(layers.Clip(1, 2), pool, HEAD, shape=(1, 2)).own_range
    assert (box.lower.tolist(), box.upper.tolist()) == ([0], [2])


def test_range_survives_only_what_keeps_it():
    assert read(NORM, Opaque("Gather", keeps="rows"), HEAD).own_range.kind == "layernorm"
    assert read(NORM, Opaque("MaxPool", keeps="bounds"), HEAD).own_range is None
    assert read(NORM, layers.Transpose((1, 0)), HEAD, shape=(3, 3)).own_range is None
    assert read(Relu(), Opaque("MaxPool", keeps="bounds"), HEAD).own_range.lower == 0
    assert read(Relu(), Opaque("Sin"), HEAD).own_range is None


def test_layers_that_do_not_fit_are_named():
    with pytest.raises(InputError, match=r"dense \(head\) does not fit"):
        read(HEAD, shape=(5,))


def test_chain_holds_its_own_numbers_and_reaches_workers():
    weights = W.copy()
    chain = Chain((3,), [Dense(weights), Relu()])
    weights[:] = 0
    np.testing.assert_allclose(pickle.loads(pickle.dumps(chain)).forward(X), (X @ W.T).clip(0))


@pytest.mark.parametrize("ending", [[], [Activation("softmax")], [layers.Pick()]])
def test_self_test_tells_a_wrong_chain_from_a_right_one(ending):
    chain, other = (Chain((3,), [Dense(W, bias), *ending]) for bias in (B, B[::-1]))
    assert self_test(chain, lambda x: chain.forward(x).astype("f4"), "it", "model").self_test.ran
    with pytest.raises(InputError, match="misread"):
        self_test(chain, other.forward, "it", "model")


def test_self_test_allows_for_quantisation_and_no_more():
    def run(x, bias=B):
        return (np.round(x.clip(-4, 4) * 32) / 32) @ W.T + bias

    chain = Chain((3,), [Quantise(-4, 4, 1 / 32), HEAD])
    assert self_test(chain, run, "it", "model").self_test.ran
    with pytest.raises(InputError, match="misread"):
        self_test(chain, lambda x: run(x, B + 0.5), "it", "model")
    with pytest.raises(InputError, match="misread"):
        self_test(Chain((3,), [layers.Clip(-4, 4), HEAD]), run, "it", "model")
