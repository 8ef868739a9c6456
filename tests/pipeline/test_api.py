import dataclasses

import numpy as np
import pytest
import torch

import certify
from certify import Ball, Box, Head, InputError, LayerNormRange, Rejected, RMSNormRange
from tests.cases import FIVE, gaussian_head


def test_arrays_tensors_and_layers_give_one_frozen_answer_in_silence(capfd, tmp_path):
    layer = torch.nn.Linear(2, 5, bias=False)
    layer.weight.data = torch.tensor(FIVE).float()
    result = certify.prove(FIVE)
    result.save(tmp_path / "c")
    for source in (FIVE.tolist(), torch.tensor(FIVE).bfloat16(), layer):
        assert certify.prove(source).unargmaxable == (4,)
        assert certify.check(tmp_path / "c", source).argmaxable == (0, 1, 2, 3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.unargmaxable = ()
    assert capfd.readouterr() == ("", "")


def test_a_head_does_not_follow_the_callers_array():
    weights = FIVE.copy()
    view = weights.view()
    view.flags.writeable = False
    heads = Head(weights), Head(view)
    weights[4] = 9
    assert [certify.prove(head).unargmaxable for head in heads] == [(4,), (4,)]
    assert weights.flags.writeable


def test_margins_are_in_scaled_logits():
    head = Head([[0], [1]], scale=0.25)
    assert certify.prove(head, Ball(4), margin=1).unargmaxable == (0, 1)
    assert certify.prove(head, Ball(4), margin=np.nextafter(1, 0)).argmaxable == (0, 1)


def test_falling_short_of_a_margin_is_not_always_losing():
    result = certify.prove(Head([[0], [1]]), Ball(1), margin=5)
    assert (result.unargmaxable, result.always_loses) == ((0, 1), ())


def test_a_strangers_hints_stay_text_in_an_error():
    forged = dataclasses.replace(certify.prove(FIVE).certificate, hints={"flags": "\x1b[2J"})
    with pytest.raises(Rejected, match=r"made from: \\x1b\[2J"):
        certify.check(forged, FIVE + 1)


def test_excluded_rivals_bury_nobody_and_are_still_asked_about():
    result = certify.prove(Head([[0], [1], [2], [2]]), exclude=[2, 3])
    assert result.argmaxable == (0, 1, 2, 3)
    with pytest.raises(InputError, match="every rival of class 0 is excluded"):
        certify.prove(FIVE, exclude=[1, 2, 3, 4])


def test_a_norm_range_counts_only_if_the_source_or_the_caller_has_it():
    domain = RMSNormRange([1, 2])
    result = certify.prove(FIVE, domain)
    with pytest.raises(Rejected, match="norm layer"):
        certify.check(result, FIVE)
    assert not certify.check(result, FIVE, domain=domain).own_range
    assert certify.check(result, Head(FIVE, own_range=domain)).own_range


@pytest.mark.parametrize(
    "domain", [Ball(2), Box(-1, 1), LayerNormRange([1, 2, 3], [0, 1, 0])], ids=str
)
def test_the_cvxpy_problem_has_the_certified_sign(domain):
    head = gaussian_head(12, 3)
    winners = [k for k in range(12) if certify.as_cvxpy(head, k, domain).solve("CLARABEL") > 0]
    assert tuple(winners) == certify.prove(head, domain).argmaxable
    assert 0 < len(winners) < 12


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Head([[1, 2], [3]]), "rectangular"),
        (lambda: Head([[1j], [2]]), "real numbers"),
        (lambda: Head([[2**53 + 1], [0]]), "cannot hold exactly"),
        (lambda: Head([1, 2]), "classes by features"),
        (lambda: Head(FIVE, labels="ab"), "2 labels for 5"),
        (lambda: Box([0, 0], [1, 1, 1]), "2 lower bounds but 3"),
        (lambda: Box(np.inf), "empty"),
        (lambda: certify.prove(FIVE, Box([0, 0, 0])), "3 bounds for 2"),
        (lambda: certify.prove(FIVE, RMSNormRange([1])), "1 gains for 2"),
        (lambda: certify.check(Head(FIVE), "five.cert"), "must be a path or a Result"),
        (lambda: certify.export(Head(FIVE), "five.csv"), "must end in .npz"),
        (lambda: certify.prove(FIVE, client="nowhere"), "cannot use the scheduler"),
        (lambda: certify.prove(FIVE, 10), "must be a Ball"),
        (lambda: certify.prove(FIVE, classes=[]), "no class"),
        (lambda: certify.prove(FIVE, classes=[1.5]), "whole numbers"),
        (lambda: certify.prove(FIVE, solver="gurobi"), "must be one of"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_certificate_whose_reader_missed_the_scale_checks_at_margin_zero_alone():
    scaled = Head(FIVE, scale=0.0625)
    result = certify.check(certify.prove(FIVE, Ball(1)), scaled, domain=Ball(1))
    assert (result.unargmaxable, result.certificate.statement.scale) == ((4,), 0.0625)
    for other in (certify.prove(FIVE, Ball(1), margin=0.1), certify.prove(Head(FIVE, scale=2))):
        with pytest.raises(Rejected, match="logit scale"):
            certify.check(other, scaled)
