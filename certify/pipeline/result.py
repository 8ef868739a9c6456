"""What `prove` and `check` return."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import numpy as np

from certify.base.head import Head
from certify.base.writer import write_certificate
from certify.kernel.certificate import Certificate, same_number
from certify.kernel.checker import Judgement
from certify.kernel.domains import Domain
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """Verdicts on the classes asked about, each from evidence that the checker accepted."""

    argmaxable: tuple[int, ...]
    unargmaxable: tuple[int, ...]
    undecided: tuple[int, ...]
    # The unargmaxable classes whose refutation rules out a tie too. Empty with a margin.
    always_loses: tuple[int, ...]
    domain: Domain
    # Whether the domain is the one that was derived from the source.
    own_range: bool
    certificate: Certificate
    decided_by: Mapping[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the certificate."""
        write_certificate(self.certificate, path)

    def __repr__(self) -> str:
        return (
            f"<Result: {len(self.argmaxable)} argmaxable, {len(self.unargmaxable)} unargmaxable, "
            f"{len(self.undecided)} undecided; {self.domain}>"
        )


def tally(
    head: Head,
    certificate: Certificate,
    asked: Indices,
    judgements: Iterable[Judgement],
    decided_by: Mapping[str, int] | None = None,
    warnings: Iterable[str] = (),
) -> Result:
    """The verdicts that `judgements` establish. Any other class that was asked is undecided."""
    judgements = list(judgements)
    accepted = Evidence.join(judgement.accepted for judgement in judgements)
    won = Evidence(accepted.blocks, accepted.witnesses).classes
    refuted = Evidence(refutations=accepted.refutations).classes
    strict = [k for judgement in judgements for k in judgement.strict]
    # With a margin, a class that falls short of it may still win.
    strict = strict if same_number(certificate.statement.margin, 0.0) else []
    return Result(
        argmaxable=tuple(np.intersect1d(asked, won).tolist()),
        unargmaxable=tuple(np.intersect1d(asked, refuted).tolist()),
        undecided=tuple(np.setdiff1d(asked, accepted.classes).tolist()),
        always_loses=tuple(np.intersect1d(asked, np.array(strict, np.int64)).tolist()),
        domain=certificate.statement.domain,
        own_range=certificate.statement.domain == head.own_range,
        certificate=certificate,
        decided_by=MappingProxyType(dict(decided_by or {})),
        warnings=tuple(dict.fromkeys(warnings)),
    )
