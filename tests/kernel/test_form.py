"""The reader holds the arrays of every rule to their shapes and counts."""

import numpy as np
import pytest

from certify import InputError
from certify.kernel import arrays
from certify.kernel.errors import printable
from certify.kernel.reader import parse_certificate
from tests.kernel.checkers import FIXTURES, FORMAT_2
from tests.kernel.editing import Draft

SAMPLES = ["box", "layernorm", "ball", "layernorm-radius", "each-label", "label-sets", "spanning"]
SAMPLES += ["top-k", "probability", "precision", "network"]
# No other array fixes the length of these.
FREE = {"manifest", "classes", "excluded"}
INTEGERS = ("lengths", "bytes")


def draft_of(name):
    return Draft(name, FIXTURES if (FIXTURES / f"{name}.cert").exists() else FORMAT_2)


def assert_unreadable(draft, changes, words):
    kept = dict(draft)
    draft.update(changes)
    with pytest.raises(InputError, match=words):
        parse_certificate(bytes(draft))
    draft.update(kept)


@pytest.mark.parametrize("name", SAMPLES)
def test_no_array_may_be_longer_than_the_others_say(name):
    draft = draft_of(name)
    for key in sorted(draft.keys() - FREE):
        for axis in range((array := draft[key]).ndim):
            more = [(0, int(axis == i)) for i in range(array.ndim)]
            longer = np.pad(array, more, constant_values=1)
            assert_unreadable(draft, {key: longer}, "wrong shape|basis of")


def emptied(prefix):
    return lambda draft: {key: x[:0] for key, x in draft.items() if key.startswith(prefix)}


def appended(values):
    return lambda x: {key: np.pad(x[key], (0, 1), constant_values=v) for key, v in values.items()}


def ending(key, *values):
    """The last counts become `values`, and the first makes up for it, so the sum stays."""

    def change(draft):
        counts = draft[key].copy()
        counts[0] += counts[-len(values) :].sum() - sum(values)
        counts[-len(values) :] = values
        return {key: counts}

    return change


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("probability", emptied("entropy."), "are empty"),
        ("top-k", emptied("branching."), "size is bad"),
        ("top-k", ending("branching.sizes", 0), "size is bad"),
        ("top-k", lambda x: {"branching.sizes": x["branching.sizes"] + 2**26}, "size is bad"),
        ("top-k", ending("branching.refutation.sizes", -1), "out of range"),
        ("network", emptied("tree."), "is empty"),
        (
            "network",
            lambda x: {"tree.classes": np.arange(2), "tree.sizes": np.arange(2)},
            "no node",
        ),
        ("network", ending("tree.bounds.counts", -1), "negative count"),
        ("network", lambda x: {"tree.bounds.counts": 0 * x["tree.splits"] + 2**26}, "limit"),
        # This sum wraps around to 0.
        (
            "network",
            lambda x: {"tree.classes": np.arange(4), "tree.sizes": np.full(4, 2**62)},
            "limit",
        ),
        ("spanning", emptied("span.0.classes"), "is empty"),
        ("spanning", emptied("span.0.rivals"), "is empty"),
        ("ball", emptied("block.0.c"), "is empty"),
        ("network", appended({"tree.weights.counts": 0}), "wrong shape"),
        ("top-sets", appended({f"refutation.weights.{x}": 1 for x in INTEGERS}), "wrong shape"),
        ("top-sets", lambda x: {"margin": x["margin"][None]}, "wrong shape"),
        ("label-sets", ending("question.sizes", -1), "size is out of range"),
        ("label-sets", ending("question.sizes", 4), "size is out of range"),
        ("top-k", ending("branching.refutation.weights.lengths", 0), "without bytes"),
    ],
)
def test_counts_that_are_out_of_range(name, change, words):
    draft = draft_of(name)
    assert_unreadable(draft, change(draft), words)


def test_the_limits_are_those_of_the_specification():
    assert (arrays.MAX_FILE_BYTES, arrays.MAX_JSON_BYTES, arrays.MAX_NESTING) == (2**33, 2**24, 8)
    assert (arrays.MAX_CLASSES, arrays.MAX_FEATURES) == (2**24, 2**20)
    assert (arrays.MAX_INTEGER_BYTES, arrays.MAX_INTEGERS) == (2**17, 2**26)


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("MAX_FILE_BYTES", "8 GiB"),
        ("MAX_JSON_BYTES", "its header"),
        ("MAX_INTEGERS", "26 integers"),
        ("MAX_INTEGER_BYTES", "128 KiB"),
    ],
)
def test_the_reader_applies_each_limit(monkeypatch, limit, words):
    monkeypatch.setattr(arrays, limit, 0)
    assert_unreadable(draft_of("top-sets"), {}, words)


@pytest.mark.parametrize("section", ["second", "branching", "entropy"])
def test_a_section_hides_no_unknown_array(section):
    name = {"second": "precision", "branching": "top-k", "entropy": "probability"}[section]
    # Without its prefix, this would pass for an array that is still to be read.
    stranger = {f"{section}.undecided.classes": np.zeros(0, np.int64)}
    assert_unreadable(draft_of(name), stranger, f"unknown array, '{section}.undecided")


def test_a_message_is_one_printable_line():
    assert printable("é\n\x1b") == "é\\n\\x1b"
