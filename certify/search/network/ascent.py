"""Winning inputs by sampling and gradient ascent, among the inputs that float32 holds."""

import numpy as np

from certify.kernel.floats import Floats
from certify.kernel.integers import Ratios
from certify.search.network.backend import Array
from certify.search.network.goal import Goal

SAMPLES, STARTS, STEPS = 1024, 32, 40
# A large network gets fewer samples and starts.
PRODUCTS_A_STEP = 2**24
# As shares of the box's width.
FIRST_STEP, LAST_STEP = 0.2, 0.001
# The slope that a flat ReLU is given, so that a point on a plateau still has a direction.
FAINT_SLOPE = 1e-3


def best_samples(goal: Goal) -> Floats:
    """The same on every run. They are drawn ever more often on the box's faces."""
    starts = max(2, min(STARTS, PRODUCTS_A_STEP // (1 + goal.passes.products)))
    count, (lower, upper) = starts * SAMPLES // STARTS, goal.target.box.T
    uniform = np.random.default_rng(0).uniform(-0.5, 0.5, (count, len(lower)))
    shares = np.clip(0.5 + uniform * np.geomspace(0.5, 8, count)[:, None], 0, 1)
    points = lower * (1 - shares) + upper * shares
    return points[np.argsort(-goal.leads(points))[:starts]]


def as_float32(goal: Goal, points: Floats) -> Floats:
    """Nearby points of the box. An entry stays in float64 if its interval holds no float32."""
    lower, upper = goal.target.box.T
    near = points.astype(np.float32)
    near = np.where(near < lower, np.nextafter(near, np.inf), near)
    near = np.where(near > upper, np.nextafter(near, -np.inf), near)
    return np.where(near < lower, points.clip(lower, upper), near)


def climb(goal: Goal, x: Floats, first_step: float = FIRST_STEP) -> Ratios | None:
    """Climbs from each point, and returns the highest point met if it wins."""
    (lower, upper), momentum = goal.target.box.T, np.zeros_like(x)
    highest, best = x.copy(), np.full(len(x), -np.inf)
    for step in np.geomspace(first_step, first_step * LAST_STEP / FIRST_STEP, STEPS):
        lead, gradient = _lead_and_gradient(goal, x)
        higher = lead > best
        highest[higher], best[higher] = x[higher], lead[higher]
        momentum = (gradient + momentum) / 2
        x = (x + np.sign(momentum) * step * (upper - lower)).clip(lower, upper)
    highest = as_float32(goal, highest)
    leads = np.nan_to_num(goal.leads(highest), nan=-np.inf)
    return goal.met_at(highest[leads.argmax()]) if leads.max() > 0 else None


def _lead_and_gradient(goal: Goal, x: Floats) -> tuple[Floats, Floats]:
    """Of the least row."""
    passes, network, slopes = goal.passes.quick, goal.target.network, dict[int, Array]()

    def bend(k: int, z: Array) -> Array:
        leak, rising = network.bend(k).leak, z > 0
        slopes[k] = passes.backend.zeros(z.shape, z) + max(leak, FAINT_SLOPE)
        slopes[k][rising] = 1
        return passes.backend.xp.maximum(z, leak * z)

    features = passes.backend.get(passes.forward(passes.put(x), bend, network.output))
    values = features @ goal.rows[:, :-1].T + goal.rows[:, -1]
    least = {network.output: passes.put(goal.rows[values.argmin(axis=1), :-1])}
    gradient, _ = passes.backward(least, lambda k, rows: rows * slopes[k])
    return values.min(axis=1), passes.backend.get(gradient)
