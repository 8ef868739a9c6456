"""A refinement in words, and as JSON with the evidence behind every number."""

import math
from typing import Any

from certify.audit.bounds import Bound, Interval, temperature_of
from certify.audit.findings import Findings, evidence_json
from certify.audit.refinement import Refinement
from certify.rounding import float_below, root_above, shown_above, shown_below


def ends(interval: Interval) -> tuple[float | None, float | None]:
    lower, upper = interval.lower, interval.upper
    return lower.value if lower else None, upper.value if upper else None


def refinement_lines(findings: Findings, refinement: Refinement) -> dict[str, str]:
    head, statement, domain = findings.head, findings.statement, findings.statement.domain
    if refinement.ray:
        return {"Best margin": "unbounded: it gains on every rival along a ray in the domain"}
    lines = {"Best margin": f"{_between(*ends(refinement.margin))} {findings.unit}"}
    if refinement.radius and domain.radius_squared is not None:
        lower, upper = ends(refinement.radius)
        name = "radius" if domain.point_name == "z" else f"bound on {domain.point_name}"
        now = f"{float_below(root_above(domain.radius_squared)):.4g}"
        lines["Critical radius"] = (
            f"none: no {name} lets it win"
            if lower == math.inf
            else f"it starts to win at a {name} {_between(lower, upper)} (now {now})"
        )
    if refinement.bias_change:
        name = "Bias decrease" if statement.argmin else "Bias increase"
        lines[name] = f"it revives past a threshold {_between(*refinement.bias_change)}"
    best = refinement.best_probability
    if best and (best.lower or best.upper):
        softmax = f"plain softmax at temperature {temperature_of(head, statement):g}"
        lines["Probability"] = f"{_between(*ends(best))} at best, under {softmax}"
    elif refinement.probability is not None:
        bound = shown_above(refinement.probability)
        softmax = f"plain softmax at temperature {head.origin.temperature:g}"
        lines["Probability"] = f"at most {bound}, under {softmax}"
    elif reason := head.origin.unknown_probability:
        lines["Probability"] = f"no bound, because the model's is no softmax ({reason})"
    elif head.soft_cap is not None:
        lines["Probability"] = "no bound, because the model soft-caps its logits"
    if statement.precision:
        lines["Arithmetic"] = "these bounds are exact, and about the head before it is rounded"
    return lines


def _between(lower: float | None, upper: float | None) -> str:
    if lower is None:
        return "an unknown amount" if upper is None else f"at most {shown_above(upper)}"
    if upper is None:
        return f"at least {shown_below(lower)}"
    return f"between {shown_below(lower)} and {shown_above(upper)}"


def refinement_json(findings: Findings, refinement: Refinement) -> dict[str, Any]:
    margin, radius, argmin = refinement.margin, refinement.radius, findings.statement.argmin
    change = refinement.bias_change and dict(
        zip(("lower", "upper"), refinement.bias_change, strict=True)
    )
    best, temperature = (
        refinement.best_probability,
        temperature_of(findings.head, findings.statement),
    )
    return {
        "margin": {
            **_interval_json(margin),
            "unbounded": refinement.ray is not None,
            "ray": evidence_json(refinement.ray)["point"] if refinement.ray else None,
            "before_soft_cap": findings.head.soft_cap is not None,
        },
        "critical_radius": radius
        and {**_interval_json(radius), "never": ends(radius)[0] == math.inf},
        "bias_increase": None if argmin else change,
        "bias_decrease": change if argmin else None,
        "probability_at_most": refinement.probability_at_most,
        "probability": best and {**_interval_json(best), "temperature": temperature},
    }


def _interval_json(interval: Interval) -> dict[str, Any]:
    def end(name: str, bound: Bound | None) -> dict[str, Any]:
        return {
            name: bound.value if bound and math.isfinite(bound.value) else None,
            f"{name}_evidence": bound and evidence_json(bound.evidence),
        }

    return end("lower", interval.lower) | end("upper", interval.upper)
