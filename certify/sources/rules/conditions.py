"""Linear conditions in the syntax of pandas' `query`. They are parsed, and never evaluated."""

import ast
import re
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

from certify.kernel.errors import InputError, require
from certify.kernel.requirements import Comparison
from certify.sources.guards import quoted
from certify.sources.rules.inputs import Inputs, Variable
from certify.sources.rules.logic import AllOf, AnyOf, Formula
from certify.sources.rules.tables import decimal

_TOKEN = re.compile(
    r"""(?P<name>`[^`]*`) | (?P<text>'[^']*'|"[^"]*")
    | (?P<number>([0-9][0-9_]*+\.?[0-9_]*+|\.[0-9][0-9_]*+)([eE][-+]?[0-9]+)?)
    | (?P<word>\w+) | (?P<sign>[-+*/<>=!~()\[\],&|%^.\s]) | (?P<other>.)""",
    re.VERBOSE,
)
_KEYWORDS = {"and": "and", "&": "and", "or": "or", "|": "or", "not": "not", "in": "in"}
# The advice for a syntax error, by the first of these patterns that the condition has.
_SLIPS = {
    r"(?<![<>=!])=(?!=)": "write == to compare, and <= or >= in that order",
    r"\b(AND|OR|NOT|IN)\b|&&|\|\||!(?!=)": "write and, or, not and in as words, in lower case",
    r"\b(?!(and|or|not|in)\b)\w+ +(?!(and|or|not|in)\b)\w": "a name with spaces needs `backticks`",
}
_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Gt: ast.LtE,
    ast.GtE: ast.Lt,
    ast.Eq: ast.NotEq,
    ast.In: ast.NotIn,
}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}

# Coefficients by position, with the constant under this key.
_CONSTANT = -1
_MOST_BITS = 4096
_Sum = dict[int, Fraction]
_Atom = Variable | Decimal | bool | str


def read_condition(text: object, inputs: Inputs) -> Formula:
    require(isinstance(text, str), "a condition must be text")
    try:
        return Condition(str(text), inputs).formula
    except (RecursionError, MemoryError) as error:
        raise InputError("the condition is too long, or too deeply nested") from error


