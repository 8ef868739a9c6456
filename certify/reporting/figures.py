"""The figures behind a report, and its table for spreadsheets."""

import csv
import io
import math
from dataclasses import dataclass

import numpy as np

from certify.audit.estimates import estimate_margins
from certify.audit.findings import Findings
from certify.audit.inspection import row_norms
from certify.audit.refinement import Refinement, refine_classes
from certify.audit.refinement_output import ends
from certify.kernel.floats import Floats
from certify.model.duplicates import duplicate_groups
from certify.pipeline.runners import Progress
from certify.text import printable

SHORTLIST = 50
# In a head of up to this many weights, refining a few findings takes no time to speak of.
SMALL_HEAD, REVIVING_TRIALS = 2**14, 20


@dataclass(frozen=True)
class Figures:
    findings: Findings
    # The argmaxable classes with the least estimated margins.
    weakest: dict[int, Refinement]
    margins: Floats
    norms: Floats
    duplicates: list[list[int]]
    # Some unargmaxable classes, for the change of bias that revives them.
    revived: dict[int, Refinement]


def gather_figures(findings: Findings, weakest: int, progress: Progress | None = None) -> Figures:
    margins = estimate_margins(findings)
    if findings.head.origin.unknown_scale:
        weakest = 0
    count = min(SHORTLIST + weakest if weakest else 0, len(findings.result.argmaxable))
    shortlist = np.argsort(margins)[:count].tolist()
    # An estimate may be far too low, so the shortlist is ranked by quick upper bounds.
    rough = refine_classes(findings, shortlist, progress, trials=4)
    chosen = sorted(shortlist, key=lambda k: ends(rough[k].margin)[1] or math.inf)[:weakest]
    refined = refine_classes(findings, chosen, progress)
    for k, refinement in refined.items():
        margins[k] = max(margins[k], ends(refinement.margin)[0] or -math.inf)
    ranked = sorted(chosen, key=lambda k: (refined[k].ray is not None, margins[k]))
    return Figures(
        findings,
        {k: refined[k] for k in ranked},
        margins,
        row_norms(findings.head),
        duplicate_groups(findings.head),
        _revived(findings, weakest, progress),
    )


def _revived(findings: Findings, count: int, progress: Progress | None) -> dict[int, Refinement]:
    head, statement = findings.head, findings.statement
    is_plain = findings.inquiry.plain and not (statement.precision or findings.model.network)
    if not is_plain or head.weights.size > SMALL_HEAD:
        return {}
    dead = list(findings.result.unargmaxable[:count])
    return refine_classes(findings, dead, progress, trials=REVIVING_TRIALS)


def figures_csv(figures: Figures) -> str:
    """One row for each class. A label keeps its quotes, so it is never a formula or a date."""
    findings, text = figures.findings, io.StringIO()
    writer = csv.writer(text)
    names = "class label verdict reason row_norm margin_estimate margin_lower margin_upper"
    writer.writerow(names.split())
    for k, verdict in sorted(findings.verdicts.items()):
        reason = "" if verdict == "argmaxable" else printable(findings.reason(k))
        writer.writerow(
            [
                k,
                findings.inquiry.shown_label(k, None),
                verdict,
                # This reason is the certificate's own text.
                f"no evidence: {reason}" if verdict == "undecided" else reason,
                f"{figures.norms[k]:.6g}" if findings.question.about_classes else "",
                f"{figures.margins[k]:.6g}" if verdict == "argmaxable" else "",
                *(ends(figures.weakest[k].margin) if k in figures.weakest else ("", "")),
            ]
        )
    return text.getvalue()
