"""A rule file and its tables, as a bundle holds them."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from certify.second_checker.rulebook import RuleFile
from certify.sources.formats.table_layout import lay_out
from certify.sources.guards import accessing
from certify.sources.numerals import is_number, plain
from certify.sources.text import read_text, split_rows

FOLDER = "rules"
_GZIP = b"\x1f\x8b"


class BundledRules:
    """The tables are those that the second checker asks for, in the one form that it reads."""

    def __init__(self, path: Path) -> None:
        self.path, self.member = path, f"{FOLDER}/{path.name}"
        with accessing(path):
            data = path.read_bytes()
        data = data if data.startswith(_GZIP) else read_text(path, _ignore).encode()
        self.members = {self.member: data}
        # Each table's member, by the path that the rule file gives.
        self.tables: dict[str, str] = {}

    @property
    def file(self) -> RuleFile:
        return RuleFile(self.path.name, self.members[self.member], self._table)

    def with_own_paths(self, text: str, escape: Callable[[str], str] = str) -> str:
        """The text, naming the bundle's copies, so that it does not depend on the files' folder."""
        copies = {str(self.path.parent / written): x for written, x in self.tables.items()}
        copies |= {str(self.path): self.member} | {member: member for member in self.members}
        escaped = {escape(path): escape(member) for path, member in copies.items()}
        paths = "|".join(map(re.escape, sorted(escaped, key=len, reverse=True)))
        return re.sub(rf"(?<![\w./-])({paths})(?![\w/-])", lambda path: escaped[path[0]], text)

    def _table(self, written: str) -> bytes:
        place = PurePosixPath(Path(written).as_posix())
        if Path(written).anchor or ".." in place.parts:
            place = PurePosixPath(f"elsewhere-{len(self.tables)}", place.name)
        self.tables[written] = member = f"{FOLDER}/{place}"
        self.members[member] = _plain_table(self.path.parent / written)
        return self.members[member]


def _ignore(warning: str) -> None:
    """It was given when the rules were read."""


def _plain_table(path: Path) -> bytes:
    rows = split_rows(read_text(path, _ignore), str(path))
    table, text = lay_out(rows, str(path), None, _ignore, gaps=True), io.StringIO()
    body = [[plain(x) if is_number(x) else x for x in row.cells] for row in table.body]
    csv.writer(text, lineterminator="\n").writerows([table.names, *body] if table.names else body)
    return text.getvalue().encode()
