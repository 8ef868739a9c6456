"""Faults of the process as a whole: each gets one line and the right exit code."""

import json
import subprocess
import sys

import numpy as np
import pytest

from certify import check
from certify.cli import summary
from tests.cases import FIVE

# Sends itself Ctrl-C as a module is imported, and loses any exception, as some imports do.
INTERRUPTED_IMPORT = """
import contextlib, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
module = sys.argv.pop(1)
def interrupt(event, details):
    if event == "import" and details[0] == module:
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
runpy.run_module("certify")
"""


@pytest.fixture
def shell(here):
    np.savez("four.npz", W=FIVE[:4])

    def run(line):
        command = ["sh", "-c", f'exec "$0" -m certify {line}', sys.executable]
        return subprocess.run(command, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prove four.npz -o c --json >/dev/full", "No space left"),
        ("prove four.npz -o c >&-", "it is closed"),
        ("--help >/dev/full", "No space left"),
    ],
)
def test_a_stdout_that_cannot_be_written(shell, line, cause):
    done = shell(line)
    [said] = done.stderr.splitlines()
    assert done.returncode == 2 and said.startswith(f"error: cannot write to stdout: {cause}")
    if "-o" in line:
        assert "the same command resumes" in said
        assert len(check("c", "four.npz").argmaxable) == 4


def test_an_error_that_cannot_be_printed_is_still_exit_2(shell):
    assert shell("prove missing.npz --json >/dev/full 2>/dev/full").returncode == 2


def test_a_closed_stderr_costs_nothing(shell):
    done = shell("prove four.npz --json 2>&-")
    assert (done.returncode, json.loads(done.stdout)["argmaxable"]) == (0, 4)


@pytest.mark.parametrize("module", ["typer", "certify.pipeline.campaign", "torch._C"])
def test_ctrl_c_during_start_up(here, module):
    arguments = ["prove", "five.npz", "-o", "c", "--json"]
    command = [sys.executable, "-c", INTERRUPTED_IMPORT, module, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    [said] = done.stderr.splitlines()
    assert done.returncode == 130 and "the same command resumes" in said
    assert json.loads(done.stdout)["kind"] == "interrupted"


@pytest.mark.parametrize(("repeats", "listed"), [(5, "01234"), (2, "01")])
def test_json_does_not_repeat_one_reason_without_end(certify, here, monkeypatch, repeats, listed):
    monkeypatch.setattr(summary, "MOST_REPEATS", repeats)
    found = certify("prove", "five.npz", "--time-limit", 1e-9, "--json", code=3)
    assert "".join(found["reasons"]) == listed and found["undecided"] == [0, 1, 2, 3, 4]
    reasons = {found["reasons"].get(str(k), found["other_reason"]) for k in found["undecided"]}
    assert reasons == {"the time limit was reached"}
    assert (found["other_reason"] is None) == (repeats == 5)
