"""A float32 query also computes its own sums and products in float32."""

import math
import operator
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from certify.kernel.errors import require
from certify.kernel.floats import Floats, Mask
from certify.sources.rules.logic import MAX_CASES, AllOf, AnyOf, Formula
from certify.sources.rules.vnnlib_assertions import Assertions, Sum
from certify.sources.rules.vnnlib_syntax import Form, Query

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
}
_ROUNDING, _NO_OVERFLOW = Fraction(1, 2**24), 2**126


@np.errstate(all="ignore")
def met_in_float32(query: Query, inputs: Floats, outputs: Floats) -> Mask:
    """For each pair of a row of inputs and a row of outputs: whether all assertions hold."""
    numbers = Assertions(query)
    columns = dict(zip(query.inputs, inputs.astype(np.float32).T, strict=True))
    columns |= zip(query.outputs, outputs.astype(np.float32).T, strict=True)

    def value(term: str | Form, within: Form) -> Any:
        if isinstance(term, str):
            return columns[term] if term in columns else np.float32(numbers.number(term, within))
        parts = [value(part, term) for part in term[1:]]
        negates = term.word == "-" and len(parts) == 1
        return -parts[0] if negates else reduce(_OPERATORS[term.word], parts)

    finite: Any = np.isfinite(outputs).all(axis=1)
    return reduce(operator.and_, (value(form[1], form) for form in query.assertions), finite)


def has_rounding(form: Form) -> bool:
    """Whether it adds, subtracts or multiplies anywhere. Comparing and negating are exact."""
    is_arithmetic = form.word in ("+", "-", "*") and len(form) > 2
    return is_arithmetic or any(has_rounding(part) for part in form if isinstance(part, Form))


class Loosened(Assertions):
    """In exact arithmetic, these hold wherever the assertions hold in float32.

    Let a comparison have n words, and let v be the largest size of its entries, or 1. No step of
    it exceeds G v, where G is its value with each entry as 1, each number as its size but at least
    1, and each minus as a plus. So unless G v nears overflow, the two sides are off by less than
    2 n u G v in all, with u = 2^-24 and n u < 1/2; underflow costs less than one more rounding.
    """

    def positive(self, terms: Sum, form: Form, *, strict: bool) -> Formula:
        exact = super().positive
        if not has_rounding(form):
            return exact(terms, form, strict=strict)
        words = list(_words(form))
        require(len(words) < MAX_CASES, "a comparison is too long")
        gain = self._gain(form, form)
        slack, offset = 2 * len(words) * _ROUNDING * gain, terms.get("", 0)
        # One alternative for each thing that v may be.
        leads: list[Sum] = [terms | {"": offset + slack}]
        for name, sign in product(dict.fromkeys(filter(self.is_entry, words)), (1, -1)):
            leads.append(terms | {name: terms.get(name, 0) + sign * slack})
            leads.append({name: sign * gain, "": -_NO_OVERFLOW})
        anything: list[Formula] = [AllOf([])] if gain >= _NO_OVERFLOW else []
        return AnyOf([*anything, *(exact(lead, form, strict=False) for lead in leads)])

    def _gain(self, term: str | Form, within: Form) -> Fraction | int:
        if isinstance(term, str):
            return 1 if self.is_entry(term) else max(abs(self.number(term, within)), Fraction(1))
        gains = [self._gain(part, term) for part in term[1:]]
        return math.prod(gains) if term.word == "*" else sum(gains)


def _words(form: Form) -> Iterator[str]:
    for part in form:
        yield from [part] if isinstance(part, str) else _words(part)
