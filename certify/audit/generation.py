"""Heads whose answers are known by construction, for testing scanners.

With the bias -‖w‖²/2, the winner at z is the row nearest to z, so distinct rows all win. Each
planted class gets a site of its own on a coarse lattice, with pairs of rows at site ± t, all t of
one length. Those rows tie at the site: they form a face of the upper hull. The planted row is the
site itself with the face's bias plus δ, so its best margin is exactly δ. All numbers are small
integers, halves and one power of two, so nothing is rounded.
"""

import json
import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.domains import Ball
from certify.kernel.errors import require
from certify.kernel.floats import Indices
from certify.machine.files import atomic_write, require_writable
from certify.machine.outputs import ANSWERS, EXPORT
from certify.model.head import Head
from certify.sources import export

# Whether a class of each kind can win.
KINDS = {"outside": True, "inside": False, "tie": False, "duplicate": False, "buried": False}
MOST_PAIRS = 3
MOST_CELLS = 2**27


@dataclass(frozen=True)
class Generated:
    # Its own range is the ball in which the answers hold, and its labels are the kinds.
    head: Head
    unargmaxable: tuple[int, ...]
    radius: int
    depth: float


def generate(
    classes: int = 200,
    features: int = 8,
    *,
    difficulty: int = 10,
    kinds: Sequence[str] = tuple(KINDS),
    seed: int = 0,
    output: str | os.PathLike[str] | None = None,
) -> Generated:
    """A head with classes planted 2^-difficulty logits inside or outside their faces.

    With `output`, the head is written to that npz file, and its answers beside it as JSON.
    """
    if output is not None:
        _require_outputs(Path(output))
    made = _planted(
        classes, features, difficulty, [kinds] if isinstance(kinds, str) else kinds, seed
    )
    if output is not None:
        export(made.head, output)
        with atomic_write(Path(output).with_suffix(".json"), ANSWERS) as file:
            file.write(json.dumps(answers(made, seed)).encode() + b"\n")
    return made


def answers(made: Generated, seed: int) -> dict[str, Any]:
    return {
        "unargmaxable": made.unargmaxable,
        "radius": made.radius,
        "depth": made.depth,
        "seed": int(seed),
        "kinds": dict(sorted(Counter(made.head.labels or ()).items())),
    }


def _require_outputs(output: Path) -> None:
    require(output.suffix == ".npz", f"the output {output} must end in .npz")
    answers_path = output.with_suffix(".json")
    require(
        output.exists() or not answers_path.exists(),
        f"the answers would overwrite {answers_path}: choose another output",
    )
    require_writable(output, EXPORT)
    require_writable(answers_path, ANSWERS)
    require(
        answers_path.exists() or not (output.exists() and output.stat().st_size),
        f"{output} has no answers beside it, so it may be a real head: choose another output",
    )


def _planted(
    classes: int, features: int, difficulty: int, kinds: Sequence[str], seed: int
) -> Generated:
    require(len(kinds), f"name at least one kind: {', '.join(KINDS)}")
    for kind in kinds:
        require(kind in KINDS, f"the kinds are {', '.join(KINDS)}, and not {kind!r}")
    require(
        features >= 1 and 1 <= difficulty <= 52 and seed >= 0,
        "features must be at least 1, difficulty 1 to 52, and the seed at least 0",
    )
    require(classes * features <= MOST_CELLS, "classes times features must be at most 2^27")
    pairs = min(features, MOST_PAIRS)
    # Each planted class takes at most this many rows, and one plain class is kept to bury others.
    planted = (classes - 1) // (2 * pairs + 1)
    least = len(kinds) * (2 * pairs + 1) + 1
    require(classes >= least, f"these kinds need at least {least} classes with {features} features")

    random, depth = np.random.default_rng(seed), 2.0**-difficulty
    arm = random.integers(1, 3, features)
    sites = iter(_sites(random, classes, features) * (3 * math.isqrt(arm @ arm) + 3))
    # A class is its row, what is added to -‖w‖²/2, and its kind.
    made: list[tuple[Indices, float, str]] = []
    chosen = [kinds[i % len(kinds)] for i in range(max(len(kinds), planted // 2))]
    for kind in chosen:
        if kind == "duplicate":
            made += [(next(sites), 0, kind)] * 2
        elif kind != "buried":
            site, lift = next(sites), {"outside": depth, "inside": -depth, "tie": 0}[kind]
            arms = [
                random.permutation(arm) * random.choice([-1, 1], features) for _ in range(pairs)
            ]
            made += [(site + t, 0, "face") for t in np.unique([*arms, *np.negative(arms)], axis=0)]
            made.append((site, lift - int(arm @ arm) / 2, kind))
    made += [(next(sites), 0, "plain") for _ in range(classes - len(made) - chosen.count("buried"))]

    rows = np.array([row for row, _, _ in made])
    base, extra = -(rows**2).sum(axis=1) / 2, np.array([extra for _, extra, _ in made])
    bias, labels = base + extra, [kind for _, _, kind in made]
    radius = math.isqrt(int(-2 * base.min())) + 2
    buried_rows, buried_bias = [], []
    for _ in range(chosen.count("buried")):
        # One step beyond the hull, so it would win far away, but by too little inside the ball.
        step = (np.arange(features) == random.integers(features)) * random.choice([-1, 1])
        outermost = (rows @ step).argmax()
        buried_rows.append(rows[outermost] + step)
        buried_bias.append(bias[outermost] - radius - depth)
    require(
        (-base.min() + arm @ arm + radius + 1) / depth < 2**53,
        f"float64 cannot hold difficulty {difficulty} at this size: lower either",
    )

    order = random.permutation(classes)
    labels = np.array(labels + ["buried"] * len(buried_rows))[order].tolist()
    head = Head(
        np.vstack([rows, *buried_rows])[order],
        np.append(bias, buried_bias)[order],
        labels=labels,
        own_range=Ball(radius),
    )
    dead = [k for k, kind in enumerate(labels) if not KINDS.get(kind, True)]
    return Generated(head, tuple(dead), radius, depth)


def _sites(random: np.random.Generator, count: int, features: int) -> Indices:
    """Distinct lattice points near the origin, in random order."""
    reach = max(2, math.ceil((4 * count) ** (1 / features) / 2))
    sites = np.zeros((0, features), np.int64)
    while len(sites) < count:
        more = random.integers(-reach, reach + 1, (count, features))
        sites = np.unique(np.vstack([sites, more]), axis=0)
    return random.permutation(sites)[:count]
