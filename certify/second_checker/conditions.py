"""See "Conditions" in docs/specification/rule-certificate.md. Parsing them runs nothing."""

import ast
import operator
import re
from itertools import pairwise

from .columns import Column, Columns
from .formulas import INPUT, AllOf, AnyOf, Formula, Sum, bound, compared
from .tables import number
from .verdicts import form

ATOM = re.compile(
    r"""`[^`]*` | '[^']*' | "[^"]*" | [&|]
    | (?:[0-9][0-9_]*\.?[0-9_]* | \.[0-9][0-9_]*) (?:[eE][+-]?[0-9]+)? | \w+""",
    re.VERBOSE,
)
KEYWORDS = {"&": "and", "|": "or"} | {word: word for word in ("and", "or", "not", "in")}
SIGNS = {ast.Gt: ">", ast.GtE: ">=", ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!="}
SIGNS |= {ast.In: "in", ast.NotIn: "not in"}
OPPOSITE = {">": "<=", "<": ">=", "==": "!=", "in": "not in"}
OPPOSITE |= {opposite: sign for sign, opposite in OPPOSITE.items()}
ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub}
ARITHMETIC |= {ast.Mult: operator.mul, ast.Div: operator.truediv}


class Condition:
    """Names, texts and numbers are set aside first, since Python would respell or round them."""

    def __init__(self, text: str, columns: Columns) -> None:
        self.columns = columns
        self.atoms: list[str] = []
        skeleton = ATOM.sub(self.set_aside, text)
        form("#" not in skeleton, "a condition has a #")
        self.formula = self.read(ast.parse(" ".join(skeleton.split()), mode="eval").body, False)

    def set_aside(self, match: re.Match[str]) -> str:
        self.atoms.append(match[0])
        return f" {KEYWORDS.get(match[0], f'a{len(self.atoms) - 1}')} "

    def atom(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name):
            raise ValueError("a condition has something that is no sum, name or category")
        return self.atoms[int(node.id[1:])]

    def column(self, node: ast.expr) -> Column | None:
        if not isinstance(node, ast.Name):
            return None
        atom = self.atom(node)
        if atom[0] in "'\".0123456789" or atom in ("True", "False"):
            return None
        return self.columns[atom.strip("`")]

    def sum(self, node: ast.expr) -> Sum:
        match node:
            case ast.BinOp(left, sign, right) if type(sign) in ARITHMETIC:
                return ARITHMETIC[type(sign)](self.sum(left), self.sum(right))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.sum(operand)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.sum(operand)
        if column := self.column(node):
            form(not column.categories, f"{column.name!r} can only be compared with categories")
            return Sum.of(INPUT, *column.inputs)
        return Sum.number(number(self.atom(node).replace("_", "")))

    def category(self, node: ast.expr) -> str:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return f"-{self.atom(node.operand)}"
        form(not self.column(node), "a column is no category")
        atom = self.atom(node)
        return atom[1:-1] if atom[0] in "'\"" else atom

    def membership(self, subject: ast.expr, options: list[ast.expr], inside: bool) -> Formula:
        column = self.column(subject)
        if not (column and column.categories):
            sign = "==" if inside else "!="
            parts = [compared(self.sum(subject), sign, self.sum(x)) for x in options]
            return AnyOf(parts) if inside else AllOf(parts)
        listed = {column.input_of(self.category(option)) for option in options}
        left = [j for j in column.inputs if (j in listed) == inside]
        only = [bound(left[0], ">=", 1)] if len(left) == 1 else []
        return AllOf(column.left_out(left) + only)

    def comparison(self, a: ast.expr, sign: str, b: ast.expr) -> Formula:
        if sign in ("in", "not in"):
            if not isinstance(b, ast.List | ast.Tuple):
                raise ValueError(f"{sign} needs a list")
            return self.membership(a, b.elts, sign == "in")
        for subject, other in ((a, b), (b, a)) if sign in ("==", "!=") else ():
            if (column := self.column(subject)) and column.categories:
                return self.membership(subject, [other], sign == "==")
        return compared(self.sum(a), sign, self.sum(b))

    def read(self, node: ast.expr, negated: bool) -> Formula:
        match node:
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return self.read(operand, not negated)
            case ast.BoolOp(word, values):
                parts = [self.read(value, negated) for value in values]
                return AllOf(parts) if isinstance(word, ast.And) != negated else AnyOf(parts)
            case ast.Compare(left, operators, rest):
                signs = (SIGNS[type(x)] for x in operators)
                parts = [
                    self.comparison(a, OPPOSITE[sign] if negated else sign, b)
                    for sign, (a, b) in zip(signs, pairwise([left, *rest]), strict=True)
                ]
                return AnyOf(parts) if negated else AllOf(parts)
        raise ValueError("a condition has a part that compares nothing")
