"""Tensors that a layer computes from several stored ones."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats, widen
from certify.sources.tensors import LazyTensors, Tensor, Tensors, is_at_hand


@dataclass(frozen=True)
class Recipe:
    parts: tuple[str, ...]
    # Given the tensors that hold the parts. It may fetch a shard, but leaves the values unread.
    make: Callable[[Tensors], Tensor]


class Assembled(LazyTensors):
    """`stored`, with the result of each recipe in place of its parts."""

    def __init__(self, stored: Tensors, recipes: Mapping[str, Recipe]) -> None:
        self._stored, self._recipes = stored, recipes
        self._wholes = {part: name for name, recipe in recipes.items() for part in recipe.parts}
        self._names = dict.fromkeys(self._wholes.get(name, name) for name in stored)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._names:
            raise KeyError(name)
        recipe = self._recipes.get(name)
        return self._stored[name] if recipe is None else recipe.make(self._stored)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def is_here(self, name: str) -> bool:
        parts = self._recipes[name].parts if name in self._recipes else (name,)
        return all(is_at_hand(self._stored, part) for part in parts)

    def whole(self, part: str) -> str:
        part = self._stored.whole(part) if isinstance(self._stored, LazyTensors) else part
        return self._wholes.get(part, part)


def assemble(stored: Tensors, recipes: Mapping[str, Recipe]) -> Tensors:
    return Assembled(stored, recipes) if recipes else stored


def computed(name: str, like: Tensor, compute: Callable[[], Floats], how: str) -> Tensor:
    """A tensor with the shape and the stored type of `like`."""

    def read() -> Floats:
        # A head that is not finite is refused later, with the place of its first such entry.
        with np.errstate(all="ignore"):
            return compute()

    return Tensor(name, like.shape, like.dtype, read, decoded=True, how=how, warnings=like.warnings)


def unreadable(name: str, shape: tuple[int, ...], reason: str) -> Tensor:
    return Tensor(name, shape, "unknown", lambda: np.empty(0), refusal=f"{name} {reason}")


def wide(tensor: Tensor) -> Floats:
    """The numbers as float64, even where they are single bytes that only a recipe can explain."""
    return widen(tensor.numbers())
