"""The closed set of rules, and a collection of evidence for them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from certify.kernel.floats import Indices
from certify.kernel.rules.branching import Branching
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.entropy import Entropy
from certify.kernel.rules.item import Item
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.kernel.rules.spanning import Spanning
from certify.kernel.rules.split import TreeRefutation

RULES = (WitnessBlock, Witness, Refutation, Spanning, Branching, Entropy, TreeRefutation)
_Kind = TypeVar("_Kind", bound=Item)


@dataclass(frozen=True, eq=False)
class Evidence:
    items: tuple[Item, ...] = ()

    def __post_init__(self) -> None:
        for item in self.items:
            if type(item) not in RULES:
                raise TypeError(f"no rule takes evidence of the type {type(item).__name__}")

    @staticmethod
    def of(items: Iterable[Item | None]) -> "Evidence":
        """Without what is about no claim."""
        given = Evidence(tuple(item for item in items if item is not None))
        return Evidence(tuple(item for item in given.items if len(item.covered)))

    @staticmethod
    def join(parts: Iterable["Evidence"]) -> "Evidence":
        return Evidence(tuple(item for part in parts for item in part.items))

    def of_kind(self, kind: type[_Kind]) -> list[_Kind]:
        return [item for item in self.items if isinstance(item, kind)]

    @cached_property
    def claims(self) -> Indices:
        """Every claim that has evidence, as often as it has some."""
        return np.concatenate([np.zeros(0, np.int64), *(item.covered for item in self.items)])

    def showing(self, *, holds: bool) -> "Evidence":
        return Evidence(tuple(item for item in self.items if item.holds == holds))

    def about(self, claims: Indices) -> "Evidence":
        """The part that concerns `claims`."""
        wanted = set(claims.tolist())
        return Evidence.of(item.about(wanted) for item in self.items)
