"""Which classes died or came back between two checked certificates."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify.audit.findings import Findings, unstated, verified
from certify.kernel.errors import Rejected, require
from certify.kernel.floats import Floats
from certify.model.duplicates import duplicate_groups
from certify.pipeline.asking import SomeClasses
from certify.pipeline.checking import CertificateLike, opened
from certify.pipeline.result import Result
from certify.pipeline.runners import Progress
from certify.pipeline.tabular import Tabular

# Fine-tuning and quantising turn a row by less than this allows.
LEAST_COSINE = 0.9


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Difference(Tabular):
    before: Result
    after: Result
    died: tuple[int, ...]
    revived: tuple[int, ...]
    still_unargmaxable: tuple[int, ...]
    # With a precision: those that are now within rounding, and of them, those that used to win.
    within_rounding: tuple[int, ...]
    endangered: tuple[int, ...]
    # Covered by both and undecided in either.
    undecided: tuple[int, ...]
    # Covered by one certificate only, or with another meaning in each.
    uncompared: tuple[int, ...]
    # Those that may have died unseen: the new certificate does not cover them, or they are
    # findings of it that the old one does not cover.
    uncovered: tuple[int, ...]
    # Classes that share a row in the new head, where at least one of them died. Largest first.
    groups: tuple[tuple[int, ...], ...]
    # How the second statement differs from the first, the weights apart.
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def rows(self) -> list[dict[str, Any]]:
        """One for each class that changed, or may have. `group` is a position in `groups`."""
        group_of = {k: number for number, group in enumerate(self.groups) for k in group}
        return [
            {
                "class": k,
                "label": (self.after if k in self.after._verdicts else self.before)._label(k),
                "change": change,
                "group": group_of.get(k),
            }
            for change in ("died", "endangered", "revived", "undecided", "uncovered")
            for k in getattr(self, change)
        ]

    def _headline(self) -> str:
        counts = f"{len(self.died):,} died, {len(self.revived):,} came back"
        counts += f", {len(self.endangered):,} now within rounding" * bool(self.endangered)
        if unknown := len(self.undecided) + len(self.uncovered):
            counts += f", {unknown:,} not known"
        counts += f", {self.after._scope}"
        return counts + "; the statements differ" * bool(self.notes)


def diff(
    old_certificate: CertificateLike,
    old_source: object,
    new_certificate: CertificateLike,
    new_source: object,
    *,
    classes: SomeClasses = None,
    progress: Progress | None = None,
    **expected: Any,
) -> Difference:
    """Verify two certificates, and say which of `classes` died or came back: by default, of all.

    Further keywords state what both certificates must be about, as for `check`.
    """
    pairs = opened(old_certificate, old_source), opened(new_certificate, new_source)
    sides = []
    for file, head in pairs:
        require(
            not file.statement.of_rules, f"{file.name} is about rules: check each model with them"
        )
        try:
            sides.append(verified(file, head, classes=classes, progress=progress, **expected))
        except Rejected as error:
            raise Rejected(f"{file.name}: {error}") from error
    before, after = sides
    watched = range(before.question.count) if classes is None else before.verdicts
    return difference(before, after, watched, unstated(after, expected))


def _same_claim(before: Findings, after: Findings, claim: int) -> bool:
    old, new = before.question, after.question
    if old.about_classes and new.about_classes:
        return True
    if old.kind != new.kind or old.n != new.n:
        return False
    return before.inquiry.details(claim, None) == after.inquiry.details(claim, None)


def difference(
    before: Findings, after: Findings, watched: Iterable[int], warnings: Iterable[str]
) -> Difference:
    old, new = before.verdicts, after.verdicts
    shared = [k for k in sorted(old.keys() & new.keys()) if _same_claim(before, after, k)]

    def went(*firsts: str, to: str) -> tuple[int, ...]:
        return tuple(k for k in shared if old[k] in firsts and new[k] == to)

    uncompared = sorted((old.keys() | new.keys()).difference(shared))
    notes = after.statement.differences(before.statement)
    # From the inputs, the width of a head is no part of what is asked.
    sizes = slice(1 if before.model.network and after.model.network else 2)
    if after.model.shape[sizes] != before.model.shape[sizes]:
        notes.append(
            "its head is {} by {}, not {} by {}".format(*after.model.shape, *before.model.shape)
        )
    if after.statement.scale != before.statement.scale:
        notes.append(f"its logit scale is {after.statement.scale}, not {before.statement.scale}")
    if uncompared:
        notes.append("it covers other classes")
    if before.head.labels and after.head.labels:
        renamed = [k for k in shared if before.inquiry.label(k) != after.inquiry.label(k)]
        notes += [
            f"{after.inquiry.noun} {k} has another label, and classes are matched by index"
            for k in renamed[:1]
        ]
    compared, died = set(shared), went("argmaxable", "within_rounding", to="unargmaxable")

    def survives(k: int) -> bool:
        return new.get(k) == "argmaxable" and _same_claim(before, after, k)

    return Difference(
        before=before.result,
        after=after.result,
        died=died,
        revived=went("unargmaxable", "within_rounding", to="argmaxable"),
        still_unargmaxable=went("unargmaxable", to="unargmaxable"),
        within_rounding=went("argmaxable", "unargmaxable", "within_rounding", to="within_rounding"),
        endangered=went("argmaxable", to="within_rounding"),
        undecided=tuple(k for k in shared if "undecided" in (old[k], new[k])),
        uncompared=tuple(uncompared),
        uncovered=tuple(k for k in sorted(watched) if k not in compared and not survives(k)),
        groups=_groups(after, set(died)),
        notes=tuple(notes),
        warnings=tuple(dict.fromkeys([*before.result.warnings, *after.result.warnings, *warnings])),
    )


def _groups(findings: Findings, died: set[int]) -> tuple[tuple[int, ...], ...]:
    groups = duplicate_groups(findings.head) if died and findings.question.about_classes else []
    with_deaths = [tuple(group) for group in groups if died.intersection(group)]
    return tuple(sorted(with_deaths, key=len, reverse=True))


def classes_correspond(before: Findings, after: Findings) -> bool:
    """Whether a model that changed size only gained or lost classes at its end.

    Most of the others must keep their labels or, without labels, the directions of their rows.
    """
    old, new = before.head, after.head
    if before.statement.point_size != after.statement.point_size:
        return False
    if old.shape[0] == new.shape[0]:
        return True
    if old.labels and new.labels:
        kept = [a == b for a, b in zip(old.labels, new.labels, strict=False)]
    else:
        kept = list(map(_nearly_parallel, old.weights, new.weights))
    return 2 * sum(kept) > len(kept)


def _nearly_parallel(old: Floats, new: Floats) -> bool:
    old, new = old.astype(float), new.astype(float)
    lengths = np.linalg.norm(old) * np.linalg.norm(new)
    return old.shape == new.shape and bool(old @ new >= LEAST_COSINE * lengths)


def ask_the_same(before: Result, after: Result) -> bool:
    """Two models' own ranges count as the same domain."""
    old, new = before.certificate.statement, after.certificate.statement
    if before.own_range and after.own_range:
        old = replace(old, domain=new.domain)
    return not new.differences(old)
