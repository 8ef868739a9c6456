"""Tensors that a layer computes from several stored ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats, widen
from certify.sources.tensors import LazyTensors, Tensor, Tensors, is_at_hand


@dataclass(frozen=True)
class Recipe:
    parts: tuple[str, ...]
    # Given the tensors that hold the parts. It may fetch a shard, but leaves the values unread.
    make: Callable[[Tensors], Tensor]


def assemble(stored: Tensors, recipes: Mapping[str, Recipe]) -> Tensors:
    """`stored`, with the result of each recipe in place of its parts."""
    if not recipes:
        return stored
    wholes = {part: name for name, recipe in recipes.items() for part in recipe.parts}
    earlier = stored.wholes if isinstance(stored, LazyTensors) else {}

    def is_here(name: str) -> bool:
        parts = recipes[name].parts if name in recipes else (name,)
        return all(is_at_hand(stored, part) for part in parts)

    return LazyTensors(
        names=dict.fromkeys(wholes.get(name, name) for name in stored),
        fetch=lambda name: recipes[name].make(stored) if name in recipes else stored[name],
        is_here=is_here,
        wholes=wholes | {part: wholes.get(whole, whole) for part, whole in earlier.items()},
    )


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
