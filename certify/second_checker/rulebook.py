"""A rule file's claims, Q1, and its rules' verdicts: docs/specification/rule-certificate.md."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .formulas import Claim, digest
from .verdicts import ALWAYS_LOSES, HOLDS, MAY_TIE

RULE_HOLDS, BROKEN, RULE_UNDECIDED = "holds", "broken", "undecided"


class RuleFile(NamedTuple):
    name: str  # Without its folder.
    data: bytes
    beside: Callable[[str], bytes]  # The contents of a table, from the path that the file gives.

    @staticmethod
    def at(path: Path) -> "RuleFile":
        return RuleFile(path.name, path.read_bytes(), lambda x: (path.parent / x).read_bytes())


class Rule(NamedTuple):
    name: str
    groups: list[range]  # The claims of each row of an `around`, or else all in one group.
    around: bool
    words: str  # What the file demands, since a name may say anything.


def worst(verdicts: Iterable[str]) -> str:
    return max(verdicts, key=[RULE_HOLDS, RULE_UNDECIDED, BROKEN].index, default=RULE_HOLDS)


@dataclass
class Rulebook:
    input_names: dict[int, str] = field(default_factory=dict)
    whole: frozenset[int] = frozenset()
    one_hot: list[list[int]] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    needs_float32: bool = False
    labels: dict[int, str] = field(default_factory=dict)  # Those that some rule names.
    rules: list[Rule] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)

    def add(self, name: str, words: str, groups: list[list[Claim]], around: bool = False) -> None:
        numbers = []
        for claims in groups:
            numbers.append(range(len(self.claims), len(self.claims) + len(claims)))
            self.claims += claims
        self.rules.append(Rule(name, numbers, around, words))

    def digest(self) -> bytes:
        return digest(self.input_names, self.labels, self.whole, self.claims)

    def judged(self, verdicts: dict[int, str]) -> list[dict[str, Any]]:
        """From the verdicts on claims, of which some may be missing."""
        meaning = {HOLDS: BROKEN, ALWAYS_LOSES: RULE_HOLDS, MAY_TIE: RULE_HOLDS}
        found = {k: meaning.get(verdict, RULE_UNDECIDED) for k, verdict in verdicts.items()}
        judged = []
        for name, groups, around, words in self.rules:
            rows = [worst(found.get(k, RULE_UNDECIDED) for k in group) for group in groups]
            by_row = {"rows": rows} if around else {}
            judged.append({"name": name, "words": words, "verdict": worst(rows), **by_row})
        return judged
