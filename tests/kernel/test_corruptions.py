"""Valid certificates, spoilt in every field. The README beside the fixtures describes them."""

import json
from math import inf, nan

import numpy as np
import pytest

from tests.kernel.checkers import FIXTURES, KINDS, REJECTED, UNDECIDED, UNREADABLE, agreed
from tests.kernel.editing import Draft, with_header

EVERY = slice(None)

# What is changed: the array, the place, the new value, and words that the rejection must hold.
BROKEN_RULES = {
    "another hash": ("manifest", "sha256", "0" * 64, "hash"),
    "another n": ("manifest", "rows", 13, "13 by 3"),
    "another scale": ("scale", 0, 3.0, "logit scale"),
    "a margin that no witness reaches": ("margin", 0, 100.0, "by more than the margin"),
    "another class covered": ("classes", -1, 10, "class 11: it is listed, but"),
    "another class excluded": ("excluded", 0, 10, "does not beat rival 8"),
    "a block's classes swapped": ("block.0.classes", EVERY, [0, 1], "does not beat"),
    "a class twice in a block": ("block.0.classes", 0, 0, "class 0: it is listed more than once"),
    "a negative class in a block": ("block.2.classes", 0, 3 - 12, "class -9"),
    "a class past the end in a block": ("block.2.classes", 0, 12, "class 12"),
    "a NaN coordinate": ("block.0.coordinates", (0, 0), nan, "class 1: the witness holds a NaN"),
    "an infinite coordinate": ("block.1.coordinates", (1, 0), inf, "class 8: the witness holds"),
    "a NaN in the basis": ("block.0.basis", (1, 2), nan, "the basis holds a NaN"),
    "an infinity in the basis": ("block.0.basis", (0, 0), inf, "the basis holds"),
    "a basis of zeros": ("block.0.basis", EVERY, 0, "does not beat"),
    "a point on a tie": ("block.0.coordinates", 1, [0.5, 0], "class 0: the witness does not beat"),
    "a point outside": ("block.2.coordinates", 0, [-9, 9, 9], "class 3: the witness lies outside"),
    "witnesses swapped": ("witness.classes", EVERY, [5, 4], "does not beat"),
    "a negative witness class": ("witness.classes", 1, 5 - 12, "class -7"),
    "a witness at the origin": ("witness.numerators", slice(3, 6), 0, "class 5: the witness does"),
    "a numerator too large": ("witness.numerators", 4, 2**64, "class 5: the witness lies outside"),
    "a denominator of zero": ("witness.denominators", 1, 0, "positive denominator"),
    "a negative denominator": ("witness.denominators", 1, -7, "positive denominator"),
    "a small denominator": ("witness.denominators", 1, 1, "class 5: the witness lies outside"),
    "refutations swapped": ("refutation.classes", EVERY, [11, 7, 6], "the refutation"),
    "a class proved and refuted": ("refutation.classes", 0, 5, "class 5: it is listed more than"),
    "a negative refuted class": ("refutation.classes", 2, -1, "class -1"),
    "rivals shared out otherwise": ("refutation.sizes", EVERY, [2, 3, 1], "the refutation"),
    "a refutation without rivals": ("refutation.sizes", EVERY, [3, 3, 0], "the refutation"),
    "a class as its own rival": ("refutation.rivals", 5, 11, "class 11: the refutation uses 11"),
    "a negative rival": ("refutation.rivals", 5, 3 - 12, "class 11: the refutation uses -9"),
    "a rival past the end": ("refutation.rivals", 5, 12, "class 11: the refutation uses 12"),
    "an excluded rival": ("refutation.rivals", 0, 8, "class 6: the refutation uses 8"),
    "a rival twice": ("refutation.rivals", 1, 0, "class 6: the refutation does not give"),
    "another rival": ("refutation.rivals", 5, 0, "class 11: the refutation"),
    "a weight negated": ("refutation.weights", 0, -1, "class 6: the refutation has a negative"),
    "a sole weight negated": ("refutation.weights", 5, -3, "class 11: the refutation has a neg"),
    "all weights zero": ("refutation.weights", slice(0, 3), 0, "class 6: the refutation has no"),
    "a weight changed": ("refutation.weights", 3, 2**60, "class 7: the refutation"),
    "a class proved and undecided": ("undecided.classes", 0, 3, "class 3: it is listed more than"),
    "an uncovered class undecided": ("undecided.classes", 0, 10, "class 10: it is listed, but"),
    "a negative undecided class": ("undecided.classes", 0, 9 - 12, "class -3"),
}

