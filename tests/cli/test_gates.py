from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from certify import Head, RMSNormRange, export
from certify.cli.application import COMMANDS
from certify.cli.command import Panel
from certify.model.origin import Origin
from tests.cases import FIVE

PAIRS = ["old", "old.npz", "new", "new.npz"]


@pytest.fixture
def diff(certify, here):
    def call(old, new, *flags, code=0, new_flags=()):
        for name, head, own in (("old", old, ()), ("new", new, new_flags)):
            export(head, f"{name}.npz")
            certify("prove", f"{name}.npz", "-o", name, *own)
        return certify("diff", *PAIRS, *flags, code=code)

    return call


def test_a_death_fails_the_gate_and_a_revival_does_not(diff):
    alive, dead = Head([[0], [1], [2]], [0, 1, 0]), Head([[0], [1], [2]])
    assert "FAILED: 1 class died (1)" in diff(alive, dead, "--fail-on-died", code=1)
    assert diff(alive, dead, "--json")["gate"] is None
    assert diff(dead, alive, "--fail-on-died", "--json")["gate"] == {"passed": True}


def test_a_class_that_is_left_out_may_have_died(diff, certify):
    alive, dead = Head([[0], [1], [2]], [0, 1, 0]), Head([[0], [1], [2]])
    text = diff(alive, dead, code=3, new_flags=["--classes", "0,2"])
    assert "1 not covered, and may have died: 1." in text
    found = certify("diff", *PAIRS, "--fail-on-died", "--json", code=3)
    assert (found["uncovered"], found["gate"]) == ([1], {"passed": False})
    certify("diff", *PAIRS, "--fail-on-died", "--classes", "0,2")
    # Nor does it help that neither covers it, or that only the new one does.
    certify("diff", *PAIRS[2:], *PAIRS[2:], "--fail-on-died", code=3)
    certify("prove", "old.npz", "--classes", "0,2", "-o", "old")
    certify("prove", "new.npz", "-o", "new")
    assert certify("diff", *PAIRS, "--json", code=3)["uncovered"] == [1]


def test_another_statement_cannot_hide_a_death(diff):
    alive, dead = Head([[0], [1], [2]], [0, 1, 0]), Head([[0], [1], [2]])
    text = diff(alive, dead, "--fail-on-died", code=1, new_flags=["--exclude", 2])
    assert "0 died" in text and "FAILED: the statements differ" in text
    own = [Head(FIVE, own_range=RMSNormRange([1, gain])) for gain in (2, 3)]
    assert "passed" in diff(*own, "--fail-on-died", "--own-range")


def test_classes_that_a_quantiser_merged_read_as_a_few_groups(diff, certify):
    angles = np.repeat([0, 2, 4], [20, 12, 1]) + np.arange(33) / 1000
    rows = 4 * np.column_stack([np.cos(angles), np.sin(angles)])
    text = diff(Head(rows), Head(rows.round()))
    assert "32 died in 2 groups" in text and "20 of 20  0, 1, 2, 3, …" in text
    assert "same row as" not in text
    groups = certify("diff", *PAIRS, "--json")["groups"]
    assert groups == [list(range(20)), list(range(20, 32))]


def test_gates_take_inline_lists(certify, here):
    export(Head(FIVE, labels=["a", "b", "c", "d", "e, f"]), "h.npz")
    certify("prove", "h.npz", "-o", "c", "--require", "0,2-3", "--allow", 4)
    checking = ["check", "c", "h.npz"]
    certify(*checking, "--require", "a, b", "--allow", "e, f")
    assert "1 class unargmaxable (4)" in certify(*checking, "--require", "3-4", code=1)
    assert "1 class unargmaxable (4)" in certify(*checking, "--allow", "0-3", code=1)
    assert "no file list.txt" in certify(*checking, "--require", "list.txt", code=2)
    assert "--allow: class 9 is out of range" in certify(*checking, "--allow", 9, code=2)
    # A file of that name was always read.
    Path("4").write_text("0\n")
    certify(*checking, "--require", 4)


def test_a_required_class_that_is_suppressed_does_not_pass(certify, here):
    export(Head(FIVE, origin=replace(Origin(), suppressed=(1,))), "h.npz")
    certify("prove", "h.npz", "--require", 0)
    for flags in ([], ["--exclude", "suppressed"]):
        found = certify("prove", "h.npz", "--require", "0-1", *flags, "--json", code=1)
        assert found["gate"] == {"passed": False, "suppressed": [1]}
    text = certify("prove", "five.npz", "--require", 1, "--exclude", 1, code=1)
    assert "1 class excluded (1)" in text
    Path("lists").write_text("0,3\n1,0\n")
    found = certify("prove", "h.npz", "--rankings", "lists", "--require", "0-1", "--json", code=1)
    assert found["gate"] == {"passed": False, "suppressed": [1]}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_shows_no_types(certify, command):
    text = certify(*command.split(), "--help")
    assert "<bool>" not in text and "<str>" not in text and "-h, --help" in text


def test_help_shows_the_common_job_first(certify):
    text = certify("prove", "--help")
    places = [text.index(title) for title in ("--output CERT", *(f"\n{x}:" for x in Panel))]
    assert places == sorted(places)
    assert "--radius R" in "".join(text.splitlines()[:24])
