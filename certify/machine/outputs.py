"""The kinds of file that we write. An output may replace only a file of its own kind."""

import re
from dataclasses import dataclass
from pathlib import Path

# A certificate's header is at most this long, and nothing else has its marks further in.
_BYTES_READ = 2**24 + 8
_BOM = rb"(\xef\xbb\xbf)?"


@dataclass(frozen=True)
class OutputKind:
    name: str
    # How such a file begins, whichever release wrote it.
    pattern: bytes

    def may_replace(self, path: Path) -> bool:
        """An empty file has nothing to lose, and `mktemp` makes one."""
        with path.open("rb") as file:
            start = file.read(_BYTES_READ)
        return not start or re.match(self.pattern, start, re.DOTALL) is not None


# Weights are kept in safetensors too, but not under these names.
CERTIFICATE = OutputKind("a certificate", rb'.{8}\{(?=.*?"manifest":)(?=.*?"undecided\.classes":)')
# A zip file whose first entry is W.
EXPORT = OutputKind("an exported head", rb"PK\x03\x04.{22}\x05\x00..W\.npy")
BUNDLE = OutputKind("a bundle", rb"PK\x03\x04.{26}README\.txtAn audit bundle")
ANSWERS = OutputKind("a generated head's answers", rb'\{"unargmaxable": \[[\d, ]*\], "radius":')
INPUTS = OutputKind("a NumPy array", rb"\x93NUMPY")
PICTURE = OutputKind("a picture of an input", rb"\x89PNG.{33}tEXtSoftware\x00certify")
REPORT = OutputKind(
    "a report",
    rb"\s*(## Audit of `|<!doctype html>.*?(<title>Argmax audit|written by certify))",
)
REPORT_LIST = OutputKind("a report's list", rb"\[")
REPORT_TABLE = OutputKind(
    "a table of verdicts or counterexamples", _BOM + rb"(class,label,verdict|broken rule,near row),"
)
JUNIT = OutputKind("JUnit XML", _BOM + rb"\s*(<\?xml.*?\?>\s*)?<testsuite")
SURVEY_TABLE = OutputKind("a survey's table", _BOM + rb"source,classes,")
