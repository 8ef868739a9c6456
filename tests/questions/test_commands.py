"""The questions on the command line."""

import csv
from pathlib import Path

import numpy as np
import pytest

from certify import Ball, Box, Head, export, prove
from certify.model.origin import Origin

# On a line: as z grows, "cold" goes off at -1, "warm" comes on at 0 and "hot" at 1.
WEATHER = Head([[-1], [1], [2]], [-1, 0, -2], labels=["cold", "warm", "hot"])
FLAGS = {
    "--argmin": [1],
    "--margin=-0.25": [],
    "--duplicates=first": [],
    "--logit-threshold=0.5": [],
    "--label-sets=sets.txt": [2, 3],
    "--top-sets=top.txt": [],
    "--rankings=ranks.txt": [1],
}


@pytest.fixture(autouse=True)
def weather(here):
    export(WEATHER, "w.npz")
    export(Head(WEATHER.weights, WEATHER.bias, labels=WEATHER.labels, multi_label=True), "m.npz")
    Path("sets.txt").write_text("-\nwarm,hot\nhot\ncold,warm\n")
    Path("top.txt").write_text("cold,warm\nwarm,hot\n")
    Path("ranks.txt").write_text("warm,hot\ncold,hot\n")


@pytest.mark.parametrize("flag", FLAGS)
def test_every_command_takes_the_flag_and_holds_a_certificate_to_it(certify, flag):
    proved = certify("prove", "w.npz", flag, "-o", "c", "--json")
    certify("prove", "w.npz", "-o", "plain")
    assert proved["unargmaxable"] == FLAGS[flag]
    for command in (["check"], ["explain"], ["report", "-o", "r.html", "--weakest", 0]):
        for held in ([], [flag]):
            found = certify(*command, "c", "w.npz", *held, "--json")
            assert found["statement"] == proved["statement"]
        assert "another statement" in certify(*command, "plain", "w.npz", flag, code=1)
        assert "another statement" in certify(*command, "c", "w.npz", "--unbounded", code=1)
    assert certify("diff", "c", "w.npz", "c", "w.npz", flag, "--json")["same_statement"]
    # The plain certificate covers no claim of another kind of question.
    code = 0 if proved["statement"]["question"] == "argmax" else 3
    assert not certify("diff", "c", "w.npz", "plain", "w.npz", "--json", code=code)[
        "same_statement"
    ]
    certify("diff", "c", "w.npz", "plain", "w.npz", flag, code=1)
    # A gate never lets the certificate choose the question.
    assert "another statement" in certify("check", "c", "w.npz", "--fail-on-unargmaxable", code=1)
    certify("check", "c", "w.npz", flag, "--fail-on-unargmaxable", code=int(bool(FLAGS[flag])))


def test_other_lists_and_thresholds_are_another_statement(certify):
    certify("prove", "w.npz", "--label-sets", "sets.txt", "-o", "c")
    for flags in ("--label-sets top.txt", "--label-sets sets.txt --logit-threshold 1e-300"):
        assert "other lists, thresholds" in certify("check", "c", "w.npz", *flags.split(), code=1)


def test_refutations_are_explained_in_words(certify):
    text = certify("prove", "w.npz", "--label-sets", "sets.txt", "-o", "c")
    assert 'label 2 "hot" cannot be on while label 1 "warm" is off' in text
    assert 'labels 0 "cold" and 1 "warm" cannot all be on' in text
    text = certify("explain", "c", "w.npz", "--classes", "1-2")
    assert 'Label set 1 {"warm", "hot"} is argmaxable' in text and '1 "warm" off' in text
    [entry] = certify("explain", "c", "w.npz", "--classes", 2, "--json")["classes"]
    assert (entry["members"], entry["rivals"]) == ([2], {"1": "2", "2": "1"})
    assert entry["rows"]["1"] == {"above": "threshold", "below": 1}
    assert '2 "hot" > 1 "warm"' in certify("prove", "w.npz", "--rankings", "ranks.txt")
    Path("top.txt").write_text("cold,hot\n")
    text = certify("prove", "w.npz", "--top-sets", "top.txt")
    assert 'classes 0 "cold" and 2 "hot" cannot all beat class 1 "warm"' in text


def test_gates_name_lists_by_their_position(certify):
    asked = ["prove", "w.npz", "--label-sets", "sets.txt"]
    Path("known.txt").write_text("2-3\n")
    certify(*asked, "--allow", "known.txt")
    assert "2 label sets unargmaxable (2-3)" in certify(*asked, "--require", "known.txt", code=1)
    assert certify(*asked, "--classes", "0,3", "--json")["unargmaxable"] == [3]
    assert "the label sets are 0 to 3" in certify(*asked, "--classes", 4, code=2)
    Path("known.txt").write_text("hot\n")
    assert "by its position" in certify(*asked, "--allow", "known.txt", code=2)


