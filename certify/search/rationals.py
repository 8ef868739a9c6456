"""The last stage, which decides any claim given time: two exact projections on the working set.

Write each row's condition as `a·p + β > 0` and each face of a box as `a·p + β ≥ 0`.

1. Project onto the cone of the `(a, -β)`. That gives the shortest p at which the claim at least
   ties, or weights which show that there is none, or none strictly inside the ball.
2. Project onto the cone of the `(a, β, 1)`, with 0 in place of 1 for faces. That gives a p at which
   the claim holds, or weights which show that it only ties (Gordan's alternative).

In a ball, the witness is the first point moved a little towards the second.
"""

import math

import numpy as np

from certify.kernel.checker import Checker
from certify.kernel.integers import fraction
from certify.kernel.problem import Problem
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness
from certify.machine.children import isolated
from certify.search.least_squares import nearest_in_cone
from certify.search.refutations import refutation
from certify.search.working_set import WorkingSet


def propose_exactly(checker: Checker, working: WorkingSet) -> Witness | Refutation:
    problem = checker.problem
    while True:
        found = _solve(problem, working)
        if isinstance(found, Refutation):
            return found
        found = _shortened(problem, found, working)
        doubtful = found.doubtful_rows(problem, checker.filter)
        failing = problem.failing(found.claim, problem.domain.features(found.point), doubtful)
        if not working.add(failing[: working.few]):
            return found


def _solve(problem: Problem, working: WorkingSet) -> Witness | Refutation:
    domain, claim, rows = problem.domain, working.claim, working.rows.tolist()
    conditions, faces = _conditions(problem, working), _faces(problem)
    first = np.searchsorted(working.rows, working.support).tolist()

    def project(vectors: list[list[int]]) -> tuple[list[int], list[int]]:
        weights, residual = isolated(nearest_in_cone, vectors, first, budget=working.budget)
        return weights[: len(rows)], residual

    weights, (*nearest, last) = project([[*a, -beta] for *a, beta in conditions + faces])
    tie = Witness(claim, tuple(nearest), -last)
    limit = domain.radius_squared
    too_far = limit is not None and sum(p * p for p in nearest) >= limit * last**2
    if last == 0 or too_far:
        return refutation(claim, rows, weights)

    positive = [0] * len(nearest) + [1, 1]
    strict = [[*row, max(1, *map(abs, row))] for row in conditions]
    weights, (*point, denominator, last) = project([*strict, positive, *([*f, 0] for f in faces)])
    if last == 0:
        return refutation(claim, rows, weights)
    working.support = working.rows[[weight > 0 for weight in weights]]
    win = Witness(claim, tuple(point), denominator)
    bits = 0
    while not domain.contains((mixed := _between(tie, win, bits)).point):
        bits = 2 * bits + 1
    return mixed


def _conditions(problem: Problem, working: WorkingSet) -> list[list[int]]:
    """`(a, β)` for each row, all times one positive integer."""
    table, denominator = problem.domain.pull_back(problem.exact_rows(working.claim, working.rows))
    need = problem.need * denominator
    conditions = table * need.denominator
    conditions[:, -1] -= need.numerator
    return (conditions // (math.gcd(*conditions.ravel()) or 1)).tolist()


def _faces(problem: Problem) -> list[list[int]]:
    faces, d = [], problem.statement.shape[1]
    for sign, ends in zip((1, -1), problem.domain.ends(d), strict=True):
        for j in np.flatnonzero(np.isfinite(ends)):
            end, face = fraction(ends[j]), [0] * (d + 1)
            face[j], face[-1] = sign * end.denominator, -sign * end.numerator
            faces.append(face)
    return faces


def _between(start: Witness, end: Witness, bits: int) -> Witness:
    """The point 2^-bits of the way from `start` to `end`."""
    near, far = ((1 << bits) - 1) * end.denominator, start.denominator
    point = (near * p + far * q for p, q in zip(start.numerators, end.numerators, strict=True))
    return Witness(start.claim, tuple(point), start.denominator * end.denominator << bits)


def _shortened(problem: Problem, witness: Witness, working: WorkingSet) -> Witness:
    """The witness rounded to as few bits as still win on the working set."""
    q, bits = witness.denominator, 4
    while bits < q.bit_length():
        point = tuple(((p << (bits + 1)) + q) // (2 * q) for p in witness.numerators)
        short = Witness(witness.claim, point, 1 << bits)
        if short.fault(problem, None, working.rows) is None:
            return short
        bits *= 2
    return witness
