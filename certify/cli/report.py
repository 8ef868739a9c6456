"""`certify report`."""

from pathlib import Path
from typing import Annotated

from certify.audit.findings import Findings
from certify.audit.refinement_output import refinement_json
from certify.cli.command import AsJson, CertificatePath, Data, Exit, Source, command, option
from certify.cli.opening import open_pair
from certify.cli.output import progress_bar, warn
from certify.cli.question_options import QuestionFlags
from certify.cli.source_options import SourceOptions
from certify.cli.statement_options import StatementOptions
from certify.cli.summary import summarise
from certify.kernel.errors import InputError
from certify.reporting import publishing


@command
def report(
    path: CertificatePath,
    source: Source,
    statement: StatementOptions,
    question: QuestionFlags,
    reading: SourceOptions,
    page: Annotated[
        Path | None, option("-o --output", "Write the page here; a short form if .md.", "FILE")
    ] = None,
    table: Annotated[Path | None, option("--csv", "Write a row for each class.", "FILE")] = None,
    weakest: Annotated[int, option("--weakest", "Classes to refine; 10 by default.", "N")] = 10,
    data: Data = None,
    as_json: AsJson = False,
) -> Exit:
    """Verify a certificate, then write one offline page for whoever signs off the model."""
    outputs = {name: str(file) for name, file in (("Page", page), ("Table", table)) if file}
    if not outputs and not as_json:
        raise InputError("say where the report goes: -o report.html, --csv FILE or --json")
    inputs = [data, *statement.files, *vars(question).values(), *vars(reading).values()]
    publishing.require_outputs(page, table, weakest, path, source, *inputs)
    pair = open_pair(path, source, reading)
    with progress_bar() as progress:
        made = publishing.report(
            pair.file,
            pair.head,
            page,
            csv=table,
            weakest=weakest,
            data=data,
            progress=progress,
            **pair.expected(statement, question),
        )
    warn(made.result.warnings)
    findings = Findings(pair.head, made.result)
    extra: dict[str, object] = {name.lower(): file for name, file in outputs.items()}
    if as_json:
        extra["duplicates"] = made.duplicates
        extra["weakest"] = [
            {"class": k, "label": findings.words.label(k), **refinement_json(findings, refinement)}
            for k, refinement in made.weakest._refinements.items()
        ]
    return summarise(findings, None, as_json=as_json, fields=outputs, extra=extra)
