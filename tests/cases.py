"""Small heads whose answers can be worked out on paper, and an independent check of evidence."""

from fractions import Fraction
from math import inf, nextafter

import numpy as np

from certify import Ball, Box, Head, LayerNormRange, RMSNormRange

FIVE = np.array([[1.0, 2], [2, 1], [1, 0], [0, 1], [1, 1]])
SQUARE = [[0, 0], [4, 0], [0, 4], [4, 4]]
TINY = 5e-324


def simplex_with_mean(d):
    rows = np.random.default_rng(d).standard_normal((d + 1, d))
    return np.vstack([rows, rows.mean(axis=0)])


def cluster():
    """Far from the other rows, a triangle a few float32 steps wide with one row inside it."""
    steps = np.array([[9, 0], [-9, 9], [-9, -9], [-1, 1]]) * 2.0**-23
    return np.vstack([[[-3, 0], [0, -3]], 1.5 + steps]).astype(np.float32)


# name: weights, bias, domain, unargmaxable
CASES = {
    "mean-unbounded": (FIVE, None, Box(), [4]),
    "mean-ball": (FIVE, None, Ball(3), [4]),
    "mean-cube": (FIVE, None, Box(-50, 50), [4]),
    "lifted-by-a-hair": (FIVE, [0, 0, 0, 0, 2.0**-70], Ball(3), []),
    "zero-row-inside": ([[2, 0], [0, 0], [0, 3], [-1, -1]], None, Ball(1), [1]),
    "weights-no-float-holds": (
        [[-0.9, -0.1], [0.7, -0.6], [0.3, 1.1], [0.1, 0.2]],
        None,
        Box(),
        [3],
    ),
    "weights-of-many-bits": (simplex_with_mean(20), None, Box(), [21]),
    "many-bits-in-a-ball": (simplex_with_mean(60), None, Ball(2), [61]),
    "radius-is-a-float": ([[0], [1]], [0, -0.1], Ball(0.1), [1]),
    "difference-is-no-float": ([[-(2.0**-70)], [1]], [0, -1], Box(-1, 1), []),
    "overflow": ([[1.6e308], [-1.6e308], [9e307]], None, Ball(4), [2]),
    "subnormal": ([[TINY], [3 * TINY], [7 * TINY]], None, Ball(0.5), [1]),
    "upper-end-only": ([[1, 0], [0, 1], [3, 3]], None, Box(upper=0), [2]),
    "on-an-edge": ([*SQUARE, [4, 1]], None, Ball(2), [4]),
    "ulp-outside-an-edge": ([*SQUARE, [nextafter(4, 5), 1]], None, Ball(2), []),
    "ulp-inside-an-edge": ([*SQUARE, [nextafter(4, 3), 1]], None, Box(), [4]),
    "ulp-outside-a-slant": ([[0, 0], [5, 0], [0, 15], [2, nextafter(9, 10)]], None, Box(-1, 1), []),
    "duplicates": ([*SQUARE, [4, 0]], None, Box(), [1, 4]),
    "duplicates-by-bias": ([*SQUARE, [4, 0]], [0, 2, 0, 0, nextafter(2, 3)], Ball(9), [1]),
    "all-zero": (np.zeros((4, 3)), None, Ball(1), [0, 1, 2, 3]),
    "rank-deficient": ([[1, 0, 3], [2, 0, 6], [4, 0, 12], [7, 0, 21]], None, Box(), [1, 2]),
    "few-classes-buried": (np.eye(3, 6), [0, -500, 0], Ball(20), [1]),
    "few-classes-unbounded": (np.eye(3, 6), [0, -500, 0], Box(), []),
    "touches-the-sphere": ([[0, 0], [5, 12]], [0, -169], Ball(13), [1]),
    "ulp-past-the-sphere": ([[0, 0], [5, 12]], [0, -169], Ball(nextafter(13, 14)), []),
    "corner-on-the-sphere": ([[0, 0], [-3, 0], [0, -7]], [0, 15, 84], Ball(13), [0]),
    "tie-at-a-corner": ([[0, 0], [1, 2]], [0, -3], Box(-1, 1), [1]),
    "cube-but-not-ball": ([[0, 0], [1, 2]], [0, -2.5], Box(-1, 1), []),
    "ball-but-not-cube": ([[0, 0], [1, 2]], [0, -2.5], Ball(1), [1]),
    "relu": ([[6, 0], [0, 6], [2, 3], [-1, -2]], None, Box(0), [2, 3]),
    "relu-with-bias": ([[6, 0], [0, 6], [2, 3], [-1, -2]], [0, 0, 0, 1], Box(0), [2]),
    "box-without-zero": ([[1], [-1], [0]], [0, 0, 4.5], Box(4, 5), [1]),
    "box-by-feature": (np.eye(3), None, Box([0, 2, -inf], [1, 2, inf]), [0]),
    "masked-middle": ([[-2], [0], [2]], [0.5, 0.25, 0.5], Box(), [1]),
    "equal-norms": ([[13, 0], [12, 5], [5, 12], [-5, 12], [0, -13]], None, Ball(1), []),
    "below-solver-range": (FIVE * 2.0**-80, None, Box(-1, 1), [4]),
    "above-solver-range": (FIVE * 2.0**80, None, Box(-1, 1), [4]),
    "mixed-scales": (FIVE * [2.0**35, 2.0**-35], None, Ball(1), [4]),
    "shared-offset": (FIVE + 2.0**42, None, Ball(1), [4]),
    "wins-far-away": ([[0], [2.0**-45]], [0, -1], Box(), []),
    "untrained-cluster": (cluster(), None, Ball(5), [4, 5]),
    "lattice-ball": ([[-2], [-1], [0], [1], [2]], [-2, 0, 0, 0, -1], Ball(1), [0, 2, 4]),
    "lattice-box": ([[-2], [-1], [0], [1], [2]], [-2, 0, 0, 0, -1], Box(0, 2), [0, 1, 2]),
    # ‖u‖ ≤ 2, so class 1 gains at most 6 + 1.
    "rms-touches": ([[0] * 4, [1, 0, 0, 0]], [0, -7], RMSNormRange([3] * 4, [1] * 4), [1]),
    "rms-past": (
        [[0] * 4, [1, 0, 0, 0]],
        [0, nextafter(-7, 0)],
        RMSNormRange([3] * 4, [1] * 4),
        [],
    ),
    "rms-dead-gain": (FIVE, None, RMSNormRange([1, 0]), [0, 2, 4]),
    # In two features u is (t, -t) with |t| ≤ 1.
    "layernorm-touches": ([[0, 0], [1, 0]], [0, -1], LayerNormRange([1, 1]), [1]),
    "layernorm-past": ([[0, 0], [1, 0]], [0, nextafter(-1, 0)], LayerNormRange([1, 1]), []),
    "layernorm-ignores-sums": ([[0, 0], [7, 7], [1, -1]], None, LayerNormRange([1, 1]), [0, 1]),
    "layernorm-shifted": ([[0, 0], [7, 7], [1, -1]], None, LayerNormRange([1, 1], [1, 0]), [0, 2]),
}


def gaussian_head(n, d, seed=0, bias=True):
    random = np.random.default_rng(seed)
    weights = random.standard_normal((n, d)).astype(np.float32)
    return Head(weights, random.standard_normal(n) if bias else None)


def gaps_at(head, k, point):
    """Exact gaps against every other class, at a point of a ball or a box given as in JSON."""
    z = [Fraction(x) for x in point]
    logits = [
        sum(Fraction(w) * x for w, x in zip(row, z, strict=True)) + Fraction(b)
        for row, b in zip(head.weights.tolist(), head.bias.tolist(), strict=True)
    ]
    return [logits[k] - other for i, other in enumerate(logits) if i != k]


def mixed(head, k, rivals):
    """v and β for weights given as in JSON, normalised to sum to 1."""
    table = [
        list(map(Fraction, row)) for row in np.column_stack([head.weights, head.bias]).tolist()
    ]
    alpha = {int(i): Fraction(a) for i, a in rivals.items()}
    assert k not in alpha and min(alpha.values()) > 0
    *v, beta = (
        sum(a * (own - table[i][j]) for i, a in alpha.items()) / sum(alpha.values())
        for j, own in enumerate(table[k])
    )
    return v, beta


LOOPBACK = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
