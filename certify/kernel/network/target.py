"""What one claim asks of a network."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.integers import Integers, Ratios, integers
from certify.kernel.network.ceilings import Functions
from certify.kernel.network.enclosures import Enclosure
from certify.kernel.network.forward import ever_closer
from certify.kernel.network.graph import INPUT, Network
from certify.kernel.network.numbers import Numbers, as_fractions, fractions, nearest_floats


@dataclass(frozen=True, eq=False)
class Target:
    """It is met at an input of the box where all rows of one of its *cases* hold.

    By default it has one case, a row holds where it is positive, and any real input will do.
    """

    network: Network
    # Inputs by ends. If `exact_box` is given, these are the nearest floats on the outside.
    box: Floats
    # In increasing order.
    row_ids: Indices
    # A row for each id, over `denominator`: coefficients on the features, perhaps on the inputs
    # too, and an offset, from which the margin is already taken.
    rows: Integers
    denominator: int
    exact_box: Ratios | None = None
    # The inputs that are whole numbers. Their ends are too.
    whole: tuple[int, ...] = ()
    # By row: whether it also holds at zero, and the case that it belongs to.
    weak_rows: Mask | None = None
    row_cases: Indices | None = None
    case_count: int = 1

    @cached_property
    def strict(self) -> Mask:
        return np.ones(len(self.rows), bool) if self.weak_rows is None else ~self.weak_rows

    @cached_property
    def cases(self) -> Indices:
        return np.zeros(len(self.rows), np.int64) if self.row_cases is None else self.row_cases

    @property
    def variables(self) -> int:
        """The network's, and then, unless there is just one case, a switch for each."""
        return self.network.variables + (0 if self.case_count == 1 else self.case_count)

    def is_whole(self, variables: Indices) -> Mask:
        return np.isin(variables, self.whole) | (variables >= self.network.variables)

    @cached_property
    def float_rows(self) -> Floats:
        return nearest_floats(self.rows, self.denominator)

    @cached_property
    def _ends(self) -> Ratios:
        return self.exact_box or integers(self.box)

    @cached_property
    def survives_scaling(self) -> bool:
        """Whether 0 does not meet it, and a multiple t ≥ 1 of an input that does so still does."""
        has_rows = len(np.unique(self.cases)) == self.case_count
        offsets_help = bool((self.rows[:, -1] > 0).any()) or not self.strict.all()
        return self.network.is_homogeneous and has_rows and not (offsets_help or self.whole)

    def with_rows(self, kept: Mask | Indices) -> "Target":
        return replace(
            self,
            row_ids=self.row_ids[kept],
            rows=self.rows[kept],
            weak_rows=~self.strict[kept],
            row_cases=self.cases[kept],
        )

    def functions(self, rows: Numbers) -> Functions:
        """Mixes of its rows, as functions of the network's values."""
        output, features = self.network.output, self.network.sizes[-1]
        by_value = {output: rows[:, :features]}
        if rows.shape[1] > features + 1:
            by_value[INPUT] = rows[:, features:-1] + by_value.get(INPUT, 0)
        return Functions(by_value, rows[:, -1])

    def boxes(self, ranges: Floats, *, exact: bool = False) -> Numbers:
        """The inputs' ranges on some parts. An infinite end is one that no split has replaced."""
        inputs = ranges[:, : self.network.inputs]
        original = np.isinf(inputs)
        if not exact:
            return np.where(original, self.box, inputs)
        return np.where(
            original, as_fractions(*self._ends), fractions(np.where(original, 0, inputs))
        )

    def contains(self, point: Ratios) -> bool:
        (x, q), (ends, p) = point, self._ends
        inside = (ends[:, 0] * q <= x * p) & (x * p <= ends[:, 1] * q)
        return bool(inside.all() and not (x[list(self.whole)] % q).any())

    def failing(self, point: Ratios, *, use_floats: bool = True) -> Indices | None:
        """The ids of rows that are not shown to hold at an input; None if it meets the target."""
        for features in ever_closer(self.network, point, use_floats=use_floats):
            values, errors = self.values(features, point)
            unproved, wrong = (~self._hold(values + sign * errors) for sign in (-1, 1))
            if len(np.unique(self.cases[unproved])) < self.case_count:
                return None
            if len(np.unique(self.cases[wrong])) == self.case_count:
                return self.row_ids[wrong]
        return self.row_ids[unproved]

    def _hold(self, values: Numbers) -> Mask:
        return np.where(self.strict, values > 0, values >= 0).astype(bool)

    def values(self, features: Enclosure, point: Ratios) -> tuple[Numbers, Numbers]:
        """Over the denominator: each row at the enclosure's middle, and how far it may be off."""
        count = len(features.numerators)
        on_features, on_inputs = self.rows[:, :count], self.rows[:, count:-1]
        values = as_fractions(on_features @ features.numerators, features.denominator)
        if on_inputs.size:
            values = values + as_fractions(on_inputs @ point[0], point[1])
        return values + self.rows[:, -1], np.abs(on_features).sum(axis=1) * features.radius
