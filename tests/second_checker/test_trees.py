"""Trees that are just right, and just wrong, for each part of the split rule."""

import io
import math
from fractions import Fraction

import numpy as np
import pytest

from certify import second_checker
from certify.second_checker import Certificate, Choices, progress
from certify.second_checker.ceilings import Affine, Relaxation
from certify.second_checker.head import Head
from certify.second_checker.ideal import witness_fault
from certify.second_checker.progress import Progress
from certify.second_checker.scaled import Scaled
from certify.second_checker.splitting import Walk
from certify.second_checker.targets import Target, TargetRow
from certify.second_checker.trees import read_trees
from certify.second_checker.verdicts import Unproved
from tests.second_checker.by_hand import Model, dense, relu, step

LEAF = {"weights": {1: 1}}
UNIT_RANGE = {2: -1, 3: 1}
# Half of x, less the ReLU of x. It is at most 0, which only the lower line x / 2 shows.
TENT = Model(1, relu([0]), dense([0, 1], [[0.5, -1]]))
TANH = Model(1, step(7, [0], formula=1))
TANH_LINES = {4: 0.75, 5: -0.125, 6: 0.75, 7: 0.125}
U = 9 / 2**27


@pytest.mark.parametrize(
    ("model", "root", "ceiling"),
    [
        (Model(1, relu([0], 0.5), dense([0, 1], [[-0.75, 1]])), {"bounds": UNIT_RANGE}, 0.25),
        (TENT, {"intervals": UNIT_RANGE}, 0.5),
        (TENT, {"intervals": {2: -1, 3: 2}}, 0.5),
        (Model(1, relu([0]), dense([0, 1], [[1, -5]])), {"bounds": UNIT_RANGE}, 1),
        (
            Model(1, relu([0]), dense([0, 1], [[1, -5]])),
            {"bounds": UNIT_RANGE, "tilts": {0: bytes([51])}},
            0,
        ),
        (Model(2, step(6, [0])), {"intervals": {4: -2, 5: 2}}, 2),
        (Model(2, step(6, [0])), {"bounds": {4: -2, 5: 2}}, 2),
        (Model(1, step(8, [0], step=0.25, width=1), dense([1, 0], [[-2, 2]])), {}, 0.5),
        (TANH, {"bounds": UNIT_RANGE, "lines": TANH_LINES}, 0.875),
        (TANH, {"bounds": {2: -1, 3: 1.125}, "lines": TANH_LINES, "multipliers": {3: 1}}, 1.5),
        (TANH, {"bounds": UNIT_RANGE, "lines": TANH_LINES, "multipliers": {2: 1}}, 2.875),
    ],
)
def test_a_leaf_has_just_its_ceiling(model, root, ceiling):
    tree = [LEAF | root]
    assert model.verdict(tree, margin=ceiling) == "may tie"
    assert model.verdict(tree, margin=math.nextafter(ceiling, -math.inf)) == "S4"


@pytest.mark.parametrize(
    ("model", "root", "rule"),
    [
        (TENT, {}, "S2"),
        (TENT, {"intervals": {2: -1, 3: 0.99}}, "S3"),
        (TENT, {"intervals": {2: -0.99, 3: 1}}, "S3"),
        (TENT, {"bounds": {2: -0.99, 3: 1}}, "S3"),
        (TENT, {"bounds": UNIT_RANGE, "intervals": {3: 1}}, "S1"),
        (TENT, {"intervals": {2: -1, 3: math.inf}}, "S1"),
        (TENT, {"intervals": {1: 0, 2: -1, 3: 1}}, "S1"),
        (TENT, {"bounds": UNIT_RANGE, "tilts": {0: b"ab"}}, "S1"),
        (TENT, {"bounds": UNIT_RANGE, "tilts": {3: b"a"}}, "S1"),
        (TENT, {"intervals": UNIT_RANGE, "tilts": {3: b"a"}}, "S1"),
        (TENT, {"bounds": UNIT_RANGE, "lines": TANH_LINES}, "S1"),
        (TANH, {"bounds": UNIT_RANGE}, "S2"),
        (TANH, {"bounds": {2: -1}, "lines": TANH_LINES}, "S2"),
        (TANH, {"bounds": UNIT_RANGE, "lines": TANH_LINES | {7: 0.08}}, "S5"),
        (TANH, {"bounds": UNIT_RANGE, "lines": TANH_LINES | {5: -0.08}}, "S5"),
        (Model(2, step(6, [0])), {"intervals": {4: -2, 5: 1.99}}, "S3"),
        (Model(2, step(6, [0])), {"bounds": {4: -1.99, 5: 2}}, "S3"),
        (Model(2, step(9, [0])), {}, "S1"),
    ],
)
def test_a_broken_condition_is_named(model, root, rule):
    assert model.verdict([LEAF | root], margin=100) == rule


