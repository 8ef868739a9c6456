"""What `prove` and `check` return."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

from certify.kernel.certificate import Certificate, Verdicts
from certify.kernel.domains import Domain
from certify.kernel.errors import InputError
from certify.model.head import Head
from certify.pipeline.by_claim import EvidenceByClaim, Weights, fractions
from certify.pipeline.storing import write_certificate
from certify.pipeline.tabular import FrozenMapping, Tabular
from certify.questions import Inquiry, inquiry_of
from certify.sources.class_lists import ClassNames, Labelled

VERDICTS = ("argmaxable", "unargmaxable", "within_rounding", "undecided")


@dataclass(frozen=True)
class Sightings:
    """What the user's data adds to the verdicts. An unargmaxable claim is impossible."""

    rows: int
    # How many of the rows lie outside the domain, and so count for nothing.
    outside: int
    # The claims that hold at some row.
    seen: tuple[int, ...]
    # The argmaxable ones that hold at none.
    never_seen: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Tabular):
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
    # The head's, by class.
    labels: tuple[str, ...] | None = None
    data: Sightings | None = None
    # With a gate: the claims that fail it, by cause.
    _failures: Mapping[str, list[int]] | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the certificate."""
        write_certificate(self.certificate, path)

    def witness(self, name: int | str) -> tuple[Fraction, ...]:
        """The exact point at which a class wins: z, u in a norm's range, or a network's input."""
        claim = self._claim(name, "witness", "argmaxable")
        return fractions(self._evidence.witness(claim))

    def refutation(self, name: int | str) -> Weights:
        """Exact weights on the rivals that bury a class. They sum to 1.

        They are the whole proof if their `rule` is "combination" or "entropy". With "spanning"
        they lie next to exact ones, and with "branching" or "split" they are a tree's mean.
        """
        return self._evidence.weights(self._claim(name, "refutation", "unargmaxable"))

    def rows(self) -> list[dict[str, Any]]:
        """Each claim's number, label and verdict, as `pandas.DataFrame` takes them."""
        return [
            {"class": k, "label": self._label(k), "verdict": verdict}
            for k, verdict in sorted(self._verdicts.items())
        ]

    @cached_property
    def _evidence(self) -> EvidenceByClaim:
        return EvidenceByClaim(self.certificate)

    @cached_property
    def _inquiry(self) -> Inquiry:
        return inquiry_of(self.certificate.statement, self.labels)

    @cached_property
    def _names(self) -> ClassNames:
        statement = self.certificate.statement
        return ClassNames(Labelled(self.labels, statement.shape), statement.question)

    def _claim(self, name: int | str, evidence: str, verdict: str) -> int:
        claim = self._names.one(name)
        if (found := self._verdicts.get(claim, "not covered")) not in (verdict, "within_rounding"):
            raise InputError(f"{self._names.noun} {claim} is {found}, so it has no {evidence}")
        return claim

    @cached_property
    def _verdicts(self) -> dict[int, str]:
        return {claim: verdict for verdict in VERDICTS for claim in getattr(self, verdict)}

    def _label(self, claim: int) -> str | None:
        inquiry, labels = self._inquiry, self.labels
        if inquiry.question.about_classes:
            return inquiry.label(claim)
        names = (labels[k] if labels else str(k) for k in inquiry.members(claim))
        return ", ".join(names) + inquiry.state(claim)

    def _setting(self) -> str:
        asked = self.certificate.statement
        parts = [str(self.domain)] + [f"margin {asked.margin:g}"] * bool(asked.margin)
        if not asked.question.every_row:
            numbers = (f"{name} {x.item():g}" for name, x in asked.question.arrays().items())
            parts += [f"top-{x}" if x.startswith("k ") else x for x in numbers]
        return ", ".join(parts + ([asked.precision.name] if asked.precision else []))

    def _headline(self) -> str:
        shown = [x for x in VERDICTS if x != "within_rounding" or self.within_rounding]
        counts = ", ".join(f"{len(getattr(self, x))} {x.replace('_', ' ')}" for x in shown)
        return f"{counts}; {self._setting()}"

    def _notable_rows(self) -> list[dict[str, Any]]:
        return [row for row in self.rows() if row["verdict"] != "argmaxable"]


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
        decided_by=FrozenMapping(decided_by or {}),
        labels=head.labels,
        warnings=tuple(dict.fromkeys(warnings)),
    )
