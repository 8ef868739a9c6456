"""Options are declared once, and reach both `load` and the command line."""

import inspect
from dataclasses import fields

import pytest

from certify import load
from certify.sources.choices import Choices, flag

RELEASED = {
    **dict.fromkeys(["weight", "bias", "labels", "revision", "logit_scale"]),
    **dict.fromkeys(["norm_kind", "norm_gain", "norm_shift", "header", "label_column"]),
    **dict.fromkeys(["transpose", "norm_plus_one"], False),
}


def test_load_shows_every_released_keyword():
    parameters = inspect.signature(load).parameters
    assert {name: parameters[name].default for name in RELEASED} == RELEASED
    assert load(source=[[1, 2, 3], [4, 5, 6]], transpose=1).origin.flags == "--transpose"


def test_a_misspelt_keyword_is_an_error():
    with pytest.raises(TypeError, match="transposed"):
        load([[1], [2]], transposed=True)


def test_every_choice_is_a_flag(certify, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = certify("inspect", "--help")
    for name in [choice.name for choice in fields(Choices)] + ["no_header", "no_label_column"]:
        assert flag(name) in text
