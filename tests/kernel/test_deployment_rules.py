"""Evidence for top-k, a probability and a precision that is just right, and just wrong."""

import json
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import safetensors.numpy

from certify import Ball, Box, Head, LayerNormRange, RMSNormRange, export, prove
from certify.kernel.certificate import Certificate
from certify.kernel.evidence import Evidence
from certify.kernel.inference import Inference
from certify.kernel.precision import PRECISIONS
from certify.kernel.rules.branching import Branching
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.entropy import Entropy
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.pipeline.asking import state
from certify.pipeline.storing import serialise
from tests.cases import gaussian_head
from tests.kernel.checkers import REJECTED, UNREADABLE, VALID, agreed, agreed_on, judged

# Class 0 lies between two rivals on each side, so it is third at best.
LINE = Head([[0], [1], [2], [-1], [-2]], [-1, 0, 0, 0, 0])
POOL = tuple(
    Refutation(0, rows, weights)
    for rows, weights in [((1, 3), (1, 1)), ((2, 4), (1, 1)), ((1, 4), (2, 1)), ((2, 3), (1, 2))]
)


def split(rival):
    return (-1 - rival,)


@pytest.mark.parametrize(
    ("k", "nodes", "code"),
    [
        (2, [(0, 1)], VALID),
        (2, [(0, 1, 2, 3)], VALID),
        (2, [(0, 0, 1)], VALID),
        (2, [split(1), (1,), split(3), (1,), (0,)], VALID),
        (2, [split(77), (0,), (2, 3)], VALID),
        (3, [(0, 1)], REJECTED),
        (3, [(0, 1, 2, 3)], REJECTED),
        (2, [(0,)], REJECTED),
        (2, [(0, 0)], REJECTED),
        (2, [(0, 2)], REJECTED),
        (2, [(0, 4)], REJECTED),
        (2, [(0, -3)], REJECTED),
        (2, [(0, 1), (0, 1)], REJECTED),
        (2, [split(1), (1,)], REJECTED),
        (2, [split(1), (0,), (0, 1)], REJECTED),
        (2, [split(1), (1,), (0,)], REJECTED),
        (2, [split(1), (1,), split(1), (1,), (0, 1)], REJECTED),
        (2, [split(1), split(2), (0,), (1,), (0, 1)], REJECTED),
    ],
)
def test_trees(k, nodes, code):
    assert judged(LINE, Box(), Branching(0, POOL, tuple(nodes)), top_k=k).code == code


@pytest.mark.parametrize("bad", [Refutation(0, (2, 4), (2, 1)), Refutation(0, (0, 2), (1, 0))])
def test_every_refutation_of_a_pool_must_hold(bad):
    assert judged(LINE, Box(), Branching(0, (*POOL, bad), ((0, 1),)), top_k=2).code == REJECTED


@pytest.mark.parametrize(
    "options", [{}, {"top_k": 2}, {"min_probability": 0.9}, {"top_sets": [[0]]}]
)
def test_each_question_takes_only_its_own_refutations(options):
    kinds = {
        "": POOL[0],
        "top_k": Branching(0, POOL, ((0, 1),)),
        "min_probability": Entropy(0, (1, 3), (1, 1)),
    }
    for name, item in kinds.items():
        fits = name in options or not (name or options.keys() & kinds)
        assert judged(LINE, Box(), item, **options).code == (VALID if fits else REJECTED)


@pytest.mark.parametrize(("z", "k", "code"), [(2, 3, VALID), (2, 2, REJECTED), (1, 3, REJECTED)])
def test_a_top_k_witness_counts_ties_against_it(z, k, code):
    for witness in Witness(0, (z,), 1), WitnessBlock(np.array([0]), np.array([[float(z)]])):
        assert judged(LINE, Box(), witness, top_k=k).code == code


@pytest.mark.parametrize(("scale", "temperature"), [(1, 1), (3, 0.7), (1e-60, 1e-60)])
@pytest.mark.parametrize("step", [1e-15, 1e-9, 1e-3])
def test_a_probability_is_pinned_from_both_sides(scale, temperature, step):
    head = Head([[0], [1], [-1]], [-0.25, 0, 0], scale=scale)
    best = 1 / (1 + 2 * math.exp(0.25 * scale / temperature))
    block = WitnessBlock(np.array([0]), np.zeros((1, 1)))
    for item in Witness(0, (0,), 1), block, Entropy(0, (1, 2), (7, 7)):
        for p in best * (1 - step), best * (1 + step):
            answer = judged(head, Ball(1), item, min_probability=p, temperature=temperature)
            assert answer.code == (VALID if item.holds == (p < best) else REJECTED)
            assert not answer.always_loses


def test_a_probability_of_exactly_p_is_no_win():
    twins = Head([[1], [1]])
    assert judged(twins, Box(), Witness(0, (5,), 1), min_probability=0.5).code == REJECTED
    assert judged(twins, Box(), Entropy(0, (1,), (3,)), min_probability=0.5).code == VALID


