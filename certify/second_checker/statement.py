"""What a certificate says that it proves."""

import copy
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from .arithmetic import increasing
from .domains import NORMS, Domain
from .files import Arrays, parse_json
from .questions import WITH_LISTS, WITH_OWN_REFUTATIONS, WITH_THRESHOLDS, Question, Row
from .verdicts import ALWAYS_LOSES, MAY_TIE, form

MANIFEST = {"format": str, "version": int, "rows": int, "features": int, "sha256": str}
MANIFEST |= {"domain": str, "reasons": list, "hints": dict}

# Each precision's type, and its lambda.
PRECISIONS = {"fp32": ("F32", Fraction(1, 2**100)), "bf16": ("BF16", Fraction(1, 2**100))}
PRECISIONS |= {"fp16": ("F16", Fraction(1, 2**14))}
# The manifest's optional fields, and the values that each may have.
OPTIONS: dict[str, list[object]] = {
    "question": ["each-label", *WITH_LISTS, *WITH_OWN_REFUTATIONS, "rules"],
    "argmin": [True],
    "duplicates": ["first"],
    "precision": [*PRECISIONS],
    "rounding": ["each-gap"],
}
FORMAT_3_EVIDENCE = ("tree.intervals.", "tree.lines.", "tree.tilts.")
LEAF, INTERIOR_LEAF = -1, -2  # In place of the variable that a node splits.
FORMAT_2_EVIDENCE = ("span.", "tree.", "branching.", "entropy.")


def read_manifest(arrays: Arrays) -> dict[str, Any]:
    manifest = parse_json(arrays.take("manifest", "U8", None).data)
    known = manifest.get("format") == "certify" and manifest.get("version") in (1, 2, 3)
    form(known, "not format 1, 2 or 3")
    required = {key: type(x) for key, x in manifest.items() if key not in OPTIONS}
    form(required == MANIFEST, "bad manifest fields")
    for key in OPTIONS.keys() & manifest.keys():
        value = manifest[key]
        form(type(value) in (str, bool) and value in OPTIONS[key], f"{key} has a bad value")
    texts = [*manifest["reasons"], *manifest["hints"].values()]
    form(all(type(text) is str for text in texts), "a reason or a hint is not a string")
    form(re.fullmatch("[0-9a-f]{64}", manifest["sha256"]), "sha256 is not a hash")
    fewest = 1 if manifest.get("question") in (*WITH_THRESHOLDS, "rules") else 2
    form(fewest <= manifest["rows"] <= 2**24, "n is out of bounds")
    form(1 <= manifest["features"] <= 2**20, "d is out of bounds")
    return manifest


def has_format_3_evidence(arrays: Arrays) -> bool:
    splits = arrays.unread.get("tree.splits")
    interior = splits is not None and INTERIOR_LEAF in splits.words()
    return interior or any(map(arrays.has, FORMAT_3_EVIDENCE))


class Statement:
    def __init__(self, arrays: Arrays) -> None:
        self.manifest = manifest = read_manifest(arrays)
        self.n, self.d, self.sha256 = manifest["rows"], manifest["features"], manifest["sha256"]
        [self.scale], [self.margin] = arrays.reals("scale", 1), arrays.reals("margin", 1)
        form(self.scale > 0, "the scale is not positive")
        self.domain = Domain(arrays, manifest["domain"], self.d)
        self.question = question = Question(arrays, manifest)
        self.covered = arrays.indices("classes")
        form(self.covered, "nothing is covered")
        form(increasing(self.covered, question.claim_count), "classes are not claims in order")
        if question.has_rivals:
            competing = self.n - len(question.excluded)
            form(
                all(competing > question.competes(k) for k in self.covered), "a class has no rival"
            )
        self.precision: str | None = manifest.get("precision")
        self.each_gap = "rounding" in manifest
        form(self.precision or not self.each_gap, "rounding without a precision")
        self.shift: Callable[[Row], Fraction] = lambda row: Fraction(0)
        form(not (self.precision and question.duplicates), "duplicates with a precision")
        form(question.kind != "probability" or self.margin == 0, "a probability with a margin")
        if about_rules := question.kind == "rules":
            fits = self.domain.kind == "inputs" and self.margin == 0
            form(fits, "rules with a margin, or without the domain inputs")
        if self.domain.kind == "inputs":
            allowed = self.precision in (None, "fp32") and not self.each_gap
            form(allowed, "this precision or rounding with a whole network")
            form(question.kind not in WITH_OWN_REFUTATIONS, f"{question.kind} with a whole network")
        own_radius = self.domain.kind in NORMS and self.domain.radius is not None
        new_parts = self.domain.kind == "inputs" or any(map(arrays.has, FORMAT_2_EVIDENCE))
        format_2 = own_radius or new_parts or self.margin < 0 or OPTIONS.keys() & manifest.keys()
        noisy = self.precision and self.domain.kind == "inputs"
        format_3 = self.each_gap or noisy or about_rules or has_format_3_evidence(arrays)
        version = 3 if format_3 else 2 if format_2 else 1
        form(manifest["version"] == version, "the version does not fit the contents")

    @property
    def signed_scale(self) -> Fraction:
        """A logit is this times W z + b, for the head as it is stored."""
        return -self.scale if self.question.argmin else self.scale

    @property
    def has_second_part(self) -> bool:
        return self.precision is not None and self.domain.kind != "inputs"

    def without_scale(self) -> "Statement":
        """For a head whose scale has become a step of its network."""
        unscaled = copy.copy(self)
        unscaled.scale = Fraction(1)
        return unscaled

    def with_rows_moved(self, sign: int, error: Callable[[Row], Fraction]) -> "Statement":
        """With the lowered rows for a sign of -1, and the raised ones for 1."""
        moved = copy.copy(self)
        moved.shift = lambda row: sign * error(row)
        return moved

    def moved(self, row: Row) -> Row:
        return Row(row.signs, row.constant + self.shift(row))

    def refuted(self, strict: bool) -> str:
        return ALWAYS_LOSES if self.margin < 0 or (self.margin == 0 and strict) else MAY_TIE
