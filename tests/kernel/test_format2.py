"""Format 2's fixtures stay valid, and are spoilt in every part that format 1 lacks."""

import hashlib
import json
from math import inf, nan, nextafter

import numpy as np
import pytest

from certify import second_checker
from certify.pipeline.storing import read_certificate, write_certificate
from tests.kernel.checkers import (
    FORMAT_2,
    KINDS,
    REJECTED,
    UNDECIDED,
    UNREADABLE,
    VALID,
    Answer,
    agreed,
    second,
)
from tests.kernel.editing import Draft
from tests.kernel.format2 import VERDICTS, files

# The fields of each fixture's Answer, after the exit code.
QUESTIONS = ["each-label", "label-sets", "top-sets", "rankings"]
MANIFEST = ("version", "question", "argmin", "duplicates", "rows")
SIZES, MEMBERS, THRESHOLDS = "question.sizes", "question.members", "question.thresholds"
ABSENT = object()

# A fixture, and the manifest fields and whole arrays that are replaced in it.
BROKEN_FORM = [
    *[(name, {"version": 1}) for name in VERDICTS],
    *[("rankings", {"version": version}) for version in (3, 2.0, "2", ABSENT)],
    ("argmin", {"argmin": ABSENT}),
    ("duplicates", {"duplicates": ABSENT}),
    ("rmsnorm-radius", {"domain.radius": ABSENT}),
    *[("negative-margin", {"margin": [margin]}) for margin in (0.0, -0.0, -inf, nan)],
    *[("argmin", {"question": x}) for x in ("argmax", "", None, ["rankings"], *QUESTIONS)],
    *[(name, {"question": ABSENT}) for name in QUESTIONS],
    *[("argmin", {"argmin": value}) for value in (False, 1, 1.0, "true", None, [True])],
    *[("duplicates", {"duplicates": value}) for value in ("tie", "last", True, None, ["first"])],
    *[(name, {"argmin": True}) for name in ("each-label", "label-sets")],
    *[(name, {"duplicates": "first"}) for name in QUESTIONS],
    ("each-label", {"excluded": [0]}),
    *[("top-sets", {"excluded": excluded}) for excluded in ([5], [-1], [4, 3], [4, 4])],
    ("duplicates", {"excluded": [1, 2, 3]}),
    ("each-label", {"classes": [0, 1, 2, 3, 4, 6]}),
    ("one-output", {"classes": [0, 2]}),
    ("one-output", {"rows": 0, THRESHOLDS: np.zeros(0)}),
    ("label-sets", {"classes": [0, 1, 2, 4]}),
    *[(name, {"classes": [0, 1, 3]}) for name in ("top-sets", "rankings")],
    *[("each-label", {THRESHOLDS: [0.5, 2, value]}) for value in (nan, inf, -inf)],
    *[("label-sets", {THRESHOLDS: x}) for x in ([1.0], [1.0] * 4, [1, 1, 1], [[1.0] * 3], ABSENT)],
    ("label-sets", {THRESHOLDS: np.ones(3, np.float32)}),
    *[(name, {THRESHOLDS: np.zeros(5)}) for name in ("top-sets", "rankings", "argmin")],
    *[(name, {SIZES: [1], MEMBERS: [0]}) for name in ("each-label", "argmin")],
    *[(name, {array: ABSENT}) for name in QUESTIONS[1:] for array in (SIZES, MEMBERS)],
    ("rankings", {SIZES: np.zeros(0, int), MEMBERS: np.zeros(0, int)}),
    *[("rankings", {SIZES: x}) for x in ([2, 3, 2], [2, 2, 1], [2.0, 3, 1], [[2, 3, 1]])],
    ("rankings", {SIZES: [2, 3, 1, 0]}),
    ("rankings", {SIZES: [2**63 - 1, 2**63 - 1, 8]}),
    ("rankings", {MEMBERS: np.array([1, 0, 0, 2, 1, 4], np.int32)}),
    *[("rankings", {MEMBERS: [1, 0, 0, 2, x, 4]}) for x in (0, 2, -4, 5, 2**32 + 1)],
    ("label-sets", {SIZES: [2, 2, -1, 2]}),
    *[("label-sets", {MEMBERS: [*x, 0, 1, 2]}) for x in ([2, 0], [0, 0], [-3, 2], [0, 3])],
    *[("top-sets", {MEMBERS: [*x, 0, 2, 1, 2, 3]}) for x in ([1, 0], [1, 1], [-5, 1], [0, 5])],
    ("top-sets", {SIZES: [2, 2, 3, 0]}),
    ("top-sets", {SIZES: [2, 2, 5], MEMBERS: [0, 1, 0, 2, 0, 1, 2, 3, 4]}),
    ("top-sets", {"domain.radius": [1.0]}),
    *[
        (name, {"domain.radius": radius})
        for name in ("rmsnorm-radius", "layernorm-radius")
        for radius in ([0.0], [-1.0], [inf], [nan], [1.0, 1.0], [1], np.zeros(0))
    ],
]

