"""The spanning rule: what it accepts, each way to break it, and its two tests of σ."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import safetensors.numpy
from flint import fmpq, fmpq_mat

from certify import Ball, Box, Head
from certify.kernel.certificate import Certificate
from certify.kernel.evidence import Evidence
from certify.kernel.problem import Problem
from certify.kernel.rules import spanning as spanning_rule
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.spanning import Spanning
from certify.machine.budget import Budget
from certify.pipeline.asking import state
from certify.pipeline.storing import serialise
from certify.search.geometry import Geometry
from certify.search.spanning import propose_balanced
from certify.sources import export
from tests.kernel.checkers import REJECTED, UNREADABLE, VALID, agreed, agreed_on

# Class 4 is the centre. With c = 1, BᵀB is diag(2, 2, 4), so σ must be below √2.
CROSS = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])
# Here v = (-3, -4), and σρ = 5 is just enough.
TIGHT = Spanning(4, (0, 1, 2, 3), (103, 100, 104, 100), correction=4, sigma=1.25, constant=1.0)


def certificate(head, *items, domain=None, **question):
    evidence = Evidence.of(items)
    return Certificate(state(head, domain or Box(), classes=evidence.claims, **question), evidence)


def answer(*items, weights=CROSS, bias=None, **statement):
    head = Head(weights, bias)
    return agreed_on(certificate(head, *items, **statement), head)


@pytest.mark.parametrize("domain", [Box(), Box(-1, 2), Ball(3)], ids=str)
def test_a_tight_refutation_is_accepted_as_a_tie(domain):
    found = answer(TIGHT, domain=domain)
    assert (found.code, found.unargmaxable, found.always_loses) == (VALID, (4,), ())


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({"sigma": 1.4142135623730951}, "do not span"),
        ({"sigma": 1e300}, "do not span"),
        ({"constant": 0.625}, "do not span"),
        ({"sigma": np.nextafter(1.25, 0)}, "can cancel"),
        ({"correction": 3}, "can cancel"),
        ({"weights": (103, 100, 105, 100)}, "can cancel"),
        ({"weights": (7, 4, 104, 100)}, "below every weight"),
        ({"weights": (3, 0, 104, 100)}, "below every weight"),
        ({"weights": (-97, -100, 104, 100)}, "negative weight"),
        ({"correction": -4}, "below every weight"),
        ({"rows": (0, 1, 2, 2)}, "one weight"),
        ({"rows": (0, 1, 2, 4)}, "not one of"),
        ({"rows": (0, 1, 2, 5)}, "not one of"),
        ({"rows": (0, 1, 2, -1)}, "not one of"),
        ({"rows": (0, 1), "weights": (9, 9)}, "do not span"),
    ],
    ids=str,
)
def test_each_corruption_is_rejected(change, broken):
    found = answer(replace(TIGHT, **change))
    assert found.code == REJECTED and broken in found.message


@pytest.mark.parametrize(
    "change",
    [
        {"sigma": 1.414213562373095},
        {"constant": np.nextafter(0.625, 1)},
        {"weights": (8, 5, 104, 100)},
        {"weights": (2**62, 2**62, 1, 1), "correction": 0},
    ],
    ids=str,
)
def test_the_other_side_of_each_limit_is_accepted(change):
    assert answer(replace(TIGHT, **change)).code == VALID


@pytest.mark.parametrize("sigma", [1.0, 1e-9])
def test_rows_of_lower_rank_cannot_hide_a_class_that_wins(sigma):
    """Class 4 is just off the line of its rivals, and wins."""
    weights = np.array([[1.0, 1], [-1, -1], [2, 2], [-2, -2], [0, 1e-15]])
    found = answer(replace(TIGHT, weights=(100,) * 4, sigma=sigma), weights=weights)
    assert found.code == REJECTED and "do not span" in found.message


def test_rows_on_a_line_that_misses_zero_do_not_span():
    """They span the features, but no correction that sums to zero can leave their line."""
    weights = np.array([[1.0, 1], [-1, 1], [2, 1], [-2, 1], [0, 1 + 2.0**-40]])
    found = answer(replace(TIGHT, weights=(100,) * 4, sigma=1e-3), weights=weights)
    assert found.code == REJECTED and "do not span" in found.message


def test_one_span_does_not_vouch_for_another():
    weights = np.vstack([CROSS, [0, 0]])
    assert answer(TIGHT, replace(TIGHT, claim=5), weights=weights).unargmaxable == (4, 5)
    fewer = {"rows": (0, 1, 4), "weights": (9, 9, 9)}
    for change in ({"sigma": 2.0}, {"constant": 0.5}, fewer):
        found = answer(TIGHT, replace(TIGHT, claim=5, **change), weights=weights)
        assert found.code == REJECTED and "class 5" in found.message


def test_an_excluded_class_is_no_rival():
    assert answer(TIGHT, exclude=[3]).code == REJECTED


def test_the_inequality_allows_for_the_correction():
    """β is (1, 1, -1, -1) plus class 4's bias, and the correction may add 2ρ to a sum of 512."""
    item = replace(TIGHT, weights=(128,) * 4)

    def at(own, **statement):
        return answer(item, bias=[-1, -1, 1, 1, own], **statement)

    tie = -8 / 512
    assert (at(tie).code, at(tie).always_loses) == (VALID, ())
    assert at(np.nextafter(tie, -1)).always_loses == (4,)
    assert at(np.nextafter(tie, 0)).code == at(1.0).code == REJECTED
    assert at(0.0, margin=-tie).code == VALID
    assert at(0.0, margin=np.nextafter(-tie, 0)).code == REJECTED


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("sigma", np.array([x])) for x in (0.0, -1.25, np.nan, np.inf)),
        *(("constant", np.array([x])) for x in (0.0, np.nan)),
        ("weights", np.ones((1, 4))),
        ("weights", np.ones((1, 3), np.int32)),
        ("corrections", np.array([4.0])),
        ("corrections", None),
        ("classes", None),
        ("manifest", None),
    ],
    ids=str,
)
def test_a_span_of_the_wrong_form_is_unreadable(tmp_path, name, value):
    arrays = safetensors.numpy.load(serialise(certificate(Head(CROSS), TIGHT)))
    if name == "manifest":
        text = arrays[name].tobytes().replace(b'"version": 2', b'"version": 1')
        arrays[name] = np.frombuffer(text, np.uint8)
    elif value is None:
        del arrays[f"span.0.{name}"]
    else:
        arrays[f"span.0.{name}"] = value
    safetensors.numpy.save_file(arrays, tmp_path / "c")
    export(Head(CROSS), tmp_path / "h.npz")
    assert agreed(tmp_path / "c", tmp_path / "h.npz").code == UNREADABLE


