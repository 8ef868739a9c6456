"""What is at a limit of docs/specification/certificate.md is read, and what is past it is not."""

import json

import numpy as np
import pytest

from certify.kernel.errors import InputError
from certify.kernel.reader import parse_certificate
from certify.pipeline.storing import read_certificate
from tests.kernel.checkers import FIXTURES, REJECTED, UNDECIDED, UNREADABLE, agreed
from tests.kernel.editing import Draft, with_header


def assert_refused(answer, words):
    assert answer.code == UNREADABLE
    assert words in answer.message


def test_file_size(tmp_path):
    with (tmp_path / "huge.cert").open("wb") as file:
        file.truncate(2**33 + 1)  # Sparse: it takes no room, unless a checker reads it.
    assert_refused(agreed(tmp_path / "huge.cert", FIXTURES / "ball.npz"), "8 GiB")


def test_header_size(tmp_path):
    at_limit, past = (with_header(lambda text, n=n: text.ljust(n)) for n in (2**24, 2**24 + 1))
    assert Draft("ball").answer(tmp_path, at_limit).code == UNDECIDED
    assert_refused(Draft("ball").answer(tmp_path, past), "16 MiB")


def test_manifest_size(tmp_path):
    draft = Draft("ball")
    draft["manifest"] = json.dumps(draft["manifest"]).encode().ljust(2**24)
    assert draft.answer(tmp_path).code == UNDECIDED
    draft["manifest"] += b" "
    assert_refused(draft.answer(tmp_path), "16 MiB")


@pytest.mark.parametrize("opening", [b"[", b'{"a":', b'["]",', b'["\\"]",', b'["\\\\",'])
@pytest.mark.parametrize("depth", [9, 100_000])
def test_nesting(opening, depth, tmp_path):
    draft = Draft("ball")
    draft["manifest"] = opening * depth
    assert_refused(draft.answer(tmp_path), "nested")
    deep_header = with_header(lambda _: b'{"a":' + opening * (depth - 1))
    assert_refused(Draft("ball").answer(tmp_path, deep_header), "nested")


def test_brackets_in_strings_are_not_nesting(tmp_path):
    draft = Draft("ball")
    draft.put("manifest", "hints", {"a": "\\", "b": "[{" * 9, "c": '"' + "[" * 9})
    assert draft.answer(tmp_path).code == UNDECIDED


@pytest.mark.parametrize("digits", [21, 100_000])
def test_json_integer_length(digits, tmp_path):
    draft = Draft("ball")
    draft["manifest"] = json.dumps(draft["manifest"]).replace(" 12,", f" {'1' * digits},").encode()
    assert_refused(draft.answer(tmp_path), "20 digits")


def test_number_of_classes(tmp_path):
    draft = Draft("ball")
    draft.put("manifest", "rows", 2**24)
    assert draft.answer(tmp_path).code == REJECTED
    draft.put("manifest", "rows", 2**24 + 1)
    assert_refused(draft.answer(tmp_path), "2^24")


def test_number_of_features(tmp_path):
    draft = Draft("ball")
    draft.update({name: x[:0] for name, x in draft.items() if name.startswith("witness")})
    for name in [name for name in draft if name.startswith("block")]:
        del draft[name]
    draft.put("manifest", "features", 2**20)
    assert draft.answer(tmp_path).code == REJECTED
    draft.put("manifest", "features", 2**20 + 1)
    assert_refused(draft.answer(tmp_path), "2^20")

    draft.put("manifest", "features", 2**20)
    draft["witness.classes"] = np.arange(65)
    assert_refused(draft.answer(tmp_path), "2^26 integers")


def test_integer_length(tmp_path):
    draft = Draft("box")
    stored = draft["refutation.weights.bytes"]
    for length, code in ((2**17, UNDECIDED), (2**17 + 1, UNREADABLE)):
        draft.put("refutation.weights.lengths", -1, length)
        draft["refutation.weights.bytes"] = np.pad(stored, (0, length - 1))
        assert draft.answer(tmp_path).code == code


def test_integers_too_long_for_decimal_text_are_checked(tmp_path):
    draft = Draft("ball")
    draft.put("refutation.weights", slice(3, 5), 10**5000)
    assert draft.answer(tmp_path).code == UNDECIDED
    draft.put("refutation.weights", 3, 10**5000 + 1)
    assert draft.answer(tmp_path).code == REJECTED


def test_size_of_a_refutation(tmp_path):
    draft = Draft("ball")
    draft.put("refutation.sizes", 0, 2**24 + 1)
    assert_refused(draft.answer(tmp_path), "size is out of range")


def test_an_empty_array_with_a_huge_dimension():
    draft = Draft("ball")
    draft["block.0.basis"] = np.zeros((2**40, 0))
    with pytest.raises(InputError, match="wrong shape"):
        parse_certificate(bytes(draft))


@pytest.mark.parametrize(("name", "words"), [("absent", "No such file"), (".", "not a file")])
def test_a_path_that_is_no_file(name, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read_certificate(tmp_path / name)
