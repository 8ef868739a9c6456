"""Which classes within rounding really do come out on top, in one run of the rounded head.

No sound bound can call those dead. This is a replay, and no part of the certificate.
"""

from itertools import islice

import numpy as np

from certify.kernel.certificate import Verdicts
from certify.kernel.floats import Floats, Mask, row_slices, widen
from certify.kernel.model import Model
from certify.kernel.problem import Problem
from certify.kernel.questions import Argmax
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.kernel.statement import Statement

# Replays stop after this many products, but not before so many points.
PRODUCTS, LEAST_POINTS = 2**31, 8


def asks_who_is_on_top(statement: Statement) -> bool:
    return statement.question.kind == Argmax.kind and not (
        statement.margin or statement.domain.inputs
    )


def replayed_ties(model: Model, verdicts: Verdicts) -> tuple[int, ...]:
    """Those that are on top at one of their witnesses."""
    statement, close = verdicts.certificate.statement, verdicts.within_rounding
    if not (len(close) and asks_who_is_on_top(statement)):
        return ()
    problem, found = Problem(model, statement), np.zeros(statement.shape[0], bool)
    not_yet = (k for k in close.tolist() if not found[k])
    for k in islice(not_yet, max(LEAST_POINTS, PRODUCTS // model.weights.size)):
        [item] = verdicts.certificate.second.about(np.array([k])).items
        witness = item.witness(0) if isinstance(item, WitnessBlock) else item
        assert isinstance(witness, Witness)
        found |= on_top(problem, np.array([p / witness.denominator for p in witness.numerators]))
    return tuple(close[found[close]].tolist())


def on_top(problem: Problem, point: Floats) -> Mask:
    """The classes with the highest logit, if sums are in float64 and all else is rounded."""
    head, precision = problem.head, problem.statement.precision
    assert precision
    gain, shift = problem.domain.gain_and_shift(head.shape[1])
    features = widen(precision.round(gain * problem.domain.centre(point) + shift))
    sums = np.concatenate([head.weights[part] @ features for part in row_slices(*head.shape)])
    logits, scale = precision.round(sums + head.bias), precision.round(np.array([head.scale]))
    logits = precision.round(widen(logits) * scale)
    return np.asarray(logits >= logits[problem.statement.competing].max())
