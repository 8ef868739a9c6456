"""A rule file as it was read: the kernel's question, with the user's names and words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np

from certify.kernel.domains import InputBox
from certify.kernel.requirements import Breach, Rules
from certify.model.operators import Column

# The reason of a claim that is left undecided on purpose.
ALREADY_BROKEN = "its rule is already broken"


@dataclass(frozen=True)
class Rule:
    name: str
    # What it demands, as the user wrote it.
    words: str
    # The claims that would break it. There is one part, or one for each row of an `around`.
    parts: Sequence[Sequence[Breach]]
    # For each row of an `around`: the class that the model gives it, or the labels that are on.
    predicted: Sequence[tuple[int, ...]] | None = None
    # Its claims without their rows on the scores. One must be met, or the rule says nothing.
    premises: Sequence[Breach] = ()


@dataclass(frozen=True, kw_only=True)
class Notes:
    """What else a rule file said. Only the precision is part of what is proved."""

    precision: str | None = None
    # The rule file, unless the rules were given in Python, and the tables that they name.
    path: str | None = None
    tables: Sequence[str] = ()
    # By name, in words.
    ranges: Mapping[str, str] = field(default_factory=dict)
    assumed: Sequence[str] = ()
    warnings: Sequence[str] = ()
    # The input of each entry of the columns, if they are not in order.
    order: Sequence[int] | None = None
    # Whether the rules ask only what the model predicts, and not what its scores are.
    about_predictions: bool = False


class RuleBook(Rules):
    def __init__(
        self,
        n: int,
        rules: Sequence[Rule],
        columns: Sequence[Column],
        whole: Sequence[int] = (),
        input_names: Mapping[int, str] | None = None,
        labels: Mapping[int, str] | None = None,
        notes: Notes | None = None,
    ) -> None:
        """`columns` name a counterexample's entries."""
        self.rules, self.columns, self.notes = rules, columns, notes or Notes()
        claims = [breach for rule in rules for part in rule.parts for breach in part]
        super().__init__(n, claims, whole, input_names, labels)

    @property
    def files(self) -> list[str | None]:
        """All that were read."""
        return [self.notes.path, *self.notes.tables]

    @property
    def claims_by_part(self) -> list[list[range]]:
        """For each rule, the numbers of the claims of each of its parts."""
        ends = accumulate((len(part) for rule in self.rules for part in rule.parts), initial=0)
        spans = (range(*pair) for pair in pairwise(ends))
        return [[next(spans) for _ in rule.parts] for rule in self.rules]

    @property
    def domain(self) -> InputBox:
        """The least box of floats around those of all claims."""
        boxes = np.array([breach.float_box for breach in self.breaches])
        return InputBox(boxes[..., 0].min(axis=0), boxes[..., 1].max(axis=0))
