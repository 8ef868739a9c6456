"""A statement with its evidence, and the verdicts that follow once that is judged."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from certify.kernel.checker import Judgement
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices
from certify.kernel.integers import fraction
from certify.kernel.statement import Statement


@dataclass(frozen=True, eq=False)
class Certificate:
    statement: Statement
    evidence: Evidence
    # Why each claim without evidence has none.
    undecided: Mapping[int, str] = field(default_factory=dict)
    # For people only: nothing is ever chosen by a hint.
    hints: Mapping[str, str] = field(default_factory=dict)
    # With a precision: evidence on raised rows, for the claims that `evidence` refutes on lowered.
    second: Evidence = field(default_factory=Evidence)

    @property
    def version(self) -> int:
        """The first format that can hold it."""
        return max([self.statement.version, *(item.version for item in self.evidence.items)])


@dataclass(frozen=True, eq=False)
class Verdicts:
    certificate: Certificate
    witnessed: Indices
    refuted: Indices
    undecided: Indices
    # The refuted claims that have a row below zero at every point.
    always_lose: Indices
    within_rounding: Indices = field(default_factory=lambda: np.zeros(0, np.int64))


def tally(certificate: Certificate, asked: Indices, judgements: Iterable[Judgement]) -> Verdicts:
    """The verdicts that `judgements` establish. Any other claim that was asked is undecided."""
    judgements = list(judgements)
    accepted = Evidence.join(judgement.accepted for judgement in judgements)
    # Masks, since NumPy's set functions take a second for each million claims.
    holds, fails = (np.isin(asked, accepted.showing(holds=x).claims) for x in (True, False))
    witnessed, refuted, undecided = asked[holds], asked[fails], asked[~holds & ~fails]
    strict = np.isin(refuted, [claim for judgement in judgements for claim in judgement.strict])
    # A class that falls short of a positive margin may still win.
    margin = fraction(certificate.statement.margin)
    every_row = certificate.statement.question.every_row
    always_lose = refuted[((margin < 0) | (strict & (margin == 0))) & every_row]
    return Verdicts(certificate, witnessed, refuted, undecided, always_lose)


def despite_rounding(first: Verdicts, second: Verdicts) -> Verdicts:
    """From the verdicts on lowered rows, and those on raised rows for the claims refuted there."""
    undecided, close = np.union1d(first.undecided, second.undecided), second.witnessed
    return replace(second, witnessed=first.witnessed, undecided=undecided, within_rounding=close)
