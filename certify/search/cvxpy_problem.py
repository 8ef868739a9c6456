"""One class's whole problem, for users who want to solve or extend it themselves."""

from typing import TYPE_CHECKING

import numpy as np

from certify.base.head import Head
from certify.kernel.domains import Ball, Box, NormRange
from certify.kernel.exact import radius_squared
from certify.kernel.floats import widen
from certify.kernel.statement import Statement

if TYPE_CHECKING:
    import cvxpy


def margin_problem(head: Head, statement: Statement, k: int) -> "cvxpy.Problem":
    import cvxpy as cp

    domain = statement.domain
    point, margin = cp.Variable(head.shape[1], name="point"), cp.Variable(name="margin")
    z: cp.Expression = point
    constraints: list[cp.Constraint]
    if isinstance(domain, Box):
        low, high = np.isfinite(domain.lower), np.isfinite(domain.upper)
        constraints = [point[low] >= domain.lower[low]] if low.any() else []
        constraints += [point[high] <= domain.upper[high]] if high.any() else []
    elif isinstance(domain, Ball):
        constraints = [cp.norm(point) <= domain.radius]
    if isinstance(domain, NormRange):
        constraints = [cp.norm(point) <= float(radius_squared(domain)) ** 0.5]
        # A constraint keeps the program sparse where subtracting the mean would not.
        constraints += [cp.sum(point) == 0] if domain.centred else []
        z = cp.multiply(domain.gain, point) + domain.shift
    rivals = statement.competing & (np.arange(head.shape[0]) != k)
    differences = widen(head.weights[k]) - head.weights[rivals]
    gaps = differences @ z + (head.bias[k] - head.bias[rivals])
    return cp.Problem(cp.Maximize(margin), [statement.scale * gaps >= margin, *constraints])
