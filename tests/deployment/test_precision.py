"""The verdicts with a precision, against torch's own layers in that precision."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import torch

from certify import Ball, Box, Head, InputError, LayerNormRange, RMSNormRange, check, prove
from certify.audit.findings import Findings
from certify.kernel.precision import PRECISIONS, Precision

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


def torch_logits(head, name, hidden, eps=1e-12):
    domain = head.own_range
    norm = (torch.nn.LayerNorm if domain.centred else torch.nn.RMSNorm)(D, eps=eps)
    linear = torch.nn.Linear(D, head.shape[0])
    with torch.no_grad():
        norm.weight.copy_(torch.tensor(domain.gain))
        if domain.centred:
            norm.bias.copy_(torch.tensor(domain.shift))
        linear.weight.copy_(torch.tensor(head.weights))
        linear.bias.copy_(torch.tensor(head.bias))
        layers = torch.nn.Sequential(norm, linear).to(TYPES[name])
        return layers(torch.tensor(hidden).to(TYPES[name])).double().numpy()


def contradictions(kind, name):
    """The classes whose verdict torch belies, and the result."""
    error = float(true_error(PRECISIONS[name], planted_head(kind, name, 0)))
    head = planted_head(kind, name, error)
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


def true_error(precision, head, derive=Precision.error):
    """E, even where a test has replaced it."""
    return derive(precision, head, head.own_range)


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
    monkeypatch.setattr(Precision, "error", lambda *_: Fraction(0))
    wrong, result = contradictions(kind, name)
    assert set(wrong) & set(result.argmaxable) and set(wrong) & set(result.unargmaxable)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("kind", [LayerNormRange, RMSNormRange])
def test_no_gap_in_torch_is_off_by_e(kind, name):
    random, precision = np.random.default_rng(3), PRECISIONS[name]
    domain = kind(random.normal(size=D), 3 * random.normal(size=D) * kind.centred)
    stored = Head(random.normal(1, 1, (20, D)), random.normal(size=20), own_range=domain)
    rounded, error = precision.deployed(stored, domain)
    hidden = torch.tensor(random.normal(size=(5000, D))).to(TYPES[name]).double().numpy()
    u = domain.centre(hidden)
    z = domain.gain * u * D**0.5 / np.linalg.norm(u, axis=1, keepdims=True) + domain.shift
    off = torch_logits(stored, name, hidden) - (z @ rounded.weights.T + rounded.bias)
    assert error / 200 < np.ptp(off, axis=1).max() < error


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
