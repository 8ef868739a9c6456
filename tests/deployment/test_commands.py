"""The three flags through every command."""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import certify as api
from certify.kernel.certificate import Certificate
from certify.kernel.evidence import Evidence
from certify.pipeline.storing import read_certificate, write_certificate
from tests.cases import gaussian_head
from tests.kernel.checkers import FORMAT_2

# Class 2 wins by 2^-10, class 3 loses by as much, and class 4 loses by far.
CLOSE = np.array([[8, 0], [0, 8], [4, 4], [-4, -4], [0, 0], [-8, 0], [0, -8]], float)
CLOSE_BIAS = np.array([0, 0, 2.0**-10, -(2.0**-10), -4, 0, 0])
CUBE = ("--lower", -1, "--upper", 1)
BF16 = (*CUBE, "--precision", "bf16")


@pytest.fixture
def close(certify, here):
    np.savez("h.npz", W=CLOSE, b=CLOSE_BIAS)
    return certify("prove", "h.npz", *BF16, "-o", "c", "--json")


def test_three_verdicts(certify, close):
    for found in close, certify("check", "c", "h.npz", "--json"):
        verdicts = found["argmaxable"], found["within_rounding"], found["unargmaxable"]
        assert verdicts == (4, [2, 3], [4])
        assert found["statement"]["precision"] == "bf16"
        # Two logits of size 8 with a bias, so five roundings each.
        assert 1 < found["statement"]["rounding_error"] / (2 * 8 * 5 / 256) < 1.03
    text = certify("check", "c", "h.npz")
    assert "4 argmaxable, 1 unargmaxable, 2 within rounding, 0 undecided" in text
    assert "E = 0.31" in text and "sums in float32" in text
    assert certify("check", "c", "h.npz", "--classes", "0,3", "--json")["within_rounding"] == [3]


def test_a_finished_proof_is_reused_in_both_parts(certify, close, monkeypatch):
    monkeypatch.setattr("certify.pipeline.proving.STRATEGIES", [])
    again = certify("prove", "h.npz", *BF16, "-o", "c", "--json")
    assert (again["within_rounding"], again["unargmaxable"]) == ([2, 3], [4])


def test_a_claim_without_its_second_part_is_undecided(certify, here, monkeypatch):
    np.savez("h.npz", W=CLOSE, b=CLOSE_BIAS)
    with monkeypatch.context() as patch:
        accepts = "certify.pipeline.strategies.strategy.Strategy.accepts"
        patch.setattr(accepts, lambda _, problem: not problem.statement.lenient)
        patch.setattr("certify.pipeline.strategies.solvers.Solvers.accepts", lambda *_: False)
        undecided = certify("prove", "h.npz", *BF16, "-o", "c", "--json", code=3)["undecided"]
    assert 4 in undecided
    assert certify("check", "c", "h.npz", "--json", code=3)["undecided"] == undecided
    assert certify("prove", "h.npz", *BF16, "-o", "c", "--json")["unargmaxable"] == [4]


def test_classes_within_rounding_fail_a_gate(certify, close):
    Path("dead").write_text("4")
    Path("all").write_text("2-4")
    gate = certify("check", "c", "h.npz", *BF16, "--allow", "dead", "--json", code=1)["gate"]
    assert gate == {"passed": False, "within_rounding": [2, 3]}
    certify("check", "c", "h.npz", *BF16, "--allow", "all")
    assert "within rounding (2" in certify("check", "c", "h.npz", *BF16, "--require", "all", code=1)


def test_explain_report_and_diff_within_rounding(certify, close):
    entries = certify("explain", "c", "h.npz", "--refine", "--json")["classes"]
    assert [x["verdict"] for x in entries] == ["within_rounding"] * 2 + ["unargmaxable"]
    assert entries[0].keys() >= {"point", "rivals"}
    assert entries[0]["margin"]["lower"] < 2.0**-10 <= entries[0]["margin"]["upper"]
    certify("report", "c", "h.npz", "-o", "r.html", "--csv", "r.csv", "--weakest", 1)
    assert "rounding could tip 2 either way" in Path("r.html").read_text()
    assert "within_rounding" in Path("r.csv").read_text(encoding="utf-8-sig")
    np.savez("old.npz", W=CLOSE, b=CLOSE_BIAS + np.eye(7)[2])
    certify("prove", "old.npz", *BF16, "-o", "old")
    found = certify("diff", "old", "old.npz", "c", "h.npz", "--fail-on-died", "--json", code=1)
    assert (found["died"], found["endangered"], found["within_rounding"]) == ([], [2], [2, 3])
    assert certify("diff", "c", "h.npz", "old", "old.npz", "--json")["revived"] == [2]
    Path("scan").write_text("4")
    assert "without --precision" in certify("compare", "c", "h.npz", "scan", code=2)


