"""Times `certify` against its baselines, and writes benchmarks.md and scaling.png.

usage: python results/benchmark.py [--against CHECKOUT] [NAME ...]

With names, it runs only those and replaces their rows in the page. The whole takes about half an
hour on two cores, of which `million` takes twelve minutes.
CHECKOUT is a folder with commit 4e0f7b5, for the rows of hard_heads.py.
Needs the `dev` extra and lrslib's `redund`.
"""

import argparse
import compileall
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import baselines
import hard_heads
import measuring
import ml_dtypes
import numpy as np
import safetensors.numpy
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from measuring import DEPLOYMENTS, RESULTS, Proof, Row, hardware, memory, prove_and_check, table

import certify
from certify.kernel.rules.combination import Refutation
from certify.pipeline.storing import read_certificate
from certify.sources import export

METHOD = """# Benchmarks

Made by `python results/benchmark.py --against CHECKOUT` on {hardware}.
CHECKOUT holds commit 4e0f7b5, which must give the same verdicts. A row and what it is compared
with are timed in the same run; naming a row in the command measures it again.

Times are single runs of the whole process with its files and bytecode on disk, and `check` agreed
with `prove` on every certificate. Memory is the peak resident size of the process and its children.
A *pass* is the float32 product of W with its transpose on the same cores: the fastest of five
blocks of 1,024 rows, scaled to all rows. The HiGHS baseline is one LP with all rivals for each
class (the largest margin over the cube ±1), timed on 40 classes (or 10 label sets) and divided by
the number of cores.
`redund` and Qhull use one core. The GPU path is untimed.

{table}

## Scaling

`prove` on heads drawn like the large one above, in a ball of radius √d.

![Time and memory as n and d grow tenfold](scaling.png)
"""


def passes(name: str, seconds: float, one_pass: float, limit: float) -> Row:
    figure = f"{seconds:.1f} s = {seconds / one_pass:.3g} pass of {one_pass:.0f} s"
    return name, figure, f"≤ {limit:g} pass", seconds <= limit * one_pass


def faster(name: str, proof: Proof, baseline: float, times: float) -> Row:
    seconds = proof.prove.seconds
    figure = f"{seconds:.1f} s against {baseline:,.1f} s = {baseline / seconds:.1f} ×"
    return name, figure, f"≥ {times:g} × faster", baseline >= times * seconds


def findings(name: str, proof: Proof, expected: int) -> Row:
    found = len(proof.check.output["unargmaxable"])
    return f"{name}: unargmaxable", f"{found:,}", f"{expected:,}", found == expected


def gpt2(folder: Path) -> Iterator[Row]:
    name = "openai-community/gpt2"
    one_pass = baselines.logit_pass(certify.load(name))
    proof = prove_and_check(name, folder / "c")
    yield passes("GPT-2, own range: `prove`", proof.prove.seconds, one_pass, 0.28)
    yield passes("GPT-2: `check`", proof.check.seconds, one_pass, 0.3)
    yield memory("GPT-2", proof, 1.5)


def pythia(folder: Path) -> Iterator[Row]:
    name = "EleutherAI/pythia-14m"
    baseline = baselines.one_ecos_class(certify.load(name), 9219)
    proof = prove_and_check(name, folder / "c")
    yield faster("pythia-14m, own range, against cvxpy + ECOS on class 9219", proof, baseline, 1)


