"""One question, asked of many heads: a row for each, and their CSV file."""

import codecs
import csv
import io
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.errors import CertifyError, InputError, require
from certify.kernel.statement import Statement
from certify.machine.files import (
    atomic_write,
    require_distinct,
    require_folder,
    require_writable,
    starts_with,
)
from certify.machine.outputs import SURVEY_TABLE
from certify.model.head import Head
from certify.model.origin import Origin
from certify.pipeline.asking import Request, SomeClasses, SomeDomain
from certify.pipeline.checking import check, open_certificate
from certify.pipeline.gate import Gate, Watch, gate_line
from certify.pipeline.proving import Run
from certify.pipeline.result import Result
from certify.pipeline.runners import Progress
from certify.pipeline.spreading import Spreader
from certify.pipeline.tabular import Tabular
from certify.sources.choices import Choices
from certify.sources.many import Member, members
from certify.sources.texts import data_or_text, path_of
from certify.text import counted, printable

# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")

# Heads that wait for each worker, so that none is idle and few are in memory.
_QUEUED = 4
_LONGEST_STEM = 120
# How a file that `write_csv` wrote begins.
_CSV_STARTS = (b"source,classes,", codecs.BOM_UTF8 + b"source,classes,")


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
    # With a gate: whether it was passed, and its outcome in words.
    passed: bool | None = None
    gate: str | None = None
    # Whether the verdicts are about the last layer or the whole model, in words.
    scope: str | None = None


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
        if any(row.gate for row in rows):
            counts["stopped by the gate"] = sum(row.passed is False for row in rows)
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        scopes = sorted({row.scope for row in rows if row.scope})
        return ", ".join([f"{counted(len(rows), 'head')}: {kinds}", *scopes])

    def _notable_rows(self) -> list[dict[str, Any]]:
        shown = ("source", "domain", "argmaxable", "unargmaxable", "undecided", "error")
        return [{name: row[name] for name in shown} for row in self.rows()]


class UnwrittenTable(InputError):
    """The heads were surveyed, but their CSV file could not be written."""

    survey: Survey


