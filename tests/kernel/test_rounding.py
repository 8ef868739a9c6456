"""Witnesses that floats get wrong, in both directions, by every path through the checker."""

import contextlib
from fractions import Fraction
from math import lcm

import numpy as np
import pytest

from certify.kernel.checker import Checker
from certify.kernel.domains import Ball, Box, NormRange, RMSNormRange
from certify.kernel.evidence import Evidence
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.model.head import Head
from certify.pipeline.asking import state
from tests.kernel.arithmetic import flushing_with_torch
from tests.kernel.checkers import KINDS, REJECTED, VALID, judged
from tests.kernel.oracle import exactly, random_domain, true_logits

PATHS = ["basis", "many points", "few points", "rational"]
F32, F64 = np.float32, np.float64


def trap(dtype, row, bias, rival_bias, point, winner):
    """Class 0 has `row`, and class 1 a row of zeros."""
    weights = np.array([row, np.zeros(len(row))], dtype)
    return weights, np.array([bias, rival_bias], dtype), np.array(point, dtype), winner


# In each, plain arithmetic in the stored type puts the loser strictly ahead of the winner.
TRAPS = {
    "float32 rounds": trap(F32, [1 + 2**-13], -1 - 2**-12, 2**-27, [1 + 2**-13], 0),
    "float64 rounds": trap(F64, [1 + 2**-30], -1 - 2**-29, 2**-61, [1 + 2**-30], 0),
    "float32 underflows": trap(F32, [2**-149] * 8, 0, 2**-149, [0.25] * 8, 0),
    "float64 underflows": trap(F64, [2**-1074] * 8, 0, 2**-1074, [0.25] * 8, 0),
    "float32 overflows": trap(F32, [2.0**127], -1.5 * 2**127, 2.0**127, [2], 1),
    "float64 overflows": trap(F64, [2.0**1023], -1.5 * 2**1023, 2.0**1023, [2], 1),
}
# These mislead only a thread that flushes subnormal numbers to zero.
FLUSH_TRAPS = {
    "float32 weight": trap(F32, [2**-130], 0, 2**-101, [2**30], 0),
    "float32 point": trap(F32, [2**30], 0, 2**-101, [2**-130], 0),
    "float32 products": trap(F32, [2**-64] * 8, 0, 2**-126, [2**-64] * 8, 0),
    "float32 weight, huge point": trap(F32, [2**-130], 0, 2**-4, [2.0**127], 0),
    "float64 weight": trap(F64, [2**-1030], 0, 2**-931, [2.0**100], 0),
    "float64 point": trap(F64, [2.0**100], 0, 2**-931, [2**-1030], 0),
    "float64 weight, huge point": trap(F64, [2**-1030], 0, 2**-8, [2.0**1023], 0),
}


@pytest.fixture(params=[contextlib.nullcontext, flushing_with_torch], ids=["ieee", "torch"])
def arithmetic(request):
    return request.param


def claim(path, k, point):
    """The claim that class k wins at a point of floats, in the form that takes one path."""
    if path == "rational":
        denominator = lcm(*(x.denominator for x in exactly(point)))
        return Witness(k, tuple(int(x * denominator) for x in exactly(point)), denominator)
    if path == "basis":
        return WitnessBlock(np.array([k]), -np.ones((1, 1), np.float16), -point[None])
    count = len(point) + 1 if path == "many points" else 1
    return WitnessBlock(np.full(count, k), np.tile(point, (count, 1)))


def accepts(head, domain, item, margin=0.0):
    evidence = Evidence.of([item])
    checker = Checker(head, state(head, domain, margin=margin))
    judgement = checker.judge(evidence)
    assert len(judgement.accepted.claims) == (0 if judgement.faults else len(evidence.claims))
    if judgement.faults and isinstance(item, WitnessBlock):
        assert not checker.glance(item).accepted.items
    return not judgement.faults


def assert_misleads(weights, bias, point, winner):
    with np.errstate(all="ignore"):
        logits = (weights * point).sum(axis=1) + bias
    assert logits[1 - winner] > logits[winner]


@pytest.mark.parametrize("name", [*TRAPS, *FLUSH_TRAPS])
def test_the_traps_name_the_true_winner(name):
    weights, bias, point, winner = (TRAPS | FLUSH_TRAPS)[name]
    logits = true_logits(Head(weights, bias), Box(), exactly(point))
    assert logits[winner] > logits[1 - winner]