BROKEN_FORM = [
    ("manifest", "format", "other"),
    *[("manifest", "version", version) for version in (0, 2, "1", 1.0, True, None, [1])],
    *[("manifest", "rows", rows) for rows in (-12, 1, 11, 12.0, "12")],
    *[("manifest", "features", features) for features in (-3, 0, 2, 4, True)],
    *[("manifest", "sha256", text) for text in ("", "A" * 64, "0" * 65, "0" * 64 + "\n", 0)],
    *[("manifest", "domain", domain) for domain in ("cube", "", None)],
    *[("manifest", "reasons", reasons) for reasons in ([], [1], "x", [["x"]])],
    *[("manifest", "hints", hints) for hints in ([], {"source": 1}, {"source": None})],
    ("manifest", "unargmaxable", [0]),
    *[("scale", 0, scale) for scale in (0, -1, inf, nan)],
    *[("margin", 0, margin) for margin in (-5e-324, -1, inf, nan)],
    *[("classes", place, k) for place, k in ((0, -1), (-1, 12), (1, 0), (0, 5))],
    *[("excluded", 0, k) for k in (-4, -1, 12)],
    ("refutation.sizes", EVERY, [3, 4, -1]),
    ("refutation.sizes", EVERY, [2**63 - 1, 2**63 - 1, 8]),
    ("refutation.sizes", 0, 2),
    ("refutation.weights.lengths", slice(0, 2), [0, 2]),
    ("refutation.weights.lengths", slice(0, 2), [-1, 3]),
    ("refutation.weights.lengths", slice(0, 3), [2**63 - 1, 2**63 - 1, 5]),
    ("witness.numerators.lengths", 5, 2),
    ("witness.denominators.lengths", 1, 2),
    *[("undecided.reasons", 0, position) for position in (-1, 1)],
]

CHANGED_DOMAINS = [
    ("ball", "domain.radius", 0, 1.0, REJECTED),
    ("ball", "domain.radius", 0, 2.05, REJECTED),
    *[("ball", "domain.radius", 0, radius, UNREADABLE) for radius in (0, -2, inf, nan)],
    ("box", "domain.lower", 0, np.nextafter(-1, 0), REJECTED),
    ("box", "domain.upper", 1, np.nextafter(1, 0), REJECTED),
    ("box", "domain.lower", 0, -2, REJECTED),
    ("box", "domain.lower", 0, -inf, REJECTED),
    ("box", "domain.upper", 2, inf, REJECTED),
    *[("box", "domain.lower", 0, end, UNREADABLE) for end in (inf, nan)],
    *[("box", "domain.upper", 1, end, UNREADABLE) for end in (-inf, nan)],
    ("box", "domain.lower", 2, 2, UNREADABLE),
    ("rmsnorm", "manifest", "domain", "layernorm", REJECTED),
    ("layernorm", "manifest", "domain", "rmsnorm", REJECTED),
    ("ball", "manifest", "domain", "box", UNREADABLE),
    *[
        (kind, *change)
        for kind in ("rmsnorm", "layernorm")
        for change in (
            ("domain.gain", 0, np.nextafter(2, 0), REJECTED),
            ("domain.shift", 0, 5e-324, REJECTED),
            ("domain.gain", 1, nan, UNREADABLE),
            ("domain.shift", 2, inf, UNREADABLE),
        )
    ],
]


@pytest.fixture(params=KINDS)
def draft(request):
    return Draft(request.param)


def test_an_untouched_draft_is_valid(draft, tmp_path):
    assert draft.answer(tmp_path).code == UNDECIDED


@pytest.mark.parametrize("corruption", BROKEN_RULES)
def test_a_broken_rule_is_rejected_by_name(draft, corruption, tmp_path):
    *change, words = BROKEN_RULES[corruption]
    draft.put(*change)
    answer = draft.answer(tmp_path)
    assert answer.code == REJECTED
    assert words in answer.message


@pytest.mark.parametrize("change", BROKEN_FORM, ids=str)
def test_a_broken_form_is_unreadable(change, tmp_path):
    draft = Draft("layernorm")
    draft.put(*change)
    assert draft.answer(tmp_path).code == UNREADABLE


