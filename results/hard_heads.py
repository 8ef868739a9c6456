"""The rows of benchmark.py on heads that have dead classes, some against a checkout of 4e0f7b5."""

from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
from measuring import Proof, Row, Run, certify, memory, prove_and_check

PYTHIA = "EleutherAI/pythia-14m"
ADDED = 64


def gaussian(n: int, d: int) -> tuple[np.ndarray, np.random.Generator]:
    random = np.random.default_rng(0)
    return random.standard_normal((n, d), np.float32) * np.float32(0.05), random


def small_bias(n: int, random: np.random.Generator) -> np.ndarray:
    return random.standard_normal(n).astype(np.float32) * 0.1


def proved(folder: Path, weights: np.ndarray, bias: np.ndarray | None, flag: str) -> Proof:
    np.savez(folder / "h.npz", W=weights, b=np.zeros(len(weights)) if bias is None else bias)
    return prove_and_check(folder / "h.npz", folder / "c", flag)


def sooner(name: str, now: Run, before: Run, times: float) -> Row:
    ratio = before.seconds / now.seconds
    figure = f"{now.seconds:.1f} s against {before.seconds:.1f} s = {ratio:.1f} ×"
    return name, figure, f"≥ {times:g} × faster than 4e0f7b5", ratio >= times


def no_longer(name: str, run: Run, other: Run, times: float, than: str) -> Row:
    ratio = run.seconds / other.seconds
    figure = f"{run.seconds:.1f} s against {other.seconds:.1f} s = {ratio:.2f} ×"
    return name, figure, f"≤ {times:g} × {than}", ratio <= times


def earlier(checkout: Path, now: Proof, source: object, *flags: str) -> Proof:
    """The same run at the earlier commit, which must give the same verdicts."""
    before = prove_and_check(source, now.certificate.with_name("old"), *flags, checkout=checkout)
    if before.check.output["unargmaxable"] != now.check.output["unargmaxable"]:
        raise AssertionError(f"the verdicts on {source} have changed")
    return before


def added_tokens(folder: Path, checkout: Path) -> Iterator[Row]:
    name, (weights, random) = f"32,768 by 4,096, {ADDED} rows near the mean", gaussian(32_768, 4096)
    plain = proved(folder, weights, None, "--radius=64")
    plain_bytes = plain.certificate.stat().st_size
    weights[-ADDED:] = weights[:-ADDED].mean(axis=0) + 1e-6 * random.standard_normal((ADDED, 4096))
    added = proved(folder, weights, None, "--radius=64")
    yield no_longer(f"{name}: `prove`", added.prove, plain.prove, 4, "the head without them")
    refuted = added.check.output["unargmaxable"]
    each = (added.certificate.stat().st_size - plain_bytes) / ADDED / 1e3
    all_refuted = refuted == list(range(len(weights) - ADDED, len(weights)))
    figure = f"{len(refuted)} refuted, in {each:.0f} kB each"
    yield "Those rows", figure, "all, ≤ 150 kB each", all_refuted and each <= 150
    yield memory(name, added, 4.2)

    weights = gaussian(8000, 2048)[0]
    weights[-1] = 0
    zero = proved(folder, weights, None, "--radius=45")
    if zero.check.output["unargmaxable"] != [7999]:
        raise AssertionError("the zero row is not the one finding")
    yield no_longer("8,000 by 2,048, a zero row refuted", zero.prove, added.prove, 1, "those rows")


def low_rank(folder: Path, checkout: Path) -> Iterator[Row]:
    random = gaussian(3000, 128)[1]
    weights = random.standard_normal((3000, 8)) @ random.standard_normal((8, 128)) / 57
    weights = weights.astype(np.float32)
    coarse = proved(folder, weights.astype(ml_dtypes.bfloat16).astype("f4"), None, "--unbounded")
    fine = proved(folder, weights, None, "--unbounded")
    name = "3,000 by 128 of rank 8 in float32, all decided"
    yield no_longer(name, fine.prove, coarse.prove, 5, "the same in bfloat16")


def heavy_tailed(folder: Path, checkout: Path) -> Iterator[Row]:
    name, (weights, random) = "3,000 by 64, lognormal rows, radius 8", gaussian(3000, 64)
    weights *= np.exp(random.standard_normal((3000, 1))).astype(np.float32)
    now = proved(folder, weights, small_bias(3000, random), "--radius=8")
    before = earlier(checkout, now, folder / "h.npz", "--radius=8")
    yield sooner(f"{name}: `prove`", now.prove, before.prove, 4)
    yield sooner(f"{name}: `check`", now.check, before.check, 2)


def many(folder: Path, checkout: Path) -> Iterator[Row]:
    name, (weights, random) = "100,000 by 16, radius 10", gaussian(100_000, 16)
    now = proved(folder, weights, small_bias(100_000, random), "--radius=10")
    before = earlier(checkout, now, folder / "h.npz", "--radius=10")
    yield sooner(f"{name}: `prove`", now.prove, before.prove, 3)
    yield sooner(f"{name}: `check`", now.check, before.check, 3)
    yield memory(name, now, 1.5)


def pythia_report(folder: Path, checkout: Path) -> Iterator[Row]:
    now = prove_and_check(PYTHIA, folder / "c")
    before = earlier(checkout, now, PYTHIA)
    yield sooner("pythia-14m, own range: `prove`", now.prove, before.prove, 2)
    report = certify("report", now.certificate, PYTHIA, "-o", folder / "new.html")
    old = certify(
        "report", before.certificate, PYTHIA, "-o", folder / "old.html", checkout=checkout
    )
    yield sooner("pythia-14m: `report`", report, old, 3)


def million(folder: Path, checkout: Path) -> Iterator[Row]:
    weights, random = gaussian(1_000_000, 16)
    proof = proved(folder, weights, small_bias(1_000_000, random), "--radius=10")
    figure = (
        f"`prove` {proof.prove.seconds:.0f} s and {proof.prove.gigabytes:.1f} GB, "
        f"`check` {proof.check.seconds:.0f} s and {proof.check.gigabytes:.1f} GB, "
        f"{proof.certificate.stat().st_size / 1e6:.0f} MB, "
        f"{len(proof.check.output['unargmaxable']):,} unargmaxable"
    )
    yield "1,000,000 by 16, radius 10", figure, "all decided", not proof.check.output["undecided"]


ROWS = (added_tokens, low_rank, heavy_tailed, many, pythia_report, million)