@pytest.mark.parametrize("name", TRAPS)
def test_the_traps_mislead_floats(name):
    assert_misleads(*TRAPS[name])


@pytest.mark.parametrize("name", FLUSH_TRAPS)
def test_the_flush_traps_mislead_floats_once_torch_flushes(name):
    with flushing_with_torch():
        assert_misleads(*FLUSH_TRAPS[name])


@pytest.mark.parametrize("name", [*TRAPS, *FLUSH_TRAPS])
@pytest.mark.parametrize("path", PATHS)
def test_the_checker_is_not_misled(name, path, arithmetic):
    weights, bias, point, winner = (TRAPS | FLUSH_TRAPS)[name]
    claims = [claim(path, k, point) for k in (0, 1)]
    with arithmetic():
        for k, item in enumerate(claims):
            assert accepts(Head(weights, bias), Box(), item) == (k == winner)
            if path != "many points":  # A file lists a class only once.
                code = judged(Head(weights, bias), Box(), item).code
                assert code == (VALID if k == winner else REJECTED)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [F32, F64])
def test_random_near_ties(kind, dtype, arithmetic):
    random, d, mistakes = np.random.default_rng(5), 6, set()
    for trial in range(60):
        domain, margin = random_domain(kind, d, random), trial % 2 / 3
        weights = random.normal(size=(2, d)).astype(dtype)
        point = random.uniform(-1, 1, d).astype(dtype)
        ours, theirs = true_logits(Head(weights), domain, exactly(point))
        tie = ours - theirs - Fraction(margin)
        bias = np.array([0, float(tie)], dtype)
        wins = Fraction(float(bias[1])) < tie

        z = point - point.mean() if kind == "layernorm" else point
        if isinstance(domain, NormRange):
            z = domain.gain.astype(dtype) * z + domain.shift.astype(dtype)
        logits = (weights * z).sum(axis=1) + bias
        lead = logits[0] - logits[1] - dtype(margin)
        if lead < 0 if wins else lead > 0:
            mistakes.add(wins)

        claims = [claim(path, 0, point) for path in PATHS]
        with arithmetic():
            for item in claims:
                assert accepts(Head(weights, bias), domain, item, margin) == wins
    assert mistakes == {True, False}


@pytest.mark.parametrize("path", PATHS)
def test_random_points_at_the_edge_of_a_sphere(path, arithmetic):
    random, head, mistakes = np.random.default_rng(6), Head(np.zeros((2, 9)), [1, 0]), set()
    for trial in range(100):
        point = random.normal(size=9)
        point *= 3 / np.sqrt((point * point).sum())
        inside, item = exactly(point) @ exactly(point) <= 9, claim(path, 0, point)
        if ((point * point).sum() <= 9) != inside:
            mistakes.add(inside)
        with arithmetic():
            assert accepts(head, RMSNormRange(np.ones(9)) if trial % 2 else Ball(3), item) == inside
    assert mistakes == {True, False}


def test_subnormal_numbers_in_a_statement_keep_their_value(arithmetic):
    one, two, three = (np.array([units * 5e-324]) for units in (1, 2, 3))
    gain = RMSNormRange(one)
    beyond, within = ([claim(path, 0, point) for path in PATHS] for point in (three, two))
    at_one, rising = [claim(path, 0, np.ones(1)) for path in PATHS], [[1.0], [0.0]]
    with arithmetic():
        for domain in (Ball(two), Box(-two, two)):
            assert not any(accepts(Head(rising), domain, item) for item in beyond)
            assert all(accepts(Head(rising), domain, item, one) for item in within)
            assert not any(accepts(Head(rising), domain, item, two) for item in within)
            assert not accepts(Head(rising), domain, Refutation(0, (1,), (1,)), one)
            assert accepts(Head(rising), domain, Refutation(0, (1,), (1,)), two)
        assert all(accepts(Head(rising), gain, item) for item in at_one)
        assert not accepts(Head(rising), gain, Refutation(0, (1,), (1,)))
        assert Head(np.array([one, two])).sha256 != Head(np.array([two, one])).sha256
