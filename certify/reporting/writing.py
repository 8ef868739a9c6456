"""Writes a report as a web page, or in short as Markdown."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from certify.machine.files import atomic_write
from certify.reporting.commands import commands_for
from certify.reporting.content import card_content, page_content
from certify.reporting.figures import Figures
from certify.reporting.names import Quoted
from certify.reporting.terms import Glossary
from certify.text import counted, printable

MARKDOWN = (".md", ".markdown")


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
