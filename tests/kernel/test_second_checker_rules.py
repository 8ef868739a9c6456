"""The second checker's own arithmetic, and cases that a reading of the error bounds suggests."""

import decimal
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from certify import Ball, Box, Head, RMSNormRange, export, prove
from certify.audit.rounding_lines import row_errors
from certify.pipeline.asking import state
from certify.second_checker.arithmetic import exp_above, ln_above
from certify.second_checker.precision import nearest
from certify.second_checker.tensors import denominator
from tests.kernel.checkers import (
    REJECTED,
    UNREADABLE,
    VALID,
    Answer,
    agreed,
    agreed_on,
    reported,
    second,
)
from tests.kernel.format2 import files
from tests.network.trees import judged, node, tree

PROMISED = Fraction(1, 10**40)
RANGE = RMSNormRange([1, -3])


def to_200_digits(function, x):
    with decimal.localcontext(prec=200):
        return Fraction(function(decimal.Decimal(x.numerator) / x.denominator))


@pytest.mark.parametrize("x", ["-1000", "-22/7", "-1e-60", "0", "1e-30", "1", "1000"])
def test_exp_is_enclosed_from_above(x):
    truth = to_200_digits(decimal.Decimal.exp, Fraction(x))
    assert truth <= exp_above(Fraction(x)) <= truth * (1 + PROMISED)


@pytest.mark.parametrize("x", ["1e-900", "1/3", "0." + "9" * 120, "1", "1.001", "1e330"])
def test_ln_is_enclosed_from_above(x):
    truth = to_200_digits(decimal.Decimal.ln, Fraction(x))
    room = PROMISED * max(1, abs(truth)) if truth else 0
    assert truth <= ln_above(Fraction(x)) <= truth + room


def test_rounding_at_and_beside_the_ties_of_float16():
    grid = np.arange(0, 0x7BFF, 37, np.uint16)
    ties = (grid.view(np.float16).astype(float) + (grid + 1).view(np.float16)) / 2
    unit = denominator("F64")
    for x in np.concatenate([ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]):
        assert (
            nearest("F16", unit, int(Fraction(x) * unit)) == Fraction(float(np.float16(x))) * unit
        )


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("domain", [Ball(0.3), Box(-1, 2), RANGE], ids=str)
@pytest.mark.parametrize(("size", "argmin"), [(1, True), (1e-6, False), (1e-38, False)])
def test_both_checkers_find_the_same_e(precision, domain, size, argmin, tmp_path):
    random = np.random.default_rng(84)  # In fp32 and the ball, negating this head changes E.
    weights, bias = size * random.normal(size=(3, 2)), size * random.normal(size=3)
    head = Head(weights, bias, own_range=RANGE)
    asked = {"precision": precision, "argmin": argmin}
    paths = tmp_path / "proof.cert", tmp_path / "head.npz"
    prove(head, domain, output=paths[0], jobs=1, **asked)
    export(head, paths[1])
    error = row_errors(head, state(head, domain, **asked))[1]
    assert agreed(*paths).code == VALID
    assert reported(*paths)[1]["statement"]["precision"].endswith(f" {float(error)}")


@pytest.mark.parametrize("loose", [{2: -1, 3: 2.0**100}, {2: -(2.0**100), 3: 1}])
def test_a_chord_between_lopsided_bounds_keeps_its_height(loose):
    """Class 0 wins at x = -1. In floats, (1 - q) u would be 0, and the leaf would seem closed."""
    matrices = [np.array([[1.0, 0], [1, 2]]), np.array([[1.0, 0, 2], [0, 1, 0.5]])]
    root = tree(node(bounds=loose | {4: 0.5, 5: 4}, weights={1: 1}))
    answer = judged(root, matrices)
    assert answer.code == REJECTED and "not closed" in answer.message
    assert judged(root, matrices, margin=2.0).code == VALID


def test_chosen_claims_are_followed_into_the_second_part():
    assert second(*files("precision"), "--classes=0,1") == Answer(VALID, 1, within_rounding=(1,))
    assert second(*files("precision"), "--classes=4") == Answer(VALID, 0, (4,), (4,))


@pytest.mark.parametrize(
    ("weight", "scale", "code"),
    [
        (2.0**10, 2.0**-14, VALID),
        (2.0**10, 2.0**-15, UNREADABLE),
        (2.0**-4, 2.0**15, VALID),
        (2.0**-4, 1e5, UNREADABLE),
    ],
)
def test_a_scale_that_the_type_could_lose_has_no_e(weight, scale, code):
    """Rounded to 0 or to infinity, it would make every logit tie."""
    weights = [[weight], [0]]
    certificate = prove(Head(weights), Ball(1), precision="fp16").certificate
    scaled = replace(certificate, statement=replace(certificate.statement, scale=scale))
    assert agreed_on(scaled, Head(weights, scale=scale)).code == code