QUESTIONS = {
    "argmax": {},
    "argmin": {"argmin": True},
    "top set": {"top_sets": [[0, 1]]},
    "ranking": {"rankings": [[0, 1, 2]]},
    "label set": {"label_sets": [list(range(0, 40, 2))]},
}


@pytest.mark.parametrize("kind", QUESTIONS)
def test_the_corrected_weights_are_an_exact_refutation(kind):
    weights = np.random.default_rng(1).standard_normal((40, 4)).astype(np.float32)
    weights[:3] /= 30
    head = Head(weights)
    statement = state(head, Box(), classes=[0], **QUESTIONS[kind])
    problem, claims = Problem(head, statement), np.array([0])
    [item] = propose_balanced(Geometry(problem), claims, problem.rows(0), Budget())
    assert agreed_on(Certificate(statement, Evidence.of([item])), head).unargmaxable == (0,)
    too_large = Evidence.of([replace(item, sigma=item.sigma * 10)])
    assert agreed_on(Certificate(statement, too_large), head).code == REJECTED

    slopes = problem.exact_rows(0, np.array(item.rows))[0][:, :-1]
    b = fmpq_mat([[*row, 1] for row in slopes.tolist()])
    v = fmpq_mat([[x] for x in [*(np.array(item.weights, object) @ slopes), 0]])
    delta = b * (b.transpose() * b).solve(-v)
    assert 0 < sum(x * x for x in delta.entries()) <= fmpq(item.correction) ** 2
    exact = (fmpq_mat([[a] for a in item.weights]) + delta).numer_denom()[0].entries()
    assert Refutation(0, item.rows, tuple(map(int, exact))).judge(problem, None).accepted


def least_singular_value_exceeds(matrix, sigma):
    b = fmpq_mat([[fmpq(*x.as_integer_ratio()) for x in row] for row in matrix.tolist()])
    gram, square = (b.transpose() * b).tolist(), fmpq(*(Fraction(sigma) ** 2).as_integer_ratio())
    for i, row in enumerate(gram):
        row[i] -= square
    return all(fmpq_mat([row[:k] for row in gram[:k]]).det() > 0 for k in range(1, len(gram) + 1))


@pytest.mark.parametrize("scale", [1.0, 1e-170, 1e170])
@pytest.mark.parametrize("flatness", [1.0, 1e-7, 1e-9, 0.0])
def test_both_tests_of_sigma_agree_with_the_minors(scale, flatness):
    random = np.random.default_rng(0)
    for _ in range(4):
        matrix = random.integers(-(2**40), 2**40, (9, 3)) / 2.0**40
        matrix[:, 2] = matrix[:, 0] - matrix[:, 1] + flatness * matrix[:, 2]
        least = max(np.linalg.svd(matrix)[1][-1], 1e-12)
        both = np.stack([matrix * scale, 0 * matrix])
        for sigma in scale * least * np.array([0.3, 1 - 1e-15, 1, 1 + 1e-15, 1.2, 10]):
            expected = least_singular_value_exceeds(both[0], sigma)
            for exact in (False, True):
                with np.errstate(all="ignore"):
                    found = spanning_rule.exceeds(
                        lambda part, b=both: b[:, part], 9, 3, sigma, exact
                    )
                assert found == expected


def test_a_wrong_cholesky_factor_proves_nothing(monkeypatch):
    monkeypatch.setattr(np.linalg, "cholesky", lambda matrix: np.identity(len(matrix)))
    assert answer(replace(TIGHT, sigma=1.5)).code == REJECTED