def test_the_report_and_refinement_cover_label_sets(certify):
    certify("prove", "w.npz", "--label-sets", "sets.txt", "--radius", 4, "-o", "c")
    found = certify("report", "c", "w.npz", "-o", "r.html", "--csv", "r.csv", "--json")
    assert "conditions never hold together" in Path("r.html").read_text()
    with Path("r.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["label"] for row in csv.DictReader(file)][:2] == ["{}", '{"warm", "hot"}']
    # Every label is off between -1 and 0, and best at -0.5.
    assert found["weakest"][0]["margin"]["upper"] == pytest.approx(0.5, rel=2e-3)
    certify("prove", "w.npz", "--label-sets", "sets.txt", "--logit-threshold", 0.1, "-o", "c")
    entries = certify("explain", "c", "w.npz", "--classes", "0-2", "--refine", "--json")["classes"]
    assert [entry["margin"]["unbounded"] for entry in entries] == [False, True, False]
    assert entries[2]["bias_increase"] is entries[2]["probability_at_most"] is None


def test_under_argmin_a_class_is_revived_by_a_lower_bias(certify):
    export(Head([[0], [1]], [0, 3]), "h.npz")
    certify("prove", "h.npz", "--argmin", "--radius", 1, "-o", "c")
    [entry] = certify("explain", "c", "h.npz", "--refine", "--json")["classes"]
    assert entry["bias_decrease"]["lower"] == 2 and entry["bias_increase"] is None


def test_diff_matches_only_equal_lists(certify):
    certify("prove", "w.npz", "--label-sets", "sets.txt", "-o", "old")
    Path("sets.txt").write_text("-\nwarm,hot\nwarm\ncold,warm\n")
    certify("prove", "w.npz", "--label-sets", "sets.txt", "--radius", 0.5, "-o", "new")
    found = certify("diff", "old", "w.npz", "new", "w.npz", "--json", code=3)
    assert (found["died"], found["revived"], found["uncompared"]) == ([1], [], [2])


def test_a_multi_label_head_is_asked_about_each_label(certify):
    text = certify("prove", "m.npz", "--lower", -0.5, "--upper", 2, "-o", "c")
    assert "--label-sets" in text and 'label 0 "cold" cannot be on' in text
    found = certify("check", "c", "m.npz", "--classes", 0, "--json")
    assert (found["argmaxable"], found["unargmaxable"]) == (1, [0])
    Path("needed.txt").write_text("warm\n")
    certify("prove", "m.npz", "--lower", -1, "--require", "needed.txt")
    assert "(4)" in certify("prove", "m.npz", "--lower", 0.5, "--require", "needed.txt", code=1)
    assert certify("prove", "w.npz", "--multi-label", "--json")["argmaxable"] == 6
    assert certify("prove", "m.npz", "--argmax", "--json")["argmaxable"] == 3


def test_an_argmax_certificate_about_a_multi_label_head_still_checks(certify):
    certify("prove", "w.npz", "--radius", 9, "-o", "c")
    for flags in ([], ["--radius", 9], ["--radius", 9, "--fail-on-unargmaxable"]):
        assert "the head is multi-label" in certify("check", "c", "m.npz", *flags)


def test_a_sigmoid_head_may_have_one_output(certify):
    np.savez("one.npz", W=[[1.0, 1.0]], b=[-3.0])
    Path("sets.txt").write_text("-\n0\n")
    assert "--multi-label" in certify("prove", "one.npz", code=2)
    for flags, dead in (("--multi-label", [0]), ("--label-sets sets.txt", [1])):
        certify("prove", "one.npz", "--radius", 2, *flags.split(), "-o", "c")
        assert certify("check", "c", "one.npz", "--json")["unargmaxable"] == dead
        certify("report", "c", "one.npz", "-o", "r.html")
    assert prove("one.npz", Ball(2), logit_threshold=-1).argmaxable == (0, 1)


def test_a_model_that_predicts_its_lowest_logit_is_asked_about_that():
    head = Head([[0], [1]], [0, 3], argmin=True, own_range=Box(-1, 1))
    assert prove(head).unargmaxable == (1,)
    highest = prove(head, argmax=True)
    assert highest.unargmaxable == (0,) and "lowest logit" in highest.warnings[0]


def test_thresholds_come_from_a_file(certify):
    Path("t.txt").write_text("0\n5\n0\n")
    found = certify("prove", "w.npz", "--radius", 4, "--logit-threshold", "t.txt", "--json")
    assert (found["unargmaxable"], found["statement"]["logit_threshold"]) == ([1], [0, 5, 0])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("w.npz --label-sets sets.txt --top-sets top.txt", "cannot be combined"),
        ("w.npz --label-sets sets.txt --argmin", "cannot be combined"),
        ("w.npz --rankings ranks.txt --duplicates first", "cannot be combined"),
        ("w.npz --rankings ranks.txt --logit-threshold 1", "cannot be combined"),
        ("w.npz --argmin --argmax", "cannot be combined"),
        ("w.npz --logit-threshold nan", "threshold is nan"),
        ("w.npz --logit-threshold two.txt", "2 thresholds for 3 labels"),
        ("w.npz --label-sets absent.txt", "absent.txt"),
        ("w.npz --label-sets sets.txt -o sets.txt", "also an input"),
        ("m.npz --duplicates first", "needs --argmax"),
        ("m.npz --exclude 1", "no rivals to exclude"),
        ("capped.npz --logit-threshold 1", "soft-caps"),
        ("unscaled.npz --margin -1", "--logit-scale"),
        ("unscaled.npz --logit-threshold 1", "--logit-scale"),
    ],
)
def test_what_cannot_be_asked_gets_one_line(certify, arguments, cause):
    Path("two.txt").write_text("0\n1\n")
    export(Head(WEATHER.weights, soft_cap=5), "capped.npz")
    export(Head(WEATHER.weights, origin=Origin(unknown_scale="it is a test")), "unscaled.npz")
    assert cause in certify("prove", *arguments.split(), code=2).splitlines()[-1]