@pytest.mark.parametrize(
    ("flags", "other", "words"),
    [
        ("--top-k 2", "--top-k 3", "among the 2 highest"),
        ("--min-probability 0.3", "--min-probability 0.3 --temperature 2", "probability above 0.3"),
        ("--precision fp16", "--precision bf16", "fp16: rounding"),
    ],
)
def test_each_is_part_of_the_statement(certify, here, flags, other, words):
    api.export(gaussian_head(12, 2), "h.npz")
    asked = ["--radius", 2, *flags.split()]
    dead = certify("prove", "h.npz", *asked, "-o", "c", "--json")["unargmaxable"]
    assert dead and words in certify("check", "c", "h.npz", *asked)
    for wrong in other.split(), ["--fail-on-unargmaxable"]:
        assert "another statement" in certify("check", "c", "h.npz", *asked[:2], *wrong, code=1)
    assert "FAILED" in certify("check", "c", "h.npz", *asked, "--fail-on-unargmaxable", code=1)
    verdict = "unargmaxable" if "precision" in flags else "unable to"
    assert f"Class {dead[0]} is {verdict}" in certify("explain", "c", "h.npz", "--refine")
    assert [x["class"] for x in certify("explain", "c", "h.npz", "--json")["classes"]] == dead
    certify("report", "c", "h.npz", "-o", "r.html", "--weakest", 1)
    assert words in Path("r.html").read_text()
    assert certify("diff", "c", "h.npz", "c", "h.npz", "--json")["still_unargmaxable"] == dead


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--top-k 0", "whole number from 1"),
        ("--top-k 2 --min-probability 0.5", "cannot be combined"),
        ("--top-k 2 --duplicates first", "cannot be combined"),
        ("--precision bf16 --duplicates first", "cannot be combined"),
        ("--min-probability 0.5 --margin 1", "cannot be combined"),
        ("--min-probability 1", "below 1"),
        ("--min-probability 0", "greater than 0"),
        ("--min-probability nan", "nan"),
        ("--min-probability 0.5 --temperature -1", "greater than 0"),
        ("--temperature 2", "needs --min-probability"),
        ("--temperature 2 --top-sets sets.txt", "--top-sets and --temperature cannot be"),
        ("--temperature 2 --rankings sets.txt", "--rankings and --temperature cannot be"),
        ("--temperature 2 --label-sets sets.txt", "--label-sets and --temperature cannot be"),
        ("--precision bf16", "unbounded"),
    ],
)
def test_bad_flags(certify, here, flags, cause):
    assert cause in certify("prove", "five.npz", *flags.split(), code=2)


def test_a_soft_cap_refuses_a_probability_even_in_a_certificate():
    head, capped = api.Head(CLOSE), api.Head(CLOSE, soft_cap=30)
    with pytest.raises(api.InputError, match="soft-caps"):
        api.prove(capped, min_probability=0.5)
    with pytest.raises(api.InputError, match="soft-caps"):
        api.check(api.prove(head, min_probability=0.5, classes=[0]), capped)


def test_saved_bounds_are_certificates(certify, here):
    api.export(api.Head([[0, 0], [3, 4]], [0, -30]), "h.npz")
    certify("prove", "h.npz", "--radius", 4, "-o", "c")
    [entry] = certify("explain", "c", "h.npz", "--save-bounds", "b", "--json")["classes"]
    assert len(list(Path("b").iterdir())) == 6
    for end in "lower", "upper":
        for name, key, flags in [
            ("margin", "margin", ["--radius", 4, "--margin"]),
            ("radius", "critical_radius", ["--radius"]),
            ("probability", "probability", ["--radius", 4, "--min-probability"]),
        ]:
            arguments = f"b/1-{name}-{end}.cert", "h.npz", *flags, entry[key][end], "--json"
            wins = (end == "lower") != (name == "radius")
            assert certify("check", *arguments)["unargmaxable"] == ([] if wins else [1])
    assert "cannot save bounds" in certify("explain", "c", "h.npz", "--save-bounds", "c", code=2)


@pytest.mark.parametrize(
    ("dtype", "classes", "notice"),
    [
        (np.float16, "2", "class 2 wins by less than the rounding of float16"),
        (ml_dtypes.bfloat16, "3-6", "class 3 loses by less than the rounding of bfloat16"),
        (ml_dtypes.bfloat16, "0,1,4-6", None),
        (np.float32, "0-6", None),
        (np.float64, "0-6", None),
    ],
)
def test_a_plain_run_notices_narrow_verdicts(certify, here, monkeypatch, dtype, classes, notice):
    monkeypatch.setattr("certify.audit.rounding_notice.LEAST_SECONDS", 60)
    arrays = {"W": CLOSE.astype(dtype), "b": CLOSE_BIAS.astype(dtype)}
    safetensors.numpy.save_file(arrays, "h.safetensors")
    text = certify("prove", "h.safetensors", *CUBE, "--classes", classes)
    lines = [line for line in text.splitlines() if "--precision" in line]
    assert len(lines) == bool(notice) and all(notice in line for line in lines)


def test_format_2_keeps_its_e_with_a_warning_and_its_work_is_resumed(certify, here):
    old, head = (FORMAT_2 / f"precision.{suffix}" for suffix in ("cert", "npz"))
    statement = read_certificate(old).statement
    flags = "--radius", statement.domain.radius, "--precision", "bf16"
    text = certify("check", old, head, *flags)
    assert "may round twice" in " ".join(text.split()) and "typical" not in text
    Path("c.work").mkdir()
    write_certificate(Certificate(statement, Evidence()), "c.work/statement.cert")
    shutil.copy(old, "c.work/block-0.cert")
    found = certify("prove", head, *flags, "-o", "c", "--json")
    assert found["decided_by"]["resumed"] == 6 and read_certificate("c").version == 3
    assert "round twice" not in certify("check", "c", head)
