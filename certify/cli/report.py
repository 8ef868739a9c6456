"""`certify report`."""

from pathlib import Path
from typing import Annotated

from certify.audit.explanation import refinement_json
from certify.audit.findings import Findings
from certify.cli.command import (
    OUTPUT,
    AsJson,
    CertificatePath,
    Data,
    Exit,
    RefiningLimit,
    SourceName,
    TextFile,
    command,
    option,
)
from certify.cli.flags import SourceOptions, StatementOptions
from certify.cli.output import progress_bar, warn
from certify.cli.summary import summarise
from certify.kernel.errors import require
from certify.reporting import publishing


@command
def report(
    path: CertificatePath,
    name: SourceName,
    statement: StatementOptions,
    reading: SourceOptions,
    page: Annotated[
        Path | None,
        option("-o --output", "Write the page here; a short form if .md.", "FILE"),
        OUTPUT,
    ] = None,
    table: Annotated[
        Path | None, option("--csv", "Write a row for each class.", "FILE"), OUTPUT
    ] = None,
    weakest: Annotated[int, option("--weakest", "Classes to refine; 10 by default.", "N")] = 10,
    time_limit: RefiningLimit = None,
    data: Data = None,
    text: TextFile = None,
    as_json: AsJson = False,
) -> Exit:
    """Verify a certificate, then write one offline page for whoever signs off the model."""
    outputs = {name: str(file) for name, file in (("Page", page), ("Table", table)) if file}
    require(outputs or as_json, "say where the report goes: -o report.html, --csv FILE or --json")
    source = reading.source(name)
    made = publishing.report(
        path,
        source,
        page,
        csv=table,
        weakest=weakest,
        time_limit=time_limit,
        data=data,
        text=text,
        progress=progress_bar(),
        **statement.keywords(),
    )
    warn(made.result.warnings)
    findings = Findings(source.head, made.result)
    extra: dict[str, object] = {name.lower(): file for name, file in outputs.items()}
    if as_json:
        extra["duplicates"] = made.duplicates
        extra["weakest"] = [
            {
                "class": k,
                "label": findings.inquiry.label(k),
                **refinement_json(findings, refinement),
            }
            for k, refinement in made.weakest._refinements.items()
        ]
    return summarise(findings, as_json=as_json, fields=outputs, extra=extra, gating=False)
