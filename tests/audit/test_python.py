"""The exported functions, and what their results can do."""

import copy
import dataclasses
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch

import certify
from certify import Ball, Box, Head, InputBox, InputError
from tests.cases import FIVE, gaps_at

LABELS = ["cat", "dog", "owl", "$x$", "<script>\x1b"]
HEAD = Head(FIVE, labels=LABELS)
ALIVE = Head(FIVE, [0, 0, 0, 0, 1])


@pytest.fixture(scope="module")
def proof():
    return certify.prove(HEAD, Ball(2))


@pytest.fixture(scope="module")
def results(proof):
    return [
        proof,
        certify.explain(proof, HEAD, refine=True),
        certify.compare(proof, HEAD, [0], witnesses={4: [0, 0]}),
        certify.diff(certify.prove(ALIVE, Ball(2)), ALIVE, proof, HEAD),
        certify.report(proof, HEAD, weakest=1).weakest,
        certify.survey({LABELS[4]: HEAD}),
    ]


def test_evidence_is_exact(proof):
    point = proof.witness("dog")
    assert all(type(x) is Fraction for x in point) and sum(x * x for x in point) <= 4
    assert min(gaps_at(HEAD, 1, point)) > 0
    weights = proof.refutation(4)
    assert sum(weights.values()) == 1 and weights.rule == "combination"
    assert [sum(a * int(FIVE[i][j]) for i, a in weights.items()) for j in (0, 1)] == [1, 1]


def test_evidence_that_is_not_there_is_an_error(proof):
    only_one = certify.check(proof, HEAD, classes=["cat"])
    for call, cause in (
        (lambda: proof.witness(4), "class 4 is unargmaxable, so it has no witness"),
        (lambda: proof.refutation("cat"), "class 0 is argmaxable, so it has no refutation"),
        (lambda: only_one.witness(1), "class 1 is not covered"),
        (lambda: proof.witness(-1), "out of range"),
        (lambda: proof.witness("Cat"), 'did you mean "cat"'),
        (lambda: certify.prove(Head(FIVE, labels="aabcd")).witness("a"), "0-1 are all labelled"),
    ):
        with pytest.raises(InputError, match=cause):
            call()


def test_classes_are_named_by_label():
    result = certify.prove(HEAD, classes=[LABELS[4], 0], exclude=["dog", "owl"])
    assert result.argmaxable == (0, 4)
    assert certify.check(result, HEAD, classes="cat", exclude=["owl", 1]).argmaxable == (0,)
    assert certify.as_cvxpy(HEAD, "cat", Ball(10)).solve("CLARABEL") == pytest.approx(10)


def test_results_are_frozen_and_survive_pickling_and_copying(results, tmp_path):
    for result in results:
        for again in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
            assert again.rows() == result.rows() != [] and repr(again) == repr(result)
        with pytest.raises(dataclasses.FrozenInstanceError):
            result.undecided = ()
    again = pickle.loads(pickle.dumps(results[0]))
    assert certify.check(again, HEAD).witness(0) == results[0].witness(0)
    assert again.decided_by == results[0].decided_by
    with pytest.raises(TypeError):
        again.decided_by["starts"] = 0


def test_rows_make_a_data_frame(results):
    verdicts, explained, graded, changes, weakest, _ = (pd.DataFrame(x.rows()) for x in results)
    assert list(verdicts.verdict) == ["argmaxable"] * 4 + ["unargmaxable"]
    assert list(verdicts.label) == LABELS
    assert "buried" in explained.reason[0]
    assert explained.margin_lower[0] <= 0 <= explained.margin_upper[0] < 1e-3
    assert list(graded.grade) == ["miss", "false alarm", "invalid witness"]
    assert changes[["class", "change"]].to_numpy().tolist() == [[4, "died"]]
    assert 0 < weakest.margin_lower[0] <= weakest.margin_upper[0]


