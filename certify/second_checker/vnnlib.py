"""A query as one rule: docs/specification/vnnlib-certificate.md."""

import gzip
import math
import re
from fractions import Fraction
from itertools import product
from typing import Any

from .arithmetic import binary_floor
from .formulas import FALSE, INPUT, SCORE, AllOf, AnyOf, Claim, Formula, Sum, claims_of, compared
from .head import Head
from .rulebook import Rulebook, RuleFile
from .tables import DECIMAL
from .traits import Traits
from .verdicts import form

VNNLIB_ENDINGS = (".vnnlib", ".vnnlib.gz")
TOKEN = re.compile(r"[()]|[^\s()\[]+(?:\s*\[[^\]]*\])?|\S")
DEEPEST = 100
TYPES = {"real": False, "Real": False, "float32": True}  # Whether it rounds.
SIGNS = {sign: sign for sign in ("<", "<=", ">", ">=", "==", "!=")} | {"=": "=="}

Tree = Any  # A word, or a list of trees.
Entries = dict[str, Sum]


def parse(data: bytes) -> list[Tree]:
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
    unclosed: list[list[Tree]] = [[]]
    for token in TOKEN.findall(re.sub(r";[^\r\n]*", "", text)):
        if token == "(":
            unclosed.append([])
            unclosed[-2].append(unclosed[-1])
        elif token == ")":
            unclosed.pop()
        else:
            unclosed[-1].append("".join(token.split()))
        form(1 <= len(unclosed) <= DEEPEST + 1, "a parenthesis is not opened, or nests too deep")
    closed = len(unclosed) == 1 and all(x and isinstance(x, list) for x in unclosed[0])
    form(closed, "the query is not a sequence of lists")
    return unclosed[0]


def nearest_float32(x: Fraction) -> Fraction:
    step = binary_floor(max(abs(x), Fraction(1, 2**126))) / 2**23
    rounded = round(x / step) * step
    form(abs(rounded) < 2**128, "a number is too large for float32")
    return rounded


def version_1(declarations: list[Tree], sizes: dict[str, int]) -> Entries:
    names = {f"{kind.upper()}_{i}": Sum.of(kind, i) for kind in sizes for i in range(sizes[kind])}
    expected = sorted(str(["declare-const", name, "Real"]) for name in names)
    form(sorted(map(str, declarations)) == expected, "the declarations do not fit the model")
    return names


def version_2(declarations: list[Tree], sizes: dict[str, int]) -> tuple[Entries, bool]:
    """The entries, and whether their type is float32."""
    match [x for x in declarations if x != ["vnnlib-version", "<2.0>"]]:
        case [["declare-network", str(), ["declare-input", *reads], ["declare-output", *gives]]]:
            variables = {INPUT: reads, SCORE: gives}
        case _:
            raise ValueError("the query does not declare one network, with one input and output")
    entries, rounds = {}, set()
    for kind, (name, typed) in variables.items():
        found = re.fullmatch(r"(\w+)\[((?:[0-9]+,)*[0-9]+)?\]", typed)
        if not found or found[1] not in TYPES:
            raise ValueError(f"{typed} is not a supported type and shape")
        rounds.add(TYPES[found[1]])
        shape = list(map(int, found[2].split(","))) if found[2] else []
        form(math.prod(shape) == sizes[kind], "the declarations do not fit the model")
        for i, index in enumerate(product(*map(range, shape))):
            entries[f"{name}[{','.join(map(str, index))}]" if shape else name] = Sum.of(kind, i)
    form(reads[0] != gives[0] and len(rounds) == 1, "the variables have one name, or two types")
    return entries, rounds.pop()


class Query:
    def __init__(self, declarations: list[Tree], sizes: dict[str, int]) -> None:
        if declarations and declarations[0][0] == "declare-const":
            self.entries, self.float32 = version_1(declarations, sizes), False
        else:
            self.entries, self.float32 = version_2(declarations, sizes)

    def term(self, tree: Tree) -> Sum:
        match tree:
            case str() if DECIMAL.fullmatch(tree):
                value = Fraction(tree)
                return Sum.number(nearest_float32(value) if self.float32 else value)
            case str() if tree in self.entries:
                return self.entries[tree]
            case ["+", *parts] if parts:
                return Sum.total(list(map(self.term, parts)))
            case ["*", *parts] if parts:
                return math.prod(map(self.term, parts), start=Sum.number(1))
            case ["-", only]:
                return -self.term(only)
            case ["-", first, *others]:
                return self.term(first) - Sum.total(list(map(self.term, others)))
        raise ValueError(f"not a term: {tree}")

    def condition(self, tree: Tree) -> Formula:
        match tree:
            case ["and" | "or" as word, *parts] if parts:
                return (AllOf if word == "and" else AnyOf)(list(map(self.condition, parts)))
            case [str() as sign, a, b] if sign in SIGNS:
                return compared(self.term(a), SIGNS[sign], self.term(b))
        raise ValueError(f"not a condition: {tree}")


def read_vnnlib(file: RuleFile, head: Head, traits: Traits) -> Rulebook:
    assert head.network
    form(traits.raw_output, "VNN-LIB needs an export that was made with --raw-output")
    lists, inputs = parse(file.data), head.network.inputs
    query = Query([x for x in lists if x[0] != "assert"], {INPUT: inputs, SCORE: head.n})
    form(not (query.float32 and traits.unknown_rounding), "the model's rounding is not known")
    assertions = [x[1:] for x in lists if x[0] == "assert"]
    form(all(len(parts) == 1 for parts in assertions), "an assertion is not one condition")
    claims = claims_of(AllOf([query.condition(x) for [x] in assertions]), inputs, frozenset())
    book, origin = Rulebook(needs_float32=query.float32), [Fraction(0)] * inputs
    book.add(file.name, "no input meets the query", [claims or [Claim(origin, origin, [[FALSE]])]])
    return book
