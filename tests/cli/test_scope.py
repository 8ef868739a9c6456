"""No line that sums up a proof says more than was proved."""

from pathlib import Path

import numpy as np
import pytest
import torch

import certify as api

HEAD, WHOLE = "for the last layer alone", "for the whole model within the input bounds"
BOX = "--input-lower", -1, "--input-upper", 1


def blind(*between):
    """Its first layer is zeroed, so every input gives class 0. Its head lets each class win."""
    first, last = torch.nn.Linear(2, 3), torch.nn.Linear(3, 3)
    first.weight.data, first.bias.data = torch.zeros(3, 2), torch.zeros(3)
    last.weight.data, last.bias.data = torch.eye(3), torch.tensor([0.5, 0, 0])
    return torch.nn.Sequential(first, *between, last).eval()


def line(said, holding):
    [found] = [text for text in said.splitlines() if holding in text]
    return found


@pytest.mark.parametrize(("bounds", "scope", "code"), [((), HEAD, 0), (BOX, WHOLE, 1)])
def test_each_verdict_and_gate_ends_with_its_scope(certify, here, bounds, scope, code):
    api.export(api.load(blind(torch.nn.ReLU())), "m.npz")
    gated = *bounds, "--fail-on-unargmaxable"
    for command in ("prove", "m.npz", "-o", "c"), ("check", "c", "m.npz"):
        said = certify(*command, *gated, "--junit", "j.xml", code=code)
        assert line(said, " undecided").endswith(scope) and line(said, "Gate").endswith(scope)
        assert ("--input-upper examine the whole model" in said) == (scope == HEAD)
        assert scope in Path("j.xml").read_text()
    assert scope in line(certify("explain", "c", "m.npz", "--classes", 1), "Class 1 is")
    assert line(certify("survey", "m.npz", *gated, code=code), "1 head:").endswith(scope)
    said = certify("diff", "c", "m.npz", "c", "m.npz", *bounds, "--fail-on-died")
    assert line(said, "0 died").endswith(scope) and line(said, "Gate").endswith(scope)
    assert scope in repr(api.check("c", "m.npz"))


@pytest.mark.parametrize(
    ("model", "further"),
    [
        (np.eye(3), "given a model with its other layers, --input-lower"),
        (torch.nn.Linear(2, 3).eval(), "the model has no other"),
        (blind(torch.nn.ReLU()), "--input-lower and --input-upper examine the whole model"),
        (blind(torch.nn.LayerNorm(3)), "cannot prove through the others, but --data"),
    ],
)
def test_the_way_to_the_whole_model_is_one_that_is_open(here, model, further):
    api.report(api.prove(model), model, "card.md", weakest=0)
    card = Path("card.md").read_text()
    assert "**Looking at the last layer alone, " in card and further in card


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--min-probability", 0.9), "able to exceed 90%"),
        (("--top-k", 2), "able to reach the top 2"),
        (("--margin", 0.1), "able to win by more than 0.1"),
    ],
)
def test_only_the_argmax_is_called_that(certify, here, flags, words):
    said = certify("prove", "five.npz", *flags, "--require", 4, "-o", "c", code=1)
    assert f"4 {words}, 1 un{words}, 0 undecided" in said and f"1 class un{words} (4)" in said
    said += certify("explain", "c", "five.npz")
    assert f"Class 4 is un{words}" in said and "argmaxable" not in said


def test_float32_bounds_are_as_short_as_they_were_typed():
    lower = np.float32([4.3, 1])
    assert str(api.Box(lower, 8)) == "box from (4.3, 1) to 8, in float32"
    assert str(api.Box(lower, 7.9)) == "box from (4.300000190734863, 1) to 7.9"
    assert str(api.Box([4.3, 1], 8)) == "box from (4.3, 1) to 8"


def test_a_class_that_the_data_gives_narrowly_is_not_called_never_seen(certify, here):
    np.save("w.npy", np.eye(2))
    asked = "w.npy", "--radius", 2, "--precision", "bf16", "--data", "z.npy"
    for lead, observed in (2**-7, "seen 1×"), (2**-12, "on top 1×, too narrowly"):
        np.save("z.npy", [[1 + lead, 1]])
        assert observed in line(certify("prove", *asked), "  0  possible")


def test_a_head_without_a_bias_has_none_to_increase(certify, here):
    certify("prove", "five.npz", "--lower", 1, "--upper", 2, "-o", "c")
    said = certify("explain", "c", "five.npz", "--classes", 4, "--refine")
    assert line(said, "Bias to add").endswith("if no other class changes")
