"""The examples in the docs run, and print what the docs say."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sources.hub import load_or_skip

ROOT = Path(__file__).parents[1]
PYTHIA = "EleutherAI/pythia-14m"


def blocks(page, language, heading=""):
    """The page's blocks of code in this language, from the heading on."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"(?s)```{language}\n(.*?)```", text[text.index(f"# {heading}") :])


@pytest.fixture
def shell(certify, here):
    for folder in ("docs", "problems"):
        (here / folder).symlink_to(ROOT / folder)

    def run(line, code=0):
        program, *arguments = shlex.split(line)
        if program == "certify":
            return certify(*arguments, code=code)
        return subprocess.check_output([sys.executable, *arguments], text=True)

    return run


def replay(shell, session, codes):
    for step, code in zip(re.split(r"(?m)^\$ ", session)[1:], codes, strict=True):
        command, *expected = step.splitlines()
        assert set(expected) <= set(shell(command, code).splitlines())


def test_the_readmes_demo(shell):
    command = blocks("README.md", "sh")[0].partition(".venv/bin/certify")[2]
    assert "4 argmaxable, 1 unargmaxable" in shell(f"certify {command}")


def test_the_readmes_rules(capsys):
    exec(blocks("README.md", "python")[0], {})
    assert "'mean radius': 15." in capsys.readouterr().out


@pytest.mark.models
def test_the_gate_on_added_tokens(shell, here):
    load_or_skip(PYTHIA)
    replay(shell, blocks("docs/language-models.md", "console")[0], [0, 0, 1, 0, 0, 0])
    assert "won 32 of 32" in (here / "report.html").read_text()
    # The script has just run.
    replay(shell, blocks("README.md", "console")[0].partition("\n")[2], [1, 0])


@pytest.mark.models
def test_the_audit_of_a_vocabulary(shell):
    load_or_skip(PYTHIA)
    for session in blocks("docs/language-models.md", "console", "Audit a whole vocabulary"):
        replay(shell, session, [0, 0, 0])


def test_the_sign_off(shell, here):
    page = "docs/classifiers.md"
    replay(shell, blocks(page, "console")[0], [0, 0, 1, 0, 0])
    # The script has just run.
    replay(shell, blocks(page, "console", "Gate the build")[0].partition("\n")[2], [0, 0, 0, 0])
    assert "versicolor" in (here / "report.html").read_text()


def test_the_linear_classifier(shell):
    replay(shell, blocks("docs/classifiers.md", "console")[1], [0, 0, 0])


def test_the_class_that_int8_lost(shell):
    replay(shell, blocks("docs/classifiers.md", "console", "Find the class")[0], [0, 0, 0, 1, 0])


def test_the_rules_page(shell, here):
    (here / "safety.toml").write_text(blocks("docs/rules.md", "toml")[0])
    session = blocks("docs/rules.md", "console")[0]
    # Which counterexample is found may differ between machines.
    replay(shell, re.sub(r".*….*\n", "", session), [0, 1, 1, 0])
    assert "breaks 2 of the 3 rules" in (here / "rules.html").read_text()


def test_the_vnnlib_examples(shell, here):
    page, query = "docs/vnnlib.md", (ROOT / "docs" / "examples" / "bump.vnnlib").read_text()
    assert blocks(page, "lisp") == [query]
    replay(shell, blocks("README.md", "console", "Answer a VNN-LIB")[0], [0, 0])
    replay(shell, blocks(page, "console")[0], [0, 0, 0])
    for command in blocks(page, "sh")[0].splitlines():
        shell(command)
    (here / "weak.vnnlib").write_text(query.replace("(> ", "(>= "))
    printed = shell("certify verify weak.vnnlib --network bump=bump.onnx").splitlines()
    assert printed[:4] == ["sat", "X real [1,2]", "0.1", "0.0"]


def test_the_scanners_page(shell):
    replay(shell, blocks("docs/scanners.md", "console")[0], [0, 0, 0, 1])
    exec(blocks("docs/scanners.md", "python")[0], {})


@pytest.mark.parametrize("difficulty", ["01", "10", "20", "30"])
def test_the_scanners_grades(shell, difficulty):
    row = re.search(rf"\| difficulty_{difficulty} (.*)", (ROOT / "docs/scanners.md").read_text())
    alarms, head = row[1].replace("|", " ").split(), f"problems/graded/difficulty_{difficulty}.npz"
    shell(f"certify prove {head} -o c")
    for iterations, expected in zip((10, 100, 1000, 10000), alarms, strict=True):
        shell(f"python docs/examples/plain_frank_wolfe.py {head} {iterations} claims.json")
        found = shell(f"certify compare c {head} claims.json --json", 1)
        assert len(found["false_alarms"]) == int(expected)
        assert not found["misses"] and not found["invalid_witnesses"]


def test_the_label_sets_example(shell):
    replay(shell, blocks("docs/reference/questions.md", "console")[0], [0])


def test_the_python_page(here):
    exec("".join(blocks("docs/reference/python.md", "python")), {})
    assert (here / "five.cert").exists()
