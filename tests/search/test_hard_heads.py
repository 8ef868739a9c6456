"""Heads of low rank, with a heavy tail, or crowded are settled by the screens."""

from functools import cache

import ml_dtypes
import numpy as np
import pytest

from certify import Ball, Box, Head, LayerNormRange, check, prove
from certify.kernel.evidence import Evidence
from certify.model.flatness import rank_but_for_rounding
from certify.pipeline.asking import state
from certify.pipeline.strategies import crowds
from certify.pipeline.strategies import screens as strategy
from certify.pipeline.worker import Outcome, Settings, Task, Worker
from certify.search import narrow_screen
from certify.search.pricing import TieredPricing
from tests.cases import gaussian_head


def low_rank(dtype=np.float32):
    random = np.random.default_rng(0)
    return (random.standard_normal((200, 3)) @ random.standard_normal((3, 16))).astype(dtype)


@cache
def heavy_tail(bias):
    """A head, and the classes that the solvers refute without a screen."""
    plain = gaussian_head(150, 5, bias=bias)
    head = Head(plain.weights * np.random.default_rng(0).lognormal(size=(150, 1)), plain.bias)
    return head, prove(head, Ball(4), exclude=[0, 1], screen=False, jobs=1).unargmaxable


def screened(result):
    return result.decided_by["starts"] + result.decided_by["frank_wolfe"]


@pytest.mark.parametrize("domain", [Box(), Ball(3), LayerNormRange(np.arange(1, 17))], ids=str)
def test_wins_on_rounding_noise_are_found_and_warned_of(domain):
    head = Head(low_rank(), own_range=domain)
    result = prove(head, jobs=1)
    # Without the noise only a few dozen would be on the hull.
    assert screened(result) >= 198 and len(result.argmaxable) > 150
    checked = check(result, head, jobs=1)
    assert checked.unargmaxable == result.unargmaxable
    assert all("rank 3 but for the rounding" in x.warnings[0] for x in (result, checked))


def test_only_rounding_noise_is_called_so():
    random = np.random.default_rng(1)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        assert rank_but_for_rounding(low_rank(dtype).astype(np.float32)) == 3
    exactly_low = random.integers(-3, 4, (200, 3)) @ random.integers(-3, 4, (3, 16)) * 1.0
    noisy = (low_rank() + 1e-4 * random.standard_normal((200, 16))).astype(np.float32)
    uneven = (random.standard_normal((200, 16)) * 10.0 ** np.arange(-15, 1)).astype(np.float32)
    for weights in (exactly_low, noisy, uneven, np.zeros((200, 16)), low_rank(np.float64)):
        assert rank_but_for_rounding(weights) is None


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("screen", ["frank_wolfe_screen", "host_screen", "narrow_screen"])
def test_each_screen_alone_agrees_with_the_solvers_on_a_heavy_tail(screen, bias, monkeypatch):
    head, expected = heavy_tail(bias)
    monkeypatch.setattr(strategy, "choose_screen", lambda *_: getattr(strategy, screen))
    result = prove(head, Ball(4), exclude=[0, 1], jobs=1, device="cpu")
    assert (result.unargmaxable, result.warnings) == (expected, ())
    assert screened(result) >= 149 and result.decided_by["frank_wolfe"] >= len(expected) > 50


@pytest.mark.parametrize(
    ("n", "d", "bias", "domain", "first"),
    [
        (60, 3, True, Ball(4), "host_screen"),
        (60, 3, True, Box(-1, 1), "frank_wolfe_screen"),
        (300, 3, True, Ball(4), "narrow_screen"),
        (300, 3, False, Box(), "narrow_screen"),
        (300, 3, True, Box(), "frank_wolfe_screen"),
    ],
    ids=str,
)
def test_which_screen_runs_first(n, d, bias, domain, first, monkeypatch):
    ran, run = [], Task.run

    def spy(task, worker):
        ran.append(task.function.__name__)
        return run(task, worker)

    monkeypatch.setattr(Task, "run", spy)
    monkeypatch.setattr(strategy, "FEW_CLAIMS", 100)
    prove(gaussian_head(n, d, bias=bias), domain, jobs=1, device="cpu")
    assert next(name for name in ran if name.endswith("_screen")) == first


@pytest.mark.parametrize("margin", [0.0, 0.5])
def test_tiers_of_rivals_change_no_verdict(margin, monkeypatch):
    head, sizes, build = gaussian_head(700, 5), [], TieredPricing.__init__
    expected = prove(head, Box(-2, 2), margin=margin, exclude=[3], jobs=1)

    def spy(self, space, problem, tiers):
        sizes.append(len(tiers[-1]))
        build(self, space, problem, tiers)

    monkeypatch.setattr(TieredPricing, "__init__", spy)
    monkeypatch.setattr(crowds, "CROWD", 40)
    monkeypatch.setattr(crowds, "LEAST_CLASSES", 0)
    monkeypatch.setattr(strategy, "FEW_CLAIMS", 50)
    result = prove(head, Box(-2, 2), margin=margin, exclude=[3], jobs=1)
    assert result.unargmaxable == expected.unargmaxable and not result.warnings
    assert screened(result) >= 698
    # A class that only falls short of a margin is still a rival.
    assert (sizes[-1] == 699) == (margin > 0)


@pytest.mark.parametrize("domain", [Ball(4), LayerNormRange([1, 2, 1, 3, 1], [0, 1, 0, 0, -1])])
@pytest.mark.parametrize(
    "options", [{}, {"margin": 0.5}, {"margin": -0.5}, {"argmin": True}, {"duplicates": "first"}]
)
@pytest.mark.parametrize(("n", "first_tier"), [(9, 4096), (700, 50)])
def test_the_narrow_screen_settles_nearly_all_alone(domain, options, n, first_tier, monkeypatch):
    head = gaussian_head(n, 5)
    head = Head(head.weights[[*range(n), 0]], head.bias[[*range(n), 0]])
    expected = prove(head, domain, exclude=[3], jobs=1, **options)
    monkeypatch.setattr(narrow_screen, "FIRST_TIER", first_tier)
    monkeypatch.setattr(narrow_screen, "TIER", 3)
    worker = Worker(head, state(head, domain, exclude=[3], **options), Settings())
    outcome = strategy.narrow_screen(
        worker, np.arange(1, n), strategy.Plan(precise=False, rounds=0)
    )
    judgements = [x for _, x in outcome.judgements]
    accepted = Evidence.join(x.accepted for x in judgements)
    refuted = accepted.showing(holds=False).claims
    assert sorted(refuted) == [k for k in expected.unargmaxable if 0 < k < n]
    assert len(accepted.claims) == n - 1 and not any(x.faults for x in judgements)


@pytest.mark.parametrize("weights", [gaussian_head(150, 4).weights, low_rank()])
def test_the_narrow_screen_takes_an_unbounded_head_without_a_bias(weights, monkeypatch):
    expected = prove(Head(weights), jobs=1)
    monkeypatch.setattr(strategy, "FEW_CLAIMS", 0)
    monkeypatch.setattr(strategy, "frank_wolfe_screen", lambda *_: Outcome())
    result = prove(Head(weights), jobs=1)
    assert result.unargmaxable == expected.unargmaxable and screened(result) == len(weights)
