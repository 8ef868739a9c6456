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

# By what is split: the network's widths, and how far class 0 is lowered so that it never wins.
CASES = {"Inputs": ((5, 72, 72, 72, 2), 2.1), "Units": ((40, 100, 2), 14.2)}
KILLED_AFTER = 20
PAGE = """# One hard tree

Made by `python results/one_tree.py` on {hardware}.

Each seeded ReLU network has a class that never wins. Each time is a single run of a whole `prove`,
with its own check and the certificate. A tree that splits inputs stores many more bounds, and one
core puts those together and saves them.

{table}
"""


def network(widths: tuple[int, ...], handicap: float) -> torch.nn.Module:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    for layer in layers:
        torch.nn.init.kaiming_normal_(layer.weight)
    layers[-1].bias.data[0] -= handicap
    return torch.nn.Sequential(*[x for layer in layers for x in (layer, torch.nn.ReLU())][:-1])


def prove(model: Path, proof: Path, cores: int, patience: float = 600) -> measuring.Process:
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    asked = [model, "--input-lower", -1, "--input-upper", 1, "--classes", 0, "-o", proof]
    return measuring.process(
        ["taskset", "-c", allowed, *measuring.CERTIFY, "prove", *asked], patience
    )


def row(splits: str) -> list[str]:
    widths, handicap = CASES[splits]
    head = certify.load(network(widths, handicap).eval(), input_shape=widths[:1])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        certify.export(head, model := folder / "net.npz")
        one, two = (prove(model, folder / f"{cores}.cert", cores).seconds for cores in (1, 2))
        runs = [prove(model, folder / "killed.cert", 1, KILLED_AFTER)]
        while runs[-1].code and len(runs) < 10:
            runs.append(prove(model, folder / "killed.cert", 1, KILLED_AFTER))
        for proof in ("1.cert", "2.cert", "killed.cert"):
            if certify.check(folder / proof, model).unargmaxable != (0,):
                raise AssertionError(f"{proof} does not refute the class")
    in_parts = f"{len(runs)} runs, {sum(run.seconds for run in runs):.1f} s in all"
    times = f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}", in_parts
    return [splits, "-".join(map(str, widths)), *times]


def main() -> None:
    header = ["What is split", "Widths", "One core", "Two cores", "Times as fast"]
    header.append(f"One core, with SIGKILL every {KILLED_AFTER} s")
    table = measuring.table(header, list(map(row, CASES)))
    page = PAGE.format(hardware=measuring.hardware(), table=table)
    print(page)
    (measuring.RESULTS / "one-tree.md").write_text(page)


if __name__ == "__main__":
    main()
