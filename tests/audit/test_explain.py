import math
from fractions import Fraction

import numpy as np
import pytest

import certify as api
from certify import Ball, Head, RMSNormRange
from certify.audit.findings import exact_text
from certify.rounding import probability_bound, shown_above, shown_below
from certify.sources import export
from tests.cases import FIVE, gaps_at, gaussian_head, mixed

# Class 1 is 1 below the mean of its rivals, at best.
MASKED = [[-1], [0], [1]], [0, -1, 0]


@pytest.fixture
def explain(certify, here):
    def call(head, flags, *arguments):
        export(head, "h.npz")
        certify("prove", "h.npz", *flags.split(), "-o", "c")
        found = certify("explain", "c", "h.npz", *arguments)
        return found["classes"] if "--json" in arguments else found

    return call


def assert_brackets(interval, value):
    assert interval["lower"] <= value <= interval["upper"]
    assert interval["upper"] - interval["lower"] <= 0.002 * abs(value)


def test_json_holds_exact_evidence(explain):
    head = gaussian_head(30, 3)
    entries = explain(head, "--radius 2", "--classes", "0-29", "--json")
    assert [entry["class"] for entry in entries] == list(range(30))
    assert {entry["verdict"] for entry in entries} == {"argmaxable", "unargmaxable"}
    for entry in entries:
        if entry["verdict"] == "argmaxable":
            assert min(gaps_at(head, entry["class"], entry["point"])) > 0
            assert sum(Fraction(x) ** 2 for x in entry["point"]) <= 4
        else:
            v, beta = mixed(head, entry["class"], entry["rivals"])
            assert beta <= 0 and 4 * sum(x * x for x in v) <= beta**2


def test_integers_of_any_length_are_printed():
    assert exact_text(Fraction(-(10**5000), 3)) == "-1" + "0" * 5000 + "/3"


def test_words_by_label(explain, certify):
    text = explain(Head(*MASKED, labels=["low", "middle", "high"]), "", "--label", "middle")
    assert 'Class 1 "middle" is unargmaxable (always loses' in text
    assert '50.00%  class 0 "low"' in text and '50.00%  class 2 "high"' in text
    assert 'did you mean "low"' in certify("explain", "c", "h.npz", "--label", "Low", code=2)


def test_every_refined_number_has_evidence(explain):
    # The gap is 5r - 30, in logits twice that.
    head = Head([[0, 0], [3, 4]], [0, -30], scale=2)
    [entry] = explain(head, "--radius 4 --margin 1", "--classes", 1, "--refine", "--json")
    margin, radius = entry["margin"], entry["critical_radius"]
    assert_brackets(margin, -20)
    assert_brackets(radius, 6.1)
    assert_brackets(entry["bias_increase"], 10.5)
    assert entry["probability_at_most"] == pytest.approx(1 / (1 + math.exp(20)))
    assert 2 * min(gaps_at(head, 1, margin["lower_evidence"]["point"])) > margin["lower"]
    assert margin["upper_evidence"] == radius["lower_evidence"] == {"rivals": {"0": "1"}}
    point = radius["upper_evidence"]["point"]
    assert 2 * min(gaps_at(head, 1, point)) > 1
    assert sum(Fraction(x) ** 2 for x in point) <= Fraction(radius["upper"]) ** 2


@pytest.mark.parametrize("flags", ["--radius 2", "--lower -1 --upper 1", "--lower 0", ""])
def test_margins_bracket_a_full_solve_and_the_bias_increase_revives(explain, flags):
    head = gaussian_head(14, 2)
    entries = explain(head, flags, "--classes", "0-13", "--refine", "--json")
    domain = api.check("c", head).domain
    for entry in entries:
        k, margin = entry["class"], entry["margin"]
        best = api.as_cvxpy(head, k, domain).solve("CLARABEL")
        assert margin["unbounded"] == (best == math.inf)
        if margin["unbounded"]:
            assert min(gaps_at(Head(head.weights), k, margin["ray"])) > 0
            continue
        assert margin["lower"] - 1e-6 <= best <= margin["upper"] + 1e-6
        assert margin["upper"] - margin["lower"] <= 0.002 * abs(best)
        for end, revived in (("lower", ()), ("upper", (k,))) if entry["bias_increase"] else ():
            more = entry["bias_increase"][end] + (1e-12 if revived else -1e-12)
            raised = Head(head.weights, head.bias + more * np.eye(14)[k])
            assert api.prove(raised, domain, classes=[k]).argmaxable == revived


def test_in_a_norms_range_the_radius_bounds_u(explain):
    head = Head([[0, 0], [1, 0]], [0, -13], own_range=RMSNormRange([2, 1], [1, 0]))
    [entry] = explain(head, "", "--classes", 1, "--refine", "--json")
    assert_brackets(entry["critical_radius"], 6)


def test_some_classes_win_at_no_radius(explain):
    head = Head(*MASKED, own_range=Ball(1))
    [entry] = explain(head, "", "--refine", "--json")
    assert entry["critical_radius"]["never"]
    assert mixed(head, 1, entry["critical_radius"]["lower_evidence"]["rivals"]) == ([0], -1)
    # At z = 0 the bound is attained.
    assert entry["probability_at_most"] == pytest.approx(1 / (1 + 2 * math.e))
    assert "no radius lets it win" in explain(head, "", "--refine")


def test_ties_unbounded_margins_and_soft_caps(explain):
    tie, free = explain(Head(FIVE), "", "--classes", "0,4", "--refine", "--json")[::-1]
    assert -1e-9 < tie["margin"]["lower"] < tie["margin"]["upper"] == 0
    assert free["margin"]["unbounded"] and free["probability_at_most"] is None
    text = explain(Head(*MASKED, soft_cap=30), "", "--classes", "0-1", "--refine")
    assert "unbounded" in text and "before the soft cap" in text and "no bound, because" in text


def test_bounds_are_rounded_outwards():
    assert (shown_below(1.234567), shown_above(1.234512)) == ("1.2345", "1.2346")
    assert (shown_below(-1.234512), shown_above(-1.234567)) == ("-1.2346", "-1.2345")
    assert Fraction(probability_bound([1, 1], 0)) > Fraction(1, 3)
    assert 0 < probability_bound([1], -1e300) < 1e-299
    assert probability_bound([1], 1e300) == 1
