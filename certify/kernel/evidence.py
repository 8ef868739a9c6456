"""Witnesses and refutations. They are claims until the checker accepts them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask


@dataclass(frozen=True)
class Witness:
    """Class `index` wins at the point `numerators / denominator`."""

    index: int
    numerators: tuple[int, ...]
    denominator: int


@dataclass(frozen=True, eq=False)
class WitnessBlock:
    """`classes[i]` wins at the exact product `coordinates[i] @ basis`, or at `coordinates[i]`."""

    classes: Indices
    coordinates: Floats
    basis: Floats | None = None

    def select(self, rows: Mask | Indices | slice) -> "WitnessBlock":
        return WitnessBlock(self.classes[rows], self.coordinates[rows], self.basis)


@dataclass(frozen=True)
class Refutation:
    """Class `index` never beats this weighted mean of its rivals."""

    index: int
    rivals: tuple[int, ...]
    weights: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Evidence:
    blocks: tuple[WitnessBlock, ...] = ()
    witnesses: tuple[Witness, ...] = ()
    refutations: tuple[Refutation, ...] = ()

    @staticmethod
    def of(items: Iterable[WitnessBlock | Witness | Refutation]) -> "Evidence":
        items = list(items)
        return Evidence(
            tuple(x for x in items if isinstance(x, WitnessBlock) and len(x.classes)),
            tuple(x for x in items if isinstance(x, Witness)),
            tuple(x for x in items if isinstance(x, Refutation)),
        )

    @staticmethod
    def join(parts: Iterable["Evidence"]) -> "Evidence":
        return Evidence.of(item for part in parts for item in part.items)

    @property
    def items(self) -> tuple[WitnessBlock | Witness | Refutation, ...]:
        return (*self.blocks, *self.witnesses, *self.refutations)

    @property
    def classes(self) -> Indices:
        """Every class that has evidence, as often as it has some."""
        single = [x.index for x in self.witnesses] + [x.index for x in self.refutations]
        return np.concatenate([*(b.classes for b in self.blocks), np.array(single, np.int64)])

    def about(self, classes: Indices) -> "Evidence":
        """The part that concerns `classes`."""
        wanted = set(classes.tolist())
        return Evidence.of(
            x.select(np.isin(x.classes, classes)) if isinstance(x, WitnessBlock) else x
            for x in self.items
            if isinstance(x, WitnessBlock) or x.index in wanted
        )
