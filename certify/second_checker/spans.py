"""Spanning refutations: docs/specification/refutations.md."""

import math
from fractions import Fraction

from .arithmetic import centred, dot, over_common_unit, positive_definite
from .combinations import combined, fits_strictly, rows_of
from .files import Arrays
from .head import Head
from .progress import WORK_PER_ENTRY
from .questions import WITH_OWN_REFUTATIONS, Row
from .statement import Statement
from .verdicts import WRONG_KIND, form, rule


class Span:
    def __init__(self, arrays: Arrays, name: str) -> None:
        self.claims = arrays.indices(f"{name}.classes")
        self.numbers = arrays.indices(f"{name}.rivals")
        count, m = len(self.claims), len(self.numbers)
        form(count and 1 <= m <= 2**24, f"{name} is empty, or has too many rows")
        self.weights = arrays.take(f"{name}.weights", "I32 I64", count, m)
        self.corrections = arrays.indices(f"{name}.corrections", count)
        [self.sigma] = arrays.reals(f"{name}.sigma", 1)
        [self.constant] = arrays.reals(f"{name}.constant", 1)
        form(self.sigma > 0 and self.constant > 0, f"{name} has a sigma or constant that is <= 0")
        self.last_spanning: list[dict[int, int]] = []  # Claims often share their B.

    def spans(self, head: Head, rows: list[Row]) -> bool:
        """Condition 4. Argmin would negate d columns of B, which changes no singular value."""
        terms = [row.signs for row in rows]
        leaders = {i for signs in terms for i, sign in signs.items() if sign > 0}
        if len(leaders) == 1 and all(len(signs) == 2 for signs in terms):
            terms = [{i: sign for i, sign in signs.items() if sign < 0} for signs in terms]
        if len(terms) <= head.d:
            return False
        if terms != self.last_spanning:
            (step, c, sigma), _ = over_common_unit(
                [Fraction(1, head.unit), self.constant, self.sigma]
            )
            matrix = [[*(step * x for x in head.sum_of_rows(signs)), c] for signs in terms]
            common = math.gcd(sigma, *(math.gcd(*row) for row in matrix))
            columns = [[x // common for x in column] for column in zip(*matrix, strict=True)]
            gram = [[dot(a, b) for b in columns[: i + 1]] for i, a in enumerate(columns)]
            for row in gram:
                row[-1] -= (sigma // common) ** 2
            if not positive_definite(gram):
                return False
            self.last_spanning = terms
        return True


def read_spans(arrays: Arrays, statement: Statement) -> list[tuple[int, tuple[Span, int]]]:
    spans = [Span(arrays, name) for name in arrays.numbered("span")]
    return [(k, (span, place)) for span in spans for place, k in enumerate(span.claims)]


def span_work(statement: Statement, head: Head, item: tuple[Span, int]) -> int:
    """A span's claims mostly share the test of its singular values."""
    span, _ = item
    return len(span.numbers) * head.d * (WORK_PER_ENTRY + head.d // len(span.claims))


def spanning_rule(statement: Statement, head: Head, k: int, item: tuple[Span, int]) -> str:
    """Rule 6. Here v, each beta and the room include the scale."""
    rule(statement.question.kind not in WITH_OWN_REFUTATIONS, 6, f"class {k}: {WRONG_KIND}")
    span, place = item
    weights, correction = span.weights.words(place), span.corrections[place]
    rows = rows_of(statement, head, k, span.numbers, 6)
    rule(0 <= correction < min(weights), 6, f"class {k}: the correction is < 0, or too large")
    v, constant = combined(statement, head, rows, weights)
    reach = statement.scale * span.sigma * correction
    rule(dot(v, v) <= reach**2, 6, f"class {k}: the correction is too small to cancel v")
    logits_at_zero = {i: statement.signed_scale * head.b[i] for row in rows for i in row.signs}
    betas = centred([row.at(logits_at_zero) for row in rows])
    room = statement.margin * sum(weights) - constant
    strict = fits_strictly(room, correction**2 * dot(betas, betas), 6, k)
    rule(span.spans(head, rows), 6, f"class {k}: a singular value is not above sigma")
    return statement.refuted(strict)
