"""Whatever the search says, no wrong verdict appears."""

import numpy as np
import pytest

from certify import Ball, Box, Head, check, prove
from certify.kernel.evidence import Evidence
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.pipeline.strategies import Screen, duplicates, screens, starts
from certify.pipeline.strategies import solvers as solving
from certify.search import frank_wolfe, rationals, solvers, working_set
from tests.cases import FIVE, gaussian_head
from tests.pipeline import liars

HEAD = gaussian_head(12, 2, seed=1)
DOMAINS = [Ball(2), Box(-1, 1), Box()]


def break_solvers(monkeypatch, liar, names=tuple(solvers.SOLVERS)):
    for name in names:
        monkeypatch.setitem(solvers.SOLVERS, name, liar)


def assert_right(result, truth):
    assert set(result.argmaxable) <= set(truth.argmaxable)
    assert set(result.unargmaxable) <= set(truth.unargmaxable)
    assert check(result, HEAD, exact=True).undecided == result.undecided


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
@pytest.mark.parametrize(
    "liar",
    [liars.random_answer, liars.far_outside, liars.not_a_number, liars.nonsense, liars.raises],
)
def test_rationals_make_up_for_lying_solvers(liar, domain, monkeypatch):
    truth = prove(HEAD, domain)
    break_solvers(monkeypatch, liar)
    result = prove(HEAD, domain, screen=False)
    assert_right(result, truth)
    assert result.decided_by["rationals"] and not result.undecided


@pytest.mark.parametrize(("first", "domain"), [("ecos", Ball(2)), ("highs", Box())])
def test_scs_is_the_fallback(first, domain, monkeypatch):
    break_solvers(monkeypatch, liars.raises, [solvers.installed(first)])
    result = prove(HEAD, domain, screen=False)
    assert result.decided_by["scs"] >= 10 and not result.undecided


def lying_screen(value):
    def screen(pricing, classes, budget, *, precise=False, **_):
        random, count = np.random.default_rng(0), len(classes)
        won = np.full(count, precise) ^ (classes % 2 == 0)
        rivals = random.integers(0, 12, (count, 3))
        x, alpha = value * random.normal(size=(count, 2)), value * random.random((count, 3))
        yield frank_wolfe.Screened(classes, won, ~won, x, rivals, alpha)

    return screen


@pytest.mark.parametrize(
    ("module", "name", "domain", "few"),
    [
        (screens, "screen_on_host", Ball(2), 12),
        (screens, "screen_narrow", Ball(2), 0),
        (frank_wolfe, "screen", Ball(2), 0),
        (frank_wolfe, "screen", Box(-1, 1), 12),
        (frank_wolfe, "screen", Box(), 12),
    ],
)
@pytest.mark.parametrize("lie", [lying_screen(1), lying_screen(np.nan), liars.raises])
def test_later_stages_make_up_for_a_lying_screen(lie, module, name, domain, few, monkeypatch):
    truth, lies = prove(HEAD, domain), []

    def screen(*arguments, **options):
        lies.append(arguments)
        return lie(*arguments, **options)

    def false_starts(geometry, whitening, classes, with_basis):
        return WitnessBlock(classes, np.full((len(classes), 2), 1e3))

    def false_duplicates(problem):
        return Evidence.of(Refutation(k, ((k + 1) % 12,), (1,)) for k in range(12))

    monkeypatch.setattr(module, name, screen)
    monkeypatch.setattr(screens, "FEW_CLAIMS", few)
    if (name, few) == ("screen", 0):
        monkeypatch.setattr(screens, "screen_narrow", lambda *_: [])
    monkeypatch.setattr(starts, "propose_starts", false_starts)
    monkeypatch.setattr(duplicates, "propose_duplicates", false_duplicates)
    result = prove(HEAD, domain, device="cpu")
    assert_right(result, truth)
    assert lies and not result.undecided
    assert bool(result.warnings) == (lie is liars.raises)


@pytest.mark.parametrize(
    "lie",
    [
        lambda k: Witness(k, (1, 1), 2),
        lambda k: Witness(k, (np.nan, 0), 1),
        lambda k: Refutation(k, (k,), (1,)),
        lambda k: Refutation(k, (0, 1), (0, 0)),
        liars.raises,
    ],
)
def test_when_everything_lies_classes_are_undecided_with_a_reason(lie, monkeypatch):
    truth = prove(HEAD, Ball(2))
    break_solvers(monkeypatch, liars.raises)
    monkeypatch.setattr(solving, "propose_exactly", lambda _, working: lie(working.claim))
    result = prove(HEAD, Ball(2), screen=False)
    assert_right(result, truth)
    assert len(result.undecided) >= 11
    assert all("reject" in why or "purpose" in why for why in result.certificate.undecided.values())


@pytest.mark.parametrize("liar", [liars.hangs, liars.crashes])
def test_a_hung_or_crashed_solver_does_not_cost_the_run(liar, monkeypatch):
    break_solvers(monkeypatch, liar)
    monkeypatch.setattr(working_set, "PATIENCE", 0.3)
    result = prove(Head(FIVE), classes=[0, 4], screen=False)
    assert (result.argmaxable, result.unargmaxable) == ((0,), (4,))


def test_a_crash_in_the_last_stage_costs_one_class(monkeypatch):
    monkeypatch.setattr(rationals, "nearest_in_cone", liars.crashes)
    head = Head([[0, 0], [5, 12]], [0, -169])
    result = prove(head, Ball(np.nextafter(13, 14)))
    assert (result.argmaxable, result.undecided) == ((0,), (1,))
    assert result.certificate.undecided == {1: "rationals failed: it crashed"}


def test_the_time_limit_ends_a_hung_solve_with_a_valid_partial_certificate(
    monkeypatch, certify, here
):
    with monkeypatch.context() as patch:
        break_solvers(patch, liars.hangs)
        patch.setattr(Screen, "run", lambda *_: None)
        found = certify("prove", "five.npz", "-o", "c", "--time-limit", 2, "--json", code=3)
    assert (found["argmaxable"], found["undecided"]) == (4, [4])
    assert "the time limit was reached" in certify("check", "c", "five.npz", code=3)
    assert certify("explain", "c", "five.npz", "--json", code=3)["classes"][0]["class"] == 4
    found = certify("prove", "five.npz", "-o", "c", "--json")
    assert (found["decided_by"]["resumed"], found["unargmaxable"]) == (4, [4])
