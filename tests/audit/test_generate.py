from pathlib import Path

import pytest

from certify import load, prove
from certify.audit.generation import KINDS, generate


@pytest.mark.parametrize("difficulty", [1, 15, 30])
@pytest.mark.parametrize("features", [1, 2, 5, 40])
def test_the_planted_answers_are_the_proved_ones(features, difficulty):
    made = generate(60, features, difficulty=difficulty, kinds=list(KINDS), seed=features)
    result = prove(made.head)
    assert (result.unargmaxable, result.undecided) == (made.unargmaxable, ())
    assert set(KINDS) <= set(made.head.labels)


def test_the_depth_is_the_best_margin():
    made = generate(40, 3, difficulty=12, kinds=["outside"], seed=0)
    planted = tuple(k for k, kind in enumerate(made.head.labels) if kind == "outside")
    assert prove(made.head, margin=2.0**-12).unargmaxable == planted != ()
    assert prove(made.head, margin=0.999 * 2.0**-12).unargmaxable == ()


def test_the_command_is_seeded_and_its_answers_are_claims(certify, here):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        certify("generate", "-o", f"{name}.npz", "-n", 50, "-d", 3, "--seed", seed)
    assert load("a.npz").sha256 == load("b.npz").sha256 != load("c.npz").sha256
    certify("prove", "a.npz", "-o", "a.cert")
    assert certify("compare", "a.cert", "a.npz", "a.json", "--json")["recall"] == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-n 5", "at least 36 classes"),
        ("--kinds easy", "the kinds are"),
        ("--difficulty 50", "cannot hold"),
        ("--difficulty 0", "1 to 52"),
    ],
)
def test_bad_requests(certify, here, flags, cause):
    assert cause in certify("generate", "-o", "a.npz", *flags.split(), code=2)
    assert not Path("a.npz").exists()


def test_an_unrelated_file_is_not_overwritten(certify, here):
    Path("config.json").write_text("{}")
    assert "would overwrite" in certify("generate", "-o", "config.npz", code=2)
    assert Path("config.json").read_text() == "{}"
