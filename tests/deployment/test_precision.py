"""The verdicts with a precision, against torch's own layers in that precision."""

import ml_dtypes
import numpy as np
import pytest
import torch

from certify import Ball, Box, Head, InputError, LayerNormRange, RMSNormRange, check, load, prove
from certify.audit.findings import Findings
from certify.kernel.inference import Inference
from certify.kernel.precision import PRECISIONS

TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
D = 8
# Each planted class's best margin, in units of E.
DEPTHS = [sign * x for x in (0.0002, 0.002, 0.03, 0.1, 0.5, 0.9, 1.2, 2) for sign in (1, -1)]


def planted_head(kind, name, error):
    """Corners, each with a neighbour that leads or trails it by a bias."""
    random = np.random.default_rng(1)
    domain = kind(random.uniform(0.5, 2, D), random.normal(size=D) * kind.centred)
    corners = random.normal(size=(len(DEPTHS), D))
    corners -= corners.mean(axis=1, keepdims=True)
    corners *= 3 / np.linalg.norm(corners, axis=1, keepdims=True) / domain.gain
    corners = PRECISIONS[name].round(corners)
    bias = np.append(np.zeros(len(DEPTHS)), np.array(DEPTHS) * error)
    return Head(np.vstack([corners, corners]), bias, own_range=domain)


def torch_logits(head, name, hidden, eps=1e-12, contiguous=True):
    domain = head.own_range
    norm = (torch.nn.LayerNorm if domain.centred else torch.nn.RMSNorm)(D, eps=eps)
    linear = torch.nn.Linear(D, head.shape[0])
    with torch.no_grad():
        norm.weight.copy_(torch.tensor(domain.gain))
        if domain.centred:
            norm.bias.copy_(torch.tensor(domain.shift))
        linear.weight.copy_(torch.tensor(head.weights))
        linear.bias.copy_(torch.tensor(head.bias))
        features = norm.to(TYPES[name])(torch.tensor(hidden).to(TYPES[name]))
        return apply(linear.to(TYPES[name]), features, contiguous)


def apply(linear, features, contiguous):
    """A decoder hands its head the last place of each sequence, which is not contiguous."""
    if not contiguous:
        features = features[:, None].repeat(1, 2, 1)[:, -1:]
        assert not features.is_contiguous()
    return linear(features).detach().double().flatten(1).numpy()


def contradictions(kind, name):
    """The classes whose verdict torch belies, and the result."""
    head = planted_head(kind, name, true_errors(name, planted_head(kind, name, 2.0**-10)))
    result = prove(head, precision=name, jobs=1)
    assert not result.undecided and check(result, head).within_rounding == result.within_rounding
    findings, wrong = Findings(head, result), []
    for k in result.argmaxable:
        witness = findings.witness(k)
        point = np.array([[p / witness.denominator for p in witness.numerators]])
        # With this epsilon the norm layer maps the point to itself, even inside the sphere.
        eps = 1 - np.mean(head.own_range.centre(point) ** 2)
        [logits] = torch_logits(head, name, point, eps)
        wrong += [k] * bool(logits[k] <= np.delete(logits, k).max())
    random = np.random.default_rng(2)
    for k in result.unargmaxable:
        hidden = head.weights[k] * head.own_range.gain + random.normal(size=(2000, D))
        logits = torch_logits(head, name, hidden)
        wrong += [k] * bool((logits[:, k] >= logits.max(axis=1)).any())
    return wrong, result


def true_errors(name, head, derive=Inference.gap_errors.func):
    """The E between each corner and its neighbour, even where a test has replaced it."""
    errors = derive(Inference.of(PRECISIONS[name], head, head.own_range))
    return errors.reshape(2, -1).sum(axis=0)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("kind", [LayerNormRange, RMSNormRange])
def test_torch_agrees_with_every_verdict(kind, name):
    wrong, result = contradictions(kind, name)
    assert not wrong
    pairs = [(i, len(DEPTHS) + i) for i, depth in enumerate(DEPTHS) if abs(depth) < 1]
    assert set(result.within_rounding) == {k for pair in pairs for k in pair}
    assert len(result.argmaxable) == len(result.unargmaxable) == len(result.always_loses) == 4


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("kind", [LayerNormRange, RMSNormRange])
def test_torch_disagrees_if_e_is_zero(monkeypatch, kind, name):
    monkeypatch.setattr(Inference, "gap_errors", np.zeros(2 * len(DEPTHS)))
    wrong, result = contradictions(kind, name)
    assert set(wrong) & set(result.argmaxable) and set(wrong) & set(result.unargmaxable)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("kind", [LayerNormRange, RMSNormRange])
@pytest.mark.parametrize("contiguous", [True, False])
def test_no_gap_in_torch_is_off_by_its_e(kind, name, contiguous):
    random, precision = np.random.default_rng(3), PRECISIONS[name]
    domain = kind(random.normal(size=D), 3 * random.normal(size=D) * kind.centred)
    lengths = np.geomspace(0.01, 100, 20)
    weights, bias = random.normal(1, 1, (20, D)) * lengths[:, None], random.normal(size=20)
    stored = Head(weights, bias * lengths[::-1], own_range=domain)
    bounds = Inference.of(precision, stored, domain)
    hidden = torch.tensor(random.normal(size=(5000, D))).to(TYPES[name]).double().numpy()
    u = domain.centre(hidden)
    z = domain.gain * u * D**0.5 / np.linalg.norm(u, axis=1, keepdims=True) + domain.shift
    exact = z @ bounds.head.weights.T + bounds.head.bias
    off = torch_logits(stored, name, hidden, contiguous=contiguous) - exact
    gaps = abs(off[:, :, None] - off[:, None]).max(axis=0)
    assert 1 / 50 < (gaps / np.add.outer(bounds.gap_errors, bounds.gap_errors)).max() < 1
    assert (abs(off) < bounds.logit_errors).all()


