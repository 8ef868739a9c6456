"""The exact question that a certificate answers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certify.kernel.decoders import Probability
from certify.kernel.domains import Domain
from certify.kernel.errors import InputError, require
from certify.kernel.floats import Indices, Mask, same_number
from certify.kernel.integers import fraction
from certify.kernel.model import Model
from certify.kernel.precision import Precision
from certify.kernel.questions import Argmax, EachLabel, Question
from certify.kernel.requirements import SealedRules


@dataclass(frozen=True, eq=False, kw_only=True)
class Statement:
    """For each of `claims`: does some point of `domain` make all its rows exceed `margin`?"""

    sha256: str
    shape: tuple[int, int]
    scale: float
    domain: Domain
    question: Question
    margin: float
    claims: Indices
    # Classes that nothing has to beat, and labels that need not be off.
    excluded: Indices
    # The logits are negated.
    argmin: bool = False
    # A class need not beat later ones with the same row and bias.
    first_duplicate_wins: bool = False
    # The head is rounded to this type, and each row lowered by its error, or raised if `lenient`.
    precision: Precision | None = None
    lenient: bool = False
    # That error is format 2's E for every row. It is no part of what a user asks for.
    single_bound: bool = False

    @cached_property
    def competing(self) -> Mask:
        competing = np.ones(self.shape[0], dtype=bool)
        competing[self.excluded] = False
        return competing

    @property
    def point_size(self) -> int:
        return self.domain.inputs or self.shape[1]

    @property
    def of_rules(self) -> bool:
        return isinstance(self.question, SealedRules)

    @property
    def two_parts(self) -> bool:
        """Whether a claim that is refuted once is asked again, leniently. Not so in a network."""
        return bool(self.precision and not self.domain.inputs)

    @property
    def bounds_each_gap(self) -> bool:
        """A whole network's rounding is noise at each node instead."""
        return bool(self.precision) and not (self.single_bound or self.domain.inputs)

    @property
    def version(self) -> int:
        """The first format that can hold it."""
        if self.of_rules or (self.precision and (self.domain.inputs or not self.single_bound)):
            return 3
        plain = self.question.kind == Argmax.kind and fraction(self.margin) >= 0
        plain = plain and not self.precision
        return self.domain.version if plain and not self.argmin | self.first_duplicate_wins else 2

    def validated(self) -> "Statement":
        question = self.question
        require(len(self.claims), f"no {question.noun} is asked about")
        if self.of_rules:
            require(self.domain.inputs, "rules are about a network's inputs")
            plain = not (fraction(self.margin) or len(self.excluded) or self.argmin)
            require(plain, "rules say all that they ask: no margin, exclusion or argmin applies")
        elif question.thresholds is None:
            require(self.shape[0] >= 2, "a head needs at least two classes, and this one has 1")
        else:
            require(len(question.thresholds) == self.shape[0], "each label needs one threshold")
            require(not self.argmin, "argmin does not apply to labels that are on or off")
        if question.kind == EachLabel.kind:
            require(not len(self.excluded), "a label on its own has no rivals to exclude")
        if self.first_duplicate_wins:
            require(question.kind == Argmax.kind, "duplicates go first only in an argmax")
            require(not self.precision, "duplicates need not tie after rounding")
        if question.kind == Probability.kind:
            require(not fraction(self.margin), "a probability has no margin")
        if self.domain.inputs:
            has_target = question.every_row or self.of_rules
            require(has_target, f"{question.kind} cannot be asked about a box of inputs")
            in_float32 = not self.precision or self.precision.name == "fp32"
            require(in_float32, "from the inputs, the only precision that can be asked is fp32")
        if question.about_classes:
            rivals = self.competing.sum() - self.competing[self.claims]
            if not rivals.all():
                raise InputError(f"every rival of class {self.claims[rivals.argmin()]} is excluded")
        return self

    def mismatch(self, model: Model) -> str | None:
        """Why this is not a statement about `model`."""
        if self.shape != model.shape:
            sizes = (*self.shape, *model.shape)
            return "its head is {} by {}, and the source's is {} by {}".format(*sizes)
        if self.sha256 != model.sha256:
            return f"its hash is {self.sha256[:16]}…, and the source's is {model.sha256[:16]}…"
        if self.domain.inputs != (model.network and model.network.inputs):
            return "its domain is not one of the source's inputs or features"
        if not same_number(self.scale, model.scale):
            return f"its logit scale is {self.scale!r}, and the source's is {model.scale!r}"
        return None

    def differences(self, wanted: "Statement") -> list[str]:
        """How this differs from `wanted` in all but the model and the claims covered."""
        notes = []
        if self.question != wanted.question:
            parts = "rules, names or labels" if self.of_rules else "lists, thresholds or numbers"
            other = f"one with other {parts}"
            other = other if self.question.kind == wanted.question.kind else wanted.question.kind
            notes.append(f"its question is {self.question.kind}, not {other}")
        if self.domain != wanted.domain:
            same_words = str(self.domain) == str(wanted.domain)
            other = "one with other numbers" if same_words else str(wanted.domain)
            notes.append(f"its domain is {self.domain}, not {other}")
        if not same_number(self.margin, wanted.margin):
            notes.append(f"its margin is {self.margin!r}, not {wanted.margin!r}")
        if self.precision != wanted.precision:
            ours, theirs = (x.precision.name if x.precision else "exact" for x in (self, wanted))
            notes.append(f"its precision is {ours}, not {theirs}")
        if self.argmin != wanted.argmin:
            notes.append(f"in it the {'lowest' if self.argmin else 'highest'} logit wins")
        if self.first_duplicate_wins != wanted.first_duplicate_wins:
            habit = "the first duplicate wins" if self.first_duplicate_wins else "duplicates tie"
            notes.append(f"in it {habit}")
        if len(odd := np.setxor1d(self.excluded, wanted.excluded)):
            verb = "excludes" if odd[0] in self.excluded else "does not exclude"
            notes.append(f"it {verb} rival {odd[0]}")
        return notes
