"""Verifies a certificate, and writes its report: as a web page, or in short as Markdown."""

import html
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from certify.audit.explanation import Explanation, bounds_row, refinement_lines
from certify.audit.findings import Findings, verified
from certify.audit.observed import observed_table
from certify.audit.refinement import time_warnings
from certify.kernel.errors import require
from certify.machine.files import atomic_write, require_distinct, require_writable
from certify.machine.outputs import REPORT, REPORT_LIST, REPORT_TABLE
from certify.pipeline.checking import IN_MEMORY, CertificateLike, opened
from certify.pipeline.result import Result
from certify.pipeline.rule_verdicts import save_counterexamples
from certify.pipeline.runners import Progress
from certify.pipeline.tabular import FrozenMapping
from certify.reporting.bundled_rules import BundledRules
from certify.reporting.causes import in_common, traits_of, usual_causes
from certify.reporting.commands import Commands, commands_for
from certify.reporting.figures import Figures, figures_csv, gather_figures
from certify.reporting.names import MOST_ROWS, Glossary, Names, Quoted
from certify.reporting.plots import margin_plot, region_plot
from certify.reporting.rule_page import rule_content
from certify.reporting.tables import Revival, against, finding_rows
from certify.reporting.verdict import caveats, counts, hashed, headline, is_bounded, scope
from certify.sources.rules import RuleBook
from certify.sources.texts import path_of
from certify.text import counted, printable

MARKDOWN = (".md", ".markdown")

