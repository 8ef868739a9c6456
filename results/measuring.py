"""Runs `certify` as a whole process and measures it. Linux only, for the memory figure."""

import contextlib
import itertools
import json
import math
import os
import platform
import re
import select
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

# What is measured, the figure, the target, and whether it is met.
Row = tuple[str, str, str, bool]
RESULTS = Path(__file__).parent
DEPLOYMENTS = ("--precision bf16", "--min-probability 0.5", "--top-k 50")
CERTIFY = [sys.executable, "-m", "certify"]
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Process:
    seconds: float
    # The peak resident memory of the process plus that of its children.
    gigabytes: float
    output: str
    code: int


@dataclass(frozen=True)
class Run:
    seconds: float
    gigabytes: float
    output: dict[str, Any]


@dataclass(frozen=True)
class Proof:
    prove: Run
    check: Run
    certificate: Path


def process(command: list[object], patience: float = math.inf, cwd: Path | None = None) -> Process:
    """It is killed after `patience` seconds."""
    peak, started = 0, time.perf_counter()
    with (
        tempfile.TemporaryFile("w+") as output,
        psutil.Popen(list(map(str, command)), stdout=output, cwd=cwd) as running,
    ):
        polls, children, ending = itertools.count(), [], os.pidfd_open(running.pid)
        while running.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                # Finding the children reads every process, which would take time from the run.
                children = children if next(polls) % 10 else running.children()
                alive = [running, *filter(psutil.Process.is_running, children)]
                peak = max(peak, sum(map(_high_water, alive)))
            if time.perf_counter() - started > patience:
                running.kill()
            select.select([ending], [], [], 0.05)
        seconds = time.perf_counter() - started
        os.close(ending)
        output.seek(0)
        return Process(seconds, peak / 1e9, output.read(), running.returncode)


def certify(*arguments: object, checkout: Path | None = None) -> Run:
    """With `checkout`, the package in that folder runs."""
    ended = process(command := [*CERTIFY, *arguments, "--json"], cwd=checkout)
    if ended.code:
        raise subprocess.CalledProcessError(ended.code, command)
    return Run(ended.seconds, ended.gigabytes, json.loads(ended.output))


def _high_water(process: psutil.Process) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def prove_and_check(
    source: object, certificate: Path, *flags: object, checkout: Path | None = None
) -> Proof:
    """Raises unless every class is decided and `check` agrees."""
    # prove would reuse it.
    certificate.unlink(missing_ok=True)
    proved = certify("prove", source, *flags, "-o", certificate, checkout=checkout)
    checked = certify("check", certificate, source, *flags, "--all-classes", checkout=checkout)
    if checked.output["unargmaxable"] != proved.output["unargmaxable"]:
        raise AssertionError(f"check disagrees with prove on {source}")
    if proved.output["decided_by"]["resumed"]:
        raise AssertionError(f"{source} was resumed, so its time means nothing")
    return Proof(proved, checked, certificate)


def memory(name: str, proof: Proof, limit: float) -> Row:
    peak = max(proof.prove.gigabytes, proof.check.gigabytes)
    return f"{name}: peak memory", f"{peak:.2f} GB", f"≤ {limit:.1f} GB", peak <= limit


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("numpy", "torch", "highspy", "ecos")
    )
    return (
        f"{CORES} cores of {model[1] if model else platform.machine()}, no GPU, "
        f"Python {platform.python_version()}, {packages}"
    )


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
