"""Results go to stdout; progress, warnings and errors go to stderr.

Everything printed is escaped and never read as markup, because labels and hints are untrusted.
"""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from certify.pipeline.runners import Progress
from certify.text import printable

STAGE_NAMES = {
    "resumed": "saved work",
    "frank_wolfe": "screen",
    "highs": "HiGHS",
    "ecos": "ECOS",
    "clarabel": "Clarabel",
    "scs": "SCS",
    "newton": "Newton's method",
}


def say(*parts: str | tuple[str, str], stderr: bool = False) -> None:
    """One line. A part is text, or text and a Rich style."""
    _bar.clear()
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    line = Text.assemble(*((printable(text), style) for text, style in styled))
    Console(stderr=stderr, soft_wrap=True).print(line)


def say_apart(*parts: str | tuple[str, str]) -> None:
    """One line, after an empty one."""
    say()
    say(*parts)


def say_fields(fields: Mapping[str, str]) -> None:
    """Lines of a name and its value."""
    for name, value in fields.items():
        say((f"{name:<11} ", "bold"), value)


def say_table(rows: Sequence[Sequence[str]], indent: str = "  ") -> None:
    """Aligned columns, the first to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = [first.rjust(widths[0]), *map(set_cell_size, rest, widths[1:])]
        say(indent + "  ".join(cell for cell in cells if cell).rstrip())


def say_json(document: object) -> None:
    _bar.clear()
    print(json.dumps(document, allow_nan=False))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(("warning: ", "yellow"), warning, stderr=True)


def file_size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e5 else f"{size / 1e3:.1f} kB"


class _Bar:
    """Shows the current stage from its first report until something is printed."""

    shown: Any = None

    def update(self, stage: str, done: int, total: int) -> None:
        if self.shown is None:
            from rich import progress as bars

            columns = (bars.SpinnerColumn(), "{task.description}", bars.BarColumn())
            counts = (bars.MofNCompleteColumn(), bars.TimeElapsedColumn())
            self.shown = bars.Progress(
                *columns, *counts, console=Console(stderr=True), transient=True
            )
            self.task = self.shown.add_task(stage, total=None)
            self.shown.start()
        if not done:
            self.shown.reset(self.task)
        name = STAGE_NAMES.get(stage, stage)
        self.shown.update(self.task, description=name, completed=done, total=total or None)

    def clear(self) -> None:
        if self.shown:
            self.shown.stop()
            self.shown = None


_bar = _Bar()


def progress_bar() -> Progress | None:
    """On a terminal only."""
    return _bar.update if sys.stderr.isatty() else None
