"""The question of a rule file. Each of its claims says that some input breaks one of the rules."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from certify.kernel.arrays import MAX_CLASSES, Arrays
from certify.kernel.errors import require
from certify.kernel.floats import Floats, Indices, Mask, widen
from certify.kernel.integers import Ratios, fraction, integers
from certify.kernel.model import Model
from certify.kernel.network.numbers import over_one_denominator
from certify.kernel.network.target import Target
from certify.kernel.questions import Question

WITHOUT_RULES = "the certificate is about a rule file, and holds no copy of it: pass it as --rules"

Number = Fraction | int
# Coefficients by position. Those that are zero are left out.
Terms = Mapping[int, Number]


class Comparison(NamedTuple):
    """`Σ inputs[j]·x_j + Σ scores[k]·y_k + offset` is positive, or may be zero if not `strict`."""

    inputs: Terms
    scores: Terms
    offset: Number
    strict: bool

    def holds(self, x: Sequence[Any], y: Sequence[Any] = ()) -> bool:
        total = self.offset + sum(a * x[j] for j, a in self.inputs.items())
        total += sum(a * y[k] for k, a in self.scores.items())
        return bool(total > 0 if self.strict else total >= 0)


@dataclass(frozen=True, eq=False)
class Breach:
    """A claim: at some input between `lower` and `upper`, all rows of one of the cases hold."""

    lower: Sequence[Number]
    upper: Sequence[Number]
    cases: Sequence[Sequence[Comparison]]

    @cached_property
    def rows(self) -> list[Comparison]:
        return [row for case in self.cases for row in case]

    @cached_property
    def exact_box(self) -> Ratios:
        return over_one_denominator(np.array([self.lower, self.upper], object).T)

    @cached_property
    def float_box(self) -> Floats:
        """The nearest floats on the outside."""
        ends, q = self.exact_box
        nearest = (ends / q).astype(float)
        numerators, p = integers(nearest)
        inside = (numerators * q - ends * p) * np.array([1, -1]) > 0
        return np.where(inside, np.nextafter(nearest, [-np.inf, np.inf]), nearest)


class SealedRules(Question):
    """What a certificate holds of the rules: a digest, with which nothing can be judged."""

    kind, noun, every_row = "rules", "claim", False

    def __init__(self, n: int, digest: bytes, count: int) -> None:
        require(1 <= count <= MAX_CLASSES, "the number of claims is not 1 to 2^24")
        self.n, self.digest, self._count = n, digest, count

    @classmethod
    def read(cls, arrays: Arrays, n: int) -> Self:
        digest = arrays.take("question.digest", "U8", 32).tobytes()
        return cls(n, digest, int(arrays.take("question.count", "I64", 1)[0]))

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"digest": np.frombuffer(self.digest, np.uint8), "count": np.array([self.count])}

    @property
    def count(self) -> int:
        return self._count


class Rules(SealedRules):
    """The claims of the user's own rule file. A claim's rows are numbered through all its cases."""

    def __init__(
        self,
        n: int,
        breaches: Sequence[Breach],
        whole: Sequence[int] = (),
        input_names: Mapping[int, str] | None = None,
        labels: Mapping[int, str] | None = None,
    ) -> None:
        self.breaches, self.whole = breaches, tuple(sorted(whole))
        lines = _lines(breaches, self.whole, input_names or {}, labels or {})
        digest = hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).digest()
        super().__init__(n, digest, len(breaches))

    def rows(self, claim: int, competing: Mask) -> Indices:
        return np.arange(len(self.breaches[claim].rows))

    def target(self, claim: int, head: Model) -> Target:
        """With the scores `y = τ (W z + b)` written out."""
        assert head.network
        breach, d, m = self.breaches[claim], head.shape[1], head.network.inputs
        require(len(breach.lower) == m, f"the rules have {len(breach.lower)} inputs, and not {m}")
        on_inputs = m if any(row.inputs for row in breach.rows) else 0
        table = np.zeros((len(breach.rows), d + on_inputs + 1), object)
        used = sorted({k for row in breach.rows for k in row.scores})
        numerators, q = integers(np.column_stack([widen(head.weights[used]), head.bias[used]]))
        tau = fraction(head.scale)
        scores = dict(zip(used, numerators * tau.numerator, strict=True))
        q *= tau.denominator
        for written, row in zip(table, breach.rows, strict=True):
            for k, coefficient in row.scores.items():
                written[[*range(d), -1]] += coefficient * scores[k]
            for j, coefficient in row.inputs.items():
                written[d + j] = coefficient * q
            written[-1] += row.offset * q
        rows, denominator = over_one_denominator(table)
        return Target(
            head.network,
            breach.float_box,
            np.arange(len(rows)),
            rows,
            denominator * q,
            exact_box=breach.exact_box,
            whole=self.whole,
            weak_rows=np.array([not row.strict for row in breach.rows], bool),
            row_cases=np.repeat(np.arange(len(breach.cases)), list(map(len, breach.cases))),
            case_count=len(breach.cases),
        )


def _lines(
    breaches: Sequence[Breach],
    whole: Sequence[int],
    input_names: Mapping[int, str],
    labels: Mapping[int, str],
) -> Iterator[str]:
    """The text that the digest is taken of."""
    for word, names in (("input", input_names), ("label", labels)):
        yield from (f"{word} {i} {name.encode().hex()}" for i, name in sorted(names.items()))
    yield from (f"whole {j}" for j in whole)
    for breach in breaches:
        yield " ".join(["lower", *map(str, breach.lower)])
        yield " ".join(["upper", *map(str, breach.upper)])
        for case in breach.cases:
            yield "case"
            for row in case:
                terms = [f"x{j}:{a}" for j, a in sorted(row.inputs.items())]
                terms += [f"y{k}:{a}" for k, a in sorted(row.scores.items())]
                yield " ".join([">" if row.strict else ">=", str(row.offset), *terms])
