"""Which classes died or came back between two checked certificates."""

from dataclasses import dataclass

from certify.audit.findings import Findings


@dataclass(frozen=True)
class Difference:
    died: list[int]
    revived: list[int]
    still_unargmaxable: list[int]
    # Covered by both and undecided in either.
    undecided: list[int]
    # Covered by one certificate only, or with another meaning in each.
    uncompared: list[int]
    # How the second statement differs from the first, the weights apart.
    notes: list[str]


def _same_claim(before: Findings, after: Findings, claim: int) -> bool:
    old, new = before.question, after.question
    if old.about_classes and new.about_classes:
        return True
    if old.kind != new.kind or old.n != new.n:
        return False
    return before.words.details(claim, None) == after.words.details(claim, None)


def difference(before: Findings, after: Findings) -> Difference:
    old, new = before.verdicts, after.verdicts
    shared = [k for k in sorted(old.keys() & new.keys()) if _same_claim(before, after, k)]

    def went(first: str, second: str) -> list[int]:
        return [k for k in shared if (old[k], new[k]) == (first, second)]

    uncompared = sorted((old.keys() | new.keys()).difference(shared))
    notes = after.statement.differences(before.statement)
    if after.head.shape != before.head.shape:
        notes.append(
            "its head is {} by {}, not {} by {}".format(*after.head.shape, *before.head.shape)
        )
    if after.statement.scale != before.statement.scale:
        notes.append(f"its logit scale is {after.statement.scale}, not {before.statement.scale}")
    if uncompared:
        notes.append("it covers other classes")
    if before.head.labels and after.head.labels:
        renamed = [k for k in shared if before.words.label(k) != after.words.label(k)]
        notes += [
            f"{after.words.noun} {k} has another label, and classes are matched by index"
            for k in renamed[:1]
        ]
    return Difference(
        died=went("argmaxable", "unargmaxable"),
        revived=went("unargmaxable", "argmaxable"),
        still_unargmaxable=went("unargmaxable", "unargmaxable"),
        undecided=[k for k in shared if "undecided" in (old[k], new[k])],
        uncompared=uncompared,
        notes=notes,
    )