@pytest.mark.parametrize(("kind", "name", "where", "value", "code"), CHANGED_DOMAINS)
def test_another_domain_is_refused(kind, name, where, value, code, tmp_path):
    draft = Draft(kind)
    draft.put(name, where, value)
    assert draft.answer(tmp_path).code == code


def test_a_change_that_leaves_a_proof_is_accepted(draft, tmp_path):
    before = draft.answer(tmp_path)
    draft.put("refutation.weights", 5, 2**200)
    draft.put("manifest", "hints", {"source": "elsewhere", "flags": "--scale 9"})
    assert draft.answer(tmp_path) == before


@pytest.mark.parametrize("name", ["W", "b"])
def test_one_bit_of_the_head_changed(draft, name, tmp_path):
    arrays = dict(np.load(draft.head))
    draft.head = tmp_path / "changed.npz"
    # Class 10 has no evidence and is far from winning, so only the hash can tell.
    arrays[name][10:11].view(np.uint8).flat[0] ^= 1
    np.savez(draft.head, **arrays)
    answer = draft.answer(tmp_path)
    assert (answer.code, "hash" in answer.message) == (REJECTED, True)


@pytest.mark.parametrize("kind", ["rmsnorm", "layernorm"])
def test_a_certificate_cannot_bring_its_own_norm_layer(kind, tmp_path):
    with np.load(FIXTURES / f"{kind}.npz") as arrays:
        np.savez(tmp_path / "bare.npz", **{name: arrays[name] for name in ("W", "b", "scale")})
    answer = agreed(FIXTURES / f"{kind}.cert", tmp_path / "bare.npz")
    assert (answer.code, "norm layer" in answer.message) == (REJECTED, True)


@pytest.mark.parametrize("prefix", ["undecided", "witness", "refutation"])
def test_classes_cannot_go_missing(prefix, tmp_path):
    draft = Draft("ball")
    draft.update({name: x[:0] for name, x in draft.items() if name.startswith(prefix)})
    answer = draft.answer(tmp_path)
    assert (answer.code, "has no evidence" in answer.message) == (REJECTED, True)


def test_a_class_cannot_be_undecided_twice(tmp_path):
    draft = Draft("ball")
    draft.update({"undecided.classes": [9, 9], "undecided.reasons": [0, 0]})
    assert draft.answer(tmp_path).code == REJECTED
    draft["extra"] = [0]
    assert draft.answer(tmp_path).code == UNREADABLE


@pytest.mark.parametrize(
    "arrays",
    [
        {"classes": np.arange(0)},
        {"excluded": [8, 8]},
        {"excluded": [10, 8]},
        {"excluded": np.arange(12)},
        {"excluded": np.arange(11)},
        {"verdicts": [1]},
        {"domain.lower": np.zeros(3)},
        {"block.4.classes": [10], "block.4.coordinates": np.zeros((1, 3))},
        {"block.03.classes": [10], "block.03.coordinates": np.zeros((1, 3))},
        {"block.3.basis": np.eye(3)},
        {"block.3.classes": np.arange(0), "block.3.coordinates": np.zeros((0, 3))},
        {"block.0.basis": np.zeros((0, 3)), "block.0.coordinates": np.zeros((2, 0))},
        {"block.0.basis": np.eye(4, 3), "block.0.coordinates": np.ones((2, 4))},
        {"block.0.basis": np.eye(2, 4)},
        {"block.2.coordinates": np.ones((1, 1))},
        {"manifest": b"[]"},
        {"manifest": b"\xff"},
        {"manifest": b""},
    ],
    ids=lambda arrays: " ".join(arrays),
)
def test_arrays_out_of_place_are_unreadable(arrays, tmp_path):
    draft = Draft("ball")
    draft.update(arrays)
    assert draft.answer(tmp_path).code == UNREADABLE


def test_every_array_is_needed_with_its_type_and_shape(draft, tmp_path):
    draft["manifest"] = np.frombuffer(json.dumps(draft["manifest"]).encode(), np.uint8)
    for name, array in list(draft.items()):
        del draft[name]
        assert draft.answer(tmp_path).code == UNREADABLE, name
        retyped = array.view("i1" if array.dtype == np.uint8 else f"u{array.itemsize}")
        for changed in (retyped, array[None], array[:-1], np.concatenate([array, array[-1:]])):
            draft[name] = changed
            assert draft.answer(tmp_path).code in (REJECTED, UNREADABLE), name
        draft[name] = array


