"""What one claim asks of a network."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.integers import Integers
from certify.kernel.network.ceilings import Functions
from certify.kernel.network.graph import Network
from certify.kernel.network.numbers import Numbers, fractions, nearest_floats


@dataclass(frozen=True, eq=False)
class Target:
    """It is met at an input of the box where every row is positive on the features."""

    network: Network
    # Inputs by ends.
    box: Floats
    # In increasing order.
    row_ids: Indices
    # A row (a, β) for each id, over `denominator`. The margin is already taken off β.
    rows: Integers
    denominator: int

    @cached_property
    def float_rows(self) -> Floats:
        return nearest_floats(self.rows, self.denominator)

    def functions(self, rows: Numbers) -> Functions:
        """Mixes of its rows, as functions of the network's values."""
        return Functions({self.network.output: rows[:, :-1]}, rows[:, -1])

    def boxes(self, ranges: Floats, *, exact: bool = False) -> Numbers:
        """The inputs' ranges on some parts. An infinite end is one that no split has replaced."""
        inputs = ranges[:, : self.network.inputs]
        ends = np.where(np.isinf(inputs), self.box, inputs)
        return fractions(ends) if exact else ends
