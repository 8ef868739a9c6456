"""See "From a formula to claims" and "The digest" in docs/specification/rule-certificate.md."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain, groupby, product
from typing import NamedTuple

from .tensors import Vector
from .verdicts import form

MOST_CASES, MOST_ROWS, MOST_BOX_ENTRIES, LARGEST_END = 2**14, 2**20, 2**24, 2**100
INPUT, SCORE = "x", "y"

Variable = tuple[str, int]
Box = dict[int, Fraction]  # The lower end of input j at 2j, and its upper end at 2j + 1.


@dataclass(frozen=True)
class Sum:
    terms: dict[Variable, Fraction] = field(default_factory=dict)
    constant: Fraction = Fraction(0)

    @staticmethod
    def of(kind: str, *indices: int) -> "Sum":
        return Sum({(kind, index): Fraction(1) for index in indices})

    @staticmethod
    def number(value: Fraction | int) -> "Sum":
        return Sum({}, Fraction(value))

    @staticmethod
    def total(parts: Sequence["Sum"]) -> "Sum":
        terms: dict[Variable, Fraction] = {}
        for variable, factor in chain.from_iterable(part.terms.items() for part in parts):
            terms[variable] = terms.get(variable, 0) + factor
        constant = Fraction(sum(part.constant for part in parts))
        return Sum({variable: factor for variable, factor in terms.items() if factor}, constant)

    def __add__(self, other: "Sum") -> "Sum":
        return Sum.total([self, other])

    def __neg__(self) -> "Sum":
        return Sum({variable: -factor for variable, factor in self.terms.items()}, -self.constant)

    def __sub__(self, other: "Sum") -> "Sum":
        return self + -other

    def __mul__(self, other: "Sum") -> "Sum":
        form(not (self.terms and other.terms), "a product is not linear")
        factor, varying = (other.constant, self) if self.terms else (self.constant, other)
        terms = {variable: factor * x for variable, x in varying.terms.items() if factor}
        return Sum(terms, factor * varying.constant)

    def __truediv__(self, other: "Sum") -> "Sum":
        form(not other.terms and other.constant, "a divisor is zero, or is not constant")
        return self * Sum.number(1 / other.constant)

    def on(self, kind: str) -> dict[int, Fraction]:
        return {index: factor for (own, index), factor in self.terms.items() if own == kind}


class Comparison(NamedTuple):
    """The sum is above 0, or at least 0."""

    sum: Sum
    strict: bool


class AllOf(NamedTuple):
    parts: Sequence["Formula"]


class AnyOf(NamedTuple):
    parts: Sequence["Formula"]


Formula = Comparison | AllOf | AnyOf
TRUE, FALSE = Comparison(Sum.number(1), strict=True), Comparison(Sum.number(-1), strict=False)


def compared(a: Sum, operator: str, b: Sum) -> Formula:
    if operator == "==":
        return AllOf([compared(a, ">=", b), compared(a, "<=", b)])
    if operator == "!=":
        return AnyOf([compared(a, ">", b), compared(a, "<", b)])
    return Comparison(a - b if operator[0] == ">" else b - a, strict=len(operator) == 1)


def bound(j: int, operator: str, value: Fraction | int) -> Formula:
    return compared(Sum.of(INPUT, j), operator, Sum.number(value))


class Case(NamedTuple):
    """Already cut down. Cases share their boxes, so none is ever changed."""

    box: Box
    rows: list[Comparison]


def cut_down(comparison: Comparison, whole: frozenset[int]) -> list[Case]:
    """Steps 1 and 2."""
    (terms, constant), strict = (comparison.sum.terms, comparison.sum.constant), comparison.strict
    if not terms:
        return [Case({}, [])] if constant > 0 or (constant == 0 and not strict) else []
    if len(terms) > 1 or comparison.sum.on(SCORE):
        return [Case({}, [comparison])]
    [((_, j), factor)] = terms.items()
    # In terms of x for a lower bound, and of -x for an upper one.
    least, is_upper = -constant / abs(factor), factor < 0
    if j in whole:
        least = Fraction(math.floor(least) + 1 if strict else math.ceil(least))
    rows = [comparison] if strict and j not in whole else []
    return [Case({2 * j + is_upper: -least if is_upper else least}, rows)]


def joined(cases: Sequence[Case]) -> Case:
    first, *others = [case.box for case in cases if case.box] or [{}]
    box = dict(first) if others else first
    for end, value in chain.from_iterable(other.items() for other in others):
        box[end] = (min if end % 2 else max)(box.get(end, value), value)
    return Case(box, [row for case in cases for row in case.rows])


def refuse_blow_up(cases: int, rows: int) -> None:
    form(cases <= MOST_CASES and rows <= MOST_ROWS, "a formula has too many cases or comparisons")


def row_count(cases: list[Case]) -> int:
    return sum(len(case.rows) for case in cases)


def cases_of(formula: Formula, whole: frozenset[int]) -> list[Case]:
    if isinstance(formula, Comparison):
        return cut_down(formula, whole)
    parts = [cases_of(part, whole) for part in formula.parts]
    if isinstance(formula, AnyOf):
        refuse_blow_up(sum(map(len, parts)), sum(map(row_count, parts)))
        return list(chain.from_iterable(parts))
    count = math.prod(map(len, parts))
    refuse_blow_up(count, sum(row_count(part) * count // len(part) for part in parts if part))
    # Parts that offer no choice, such as thousands of bounds, are joined only once.
    choices: list[list[Case]] = []
    for single, run in groupby(parts, lambda part: len(part) == 1):
        alike = list(run)
        choices += [[joined([case for [case] in alike])]] if single else alike
    return list(map(joined, product(*choices)))


class Claim(NamedTuple):
    lower: Vector
    upper: Vector
    cases: list[list[Comparison]]


def claims_of(formula: Formula, inputs: int, whole: frozenset[int]) -> list[Claim]:
    claims: dict[tuple[tuple[int, int], ...], Claim] = {}
    for box, cases in groupby(cases_of(formula, whole), lambda case: case.box):
        if open_ends := [end for end in range(2 * inputs) if end not in box]:
            raise ValueError(f"input {open_ends[0] // 2} does not have both ends")
        ends = [box[end] for end in range(2 * inputs)]
        lower, upper = ends[::2], ends[1::2]
        if any(low > high for low, high in zip(lower, upper, strict=True)):
            continue
        form(min(lower) >= -LARGEST_END and max(upper) <= LARGEST_END, "an end is too large")
        key = tuple(end.as_integer_ratio() for end in ends)
        claim = claims.setdefault(key, Claim(lower, upper, []))
        claim.cases.extend(case.rows or [TRUE] for case in cases)
        form(len(claims) * inputs <= MOST_BOX_ENTRIES, "a formula has too many boxes")
    return list(claims.values())


def lines_of(claim: Claim) -> Iterator[Sequence[object]]:
    yield "lower", *claim.lower
    yield "upper", *claim.upper
    for case in claim.cases:
        yield ["case"]
        for row, strict in case:
            terms = (f"{kind}{i}:{factor}" for (kind, i), factor in sorted(row.terms.items()))
            yield ">" if strict else ">=", row.constant, *terms


def digest(
    inputs: dict[int, str], labels: dict[int, str], whole: Iterable[int], claims: list[Claim]
) -> bytes:
    """A Fraction prints just as the page asks."""
    lines = chain(
        (("input", j, name.encode().hex()) for j, name in sorted(inputs.items())),
        (("label", k, name.encode().hex()) for k, name in sorted(labels.items())),
        (("whole", j) for j in sorted(whole)),
        *map(lines_of, claims),
    )
    hashed = hashlib.sha256()
    for words in lines:
        hashed.update(" ".join(map(str, words)).encode() + b"\n")
    return hashed.digest()
