"""What all layers have in common, and the one that stands for anything unknown."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, as_floats, widen

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Operator:
    kind: ClassVar[str]
    # What the model calls it. For Dense and Convolution, the name that --weight takes.
    name: str = field(default="", kw_only=True)

    def apply(self, *values: Any, **options: Any) -> Floats:
        """One float64 batch for each of the operator's inputs, with the samples along axis 0."""
        raise NotImplementedError

    def shape_after(self, *shapes: Any, **options: Any) -> Shape | None:
        """None stands for a shape that is unknown. ValueError if the shapes do not fit."""
        if None in shapes:
            return None
        if len(set(map(len, shapes))) > 1:
            raise ValueError("its inputs differ in their number of axes")
        return self.apply(*(np.zeros((0, *shape)) for shape in shapes)).shape[1:]

    @property
    def operation(self) -> str:
        return self.kind

    def __str__(self) -> str:
        return f"{self.operation} ({self.name})" if self.name else self.operation

    def _freeze(self, **arrays: ArrayLike) -> None:
        for key, values in arrays.items():
            object.__setattr__(self, key, frozen(values, f"the {key} of {self}"))


@dataclass(frozen=True)
class Column:
    """Of a table. With categories, it is one entry of 0 or 1 for each of them; else one entry."""

    name: str
    categories: tuple[str, ...] | None = None
    # Whether it holds only whole numbers.
    whole: bool = False
    # Whether the model takes it and does nothing with it.
    ignored: bool = False
    # The categories as the model's runtime takes them, which may be numbers. An export has none.
    values: tuple[Any, ...] = field(default=(), compare=False)

    @property
    def entry_names(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories or ()] or [self.name]


@dataclass(frozen=True, eq=False)
class Input(Operator):
    kind = "input"
    # In the order of the entries, where the model takes a table.
    columns: tuple[Column, ...] = ()
    # The least and the greatest that it holds, if it takes integers as they are, with no scale.
    integers: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False)
class Opaque(Operator):
    """Anything else, under the name of its operator. It cannot be run, or proved through."""

    kind = "opaque"
    operator: str
    # Of its output, where that is known.
    shape: Shape | None = None
    # What it does to its first input; any others only say which numbers go where.
    # "bounds": bounds common to all entries hold for its outputs, as with a resize.
    # "rows": it only selects whole vectors along the last axis, as `x[:, -1]` does.
    keeps: Literal["bounds", "rows"] | None = None
    # Bounds on every output, whatever the input.
    lower: float = -math.inf
    upper: float = math.inf
    # False if it surely holds no matrix, so that it is no head in disguise.
    weighted: bool = True

    def apply(self, *values: Floats) -> Floats:
        raise InputError(f"{self} is not a layer that certify can run")

    def shape_after(self, *shapes: Shape | None) -> Shape | None:
        return self.shape

    @property
    def operation(self) -> str:
        return self.operator


def frozen(values: ArrayLike, name: str) -> Floats:
    """Read-only and in C order. An array that already is so is not copied."""
    array = as_floats(values, name)
    if array.flags.writeable or not array.flags.c_contiguous:
        array = np.array(array, order="C")
        array.flags.writeable = False
    return array


def wide_array(values: ArrayLike) -> Floats:
    return widen(as_floats(values, "a layer's constants"))
