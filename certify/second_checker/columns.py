"""The inputs by name: "Columns" and "Ranges" in docs/specification/rule-certificate.md."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

from .formulas import INPUT, Formula, Sum, bound, compared
from .tables import GAPS, Table, number, number_in
from .verdicts import form

NOT_FEATURES = ("", "label", "target", "class", "y", "id", "index", "unnamed: 0")

Entries = dict[str, dict[str, Any]]  # The rule file's table `inputs`.


def only_keys(table: object, *allowed: str) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{table!r} is not a table")
    form(table.keys() <= {*allowed}, f"unknown keys: {sorted(table.keys() - {*allowed})}")


def toml_number(value: object) -> Fraction:
    form(type(value) in (int, Decimal), f"{value!r} is not a number")
    return number(str(value))


def respelt(name: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", name)


def meant(name: str, names: Collection[str]) -> str | None:
    return next((spelling for spelling in (name, respelt(name)) if spelling in names), None)


@dataclass
class Column:
    name: str
    inputs: list[int]
    categories: list[str] | None = None  # One for each input.
    whole: bool = False
    ignored: bool = False
    entry: dict[str, Any] = field(default_factory=dict)

    def input_of(self, category: object) -> int:
        text, categories = str(category), self.categories or []
        if text not in categories and (value := number_in(text)) is not None:
            text = next((other for other in categories if number_in(other) == value), text)
        form(text in categories, f"{self.name!r} has no category {text!r}")
        return self.inputs[categories.index(text)]

    def left_out(self, kept: Iterable[int]) -> list[Formula]:
        return [bound(j, "<=", 0) for j in set(self.inputs).difference(kept)]

    def frame(self) -> list[Formula]:
        if self.categories is None:
            ends = (("min", ">="), ("max", "<="))
            given = [(sign, self.entry[key]) for key, sign in ends if key in self.entry]
            return [bound(self.inputs[0], sign, toml_number(end)) for sign, end in given]
        kept = map(self.input_of, self.entry.get("one_of", self.categories))
        bounds = [bound(j, *end) for j in self.inputs for end in ((">=", 0), ("<=", 1))]
        just_one = compared(Sum.of(INPUT, *self.inputs), "==", Sum.number(1))
        return [*bounds, *self.left_out(kept), just_one]

    def defaults(self, cells: Iterable[str]) -> list[Formula]:
        ends = (("min", ">=", min), ("max", "<=", max))
        missing = [(sign, pick) for key, sign, pick in ends if key not in self.entry]
        if self.categories is not None or not missing:
            return []
        numbers = [number(cell) for cell in set(cells) if cell.lower() not in GAPS]
        return [bound(self.inputs[0], sign, pick(numbers)) for sign, pick in missing if numbers]


def names_in_header(table: Table | None, entries: Entries, model_columns: int) -> list[str]:
    if not (table and table.header):
        return []
    pairs = zip(table.header, table.columns, strict=True)
    kept = [pair for pair in pairs if pair[0] in entries or pair[0].lower() not in NOT_FEATURES]
    return [
        name
        for name, cells in kept
        if name in entries
        or len(kept) == model_columns
        or any(number_in(cell) is not None for cell in cells)
    ]


def laid_out(described: list[dict[str, Any]]) -> list[Column]:
    columns, start = [], 0
    for fields in described:
        size = 1 if fields["categories"] is None else len(fields["categories"])
        columns.append(Column(inputs=list(range(start, start + size)), **fields))
        start += size
    return columns


def named_columns(
    table: dict[str, Any], inputs: int, entries: Entries, data: Table | None, around: Table | None
) -> list[Column]:
    """`table` is the export's array `columns`."""
    own = table["columns"]
    if table["named"]:
        return laid_out(own)
    names = (
        names_in_header(data, entries, len(own))
        or list(entries)
        or names_in_header(around, entries, len(own))
        or [f"x{j}" for j in range(len(own) or inputs)]
    )
    if len(names) == len(own) or any(column["categories"] for column in own):
        form(len(names) == len(own), f"{len(names)} names for {len(own)} columns")
        pairs = zip(names, own, strict=True)
        return laid_out([column | {"name": name, "ignored": False} for name, column in pairs])
    listed = {meant(key, names): x["one_of"] for key, x in entries.items() if "one_of" in x}
    texts = {name: list(map(str, categories)) for name, categories in listed.items()}
    return laid_out([{"name": name, "categories": texts.get(name)} for name in names])


class Columns:
    def __init__(self, columns: list[Column], inputs: int, entries: Entries) -> None:
        count = sum(len(column.inputs) for column in columns)
        form(count == inputs, f"the columns make {count} inputs, and the model has {inputs}")
        self.by_name = {column.name: column for column in columns}
        form(len(self.by_name) == len(columns), "two columns have one name")
        for key, entry in entries.items():
            self.describe(key, entry)
        ordered = sorted(self.by_name.values(), key=lambda column: min(column.inputs))
        self.used = [column for column in ordered if not column.ignored]
        self.unused_inputs = [j for column in ordered if column.ignored for j in column.inputs]
        self.whole = frozenset(j for x in self.used if x.whole or x.categories for j in x.inputs)

    def describe(self, key: str, entry: dict[str, Any]) -> None:
        if "one_of" in entry and meant(key, self.by_name) is None:
            self.join(key, list(map(str, entry["one_of"])))
        column = self.any_named(key)
        only_keys(entry, *(["one_of"] if column.categories else ["min", "max", "integer"]))
        form(not column.entry, f"{key!r} is described twice")
        form(type(entry.get("integer", False)) is bool, f"{key!r}: integer is not true or false")
        column.entry, column.ignored = entry, False
        column.whole |= entry.get("integer", False)

    def join(self, key: str, categories: list[str]) -> None:
        inputs = []
        for category in categories:
            names = (f"{key}_{category}", f"{key}={category}")
            part = self.any_named(next((name for name in names if name in self.by_name), names[0]))
            form(part.categories is None and not part.entry, f"{key!r} cannot join {part.name!r}")
            inputs += self.by_name.pop(part.name).inputs
        self.by_name[key] = Column(key, inputs, categories)

    def any_named(self, name: str) -> Column:
        if (found := meant(name, self.by_name)) is None:
            raise ValueError(f"no column is called {name!r}")
        return self.by_name[found]

    def __getitem__(self, name: str) -> Column:
        column = self.any_named(name)
        form(not column.ignored, f"the model ignores {name!r}")
        return column

    def input_names(self) -> dict[int, str]:
        names: dict[int, str] = {}
        for column in self.used:
            parts = [f"{column.name}={category}" for category in column.categories or ()]
            names.update(zip(column.inputs, parts or [column.name], strict=True))
        return names

    def frame(self) -> list[Formula]:
        """Without `assume`. Only the sums over categories are rows, so only their order counts."""
        zeros = [bound(j, "==", 0) for j in self.unused_inputs]
        return zeros + [part for column in self.used for part in column.frame()]

    def cells_in(self, table: Table) -> dict[str, tuple[str, ...]]:
        """By the names of the columns that the table has."""
        header = table.header or [column.name for column in self.used]
        form(len(header) == len(table.columns), "a table without a header does not fit the columns")
        found = {}
        for heading, cells in zip(header, table.columns, strict=True):
            if (name := meant(heading, self.by_name)) is not None:
                form(name not in found, f"a table has {name!r} twice")
                found[name] = cells
        return found

    def defaults(self, data: Table | None) -> list[Formula]:
        cells = self.cells_in(data) if data else {}
        return [end for column in self.used for end in column.defaults(cells.get(column.name, ()))]
