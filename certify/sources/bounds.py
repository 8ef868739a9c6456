"""Fits bounds to a model: to the order of its names, and to the type of its input."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from certify.kernel.domains import Between, Domain, InputBox
from certify.kernel.errors import InputError, require
from certify.model.head import Head
from certify.sources.guards import quoted
from certify.sources.names import model_order
from certify.sources.vectors import Vector

_Box = TypeVar("_Box", bound=Between)


def box_of(kind: type[_Box], lower: Vector, upper: Vector, head: Head) -> _Box:
    """Where the model has no names, the two ends must at least agree with each other."""
    ends, unmatched = [], []
    for vector, side in ((lower, "lower"), (upper, "upper")):
        order = model_order(vector.names, head, kind.entry_name, f"the {side} bound")
        ends.append(vector.numbers if order is None else vector.numbers[order])
        unmatched += [vector.names] if vector.names and order is None else []
    if len(unmatched) == 2:
        _require_same_order(unmatched[0], unmatched[1], kind.entry_name)
    box = kind(*ends)
    vars(box).update(names=tuple(unmatched[0]) if unmatched else None)
    return box


def in_model_order(domain: Domain | None, head: Head) -> Domain | None:
    """A box keeps its names only if the model has none to match them with."""
    if not (isinstance(domain, Between) and domain.names):
        return domain
    lower, upper = (Vector(np.array(x), list(domain.names)) for x in (domain.lower, domain.upper))
    return box_of(type(domain), lower, upper, head)


def cut_to_input_type(domain: Domain | None, head: Head) -> Domain | None:
    """To the least box with all the inputs in it that a model of integers can be given."""
    if not (isinstance(domain, InputBox) and head.graph and head.graph.integers):
        return domain
    least, greatest = head.graph.integers
    lower = np.maximum(np.ceil(domain.lower), float(least)) + 0.0
    upper = np.minimum(np.floor(domain.upper), float(greatest))
    require(
        (lower <= upper).all(),
        f"{head.origin.name} takes whole numbers from {least} to {greatest}, and the box has none",
    )
    box = InputBox(lower, upper)
    vars(box).update(names=domain.names)
    return box


def _require_same_order(lower: Sequence[str], upper: Sequence[str], noun: str) -> None:
    for own, other in zip(lower, upper, strict=False):
        if own != other and (own in upper or other in lower):
            raise InputError(
                f"the lower bound has {quoted(own)} where the upper has {quoted(other)}. The model "
                f"does not name its {noun}s, so put both in its order"
            )
