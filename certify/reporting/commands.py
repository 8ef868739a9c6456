"""The commands with which a reader checks the certificate, or looks a class up."""

import hashlib
import json
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from certify.audit.findings import Findings
from certify.kernel.domains import Ball, Box, InputBox, NormRange
from certify.sources.choices import flag as as_flag
from certify.sources.rules import RuleBook
from certify.text import shown_ranges

# What the reader is told to save a certificate or a head as, if it was only in memory.
SAVED_CERTIFICATE, SAVED_HEAD, SAVED_RULES = "model.cert", "head.npz", "rules.toml"
LONGEST_LIST = 400


@dataclass(frozen=True)
class Commands:
    check: str
    explain: str
    # Whether `check` has the statement's flags. No flag states a norm's range with another bound.
    pins_statement: bool
    # Python to run first, for whatever was only in memory.
    saving: list[str]
    # The lists and bounds that do not fit on a command line, by the paths that `check` names.
    files: dict[Path, str]


def commands_for(
    findings: Findings,
    certificate: str | None,
    data: list[str],
    page: Path,
    rules: str | None = None,
) -> Commands:
    """`certificate` is a path, or None, and `data` the flag for any examples.

    The files are to lie beside `page`. `rules` is the path of a copy of the rule file.
    """
    writer, saving = _Flags(findings, page), []
    source = _source(findings)
    if certificate is None:
        saving.append(f'result.save("{SAVED_CERTIFICATE}")')
    if source is None:
        saving.append(f'certify.export(head, "{SAVED_HEAD}")')
    pair = [_as_argument(certificate or SAVED_CERTIFICATE), *(source or [SAVED_HEAD])]
    if isinstance(book := findings.question, RuleBook):
        saving += [] if book.notes.path else [f"# and write the rules as TOML, in {SAVED_RULES}"]
        pair += ["--rules", _as_argument(rules or book.notes.path or SAVED_RULES)]
        pair += ["--precision", "fp32"] if findings.statement.precision else []
        check, explain = (_typed(["certify", name, *pair]) for name in ("check", "explain"))
        return Commands(check, explain, True, saving, {})
    if norm := writer.norm():
        pair = [word for word in pair if word != "--norm-plus-one"] + norm
    domain = writer.domain()
    statement = [*domain, *writer.question()] if domain else []
    statement += writer.coverage() + data
    example = (*findings.flagged, *findings.verdicts)[0]
    return Commands(
        check=_typed(["certify", "check", *pair, *statement]),
        explain=_typed(["certify", "explain", *pair, "--classes", str(example)]),
        pins_statement=bool(domain),
        saving=saving,
        files=writer.files,
    )


def _source(findings: Findings) -> list[str] | None:
    """The source and its flags; None if some of its numbers were only in memory."""
    origin = findings.head.origin
    numbers = (origin.options.get(name) for name in ("bias", "norm_gain", "norm_shift"))
    if origin.source is None or any(isinstance(value, list) for value in numbers):
        return None
    flags = shlex.split(origin.flags)
    if not origin.revision:
        return [_as_argument(origin.name), *flags]
    if "--revision" in flags:
        del flags[flags.index("--revision") : flags.index("--revision") + 2]
    # A name that was given as a URL may hold a branch, which can move.
    name = origin.name if origin.source == f"hf://{origin.name}" else origin.source
    return [name, "--revision", origin.revision, *flags]


@dataclass(frozen=True)
class _Flags:
    """The statement, as the flags that make it."""

    findings: Findings
    page: Path
    files: dict[Path, str] = field(default_factory=dict)

    def norm(self) -> list[str]:
        """Source flags that make a norm's range the head's own, where it is not."""
        domain, own = self.findings.statement.domain, self.findings.head.own_range
        if not isinstance(domain, NormRange) or domain.vouched_for([own]):
            return []
        return [
            "--norm-kind",
            domain.kind,
            *self._file("--norm-gain", domain.gain.tolist()),
            *self._file("--norm-shift", domain.shift.tolist()),
        ]

    def domain(self) -> list[str]:
        domain = self.findings.statement.domain
        if domain == self.findings.head.own_range:
            return ["--own-range"]
        if isinstance(domain, Ball):
            return ["--radius", repr(domain.radius)]
        if isinstance(domain, NormRange):
            return ["--own-range"] if domain.radius is None else []
        assert isinstance(domain, Box | InputBox)
        prefix = "--input-" if self.findings.model.network else "--"
        if domain == Box().sized(len(domain.lower)):
            return ["--unbounded"]
        return [
            *self._numbers(f"{prefix}lower", domain.lower),
            *self._numbers(f"{prefix}upper", domain.upper),
        ]

    def question(self) -> list[str]:
        statement, head = self.findings.statement, self.findings.head
        flags = ["--margin", repr(statement.margin)] if statement.margin else []
        if statement.argmin:
            flags.append("--argmin")
        elif statement.question.thresholds is None and (head.argmin or head.multi_label):
            flags.append("--argmax")
        for name, value in self.findings.inquiry.keywords().items():
            spelled = self._file if isinstance(value, list) else self._numbers
            flags += spelled(as_flag(name), value)
        if statement.precision:
            flags += ["--precision", statement.precision.name]
        if statement.first_duplicate_wins:
            flags += ["--duplicates", "first"]
        if excluded := statement.excluded.tolist():
            ranges = _ranges(excluded)
            flags += ["--exclude", ranges] if ranges else self._file("--exclude", excluded)
        return flags

    def coverage(self) -> list[str]:
        covered = sorted(self.findings.verdicts)
        if len(covered) == self.findings.question.count:
            return ["--all-classes"]
        ranges = _ranges(covered)
        # Naming a label names both of its states, and only one may be covered.
        by_label = self.findings.question.count != self.findings.question.n
        fits = ranges and (self.findings.question.is_listed or not by_label)
        return ["--classes", ranges] if ranges and fits else []

    def _numbers(self, flag: str, values: Any) -> list[str]:
        numbers = np.ravel(values).tolist()
        texts = set(map(repr, numbers))
        return [flag, *texts] if len(texts) == 1 else self._file(flag, numbers)

    def _file(self, flag: str, values: Any) -> list[str]:
        """It is named by its contents, so it never takes the place of a different file."""
        text = json.dumps(values).replace("Infinity", "inf") + "\n"
        digest = hashlib.sha256(text.encode()).hexdigest()[:8]
        path = self.page.with_name(f"{flag.removeprefix('--')}-{digest}.txt")
        self.files[path] = text
        return [flag, str(path)]


def _ranges(classes: list[int]) -> str | None:
    text = shown_ranges(classes, most=LONGEST_LIST)
    return text if len(text) <= LONGEST_LIST else None


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _typed(words: list[str]) -> str:
    """For a POSIX shell, on one line."""

    def quoted(word: str) -> str:
        if word.isprintable():
            return shlex.quote(word)
        return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"

    return " ".join(map(quoted, words))
