"""The columns that a rule file speaks of: their names, their places in the input, their ranges."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from certify.kernel.errors import InputError, require
from certify.kernel.requirements import Comparison, Number
from certify.model.graph import Graph
from certify.model.operators import Column
from certify.sources.guards import listed, quoted
from certify.sources.names import meant, nearest, places
from certify.sources.numerals import is_number
from certify.sources.rules.logic import AllOf, Ends, Formula
from certify.sources.rules.tables import Table, decimal, exact

_NO_INPUT = re.compile(r"(?i)|label|target|class|y|id|index|unnamed: 0")

Entries = Mapping[str, Mapping[str, Any]]


@contextmanager
def within(place: str) -> Iterator[None]:
    """Says where in a rule file an error is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def table_of(given: Any, *keys: str) -> Mapping[str, Any]:
    """A table of TOML. If keys are named, it has no others."""
    require(isinstance(given, Mapping), "it must be a table of keys and values")
    for key in given:
        require(isinstance(key, str), f"the key {key!r} is not text")
        if keys and key not in keys:
            raise InputError(f"there is no key {quoted(key)}{nearest(key, keys)}")
    return given


@dataclass(frozen=True)
class Variable:
    column: Column
    # Among the model's inputs: one, or one for each category.
    positions: tuple[int, ...]

    def position_of(self, category: object) -> int:
        text, known = str(category), self.column.categories or ()
        if text not in known and is_number(text):
            equal = (x for x in known if is_number(x) and decimal(x) == decimal(text))
            text = next(equal, text)
        if text not in known:
            unknown = f"{quoted(self.column.name)} has no category {quoted(text)}"
            raise InputError(unknown + nearest(text, known))
        return self.positions[known.index(text)]

    def among(self, positions: set[int]) -> Ends:
        """That its category is one of these."""
        chosen = dict.fromkeys(positions, 1) if len(positions) == 1 else {}
        return Ends(chosen, {j: 0 for j in self.positions if j not in positions})


class Inputs:
    def __init__(self, columns: Sequence[Column], entries: Entries) -> None:
        self.variables: dict[str, Variable] = {}
        # The user's spelling of the names that an exporter changed.
        self.spelled: dict[str, str] = {}
        self.count = 0
        for column in columns:
            require(
                column.name not in self.variables, f"two inputs are named {quoted(column.name)}"
            )
            start, self.count = self.count, self.count + len(column.entry_names)
            self.variables[column.name] = Variable(column, tuple(range(start, self.count)))
        self.lower: dict[int, Number] = {}
        self.upper: dict[int, Number] = {}
        places(list(entries), self.variables, "[inputs]")
        for name, entry in entries.items():
            with within(f"the input {quoted(name)}"):
                self._declare(name, entry)
        for name in [name for name, x in self.variables.items() if x.column.ignored]:
            if name not in self.spelled:
                [j] = self.variables.pop(name).positions
                self.lower[j] = self.upper[j] = 0
        self.variables = dict(sorted(self.variables.items(), key=lambda x: min(x[1].positions)))

    def named(self, name: str) -> Variable:
        if (found := meant(name, self.variables)) is None:
            raise InputError(f"no input is named {quoted(name)}{nearest(name, self.variables)}")
        self.spelled.setdefault(found, name)
        return self.variables[found]

    @property
    def whole(self) -> list[int]:
        whole = (x for x in self.variables.values() if x.column.whole or x.column.categories)
        return [j for variable in whole for j in variable.positions]

    @property
    def names(self) -> dict[int, str]:
        each = self.variables.values()
        return {
            j: name for x in each for j, name in zip(x.positions, x.column.entry_names, strict=True)
        }

    @property
    def columns(self) -> list[Column]:
        each = self.variables.items()
        return [replace(x.column, name=self.spelled.get(name, name)) for name, x in each]

    def frame(self) -> Formula:
        """The declared ranges, and that a column with categories is in just one of them."""
        parts: list[Formula] = [Ends(self.lower, self.upper)]
        for variable in self.variables.values():
            if variable.column.categories:
                ones, zeros = (dict.fromkeys(variable.positions, x) for x in (1, 0))
                at_most_one = Comparison(dict.fromkeys(ones, -1), {}, 1, False)
                parts += [Ends(zeros, ones), Comparison(ones, {}, -1, False), at_most_one]
        return AllOf(parts)

    def defaults(self, data: Table | None) -> Ends:
        """The ends that are not declared, as far as the data shows them."""
        lower, upper = {}, {}
        if data:
            header = data.layout.names or list(self.variables)
            for name, place in places(header, self.variables, data.name).items():
                j, *_ = (variable := self.named(header[place])).positions
                if not variable.column.categories and not (j in self.lower and j in self.upper):
                    with within(f"the range of {quoted(name)}"):
                        lower[j], upper[j] = data.span(place)
        pairs = (lower, self.lower), (upper, self.upper)
        return Ends(*({j: x for j, x in ends.items() if j not in own} for ends, own in pairs))

    def ranges_in_words(self, defaults: Ends) -> dict[str, str]:
        """An input that only the rules themselves bound is left out."""
        lower, upper = {**defaults.lower, **self.lower}, {**defaults.upper, **self.upper}
        ranges = {}
        for column, variable in zip(self.columns, self.variables.values(), strict=True):
            j = variable.positions[0]
            each = zip(column.categories or (), variable.positions, strict=False)
            words = [
                f"{word} {float(x[j]):.15g}"
                for word, x in (("from", lower), ("up to", upper))
                if j in x
            ]
            numbers = " ".join(["whole numbers" if column.whole else "any number", *words])
            allowed = ", ".join(category for category, k in each if k not in upper)
            if column.categories:
                ranges[column.name] = f"one of {allowed}"
            elif words:
                ranges[column.name] = numbers
        return ranges

    def _declare(self, name: str, entry: Mapping[str, Any]) -> None:
        if "one_of" in entry and meant(name, self.variables) is None:
            self._join(name, categories_of(entry))
        variable = self.named(name)
        column, j = variable.column, variable.positions[0]
        if column.categories:
            require(entry.keys() <= {"one_of"}, "it has categories, so it takes only one_of")
            allowed = set(map(variable.position_of, categories_of(entry) or column.categories))
            self.upper |= variable.among(allowed).upper
            return
        require("one_of" not in entry, "the model takes it as one number, so give min and max")
        require(entry.get("integer", True) in (True, False), "integer must be true or false")
        if entry.get("integer"):
            self.variables[column.name] = replace(variable, column=replace(column, whole=True))
        for key, ends in (("min", self.lower), ("max", self.upper)):
            if key in entry:
                ends[j] = exact(entry[key])
        if j in self.lower and j in self.upper:
            require(self.lower[j] <= self.upper[j], "its min is above its max")

    def _join(self, name: str, categories: tuple[str, ...] | None) -> None:
        """Columns of zeros and ones, as pandas' `get_dummies` names them, become one."""
        spellings = [(f"{name}_{x}", f"{name}={x}") for x in categories or ()]
        found = [meant(a, self.variables) or meant(b, self.variables) for a, b in spellings]
        if not any(found):
            return
        positions = []
        for (wanted, _), own in zip(spellings, found, strict=True):
            variable = self.named(own or wanted)
            require(not variable.column.categories, f"{quoted(wanted)} has categories of its own")
            positions.append(self.variables.pop(variable.column.name).positions[0])
        self.variables[name] = Variable(Column(name, categories), tuple(positions))


