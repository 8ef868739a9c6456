"""Why classes can or cannot win, with their bounds as rows, in words and as JSON."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from certify.audit.bounds import Bound, Interval, save, temperature_of
from certify.audit.findings import Findings, evidence_json, verified
from certify.audit.network_causes import ConstantFeatures, buried_by, constant_features
from certify.audit.refinement import Refinement, refine_classes, refining_budget, time_warnings
from certify.kernel.errors import require
from certify.kernel.floats import Floats
from certify.machine.files import require_folder
from certify.pipeline.asking import SomeClasses
from certify.pipeline.checking import CertificateLike
from certify.pipeline.result import Result
from certify.pipeline.runners import Progress
from certify.pipeline.tabular import FrozenMapping, Tabular
from certify.rounding import float_below, root_above, shown_above, shown_below
from certify.text import counted


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Tabular):
    # Its `witness` and `refutation` give the evidence.
    result: Result
    classes: tuple[int, ...]
    _rows: tuple[Mapping[str, Any], ...]
    _refinements: Mapping[int, Refinement]
    # These two are for a box of inputs alone.
    constant_features: ConstantFeatures | None = None
    _input_shape: tuple[int, ...] = (-1,)

    def inputs(self) -> Floats:
        """The winning input of each argmaxable class, as a batch for the model."""
        require(self.result.domain.inputs, "the certificate is about features, and has no inputs")
        points = [self.result.witness(k) for k in self.classes if k in self.result.argmaxable]
        require(points or not self.result.rules, "no rule is broken, so there is no input to save")
        require(points, "only a class that can win has an input: name one with --classes")
        batch = np.array(points, float).reshape(len(points), *self._input_shape)
        with np.errstate(over="ignore"):
            narrow = batch.astype(np.float32)
        exact = narrow.reshape(len(points), -1).tolist() == list(map(list, points))
        return narrow if exact else batch

    def rows(self) -> list[dict[str, Any]]:
        """Each class's verdict and reason, and its bounds if they were refined."""
        return [dict(row) for row in self._rows]

    def _headline(self) -> str:
        if self.result.rules:
            return self.result._headline()
        noun = self.result.certificate.statement.question.noun
        return f"{counted(len(self.classes), noun)}, {self.result._scope}; {self.result.domain}"


def explain(
    certificate: CertificateLike,
    source: object,
    *,
    classes: SomeClasses = None,
    refine: bool = False,
    save_bounds: str | os.PathLike[str] | None = None,
    time_limit: float | None = None,
    data: object = None,
    text: object = None,
    progress: Progress | None = None,
    **expected: Any,
) -> Explanation:
    """Verify a certificate, and explain `classes`: by default, all that are not argmaxable.

    `refine` calls solvers to bound each one's best margin, critical radius and probability.
    `save_bounds` does so too, and names a folder for a certificate of each end of each interval.
    Refining stops after `time_limit` seconds: by default 600, or 15 for a network.
    With `data` or `text`, the classes that it never shows are explained too.
    Further keywords state what the certificate must be about, as for `check`.
    """
    findings = verified(
        certificate, source, classes=classes, data=data, text=text, progress=progress, **expected
    )
    if (result := findings.result).rules:
        require(not refine and save_bounds is None, "--refine does not apply to rules")
        shape = findings.head.graph and findings.head.graph.input_shape
        rows = tuple(result.rows())
        return Explanation(result, result.argmaxable, rows, FrozenMapping({}), None, shape or (-1,))
    verdicts, named = findings.verdicts, classes is not None
    unseen = set(findings.result.data.never_seen if findings.result.data else ())
    chosen = [k for k in sorted(verdicts) if named or verdicts[k] != "argmaxable" or k in unseen]
    refined, refine = {}, refine or save_bounds is not None
    warnings = list(findings.result.warnings)
    if save_bounds is not None:
        require_folder(save_bounds, "save bounds")
    if refine:
        decided = [k for k in chosen if verdicts[k] != "undecided"]
        budget = refining_budget(findings, time_limit)
        refined = refine_classes(findings, decided, budget, progress, probabilities=True)
        warnings += time_warnings(refined.values())
    if save_bounds is not None:
        for refinement in refined.values():
            warnings += save(refinement.intervals, Path(save_bounds))
    rows = tuple(
        findings.row(k)
        | findings.result._record(k)
        | (bounds_row(findings, refined.get(k, Refinement())) if refine else {})
        for k in chosen
    )
    result = replace(findings.result, warnings=tuple(warnings))
    explanation = Explanation(result, tuple(chosen), rows, FrozenMapping(refined))
    if not findings.model.network:
        return explanation
    if progress:
        progress("looking for causes", 0, 0)
    return _through_layers(findings, explanation)


def _through_layers(findings: Findings, explanation: Explanation) -> Explanation:
    chosen, graph = explanation.classes, findings.head.graph
    causes = buried_by(findings, [k for k in chosen if findings.verdicts[k] == "unargmaxable"])
    return replace(
        explanation,
        _rows=tuple(row | {"buried_by": causes.get(row["class"])} for row in explanation.rows()),
        constant_features=constant_features(findings),
        _input_shape=(graph and graph.input_shape) or (-1,),
    )


def bounds_row(findings: Findings, refinement: Refinement) -> dict[str, float | None]:
    """None where nothing was proved."""
    unknown = None, None
    bias = "bias_decrease" if findings.statement.argmin else "bias_increase"
    intervals = {
        "margin": (math.inf, math.inf) if refinement.ray else refinement.margin.ends,
        "critical_radius": refinement.radius.ends if refinement.radius else unknown,
        bias: refinement.bias_change or unknown,
        "probability": (refinement.best_probability or Interval()).ends,
    }
    row: dict[str, float | None] = {}
    for name, (lower, upper) in intervals.items():
        row |= {f"{name}_lower": lower, f"{name}_upper": upper}
    return row | {"probability_at_most": refinement.probability_at_most}


def refinement_lines(findings: Findings, refinement: Refinement) -> dict[str, str]:
    head, statement, domain = findings.head, findings.statement, findings.statement.domain
    if refinement.ray:
        return {"Best margin": "unbounded: it gains on every rival along a ray in the domain"}
    lines = {"Best margin": f"{_between(*refinement.margin.ends)} {findings.unit}"}
    if refinement.radius and domain.radius_squared is not None:
        lower, upper = refinement.radius.ends
        name = "radius" if domain.point_name == "z" else f"bound on {domain.point_name}"
        now = f"{float_below(root_above(domain.radius_squared)):.4g}"
        lines["Critical radius"] = (
            f"none: no {name} lets it win"
            if lower == math.inf
            else f"it starts to win at a {name} {_between(lower, upper)} (now {now})"
        )
    if refinement.bias_change:
        name = "Bias decrease" if statement.argmin else "Bias increase"
        if not head.bias.any():
            name = "Bias to subtract" if statement.argmin else "Bias to add"
        amount = _between(*refinement.bias_change)
        lines[name] = f"it revives past a threshold {amount}, if no other class changes"
    best = refinement.best_probability
    if best and (best.lower or best.upper):
        softmax = f"plain softmax at temperature {temperature_of(head, statement):g}"
        lines["Probability"] = f"{_between(*best.ends)} at best, under {softmax}"
    elif refinement.probability is not None:
        softmax = f"plain softmax at temperature {head.origin.temperature:g}"
        lines["Probability"] = f"at most {shown_above(refinement.probability)}, under {softmax}"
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
        and {**_interval_json(radius), "never": radius.ends[0] == math.inf},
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
