"""The errors are those of docs/specification/certificate-deployment.md, step by step."""

import math
from fractions import Fraction

import numpy as np
import pytest

from certify import Ball, Box, Head, InputError, LayerNormRange, RMSNormRange
from certify.kernel import inference
from certify.kernel.inference import Inference
from certify.kernel.precision import PRECISIONS
from tests.kernel.oracle import exactly

TWO = Fraction(2)
# p, the exponent of the least normal number, Ω and λ.
TYPES = {
    "fp32": (24, -126, (2 - TWO**-23) * 2**127, TWO**-100),
    "fp16": (11, -14, (2 - TWO**-10) * 2**15, TWO**-14),
    "bf16": (8, -126, (2 - TWO**-7) * 2**127, TWO**-100),
}


def binade(x):
    power = TWO ** (x.numerator.bit_length() - x.denominator.bit_length() + 1)
    while power > x:
        power /= 2
    return power


def up(x):
    return (x // (h := binade(x) / 2**11) + 1) * h


def spreads_and_offsets(domain, d, tiny):
    if isinstance(domain, Box):
        ends = zip(exactly(domain.lower), exactly(domain.upper), strict=True)
        return [0] * d, [up(max(-low, high) + tiny) for low, high in ends]
    a, b = domain.radius_squared.as_integer_ratio()
    r = Fraction(math.isqrt(a * b * 2**24) + 1, b * 2**12)
    gain, shift = (abs(exactly(x)) for x in domain.gain_and_shift(d))
    offsets = [up(c + tiny * (1 + g)) for g, c in zip(gain, shift, strict=True)]
    return [up(r * (g + tiny) + tiny) for g in gain], offsets


def logit_sizes(head, s, o):
    """A without its λ terms, and B."""
    terms, bias = np.array([exactly(head.weights) * x for x in (s, o)]), abs(exactly(head.bias))
    q = binade(x) / 2**19 if (x := max(abs(terms).max(), bias.max())) else TWO**-20
    terms //= q
    middles = (terms.max(axis=1, keepdims=True) + terms.min(axis=1, keepdims=True)) // 2

    return q * max(n(terms) - (-bias // q)), q * max(n(terms - middles))


def n(both):
    spread, offset = abs(both) + 1
    return [math.isqrt(row @ row) + 1 for row in spread] + offset.sum(axis=1)


def shares(name, d, scale, has_bias=False):
    """t₁ and t₂."""
    k = (1 if scale == 1 else 3) + has_bias
    return [k * TWO ** -TYPES[name][0] + (d + 8) * TWO**-23 for k in (3, k)]


def class_error(name, head, i, common, s, o):
    tau, sizes = Fraction(head.scale), np.array([[s], [o]], object)
    underflow = up(TYPES[name][3] * (4 + 1 / tau + sum(s + o)))
    own, shared = exactly(head.weights[i]) * sizes, exactly(common) * sizes
    bias = abs(Fraction(head.bias[i]))
    q = binade(max(bias, underflow, abs(own).max(), abs(shared).max())) / 2**19
    [a] = n(own // q) + math.ceil(bias / q) + math.ceil(underflow / q)
    [b] = n(own // q - shared // q)
    t1, t2 = shares(name, len(s), head.scale, bias != 0)
    return q / 2**12 * math.ceil(2**12 * (t1 * b + t2 * a) / (1 - t1 - t2))


DOMAINS = [
    Ball(3),
    Ball(2.0**-120),
    Box([-5, 0, 1], [2, 0, 3]),
    RMSNormRange([0.3, -7, 0]),
    LayerNormRange([2, 1, -1], [-4, 0, 0.1]).with_radius(0.3),
]


# Between them, these let each term of E be the largest.
@pytest.mark.parametrize(
    ("weight", "common", "bias", "scale"),
    [(1, 0, 1, 1), (1, -9, 0, 0.75), (0.01, 0, -50, 3), (0, 0, 2.0**-110, 0.125), (0, 0, 0, 1)],
)
@pytest.mark.parametrize("domain", DOMAINS, ids=str)
@pytest.mark.parametrize("name", TYPES)
def test_every_step_of_e(name, domain, weight, common, bias, scale):
    random, tiny = np.random.default_rng(0), TYPES[name][3]
    stored = Head(
        weight * random.normal(size=(4, 3)) + common,
        bias * random.random(4) * [1, 0, 1, 1],
        scale=scale,
    )
    bounds = Inference.of(PRECISIONS[name], stored, domain)
    head, (s, o) = bounds.head, spreads_and_offsets(domain, 3, tiny)
    median = np.sort(head.weights, axis=0)[1]
    for errors, common in (bounds.gap_errors, median), (bounds.logit_errors, 0 * median):
        assert list(exactly(errors)) == [class_error(name, head, i, common, s, o) for i in range(4)]
    a, b = logit_sizes(head, s, o)
    # Format 2's E has only 12 bits, which would hide a small loss in these.
    assert inference._feature_sizes(domain, 3, tiny) == (s, o)
    assert inference._largest_sizes(head, np.array([s, o], float)) == (a, b)
    tau, (t1, t2) = Fraction(scale), shares(name, 3, scale)
    a += tiny * (4 + 1 / tau + sum(s + o))
    assert bounds.single_bound == up(tau * (t1 * max(2 * b, a) + t2 * 2 * a) / (1 - t1 - t2))


@pytest.mark.parametrize(("rows", "step"), [(1024, 1), (1025, 2), (2049, 3)])
def test_the_common_row_is_the_median_of_a_sample(rows, step):
    stored = Head(np.random.default_rng(0).normal(size=(rows, 3)))
    bounds = Inference.of(PRECISIONS["fp32"], stored, Ball(3))
    sample = np.sort(bounds.head.weights[::step], axis=0)
    s, o = spreads_and_offsets(Ball(3), 3, TYPES["fp32"][3])
    wanted = class_error("fp32", bounds.head, 7, sample[(len(sample) - 1) // 2], s, o)
    assert Fraction(bounds.gap_errors[7]) == wanted


@pytest.mark.parametrize("name", TYPES)
def test_rounding_at_ties_and_at_both_ends_of_the_range(name):
    bits, lowest, largest, _ = TYPES[name]
    u, least, largest = 2.0**-bits, 2.0**lowest, float(largest)
    beyond = largest / (2 - 2 * u) * (2 - u)
    cases = {
        1 + u: 1,
        1 + 3 * u: 1 + 4 * u,
        math.nextafter(1 + u, 2): 1 + 2 * u,
        math.nextafter(1 + 3 * u, 0): 1 + 2 * u,
        least * (1 - u): least,
        least * (1 - 2 * u): least * (1 - 2 * u) * (name == "fp16"),
        least * 3 * u: least * 4 * u * (name == "fp16"),
        math.nextafter(beyond, 0): largest,
    }
    for sign in (1, -1):
        found = PRECISIONS[name].round(sign * np.array(list(cases)))
        assert (sign * found).tolist() == list(cases.values())
        with pytest.raises(InputError, match="overflows"):
            PRECISIONS[name].round(np.array([0, sign * beyond]))


@pytest.mark.parametrize("bound", ["single_bound", "gap_errors"])
@pytest.mark.parametrize("scale", [0.25, 1, 4])
@pytest.mark.parametrize("name", TYPES)
def test_there_is_an_e_only_up_to_where_something_could_overflow(name, scale, bound):
    limit = float(TYPES[name][2] * (1 - sum(shares(name, 2, scale, bound == "gap_errors"))))

    def error(share, of):
        reach, zero = limit * share, np.zeros((2, 2))
        if of == "logits":
            head, domain = Head(zero, [0, reach / max(1, scale)], scale=scale), Ball(1)
        else:
            norm = RMSNormRange([0, reach / 2], [reach / 2, 0])
            head, domain = Head(zero, scale=scale), norm.with_radius(1)
        return np.min(getattr(Inference(PRECISIONS[name], head, domain), bound))

    for of in ("features", "logits"):
        assert error(0.999, of) > 0
        with pytest.raises(InputError, match=f"{of} could overflow"):
            error(1.0, of)


@pytest.mark.parametrize("name", TYPES)
def test_the_scale_must_be_a_normal_number_of_the_type(name):
    def error(scale):
        head = Head(np.zeros((2, 1)), scale=scale)
        return Inference(PRECISIONS[name], head, Ball(1)).gap_errors[0]

    for end, outwards in ((2.0 ** TYPES[name][1], 0), (float(binade(TYPES[name][2])), math.inf)):
        assert error(end) > 0
        with pytest.raises(InputError, match="logit scale"):
            error(math.nextafter(end, outwards))
