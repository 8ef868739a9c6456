"""Witnesses: rule 4 of docs/specification/certificate.md."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial

from .arithmetic import dot, over_common_unit, split
from .files import Arrays
from .head import Head
from .ideal import witness_fault
from .progress import Progress
from .statement import Statement
from .targets import target_of
from .tensors import Tensor, Vector, denominator, finite, numerators
from .verdicts import HOLDS, Rejected, form, rule

LOGITS_IN_MEMORY = 2**20

Witness = Callable[[], Vector]  # Decoded on demand, since only the chosen ones must be finite.


@dataclass(frozen=True)
class Block:
    coordinates: Tensor
    basis: Tensor | None
    allowed: bool

    @cached_property
    def columns(self) -> list[tuple[int, ...]]:
        """The basis's columns, times the denominator of its type."""
        assert self.basis is not None
        rows = [self.basis.words(j) for j in range(self.basis.shape[0])]
        rule(all(finite(row, self.basis.dtype) for row in rows), 4, "a basis is not finite")
        return list(zip(*(numerators(row, self.basis.dtype) for row in rows), strict=True))

    def point(self, i: int, k: int) -> Vector:
        rule(self.allowed, 4, f"class {k}: a block of witnesses for a whole network")
        words, dtype = self.coordinates.words(i), self.coordinates.dtype
        rule(finite(words, dtype), 4, f"class {k}: the point is not finite")
        point, unit = numerators(words, dtype), denominator(dtype)
        if self.basis is not None:
            point = [dot(point, column) for column in self.columns]
            unit *= denominator(self.basis.dtype)
        return [Fraction(x, unit) for x in point]


def rational_point(whole: list[int], unit: int, k: int) -> Vector:
    rule(unit > 0, 4, f"class {k}: the denominator is not positive")
    return [Fraction(x, unit) for x in whole]


def read_witnesses(arrays: Arrays, statement: Statement) -> list[tuple[int, Witness]]:
    d = statement.d
    witnesses: list[tuple[int, Witness]] = []
    for name in arrays.numbered("block"):
        claims, basis, m = arrays.indices(f"{name}.classes"), None, d
        if f"{name}.basis" in arrays.unread:
            basis = arrays.take(f"{name}.basis", "F16 F32 F64", None, d)
            m = basis.shape[0]
        form(claims and 1 <= m <= d, f"{name} is empty, or wider than d")
        coordinates = arrays.take(f"{name}.coordinates", "F16 F32 F64", len(claims), m)
        block = Block(coordinates, basis, allowed=statement.domain.kind != "inputs")
        witnesses += [(k, partial(block.point, i, k)) for i, k in enumerate(claims)]
    claims = arrays.indices("witness.classes")
    sizes = [statement.domain.dimension] * len(claims)
    wholes = split(arrays.integers("witness.numerators", sum(sizes)), sizes)
    units = arrays.integers("witness.denominators", len(claims))
    for k, whole, unit in zip(claims, wholes, units, strict=True):
        witnesses.append((k, partial(rational_point, whole, unit, k)))
    return witnesses


def logits_at(
    statement: Statement, head: Head, points: list[Vector], progress: Progress
) -> list[Vector]:
    """The logits at each z, from one pass over W."""
    wholes = list(map(over_common_unit, points))
    logits: list[Vector] = [[] for _ in points]
    for i, b in enumerate(head.b):
        row = head.row(i)
        for found, (whole, unit) in zip(logits, wholes, strict=True):
            found.append(statement.signed_scale * (Fraction(dot(row, whole), unit * head.unit) + b))
        progress.advance(len(points) * head.d)
    return logits


def witness_work(statement: Statement, head: Head, witness: Witness) -> int:
    return head.network.work_at_a_point if head.network else head.n * head.d


def point_rule(
    statement: Statement, head: Head, witnesses: dict[int, Witness], progress: Progress
) -> dict[int, str]:
    """Rule 4."""
    if head.network:
        for k, witness in witnesses.items():
            fault = witness_fault(head.network, target_of(statement, head, k), witness(), progress)
            rule(not fault, 4, f"class {k}: {fault}")
        return dict.fromkeys(witnesses, HOLDS)
    claims, step = list(witnesses), max(1, LOGITS_IN_MEMORY // head.n)
    for start in range(0, len(claims), step):
        points = {}
        for k in claims[start : start + step]:
            if (z := statement.domain.features(witnesses[k]())) is None:
                raise Rejected(f"rule 4: class {k}: the point lies outside the domain")
            points[k] = z
        found = logits_at(statement, head, [*points.values()], progress)
        for k, logits in zip(points, found, strict=True):
            leads = {
                number: statement.moved(row).at(logits) - statement.margin
                for number, row in statement.question.rows(head, k)
            }
            shortfall = statement.question.shortfall(leads)
            rule(not shortfall, 4, f"class {k}: {shortfall} at its witness")
    return dict.fromkeys(claims, HOLDS)
