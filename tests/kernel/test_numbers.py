"""Numbers enter the kernel with their exact values or not at all, and are hashed as specified."""

import hashlib
import struct
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import safetensors.numpy

from certify import InputError
from certify.kernel import floats
from certify.kernel.arrays import Arrays
from certify.kernel.integers import fraction
from certify.kernel.model import Model
from certify.kernel.network.enclosures import Effort
from certify.kernel.network.forward import enclosed_features
from certify.pipeline import storing
from tests.kernel.arithmetic import flushing_with_torch
from tests.kernel.oracle import exactly
from tests.network.trees import chain

ODD = 2**53 + 1


@pytest.mark.parametrize(
    "values",
    [
        [ODD],
        [0.5, -ODD],
        np.array([1, -ODD]),
        np.array([2**64 - 1], np.uint64),
        [1j],
        ["1"],
        [True],
    ],
    ids=str,
)
def test_what_no_float_holds_is_refused(values):
    with pytest.raises(InputError):
        floats.as_floats(values, "x")


def test_what_a_float_holds_keeps_its_value():
    for values in ([0.5, ODD + 1], np.array([1, -ODD - 1]), np.array([0.1], ">f8")):
        assert floats.as_floats(values, "x").tolist() == list(values)
    for x in (5e-324, 1e-323, -(2.0**-1022), 1.5 * 2.0**-1022, 0.0):
        assert fraction(x) == Fraction(x)


def test_numbers_and_vectors_of_a_statement():
    assert floats.positive_number(5e-324, "x") == 5e-324
    for value in (0.0, -0.0, -5e-324, [1, 2], [[1]], np.inf):
        with pytest.raises(InputError):
            floats.positive_number(value, "x")
    assert not floats.frozen_vector(np.ones(2), "x").flags.writeable
    order = floats.ordinals(np.array([-np.inf, -2, -1, -5e-324, -0.0, 0.0, 5e-324, 1]))
    assert np.sign(np.diff(order)).tolist() == [1, 1, 1, 1, 0, 1, 1]


def test_the_hash_is_that_of_the_specification():
    weights, bias = np.array([[1, -0.0, 3]], np.float32), np.array([-4.0])
    head = struct.pack("<2Q4d", 1, 3, 1, 0, 3, -4)
    layers = struct.pack("<4Q7d", 3, 1, 3, 1, 5, 6, 7, 0, 1, 2, 0.5)
    network = replace(chain(3, (np.arange(5.0, 8), np.arange(3.0), 0.5)), layers=(2,))
    for before, data in ((None, head), (network, head + layers)):
        model = Model(weights, bias, None, 1.0, None, network=before)
        assert model.sha256 == hashlib.sha256(data).hexdigest()


def test_the_forward_pass_is_exact():
    weights, bias = np.array([[0.5, -3], [0.1, 1]]), np.array([0.25, 0.7])
    network = chain(2, (weights, bias, 0.375), (weights[0], bias, 0.125))
    x = np.array([Fraction(1, 3), Fraction(2, 3)])
    for matrix, leak in ((weights, Fraction(3, 8)), (np.diag(weights[0]), Fraction(1, 8))):
        z = exactly(matrix) @ x + exactly(bias)
        x = np.maximum(z, leak * z)
    features, q, _ = enclosed_features(network, (np.array([1, 2], object), 3), Effort())
    assert [Fraction(p, q) for p in features] == x.tolist()


def test_subnormal_numbers_are_widened_whole_in_a_thread_that_flushes_them():
    steps = np.array([0, 1, 2, 2**23 - 1, 2**23])
    values = np.append(steps, steps + 2**31).astype(np.uint32).view(np.float32)
    with flushing_with_torch():
        wide = floats.widen(values)
    assert wide.tolist() == [sign * step * 2.0**-149 for sign in (1, -1) for step in steps.tolist()]


@pytest.mark.parametrize("longest", [1, 8, 9])
def test_short_integers_are_stored_and_read_as_long_ones_are(longest):
    edges = [x + step for k in range(8 * longest) for x in (2**k, -(2**k)) for step in (-1, 0)]
    values = [x for x in edges if x.bit_length() < 8 * longest]
    stored = [storing._integers("x", values)]
    if longest <= 8:
        stored.append(storing._integers("x", np.array(values)))
    for arrays in stored:
        assert Arrays(safetensors.numpy.save(arrays)).take_integers("x", len(values)) == values
