from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from certify.kernel.evidence import Evidence
from certify.kernel.filters import Filter
from certify.kernel.rules.combination import Refutation
from certify.pipeline.storing import read_certificate
from tests.cases import FIVE
from tests.cli.certificates import edit, forget
from tests.sources.folders import HEAD, llama


def test_it_prints_the_statement_that_it_verified(certify, here):
    flags = ["--radius", 1e-9, "--classes", "0-2", "--margin", 1e-12, "--exclude", 3]
    certify("prove", "five.npz", *flags, "-o", "c")
    text = certify("check", "c", "five.npz")
    for part in (
        "ball of radius 1e-09",
        "only 3 of 5: 0-2",
        "more than 1e-12 logits",
        "1 rival: 3",
    ):
        assert part in text
    certify("check", "c", "five.npz", *flags)


@pytest.mark.parametrize(
    ("proved", "asked", "cause"),
    [
        ("--radius 1", "--radius 2", "domain is ball of radius 1, not ball of radius 2"),
        ("--radius 1", "--unbounded", "domain"),
        ("--radius 1", "--radius 1 --norm inf", "domain"),
        ("--radius 1", "--margin 0", "domain"),
        ("--margin 1", "--unbounded", "margin is 1.0, not 0.0"),
        ("--exclude 0", "--unbounded", "excludes rival 0"),
        ("", "--exclude 0", "does not exclude rival 0"),
        ("--classes 0-3", "--all-classes", "only 4 of 5"),
        ("--classes 0-3", "--classes 4", "class 4: the certificate does not cover it"),
        ("--exclude 0-1", "--fail-on-unargmaxable", "another statement"),
    ],
)
def test_a_weaker_statement_does_not_pass_for_the_one_asked(certify, here, proved, asked, cause):
    certify("prove", "five.npz", *proved.split(), "-o", "c")
    assert cause in certify("check", "c", "five.npz", *asked.split(), code=1)


def test_exact_uses_no_float_filter_and_reports_on_the_chosen_classes(certify, here, monkeypatch):
    certify("prove", "five.npz", "-o", "c")
    monkeypatch.setattr(Filter, "__init__", lambda *_: pytest.fail("floats were used"))
    found = certify("check", "c", "five.npz", "--exact", "--classes", "3-4", "--json")
    assert (found["argmaxable"], found["unargmaxable"], found["undecided"]) == (1, [4], [])


def test_a_rejection_names_the_class_and_the_rule(certify, here):
    certify("prove", "five.npz", "-o", "c")
    evidence = read_certificate("c").evidence.showing(holds=True)
    edit("c", evidence=Evidence.of([*evidence.items, Refutation(4, (0, 2), (1, -1))]))
    assert "class 4: the refutation has a negative weight" in certify(
        "check", "c", "five.npz", code=1
    )
    for command in (["explain"], ["report", "-o", "r.html"]):
        certify(*command, "c", "five.npz", code=1)
    assert not Path("r.html").exists()
    Path("c").write_bytes(Path("c").read_bytes()[:-1])
    assert "cut off" in certify("check", "c", "five.npz", code=2)
    assert "No such file" in certify("check", "absent", "five.npz", code=2)


def test_the_certificate_never_chooses_the_head(certify, here):
    model = llama(here / "model", {"lm_head.weight": HEAD[::-1].copy()})
    certify("prove", model, "--weight", "model.embed_tokens.weight", "-o", "c")
    said = certify("check", "c", model, code=1)
    assert "another head" in said and "--weight model.embed_tokens.weight" in said
    certify("check", "c", model, "--weight", "model.embed_tokens.weight")


def test_own_range_is_said_only_of_a_range_that_was_derived(certify, here):
    model = llama(here / "model", {"lm_head.weight": HEAD})
    certify("prove", model, "-o", "c")
    certify("inspect", model, "--export", "head.npz")
    for source in (model, "head.npz"):
        assert "(the model's own range)" in certify("check", "c", source, "--own-range")
    certify("prove", model, "--radius", 1, "-o", "c")
    assert "(not the model's own range)" in certify("check", "c", model)
    certify("check", "c", model, "--own-range", code=1)


def test_a_certificate_is_not_taken_for_a_head(certify, here):
    certify("prove", "five.npz", "-o", "c")
    assert "is a certificate, not a head" in certify("check", "c", "c", code=2)


def test_the_hash_ignores_the_dtype(certify, here):
    certify("prove", "five.npz", "-o", "c")
    safetensors.numpy.save_file({"W": FIVE.astype(np.float16)}, "half.safetensors")
    assert certify("check", "c", "half.safetensors", "--json")["unargmaxable"] == [4]


@pytest.mark.parametrize(
    ("flags", "failures"),
    [
        ("--fail-on-unargmaxable", {"unargmaxable": [4]}),
        ("--fail-on-unargmaxable --classes 0-3", {}),
        ("--require low", {}),
        ("--require last", {"unargmaxable": [4]}),
        ("--require low --classes 0", {"uncovered": [1]}),
        ("--allow last", {}),
        ("--allow low", {"unargmaxable": [4]}),
        ("--allow last --require last", {"unargmaxable": [4]}),
    ],
)
def test_gates(certify, here, flags, failures):
    Path("low").write_text("0-1\n")
    Path("last").write_text("4\n")
    certify("prove", "five.npz", "-o", "c")
    for command in (["prove"], ["check", "c"]):
        found = certify(*command, "five.npz", *flags.split(), "--json", code=int(bool(failures)))
        assert found["gate"] == {"passed": not failures, **failures}


def test_undecided_and_uncovered_classes_never_pass_a_gate(certify, here):
    Path("last").write_text("4\n")
    Path("first").write_text("0\n")
    certify("prove", "five.npz", "--classes", "0-3", "-o", "c")
    for flags in (["--fail-on-unargmaxable"], ["--allow", "last"], ["--require", "last"]):
        assert "1 class uncovered (4)" in certify("check", "c", "five.npz", *flags, code=1)
    certify("prove", "five.npz", "-o", "c")
    forget("c", 4)
    for flags in (["--fail-on-unargmaxable"], ["--allow", "last"], ["--require", "last"]):
        assert "1 class undecided (4)" in certify("check", "c", "five.npz", *flags, code=1)
    assert r"\x1b[2Jno time" in certify("check", "c", "five.npz", "--require", "first", code=3)
