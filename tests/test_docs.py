"""The examples in the docs run, and print what the docs say."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sources.hub import load_or_skip

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
EXAMPLES = (ROOT / "docs" / "examples.md").read_text()


@pytest.fixture
def shell(certify, here):
    for folder in ("docs", "problems", "results"):
        (here / folder).symlink_to(ROOT / folder)

    def run(line, code=0):
        program, *arguments = shlex.split(line)
        if program == "certify":
            return certify(*arguments, code=code)
        return subprocess.check_output([sys.executable, *arguments], text=True)

    return run


@pytest.mark.parametrize(
    ("section", "codes"),
    [
        ("Audit a classifier", [0, 1, 0]),
        ("Prove a whole network", [0, 0, 1, 0, 0]),
        ("Find the class that int8 lost", [0, 0, 0, 1, 0]),
        ("Grade a scanner", [0, 0, 1]),
        pytest.param("Diff a head", [0, 0, 0], marks=pytest.mark.models),
    ],
)
def test_worked_example(shell, section, codes):
    session = re.search(rf"(?s)## {section}.*?```console\n(.*?)```", EXAMPLES)[1]
    if "pythia" in session:
        load_or_skip("EleutherAI/pythia-14m")
    replay(shell, session, codes)


def replay(shell, session, codes):
    for step, code in zip(re.split(r"(?m)^\$ ", session)[1:], codes, strict=True):
        command, *expected = step.splitlines()
        assert set(expected) <= set(shell(command, code).splitlines())


def test_the_readmes_sign_off_and_its_gate(shell, here):
    pattern = r"(?s)## Sign off.*?```console\n(.*?)```.*?```sh\n(.*?)```"
    session, gate = re.search(pattern, README).groups()
    replay(shell, session, [0, 0, 1, 0, 0])
    setting, *commands = gate.splitlines()
    for command in commands:
        shell(command.replace("$statement", setting.split('"')[1]))
    assert "versicolor" in (here / "model-card.md").read_text()


@pytest.mark.models
def test_the_gate_on_added_tokens(shell, here):
    load_or_skip("EleutherAI/pythia-14m")
    page = (ROOT / "docs" / "language-models.md").read_text()
    session, short = (re.search(r"(?s)```console\n(.*?)```", x)[1] for x in (page, README))
    replay(shell, session, [0, 0, 1, 0, 0, 0])
    assert "won 32 of 32" in (here / "report.html").read_text()
    # The script has just run.
    replay(shell, short.partition("\n")[2], [1, 0])


def test_the_readmes_rules(capsys):
    exec(re.search(r"(?s)## State what.*?```python\n(.*?)```", README)[1], {})
    assert "'mean radius': 15." in capsys.readouterr().out


def test_the_rules_page(shell, here):
    page = (ROOT / "docs" / "rules.md").read_text()
    rules, session = re.search(r"(?s)```toml\n(.*?)```.*?```console\n(.*?)```", page).groups()
    (here / "safety.toml").write_text(rules)
    replay(shell, re.sub(r".*….*\n", "", session), [0, 1, 1, 0])
    assert "breaks 2 of the 3 rules" in (here / "rules.html").read_text()


def test_the_bundle_page(shell):
    page = (ROOT / "docs" / "bundle.md").read_text()
    replay(shell, re.search(r"(?s)```console\n(.*?)```", page)[1], [0, 0, 0, 0])


def test_the_readmes_scanner(shell):
    replay(shell, re.search(r"(?s)## Grade a.*?```console\n(.*?)```", README)[1], [0, 0, 0, 1])


@pytest.mark.parametrize("row", re.findall(r"(?m)^\| difficulty_.*", EXAMPLES))
def test_the_scanners_grades(shell, row):
    name, *alarms = row.replace("|", " ").split()
    head = f"problems/graded/{name}.npz"
    shell(f"certify prove {head} -o c")
    for iterations, expected in zip((10, 100, 1000, 10000), alarms, strict=True):
        shell(f"python docs/examples/plain_frank_wolfe.py {head} {iterations} claims.json")
        found = shell(f"certify compare c {head} claims.json --json", 1)
        assert len(found["false_alarms"]) == int(expected)
        assert not found["misses"] and not found["invalid_witnesses"]


def test_the_label_sets_example(shell):
    page = (ROOT / "docs" / "questions.md").read_text()
    command, *expected = re.search(r"(?s)```console\n\$ (.*?)```", page)[1].splitlines()
    assert set(expected) <= set(shell(command).splitlines())


def test_the_vnnlib_examples(shell, here):
    page = (ROOT / "docs" / "vnnlib.md").read_text()
    query = (ROOT / "docs" / "examples" / "bump.vnnlib").read_text()
    assert query in page
    replay(shell, re.search(r"(?s)## Answer a VNN.*?```console\n(.*?)```", README)[1], [0, 0])
    replay(shell, re.search(r"(?s)```console\n(.*?)```", page)[1], [0, 0, 0])
    for command in re.search(r"(?s)```sh\n(.*?)```", page)[1].splitlines():
        shell(command)
    (here / "weak.vnnlib").write_text(query.replace("(> ", "(>= "))
    printed = shell("certify verify weak.vnnlib --network bump=bump.onnx").splitlines()
    assert printed[:4] == ["sat", "X real [1,2]", "0.1", "0.0"]


def test_the_python_page(here):
    page = (ROOT / "docs" / "python.md").read_text()
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", page)), {})
    assert (here / "five.cert").exists()
