import itertools
import sys

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from certify import Ball, Box, Head, LayerNormRange, check, prove
from certify.kernel.evidence import Evidence
from certify.kernel.rules.combination import Refutation
from certify.pipeline.asking import state
from certify.pipeline.strategies.strategy import geometry_of
from certify.pipeline.worker import Settings, Worker
from certify.search.rationals import propose_exactly
from certify.search.solvers import installed
from certify.search.working_set import WorkingSet
from tests.cases import CASES, gaussian_head


@pytest.mark.parametrize("screen", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_case(name, screen):
    weights, bias, domain, expected = CASES[name]
    head = Head(weights, bias, own_range=domain)
    proved = prove(head, screen=screen)
    assert sum(proved.decided_by.values()) == len(weights)
    assert not proved.warnings
    for result in (proved, check(proved, head), check(proved, head, exact=True)):
        assert (list(result.unargmaxable), result.undecided) == (expected, ())
        assert len(result.argmaxable) == len(weights) - len(expected)


@pytest.mark.parametrize("name", [name for name in CASES if "many-bits" not in name])
def test_rationals_alone_decide_every_case(name):
    weights, bias, domain, expected = CASES[name]
    head = Head(weights, bias)
    worker = Worker(head, state(head, domain), Settings())
    with np.errstate(all="ignore"):
        for k in range(len(weights)):
            working = WorkingSet(geometry_of(worker), k, np.zeros(0, int), worker.budget)
            # One rival, so that the working set has to grow.
            working.rows = working.rows[:1]
            found = propose_exactly(worker.checker, working)
            assert isinstance(found, Refutation) == (k in expected)
            assert not worker.checker.judge(Evidence.of([found])).faults


@pytest.mark.parametrize("screen", [True, False])
@pytest.mark.parametrize("d", range(2, 7))
def test_unbounded_winners_are_the_hull_vertices(d, screen):
    head = gaussian_head(150, d, seed=d, bias=False)
    result = prove(head, screen=screen)
    assert list(result.argmaxable) == sorted(ConvexHull(head.weights).vertices)
    assert result.unargmaxable and not result.undecided


def test_distinct_rows_of_equal_norm_all_win():
    rows = [row for row in itertools.product(range(-7, 8), repeat=4) if np.dot(row, row) == 50]
    assert len(prove(Head(rows)).argmaxable) == len(rows) > 500


def test_distinct_rows_with_the_nearest_neighbour_bias_all_win():
    rows = np.unique(np.random.default_rng(0).integers(-9, 10, (400, 3)), axis=0)
    assert len(prove(Head(rows, -(rows**2).sum(axis=1) / 2)).argmaxable) == len(rows)


@pytest.mark.parametrize(
    ("domain", "solvers"),
    [
        (Box(-1, 2), ["highs", "ecos", "scs"]),
        (Ball(2), ["ecos", "clarabel", "scs"]),
        (LayerNormRange([1, -2, 0.5, 1], [0.1, 0, 0, 1]), ["ecos", "scs"]),
    ],
)
def test_every_solver_agrees_with_the_screen(domain, solvers):
    head = gaussian_head(60, 4)
    expected = prove(head, domain).unargmaxable
    assert 0 < len(expected) < 60
    for solver in solvers:
        result = prove(head, domain, solver=solver, screen=False)
        assert result.unargmaxable == expected
        assert result.decided_by[installed(solver)] == 60


@pytest.mark.parametrize("solver", ["auto", "ecos"])
def test_clarabel_takes_the_place_of_a_missing_ecos(solver, monkeypatch):
    monkeypatch.setitem(sys.modules, "ecos", None)
    result = prove(Head([[-1], [0], [1]], [0, -1, 0]), Ball(2), solver=solver, screen=False)
    assert result.unargmaxable == (1,)
    assert (result.decided_by["ecos"], result.decided_by["clarabel"]) == (0, 3)
    assert len(result.warnings) == (solver == "ecos")


def test_a_class_that_cannot_even_tie_is_told_from_one_that_can():
    head = Head([[-1], [0], [0], [1]], [0, -1, 0, 0])
    for domain, screen in itertools.product([Box(), Box(-1, 1), Ball(1)], [True, False]):
        result = prove(head, domain, screen=screen)
        assert (result.unargmaxable, result.always_loses) == ((1, 2), (1,))


def test_a_row_at_the_mean_of_many_is_refuted_in_integers():
    rows = gaussian_head(3000, 64, bias=False).weights
    head = Head(np.vstack([rows, rows.mean(axis=0)]))
    result = prove(head, Ball(8))
    assert (result.unargmaxable, result.undecided) == ((3000,), ())
    [refutation] = result.certificate.evidence.of_kind(Refutation)
    assert len(refutation.rows) == 65
