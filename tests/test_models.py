"""Findings on public models."""

import pytest

from certify import Box, check, prove
from tests.sources.hub import load_or_skip

pytestmark = pytest.mark.models


def test_pythia(certify, here):
    name = "EleutherAI/pythia-14m"
    load_or_skip(name)
    proved = certify("prove", name, "-o", "c", "--json")
    dead = proved["unargmaxable"]
    assert len(dead) == 27 and {1, 935, 9219} <= set(dead)
    assert certify("check", "c", name, "--own-range", "--json")["argmaxable"] == 50_304 - 27
    exact = certify("check", "c", name, "--exact", "--classes", "0,1,935,9219", "--json")
    assert (exact["argmaxable"], exact["unargmaxable"]) == (1, [1, 935, 9219])
    [entry] = certify("explain", "c", name, "--classes", 9219, "--refine", "--json")["classes"]
    assert 31 < entry["critical_radius"]["lower"] < entry["critical_radius"]["upper"] < 31.1


def test_pythia_unbounded():
    head = load_or_skip("EleutherAI/pythia-14m")
    assert len(check(prove(head, Box()), head).argmaxable) == 50_304


def test_whisper(certify, here):
    name = "openai/whisper-tiny"
    load_or_skip(name)
    proved = certify("prove", name, "-o", "c", "--json")
    assert (
        proved["unargmaxable"]
        == certify("check", "c", name, "--json")["unargmaxable"]
        == [181, 215]
    )
    assert "same row as 215" in proved["reasons"]["181"]
    entries = certify("explain", "c", name, "--classes", "173,177", "--refine", "--json")["classes"]
    for entry, about in zip(entries, (4.2e-6, 9.6e-6), strict=True):
        lower, upper = entry["margin"]["lower"], entry["margin"]["upper"]
        assert lower == pytest.approx(about, rel=0.01) and lower < upper < 1.01 * lower


def test_gpt2(tmp_path):
    head = load_or_skip("openai-community/gpt2")
    result = prove(head, output=tmp_path / "c")
    assert len(check(tmp_path / "c", head).argmaxable) == 50_257
    assert result.decided_by["starts"] + result.decided_by["frank_wolfe"] >= 0.999 * 50_257
    assert (tmp_path / "c").stat().st_size < 15e6


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilgpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "google-t5/t5-small",
        "google/flan-t5-small",
        "facebook/wav2vec2-base-960h",
        "timm/resnet18.a1_in1k",
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ],
)
def test_nothing_is_undecided(name):
    result = prove(load_or_skip(name))
    assert result.own_range and not result.undecided and not result.warnings