@pytest.mark.parametrize("name", list(Draft("ball")["manifest"]))
def test_every_manifest_field_is_needed_once(name, tmp_path):
    draft = Draft("ball")
    whole = json.dumps(draft["manifest"])
    value = draft["manifest"].pop(name)
    assert draft.answer(tmp_path).code == UNREADABLE
    draft["manifest"] = f'{whole[:-1]}, "{name}": {json.dumps(value)}}}'.encode()
    assert draft.answer(tmp_path).code == UNREADABLE


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b" " + text,
        lambda text: text + b"x",
        lambda text: b'{"__metadata__":{},' + text[1:],
        lambda text: text[: text.index(b"}") + 1] + b"," + text[1:],
        lambda text: text.replace(b'"dtype"', b'"note":1,"dtype"', 1),
        lambda text: text.replace(b'"I64"', b'{"I64":null}', 1),
        lambda text: text.replace(b"[0,", b"[-0,", 1),
        lambda text: text.replace(b"[0,", b"[8,", 1),
        lambda text: text.replace(b'"shape":[1]', b'"shape":[true]', 1),
        lambda text: text.replace(b'"shape":[1]', b'"shape":[4294967296,4294967296]', 1),
        lambda text: json.dumps(
            {k: list(x.values()) for k, x in json.loads(text).items()}
        ).encode(),
    ],
)
def test_a_header_that_readers_could_take_differently_is_unreadable(change, tmp_path):
    assert Draft("ball").answer(tmp_path, with_header(change)).code == UNREADABLE


def test_a_file_cut_off_or_extended_is_unreadable(tmp_path):
    data = (FIXTURES / "ball.cert").read_bytes()
    ends = [*range(12), *range(12, len(data), 37), len(data) - 1]
    for changed in [*(data[:end] for end in ends), data + b"\0"]:
        (tmp_path / "cut.cert").write_bytes(changed)
        assert agreed(tmp_path / "cut.cert", FIXTURES / "ball.npz").code == UNREADABLE


@pytest.mark.parametrize("kind", KINDS)
def test_no_changed_byte_of_data_splits_the_checkers_or_changes_a_verdict(kind, tmp_path):
    data, head = (FIXTURES / f"{kind}.cert").read_bytes(), FIXTURES / f"{kind}.npz"
    random, codes = np.random.default_rng(KINDS.index(kind)), set()
    for place in range(8 + int.from_bytes(data[:8], "little") + KINDS.index(kind), len(data), 4):
        changed = bytearray(data)
        changed[place] ^= 1 << random.integers(8)
        (tmp_path / "changed.cert").write_bytes(changed)
        answer = agreed(tmp_path / "changed.cert", head)
        codes.add(answer.code)
        if answer.code not in (REJECTED, UNREADABLE):
            assert (answer.argmaxable, answer.unargmaxable) == (7, (6, 7, 11))
    assert codes == {REJECTED, UNREADABLE, UNDECIDED}


@pytest.mark.parametrize("name", ["version", "sha256", "domain", "array", "header"])
def test_a_refusal_repeats_no_control_character(name, tmp_path):
    draft, hostile = Draft("ball"), "\x1b[2J\nValid"
    if name == "array":
        draft[hostile] = [1]
        answer = draft.answer(tmp_path)
    elif name == "header":
        entry = json.dumps({hostile: {"dtype": "U8", "shape": [1], "data_offsets": [1, 2]}})
        answer = draft.answer(tmp_path, with_header(lambda t: f"{entry[:-1]},".encode() + t[1:]))
    else:
        draft.put("manifest", name, hostile)
        answer = draft.answer(tmp_path)
    assert answer.code == UNREADABLE
    assert answer.message.isprintable()


@pytest.mark.parametrize("ends", [["lower"], ["upper"], ["lower", "upper"]], ids=" ".join)
def test_one_end_does_not_stand_for_all_features(ends, tmp_path):
    draft = Draft("box")
    draft.update({f"domain.{end}": [1.0 if end == "upper" else -1.0] for end in ends})
    assert draft.answer(tmp_path).code == UNREADABLE