@pytest.mark.parametrize("lead", [-1e300, -900, 900, 1e300])
def test_extreme_leads(lead):
    head = Head([[0], [0]], [lead, 0])
    for p in 5e-324, math.nextafter(1, 0):
        for item in Witness(0, (0,), 1), Entropy(0, (1,), (1,)):
            code = VALID if item.holds == (lead > 0) else REJECTED
            assert judged(head, Ball(1), item, min_probability=p).code == code


@pytest.mark.parametrize(
    ("rows", "weights"), [((1, 3), (2, 1)), ((1, 1), (1, 1)), ((0, 1), (1, 0)), ((1, 2), (2, -1))]
)
def test_entropy_needs_all_that_a_combination_does(rows, weights):
    assert judged(LINE, Box(), Entropy(0, rows, weights), min_probability=0.99).code == REJECTED


def in_parts(head, domain, first, second, single_bound=False, **options):
    statement = state(head, domain, precision="bf16", **options)
    statement = replace(statement, claims=first.covered, single_bound=single_bound)
    parts = {"evidence": Evidence.of([first]), "second": Evidence.of(second)}
    return agreed_on(Certificate(statement, **parts), head)


@pytest.mark.parametrize(
    "domain", [Ball(0.3), Box(-1, [2, 0]), RMSNormRange([1, -3]), LayerNormRange([2, 1], [1, 5])]
)
@pytest.mark.parametrize("scale", [1, 0.75])
@pytest.mark.parametrize("single_bound", [False, True])
def test_the_checkers_agree_on_e_to_the_last_bit(domain, scale, single_bound):
    # The twins' gap is 0 everywhere, once the head is rounded.
    head = Head([[1, 3], [1 + 2**-9, 3], [-2.3, 0.1]], [0, 0, -0.7], scale=scale)
    bounds = Inference.of(PRECISIONS["bf16"], head, domain.sized(2))
    error = float(bounds.single_bound if single_bound else scale * bounds.gap_errors[:2].sum())
    point, tie = Witness(0, (0, 0), 1), Refutation(0, (1,), (1,))
    for margin, first, second, code in [
        (-error, tie, [point], VALID),
        (math.nextafter(-error, -1), tie, [point], REJECTED),
        (-error, point, [], REJECTED),
        (math.nextafter(-error, -1), point, [], VALID),
        (error, tie, [tie], VALID),
        (math.nextafter(error, 0), tie, [tie], REJECTED),
        (error, tie, [point], REJECTED),
    ]:
        answer = in_parts(head, domain, first, second, single_bound, margin=margin, exclude=[2])
        assert answer.code == code


# At z = 0 class 0 is 1 behind both rivals, whose rows and so whose errors differ a hundredfold.
UNEVEN = Head([[0], [1], [-128]], [-1, 0, 0])
AT_ZERO = [
    Witness(0, (0,), 1),
    WitnessBlock(np.array([0]), np.zeros((1, 1))),
    WitnessBlock(np.array([0]), np.zeros((1, 1)), np.ones((1, 1))),
]


@pytest.mark.parametrize("point", AT_ZERO)
@pytest.mark.parametrize("rival", [1, 2])
@pytest.mark.parametrize("step", [2.0**-48, 2.0**-10])
def test_a_witness_pays_for_its_own_class_and_each_rival(point, rival, step):
    errors = Inference.of(PRECISIONS["bf16"], UNEVEN, Ball(1)).gap_errors
    lead = -1 - errors[0] - errors[rival]
    for margin, code in (lead - step, VALID), (lead, REJECTED), (lead + step, REJECTED):
        answer = in_parts(UNEVEN, Ball(1), point, [], margin=margin, exclude=[3 - rival])
        assert answer.code == code


@pytest.mark.parametrize("step", [2.0**-48, 2.0**-10])
def test_a_refutation_allows_for_the_weighted_mean_of_its_errors(step):
    head = Head([[0], [1], [-127]], [-1, 0, 0])
    errors = Inference.of(PRECISIONS["bf16"], head, Ball(1)).gap_errors
    mean, mix = errors @ [1, 127 / 128, 1 / 128], Refutation(0, (1, 2), (127, 1))
    for margin, second, code in [
        (-1 + mean + step, mix, VALID),
        (-1 + mean, mix, VALID),
        (-1 + mean - step, mix, REJECTED),
        (-1 - mean, AT_ZERO[0], VALID),
        (-1 - mean - step, AT_ZERO[0], REJECTED),
    ]:
        assert in_parts(head, Ball(1), mix, [second], margin=margin).code == code