def write_spectral_head(path: Path, n: int, d: int) -> None:
    """Gaussian with column j scaled by j^-0.25 and lognormal rows, rotated; 16 rows duplicated."""
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.standard_normal((d, d)))[0]
    mixing = (np.arange(1, d + 1)[:, None] ** -0.25 * rotation).astype(np.float32)
    weights = np.empty((n, d), ml_dtypes.bfloat16)
    for part in np.array_split(np.arange(n), 1 + n // 4096):
        rows = random.standard_normal((len(part), d), np.float32) @ mixing
        weights[part] = rows * random.lognormal(0, 0.2, (len(part), 1))
    chosen = random.choice(n, 32, replace=False)
    weights[chosen[:16]] = weights[chosen[16:]]
    safetensors.numpy.save_file({"W": weights}, path)


def large(folder: Path) -> Iterator[Row]:
    name, path = "128,256 by 4,096", folder / "large.safetensors"
    write_spectral_head(path, 128_256, 4096)
    one_pass = baselines.logit_pass(certify.load(path))
    proof = prove_and_check(path, folder / "c", "--radius", 64)
    yield passes(f"{name} in bfloat16, radius 64: `prove`", proof.prove.seconds, one_pass, 0.1)
    yield memory(name, proof, 2 * 4 * 128_256 * 4096 / 1e9)
    yield findings(name, proof, 32)


def crowded(folder: Path) -> Iterator[Row]:
    random = np.random.default_rng(7)
    weights = random.standard_normal((20_000, 16)).astype(np.float32)
    bias = random.standard_normal(20_000).astype(np.float32)
    for name, head, flag, expected in (
        ("20,000 by 16, radius 10", certify.Head(weights, bias), "--radius=10", 4541),
        ("20,000 by 16, no bias, unbounded", certify.Head(weights), "--unbounded", 4618),
    ):
        export(head, folder / "h.npz")
        proof = prove_and_check(folder / "h.npz", folder / "c", flag)
        yield faster(f"{name}, against HiGHS", proof, baselines.full_highs(head), 100)
        yield findings(name, proof, expected)
        solved = sum(
            proof.prove.output["decided_by"][s] for s in ("highs", "ecos", "scs", "rationals")
        )
        yield f"{name}: classes that reach a solver", str(solved), "≤ 2,000", solved <= 2000


def hull(folder: Path) -> Iterator[Row]:
    head = certify.Head(np.rint(4096 * np.random.default_rng(3).standard_normal((1000, 8))))
    export(head, folder / "h.npz")
    proof = prove_and_check(folder / "h.npz", folder / "c")
    yield findings("1,000 by 8, unbounded", proof, 502)
    for tool, solve, times in (("`redund`", baselines.redund, 15), ("Qhull", baselines.qhull, 1)):
        seconds, inside = solve(head)
        if inside != proof.check.output["unargmaxable"]:
            raise AssertionError(f"{tool} gives another answer")
        yield faster(f"1,000 by 8, against {tool} (same answer)", proof, seconds, times)


def mean_rows(folder: Path) -> Iterator[Row]:
    model = certify.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    weights, (n, d) = model.weights, model.shape
    noise = np.random.default_rng(0).standard_normal((8, d))
    added = weights.mean(axis=0, dtype=float) + 0.001 * weights.std(axis=0, dtype=float) * noise
    added = added.astype(ml_dtypes.bfloat16).astype(np.float32)
    if len(np.unique(added, axis=0)) < 8:
        raise AssertionError("the added rows are not distinct")
    head = certify.Head(np.vstack([weights, added]), own_range=model.own_range)
    export(head, folder / "h.npz")
    proof = prove_and_check(folder / "h.npz", folder / "c")
    name = "SmolLM2-135M-Instruct plus 8 rows near the mean"
    yield passes(f"{name}: `prove`", proof.prove.seconds, baselines.logit_pass(head), 3)
    sizes = [
        sum(17 + weight.bit_length() // 8 for weight in refutation.weights) / 1e6
        for refutation in read_certificate(proof.certificate).evidence.of_kind(Refutation)
        if refutation.claim >= n
    ]
    figure = f"{len(sizes)} refuted, none over {max(sizes):.2f} MB"
    yield "Those 8 rows", figure, "all, ≤ 1 MB each", len(sizes) == 8 and max(sizes) <= 1


def label_sets(folder: Path) -> Iterator[Row]:
    """The size of the medical coding task in Grivas, Vergari and Lopez (AAAI 2024)."""
    random, (n, d) = np.random.default_rng(0), (8921, 100)
    weights = random.standard_normal((n, d), np.float32) / 10
    head = certify.Head(weights, random.normal(-2, 0.1, n).astype(np.float32))
    sets = [random.choice(n, random.integers(1, 25), replace=False) for _ in range(3000)]
    export(head, folder / "h.npz")
    (folder / "sets.txt").write_text("\n".join(",".join(map(str, members)) for members in sets))
    flags = ["--lower=-1", "--upper=1", "--label-sets", folder / "sets.txt"]
    proof = prove_and_check(folder / "h.npz", folder / "c", *flags)
    name = "3,000 sets of 1 to 24 labels, 8,921 by 100, cube ±1"
    yield faster(f"{name}, against HiGHS", proof, baselines.full_highs_on_sets(head, sets), 20)
    counts = proof.check.output["argmaxable"], len(proof.check.output["unargmaxable"])
    figure = "{:,} and {:,}".format(*counts)
    yield "Those sets: argmaxable and not", figure, "≥ 300 each", min(counts) >= 300


def survey(folder: Path) -> Iterator[Row]:
    random = np.random.default_rng(14)
    weights, biases = random.standard_normal((500, 30, 3)), random.standard_normal((500, 30))
    np.savez(folder / "stack.npz", W=weights, b=biases)
    run = measuring.certify("survey", folder / "stack.npz", "--radius=3", "--csv", folder / "s.csv")
    heads = [certify.Head(*arrays) for arrays in zip(weights, biases, strict=True)]
    # The loop is timed once everything is imported, and the survey with its start-up.
    certify.prove(heads[0], certify.Ball(3))
    started = time.perf_counter()
    alone = [list(certify.prove(head, certify.Ball(3)).unargmaxable) for head in heads]
    loop = time.perf_counter() - started
    if [row["findings"] for row in run.output["rows"]] != alone:
        raise AssertionError("the survey gives another answer than the loop")
    figure = f"{run.seconds:.1f} s against {loop:.1f} s = {run.seconds / loop:.2f} ×"
    name = "`survey` of 500 heads of 30 by 3, against a Python loop over `prove`"
    yield name, figure, "≤ 2 × as long", run.seconds <= 2 * loop


def deployed(folder: Path) -> Iterator[Row]:
    """`prove_and_check` raises if a class is left undecided."""
    for name in ("EleutherAI/pythia-14m", "openai-community/gpt2"):
        plain = prove_and_check(name, folder / "c").prove.seconds
        for flags in DEPLOYMENTS:
            seconds = prove_and_check(name, folder / "c", *flags.split()).prove.seconds
            figure = f"{seconds:.1f} s = {seconds / plain:.1f} × {plain:.1f} s, none undecided"
            yield f"{name}, `{flags}`", figure, "≤ 5 × a plain `prove`", seconds <= 5 * plain


def plot_scaling(folder: Path) -> None:
    series = {
        "classes n (d = 256)": {n: (n, 256) for n in (10_000, 20_000, 50_000, 100_000)},
        "features d (n = 30,000)": {d: (30_000, d) for d in (200, 400, 1000, 2000)},
    }
    figure = Figure(figsize=(8, 5), layout="constrained")
    for column, (label, shapes) in zip(figure.subplots(2, 2).T, series.items(), strict=True):
        runs = []
        for n, d in shapes.values():
            write_spectral_head(folder / "h.safetensors", n, d)
            runs.append(prove_and_check(folder / "h.safetensors", folder / "c", "--radius", d**0.5))
        for axes, unit in zip(column, ("seconds", "gigabytes"), strict=True):
            axes.semilogx(list(shapes), [getattr(run.prove, unit) for run in runs], "o-")
            axes.set(xlabel=label, ylabel=unit, ylim=(0, 1.1 * axes.get_ylim()[1]))
            axes.set_xticks(list(shapes), [f"{size:,}" for size in shapes])
            axes.xaxis.set_minor_locator(NullLocator())
            axes.grid(alpha=0.3)
    figure.savefig(RESULTS / "scaling.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("names", nargs="*", metavar="NAME")
    options = parser.parse_args()
    names = options.names
    work = {
        f.__name__: f
        for f in (gpt2, pythia, large, crowded, hull, mean_rows, label_sets, survey, deployed)
    }
    if options.against:
        work |= {f.__name__: partial(f, checkout=options.against) for f in hard_heads.ROWS}
    if not set(names) <= set(work) or not (names or options.against):
        parser.error(f"give --against, or else names among {', '.join(work)}")
    # As pip does for an installed package.
    for checkout in filter(None, (RESULTS.parent, options.against)):
        compileall.compile_dir(checkout / "certify", quiet=1)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names or work:
            for *cells, met in work[name](Path(folder)):
                rows.append([*cells, "yes" if met else "**no**"])
                print(*rows[-1], sep=" | ", flush=True)
        if not names:
            plot_scaling(Path(folder))
    page = RESULTS / "benchmarks.md"
    if names:
        lines = [line for line in page.read_text().splitlines() if line.startswith("| ")]
        older = [line[2:-2].split(" | ") for line in lines[2:]]
        rows = list({row[0]: row for row in [*older, *rows]}.values())
    made = table(["Work", "Measured", "Target", "Met"], rows)
    page.write_text(METHOD.format(hardware=hardware(), table=made))


if __name__ == "__main__":
    main()
