"""Certified ends of an interval, and the certificates that hold them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from certify.kernel.certificate import Certificate
from certify.kernel.errors import InputError
from certify.kernel.evidence import Evidence
from certify.kernel.rules.item import SingleItem
from certify.kernel.statement import Statement
from certify.pipeline.storing import write_certificate


@dataclass(frozen=True)
class Bound:
    """The checker accepted `evidence` for `statement`, whose margin, radius or P is `value`."""

    value: float
    evidence: SingleItem
    statement: Statement


@dataclass(frozen=True)
class Interval:
    """An end is None where nothing was proved."""

    lower: Bound | None = None
    upper: Bound | None = None


def require_folder(folder: Path) -> None:
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot save bounds in {folder}: {error.strerror}") from error


def save(intervals: Mapping[str, Interval | None], folder: Path) -> None:
    """Write a certificate for each finite end, with a name like `9219-margin-upper.cert`."""
    for quantity, interval in intervals.items():
        for end, bound in vars(interval or Interval()).items():
            if bound and math.isfinite(bound.value):
                statement = replace(bound.statement, claims=bound.evidence.covered)
                path = folder / f"{bound.evidence.claim}-{quantity}-{end}.cert"
                write_certificate(Certificate(statement, Evidence.of([bound.evidence])), path)
