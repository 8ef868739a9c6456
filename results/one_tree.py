"""Times one hard tree on one core, on two, and in runs that are killed. Writes one-tree.md.

usage: python results/one_tree.py
"""

import contextlib
import itertools
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import measuring
import psutil
import torch
from distributed import Client, LocalCluster

import certify

# By what is split: the network's widths, and how far class 0 is lowered so that it never wins.
CASES = {"Inputs": ((5, 80, 80, 80, 2), 2.5), "Units": ((40, 100, 2), 14.2)}
KILLED_AFTER, MOST_RUNS, REPEATS = 20, 5, 5
TWO_CORES = sorted(os.sched_getaffinity(0))[:2]
ONE_CORE = TWO_CORES[:1]
LOOPBACK = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
PAGE = """# One hard tree

Made by `python results/one_tree.py` on {hardware}.

Each seeded ReLU network has a class that never wins. Each time is that of a whole `prove`, with its
own check and the certificate. It is the median of {repeats} runs, on one core and on two in turn.
A Dask cluster is already running, with a worker for each core, and its scheduler shares the cores.
"Not shared" is what the machine allows: two separate runs at once, and the time for each proof.

{speeds}

On one core, with SIGKILL every {killed_after} s, the same command ran until it finished. Each try
followed an unbroken run. No file is trusted to say what has been checked, so the check of a whole
tree must fit in one run.

{kills}
"""


def network(widths: tuple[int, ...], handicap: float) -> torch.nn.Module:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    for layer in layers:
        torch.nn.init.kaiming_normal_(layer.weight)
    layers[-1].bias.data[0] -= handicap
    return torch.nn.Sequential(*[x for layer in layers for x in (layer, torch.nn.ReLU())][:-1])


def prove(model: Path, cores: list[int], *flags: object, patience: float = 600) -> float:
    """In seconds. After `patience` the run is killed, and this raises TimeoutExpired."""
    proof, allowed = proof_path(model, cores), ",".join(map(str, cores))
    asked = [model, "--input-lower", -1, "--input-upper", 1, "--classes", 0, "-o", proof, *flags]
    command = map(str, ["taskset", "-c", allowed, *measuring.CERTIFY, "prove", *asked, "--json"])
    started = time.perf_counter()
    ended = subprocess.run(list(command), capture_output=True, timeout=patience, check=True)
    seconds = time.perf_counter() - started
    if json.loads(ended.stdout)["unargmaxable"] != [0]:
        raise AssertionError(f"{proof} does not refute the class")
    # Otherwise the next run would resume from it.
    proof.unlink()
    return seconds


def proof_path(model: Path, cores: list[int]) -> Path:
    return model.with_suffix(f".{cores[0]}.cert")


def side_by_side(model: Path) -> float:
    """The seconds for each proof, if each core makes one of its own."""
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(prove, model, [core]) for core in TWO_CORES]
    return statistics.harmonic_mean([run.result() for run in runs]) / len(runs)


def on_dask(model: Path, cores: list[int]) -> float:
    here, everywhere = psutil.Process(), psutil.Process().cpu_affinity()
    # The scheduler's thread and the workers inherit this.
    here.cpu_affinity(cores)
    options = {"n_workers": len(cores), "threads_per_worker": 1, **LOOPBACK}
    # Dask sets its workers' variables in this process too, where they would slow later runs.
    with patch.dict(os.environ):
        cluster = LocalCluster(**options)
    here.cpu_affinity(everywhere)
    with cluster, Client(cluster) as client:
        client.wait_for_workers(len(cores))
        return prove(model, cores, "--scheduler", cluster.scheduler_address)


def with_kills(model: Path) -> tuple[str, str]:
    """How many runs it took, and their seconds in all."""
    for killed in range(MOST_RUNS):
        with contextlib.suppress(subprocess.TimeoutExpired):
            last = prove(model, ONE_CORE, patience=KILLED_AFTER)
            return str(killed + 1), f"{killed * KILLED_AFTER + last:.0f}"
    shutil.rmtree(f"{proof_path(model, ONE_CORE)}.work", ignore_errors=True)
    proof_path(model, ONE_CORE).unlink(missing_ok=True)
    return f"over {MOST_RUNS}", "unfinished"


def speed(ones: Sequence[float], twos: Sequence[float]) -> list[str]:
    one, two = statistics.median(ones), statistics.median(twos)
    ratios = sorted(first / second for first, second in zip(ones, twos, strict=True))
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    return [f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}", spread]


def measured(model: Path) -> tuple[list[list[str]], list[str]]:
    """Its rows in the table of speeds, and in that of kills."""
    tries = []
    for _ in range(REPEATS):
        here = side_by_side(model), prove(model, TWO_CORES), prove(model, ONE_CORE)
        killed, dask = with_kills(model), (on_dask(model, ONE_CORE), on_dask(model, TWO_CORES))
        tries.append((*here, *killed, *dask))
        print(model.stem, tries[-1], flush=True)
    apart, twos, ones, runs, totals, *on_workers = zip(*tries, strict=True)
    speeds = [
        ["Processes", *speed(ones, twos)],
        ["Dask workers", *speed(*on_workers)],
        ["Not shared", *speed(ones, apart)],
    ]
    return speeds, [", ".join(each) for each in ([f"{x:.0f}" for x in ones], runs, totals)]


def main() -> None:
    speed_rows, kill_rows = [], []
    for splits, (widths, handicap) in CASES.items():
        head = certify.load(network(widths, handicap).eval(), input_shape=widths[:1])
        with tempfile.TemporaryDirectory() as folder:
            certify.export(head, model := Path(folder, f"{splits}.npz"))
            speeds, kills = measured(model)
        speed_rows += [[splits, "-".join(map(str, widths)), *row] for row in speeds]
        kill_rows.append([splits, *kills])
    header = ["What is split", "Widths", "Shared among", "One core", "Two cores", "Times as fast"]
    header.append("In single pairs")
    page = PAGE.format(
        hardware=measuring.hardware(),
        repeats=REPEATS,
        killed_after=KILLED_AFTER,
        speeds=measuring.table(header, speed_rows),
        kills=measuring.table(["What is split", "Unbroken, s", "Runs", "In all, s"], kill_rows),
    )
    print(page)
    (measuring.RESULTS / "one-tree.md").write_text(page)


if __name__ == "__main__":
    main()