def test_a_bound_has_its_own_tilts():
    model = Model(1, relu([0]), dense([0, 1], [[1, -5]]), relu([2]))
    root = LEAF | {"bounds": UNIT_RANGE | {5: 0}}
    assert model.verdict([root]) == "S3"
    assert model.verdict([root | {"tilts": {5: bytes([51])}}]) == "may tie"


def test_children_inherit_lines_and_may_replace_some():
    root = {"split": 0, "cut": 0, "bounds": UNIT_RANGE, "lines": TANH_LINES}
    level = LEAF | {"lines": {6: 0, 7: 0.77}}
    assert TANH.verdict([root, LEAF, level], margin=0.8) == "may tie"
    assert TANH.verdict([root, level, LEAF], margin=0.8) == "S4"
    assert TANH.verdict([root, LEAF, LEAF | {"lines": {6: 0}}], margin=0.8) == "S5"


def test_intervals_are_cut_to_the_ranges_and_include_noise():
    model = Model(1, relu([0]), step(8, [1], step=0.25, width=1), relu([2]))
    root = {"split": 1, "cut": 0.5, "intervals": UNIT_RANGE | {4: -0.25, 5: 1.25}}
    assert model.verdict([root, LEAF | {"intervals": {5: 0.75}}, LEAF], margin=9) == "may tie"
    assert model.verdict([root, LEAF | {"intervals": {5: 0.74}}, LEAF], margin=9) == "S3"
    assert model.verdict([root, LEAF, LEAF | {"intervals": {5: 0.75}}], margin=9) == "S3"


@pytest.mark.parametrize(
    ("model", "root", "ideal", "noise"),
    [
        (Model(1), {}, 1, 9 * U),
        (Model(1, scale=2.0), {}, 2, 2 * (9 + 18) * U),
        (Model(2, weights=np.eye(2)), {}, 2, 0),
        (Model(2, dense([0], [[1, -2]], [1])), {}, 4, 4 * (10 + 19) * U),
        (Model(1, dense([0], [[1]]) | {"bias_terms": [2]}), {}, 1, 3 * (9 + 18) * U),
        (Model(1, relu([0], 0.5)), {"bounds": {2: -1, 3: 1}}, 1, (8 + 9) * U),
        (TANH, {"bounds": UNIT_RANGE, "lines": TANH_LINES}, 0.875, 2 / 2**18 + 9 * U),
    ],
)
def test_float32_adds_just_its_noise(model, root, ideal, noise):
    tree = [LEAF | root]
    assert model.verdict(tree, margin=ideal + 1.0001 * noise, precision="fp32") == "may tie"
    assert model.verdict(tree, margin=ideal + 0.9999 * noise - 1e-15, precision="fp32") == "S4"


def test_float32_must_not_overflow():
    asked = {"margin": 2.0**200, "precision": "fp32"}
    assert Model(1).verdict([LEAF], box=(0, 2.0**125), **asked) == "may tie"
    assert Model(1).verdict([LEAF], box=(0, 2.0**126), **asked) == "S6"
    assert Model(1, scale=2.0**126).verdict([LEAF], **asked) == "S6"


def test_a_scale_that_float32_could_flush_leaves_no_gap():
    model, box = Model(1, scale=2.0**-140), (-2, -1)
    assert model.verdict([LEAF], box=box) == "loses"
    assert model.verdict([LEAF], box=box, precision="fp32") == "S4"


INTERIOR = {"split": -2}


def test_an_interior_leaf_needs_a_network_that_scales():
    def verdict(model, interior=INTERIOR, **statement):
        root = {"split": 0, "cut": 0.5}
        return model.verdict([root, interior, LEAF], box=(0, 1), **statement)

    falling = Model(1, dense([0], [[-1]]))
    assert verdict(falling) == verdict(falling, margin=1) == "may tie"
    assert verdict(falling, margin=-0.25) == verdict(falling, precision="fp32") == "S7"
    assert verdict(Model(1, dense([0], [[-1]], [0.25]))) == "S7"
    assert verdict(Model(1, step(8, [0], step=0.25, width=1), weights=[[-1], [0]])) == "S7"
    assert verdict(falling, INTERIOR | LEAF) == verdict(falling, {"split": -3}) == "S1"


@pytest.mark.parametrize(
    ("box", "verdict"), [((0, 0), "may tie"), ((0, 1), "S7"), ((-1, 0), "S7"), ((1, 2), "S7")]
)
def test_an_interior_leaf_keeps_off_the_far_ends(box, verdict):
    assert Model(1).verdict([INTERIOR], box=box) == verdict


