"""Refining stops at its time limit with bounds that hold, and shows its progress."""

import numpy as np
import pytest

from certify import Ball, InputBox, explain, prove, report
from certify.audit import refinement
from certify.machine.budget import Budget
from tests.cases import FIVE
from tests.network.networks import best_margins, dense_model, random_matrices

MATRICES = random_matrices((2, 4, 3, 4), seed=1)


@pytest.fixture(scope="module")
def network():
    head = dense_model(MATRICES)
    return prove(head, InputBox(-1, 1)), head


def test_bounds_that_had_no_time_still_hold(network):
    explained = explain(*network, classes=range(4), refine=True, time_limit=1e-9)
    assert "ran out of time for 4 classes" in explained.result.warnings[0]
    for row, best in zip(explained.rows(), best_margins(MATRICES, 0.0, (-1, 1)), strict=True):
        upper = np.inf if row["margin_upper"] is None else row["margin_upper"]
        assert row["margin_lower"] - 1e-9 <= best <= upper


def test_a_network_has_a_limit_by_default(network, tmp_path, monkeypatch):
    monkeypatch.setattr(refinement, "NETWORK_SECONDS", 1e-9)
    steps = []
    made = report(*network, tmp_path / "page.html", progress=lambda *step: steps.append(step))
    assert "--time-limit" in made.result.warnings[0]
    assert "at least" in (tmp_path / "page.html").read_text()
    count = len(made.result.argmaxable)
    assert [x[1:] for x in steps if x[0] == "refining"] == [(k, count) for k in range(count + 1)]


def test_the_flag_limits_a_head_too(here, certify):
    prove(FIVE, Ball(3), output="c")
    for words in (["explain", "--refine"], ["report", "-o", "page.html"]):
        command = [words[0], "c", "five.npz", *words[1:]]
        assert "ran out of time" in certify(*command, "--time-limit", "1e-9")
        assert "ran out of time" not in certify(*command)
        assert "time limit" in certify(*command, "--time-limit", "0", code=2)


def test_a_share_of_a_budget_ends_with_the_whole():
    whole = Budget()
    share = whole.share(1 / 2).share()
    assert not share.spent
    whole.cancel()
    assert share.spent
