"""A rule file and its tables, as a bundle holds them."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from certify.second_checker.rulebook import RuleFile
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
        self.members = {self.member: data if data.startswith(_GZIP) else _text(path).encode()}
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


def _text(path: Path) -> str:
    """Any warning was given when the rules were read."""
    return read_text(path, warn=lambda _: None)


def _plain_table(path: Path) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [plain(cell) if is_number(cell) else cell for cell in row.cells]
        for row in split_rows(_text(path), str(path))
    )
    return text.getvalue().encode()
