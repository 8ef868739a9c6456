"""Times whole-network proofs on ACAS Xu against Marabou, and writes networks.md.

usage: python results/networks.py FOLDER [--skip marabou] [--skip property-2] [--every N]

FOLDER holds the 45 ONNX files, and a samples.json that lists each instance's `group` (such as
property-3), its `args` for `certify prove` and the published `unargmaxable`. Needs the packages
maraboupy and psutil. A partial run prints its table and writes nothing.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import measuring
import numpy as np

import certify

MARABOU_CAP, PROPERTY_2_CAP = 20, 120
METHOD = """# Whole networks: ACAS Xu

Made by `python results/networks.py FOLDER` on {hardware}. Both tools were held to one core.

The 45 collision-avoidance networks of Katz, Barrett, Dill, Julian and Kochenderfer (CAV 2017) have
5 inputs and six ReLU layers of 50. Properties 3 and 4 say that class 0 is never the lowest in a box
of inputs, and property 2 that it is never the highest. The published answers are those on which
nnenum and α,β-CROWN agreed in VNN-COMP 2023.

Times are single runs, from reading the ONNX file to the answer, and leave out each tool's start-up.
Ours is `prove`, which checks its own evidence and writes the certificate, and then `check` of that
file. Marabou runs with its default options and writes no proof. An instance that it leaves open
counts as its cap of {cap} s. Start-up is the time of a whole process on the easiest instance, less
that instance's own time: the median of three.

{table}
"""


@dataclass(frozen=True)
class Instance:
    group: str
    model: Path
    lower: np.ndarray
    upper: np.ndarray
    argmin: bool
    refuted: bool
    arguments: list[str]


@dataclass(frozen=True)
class Timing:
    prove: float
    check: float
    megabytes: float
    decided: bool


def instances(folder: Path) -> list[Instance]:
    found = []
    for sample in json.loads((folder / "samples.json").read_text()):
        args = [str(folder / x) if (folder / x).is_file() else x for x in sample["args"]]
        ends = (np.loadtxt(args[args.index(f"--input-{end}") + 1]) for end in ("lower", "upper"))
        refuted = sample["unargmaxable"] == [0]
        found.append(
            Instance(sample["group"], Path(args[0]), *ends, "--argmin" in args, refuted, args)
        )
    return found


def ours(instance: Instance) -> Timing:
    """Raises if a verdict is not the published one."""
    box = certify.InputBox(instance.lower, instance.upper)
    asked = {"classes": [0], "argmin": instance.argmin, "jobs": 1}
    with tempfile.TemporaryDirectory() as folder:
        path, started = Path(folder, "proof.cert"), time.perf_counter()
        proved = certify.prove(instance.model, box, output=path, time_limit=PROPERTY_2_CAP, **asked)
        between = time.perf_counter()
        checked = certify.check(path, instance.model, domain=box, **asked)
        ended, size = time.perf_counter(), path.stat().st_size
    for result in () if proved.undecided else (proved, checked):
        if result.undecided or bool(result.unargmaxable) != instance.refuted:
            raise AssertionError(f"{instance.group} of {instance.model.name}: {result}")
    return Timing(between - started, ended - between, size / 1e6, not proved.undecided)


def start_up(instance: Instance, own: Timing) -> tuple[float, float]:
    """Of `prove` and of `check`."""
    with tempfile.TemporaryDirectory() as folder:
        runs = []
        # An output that exists would be resumed.
        for path in (Path(folder, f"{run}.cert") for run in range(3)):
            proved = measuring.certify("prove", *instance.arguments, "-o", path)
            checked = measuring.certify("check", path, *instance.arguments)
            runs.append((proved.seconds - own.prove, checked.seconds - own.check))
    return tuple(map(statistics.median, zip(*runs, strict=True)))


def _marabou(instance: Instance) -> tuple[str, float]:
    # It warns that TensorFlow is missing.
    with warnings.catch_warnings(action="ignore"):
        from maraboupy import Marabou

    started = time.perf_counter()
    network = Marabou.read_onnx(str(instance.model))
    inputs, (own, *rivals) = network.inputVars[0].ravel(), network.outputVars[0].ravel()
    for x, low, high in zip(inputs, instance.lower, instance.upper, strict=True):
        network.setLowerBound(x, low)
        network.setUpperBound(x, high)
    for rival in rivals:
        network.addInequality([own, rival], [1, -1] if instance.argmin else [-1, 1], 0)
    options = Marabou.createOptions(timeoutInSeconds=MARABOU_CAP, verbosity=0)
    return network.solve(verbose=False, options=options)[0], time.perf_counter() - started


def marabou(instance: Instance) -> tuple[str, float]:
    """Right, wrong or open, and the seconds. It runs in a child, since it may overrun its cap."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sender.send(_marabou(instance))
    )
    child.start()
    sender.close()
    try:
        answer, seconds = receiver.recv() if receiver.poll(MARABOU_CAP + 3) else ("open", 0)
    finally:
        # Marabou catches SIGTERM.
        child.kill()
        child.join()
    if answer not in ("sat", "unsat") or seconds > MARABOU_CAP:
        return "open", MARABOU_CAP
    return "right" if (answer == "unsat") == instance.refuted else "wrong", seconds


def our_rows(name: str, timings: list[Timing]) -> list[list[str]]:
    prove, check = sum(x.prove for x in timings), sum(x.check for x in timings)
    slowest = max(x.prove + x.check for x in timings)
    return [
        [f"{name}: published answers", f"{sum(x.decided for x in timings)} of {len(timings)}"],
        [f"{name}: `prove` + `check`", f"{prove:.1f} s + {check:.1f} s = {prove + check:.1f} s"],
        [f"{name}: the slowest instance", f"{slowest:.1f} s"],
        [f"{name}: the largest certificate", f"{max(x.megabytes for x in timings):.2f} MB"],
    ]


def marabou_rows(chosen: list[Instance], our_seconds: float) -> list[list[str]]:
    answers, times = zip(*map(marabou, chosen), strict=True)
    counts = ", ".join(f"{answers.count(kind)} {kind}" for kind in ("right", "wrong", "open"))
    return [
        [f"Marabou {version('maraboupy')} on the same", f"{sum(times):.1f} s; {counts}"],
        ["Our time as a share of Marabou's (target: under 1/3)", f"{our_seconds / sum(times):.3f}"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--skip", action="append", default=[], choices=["marabou", "property-2"])
    parser.add_argument("--every", type=int, default=1, help="take every N-th instance only")
    options = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    chosen = instances(options.folder.resolve())[:: options.every]
    compared = [x for x in chosen if x.group != "property-2"]
    ours(next(x for x in compared if x.refuted))  # Imports all that is needed.
    timings = [ours(x) for x in compared]
    rows = our_rows("Properties 3 and 4", timings)
    if "marabou" not in options.skip:
        rows += marabou_rows(compared, sum(x.prove + x.check for x in timings))
    easiest = min(zip(compared, timings, strict=True), key=lambda pair: pair[1].prove)
    figure = "{:.1f} s for `prove`, {:.1f} s for `check`".format(*start_up(*easiest))
    rows.append(["Our start-up, once a process", figure])
    if "property-2" not in options.skip:
        rows += our_rows("Property 2", [ours(x) for x in chosen if x.group == "property-2"])
    table = measuring.table(["Work", "Measured"], rows)
    print(table)
    if not options.skip and options.every == 1:
        page = METHOD.format(hardware=measuring.hardware(), cap=MARABOU_CAP, table=table)
        (measuring.RESULTS / "networks.md").write_text(page)


if __name__ == "__main__":
    main()
