"""`certify compare`."""

from pathlib import Path
from typing import Annotated, Any

from certify.audit import comparison
from certify.audit.findings import Findings, exact_text
from certify.cli.command import (
    AsJson,
    CertificatePath,
    Classes,
    Exit,
    SourceName,
    argument,
    command,
)
from certify.cli.flags import SourceOptions, StatementOptions
from certify.cli.output import progress_bar, say, say_apart, say_fields, say_json, warn
from certify.cli.summary import say_classes
from certify.text import counted

_LISTS = ("found", "misses", "false_alarms", "undecided", "uncovered", "unscanned", "warnings")


@command
def compare(
    path: CertificatePath,
    name: SourceName,
    claims_path: Annotated[Path, argument("CLAIMS", "Flagged indices: lines, CSV or JSON.")],
    statement: StatementOptions,
    reading: SourceOptions,
    classes: Classes = None,
    as_json: AsJson = False,
) -> Exit:
    """Grade an approximate scanner's output against a certificate."""
    source = reading.source(name)
    graded = comparison.compare(
        path, source, claims_path, classes=classes, progress=progress_bar(), **statement.keywords()
    )
    findings = Findings(source.head, graded.result)
    if as_json:
        say_json(_document(findings, graded))
    else:
        _say(findings, graded)
    # Last, so that a perfect grade is not read without them.
    warn(graded.warnings)
    if graded.errors:
        return Exit.REJECTED
    return Exit.UNDECIDED if graded.undecided or graded.uncovered else Exit.DONE


def _document(findings: Findings, graded: comparison.Comparison) -> dict[str, Any]:
    invalid = [
        {
            "class": wrong.index,
            "fault": wrong.fault,
            "rival": wrong.rival,
            "gap": None if wrong.gap is None else exact_text(wrong.gap),
            "point": list(map(exact_text, wrong.point)),
        }
        for wrong in graded.invalid_witnesses
    ]
    return {
        **{name: getattr(graded, name) for name in _LISTS},
        "invalid_witnesses": invalid,
        "precision": graded.precision,
        "recall": graded.recall,
        "evidence": [findings.entry(k) for k in sorted(graded.misses + graded.false_alarms)],
        "statement": findings.statement_json(),
    }


def _say(findings: Findings, graded: comparison.Comparison) -> None:
    def share(value: float | None) -> str:
        return "undefined" if value is None else f"{value:.2%}"

    say_fields(findings.statement_lines())
    say()
    points = graded.witnesses
    faults = {wrong.index: wrong.fault for wrong in graded.invalid_witnesses}
    wrong = [counted(len(graded.misses), "miss"), counted(len(graded.false_alarms), "false alarm")]
    say_fields(
        {
            "Flags": f"{len(graded.found):,} right, {', '.join(wrong)}",
            "Precision": share(graded.precision),
            "Recall": share(graded.recall),
            "Witnesses": f"{len(faults):,} invalid of {points:,}" if points else "none given",
            "Not graded": f"{len(graded.undecided)} undecided, {len(graded.uncovered)} uncovered"
            + f", {len(graded.unscanned):,} not scanned" * bool(graded.unscanned),
        }
    )
    say_classes("Misses", findings, graded.misses, findings.reason)
    say_classes("False alarms", findings, graded.false_alarms, lambda _: "it has a witness")
    say_classes("Invalid witnesses", findings, list(faults), faults.__getitem__)
    if graded.errors:
        say_apart("--json gives the exact evidence for each error.")
