"""The claims of each question, and their rows."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any, NamedTuple

from .arithmetic import exp_above, increasing, split
from .files import Arrays
from .head import Head
from .rulebook import Rulebook
from .tensors import Vector
from .verdicts import form

WITH_THRESHOLDS = ("each-label", "label-sets")
WITH_LISTS = ("label-sets", "top-sets", "rankings")
WITH_OWN_REFUTATIONS = ("top-k", "probability")


class Row(NamedTuple):
    """The sum of sign * logit over the classes in `signs`, plus a constant."""

    signs: dict[int, int]
    constant: Fraction = Fraction(0)

    def at(self, logits: Vector | dict[int, Fraction]) -> Fraction:
        return sum(sign * logits[i] for i, sign in self.signs.items()) + self.constant


class Question:
    """The claims, and the rows of each."""

    def __init__(self, arrays: Arrays, manifest: dict[str, Any]) -> None:
        self.kind: str = manifest.get("question", "argmax")
        self.n: int = manifest["rows"]
        self.argmin, self.duplicates = "argmin" in manifest, "duplicates" in manifest
        form(not (self.argmin and self.kind in WITH_THRESHOLDS), "argmin with thresholds")
        form(not self.duplicates or self.kind == "argmax", "duplicates outside the argmax")
        excluded = arrays.indices("excluded")
        form(increasing(excluded, self.n), "excluded must increase strictly, from 0 to n - 1")
        form(not (excluded and self.kind == "each-label"), "each-label excludes nothing")
        self.excluded = set(excluded)
        self.claim_count = 2 * self.n if self.kind == "each-label" else self.n
        if self.kind in WITH_THRESHOLDS:
            self.thresholds = arrays.reals("question.thresholds", self.n)
        if self.kind in WITH_LISTS:
            self.lists = self.read_lists(arrays)
            self.places = [{c: i for i, c in enumerate(members)} for members in self.lists]
            self.claim_count = len(self.lists)
        if self.kind == "rules":
            form(not (excluded or self.argmin), "rules with argmin, or with excluded classes")
            self.digest = arrays.take("question.digest", "U8", 32).data
            [self.claim_count] = arrays.indices("question.count", 1)
            form(1 <= self.claim_count <= 2**24, "the number of claims is out of bounds")
        self.rulebook: Rulebook | None = None  # The user's, once it has been held to the digest.
        self.has_rivals = self.kind in ("argmax", *WITH_OWN_REFUTATIONS)
        if self.kind == "top-k":
            [self.top] = arrays.indices("question.k", 1)
            form(2 <= self.top <= 2**24, "K is out of bounds")
        if self.kind == "probability":
            [self.probability] = arrays.reals("question.probability", 1)
            [self.temperature] = arrays.reals("question.temperature", 1)
            form(0 < self.probability < 1 and self.temperature > 0, "P or T is out of bounds")
            self.odds_against = (1 - self.probability) / self.probability

    def read_lists(self, arrays: Arrays) -> list[list[int]]:
        n, sizes = self.n, arrays.indices("question.sizes")
        form(1 <= len(sizes) <= 2**24, "the number of lists is out of bounds")
        least, most = {"label-sets": (0, n), "top-sets": (1, n - 1), "rankings": (1, n)}[self.kind]
        form(all(least <= size <= most for size in sizes), "a list's size is out of bounds")
        if self.kind == "top-sets":
            form(all(size * (n - size) <= 2**24 for size in sizes), "a top set has too many rows")
        lists = split(arrays.indices("question.members", sum(sizes)), sizes)
        for members in lists:
            ordered = sorted(members) if self.kind == "rankings" else members
            form(increasing(ordered, n), "a list's members are not distinct classes in order")
        return lists

    def competes(self, i: int) -> bool:
        return 0 <= i < self.n and i not in self.excluded

    def label_row(self, i: int, on: bool) -> Row:
        sign = 1 if on else -1
        return Row({i: sign}, -sign * self.thresholds[i])

    def row(self, head: Head, k: int, number: int) -> Row | None:
        """Claim k's row of this number, if it has one: the table under "Questions"."""
        if self.has_rivals:
            if number == k or not self.competes(number):
                return None
            twin = self.duplicates and head.fingerprints[number] == head.fingerprints[k]
            return None if twin and number > k else Row({k: 1, number: -1})
        if self.kind == "each-label":
            return self.label_row(number, on=k < self.n) if number == k % self.n else None
        members, place = self.lists[k], self.places[k]
        if self.kind == "label-sets":
            on = number in place
            return self.label_row(number, on) if on or self.competes(number) else None
        if self.kind == "top-sets":
            a, c = divmod(number, self.n)
            return (
                Row({a: 1, c: -1}) if a in place and c not in place and self.competes(c) else None
            )
        if number in place:
            return Row({members[place[number] - 1]: 1, number: -1}) if place[number] else None
        return Row({members[-1]: 1, number: -1}) if self.competes(number) else None

    def rows(self, head: Head, k: int) -> Iterable[tuple[int, Row]]:
        """Every row of claim k, with its number."""
        numbers: Iterable[int] = range(self.n)
        if self.kind == "top-sets":
            numbers = (a * self.n + c for a in self.lists[k] for c in range(self.n))
        return ((number, row) for number in numbers if (row := self.row(head, k, number)))

    def shortfall(self, leads: dict[int, Fraction]) -> str | None:
        """Why a claim is not shown to hold where its rows exceed the margin by these amounts."""
        if self.kind == "probability":
            exponents = [max(-lead / self.temperature, Fraction(-1000)) for lead in leads.values()]
            if any(x > 1000 for x in exponents):
                return "the probability is far too low"
            enough = sum(map(exp_above, exponents)) < self.odds_against
            return None if enough else "the probability is too low"
        failing = [number for number, lead in leads.items() if lead <= 0]
        spared = self.top - 1 if self.kind == "top-k" else 0
        return f"row {failing[spared]} fails" if len(failing) > spared else None
