"""Minimises a smooth convex loss of some rows over the unit ball or a box, with a log barrier.

Conic solvers need a cone for each row, and stall on the thousands that a softmax can have.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats
from certify.search.geometry import Geometry

NEWTON_STEPS, HALVINGS = 60, 60

# At some x: the loss, and on request its gradient and a matrix whose Gram matrix is its Hessian.
Loss = Callable[[Floats], tuple[float, Callable[[], tuple[Floats, Floats]]]]


@dataclass(frozen=True, eq=False)
class Interior:
    """The search points `span @ x`, for x in the unit ball if `round`, and else in the box."""

    round: bool
    lower: Floats
    upper: Floats
    span: Floats

    @staticmethod
    def of(geometry: Geometry, slopes: Floats | None = None) -> "Interior":
        """Without a box's fixed features. In a ball, the best point is in the span of `slopes`."""
        free = np.flatnonzero(geometry.lower < geometry.upper)
        span = np.eye(len(geometry.lower))[:, free]
        if geometry.round and slopes is not None and len(slopes) < len(span):
            span, free = np.linalg.qr(slopes.T)[0], free[: len(slopes)]
        return Interior(geometry.round, geometry.lower[free], geometry.upper[free], span)

    def inner_point(self) -> Floats:
        room = np.minimum(1, (self.upper - self.lower) / 2)
        return np.clip(0.0, self.lower + room, self.upper - room)

    def minimise(self, loss: Loss, barrier: float, x: Floats) -> Floats:
        """Damped Newton steps from x, on the loss plus a barrier of this weight."""
        for _ in range(NEWTON_STEPS):
            value, derivatives = loss(x)
            (slope, root), (gradient, hessian) = derivatives(), self._derivatives(x, barrier)
            gradient, hessian = gradient + slope, hessian + root.T @ root
            # Without this, rounding can make the Hessian singular.
            hessian[np.diag_indices(len(x))] *= 1 + 1e-14
            step = -np.linalg.solve(hessian, gradient)
            gain, before = -gradient @ step, value + self._penalty(x, barrier)
            for _ in range(HALVINGS):
                after = loss(x + step)[0] + self._penalty(x + step, barrier)
                if after <= before + gradient @ step / 4:
                    break
                step /= 2
            else:
                return x
            x = x + step
            if gain < 1e-3 * barrier:
                break
        return x

    def _penalty(self, x: Floats, weight: float) -> float:
        """Infinite or NaN outside. A faint pull to zero keeps x finite where the box is not."""
        if self.round:
            return float(-weight * np.log1p(-x @ x))
        slack = np.concatenate([x - self.lower, self.upper - x])
        return float(weight**2 * x @ x / 2 - weight * np.log(slack[slack < np.inf]).sum())

    def _derivatives(self, x: Floats, weight: float) -> tuple[Floats, Floats]:
        """The penalty's gradient and Hessian."""
        if self.round:
            pull = 2 / (1 - x @ x)
            return weight * pull * x, weight * pull * (np.eye(len(x)) + pull * np.outer(x, x))
        low, high = 1 / (x - self.lower), 1 / (self.upper - x)
        return weight * (weight * x + high - low), np.diag(weight * (weight + low**2 + high**2))
