"""The page's words: classes and claims by name, kept apart from our text, and terms explained."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby

from certify.audit.findings import Findings
from certify.text import shown_label

# A longer label keeps pieces of this length: its ends, and wherever it differs from a look-alike.
LONGEST_LABEL, PIECE, MOST_PIECES = 120, 30, 8
# How many classes a phrase names, and a table.
MOST_MEMBERS, MOST_ROWS = 12, 100
_UNIT = re.compile(" +|.", re.DOTALL)

# An example of each mark, how to find it, and what it means.
_MARKS = (
    ("␣", "␣", "a space"),
    ("⟨9 spaces⟩", "⟨", "that many spaces in a row"),
    (r"\n", r"\\n", "a line break"),
    (r"\r", r"\\r", "a carriage return"),
    (r"\t", r"\\t", "a tab"),
    (r"\x1b", r"\\[xuU]", "a character that cannot be printed, by its code"),
    ("<0xE2>", "<0x[0-9A-F]{2}>", "one byte, which is only part of a character"),
    ("<padding 7>", r"<padding \d+>", "a spare output that stands for no text"),
    (r"\"", r'\\"', "a quotation mark"),
    ("\\\\", r"\\\\", "a backslash"),
    ('"…"', '"…"', "where part of a long label is left out"),
)

MEANINGS = {
    "features": "the numbers that the model's last layer receives",
    "logit": "the unit of the model's raw scores",
    "bias": "the fixed amount that the model adds to an output's score",
    "row": "the weights that the last layer keeps for each output",
    "rival": "the competition that an output has to outscore",
    "certificate": "the file that holds the proof",
    "hash": "a fingerprint of the model's numbers",
    "softmax": "the usual way to turn scores into probabilities",
    "temperature": "a setting that flattens or sharpens probabilities",
    "bottleneck": "a last layer that receives far fewer numbers than it has outputs",
    "quantising": "rounding the weights to a few bits, to save memory",
}
_TERM = re.compile(rf"\b({'|'.join(MEANINGS)})(?:s|es)?\b", re.IGNORECASE)


class Quoted(str):
    """Text that came from a user or a model. A template sets it as code."""


# A phrase in which some pieces are Quoted.
Parts = list[str]


class Names:
    def __init__(self, findings: Findings) -> None:
        self.inquiry, self.question = findings.inquiry, findings.question
        self.labels, self.noun = findings.head.labels, findings.goal.noun
        self.output = self.noun if self.question.about_classes else "class"
        if self.question.thresholds is not None:
            self.output = "label"
        self._shown: set[str] = set()

    def of_class(self, k: int) -> Parts:
        return [f"{self.output} {k}", *([" ", self._label(k)] if self.labels else [])]

    def of_classes(self, classes: list[int]) -> Parts:
        return _some([self.of_class(k) for k in classes[:MOST_MEMBERS]], len(classes), ", ")

    def of_claim(self, claim: int) -> Parts:
        members = self.inquiry.members(claim)
        if not self.question.is_listed:
            return [*self.of_classes(members), self.inquiry.state(claim)]
        listed = [self.of_class(k) for k in members[:MOST_MEMBERS]] or [["no label"]]
        return [f"{self.noun} {claim}: ", *_some(listed, len(members), self.inquiry.separator)]

    def of_condition(self, above: int, below: int) -> Parts:
        """One row of a claim, by its two sides."""
        n = self.question.n
        if self.question.about_classes:
            return self.of_class(below)
        if max(above, below) >= n:
            return [*self.of_class(min(above, below)), " on" if above < n else " off"]
        relation = " under " if self.inquiry.statement.argmin else " over "
        return [*self.of_class(above), relation, *self.of_class(below)]

    def key(self) -> list[tuple[str, str]]:
        """The marks in the labels that have been named so far, each with its meaning."""
        text = " ".join(self._shown)
        return [(mark, meaning) for mark, pattern, meaning in _MARKS if re.search(pattern, text)]

    def _label(self, k: int) -> Quoted:
        assert self.labels
        text = shown_label(self.labels[k], None)
        text = self._shortened[self.labels[k]] if len(text) > LONGEST_LABEL else text
        self._shown.add(text)
        return Quoted(text)

    @cached_property
    def _shortened(self) -> dict[str, str]:
        # An escape takes at most ten characters.
        return shortened(x for x in self.labels or () if 10 * len(x) + 2 > LONGEST_LABEL)


def shortened(labels: Iterable[str]) -> dict[str, str]:
    """Each label with its middle left out, but for the places that tell it from the others."""
    long = {x for x in labels if len(shown_label(x, None)) > LONGEST_LABEL}
    units = {label: _UNIT.findall(label) for label in long}
    places: dict[str, list[int]] = {label: [0, len(units[label]) - PIECE] for label in long}
    texts = {label: _cut(units[label], places[label]) for label in long}
    for _ in range(MOST_PIECES):
        alike = defaultdict(list)
        for label, text in texts.items():
            alike[text].append(label)
        for group in (group for group in alike.values() if len(group) > 1):
            columns = enumerate(zip(*(units[label] for label in group), strict=False))
            shortest = min(len(units[label]) for label in group)
            differs = next((i for i, column in columns if len(set(column)) > 1), shortest)
            for label in group:
                places[label].append(differs - PIECE // 2)
                texts[label] = _cut(units[label], places[label])
    return texts


def _cut(units: list[str], places: list[int]) -> str:
    kept = {i for start in places for i in range(start, start + PIECE)}
    runs = groupby(range(len(units)), kept.__contains__)
    pieces = ("".join(units[i] for i in run) for is_kept, run in runs if is_kept)
    return "…".join(shown_label(piece, None) for piece in pieces)


def _some(phrases: list[Parts], total: int, separator: str) -> Parts:
    """The phrases in a row, where they are the first of `total`."""
    parts = [part for phrase in phrases for part in (separator, *phrase)][1:]
    return parts + [f" and {total - len(phrases):,} more"] * (total > len(phrases))


class Glossary:
    """Takes a page's sentences in the order in which they are read. Users' text is not for it."""

    def __init__(self) -> None:
        self._met: set[str] = set()

    def explained(self, sentence: str) -> str:
        return _TERM.sub(self._at_first_use, sentence)

    def _at_first_use(self, found: re.Match[str]) -> str:
        term = found[1].lower()
        if term in self._met:
            return found[0]
        self._met.add(term)
        return f"{found[0]} ({MEANINGS[term]})"
