"""Looks for verdicts that the rounding of the head's own type could overturn.

The notice is a float estimate on the few likeliest classes, so that a plain run stays fast.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from certify.audit.findings import Findings
from certify.kernel.decoders import Probability
from certify.kernel.errors import InputError
from certify.kernel.filters import Filter, Points
from certify.kernel.floats import Floats, Indices
from certify.kernel.inference import Inference
from certify.kernel.model import Model
from certify.kernel.precision import PRECISIONS, Precision
from certify.kernel.problem import Problem
from certify.kernel.rules.point import WitnessBlock
from certify.machine.budget import Budget, OutOfTime
from certify.model.origin import TYPE_NAMES
from certify.pipeline.proving import Run, decide
from certify.search.geometry import Geometry
from certify.search.softmax import SoftmaxSearch

STORED_TYPES = {name: PRECISIONS[short] for short, name in TYPE_NAMES.items()}
# How many products the look at witnesses may take, and how many classes each step may take.
PRODUCTS, GLANCED, SOLVED, SAMPLED_ROWS = 2**29, 256, 8, 1024
# The solves get this share of the run's time, or else this many seconds.
SHARE, LEAST_SECONDS = 0.03, 1.0


def stored_precision(findings: Findings) -> Precision | None:
    """That of the head's own type, if the statement leaves it out and could allow for it."""
    head, origin = findings.head, findings.head.origin
    plain = findings.inquiry.plain and not (findings.statement.precision or findings.model.network)
    unknown = head.soft_cap or origin.unknown_scale or origin.unknown_rounding
    return STORED_TYPES.get(origin.dtype or "") if plain and not unknown else None


def within_own_rounding(findings: Findings, claims: Sequence[int]) -> tuple[int, ...]:
    """Those that are proved, in the time there is, to be within the rounding of the head's type."""
    if claims and (precision := stored_precision(findings)):
        # A precision does not go with every statement, such as one in an unbounded domain.
        with suppress(InputError):
            asked = replace(findings.statement, precision=precision, claims=np.array(claims))
            run = Run(time_limit=findings.patience, jobs=1)
            return decide(findings.head, asked.validated(), run).within_rounding
    return ()


@np.errstate(all="ignore")
def rounding_notice(findings: Findings, seconds: float) -> list[str]:
    """One line or none, after a run that took `seconds`."""
    precision, stored = stored_precision(findings), findings.head.origin.dtype
    if precision is None:
        return []
    # No notice is worth an error, such as that the domain is unbounded.
    with suppress(InputError, OutOfTime, ArithmeticError, np.linalg.LinAlgError):
        if (k := _narrow_class(findings, precision, seconds)) is not None:
            verb = "wins" if findings.verdicts[k] == "argmaxable" else "loses"
            return [
                f"class {k} {verb} by less than the rounding of {stored}, in which the head is "
                f"stored, and others may too: --precision {precision.name} allows for it"
            ]
    return []


def _narrow_class(findings: Findings, precision: Precision, seconds: float) -> int | None:
    head, statement, n = findings.head, findings.statement, findings.head.shape[0]
    winners = _hardest_winners(findings)
    if not len(winners) and not findings.refutations:
        return None
    rows = slice(None, None, 1 + n // SAMPLED_ROWS)
    sample = Model(head.weights[rows], head.bias[rows], None, head.scale, None)
    # That of a typical gap, from a sample of the rows.
    errors = Inference.of(precision, sample, statement.domain).gap_errors
    error = 2 * head.scale * float(np.median(errors))
    # At so low a temperature, the best log odds give the best margin to within E / 8.
    temperature = error / (8 * math.log(n))
    cold = replace(statement, question=Probability(n, 0.5, temperature), margin=0.0)
    geometry = Geometry(Problem(head, cold))
    budget = Budget(time.time() + max(LEAST_SECONDS, SHARE * seconds))
    solved = min(SOLVED, max(1, PRODUCTS // (SOLVED * head.weights.size)))
    for gaps in (lambda: _ceilings(findings, geometry), lambda: _leads(findings, winners)):
        near = {k: abs(gap - statement.margin) for k, gap in gaps().items()}
        for k in [k for k in sorted(near, key=near.__getitem__) if near[k] < error][:solved]:
            search = SoftmaxSearch(geometry, k, np.zeros(0, np.int64), budget)
            enough = -(statement.margin + error) / temperature
            margin = -temperature * search.least_excess(math.log(n), enough)
            if abs(margin - statement.margin) < 0.75 * error:
                return k
    return None


def _hardest_winners(findings: Findings) -> Indices:
    """Those that were decided last. In a large head, not those that won at their start."""
    result = findings.result
    winners = result.certificate.evidence.showing(holds=True).claims[::-1]
    count = min(GLANCED, PRODUCTS // findings.head.weights.size)
    if count < GLANCED:
        count = min(count, len(winners) - result.decided_by.get("starts", 0))
    return winners[:count]


def _ceilings(findings: Findings, geometry: Geometry) -> dict[int, float]:
    """About the most by which each refuted class can win, by its refutation."""
    ceilings = {}
    for k, refutation in list(findings.refutations.items())[-GLANCED:]:
        if len(refutation.rows) * findings.head.shape[1] > PRODUCTS // GLANCED:
            continue
        total = sum(refutation.weights)
        atoms, lengths = geometry.atoms(k, np.array(refutation.rows))
        mean = np.array([weight / total for weight in refutation.weights]) * lengths @ atoms
        ceilings[k] = (geometry.support(mean[:-1]) + mean[-1] + geometry.need) * geometry.logit_unit
    return ceilings


def _leads(findings: Findings, winners: Indices) -> dict[int, float]:
    """By how much each class wins at its witness."""
    if not len(winners):
        return {}
    statement, points = findings.statement, dict[int, Floats]()
    for item in findings.result.certificate.evidence.showing(holds=True).about(winners).items:
        if isinstance(item, WitnessBlock):
            y = item.coordinates.astype(float)
            points |= dict(
                zip(item.claims, y if item.basis is None else y @ item.basis, strict=True)
            )
    block = Points(np.array(list(points), np.int64), np.array(list(points.values())))
    # Only the narrowest wins need a rational witness.
    margins = dict.fromkeys(winners.tolist(), statement.margin)
    if points:
        leads = Filter(Problem(findings.model, statement)).leads(block)
        for k, (_, lead) in zip(block.claims.tolist(), leads, strict=True):
            margins[k] += lead.min(initial=np.inf) * statement.scale
    return margins
