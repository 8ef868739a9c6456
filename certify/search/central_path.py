"""Minimises `logsumexp(slopes @ x + offsets)` over the unit ball or a box, with a log barrier.

Conic solvers need a cone for each row, and stall on the thousands that a softmax can have.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats

# How fast the objective sharpens, and then how fast and how far the barrier fades.
GROWTH, LEAST_BARRIER = 8.0, 1e-13
NEWTON_STEPS, HALVINGS = 60, 60


@dataclass(frozen=True, eq=False)
class Region:
    # The unit ball if `round`, else the box.
    round: bool
    lower: Floats
    upper: Floats

    def inner_point(self) -> Floats:
        room = np.minimum(1, (self.upper - self.lower) / 2)
        return np.clip(0.0, self.lower + room, self.upper - room)

    def penalty(self, x: Floats, weight: float) -> float:
        """Infinite or NaN outside. A faint pull to zero keeps x finite where the box is not."""
        if self.round:
            return float(-weight * np.log1p(-x @ x))
        slack = np.concatenate([x - self.lower, self.upper - x])
        return float(weight**2 * x @ x / 2 - weight * np.log(slack[slack < np.inf]).sum())

    def derivatives(self, x: Floats, weight: float) -> tuple[Floats, Floats]:
        """The penalty's gradient and Hessian."""
        if self.round:
            pull = 2 / (1 - x @ x)
            return weight * pull * x, weight * pull * (np.eye(len(x)) + pull * np.outer(x, x))
        low, high = 1 / (x - self.lower), 1 / (self.upper - x)
        return weight * (weight * x + high - low), np.diag(weight * (weight + low**2 + high**2))


def log_sum_exp(exponents: Floats) -> float:
    top = exponents.max()
    return float(top + np.log(np.exp(exponents - top).sum()))


def central_path(
    slopes: Floats, offsets: Floats, region: Region
) -> Iterator[tuple[Floats, Floats]]:
    """Ever better points, each with the softmax there."""
    if not np.isfinite(slopes).all() or not np.isfinite(offsets).all():
        raise ArithmeticError("the numbers are beyond the range of floats")
    span = _span(slopes, region)
    free = np.flatnonzero(region.lower < region.upper)[: span.shape[1]]
    region, slopes = Region(region.round, region.lower[free], region.upper[free]), slopes @ span
    x, barrier = region.inner_point(), 1.0
    # At a high temperature the objective is nearly flat, and so easy.
    sharpness = 1 / max(1.0, np.linalg.norm(slopes, axis=1).max() / GROWTH)
    while barrier >= LEAST_BARRIER:
        x = _newton(sharpness * slopes, sharpness * offsets, region, barrier, x)
        exponents = sharpness * (slopes @ x + offsets)
        yield span @ x, np.exp(exponents - log_sum_exp(exponents))
        barrier /= GROWTH if sharpness == 1 else 1
        sharpness = min(1.0, sharpness * GROWTH)


def _span(slopes: Floats, region: Region) -> Floats:
    """Orthonormal columns that span the best point. A box's fixed features are at 0."""
    identity = np.eye(slopes.shape[1])
    if not region.round:
        return identity[:, region.lower < region.upper]
    return np.linalg.qr(slopes.T)[0] if len(slopes) < len(identity) else identity


def _newton(slopes: Floats, offsets: Floats, region: Region, barrier: float, x: Floats) -> Floats:
    def objective(x: Floats) -> float:
        return log_sum_exp(slopes @ x + offsets) + region.penalty(x, barrier)

    for _ in range(NEWTON_STEPS):
        exponents = slopes @ x + offsets
        alpha = np.exp(exponents - log_sum_exp(exponents))
        mean, matter = alpha @ slopes, alpha > 1e-18
        scatter = (slopes[matter] - mean) * np.sqrt(alpha[matter])[:, None]
        gradient, hessian = region.derivatives(x, barrier)
        gradient, hessian = gradient + mean, hessian + scatter.T @ scatter
        # Without this, rounding can make the Hessian singular.
        hessian[np.diag_indices(len(x))] *= 1 + 1e-14
        step = -np.linalg.solve(hessian, gradient)
        gain, before = -gradient @ step, objective(x)
        for _ in range(HALVINGS):
            if objective(x + step) <= before + gradient @ step / 4:
                break
            step /= 2
        else:
            return x
        x = x + step
        if gain < 1e-3 * barrier:
            break
    return x
