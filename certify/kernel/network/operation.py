"""What every operator of a network can do."""

from dataclasses import fields
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from certify.kernel.floats import Floats
from certify.kernel.network.enclosures import Effort, Enclosure


class Operation:
    """A map from one flat value to another. Each is a dataclass of arrays and numbers."""

    # Its number in a hash and in an export.
    kind: ClassVar[int]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}

    def forward(self, x: Floats) -> Floats:
        """For a batch, with one value to a row. This is an estimate, and decides nothing."""
        raise NotImplementedError

    def enclose(self, x: Enclosure, effort: Effort) -> Enclosure:
        """What the ideal function makes of a value."""
        raise NotImplementedError

    @property
    def gain(self) -> Fraction:
        """How many times it can widen a radius."""
        return Fraction(1)
