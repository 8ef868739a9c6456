"""`certify survey`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from certify.audit import surveying
from certify.audit.surveying import Survey, SurveyRow, UnwrittenTable
from certify.cli.command import (
    OUTPUT,
    AsJson,
    Classes,
    Data,
    Exit,
    TextFile,
    argument,
    command,
    option,
)
from certify.cli.flags import GateOptions, RunOptions, SourceOptions, StatementOptions
from certify.cli.output import say, say_apart, say_fields, say_json, say_table, warn
from certify.text import shown_ranges

_MOST_LINES = 50


@command
def survey(
    sources: Annotated[list[str], argument("SOURCE...", "Names, files, folders or 3-D arrays.")],
    statement: StatementOptions,
    gating: GateOptions,
    reading: SourceOptions,
    running: RunOptions,
    table: Annotated[
        Path | None, option("--csv", "Write a row for each head.", "FILE"), OUTPUT
    ] = None,
    folder: Annotated[
        Path | None,
        option("-o --certificates", "Keep them here, and skip what is proved.", "FOLDER"),
    ] = None,
    classes: Classes = None,
    data: Data = None,
    text: TextFile = None,
    as_json: AsJson = False,
) -> Exit:
    """Ask one question of many heads, and write a row for each."""
    unwritten = None
    try:
        found = surveying.survey(
            sources,
            classes=classes,
            data=data,
            text=text,
            csv=table,
            certificates=folder,
            load=reading.given(),
            **statement.keywords(),
            **vars(gating),
            **running.keywords(),
        )
    except UnwrittenTable as error:
        found, table, unwritten = error.survey, None, str(error)
    rows = found._rows
    if as_json:
        say_json({"rows": found.rows()})
    else:
        _say_rows(found, table, folder)
    _say_trouble(rows)
    if unwritten:
        say(("error: ", "bold red"), unwritten, stderr=True)
    if unwritten or any(row.error is not None for row in rows):
        return Exit.BAD_INPUT
    if any(row.passed is False for row in rows):
        return Exit.REJECTED
    return Exit.UNDECIDED if any(row.undecided for row in rows) else Exit.DONE


def _say_rows(found: Survey, table: Path | None, folder: Path | None) -> None:
    rows = found._rows
    counts = ["argmaxable", "unargmaxable", "undecided"]
    counts += ["within_rounding"] * any(row.within_rounding is not None for row in rows)
    titles = [name.replace("_", " ").capitalize() for name in counts]
    lines = [["", "Source", *titles, "Domain", "Findings"]]
    lines[0].append("Gate" * any(row.gate for row in rows))
    shown = rows[:_MOST_LINES] if table else rows
    for row in shown:
        if row.error is None:
            cells = [f"{getattr(row, name):,}" for name in counts]
            cells += [str(row.domain), shown_ranges(list(row.findings or ()), 4)]
        else:
            cells = [*"-" * len(counts), "failed", ""]
        lines.append(["", row.source, *cells, row.gate or ""])
    say_table(lines, indent="")
    if len(shown) < len(rows):
        say(f"… and {len(rows) - len(shown):,} more in {table}")
    say_apart((found._headline(), "bold"))
    if table:
        say_fields({"Table": str(table)})
    if folder:
        reused = sum(bool(row.reused) for row in rows)
        say_fields({"Proofs": f"in {folder}; {reused:,} were there already, and were checked"})


def _say_trouble(rows: Sequence[SurveyRow]) -> None:
    """Each warning once, however many heads share it."""
    sources = defaultdict(list)
    for row in rows:
        for warning in row.warnings:
            sources[warning].append(row.source)
    for warning, (first, *others) in sources.items():
        warn([first + f" and {len(others):,} more" * bool(others) + f": {warning}"])
    for row in rows:
        if row.error is not None:
            where = "" if row.source in row.error else f"{row.source}: "
            say(("error: ", "bold red"), where + row.error, stderr=True)