BROKEN_RULES = [
    ("each-label", {THRESHOLDS: [2.0, 2, 3]}),
    ("each-label", {THRESHOLDS: [0.5, nextafter(2, 0), 3]}),
    ("each-label", {"scale": [1.0]}),
    ("each-label", {"block.0.classes": [3, 0, 4, 5]}),
    ("each-label", {"block.0.classes": [0, 3, 1, 5], "refutation.classes": [2, 4]}),
    ("each-label", {"block.0.classes": [0, 3, 4, 11]}),
    ("each-label", {"refutation.rivals": [1, 2]}),
    ("one-output", {"block.0.classes": [0], "refutation.classes": [1]}),
    ("label-sets", {THRESHOLDS: [-1.0, -1, -1]}),
    ("label-sets", {MEMBERS: [1, 2, 0, 1, 2]}),
    ("label-sets", {SIZES: [2, 2, 1, 0]}),
    ("label-sets", {"excluded": [2]}),
    ("top-sets", {MEMBERS: [0, 2, 0, 1, 1, 2, 3]}),
    ("top-sets", {"refutation.rivals": [3 * 5 + 0, 1 * 5 + 2]}),
    ("top-sets", {"excluded": [3, 4]}),
    *[(name, {"argmin": True}) for name in ("top-sets", "rankings", "duplicates")],
    ("top-sets", {"question": "rankings"}),
    ("rankings", {MEMBERS: [0, 1, 0, 2, 1, 4]}),
    ("rankings", {"refutation.classes": [1, 3]}),
    ("argmin", {"argmin": ABSENT, "version": 1}),
    ("duplicates", {"duplicates": ABSENT, "version": 1}),
    ("duplicates", {"excluded": [0]}),
    ("duplicates", {"margin": [-5e-324]}),
    ("negative-margin", {"margin": [nextafter(-1, -2)]}),
    ("rmsnorm-radius", {"domain.radius": [nextafter(1, 2)]}),
    ("rmsnorm-radius", {"domain.radius": ABSENT, "version": 1}),
    ("layernorm-radius", {"domain.radius": [nextafter(2**0.5, 2)]}),
    ("layernorm-radius", {"domain.gain": [1, 0.5]}),
]


def changed(name, changes):
    draft = Draft(name, FORMAT_2)
    for key, value in changes.items():
        fields = draft["manifest"] if key in MANIFEST else draft
        if value is ABSENT:
            del fields[key]
        else:
            fields[key] = value
    return draft


def without_evidence(name, changes):
    """A draft that covers claim 0 alone, and leaves it undecided."""
    undecided = {"classes": [0], "undecided.classes": [0], "undecided.reasons": [0]}
    draft = changed(name, undecided | changes)
    draft["manifest"]["reasons"] = ["none"]
    for key, array in list(draft.items()):
        if key.startswith("block"):
            del draft[key]
        elif key.startswith("refutation"):
            draft[key] = array[:0]
    return draft


@pytest.mark.parametrize("name", VERDICTS)
def test_both_checkers_accept_the_fixture_and_its_copies(name, tmp_path):
    (certificate, head), expected = files(name), Answer(VALID, *VERDICTS[name])
    write_certificate(read_certificate(certificate), tmp_path / "copy.cert")
    assert agreed(certificate, head) == agreed(tmp_path / "copy.cert", head) == expected
    assert changed(name, {}).answer(tmp_path) == expected


def test_the_fixtures_were_not_regenerated():
    digest = hashlib.sha256(b"".join(x.read_bytes() for name in VERDICTS for x in files(name)))
    assert digest.hexdigest() == "980ad05bc8a23eaa3482829f7e35f67d3e3c87a8e361f3892736fbef0febd9d0"


