"""`compare` grades only what was scanned, and `diff` passes only classes that match."""

from pathlib import Path

import numpy as np
import pytest

from certify import Head, compare, export, prove
from tests.cases import FIVE

# Classes 4 and 5 never win.
SIX = np.vstack([FIVE, [1, 1.25]])


@pytest.mark.parametrize(
    ("claims", "flags", "misses", "unscanned"),
    [
        ("class,flagged\n0,false\n4,true\n", [], [], [1, 2, 3, 5]),
        ("class,flagged\n4,true\n5,false\n", [], [5], [0, 1, 2, 3]),
        ("class,verdict\n4,unargmaxable\n5,undecided\n", [], [5], [0, 1, 2, 3]),
        # A list of flags does not say where the scanner looked.
        ("class,flagged\n4,true\n", [], [5], []),
        ("4\n", [], [5], []),
        ("4\n", ["--classes", "0-4"], [], []),
        ("class\n0\n4\n", ["--classes", "3-4"], [], []),
        ("class,flagged\n0,false\n4,true\n", ["--classes", "0-5"], [5], []),
    ],
)
def test_a_miss_is_a_class_that_was_looked_at(here, certify, claims, flags, misses, unscanned):
    np.savez("six.npz", W=SIX)
    prove("six.npz", output="c")
    Path("scan.csv").write_text(claims)
    found = certify("compare", "c", "six.npz", "scan.csv", *flags, "--json", code=len(misses))
    assert (found["found"], found["misses"], found["unscanned"]) == ([4], misses, unscanned)
    assert any("no verdict on 4 classes" in x for x in found["warnings"]) == bool(unscanned)


def test_a_certificate_need_cover_only_what_was_scanned():
    proved = prove(SIX, classes=[0, 4])
    assert compare(proved, SIX, [4]).uncovered == (1, 2, 3, 5)
    graded = compare(proved, SIX, [4], classes=[0, 4], witnesses={1: [0, 0]})
    assert (graded.uncovered, graded.errors, graded.recall) == ((), 0, 1)


def circle(count, start=0.0):
    """Every class can win."""
    angles = start + np.arange(count) * np.pi / 4
    return np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize(
    ("new", "passes"),
    [
        (Head(circle(6) + 0.01), True),
        (Head(circle(4, start=2)), True),
        (Head(circle(6, start=2), labels=list("abcdef")), True),
        (Head(circle(6, start=2)), False),
        (Head(circle(6), labels=list("uvwxyz")), False),
        (Head(np.eye(4), labels=list("abcd")), False),
        (Head(np.eye(7)), False),
    ],
)
def test_a_model_of_another_size_passes_only_if_its_classes_match(here, certify, new, passes):
    for name, head in (("old", Head(circle(4), labels=list("abcd"))), ("new", new)):
        export(head, f"{name}.npz")
        prove(head, output=name)
    text = certify("diff", "old", "old.npz", "new", "new.npz", "--fail-on-died", code=not passes)
    assert ("differ in size" in text) != passes