def test_a_notebook_shows_labels_as_text(results):
    for result in results[:4] + results[5:]:
        page = result._repr_html_()
        assert "&lt;script&gt;\\x1b" in page and "<script" not in page
    assert "4 argmaxable, 1 unargmaxable, 0 undecided" in results[0]._repr_html_()
    assert "and 30 more rows" in certify.prove(np.zeros((50, 1)))._repr_html_()


def test_a_scanner_is_graded_with_no_file_and_in_silence(here, capfd):
    made = pickle.loads(pickle.dumps(certify.generate(40, 2, seed=1)))
    graded = certify.compare(certify.prove(made.head), made.head, made.unargmaxable[1:])
    assert (graded.misses, graded.false_alarms) == (made.unargmaxable[:1], ())
    assert capfd.readouterr() == ("", "") and [x.name for x in here.iterdir()] == ["five.npz"]


def test_a_report_is_written_but_never_over_its_inputs(proof, here):
    proof.save("c")
    made = certify.report("c", "five.npz", "r.html", csv="r.csv", weakest=0)
    assert pickle.loads(pickle.dumps(made)).result.unargmaxable == (4,)
    assert "<html" in (here / "r.html").read_text() and len(pd.read_csv("r.csv")) == 5
    for path in ("c", "five.npz"):
        with pytest.raises(InputError, match="also an input"):
            certify.report("c", "five.npz", csv=path)


def network():
    """Class 2's logit is below |x|, which class 0 or 1 has."""
    layers = torch.nn.Linear(1, 2), torch.nn.ReLU(), torch.nn.Linear(2, 3)
    values = [[1], [-1]], [0, 0], [[1, -1], [-1, 1], [0.5, 0.5]], [0, 0, -0.125]
    model = torch.nn.Sequential(*layers)
    for parameter, value in zip(model.parameters(), values, strict=True):
        parameter.data = torch.tensor(value).float()
    return certify.load(model)


LINE = Head([[-1], [1], [0], [0.5], [-0.5]], [0, 0, -9, -0.25, -0.25])
QUESTIONS = {
    "branching": (LINE, Box(-1, 1), {"top_k": 2}),
    "entropy": (LINE, Box(-1, 1), {"min_probability": 0.25}),
    "split": (network, InputBox(-1, 1), {}),
    "rounding": (HEAD, Ball(2), {"precision": "bf16"}),
    "sets": (HEAD, Ball(2), {"label_sets": [[0], [0, 1, 2, 3, 4]]}),
    "rankings": (HEAD, Ball(2), {"rankings": [[0, 1], [4]]}),
    "labels": (Head([[1], [0]], [0, -1], multi_label=True), Ball(2), {}),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_question_has_evidence_rows_and_a_grade(name):
    head, domain, question = QUESTIONS[name]
    head = head() if callable(head) else head
    result = pickle.loads(pickle.dumps(certify.prove(head, domain, **question)))
    findings = result.unargmaxable + result.within_rounding
    assert result.argmaxable and findings and not result.undecided
    assert len(result.rows()) == len(result.argmaxable + findings)
    assert all(sum(result.refutation(k).values()) == 1 for k in findings)
    rule = name if name in ("branching", "entropy", "split") else "combination"
    assert rule in {result.refutation(k).rule for k in findings}
    stated = {"domain": domain, **question}
    assert certify.explain(result, head, **stated).classes == tuple(sorted(findings))
    assert certify.diff(result, head, result, head).rows() == []
    [row] = certify.survey([head], **stated).rows()
    assert (row["findings"], row["argmaxable"]) == (result.unargmaxable, len(result.argmaxable))
    points = {k: result.witness(k) for k in result.argmaxable}
    if name == "rounding":
        assert row["within_rounding"] == 1 and len(result.witness(4)) == 2
        return
    points[findings[0]] = points[result.argmaxable[0]]
    graded = certify.compare(result, head, result.rows(), witnesses=points, **stated)
    assert graded.errors == 1 and graded.invalid_witnesses[0].index == findings[0]