@pytest.mark.parametrize(
    "fields",
    [{"version": 2}, {"precision": "fp16"}, {"precision": "fp32", "rounding": "each-gap"}],
    ids=str,
)
def test_a_manifest_that_does_not_fit_cannot_be_read(fields):
    with pytest.raises(ValueError):
        TENT.verdict([LEAF | {"intervals": UNIT_RANGE}], margin=1, **fields)


def network_of(model):
    return Head(model.export(), Choices(), whole_network=True).network


def test_a_rounded_ceiling_is_within_its_doubt_and_a_tie_is_decided_exactly():
    random = np.random.default_rng(0)
    layers = [dense([0], 1e9 * random.normal(size=(12, 3))), step(6, [1]), relu([2], 0.1)]
    network = network_of(Model(3, *layers, weights=np.ones((2, 6))))
    ends = (np.tile([-1, 1], 15) * np.float32(random.uniform(1, 2, 30))).tolist()
    relaxation = Relaxation(network, ends, {}, [None] * 3)
    rows = {3: Scaled([1] * 6)}
    exact, _ = relaxation.ceiling(Affine(rows, 0), {}, {}, exactly=True)
    rounded, doubt = relaxation.ceiling(Affine(rows, 0), {}, {}, exactly=False)
    assert 0 < abs(rounded - exact) < doubt < 2.0**-60
    for sign in (-1, 0, 1):
        f = Affine(rows, Fraction(sign, 2**500) - exact)
        assert relaxation.sign_of_ceiling(f, {}, {}) == sign


def at_least(sign, end, **options):
    """The row sign * (x - end), as half a feature and half an input."""
    half = Scaled([sign], 2)
    return TargetRow(half, -sign * Fraction(end), half, **options)


def outcome(target, *nodes):
    [(_, tree)] = Certificate(Model(1).certificate(list(nodes))).first[read_trees]
    try:
        return Walk(network_of(Model(1)), target, False).refutes_strictly(tree, Progress())
    except Unproved as fault:
        return fault.args[0]


def meets(target, x):
    return witness_fault(network_of(Model(1)), target, [Fraction(x)], Progress()) is None


def test_a_weak_row_holds_in_a_tie():
    strict, weak = (Target([0], [1], {1: at_least(1, 1, strict=x)}) for x in (True, False))
    assert (outcome(strict, LEAF), outcome(weak, LEAF)) == (False, "S4")
    assert meets(weak, 1) and not meets(strict, 1)


def test_a_whole_input_has_nothing_between_its_children():
    real = Target([0], [3], {0: at_least(1, 1.25), 1: at_least(-1, 1.75)})
    whole = real._replace(whole=frozenset([0]))
    leaves = {"weights": {0: 1}}, LEAF
    assert outcome(whole, {"split": 0, "cut": 1}, *leaves) is True
    assert outcome(real, {"split": 0, "cut": 1}, *leaves) == "S4"
    assert outcome(whole, {"split": 0, "cut": 1.25}, *leaves) == "S1"
    assert meets(real, 1.5) and not meets(whole, 1.5)


def test_cases_are_switched_on_and_off():
    target = Target([0], [1], {0: at_least(1, 2), 1: at_least(-1, -1, case=1)}, cases=2)
    first = {"weights": {0: 1}}
    assert outcome(target, {"split": 1}, {"split": 2}, first, {}, LEAF) is True
    assert outcome(target, first) == "S4"
    assert outcome(target, {"split": 1}, {}, first) == "S4"
    assert outcome(target, {"split": 1}, {"split": 2}, LEAF, {}, LEAF) == "S4"
    assert outcome(target, {"split": 3}, {}, {}) == "S1"
    assert outcome(Target([0], [1], {}, cases=0), {}) is True
    assert meets(target._replace(upper=[3]), 3) and not meets(target, 1)


def test_an_interior_leaf_needs_a_target_that_scales():
    target = Target([0], [0], {0: at_least(1, 0)})
    assert outcome(target, INTERIOR) is False
    for change in {"rows": {0: at_least(1, 0, strict=False)}}, {"cases": 2}, {"whole": {0}}:
        assert outcome(target._replace(**change), INTERIOR) == "S7"


def test_long_work_is_announced_and_followed(monkeypatch):
    def said():
        stream = io.StringIO()
        certificate = TENT.certificate([LEAF | {"bounds": UNIT_RANGE}], margin=1)
        second_checker.check(certificate, TENT.export(), progress_to=stream)
        return stream.getvalue()

    assert said() == ""
    monkeypatch.setattr(progress, "PRODUCTS_PER_SECOND", 0.001)
    monkeypatch.setattr(progress, "PAUSE_IN_A_LOG", 0)
    assert "hours. --classes" in said() and "% checked" in said()