@pytest.mark.parametrize(("name", "changes"), BROKEN_FORM)
def test_a_broken_form_is_unreadable(name, changes, tmp_path):
    assert changed(name, changes).answer(tmp_path).code == UNREADABLE


@pytest.mark.parametrize(("name", "changes"), BROKEN_RULES)
def test_a_broken_rule_is_rejected(name, changes, tmp_path):
    assert changed(name, changes).answer(tmp_path).code == REJECTED


@pytest.mark.parametrize("kind", KINDS)
def test_a_margin_of_minus_zero_is_format_1(kind, tmp_path):
    draft = Draft(kind)
    draft.put("margin", 0, 0.0)
    at_zero = draft.answer(tmp_path)
    draft.put("margin", 0, -0.0)
    assert draft.answer(tmp_path) == at_zero != Answer(UNREADABLE)


def test_lists_may_be_equal_and_need_not_be_covered(tmp_path):
    draft = changed("rankings", {SIZES: [2, 3, 1, 2], MEMBERS: [1, 0, 0, 2, 1, 4, 1, 0]})
    assert draft.answer(tmp_path) == Answer(VALID, *VERDICTS["rankings"])


def test_one_output_needs_a_question_with_thresholds(tmp_path):
    lists = {SIZES: [1], MEMBERS: [0]}
    draft = without_evidence("one-output", {"question": "label-sets", **lists})
    assert draft.answer(tmp_path).code == UNDECIDED
    del draft[THRESHOLDS]
    for question in ("rankings", "top-sets"):
        draft["manifest"]["question"] = question
        assert draft.answer(tmp_path).code == UNREADABLE


def test_a_negative_margin_may_go_with_duplicates(tmp_path):
    draft = changed("duplicates", {"margin": [-0.5], "classes": [0, 1, 3]})
    draft.update({key: x[:0] for key, x in draft.items() if key.startswith("refutation")})
    assert draft.answer(tmp_path) == Answer(VALID, 3)


@pytest.mark.parametrize(("n", "code"), [(2**13, REJECTED), (2**13 + 1, UNREADABLE)])
def test_the_limit_on_a_top_sets_rows(n, code, tmp_path):
    """At the limit the file is read, and only then found to be about another head."""
    draft = without_evidence("top-sets", {"rows": n, SIZES: [2**12], MEMBERS: np.arange(2**12)})
    assert draft.answer(tmp_path).code == code


def test_the_limit_on_the_number_of_lists(tmp_path):
    lists = {SIZES: np.zeros(2**24 + 1, np.int64), MEMBERS: np.zeros(0, np.int64)}
    assert without_evidence("label-sets", lists).answer(tmp_path).code == UNREADABLE


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("each-label", ["each-label", "3 + i", "thresholds: [0.5, 2.0, 3.0]", "6 of 6", ": 0-5"]),
        ("label-sets", ["0 is [0, 2]; 1 is [0, 1]; 2 is []; 3 is [2]", "thresholds: 1.0"]),
        ("top-sets", ["top-sets", "2 is [1, 2, 3]", "rivals: [4]"]),
        ("rankings", ["rankings", "1 is [0, 2, 1]"]),
        ("argmin", ["argmin: "]),
        ("duplicates", ["duplicates: "]),
        ("negative-margin", ["margin: -1.0"]),
        ("rmsnorm-radius", ["rmsnorm", "radius 1.0"]),
        ("network", ["3 inputs from -1.0 to 1.0", "2 layers"]),
        ("top-k", ["top-k", "among the top 2"]),
        ("probability", ["more than 0.5", "temperature: 0.5"]),
        ("precision", ["precision: bf16", "within rounding: 2 [1, 5]"]),
    ],
)
def test_the_second_checker_prints_the_whole_statement(name, words, capsys):
    assert second_checker.main([*map(str, files(name))]) == VALID
    printed = capsys.readouterr().out
    assert [word for word in words if word not in printed] == []


def test_the_second_checker_chooses_claims_by_number(capsys):
    assert second(*files("each-label"), "--classes=2,5") == Answer(VALID, 1, (2,), (2,))
    assert second(*files("each-label"), "--classes=6").code == REJECTED
    second_checker.main([*map(str, files("each-label")), "--classes=0,2-4", "--json"])
    assert json.loads(capsys.readouterr().out)["statement"]["checked"] == "0,2-4"