@pytest.mark.parametrize("claim", [0, 2])
def test_a_label_pays_for_its_whole_row(claim):
    head, point = Head([[8], [8]], multi_label=True), Witness(claim, (0,), 1)
    bounds = Inference.of(PRECISIONS["bf16"], head, Ball(1))
    error = bounds.logit_errors[0]
    assert error > 3 * bounds.gap_errors[0]
    for margin, code in (math.nextafter(-error, -1), VALID), (-error, REJECTED):
        assert in_parts(head, Ball(1), point, [], margin=margin).code == code


def test_the_second_part_covers_just_what_the_first_refutes():
    point, tie = Witness(0, (0,), 1), Refutation(0, (1,), (1,))
    twins, apart = Head([[1], [1]]), Head([[1], [1]], [1, 0])
    within = in_parts(twins, Ball(1), tie, [point])
    assert (within.code, within.argmaxable, within.unargmaxable) == (VALID, 0, ())
    for second in [], [point, point], [point, replace(point, claim=1)]:
        assert in_parts(twins, Ball(1), tie, second).code == REJECTED
    assert in_parts(apart, Ball(1), point, []).code == VALID
    assert in_parts(apart, Ball(1), point, [point]).code == REJECTED


@pytest.mark.parametrize("domain", [Box(0, np.inf), Ball(1e39)])
def test_without_an_e_there_is_no_answer(domain):
    assert in_parts(Head([[1], [1]], [1, 0]), domain, Witness(0, (0,), 1), []).code == UNREADABLE


def test_e_is_near_what_a_rough_count_gives():
    head = Head([[3, 4], [-3, -4]])
    bounds = Inference.of(PRECISIONS["bf16"], head, Ball(2))
    for error in bounds.single_bound, bounds.gap_errors.sum():
        # Two logits of size 10, and four roundings.
        assert 1 < error / Fraction(2 * 10 * 4, 256) < 1.02


OPTIONS = {
    "top": {"top_k": 2},
    "probability": {"min_probability": 0.3},
    "precision": {"precision": "bf16", "top_k": 2},
}


@pytest.fixture(scope="module")
def proofs():
    head = gaussian_head(12, 2)
    return head, {name: prove(head, Ball(2), **x).certificate for name, x in OPTIONS.items()}


@pytest.mark.parametrize(
    ("name", "key", "value", "code"),
    [
        *[(name, "hints", {}, VALID) for name in OPTIONS],
        *[(name, "version", 1, UNREADABLE) for name in OPTIONS],
        *[(name, "duplicates", "first", UNREADABLE) for name in OPTIONS],
        ("top", "question.k", [1], UNREADABLE),
        ("top", "question.k", [2**24 + 1], UNREADABLE),
        ("top", "question.k", [9], REJECTED),
        ("top", "question", None, UNREADABLE),
        ("top", "precision", "bf16", UNREADABLE),
        ("top", "branching.owners", lambda x: x + 12, UNREADABLE),
        ("top", "branching.sizes", lambda x: 0 * x, UNREADABLE),
        ("top", "branching.entries", lambda x: 0 * x, REJECTED),
        ("top", "branching.entries", None, UNREADABLE),
        ("top", "branching.extra", [0], UNREADABLE),
        ("probability", "question.probability", [0.0], UNREADABLE),
        ("probability", "question.probability", [1.0], UNREADABLE),
        ("probability", "question.probability", [math.nan], UNREADABLE),
        ("probability", "question.probability", [0.999], REJECTED),
        ("probability", "question.probability", [1e-9], REJECTED),
        ("probability", "question.temperature", [0.0], UNREADABLE),
        ("probability", "question.temperature", [math.inf], UNREADABLE),
        ("probability", "question.temperature", [50.0], REJECTED),
        ("probability", "margin", [0.5], UNREADABLE),
        ("probability", "entropy.refutation.classes", None, UNREADABLE),
        ("precision", "precision", "fp8", UNREADABLE),
        ("precision", "precision", None, UNREADABLE),
        ("precision", "rounding", None, UNREADABLE),
        ("precision", "rounding", "single", UNREADABLE),
        ("precision", "rounding", True, UNREADABLE),
        ("precision", "version", 2, UNREADABLE),
        ("top", "rounding", "each-gap", UNREADABLE),
        ("precision", "second.witness.classes", None, UNREADABLE),
        ("precision", "second.undecided.classes", [0], UNREADABLE),
        ("precision", "second.branching.entries", lambda x: 0 * x, REJECTED),
    ],
)
def test_edited_files(proofs, tmp_path, name, key, value, code):
    head, certificates = proofs
    arrays = safetensors.numpy.load(serialise(certificates[name]))
    manifest = json.loads(arrays["manifest"].tobytes())
    part = arrays if "." in key or key in arrays else manifest
    if value is None:
        del part[key]
    elif part is manifest:
        part[key] = value
    else:
        part[key] = value(part[key]) if callable(value) else np.array(value)
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    safetensors.numpy.save_file(arrays, tmp_path / "c")
    export(head, tmp_path / "h.npz")
    assert agreed(tmp_path / "c", tmp_path / "h.npz").code == code