class Condition:
    def __init__(self, text: str, inputs: Inputs) -> None:
        self.inputs = inputs
        # Python's parser sees each name, number and text as a name of the form _N.
        self.tokens: dict[str, re.Match[str]] = {}
        try:
            tree = ast.parse(_TOKEN.sub(self._stand_in, text).strip(), mode="eval")
        except SyntaxError as error:
            hint = next((f"; {x}" for slip, x in _SLIPS.items() if re.search(slip, text)), "")
            raise InputError(f"the syntax of {text!r} is wrong{hint}") from error
        self.formula = self._formula(tree.body, negated=False)

    def _stand_in(self, token: re.Match[str]) -> str:
        if token.lastgroup == "other":
            unclosed = token[0] in "'\"`"
            raise InputError(
                f"{token[0]!r} {'is not closed' if unclosed else 'has no meaning here'}"
            )
        if token[0] in _KEYWORDS:
            return f" {_KEYWORDS[token[0]]} "
        if token.lastgroup == "sign":
            return token[0].strip() or " "
        self.tokens[name := f"_{len(self.tokens)}"] = token
        return f" {name} "

    def _shown(self, node: ast.expr) -> str:
        return quoted(re.sub(r"_\d+", lambda name: self.tokens[name[0]][0], ast.unparse(node)))

    def _atom(self, node: ast.expr) -> _Atom | None:
        if not isinstance(node, ast.Name):
            return None
        token = self.tokens[node.id]
        match token.lastgroup, token[0]:
            case "number", digits:
                return decimal(digits.replace("_", ""))
            case "text", text:
                return text[1:-1]
            case _, "True" | "False" as truth:
                return truth == "True"
        return self.inputs.named(token[0].strip("`"))

    def _formula(self, node: ast.expr, *, negated: bool) -> Formula:
        match node:
            case ast.UnaryOp(ast.Not() | ast.Invert(), inner):
                return self._formula(inner, negated=not negated)
            case ast.BoolOp(operator, values):
                parts = [self._formula(value, negated=negated) for value in values]
                return AllOf(parts) if isinstance(operator, ast.And) != negated else AnyOf(parts)
            case ast.Compare(first, operators, others) if {*map(type, operators)} <= {*_OPPOSITES}:
                kinds = [_OPPOSITES[type(x)] if negated else type(x) for x in operators]
                pairs = zip(kinds, pairwise([first, *others]), strict=True)
                parts = [self._comparison(kind, *sides) for kind, sides in pairs]
                return AnyOf(parts) if negated else AllOf(parts)
        raise InputError(f"{self._shown(node)} is not a comparison, such as age >= 70")

    def _comparison(self, kind: type[ast.cmpop], left: ast.expr, right: ast.expr) -> Formula:
        if kind in (ast.In, ast.NotIn):
            if not isinstance(right, ast.List | ast.Tuple):
                raise InputError(f"{self._shown(right)} is not a list, such as [1, 2]")
            if variable := self._with_categories(left):
                return self._categories(variable, right.elts, wanted=kind is ast.In)
            each = [
                self._comparison(ast.Eq if kind is ast.In else ast.NotEq, left, x)
                for x in right.elts
            ]
            return AnyOf(each) if kind is ast.In else AllOf(each)
        for own, other in ((left, right), (right, left)) if kind in (ast.Eq, ast.NotEq) else ():
            if variable := self._with_categories(own):
                return self._categories(variable, [other], wanted=kind is ast.Eq)
        difference = _plus(self._sum(left), _times(self._sum(right), Fraction(-1)))
        strict = kind in (ast.Gt, ast.Lt, ast.NotEq)
        above, below = (_positive(_times(difference, Fraction(x)), strict) for x in (1, -1))
        if kind in (ast.Eq, ast.NotEq):
            return AllOf([above, below]) if kind is ast.Eq else AnyOf([above, below])
        return above if kind in (ast.Gt, ast.GtE) else below

    def _with_categories(self, node: ast.expr) -> Variable | None:
        atom = self._atom(node)
        return atom if isinstance(atom, Variable) and atom.column.categories else None

    def _categories(
        self, variable: Variable, nodes: Iterable[ast.expr], *, wanted: bool
    ) -> Formula:
        listed = {variable.position_of(self._category(node)) for node in nodes}
        return variable.among(listed if wanted else set(variable.positions) - listed)

    def _category(self, node: ast.expr) -> object:
        is_negative = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
        value = node.operand if isinstance(node, ast.UnaryOp) and is_negative else node
        kind = self.tokens[value.id].lastgroup if isinstance(value, ast.Name) else None
        if kind == "number":
            return f"{'-' * is_negative}{self._atom(value)}"
        is_category = kind == "text" or self._shown(node) in ("'True'", "'False'")
        require(is_category and not is_negative, f"{self._shown(node)} is not a category in quotes")
        return self._atom(value)

    def _sum(self, node: ast.expr) -> _Sum:
        match self._atom(node):
            case Variable(column, (position, *_)):
                misuse = f"{quoted(column.name)} has categories: compare it with ==, != or in"
                require(not column.categories, misuse)
                return {position: Fraction(1)}
            case str(text):
                raise InputError(
                    f"{quoted(text)} is text, and only categories can be compared with it"
                )
            case bool(truth):
                return _plus({_CONSTANT: Fraction(truth)})
            case Decimal() as number:
                return _plus({_CONSTANT: Fraction(number)})
        match node:
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, inner):
                return _times(self._sum(inner), Fraction(-1 if isinstance(sign, ast.USub) else 1))
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                factor = Fraction(-1 if isinstance(sign, ast.Sub) else 1)
                return _plus(self._sum(left), _times(self._sum(right), factor))
            case ast.BinOp(left, ast.Mult(), right):
                first, second = self._sum(left), self._sum(right)
                for constant, other in ((first, second), (second, first)):
                    if constant.keys() <= {_CONSTANT}:
                        return _times(other, constant.get(_CONSTANT, Fraction(0)))
            case ast.BinOp(left, ast.Div(), right) if (by := self._sum(right)).keys() <= {
                _CONSTANT
            }:
                require(by, f"{self._shown(node)} divides by zero")
                return _times(self._sum(left), 1 / by[_CONSTANT])
        raise InputError(
            f"{self._shown(node)} is not linear: inputs may only be added, and multiplied or "
            "divided by numbers"
        )


def _plus(*sums: _Sum) -> _Sum:
    total: _Sum = {}
    for one in sums:
        total |= {j: a + total.get(j, 0) for j, a in one.items()}
    return {j: a for j, a in total.items() if a}


def _times(one: _Sum, factor: Fraction) -> _Sum:
    return {j: a * factor for j, a in one.items() if factor}


def _positive(one: _Sum, strict: bool) -> Comparison:
    bits = (part.bit_length() for a in one.values() for part in a.as_integer_ratio())
    require(
        max(bits, default=0) <= _MOST_BITS, f"a number is over the limit of {_MOST_BITS:,} bits"
    )
    terms = {j: a for j, a in one.items() if j != _CONSTANT}
    return Comparison(terms, {}, one.get(_CONSTANT, 0), strict)