def row_of(
    name: str,
    origin: Origin,
    watch: Watch | None,
    output: Path | None,
    result: Result,
    seconds: float,
    *,
    reused: bool,
) -> SurveyRow:
    statement, gate = result.certificate.statement, None
    if watch:
        result = watch.judged(result)
        gate = gate_line(result, origin)
    return SurveyRow(
        name,
        *statement.shape,
        domain=str(result.domain),
        argmaxable=len(result.argmaxable),
        unargmaxable=len(result.unargmaxable),
        undecided=len(result.undecided),
        within_rounding=len(result.within_rounding) if statement.two_parts else None,
        findings=result.unargmaxable,
        warnings=origin.warnings_for(from_inputs=bool(result.domain.inputs)) + result.warnings,
        seconds=round(seconds, 3),
        reused=reused,
        certificate=None if output is None else str(output),
        revision=origin.revision,
        sha256=statement.sha256,
        passed=result.passed,
        gate=gate,
        scope=result._scope,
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
    with atomic_write(path, SURVEY_TABLE) as file:
        # Excel needs the byte order mark to see UTF-8, and scripts are better off without it.
        file.write(content.encode("ascii" if content.isascii() else "utf-8-sig"))


def _as_text(text: str) -> str:
    return "'" * text.lstrip().startswith(_FORMULA_STARTS) + printable(text)


def survey(
    sources: object,
    domain: SomeDomain = None,
    *,
    classes: SomeClasses = None,
    margin: float | None = 0.0,
    exclude: SomeClasses = (),
    data: object = None,
    text: object = None,
    csv: str | os.PathLike[str] | None = None,
    certificates: str | os.PathLike[str] | None = None,
    load: Mapping[str, Any] | None = None,
    solver: str = "auto",
    screen: bool = True,
    device: str = "auto",
    time_limit: float | None = None,
    jobs: int | None = None,
    client: Any = None,
    progress: Progress | None = None,
    **question: Any,
) -> Survey:
    """Prove many heads, and give a row for each, in order. One that fails is a row with an error.

    `sources` is a list of sources, or a mapping from names to them. A folder stands for the models
    in it, and a 3-D array for its matrices. `load` holds keywords of `certify.load`. `domain`,
    `classes` and `exclude` may be functions of the head. With `certificates`, they are kept in
    that folder, and one that is already there is checked and not proved again. The rest is as for
    `prove`, gates too; the time limit is for each head.
    """
    run = Run(solver, screen, device, time_limit, jobs, client)
    gate, question = Gate.among({name: _kept(value) for name, value in question.items()})
    request = Request(domain, _kept(classes), margin, _kept(exclude), question)
    data = data_or_text(data, _kept(text))
    require("rules" not in request.given, "survey takes no --rules: prove each model with them")
    choices = Choices(**(load or {}))
    choices = replace(choices, multi_label=choices.multi_label or request.about_labels)
    options = [*request.given.values(), *choices.given().values(), path_of(data)]
    options += vars(gate).values() if gate else ()
    # An earlier survey's table may lie among the heads. Any other file there could be one.
    earlier = csv if csv is not None and starts_with(Path(csv), *_CSV_STARTS) else None
    paths = [x for x in (earlier, certificates, *options) if isinstance(x, str | os.PathLike)]
    heads = members(sources, choices, {Path(os.path.realpath(path)) for path in paths})
    require(heads, "there is nothing to survey")
    if csv is not None:
        require_distinct(csv, *options, *(head.path for head in heads))
        require_writable(csv, SURVEY_TABLE)
    rows, tell = [], progress or (lambda *_: None)
    tell("survey", 0, len(heads))
    with ExitStack() as cleanup:
        spreader = Spreader(run, data, cleanup)
        for row in _rows(heads, _outputs(heads, certificates), request, gate, spreader):
            rows.append(row)
            tell("survey", len(rows), len(heads))
    found = Survey(tuple(rows))
    if csv is not None:
        try:
            write_csv(found, csv)
        except InputError as error:
            unwritten = UnwrittenTable(str(error))
            unwritten.survey = found
            raise unwritten from error
    return found


def _kept(value: Any) -> Any:
    """An iterator would be empty for every head but the first."""
    return list(value) if isinstance(value, Iterator) else value


def _outputs(heads: list[Member], folder: str | os.PathLike[str] | None) -> list[Path | None]:
    """A file for each head, named after its source."""
    if folder is None:
        return [None] * len(heads)
    require_folder(folder, "keep certificates", parents=True)
    paths: dict[str, Path | None] = {}
    for head in heads:
        stem = re.sub(r"(?a)[^\w.-]+", "_", head.name)[-_LONGEST_STEM:].strip("._-") or "head"
        name, copies = stem, 1
        while name.casefold() in paths:
            name = f"{stem}~{(copies := copies + 1)}"
        paths[name.casefold()] = Path(folder, f"{name}.cert")
    return list(paths.values())


def _rows(
    heads: list[Member],
    outputs: list[Path | None],
    request: Request,
    gate: Gate | None,
    spreader: Spreader,
) -> Iterator[SurveyRow]:
    waiting: deque[tuple[str, Callable[[], SurveyRow]]] = deque()
    for done, (head, output) in enumerate(zip(heads, outputs, strict=True)):
        try:
            started = _start(head, output, request, gate, spreader, len(heads) - done)
            waiting.append((head.name, started))
        except Exception as error:
            waiting.append((head.name, partial(SurveyRow, head.name, error=_reason(error))))
        while len(waiting) > _QUEUED * spreader.width:
            yield _finish(*waiting.popleft())
    yield from (_finish(*pending) for pending in waiting)


def _start(
    member: Member,
    output: Path | None,
    request: Request,
    gate: Gate | None,
    spreader: Spreader,
    left: int,
) -> Callable[[], SurveyRow]:
    head = member.load()
    statement, started = request.statement(head), time.monotonic()
    watch = Watch(gate, head, statement, statement.claims, spreader.data) if gate else None
    # Without the head, which may be large, so that only one is in memory at a time.
    row = partial(row_of, member.name, head.origin, watch, output)
    if output and (checked := _already_proved(output, head, statement, request, spreader)):
        return partial(row, checked, time.monotonic() - started, reused=True)
    pending = spreader.start(head, statement, output, left)
    return lambda: row(*pending(), reused=False)


def _already_proved(
    path: Path, head: Head, statement: Statement, request: Request, spreader: Spreader
) -> Result | None:
    """A certificate in the folder is as untrusted as any other."""
    with suppress(CertifyError):
        found = (file := open_certificate(path)).statement
        # Format 2's bound on rounding is another, so such a proof is only a start.
        is_same = not (found.differences(statement) or found.single_bound)
        if is_same and np.array_equal(found.claims, statement.claims):
            result = check(file, head, jobs=spreader.jobs, data=spreader.data, **request.keywords)
            return None if result.undecided else result
    return None


def _finish(name: str, pending: Callable[[], SurveyRow]) -> SurveyRow:
    try:
        return pending()
    except Exception as error:
        return SurveyRow(name, error=_reason(error))


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, CertifyError) else f"the proof crashed: {error!r}"
