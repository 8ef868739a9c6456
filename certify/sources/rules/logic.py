"""Formulas over a model's inputs and scores, and their conversion to claims."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, product
from typing import NamedTuple

from certify.kernel.errors import InputError, require
from certify.kernel.requirements import Breach, Comparison, Number

# Of one formula in disjunctive form: its cases, their comparisons, and the entries of its boxes.
MAX_CASES, MAX_COMPARISONS, MAX_ENDS = 2**14, 2**20, 2**24
# Beyond this the kernel's filters give up, and a little beyond it so do floats.
LARGEST_END = 2**100

TRUE, FALSE = Comparison({}, {}, 1, True), Comparison({}, {}, -1, False)


class Ends(NamedTuple):
    """`lower[j] ≤ x_j` and `x_j ≤ upper[j]`: many comparisons on single inputs, in bulk."""

    lower: Mapping[int, Number]
    upper: Mapping[int, Number]


@dataclass(frozen=True)
class AllOf:
    parts: Sequence["Formula"]


@dataclass(frozen=True)
class AnyOf:
    parts: Sequence["Formula"]


Formula = Comparison | Ends | AllOf | AnyOf
_Case = tuple[Comparison | Ends, ...]


class Unbounded(InputError):
    def __init__(self, position: int, side: str) -> None:
        super().__init__(f"input {position} has no {side} bound")
        self.position, self.side = position, side


def breaches(formula: Formula, inputs: int, whole: Collection[int] = ()) -> list[Breach]:
    """One claim for each box of the disjunctive form; none if each of them is plainly empty."""
    cases, comparisons = _size(formula)
    require(cases <= MAX_CASES, f"its disjunctive form has over the limit of {MAX_CASES:,} cases")
    too_long = f"its disjunctive form has over the limit of {MAX_COMPARISONS:,} comparisons"
    require(comparisons <= MAX_COMPARISONS, too_long)
    # Most cases differ only in their rows, so a box is worked out once for each set of bounds.
    by_bounds: dict[tuple[int, ...], list[Sequence[Comparison]]] = {}
    by_box: dict[tuple[int, ...], list[Sequence[Comparison]]] = {}
    found = []
    for case in _cases(formula):
        if not all(is_met(row, ()) for row in case if _is_constant(row)):
            continue
        bounds = [part for part in case if _is_bound(part)]
        if (key := tuple(map(id, bounds))) not in by_bounds:
            too_many = f"its boxes have over the limit of {MAX_ENDS:,} entries in all"
            require((len(by_bounds) + 1) * inputs <= MAX_ENDS, too_many)
            own_cases: list[Sequence[Comparison]] = []
            breach = Breach(*_box(bounds, inputs, whole), own_cases)
            ends, denominator = breach.exact_box
            by_bounds[key] = by_box.setdefault((denominator, *ends.flat), own_cases)
            if by_bounds[key] is own_cases and (ends[:, 0] <= ends[:, 1]).all():
                require(abs(ends).max() <= LARGEST_END * denominator, "a bound is beyond ±2^100")
                found.append(breach)
        by_bounds[key].append(list(_rows(case, whole)) or [TRUE])
    return found


def no_breach(inputs: int) -> Breach:
    """A claim that is plainly false, for a rule that would otherwise have none."""
    return Breach([0] * inputs, [0] * inputs, [[FALSE]])


def is_met(formula: Formula, x: Sequence[Number]) -> bool:
    """For a formula without scores."""
    if isinstance(formula, Comparison):
        return formula.holds(x)
    if isinstance(formula, Ends):
        above = all(x[j] >= end for j, end in formula.lower.items())
        return above and all(x[j] <= end for j, end in formula.upper.items())
    return (all if isinstance(formula, AllOf) else any)(is_met(part, x) for part in formula.parts)


def _size(formula: Formula) -> tuple[int, int]:
    """The cases and comparisons of its disjunctive form. Counts over the limits are cut."""
    if not isinstance(formula, AllOf | AnyOf):
        return 1, 1
    cases, comparisons = int(isinstance(formula, AllOf)), 0
    for own_cases, own in map(_size, formula.parts):
        if isinstance(formula, AllOf):
            cases, comparisons = cases * own_cases, comparisons * own_cases + own * cases
        else:
            cases, comparisons = cases + own_cases, comparisons + own
        cases, comparisons = min(cases, MAX_CASES + 1), min(comparisons, MAX_COMPARISONS + 1)
    return cases, comparisons


def _cases(formula: Formula) -> Iterable[_Case]:
    if isinstance(formula, AnyOf):
        return chain.from_iterable(map(_cases, formula.parts))
    if not isinstance(formula, AllOf):
        return [(formula,)]
    # Beside a part without cases, the size of the others has not been held to the limit.
    if any(isinstance(part, AllOf | AnyOf) and not _size(part)[0] for part in formula.parts):
        return []
    return (tuple(chain.from_iterable(each)) for each in product(*map(_cases, formula.parts)))


def _is_constant(part: Comparison | Ends) -> bool:
    return isinstance(part, Comparison) and not (part.inputs or part.scores)


def _is_bound(part: Comparison | Ends) -> bool:
    return isinstance(part, Ends) or (len(part.inputs) == 1 and not part.scores)


def _rows(case: _Case, whole: Collection[int]) -> Iterator[Comparison]:
    """The comparisons that the box does not express. It cannot leave out its own end."""
    for row in case:
        if isinstance(row, Comparison) and not _is_constant(row):
            is_open_end = row.strict and not any(j in whole for j in row.inputs)
            if is_open_end or not _is_bound(row):
                yield row


def _ends(row: Comparison, whole: Collection[int]) -> Ends:
    [(j, coefficient)] = row.inputs.items()
    end = -Fraction(row.offset) / coefficient
    if row.strict and j in whole:
        end = Fraction(math.floor(end) + 1 if coefficient > 0 else math.ceil(end) - 1)
    return Ends({j: end}, {}) if coefficient > 0 else Ends({}, {j: end})


def _box(
    bounds: Iterable[Comparison | Ends], inputs: int, whole: Collection[int]
) -> tuple[list[Number], list[Number]]:
    lower: dict[int, Number] = {}
    upper: dict[int, Number] = {}
    for bound in bounds:
        new = bound if isinstance(bound, Ends) else _ends(bound, whole)
        for ends, given, tighter in ((lower, new.lower, max), (upper, new.upper, min)):
            both = {j: tighter(ends[j], given[j]) for j in given.keys() & ends.keys()}
            ends.update(given)
            ends.update(both)
    for ends, side, inwards in ((lower, "lower", math.ceil), (upper, "upper", math.floor)):
        if len(ends) < inputs:
            raise Unbounded(next(j for j in range(inputs) if j not in ends), side)
        ends.update({j: inwards(ends[j]) for j in whole})
    return [lower[j] for j in range(inputs)], [upper[j] for j in range(inputs)]
