"""Which claims hold at some row of the user's data. Floats pick it; the checker decides."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from certify.kernel.checker import Checker
from certify.kernel.evidence import Evidence
from certify.kernel.filters import rounded
from certify.kernel.floats import Floats, Indices, Mask, row_slices, widen
from certify.kernel.integers import integers
from certify.kernel.problem import Problem
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.model.whole import model_for, point_ends
from certify.pipeline.result import Result, Sightings
from certify.questions import inquiry_of
from certify.sources.data import read_data

# A norm layer's real outputs are rounded, and leave its range by up to 0.2% in bfloat16.
NORM_TOLERANCE = 0.01
# A lead of this share of the logits survives inference in float32.
ROOM = 1e-4
# Rows of a claim that are compared at once. Most points fail the first few.
ROWS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Observation:
    rows: int
    # How many rows lie outside the domain. They count for nothing.
    outside: int
    seen: frozenset[int]
    # Proposals, for the claims that a row is a good witness for.
    evidence: Evidence
    warnings: list[str]

    def added_to(self, result: Result) -> Result:
        seen = tuple(sorted(self.seen.intersection(result.argmaxable + result.undecided)))
        never_seen = tuple(k for k in result.argmaxable if k not in self.seen)
        sightings = Sightings(self.rows, self.outside, seen, never_seen)
        return replace(result, data=sightings, warnings=(*result.warnings, *self.warnings))


@np.errstate(all="ignore")
def observe(head: Head, statement: Statement, data: object) -> Observation:
    checker, warnings = Checker(model_for(head, statement.domain), statement), list[str]()
    problem, network = checker.problem, checker.problem.model.network
    shape: tuple[int, ...] = (head.shape[1],)
    if network:
        shape = (head.graph and head.graph.input_shape) or (network.inputs,)
    rows = read_data(data, shape, "inputs" if network else "features", warnings.append)
    outside = 0
    leads, points = dict[int, float](), dict[int, Floats]()
    widths = [*head.shape, *network.sizes] if network else head.shape
    for part in row_slices(len(rows), max(widths), cells=2**24):
        inside = _points_inside(problem, widen(rows[part]))
        outside += part.stop - part.start - len(inside)
        for claim, lead, row in _leads(problem, _logits(problem, inside)) if len(inside) else ():
            if lead > leads.get(claim, -np.inf):
                leads[claim], points[claim] = lead, inside[row].copy()
    if outside:
        warnings.append(
            f"{outside:,} of the data's {len(rows):,} rows lie outside the domain, and are left out"
        )
    accepted = checker.judge(_evidence(problem, points)).accepted
    seen = frozenset(accepted.claims.tolist())
    if network:
        accepted = _evidence(problem, _fit_to_replay(problem, points, leads))
    return Observation(len(rows), outside, seen, accepted, warnings)


def _points_inside(problem: Problem, rows: Floats) -> Floats:
    domain, width = problem.domain, rows.shape[1]
    lower, upper = point_ends(domain, width)
    inside: Mask = np.all(np.isfinite(rows) & (lower <= rows) & (rows <= upper), axis=1)
    if domain.radius_squared is None:
        return rows[inside]
    radius = float(domain.radius_squared) ** 0.5
    gain, shift = domain.gain_and_shift(width)
    # Where the gain is 0, only the shift is in the range.
    uncentred = np.where(rows == shift, 0, (rows - shift) / gain)
    points = domain.centre(uncentred)
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    beyond = np.maximum(norms - radius, np.linalg.norm(uncentred - points, axis=1, keepdims=True))
    is_norm_range = domain.point_name == "u"
    inside &= beyond[:, 0] <= NORM_TOLERANCE * radius * is_norm_range
    return (points * np.minimum(1, (1 - 1e-9) * radius / norms))[inside]


def _logits(problem: Problem, points: Floats) -> Floats:
    head, network = problem.head, problem.model.network
    if network:
        features = network.features(points)
    else:
        gain, shift = problem.domain.gain_and_shift(head.shape[1])
        features = gain * points + shift
    parts = [features @ widen(head.weights[part]).T for part in row_slices(*head.shape)]
    return np.hstack(parts) + head.bias


def _leads(problem: Problem, logits: Floats) -> Iterator[tuple[int, float, int]]:
    """For the claims that hold at some point: the claim, its best lead, and that point."""
    statement, question, need = problem.statement, problem.question, rounded(problem.need)
    if (leads := inquiry_of(statement).leads(problem, logits)) is not None:
        for k in statement.claims[leads.max(axis=0)[statement.claims] > need].tolist():
            yield k, leads[:, k].max(), int(leads[:, k].argmax())
        return
    if question.thresholds is not None:
        thresholds = np.broadcast_to(question.thresholds / statement.scale, logits.shape)
        logits = np.hstack([logits, thresholds])
    for claim in statement.claims.tolist():
        above, below = question.sides(claim, problem.rows(claim))
        left: Indices = np.arange(len(logits))
        leads = np.full(len(logits), np.finfo(float).max)
        for part in row_slices(len(above), 1, ROWS_AT_ONCE):
            gaps = logits[np.ix_(left, above[part])] - logits[np.ix_(left, below[part])]
            leads = np.minimum(leads, gaps.min(axis=1))
            left, leads = left[leads > need], leads[leads > need]
            if not len(left):
                break
        else:
            yield claim, leads.max(), left[leads.argmax()]


def _fit_to_replay(
    problem: Problem, points: dict[int, Floats], leads: dict[int, float]
) -> dict[int, Floats]:
    """The inputs that win with room to spare, in float32. The search does better for the others."""
    fit = {}
    for claim, point in points.items():
        if (
            leads[claim] - rounded(problem.need)
            > ROOM * np.abs(_logits(problem, point[None])).max()
        ):
            lower, upper = point_ends(problem.domain, len(point))
            near = point.astype(np.float32)
            near = np.where(near < lower, np.nextafter(near, np.inf), near)
            fit[claim] = np.where(near > upper, np.nextafter(near, -np.inf), near)
    return fit


def _evidence(problem: Problem, points: dict[int, Floats]) -> Evidence:
    if points and not problem.model.network:
        return Evidence.of([WitnessBlock(np.array(list(points)), np.array(list(points.values())))])
    exact = {claim: integers(point) for claim, point in points.items()}
    return Evidence.of(Witness(claim, tuple(x), q) for claim, (x, q) in exact.items())
