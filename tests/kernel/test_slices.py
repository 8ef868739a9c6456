"""Large heads are worked through in slices of rows, which small heads never show."""

from fractions import Fraction

import numpy as np
import pytest

from certify import Ball, Box, Head
from certify.kernel.checker import Checker
from certify.kernel.rules.combination import Means, Refutation
from certify.kernel.rules.point import WitnessBlock
from certify.pipeline.asking import state
from tests.kernel.arithmetic import slice_by_twos


def quantities(domain, **options):
    random = np.random.default_rng(0)
    head = Head(random.normal(size=(7, 3)) * 2.0 ** np.arange(7)[:, None], random.normal(size=7))
    checker = Checker(head, statement := state(head, domain, **options))
    problem, floats = checker.problem, checker.filter
    refutation = Refutation(0, (5, 1, 2, 3, 6), (1, 2, 3, 4, 5))
    block = WitnessBlock(np.arange(5), random.normal(size=(5, 3)) / 2)
    (mean,), q = refutation.mean(problem)
    means = Means(floats, [(0, refutation.rows, refutation.weights)])
    floating = [*means.v[0], *means.beta]
    assert floating == pytest.approx([x / q for x in mean])
    floating += [*floats.sweep(block)[0], *np.hstack([leads for _, leads in floats.leads(block)])]
    faults = [block.judge(problem, x).faults.keys() for x in (floats, None)]
    return [
        statement.sha256,
        problem.penalties.tolist(),
        [Fraction(x, q) for x in mean],
        faults,
    ], floating


@pytest.mark.parametrize("options", [{}, {"precision": "bf16"}, {"top_k": 3}], ids=str)
def test_nothing_depends_on_where_the_slices_end(monkeypatch, options):
    exact, floating = quantities(Ball(1), **options)
    slice_by_twos(monkeypatch)
    assert quantities(Ball(1), **options) == (exact, pytest.approx(floating, rel=1e-4))


@pytest.mark.parametrize("domain", [Box(1, 2), Ball(1)], ids=str)
def test_one_mean_lends_no_room_to_another(domain):
    head = Head([[0.0], [8.0], [-1.0], [0.0]], [0, 9, 0, 1])
    floats = Checker(head, state(head, domain)).filter
    means = Means(floats, [(0, (rival,), (1,)) for rival in (1, 2, 3)])
    assert means.surely_refute().tolist() == [True, False, True]
