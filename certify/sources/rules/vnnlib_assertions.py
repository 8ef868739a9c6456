"""What the assertions of a VNN-LIB query mean, in exact arithmetic."""

import re
from collections.abc import Iterable
from fractions import Fraction

from certify.kernel.requirements import Comparison, Number
from certify.sources.guards import quoted
from certify.sources.rules.logic import AllOf, AnyOf, Ends, Formula
from certify.sources.rules.vnnlib_syntax import Fault, Form, Query

# Of a numerator or a denominator. Every float64 fits, written out in full.
MAX_BITS = 2**12
# The search computes in floats.
LARGEST_NUMBER = 2**400

# `=` is how version 1.0 writes it.
COMPARISONS = ("<=", "<", ">=", ">", "==", "=", "!=")

_DECIMAL = re.compile(r"[-+]?(?=\.?[0-9])[0-9]{0,400}(\.[0-9]{0,1100})?([eE][-+]?[0-9]{1,3})?")
_FLOAT32_BITS, _FLOAT32_TINIEST, _FLOAT32_OVERFLOW = 24, -149, 2**128

# Coefficients by the names of entries. The offset has the empty name.
Sum = dict[str, Number]


class Assertions:
    def __init__(self, query: Query) -> None:
        self.query = query
        self._numbers: dict[str, Fraction] = {}

    def formula(self) -> Formula:
        try:
            for form in self.query.assertions:
                if len(form) != 2:
                    raise Fault(form, "assert takes one condition")
            return self._all_of(_form(form[1], form) for form in self.query.assertions)
        except Fault as fault:
            raise self.query.error(fault) from None

    def is_entry(self, word: str) -> bool:
        return word in self.query.inputs or word in self.query.outputs

    def number(self, word: str, within: Form) -> Fraction:
        """That decimal. In a float32 query, the standard makes it the nearest float32."""
        if word not in self._numbers:
            if not _DECIMAL.fullmatch(word):
                raise Fault(within, f"{quoted(word)} is neither a number nor a declared entry")
            value = _limited(Fraction(word), within)
            self._numbers[word] = nearest_float32(value) if self.query.in_float32 else value
            if self.query.in_float32 and abs(self._numbers[word]) >= _FLOAT32_OVERFLOW:
                raise Fault(within, f"{quoted(word)} is too large for float32")
        return self._numbers[word]

    def _all_of(self, forms: Iterable[Form]) -> Formula:
        """Plain bounds are nearly all of a file, so they are collected without any arithmetic."""
        lower: dict[int, Number] = {}
        upper: dict[int, Number] = {}
        others = []
        for form in forms:
            match form:
                case ["<=" | ">=" as sign, str(name), str(end)] if (
                    name in self.query.inputs and not self.is_entry(end)
                ):
                    ends, tighter = (upper, min) if sign == "<=" else (lower, max)
                    j, value = self.query.inputs[name], self.number(end, form)
                    ends[j] = tighter(ends[j], value) if j in ends else value
                case _:
                    others.append(self._condition(form))
        return AllOf([Ends(lower, upper), *others] if lower or upper else others)

    def _condition(self, form: Form) -> Formula:
        match form:
            case ["and", *parts] if parts:
                return self._all_of(_form(part, form) for part in parts)
            case ["or", *parts] if parts:
                return AnyOf([self._all_of([_form(part, form)]) for part in parts])
            case [str(sign), left, right] if sign in COMPARISONS:
                gap = _added([self._sum(left, form), _scaled(self._sum(right, form), -1)])
                above, below = (
                    self.positive(side, form, strict=sign in ("<", ">", "!="))
                    for side in (gap, _scaled(gap, -1))
                )
                if sign[0] in "<>":
                    return above if sign[0] == ">" else below
                return AnyOf([above, below]) if sign == "!=" else AllOf([above, below])
        raise Fault(
            form,
            f"({quoted(form.word)[1:-1]} ...) is not a condition: those are `and` and `or` of some "
            "conditions, and <=, <, >=, >, == and != of two terms",
        )

    def positive(self, terms: Sum, form: Form, *, strict: bool) -> Formula:
        """The condition that one side of the comparison `form` leads the other."""
        inputs, scores = (
            {entries[name]: _limited(a, form) for name, a in terms.items() if a and name in entries}
            for entries in (self.query.inputs, self.query.outputs)
        )
        return Comparison(inputs, scores, _limited(terms.get("", 0), form), strict)

    def _sum(self, term: str | Form, within: Form) -> Sum:
        if isinstance(term, str):
            return {term: 1} if self.is_entry(term) else {"": self.number(term, within)}
        if term.word not in ("+", "-", "*") or len(term) < 2:
            raise Fault(term, f"({quoted(term.word)[1:-1]} ...) is not +, - or * of some terms")
        first, *rest = (self._sum(part, term) for part in term[1:])
        if term.word == "+":
            return _added([first, *rest])
        if term.word == "-":
            return _added([first, _scaled(_added(rest), -1)]) if rest else _scaled(first, -1)
        for factor in rest:
            if factor.keys() != {""}:
                first, factor = factor, first
            if factor.keys() != {""}:
                raise Fault(term, "a product of variables is not linear, and is not supported")
            first = {name: _limited(a, term) for name, a in _scaled(first, factor[""]).items()}
        return first


def nearest_float32(value: Fraction) -> Fraction:
    """Ties go to even. Going through a float64 would round twice."""
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent += abs(value) >= Fraction(2) ** exponent
    unit = Fraction(2) ** max(exponent - _FLOAT32_BITS, _FLOAT32_TINIEST)
    return round(value / unit) * unit


def _form(part: str | Form, within: Form) -> Form:
    if isinstance(part, str):
        raise Fault(within, f"{quoted(part)} stands where a condition in parentheses should")
    return part


def _added(sums: Iterable[Sum]) -> Sum:
    total: Sum = {}
    for terms in sums:
        for name, coefficient in terms.items():
            total[name] = total.get(name, 0) + coefficient
    return total


def _scaled(terms: Sum, factor: Number) -> Sum:
    return {name: coefficient * factor for name, coefficient in terms.items()}


def _limited(value: Number, within: Form) -> Fraction:
    top, bottom = abs(value.numerator), value.denominator
    if max(top, bottom).bit_length() > MAX_BITS or top > LARGEST_NUMBER * bottom:
        raise Fault(within, f"a number is beyond ±2^400, or needs more than {MAX_BITS:,} bits")
    return value if isinstance(value, Fraction) else Fraction(value)