def categories_of(entry: Mapping[str, Any]) -> tuple[str, ...] | None:
    if "one_of" not in entry:
        return None
    given = entry["one_of"]
    require(isinstance(given, list | tuple) and given, "one_of must be a list of categories")
    require(len(set(texts := tuple(map(str, given)))) == len(texts), "one_of repeats a category")
    return texts


def read_inputs(
    graph: Graph, count: int, declared: Any, data: Table | None, around: Table | None
) -> Inputs:
    """The model has `count` inputs. The first to name them is the model, `data` or `declared`."""
    with within("[inputs]"):
        entries = table_of(declared)
    for name, entry in entries.items():
        with within(f"the input {quoted(name)}"):
            categories_of(table_of(entry, "min", "max", "integer", "one_of"))
    own = graph.columns
    if graph.input_names:
        inputs = Inputs(own, entries)
    else:
        header = data if data and data.layout.names else None if entries else around
        names, source = list(entries), "[inputs]"
        if header and header.layout.names:
            names, source = _input_names(header, entries, len(own)), header.name
        names = names or [f"x{j}" for j in range(len(own) or count)]
        inputs = Inputs(_named(names, own, entries, count, source), entries)
    if data and not data.layout.names and data.layout.width != len(inputs.variables):
        raise InputError(f"{data.name} has no header, and not {len(inputs.variables)} columns")
    return inputs


def _input_names(table: Table, entries: Entries, own: int) -> list[str]:
    """The header without the columns of labels and row numbers."""
    header = dict(enumerate(table.layout.names or ()))
    kept = {j: x for j, x in header.items() if x in entries or not _NO_INPUT.fullmatch(x)}
    inputs = [
        j for j, x in kept.items() if len(kept) == own or x in entries or table.has_numbers(j)
    ]
    # In `x, y, cluster`, the count would be right with the labels in the place of an input.
    for j in range(min(inputs, default=0), max(inputs, default=0)):
        require(
            j in kept or not table.has_numbers(j),
            f"{table.name} has {quoted(header[j])} between two inputs: list it under [inputs] if "
            "it is one, and head the labels `label` as the first or last column",
        )
    return [header[j] for j in inputs]


def _named(
    names: list[str], own: Sequence[Column], entries: Entries, count: int, source: str
) -> list[Column]:
    for name in entries:
        if meant(name, names) is None:
            raise InputError(f"{source} has no column {quoted(name)}{nearest(name, names)}")
    columns = [Column(name, categories_of(entries.get(name, {}))) for name in names]
    # A model that takes a table of numbers may still be given categories as zeros and ones.
    if any(x.categories for x in own) or len(own) == len(names):
        found, wanted = len(names), len(own)
        columns = [
            replace(column, name=name, ignored=False)
            for column, name in zip(own, names, strict=False)
        ]
    else:
        found, wanted = sum(len(column.entry_names) for column in columns), count
    if found != wanted:
        raise InputError(
            f"{source} gives {found:,} inputs ({listed(names)}), and the model takes {wanted:,}. "
            "It does not name them, so all must be given in its order"
        )
    return columns
