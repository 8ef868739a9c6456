"""One claim's whole problem, for users who want to solve or extend it themselves."""

from typing import TYPE_CHECKING

import numpy as np

from certify.kernel.floats import widen
from certify.kernel.problem import Problem
from certify.rounding import root_above

if TYPE_CHECKING:
    import cvxpy


def margin_problem(problem: Problem, claim: int) -> "cvxpy.Problem":
    import cvxpy as cp

    head, domain, (n, d) = problem.head, problem.domain, problem.statement.shape
    point, margin = cp.Variable(d, name="point"), cp.Variable(name="margin")
    (lower, upper), (gain, shift) = domain.ends(d), domain.gain_and_shift(d)
    low, high = np.isfinite(lower), np.isfinite(upper)
    constraints: list[cp.Constraint] = [point[low] >= lower[low]] if low.any() else []
    constraints += [point[high] <= upper[high]] if high.any() else []
    if domain.radius_squared is not None:
        constraints.append(cp.norm(point) <= float(root_above(domain.radius_squared)))
    # A constraint keeps the program sparse where subtracting the mean would not.
    constraints += [cp.sum(point) == 0] if domain.centred else []
    weights, bias = head.weights, head.bias
    if (thresholds := problem.question.thresholds) is not None:
        weights = np.vstack([weights, np.zeros((n, d))])
        bias = np.append(bias, thresholds / head.scale)
    above, below = problem.question.sides(claim, problem.rows(claim))
    z = cp.multiply(gain, point) + shift
    gaps = (widen(weights[above]) - weights[below]) @ z + (bias[above] - bias[below])
    return cp.Problem(cp.Maximize(margin), [head.scale * gaps >= margin, *constraints])
