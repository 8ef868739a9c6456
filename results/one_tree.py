"""Times one hard tree on one core, on two, and in runs that are killed. Writes one-tree.md.

usage: python results/one_tree.py
"""

import itertools
import os
import statistics
import tempfile
from pathlib import Path
from unittest.mock import patch

import measuring
import psutil
import torch
from distributed import Client, LocalCluster

import certify

# By what is split: the network's widths, and how far class 0 is lowered so that it never wins.
CASES = {"Inputs": ((5, 72, 72, 72, 2), 2.1), "Units": ((40, 100, 2), 14.2)}
KILLED_AFTER, REPEATS, REPEATS_ON_DASK = 20, 5, 3
LOOPBACK = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
PAGE = """# One hard tree

Made by `python results/one_tree.py` on {hardware}.

Each seeded ReLU network has a class that never wins. Each time is that of a whole `prove`, with its
own check and the certificate. It is the median of {repeats} runs, or {on_dask} on Dask, on one core
and on two in turn. A Dask cluster is already running, with a worker for each core, and its
scheduler shares the cores.

{speeds}

These are single tries on one core, with SIGKILL every {killed_after} s. No file is trusted to say
what has been checked, so the check of a whole tree must fit in one run.

{kills}
"""


def network(widths: tuple[int, ...], handicap: float) -> torch.nn.Module:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    for layer in layers:
        torch.nn.init.kaiming_normal_(layer.weight)
    layers[-1].bias.data[0] -= handicap
    return torch.nn.Sequential(*[x for layer in layers for x in (layer, torch.nn.ReLU())][:-1])


def first_cores(count: int) -> list[int]:
    return sorted(os.sched_getaffinity(0))[:count]


def prove(model: Path, cores: int, *flags: object, patience: float = 600) -> measuring.Process:
    """The certificate of a run that ends is checked, and removed so that none resumes from it."""
    proof, allowed = model.with_suffix(".cert"), ",".join(map(str, first_cores(cores)))
    asked = [model, "--input-lower", -1, "--input-upper", 1, "--classes", 0, "-o", proof, *flags]
    ended = measuring.process(
        ["taskset", "-c", allowed, *measuring.CERTIFY, "prove", *asked], patience
    )
    if ended.code >= 0:
        if certify.check(proof, model).unargmaxable != (0,):
            raise AssertionError(f"{proof} does not refute the class")
        proof.unlink()
    return ended


def on_dask(model: Path, cores: int) -> measuring.Process:
    here, everywhere = psutil.Process(), psutil.Process().cpu_affinity()
    # The scheduler's thread and the workers inherit this.
    here.cpu_affinity(first_cores(cores))
    options = {"n_workers": cores, "threads_per_worker": 1, **LOOPBACK}
    # Dask sets its workers' variables in this process too, where they would slow later runs.
    with patch.dict(os.environ):
        cluster = LocalCluster(**options)
    here.cpu_affinity(everywhere)
    with cluster, Client(cluster) as client:
        client.wait_for_workers(cores)
        return prove(model, cores, "--scheduler", cluster.scheduler_address)


def speeds(model: Path) -> list[list[str]]:
    rows = []
    for name, run, repeats in (
        ("Processes", prove, REPEATS),
        ("Dask workers", on_dask, REPEATS_ON_DASK),
    ):
        pairs = [[run(model, cores).seconds for cores in (1, 2)] for _ in range(repeats)]
        one, two = map(statistics.median, zip(*pairs, strict=True))
        ratios = sorted(first / second for first, second in pairs)
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        rows.append([name, f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}", spread])
        print(model.stem, rows[-1], flush=True)
    return rows


def kills(model: Path) -> list[str]:
    runs = [prove(model, 1, patience=KILLED_AFTER)]
    while runs[-1].code:
        if len(runs) == 10:
            raise AssertionError(f"{model} does not get finished")
        runs.append(prove(model, 1, patience=KILLED_AFTER))
    return [str(len(runs)), f"{sum(run.seconds for run in runs):.1f} s"]


def main() -> None:
    speed_rows, kill_rows = [], []
    for splits, (widths, handicap) in CASES.items():
        head = certify.load(network(widths, handicap).eval(), input_shape=widths[:1])
        with tempfile.TemporaryDirectory() as folder:
            certify.export(head, model := Path(folder, f"{splits}.npz"))
            speed_rows += [[splits, "-".join(map(str, widths)), *row] for row in speeds(model)]
            kill_rows.append([splits, *kills(model)])
    header = ["What is split", "Widths", "Shared among", "One core", "Two cores", "Times as fast"]
    header.append("In single pairs")
    page = PAGE.format(
        hardware=measuring.hardware(),
        repeats=REPEATS,
        on_dask=REPEATS_ON_DASK,
        killed_after=KILLED_AFTER,
        speeds=measuring.table(header, speed_rows),
        kills=measuring.table(["What is split", "Runs", "Time in all"], kill_rows),
    )
    print(page)
    (measuring.RESULTS / "one-tree.md").write_text(page)


if __name__ == "__main__":
    main()
