"""One offline page, and a table for spreadsheets, from checked findings."""

import csv
import io
import math
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from certify.audit import plots
from certify.audit.estimates import estimate_margins
from certify.audit.findings import Findings, logits, shares
from certify.audit.inspection import row_norms
from certify.audit.refinement import Refinement, refine_classes
from certify.audit.refinement_output import ends, refinement_lines
from certify.base.text import counted, printable, shown_class
from certify.kernel.duplicates import duplicate_groups
from certify.kernel.floats import Floats
from certify.pipeline.runners import Progress

MOST_ROWS, MOST_GROUPS, MOST_MEMBERS = 200, 50, 12
SHORTLIST = 50


@dataclass(frozen=True)
class Report:
    findings: Findings
    # The argmaxable classes with the least estimated margins.
    weakest: dict[int, Refinement]
    margins: Floats
    norms: Floats
    duplicates: list[list[int]]


def build_report(findings: Findings, weakest: int, progress: Progress | None = None) -> Report:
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
    return Report(
        findings,
        {k: refined[k] for k in ranked},
        margins,
        row_norms(findings.head),
        duplicate_groups(findings.head),
    )


def report_html(report: Report, certificate_name: str) -> str:
    import jinja2

    findings, head = report.findings, report.findings.head
    by_class = findings.question.about_classes
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(printable=printable, counted=counted)
    template = files("certify.audit").joinpath("report.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        head=head,
        result=findings.result,
        statement=findings.statement,
        findings=findings,
        certificate_name=certificate_name,
        words=findings.words,
        named=lambda k, width=40: shown_class(head, k, width),
        rivals=lambda k: [pair for pair in shares(findings.refutations[k])[:3] if pair[1] >= 0.005],
        weakest={
            k: refinement_lines(findings, refinement) for k, refinement in report.weakest.items()
        },
        duplicates=report.duplicates,
        unit=logits(head),
        plot=plots.margin_plot(findings, report.norms, report.margins) if by_class else None,
        regions=plots.region_plot(findings) if by_class and head.shape[1] == 2 else None,
        size=plots,
        most={"rows": MOST_ROWS, "groups": MOST_GROUPS, "members": MOST_MEMBERS},
    )


def report_csv(report: Report) -> str:
    """One row for each class. A label keeps its quotes, so it is never a formula or a date."""
    findings, text = report.findings, io.StringIO()
    writer = csv.writer(text)
    names = "class label verdict reason row_norm margin_estimate margin_lower margin_upper"
    writer.writerow(names.split())
    for k, verdict in sorted(findings.verdicts.items()):
        reason = "" if verdict == "argmaxable" else printable(findings.reason(k))
        writer.writerow(
            [
                k,
                findings.words.shown_label(k, None),
                verdict,
                # This reason is the certificate's own text.
                f"no evidence: {reason}" if verdict == "undecided" else reason,
                f"{report.norms[k]:.6g}" if findings.question.about_classes else "",
                f"{report.margins[k]:.6g}" if verdict == "argmaxable" else "",
                *(ends(report.weakest[k].margin) if k in report.weakest else ("", "")),
            ]
        )
    return text.getvalue()
