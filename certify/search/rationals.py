"""The last stage, which decides any class given time: two exact projections on the working set.

Write each rival's condition as `a·p + β > 0` and each face of a box as `a·p + β ≥ 0`.

1. Project onto the cone of the `(a, -β)`. That gives the shortest p at which the class at least
   ties, or weights which show that there is none, or none strictly inside the ball.
2. Project onto the cone of the `(a, β, 1)`, with 0 in place of 1 for faces. That gives a p at which
   the class wins, or weights which show that it only ties (Gordan's alternative).

In a ball, the witness is the first point moved a little towards the second.
"""

import math

import numpy as np

from certify.kernel import exact
from certify.kernel.checker import Checker
from certify.kernel.domains import Box, Domain, NormRange
from certify.kernel.evidence import Refutation, Witness
from certify.search.children import isolated
from certify.search.least_squares import nearest_in_cone
from certify.search.refutations import refutation
from certify.search.working_set import WorkingSet


def propose_exactly(checker: Checker, working: WorkingSet) -> Witness | Refutation:
    head, statement = checker.head, checker.statement
    while True:
        found = _solve(checker, working)
        if isinstance(found, Refutation):
            return found
        found = _shortened(checker, found, working)
        unbeaten = exact.unbeaten(head, statement, found, checker.threats(found))
        if not working.add(unbeaten[: working.few]):
            return found


def _solve(checker: Checker, working: WorkingSet) -> Witness | Refutation:
    domain, k, rivals = checker.statement.domain, working.k, working.rivals.tolist()
    conditions, faces = _conditions(checker, working), _faces(domain)
    first = np.searchsorted(working.rivals, working.support).tolist()

    def project(vectors: list[list[int]]) -> tuple[list[int], list[int]]:
        weights, residual = isolated(nearest_in_cone, vectors, first, budget=working.budget)
        return weights[: len(rivals)], residual

    weights, (*nearest, last) = project([[*a, -beta] for *a, beta in conditions + faces])
    tie = Witness(k, tuple(nearest), -last)
    too_far = not isinstance(domain, Box) and (
        sum(p * p for p in nearest) >= exact.radius_squared(domain) * last**2
    )
    if last == 0 or too_far:
        return refutation(k, rivals, weights)

    positive = [0] * len(nearest) + [1, 1]
    strict = [[*row, max(1, *map(abs, row))] for row in conditions]
    weights, (*point, denominator, last) = project([*strict, positive, *([*f, 0] for f in faces)])
    if last == 0:
        return refutation(k, rivals, weights)
    working.support = working.rivals[[weight > 0 for weight in weights]]
    win = Witness(k, tuple(point), denominator)
    bits = 0
    while not exact.contains(domain, mixed := _between(tie, win, bits)):
        bits = 2 * bits + 1
    return mixed


def _conditions(checker: Checker, working: WorkingSet) -> list[list[int]]:
    """`(a, β)` for each rival, all times one positive integer."""
    domain = checker.statement.domain
    rows, denominator = exact.differences(checker.head, working.k, working.rivals)
    a, beta = rows[:, :-1], rows[:, -1]
    if isinstance(domain, NormRange):
        (gain, shift), q = exact.integers([domain.gain, domain.shift])
        a, beta, denominator = a * gain, a @ shift + beta * q, denominator * q
        if domain.centred:
            d = len(gain)
            a, beta, denominator = d * a - a.sum(axis=1, keepdims=True), d * beta, d * denominator
    need = checker.need * denominator
    conditions = np.column_stack([a * need.denominator, beta * need.denominator - need.numerator])
    return (conditions // (math.gcd(*conditions.ravel()) or 1)).tolist()


def _faces(domain: Domain) -> list[list[int]]:
    faces = []
    if isinstance(domain, Box):
        for sign, ends in ((1, domain.lower), (-1, domain.upper)):
            for j in np.flatnonzero(np.isfinite(ends)):
                end, face = exact.fraction(ends[j]), [0] * (len(ends) + 1)
                face[j], face[-1] = sign * end.denominator, -sign * end.numerator
                faces.append(face)
    return faces


def _between(start: Witness, end: Witness, bits: int) -> Witness:
    """The point 2^-bits of the way from `start` to `end`."""
    near, far = ((1 << bits) - 1) * end.denominator, start.denominator
    point = (near * p + far * q for p, q in zip(start.numerators, end.numerators, strict=True))
    return Witness(start.index, tuple(point), start.denominator * end.denominator << bits)


def _shortened(checker: Checker, witness: Witness, working: WorkingSet) -> Witness:
    """The witness rounded to as few bits as still win on the working set."""
    q, bits = witness.denominator, 4
    while bits < q.bit_length():
        point = tuple(((p << (bits + 1)) + q) // (2 * q) for p in witness.numerators)
        short = Witness(witness.index, point, 1 << bits)
        if checker.witness_fault(short, working.rivals) is None:
            return short
        bits *= 2
    return witness
