"""Verifies a certificate, and writes its report: as a web page, or in short as Markdown."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from certify.audit.explanation import Explanation, bounds_row
from certify.audit.findings import verified
from certify.kernel.errors import require
from certify.machine.files import atomic_write, require_distinct, require_writable
from certify.pipeline.checking import IN_MEMORY, CertificateLike, opened
from certify.pipeline.result import Result
from certify.pipeline.runners import Progress
from certify.pipeline.tabular import FrozenMapping
from certify.reporting.commands import commands_for
from certify.reporting.content import card_content, page_content
from certify.reporting.figures import Figures, figures_csv, gather_figures
from certify.reporting.names import Quoted
from certify.reporting.terms import Glossary
from certify.text import counted, printable

MARKDOWN = (".md", ".markdown")


@dataclass(frozen=True, eq=False)
class Report:
    result: Result
    # The argmaxable classes with the least margins, the weakest first.
    weakest: Explanation
    # Groups of classes with the same row.
    duplicates: tuple[tuple[int, ...], ...]


def report(
    certificate: CertificateLike,
    source: object,
    output: str | os.PathLike[str] | None = None,
    *,
    csv: str | os.PathLike[str] | None = None,
    weakest: int = 10,
    data: object = None,
    progress: Progress | None = None,
    **expected: Any,
) -> Report:
    """Verify a certificate, then write a page to `output` and a row for each class to `csv`.

    An `output` that ends in .md gets a short form, for a model card.
    `data`, and keywords that state what the certificate must be about, are as for `check`.
    """
    require_outputs(output, csv, weakest, certificate, source, data, *expected.values())
    file, head = opened(certificate, source)
    require_outputs(output, csv, weakest, head.origin.source)
    findings = verified(file, head, data=data, progress=progress, **expected)
    built = gather_figures(findings, weakest, progress)
    if output is not None:
        rows_path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        write_page(built, Path(output), None if file.name == IN_MEMORY else file.name, rows_path)
    if csv is not None:
        with atomic_write(csv) as table:
            # The byte order mark tells Excel that this is UTF-8.
            table.write(figures_csv(built).encode("utf-8-sig"))
    rows: tuple[Mapping[str, Any], ...] = tuple(
        findings.row(k) | bounds_row(findings, bounds) for k, bounds in built.weakest.items()
    )
    return Report(
        findings.result,
        Explanation(findings.result, tuple(built.weakest), rows, FrozenMapping(built.weakest)),
        tuple(map(tuple, built.duplicates)),
    )


def require_outputs(
    page: str | os.PathLike[str] | None,
    table: str | os.PathLike[str] | None,
    weakest: int,
    *inputs: object,
) -> None:
    """Fail now, rather than after the long work."""
    require(weakest >= 0, f"--weakest must be at least 0, not {weakest}")
    outputs = [Path(path) for path in (page, table) if path is not None]
    distinct = {path.resolve() for path in outputs}
    require(len(distinct) == len(outputs), "-o and --csv name the same file")
    for output in outputs:
        require_writable(output)
        require_distinct(output, *inputs)


def write_page(figures: Figures, path: Path, certificate: str | None, data: str | None) -> None:
    """Also writes, beside it, any lists and bounds that its command reads.

    `certificate` and `data` are the paths to name in that command, where there are such files.
    """
    commands = commands_for(figures.findings, certificate, data, path)
    if path.suffix.lower() in MARKDOWN:
        text = _render("card.md.jinja", card_content(figures, commands))
    else:
        text = _render("page.html.jinja", page_content(figures, commands))
    for target, contents in (*commands.files.items(), (path, text)):
        with atomic_write(target) as file:
            file.write(contents.encode())


def _render(template: str, content: dict[str, Any]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("certify.reporting"),
        autoescape=".html" in template,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    glossary = Glossary()

    # Asking for the context keeps Jinja from explaining a constant early, when it compiles.
    @jinja2.pass_context
    def explained(_: object, sentence: str) -> str:
        return type(sentence)(glossary.explained(sentence))

    environment.filters.update(
        printable=printable,
        counted=counted,
        explained=explained,
        decimals=_decimals,
        code=_code,
        fenced=_fenced,
    )
    environment.tests["quoted"] = lambda part: isinstance(part, Quoted)
    return environment.get_template(template).render(content)


def _decimals(text: str) -> str:
    """With 0.000029 for 2.9e-05."""
    return re.sub(r"[\d.]+e-0\d\b", lambda number: f"{Decimal(number[0]):f}", text)


def _code(text: str) -> str:
    """A Markdown code span, in which nothing is markup."""
    text = printable(text)
    fence, padding = _backticks(text, 1), " " * ("`" in text)
    return f"{fence}{padding}{text}{padding}{fence}"


def _fenced(text: str, language: str) -> str:
    fence = _backticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _backticks(text: str, least: int) -> str:
    """More of them than the text has in a row."""
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))
