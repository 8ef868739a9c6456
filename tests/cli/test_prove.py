import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from certify import Head, prove
from certify.pipeline.campaign import Campaign
from tests.cases import FIVE

PROBLEMS = Path(__file__).parents[2] / "problems"
HEAVY = {"torch", "cvxpy", "ecos", "clarabel", "scs", "highspy", "flint", "scipy", "distributed"}


def test_the_summary(certify, here):
    text = certify("prove", "five.npz", "--radius", 2, "-o", "five.cert")
    for part in (
        "five.npz",
        "5 classes by 2 features",
        "ball of radius 2",
        "4 argmaxable, 1 unargmaxable, 0 undecided",
        "4  never wins, may tie",
        "starts 4, screen 1",
        "five.cert",
    ):
        assert part in text
    assert sorted(path.name for path in here.iterdir()) == ["five.cert", "five.npz"]


def test_a_long_list_is_cut_and_labels_stay_text(certify, here):
    labels = ["\x1b[2J[red]x", " a\tb\n", "\u202eabc", " " * 30, *"abcdefghijklmnopqrstu"]
    np.savez("h.npz", W=np.zeros((25, 2)), labels=labels)
    text = certify("prove", "h.npz")
    for shown in (r'"\x1b[2J[red]x"', r'"␣a\tb\n"', r'"\u202eabc"', '"⟨30 spaces⟩"'):
        assert shown in text
    assert "15 more; --json lists them all" in text
    assert all(line.isprintable() for line in text.split("\n"))


@pytest.mark.parametrize(
    ("flags", "domain", "expected"),
    [
        ([], "unbounded", []),
        (["--radius", 1], "ball of radius 1", [1]),
        (["--radius", 1, "--norm", "inf"], "box from -1 to 1", []),
        (["--upper=0.5"], "box from -inf to 0.5", [1]),
        (["--lower", "ends.txt"], "box from (1, 2) to inf", [0]),
    ],
)
def test_domain_flags(certify, here, flags, domain, expected):
    np.savez("h.npz", W=[[0, 0], [1, 1]], b=[0, -1.5])
    Path("ends.txt").write_text("1\n2\n")
    found = certify("prove", "h.npz", *flags, "--json")
    assert (found["statement"]["domain"]["text"], found["unargmaxable"]) == (domain, expected)


def test_classes_margin_and_exclusions(certify, here):
    found = certify("prove", "five.npz", "--classes", "1-2,4", "--json")
    assert (found["argmaxable"], found["unargmaxable"]) == (2, [4])
    assert certify("prove", "five.npz", "--exclude", "0-1", "--json")["unargmaxable"] == []
    assert "cannot win by 9" in certify("prove", "five.npz", "--radius", 1, "--margin", 9)
    np.savez("h.npz", W=FIVE, suppressed=[0, 1], soft_cap=30.0)
    text = certify("prove", "h.npz", "--exclude", "suppressed", "--margin", 1)
    assert "2 rivals: 0-1" in text and "before the soft cap" in text
    assert "5 able to win by more than 1" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nan.npz", "class 1, feature 0 is nan"),
        ("inf.npz", "is inf"),
        ("bias.npz", "bias"),
        ("one.npz", "at least two classes"),
        ("missing.npz", "missing.npz"),
        ("cut.npz", "cut off"),
        ("five.npz --radius 0", "radius must be greater than 0"),
        ("five.npz --radius -1 --norm inf", "radius must be greater than 0"),
        ("five.npz --radius nan", "radius is nan"),
        ("five.npz --radius x", "--radius"),
        ("five.npz --norm inf", "--norm needs --radius"),
        ("five.npz --lower 2 --upper 1", "lower bound 2"),
        ("five.npz --lower nowhere", "neither a number nor a file"),
        ("five.npz --lower one.txt", "1 numbers for 2 features"),
        ("five.npz --radius 1 --unbounded", "different domains"),
        ("five.npz --own-range", "not known"),
        ("five.npz --classes 5", "class 5 is out of range"),
        ("five.npz --classes 0-99999999999", "out of range"),
        ("five.npz --classes=-1", "out of range"),
        ("five.npz --classes 3-1", "backwards"),
        ("five.npz --margin=-1 --duplicates first", "a negative margin counts them"),
        ("five.npz --exclude 0-4", "every rival"),
        ("five.npz --exclude suppressed", "no suppressed tokens"),
        ("five.npz --radius 1 --solver highs", "cannot pose"),
        ("five.npz --time-limit 0", "time limit"),
        ("five.npz --jobs 0", "jobs"),
        ("five.npz -o nowhere/c", "cannot write"),
        ("five.npz -o five.npz/c", "cannot write"),
        ("five.npz -o .", "cannot write"),
        ("five.npz -o five.npz", "also an input"),
        ("five.npz --require nothing.txt", "nothing.txt"),
    ],
)
def test_bad_input_is_one_line_before_any_work(certify, here, monkeypatch, arguments, cause):
    monkeypatch.setattr(Campaign, "judge", lambda *_: pytest.fail("work began"))
    np.savez("nan.npz", W=[[1], [np.nan]])
    np.savez("inf.npz", W=[[1], [2]], b=[0, np.inf])
    np.savez("bias.npz", W=FIVE, b=[1, 2, 3])
    np.savez("one.npz", W=[[1, 2]])
    Path("one.txt").write_text("1\n")
    Path("cut.npz").write_bytes(Path("five.npz").read_bytes()[:150])
    said = certify("prove", *arguments.split(), code=2)
    assert cause in said and said.count("\n") == 1


def test_an_error_is_one_json_document_too(certify, here):
    assert "radius" in certify("prove", "five.npz", "--radius", 0, "--json", code=2)["error"]


def test_a_crash_is_exit_2(certify, here, monkeypatch):
    monkeypatch.setattr(Campaign, "judge", lambda *_: 1 / 0)
    assert "bug in certify" in certify("prove", "five.npz", code=2)


@pytest.mark.parametrize("answers", sorted(PROBLEMS.rglob("*.json")), ids=lambda path: path.stem)
def test_bundled_problems_have_their_answers(certify, answers):
    expected = json.loads(answers.read_text())
    [head] = set(answers.parent.glob(f"{answers.stem}.*")) - {answers}
    found = certify("prove", head, *expected.get("flags", []), "--json")
    assert found["unargmaxable"] == expected["unargmaxable"]


@pytest.mark.parametrize(
    "arguments", ["--help", "check c five.npz", "check c five.safetensors", "prove four.npz"]
)
def test_neither_torch_nor_a_solver_is_imported(here, arguments):
    prove(Head(FIVE), output="c")
    np.savez("four.npz", W=FIVE[:4])
    safetensors.numpy.save_file({"W": FIVE}, "five.safetensors")
    command = [sys.executable, "-X", "importtime", "-m", "certify", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & HEAVY


def test_progress_goes_to_a_terminal_and_not_into_the_result(here):
    np.savez("four.npz", W=FIVE[:4])
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "certify", "prove", "four.npz", "--json"]
    environment = {**os.environ, "TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    os.close(terminal)
    assert b"starts" in os.read(screen, 2**16)
    os.close(screen)
    assert json.loads(done.stdout)["argmaxable"] == 4


def test_a_closed_pipe_is_not_mistaken_for_a_rejection(here):
    np.savez("four.npz", W=FIVE[:4])
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "certify", "prove", "four.npz"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (2, b"")
