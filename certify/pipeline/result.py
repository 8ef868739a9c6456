"""What `prove` and `check` return."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from certify.base.certificates import write_certificate
from certify.base.head import Head
from certify.kernel.certificate import Certificate, Verdicts
from certify.kernel.domains import Domain


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """Verdicts on the claims asked about, each from evidence that the checker accepted."""

    argmaxable: tuple[int, ...]
    unargmaxable: tuple[int, ...]
    undecided: tuple[int, ...]
    # The refuted ones that cannot even tie. Empty if the margin is above 0.
    always_loses: tuple[int, ...]
    domain: Domain
    # Whether the domain is the one that was derived from the source.
    own_range: bool
    certificate: Certificate
    decided_by: Mapping[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # With a precision: the claims that rounding could tip either way. They are in no other list.
    within_rounding: tuple[int, ...] = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the certificate."""
        write_certificate(self.certificate, path)

    def __repr__(self) -> str:
        close = f"{len(self.within_rounding)} within rounding, " if self.within_rounding else ""
        return (
            f"<Result: {len(self.argmaxable)} argmaxable, {len(self.unargmaxable)} unargmaxable, "
            f"{close}{len(self.undecided)} undecided; {self.domain}>"
        )


def result_of(
    head: Head,
    verdicts: Verdicts,
    decided_by: Mapping[str, int] | None = None,
    warnings: Iterable[str] = (),
) -> Result:
    domain = verdicts.certificate.statement.domain
    return Result(
        argmaxable=tuple(verdicts.witnessed.tolist()),
        unargmaxable=tuple(verdicts.refuted.tolist()),
        undecided=tuple(verdicts.undecided.tolist()),
        always_loses=tuple(verdicts.always_lose.tolist()),
        within_rounding=tuple(verdicts.within_rounding.tolist()),
        domain=domain,
        own_range=domain in (head.own_range, *head.origin.former_ranges),
        certificate=verdicts.certificate,
        decided_by=MappingProxyType(dict(decided_by or {})),
        warnings=tuple(dict.fromkeys(warnings)),
    )