@pytest.mark.parametrize("name", ["fp16", "bf16"])
def test_the_bound_allows_for_a_layer_that_rounds_twice(name):
    # Rows so alike that the features' rounding cancels, and only that of the logits is left.
    random, precision = np.random.default_rng(0), PRECISIONS[name]
    step = 2.0 ** (1 - precision.bits)
    weights = 1 + step * random.integers(0, 4, (64, 2)) * [0, 1]
    stored = Head(weights * [1, 1 / 8], step * (np.arange(64) - 31.5) / 64)
    domain, linear = Box([1, 0], [1, 1]), torch.nn.Linear(2, 64).to(TYPES[name])
    linear.load_state_dict(
        {"weight": torch.tensor(stored.weights), "bias": torch.tensor(stored.bias)}
    )
    bounds = Inference.of(precision, stored, domain)
    features = precision.round(random.uniform(*domain.ends(2), (2000, 2)))
    exact = features.astype(float) @ bounds.head.weights.T + bounds.head.bias
    for contiguous in True, False:
        off = apply(linear, torch.tensor(features).to(TYPES[name]), contiguous) - exact
        gaps = abs(off[:, :, None] - off[:, None]).max(axis=0)
        used = (gaps / np.add.outer(bounds.gap_errors, bounds.gap_errors)).max()
        # Half of the bound is for the second rounding.
        assert (used > 0.5) != contiguous and used < 1


@pytest.mark.parametrize(
    ("name", "dtype"), [("fp32", np.float32), ("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)]
)
def test_rounding_is_to_nearest_with_ties_to_even(name, dtype):
    random, precision = np.random.default_rng(0), PRECISIONS[name]
    # One more bit than the type has makes half of these ties.
    whole = random.integers(-(2 ** (precision.bits + 1)), 2 ** (precision.bits + 1), 5000)
    values = np.ldexp(whole, random.integers(-30, 0, 5000)) * 2.0 ** (11 - precision.bits)
    assert (precision.round(values) == values.astype(dtype)).all()
    assert precision.round(np.array([2.0**-127, 5e-324])).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("head", "domain", "name", "cause"),
    [
        (Head([[1], [2]]), Box(0, np.inf), "bf16", "unbounded"),
        (Head([[1], [65520]]), Ball(1e-3), "fp16", "head overflows fp16"),
        (Head([[1], [300]]), Ball(300), "fp16", "logits could overflow fp16"),
        (Head([[1], [300]], scale=300), Ball(1), "fp16", "logits could overflow fp16"),
        (Head([[0], [1e-4]]), Box(0, 1e5), "fp16", "features could overflow fp16"),
        (Head([[1], [2]]), Ball(1e300), "fp32", "features could overflow fp32"),
        (Head([[1], [2]], soft_cap=30), Ball(1), "bf16", "soft-caps"),
        (Head([[1], [2]]), Ball(1), "fp8", "one of fp32, fp16, bf16"),
    ],
)
def test_what_has_no_bound_is_refused(head, domain, name, cause):
    with pytest.raises(InputError, match=cause):
        prove(head, domain, precision=name)


@pytest.mark.parametrize(
    ("options", "verdicts"),
    [
        ({}, ((3,), (), (0, 1, 2))),
        ({"top_k": 2}, ((3,), (1, 2), (0,))),
        ({"min_probability": 0.21}, ((3,), (1, 2), (0,))),
        ({"rankings": [[3], [3, 1], [3, 0]]}, ((0,), (1,), (2,))),
        ({"margin": 1}, ((), (3,), (0, 1, 2))),
    ],
)
def test_a_precision_goes_with_any_question(options, verdicts):
    head = Head(np.zeros((4, 1)), [-4, 1, 1.001, 2])
    result = check(prove(head, Ball(1), precision="bf16", **options), head)
    assert (result.argmaxable, result.within_rounding, result.unargmaxable) == verdicts


def test_one_long_row_fails_no_other_class():
    random = np.random.default_rng(0)
    weights = random.normal(size=(60, 16))
    pushed = np.vstack([weights, np.full(16, -1000)])
    for head in Head(pushed), Head(np.vstack([weights, weights[0]]), [0] * 60 + [-1e9]):
        result = prove(head, Ball(4), precision="bf16", jobs=1)
        assert set(result.argmaxable) >= set(range(60))
    assert result.always_loses == (60,)


def test_near_twins_are_said_to_tie_on_top():
    # Class 1 loses to class 0 by less than a step of bf16. Class 3 loses by many.
    head = Head([[8, 0], [8, 0], [0, 8], [0, 0], [-8, -8]], [0, -0.001, 0, -0.05, 0])
    result = prove(head, Ball(1), precision="bf16", jobs=1)
    assert (result.within_rounding, result.can_tie) == ((0, 1, 3), (0, 1))
    assert check(result, head).can_tie == (0, 1)


def test_a_gain_near_0_that_is_stored_less_1_is_refused_until_it_is_rounded():
    def head(stored):
        return load([[1.0], [-1.0]], norm_kind="rmsnorm", norm_gain=[stored], norm_plus_one=True)

    # In bf16 this gain of 0.001 becomes 0, and the two classes always tie.
    with pytest.raises(InputError, match="stored less 1"):
        prove(head(-0.999), precision="bf16")
    assert prove(head(-1.0), precision="bf16").within_rounding == (0, 1)
    assert prove(head(-0.4), precision="bf16").argmaxable == (0, 1)
