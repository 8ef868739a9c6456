"""What `certify` is timed against. Only the solve is timed, never imports or set-up."""

import re
import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

import highspy
import numpy as np
from measuring import CORES
from scipy.spatial import ConvexHull

import certify

T = TypeVar("T")
SAMPLED_CLASSES, SAMPLED_SETS = 40, 10


def timed(work: Callable[[], T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def logit_pass(head: certify.Head) -> float:
    """W times its transpose in float32: the fastest of five blocks of 1,024 rows, scaled."""
    weights = head.weights.astype(np.float32, copy=False)
    block, out = weights[:1024], np.empty((1024, len(weights)), np.float32)
    best = min(timed(lambda: np.matmul(block, weights.T, out=out))[0] for _ in range(5))
    return best * len(weights) / 1024


def one_ecos_class(head: certify.Head, k: int) -> float:
    problem = certify.as_cvxpy(head, k)
    return timed(lambda: problem.solve(solver="ECOS"))[0]


def highs_lp(rows: np.ndarray, offsets: np.ndarray) -> float:
    """The time to find the largest margin of `rows @ z + offsets` over the cube ±1."""
    count, d = rows.shape
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 1)
    highs.addVars(d + 1, np.append(-np.ones(d), -np.inf), np.append(np.ones(d), np.inf))
    highs.changeColCost(d, -1)
    highs.addRows(
        count,
        -offsets,
        np.full(count, np.inf),
        count * (d + 1),
        np.arange(count, dtype=np.int32) * (d + 1),
        np.tile(np.arange(d + 1, dtype=np.int32), count),
        np.column_stack([rows, -np.ones(count)]).ravel(),
    )
    seconds = timed(highs.run)[0]
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise AssertionError("HiGHS did not solve an LP")
    return seconds


def full_highs(head: certify.Head) -> float:
    """One LP with all rivals for every class: sampled, and shared perfectly among the cores."""
    n, seconds = head.shape[0], 0.0
    for k in np.random.default_rng(0).choice(n, SAMPLED_CLASSES, replace=False):
        rows = np.delete(head.weights[k].astype(float) - head.weights, k, axis=0)
        seconds += highs_lp(rows, np.delete(head.bias[k] - head.bias, k))
    return seconds / SAMPLED_CLASSES * n / CORES


def full_highs_on_sets(head: certify.Head, sets: list[np.ndarray]) -> float:
    """Likewise, one LP with all labels for every set."""
    seconds = 0.0
    for members in sets[:SAMPLED_SETS]:
        signs = np.where(np.isin(np.arange(head.shape[0]), members), 1.0, -1.0)
        seconds += highs_lp(signs[:, None] * head.weights, signs * head.bias)
    return seconds / SAMPLED_SETS * len(sets) / CORES


def redund(head: certify.Head) -> tuple[float, list[int]]:
    """lrslib's exact removal of the points that are not vertices, and those points."""
    n, d = head.shape
    rows = [" ".join(map(str, (1, *row))) for row in head.weights.astype(int).tolist()]
    text = "\n".join(["V-representation", "begin", f"{n} {d + 1} integer", *rows, "end", ""])
    seconds, output = timed(lambda: subprocess.check_output(["redund"], input=text, text=True))
    kept = {" ".join(line.split()) for line in re.findall(r"(?m)^[- \d]+$", output)}
    return seconds, [k for k, row in enumerate(rows) if row not in kept]


def qhull(head: certify.Head) -> tuple[float, list[int]]:
    seconds, hull = timed(lambda: ConvexHull(head.weights))
    return seconds, np.setdiff1d(np.arange(head.shape[0]), hull.vertices).tolist()
