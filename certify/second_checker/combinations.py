"""Plain refutations: rule 5 of docs/specification/certificate.md."""

from collections import Counter
from fractions import Fraction

from .arithmetic import dot, split
from .files import Arrays
from .head import Head
from .progress import WORK_PER_ENTRY
from .questions import WITH_OWN_REFUTATIONS, Row
from .statement import Statement
from .tensors import Vector
from .verdicts import WRONG_KIND, Rejected, form, rule

Refutation = tuple[list[int], list[int]]  # Row numbers and their weights.


def read_refutations(
    arrays: Arrays, statement: Statement, name: str = "refutation"
) -> list[tuple[int, Refutation]]:
    claims = arrays.indices(f"{name}.classes")
    sizes = arrays.indices(f"{name}.sizes", len(claims))
    form(all(0 <= size <= 2**24 for size in sizes), "a refutation's size is out of bounds")
    numbers = split(arrays.indices(f"{name}.rivals", sum(sizes)), sizes)
    weights = split(arrays.integers(f"{name}.weights", sum(sizes)), sizes)
    return list(zip(claims, zip(numbers, weights, strict=True), strict=True))


def rows_of(
    statement: Statement, head: Head, k: int, numbers: list[int], name: int | str
) -> list[Row]:
    rows = [row for number in numbers if (row := statement.question.row(head, k, number))]
    genuine = len(rows) == len(numbers) == len(set(numbers))
    rule(genuine, name, f"class {k}: not distinct rows of its claim")
    return list(map(statement.moved, rows))


def combined(
    statement: Statement, head: Head, rows: list[Row], weights: list[int]
) -> tuple[Vector, Fraction]:
    """The weighted sum of the rows, as v and a constant. Both include the scale."""
    shares: Counter[int] = Counter()
    for row, weight in zip(rows, weights, strict=True):
        shares.update({i: sign * weight for i, sign in row.signs.items()})
    scale = statement.signed_scale
    constant = scale * sum(share * head.b[i] for i, share in shares.items())
    constant += dot(weights, [row.constant for row in rows])
    return [scale * Fraction(x, head.unit) for x in head.sum_of_rows(shares)], constant


def room_and_square(
    statement: Statement, head: Head, k: int, refutation: Refutation
) -> tuple[Fraction, Fraction]:
    """Those of rule 5, times the scale and its square."""
    numbers, weights = refutation
    rows, total = rows_of(statement, head, k, numbers, 5), sum(weights)
    rule(total > 0 and min(weights) >= 0, 5, f"class {k}: a weight is < 0, or none is > 0")
    v, constant = combined(statement, head, rows, weights)
    if (supremum := statement.domain.supremum(v)) is None:
        raise Rejected(f"rule 5: class {k}: s(v) is infinite")
    linear, square = supremum
    return statement.margin * total - constant - linear, square


def fits_strictly(room: Fraction, square: Fraction, name: int | str, k: int) -> bool:
    """Rejects if the root of the square does not fit in the room at all."""
    rule(room >= 0 and square <= room**2, name, f"class {k}: the weights do not refute it")
    return square < room**2


def combination_work(statement: Statement, head: Head, refutation: Refutation) -> int:
    numbers, _ = refutation
    return WORK_PER_ENTRY * len(numbers) * head.d


def combination_rule(statement: Statement, head: Head, k: int, refutation: Refutation) -> str:
    """Rule 5."""
    rule(statement.question.kind not in WITH_OWN_REFUTATIONS, 5, f"class {k}: {WRONG_KIND}")
    return statement.refuted(fits_strictly(*room_and_square(statement, head, k, refutation), 5, k))
