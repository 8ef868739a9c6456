"""Each question in each domain, against a solver that is given the conditions outright."""

import functools

import cvxpy as cp
import numpy as np
import pytest

from certify import Ball, Box, Head, LayerNormRange, RMSNormRange, as_cvxpy, check, prove
from certify.pipeline.strategies import Screen
from certify.search import frank_wolfe, solvers
from tests.pipeline import liars
from tests.questions.asked import NAMES, conditions, questions

GAIN, SHIFT = np.array([0.7, -0.5, 0.3]), np.array([0.1, 0, -0.2])
DOMAINS = {
    "ball": Ball(1),
    "box": Box([-1, 0, -0.5], [0.5, 1, 0.5]),
    "rmsnorm": RMSNormRange(GAIN, SHIFT),
    "layernorm": LayerNormRange(GAIN, SHIFT),
}
_table = np.random.default_rng(5).standard_normal((7, 4))
_table[5], _table[6, 3] = _table[4], -4
HEAD = Head(_table[:, :3], _table[:, 3], scale=1.5)
QUESTIONS = questions(7)


@functools.cache
def best_margins(name, kind):
    point, least = cp.Variable(3), cp.Variable()
    u = point - cp.sum(point) / 3 if kind == "layernorm" else point
    z = cp.multiply(GAIN, u) + SHIFT if kind.endswith("norm") else point
    inside = [cp.norm(u) <= (1 if kind == "ball" else 3**0.5)]
    if kind == "box":
        inside = [point >= DOMAINS[kind].lower, point <= DOMAINS[kind].upper]
    logits = HEAD.scale * (HEAD.weights @ z + HEAD.bias)
    return [
        cp.Problem(cp.Maximize(least), [cp.hstack(rows) >= least, *inside]).solve("CLARABEL")
        for rows in conditions(HEAD, logits, QUESTIONS[name])
    ]


def assert_right(result, name, kind):
    # Twins tie exactly, which the solver can only nearly say.
    holds = np.array(best_margins(name, kind)) > QUESTIONS[name].get("margin", 0) + 1e-6
    assert 0 < holds.sum() < len(holds)
    assert list(result.argmaxable) == np.flatnonzero(holds).tolist()
    assert list(result.unargmaxable) == np.flatnonzero(~holds).tolist()


@pytest.mark.parametrize("kind", DOMAINS)
@pytest.mark.parametrize("name", NAMES)
def test_the_screen_and_the_solvers_agree_with_a_plain_solve(name, kind):
    asked, domain = QUESTIONS[name], DOMAINS[kind]
    screened, solved = (prove(HEAD, domain, screen=x, jobs=1, **asked) for x in (True, False))
    for result in (screened, solved, check(screened, HEAD, domain=domain, **asked)):
        assert_right(result, name, kind)
        assert not result.warnings
    by_screen = sum(screened.decided_by[x] for x in ("duplicates", "starts", "frank_wolfe"))
    ties = np.isclose(best_margins(name, kind), asked.get("margin", 0), atol=1e-6)
    assert by_screen >= np.count_nonzero(~ties)


@pytest.mark.parametrize("name", NAMES)
def test_the_cvxpy_problem_has_the_best_margin(name):
    asked = {key: value for key, value in QUESTIONS[name].items() if key != "margin"}
    found = as_cvxpy(HEAD, 4, DOMAINS["layernorm"], **asked).solve("CLARABEL")
    assert found == pytest.approx(best_margins(name, "layernorm")[4], abs=1e-5)


@pytest.mark.parametrize("kind", ["box", "layernorm"])
@pytest.mark.parametrize("name", NAMES)
def test_rationals_make_up_for_a_lying_screen_and_lying_solvers(name, kind, monkeypatch):
    def screen(pricing, claims, budget, **_):
        random, count = np.random.default_rng(0), len(claims)
        won, rows = claims % 2 == 0, random.integers(0, 60, (count, 3))
        x, alpha = random.normal(size=(count, 3)), random.random((count, 3))
        yield frank_wolfe.Screened(claims, won, ~won, x, rows, alpha)

    monkeypatch.setattr(frank_wolfe, "screen", screen)
    monkeypatch.setattr("certify.pipeline.strategies.screens.screen_on_host", screen)
    for solver in solvers.SOLVERS:
        monkeypatch.setitem(solvers.SOLVERS, solver, liars.random_answer)
    result = prove(HEAD, DOMAINS[kind], jobs=1, **QUESTIONS[name])
    assert_right(result, name, kind)
    assert result.decided_by["rationals"]


@pytest.mark.parametrize("screen", [True, False])
def test_a_claim_with_no_rows_holds(screen):
    twins = Head(np.ones((3, 2)))
    assert prove(twins, Box(1, 2), duplicates="first", screen=screen).argmaxable == (0,)
    result = prove(HEAD, Ball(1), top_sets=[range(6)], exclude=[6], screen=screen)
    assert check(result, HEAD).argmaxable == (0,)


def test_an_excluded_twin_leaves_its_place_to_the_next():
    head = Head([[1], [1], [1], [-1]])
    assert prove(head, duplicates="first").unargmaxable == (1, 2)
    assert prove(head, duplicates="first", exclude=[0]).unargmaxable == (2,)


def test_a_refutation_at_a_negative_margin_always_loses():
    result = prove(Head([[0], [1]], [0, -2]), Box(-1, 1), margin=-1)
    assert result.unargmaxable == result.always_loses == (1,)


def test_a_negative_margin_without_a_bias_is_said_to_refute_nothing():
    head = Head(HEAD.weights)
    assert "refutes nothing" in prove(head, margin=-1).warnings[0]
    assert not prove(head, Box(1, 2), margin=-1).warnings
    assert not prove(HEAD, margin=-1).warnings


def test_saved_work_on_label_sets_is_resumed(tmp_path, monkeypatch):
    asked, run = QUESTIONS["label-sets"], Screen.run

    def run_and_stop(strategy, campaign):
        run(strategy, campaign)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Screen, "run", run_and_stop)
        prove(HEAD, Ball(1), output=tmp_path / "c", **asked)
    result = prove(HEAD, Ball(1), output=tmp_path / "c", **asked)
    assert result.decided_by["resumed"] >= 13
    assert_right(result, "label-sets", "ball")
