"""`certify report`."""

from pathlib import Path
from typing import Annotated

from certify.audit.refinement_output import refinement_json
from certify.audit.report import build_report, report_csv, report_html
from certify.base.files import atomic_write, require_distinct, require_writable
from certify.cli.command import AsJson, CertificatePath, Exit, Source, command, option
from certify.cli.opening import open_pair
from certify.cli.output import progress_bar
from certify.cli.question_options import QuestionFlags
from certify.cli.source_options import SourceOptions
from certify.cli.statement_options import StatementOptions
from certify.cli.summary import summarise
from certify.kernel.errors import InputError


@command
def report(
    path: CertificatePath,
    source: Source,
    statement: StatementOptions,
    question: QuestionFlags,
    reading: SourceOptions,
    page: Annotated[Path | None, option("-o --output", "Write the page here.", "HTML")] = None,
    table: Annotated[Path | None, option("--csv", "Write a row for each class.", "FILE")] = None,
    weakest: Annotated[int, option("--weakest", "Classes to refine; 10 by default.", "N")] = 10,
    as_json: AsJson = False,
) -> Exit:
    """Verify a certificate, then write one offline page for whoever signs off the model."""
    outputs = {name: file for name, file in (("Page", page), ("Table", table)) if file}
    if not outputs and not as_json:
        raise InputError("say where the report goes: -o report.html, --csv FILE or --json")
    if weakest < 0:
        raise InputError(f"--weakest must be at least 0, not {weakest}")
    if page and table and page.resolve() == table.resolve():
        raise InputError("-o and --csv name the same file")
    for output in outputs.values():
        require_writable(output)
        inputs = [*statement.files, *vars(question).values(), *vars(reading).values()]
        require_distinct(output, path, source, *inputs)
    findings = open_pair(path, source, reading).checked(statement, question)
    with progress_bar() as progress:
        built = build_report(findings, weakest, progress)
    if page:
        with atomic_write(page) as file:
            file.write(report_html(built, path.name).encode())
    if table:
        with atomic_write(table) as file:
            # The byte order mark tells Excel that this is UTF-8.
            file.write(report_csv(built).encode("utf-8-sig"))
    written = {name: str(file) for name, file in outputs.items()}
    extra: dict[str, object] = {name.lower(): file for name, file in written.items()}
    if as_json:
        extra["duplicates"] = built.duplicates
        extra["weakest"] = [
            {"class": k, "label": findings.words.label(k), **refinement_json(findings, refinement)}
            for k, refinement in built.weakest.items()
        ]
    return summarise(findings, None, as_json=as_json, fields=written, extra=extra)
