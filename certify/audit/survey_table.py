"""A survey's rows, and their CSV file."""

import codecs
import csv
import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from certify.machine.files import atomic_write
from certify.model.origin import Origin
from certify.pipeline.result import Result
from certify.pipeline.tabular import Tabular
from certify.text import counted, printable

# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class SurveyRow:
    """With an `error`, nothing else is known."""

    source: str
    classes: int | None = None
    features: int | None = None
    domain: str | None = None
    argmaxable: int | None = None
    unargmaxable: int | None = None
    undecided: int | None = None
    within_rounding: int | None = None
    # The unargmaxable classes.
    findings: tuple[int, ...] | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()
    seconds: float | None = None
    # Whether the certificate was already there, and was only checked.
    reused: bool | None = None
    certificate: str | None = None
    revision: str | None = None
    sha256: str | None = None


@dataclass(frozen=True, repr=False)
class Survey(Tabular):
    _rows: tuple[SurveyRow, ...]

    def rows(self) -> list[dict[str, Any]]:
        """One for each head, in order."""
        return [dict(vars(row)) for row in self._rows]

    def _headline(self) -> str:
        rows = self._rows
        counts = {
            "with findings": sum(bool(row.unargmaxable or row.within_rounding) for row in rows),
            "with undecided classes": sum(bool(row.undecided) for row in rows),
            "failed": sum(row.error is not None for row in rows),
        }
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        return f"{counted(len(rows), 'head')}: {kinds}"

    def _notable_rows(self) -> list[dict[str, Any]]:
        shown = ("source", "domain", "argmaxable", "unargmaxable", "undecided", "error")
        return [{name: row[name] for name in shown} for row in self.rows()]


def row_of(
    name: str, origin: Origin, output: Path | None, result: Result, seconds: float, *, reused: bool
) -> SurveyRow:
    statement = result.certificate.statement
    return SurveyRow(
        name,
        *statement.shape,
        domain=str(result.domain),
        argmaxable=len(result.argmaxable),
        unargmaxable=len(result.unargmaxable),
        undecided=len(result.undecided),
        within_rounding=len(result.within_rounding) if statement.precision else None,
        findings=result.unargmaxable,
        warnings=origin.warnings_for(from_inputs=bool(result.domain.inputs)) + result.warnings,
        seconds=round(seconds, 3),
        reused=reused,
        certificate=None if output is None else str(output),
        revision=origin.revision,
        sha256=statement.sha256,
    )


def write_csv(survey: Survey, path: str | os.PathLike[str]) -> None:
    text, rows = io.StringIO(), survey.rows()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    for row in rows:
        row["warnings"] = "; ".join(row["warnings"])
        # Without its brackets, a list such as 4, 7 could be read as a number or a date.
        row["findings"] = None if row["findings"] is None else str(list(row["findings"]))
        writer.writerow({name: _as_text(x) if isinstance(x, str) else x for name, x in row.items()})
    content = text.getvalue()
    with atomic_write(path) as file:
        # Excel needs the byte order mark to see UTF-8, and scripts are better off without it.
        file.write(content.encode("ascii" if content.isascii() else "utf-8-sig"))


def is_survey(path: str | os.PathLike[str]) -> bool:
    """Whether `write_csv` wrote this file."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(64).removeprefix(codecs.BOM_UTF8).startswith(b"source,classes,")
    return False


def _as_text(text: str) -> str:
    return "'" * text.lstrip().startswith(_FORMULA_STARTS) + printable(text)
