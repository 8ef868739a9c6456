"""A VNN-LIB file of version 1.0 or 2.0: its parentheses, and what it declares."""

import gzip
import io
import json
import math
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from certify.kernel.errors import InputError
from certify.sources.guards import first_bytes, parsing, quoted

VERSIONS = ("1.0", "2.0")
ELEMENT_TYPES = ("real", "float32")
MAX_DEPTH = 100

# A comment, a string, a word with any brackets after it, or any other character.
_TOKEN = re.compile(r';.*|"[^"\n]*"|[^\s()\[;"]+(?:\s*\[[^][()]*\])?|\S')
_TYPE_AND_SHAPE = re.compile(r"(\w+)\[((?:[1-9][0-9]{0,8}(?:,[1-9][0-9]{0,8})*)?)\]")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_UNSUPPORTED = {
    "declare-hidden": "hidden nodes are not supported; export a model that ends at that node",
    "equal-to": "queries over several networks are not supported",
    "isomorphic-to": "queries over several networks are not supported",
}


class Form(list["str | Form"]):
    """What stands between two parentheses."""

    # How many tokens of the file come before it.
    start = 0

    @property
    def word(self) -> str:
        return self[0] if self and isinstance(self[0], str) else ""


class Fault(Exception):
    """What is wrong with one form. `Query.error` adds its file and line."""

    def __init__(self, form: Form, message: str) -> None:
        super().__init__(message)
        self.form = form


class Variable(NamedTuple):
    name: str
    # As it is written.
    element_type: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.name} {self.element_type} [{','.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False)
class Query:
    path: Path
    text: str
    # Version 1.0 does not name its network.
    network: str | None
    input: Variable
    output: Variable
    # The `assert` forms.
    assertions: list[Form]

    @property
    def in_float32(self) -> bool:
        return self.input.element_type == "float32"

    @cached_property
    def inputs(self) -> dict[str, int]:
        """The position of each entry, by its name."""
        return self._entries(self.input)

    @cached_property
    def outputs(self) -> dict[str, int]:
        return self._entries(self.output)

    def _entries(self, variable: Variable) -> dict[str, int]:
        if self.network is None:
            return {f"{variable.name}_{k}": k for k in range(variable.size)}
        if not variable.shape:
            return {variable.name: 0}
        indices = product(*(map(str, range(length)) for length in variable.shape))
        return {f"{variable.name}[{','.join(index)}]": k for k, index in enumerate(indices)}

    def error(self, fault: Fault) -> InputError:
        return _located(fault, self.path, self.text)


def read_query(path: Path) -> Query:
    is_gzipped = first_bytes(path).startswith(b"\x1f\x8b")
    with parsing(path, "VNN-LIB"):
        data = gzip.decompress(path.read_bytes()) if is_gzipped else path.read_bytes()
    # Only comments may lie outside ASCII, so a wrong code page changes no query.
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()
    try:
        forms = _forms(text)
        declarations = [form for form in forms if form.word != "assert"]
        if not declarations:
            raise InputError(f"{path} declares no network and no variables, so it is not VNN-LIB")
        is_first_version = declarations[0].word == "declare-const"
        network, x, y = _constants(declarations) if is_first_version else _network(declarations)
    except Fault as fault:
        raise _located(fault, path, text) from None
    return Query(path, text, network, x, y, [form for form in forms if form.word == "assert"])


def _located(fault: Fault, path: Path, text: str) -> InputError:
    token = next(islice(_TOKEN.finditer(text), fault.form.start, None))
    line = text.count("\n", 0, token.start()) + 1
    return InputError(f"{path}, line {line}: {fault}")


def _forms(text: str) -> list[Form]:
    forms: list[Form] = []
    unclosed: list[Form] = []
    for count, token in enumerate(_TOKEN.findall(text)):
        if token[0] == ";":
            continue
        if token == "(" or not unclosed:
            form = Form()
            form.start = count
            if token != "(":
                raise Fault(form, f"{quoted(token)} stands outside all parentheses")
            if len(unclosed) == MAX_DEPTH:
                raise Fault(form, f"parentheses are nested over the limit of {MAX_DEPTH} deep")
            (unclosed[-1] if unclosed else forms).append(form)
            unclosed.append(form)
        elif token == ")":
            unclosed.pop()
        else:
            unclosed[-1].append("".join(token.split()) if token[-1] == "]" else token)
    if unclosed:
        raise Fault(unclosed[0], "a parenthesis is opened and not closed")
    return forms


def _constants(forms: list[Form]) -> tuple[None, Variable, Variable]:
    """Version 1.0 declares each entry by itself."""
    declared: dict[str, Form] = {}
    for form in forms:
        match form:
            case ["declare-const", str(name), "Real"] if name not in declared:
                declared[name] = form
            case ["declare-const", str(name), "Real"]:
                raise Fault(form, f"{quoted(name)} is declared twice")
            case _:
                raise Fault(form, "VNN-LIB 1.0 has only (declare-const NAME Real) and (assert ...)")
    x, y = (Variable(v, "real", (sum(name[0] == v for name in declared),)) for v in "XY")
    expected = {f"{v.name}_{k}" for v in (x, y) for k in range(v.size)}
    for name, form in declared.items():
        if name not in expected:
            raise Fault(
                form, f"{quoted(name)} is not one of X_0, X_1, ... or Y_0, Y_1, ... in turn"
            )
    return None, x, y


def _network(forms: list[Form]) -> tuple[str, Variable, Variable]:
    networks = []
    for form in forms:
        match form:
            case ["vnnlib-version", "<2.0>"]:
                pass
            case ["vnnlib-version", *_]:
                raise Fault(form, "the only version that can be declared is <2.0>")
            case ["declare-network", str(), *_]:
                networks.append(form)
            case _:
                raise Fault(form, f"{quoted(form.word)} is not a command of VNN-LIB 2.0")
    if len(networks) != 1:
        wrong = _UNSUPPORTED["equal-to"] if networks else "no network is declared"
        raise Fault((networks or forms)[-1], wrong)
    network, (_, name, *parts) = networks[0], networks[0]
    ports = [part for part in parts if isinstance(part, Form)]
    for port in ports:
        if port.word in _UNSUPPORTED:
            raise Fault(port, _UNSUPPORTED[port.word])
    if len(parts) != 2 or [port.word for port in ports] != ["declare-input", "declare-output"]:
        raise Fault(network, "only one declare-input and then one declare-output are supported")
    x, y = map(_variable, ports)
    if x.name == y.name:
        raise Fault(ports[1], f"{quoted(y.name)} is declared twice")
    if x.element_type.lower() != y.element_type.lower():
        raise Fault(ports[1], "the input and the output must be both real or both float32")
    return str(name), x, y


def _variable(form: Form) -> Variable:
    match form:
        case [_, str(name), str(rest)] if _NAME.fullmatch(name):
            if found := _TYPE_AND_SHAPE.fullmatch(rest):
                # The standard's own examples also write `Real`.
                if found[1] not in (*ELEMENT_TYPES, "Real"):
                    wrong = f"the type {quoted(found[1])} is not supported"
                    raise Fault(form, f"{wrong}: declare float32, or real for exact arithmetic")
                return Variable(name, found[1], tuple(map(int, re.findall(r"\d+", found[2]))))
    raise Fault(form, f"write ({form.word} NAME TYPE [SIZES]), such as X real [1,5]")
