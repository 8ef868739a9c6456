"""Times one hard tree on one core, on two, and in runs that are killed. Writes one-tree.md.

usage: python results/one_tree.py
"""

import itertools
import os
import tempfile
from pathlib import Path

import measuring
import torch

import certify

WIDTHS = 5, 72, 72, 72, 2
# Class 0 is lowered until it never wins, but only just.
HANDICAP = 2.1
KILLED_AFTER = 20
PAGE = """# One hard tree

Made by `python results/one_tree.py` on {hardware}.

A seeded network has 5 inputs, three ReLU layers of 72, and a class that only just never wins. Each
time is a single run of a whole `prove`, with its own check and the certificate.

{table}
"""


def network() -> torch.nn.Module:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*pair) for pair in itertools.pairwise(WIDTHS)]
    for layer in layers:
        torch.nn.init.kaiming_normal_(layer.weight)
    layers[-1].bias.data[0] -= HANDICAP
    return torch.nn.Sequential(*[x for layer in layers for x in (layer, torch.nn.ReLU())][:-1])


def prove(model: Path, proof: Path, cores: int, patience: float = 600) -> measuring.Process:
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    asked = [model, "--input-lower", -1, "--input-upper", 1, "--classes", 0, "-o", proof]
    return measuring.process(
        ["taskset", "-c", allowed, *measuring.CERTIFY, "prove", *asked], patience
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        certify.export(
            certify.load(network().eval(), input_shape=WIDTHS[:1]), model := folder / "net.npz"
        )
        one, two = (prove(model, folder / f"{cores}.cert", cores).seconds for cores in (1, 2))
        runs = [prove(model, folder / "killed.cert", 1, KILLED_AFTER)]
        while runs[-1].code and len(runs) < 10:
            runs.append(prove(model, folder / "killed.cert", 1, KILLED_AFTER))
        for proof in ("1.cert", "2.cert", "killed.cert"):
            if certify.check(folder / proof, model).unargmaxable != (0,):
                raise AssertionError(f"{proof} does not refute the class")
    in_parts = f"{len(runs)} runs, {sum(run.seconds for run in runs):.1f} s in all"
    rows = [
        ["On one core", f"{one:.1f} s"],
        ["On two cores", f"{two:.1f} s, which is {one / two:.2f} times as fast"],
        [f"On one core, with SIGKILL every {KILLED_AFTER} s", in_parts],
    ]
    page = PAGE.format(hardware=measuring.hardware(), table=measuring.table(["Run", "Time"], rows))
    print(page)
    (measuring.RESULTS / "one-tree.md").write_text(page)


if __name__ == "__main__":
    main()