MOST_GROUPS, MOST_ROWS_OF_A_CARD = 20, 10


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
    time_limit: float | None = None,
    data: object = None,
    text: object = None,
    progress: Progress | None = None,
    **expected: Any,
) -> Report:
    """Verify a certificate, then write a page to `output` and a row for each class to `csv`.

    An `output` that ends in .md gets a short form, for a model card.
    `time_limit` is for refining the `weakest` classes, as in `explain`.
    `data`, `text` and keywords that state what the certificate must be about are as for `check`.
    """
    require_outputs(output, csv, weakest, certificate, source, data, text, *expected.values())
    file, head = opened(certificate, source, expected.get("rules"))
    require_outputs(output, csv, weakest, head.origin.source)
    findings = verified(file, head, data=data, text=text, progress=progress, **expected)
    if isinstance(book := findings.question, RuleBook):
        require_outputs(output, csv, weakest, *book.files)
        if output is not None:
            _write_rule_page(
                findings, book, Path(output), None if file.name == IN_MEMORY else file.name
            )
        if csv is not None:
            save_counterexamples(book, findings.result.rules, csv)
        return Report(findings.result, Explanation(findings.result, (), (), FrozenMapping({})), ())
    built = gather_figures(findings, weakest, time_limit, progress)
    if output is not None:
        paths = {"--data": path_of(data), "--text": path_of(text)}
        examples = [word for flag, path in paths.items() if path for word in (flag, path)]
        write_page(built, Path(output), None if file.name == IN_MEMORY else file.name, examples)
    if csv is not None:
        with atomic_write(csv, REPORT_TABLE) as table:
            # The byte order mark tells Excel that this is UTF-8.
            table.write(figures_csv(built).encode("utf-8-sig"))
    rows: tuple[Mapping[str, Any], ...] = tuple(
        findings.row(k) | bounds_row(findings, bounds) for k, bounds in built.weakest.items()
    )
    late = time_warnings([*built.weakest.values(), *built.revived.values()])
    return Report(
        replace(findings.result, warnings=(*findings.result.warnings, *late)),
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
    kinds = {REPORT: page, REPORT_TABLE: table}
    outputs = {kind: Path(path) for kind, path in kinds.items() if path is not None}
    distinct = {path.resolve() for path in outputs.values()}
    require(len(distinct) == len(outputs), "-o and --csv name the same file")
    for kind, output in outputs.items():
        require_distinct(output, *inputs)
        require_writable(output, kind)


def write_page(figures: Figures, path: Path, certificate: str | None, data: list[str]) -> None:
    """Also writes, beside it, any lists and bounds that its command reads.

    `certificate` is the path to name in that command, and `data` the flag for any examples.
    """
    commands = commands_for(figures.findings, certificate, data, path)
    if path.suffix.lower() in MARKDOWN:
        text = _render("card.md.jinja", _content(figures, commands, MOST_ROWS_OF_A_CARD))
    else:
        text = _render("page.html.jinja", _page_content(figures, commands))
    for target, contents in (*commands.files.items(), (path, text)):
        with atomic_write(target, REPORT if target == path else REPORT_LIST) as file:
            file.write(contents.encode())


def _write_rule_page(
    findings: Findings, book: RuleBook, path: Path, certificate: str | None
) -> None:
    content = rule_content(findings, book, commands_for(findings, certificate, [], path))
    template = "rules.md.jinja" if path.suffix.lower() in MARKDOWN else "rules.html.jinja"
    text = _render(template, content | {"version": own_version()})
    with atomic_write(path, REPORT) as file:
        file.write(text.encode())


def bundled_report(
    findings: Findings, certificate: str, rules: BundledRules | None
) -> dict[str, bytes]:
    """The page and its lists by name. Nothing is refined, since that depends on the clock."""
    page = Path("report.html")
    commands = commands_for(findings, certificate, [], page, rules.member if rules else None)
    if rules and isinstance(book := findings.question, RuleBook):
        content = rule_content(findings, book, commands) | {"version": own_version()}
        text = rules.with_own_paths(_render("rules.html.jinja", content), html.escape)
    else:
        figures = gather_figures(findings, 0, None)
        text = _render("page.html.jinja", _page_content(figures, commands))
    return {str(path): x.encode() for path, x in (commands.files | {page: text}).items()}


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


def _page_content(figures: Figures, commands: Commands) -> dict[str, Any]:
    content, findings = _content(figures, commands, MOST_ROWS), figures.findings
    names, is_argmax = content["names"], findings.inquiry.plain
    # Without a bound on the features, the lead at one point says nothing of a class.
    has_leads = is_argmax and is_bounded(findings) and not findings.head.origin.unknown_scale
    limited = {k: refinement for k, refinement in figures.weakest.items() if not refinement.ray}
    return content | {
        "observed": observed_table(findings.result, MOST_ROWS),
        "counts": counts(findings),
        "weakest": [(names.of_claim(k), refinement_lines(findings, r)) for k, r in limited.items()],
        "unlimited": len(figures.weakest) - len(limited),
        "duplicates": [names.of_classes(group) for group in figures.duplicates[:MOST_GROUPS]],
        "groups": len(figures.duplicates),
        "unit": findings.unit,
        "plot": margin_plot(findings, figures.norms, figures.margins) if has_leads else None,
        "regions": region_plot(findings, names) if is_argmax and _is_flat(findings) else None,
        "bounded": is_bounded(findings),
    }


def _content(figures: Figures, commands: Commands, most: int) -> dict[str, Any]:
    """What the page and the card share. A table has at most `most` rows."""
    findings, result = figures.findings, figures.findings.result
    names, traits = Names(findings), traits_of(findings, figures.duplicates)
    revival = Revival(findings, figures.revived)
    rows = finding_rows(findings, names, traits, revival, figures.duplicates, most)
    undecided = [(names.of_claim(k), findings.reason(k)) for k in result.undecided[:most]]
    close = [
        (names.of_claim(k), against(findings, names, k)) for k in result.within_rounding[:most]
    ]
    listed = sum(row.listed for row in rows)
    named = listed + len(close) + len(undecided)
    return {
        "findings": findings,
        "head": findings.head,
        "result": result,
        "statement": findings.statement,
        "goal": findings.goal,
        "names": names,
        "headline": headline(findings),
        "in_common": in_common(findings, traits, names) if findings.found else None,
        "caveats": caveats(findings),
        "scope": scope(findings),
        "warnings": findings.head.origin.warnings_for(from_inputs=bool(findings.model.network))
        + result.warnings,
        "rows": rows,
        "by_bias": any(x.remedy for x in rows) and len(traits.earlier_layers) < len(findings.found),
        "unlisted": len(result.unargmaxable) - listed,
        "close": close,
        "unseen": [
            names.of_claim(k) for k in (result.data.never_seen if result.data else ())[:most]
        ],
        "undecided": undecided,
        "others_pass": named + len(result.argmaxable) == findings.question.count,
        "causes": usual_causes(findings, traits),
        "hashed": hashed(findings),
        "commands": commands,
        "version": own_version(),
    }


def _is_flat(findings: Findings) -> bool:
    """Whether the domain fills a part of the plane of features."""
    model = findings.model
    return model.shape[1] == 2 and not (findings.statement.domain.centred or model.network)


def own_version() -> str:
    try:
        return version("argmax-certify")
    except PackageNotFoundError:
        return "(not installed, so of unknown version)"
