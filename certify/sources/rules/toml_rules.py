"""Rules in TOML, or in a dictionary of that shape: docs/specification/rule-certificate.md."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from certify.kernel.errors import InputError, require
from certify.kernel.requirements import Breach, Number
from certify.model.head import Head
from certify.sources.guards import first_bytes, listed, quoted
from certify.sources.names import order_of
from certify.sources.rules.book import Notes, Rule, RuleBook
from certify.sources.rules.conditions import read_condition
from certify.sources.rules.inputs import read_inputs, table_of, within
from certify.sources.rules.logic import AllOf, Ends, Formula, Unbounded, breaches, is_met
from certify.sources.rules.outcomes import Outcomes
from certify.sources.rules.tables import Table, decimal, exact, open_table
from certify.sources.text import read_text

NOTHING_MEETS = "no input meets its conditions within the ranges, so it would hold for no reason"
_DEMANDS = ("never", "always", "around")


def read_toml(path: Path, head: Head) -> RuleBook:
    first_bytes(path)
    text = read_text(path)
    try:
        document = tomllib.loads(text, parse_float=decimal)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    return read_document(document, head, path)


def read_document(document: Any, head: Head, path: Path | None) -> RuleBook:
    outcomes = Outcomes(head)
    with within(str(path or "the rules")):
        return Document(
            table_of(document, "data", "assume", "inputs", "rule"), outcomes, path
        ).book()


class Document:
    def __init__(self, given: Mapping[str, Any], outcomes: Outcomes, path: Path | None) -> None:
        self.outcomes, self.path, self.warnings = outcomes, path, list[str]()
        self.entries, self.files = _entries(given.get("rule")), list[str]()
        data = self._table(given, "data")
        self.tables = {}
        for name, entry in self.entries.items():
            with within(f"the rule {quoted(name)}"):
                self.tables[name] = self._table(entry, "around")
        graph, network = outcomes.head.graph, outcomes.model.network
        assert graph and network
        around = next(filter(None, self.tables.values()), None)
        self.inputs = read_inputs(graph, network.inputs, given.get("inputs", {}), data, around)
        names = list(self.inputs.variables)
        if not graph.input_names and len(names) > 1 and names[0] != "x0":
            self.warnings.append(
                "the model does not name its inputs, so they are taken to be in this order: "
                + listed(names)
            )
        self.whole, self.defaults = set(self.inputs.whole), self.inputs.defaults(data)
        assumed = given.get("assume", [])
        self.assumed = list(assumed) if isinstance(assumed, list | tuple) else [assumed]
        with within("assume"):
            conditions = [read_condition(text, self.inputs) for text in self.assumed]
        self.frame = AllOf([self.inputs.frame(), *conditions])

    def book(self) -> RuleBook:
        rules, inputs = [], self.inputs
        for name, entry in self.entries.items():
            with within(f"the rule {quoted(name)}"):
                table = self.tables[name]
                rules.append(
                    self._around(name, entry, table) if table else self._plain(name, entry)
                )
        notes = Notes(
            path=str(self.path) if self.path else None,
            tables=self.files,
            ranges=inputs.ranges_in_words(self.defaults),
            assumed=self.assumed,
            warnings=self.warnings,
            order=[j for variable in inputs.variables.values() for j in variable.positions],
            about_predictions=True,
        )
        n, labels = self.outcomes.model.shape[0], self.outcomes.labels
        return RuleBook(n, rules, inputs.columns, inputs.whole, inputs.names, labels, notes)

    def _table(self, given: Mapping[str, Any], key: str) -> Table | None:
        if key not in given:
            return None
        table = open_table(
            given[key], key, self.path.parent if self.path else Path(), self.warnings.append
        )
        self.files.append(table.name)
        return table

    def _claims(self, *parts: Formula) -> list[Breach]:
        try:
            found = breaches(AllOf([self.frame, *parts]), self.inputs.count, self.whole)
        except Unbounded as error:
            name, key = self.inputs.names[error.position], "min" if error.side == "lower" else "max"
            raise InputError(
                f"the input {quoted(name)} has no {error.side} bound: give its {key} under "
                "[inputs], or name a table as data"
            ) from error
        require(found, NOTHING_MEETS)
        return found

    def _plain(self, name: str, entry: Mapping[str, Any]) -> Rule:
        require("within" not in entry, "within needs around")
        when = [read_condition(entry["when"], self.inputs)] if "when" in entry else []
        word = "never" if "never" in entry else "always"
        classes = self.outcomes.listed(entry[word])
        outcome = self.outcomes.never(classes) if word == "never" else self.outcomes.always(classes)
        named = entry[word] if isinstance(entry[word], list | tuple) else [entry[word]]
        shown = " or ".join(x if isinstance(x, str) else f"class {x}" for x in named)
        words = f"when {' '.join(entry['when'].split())}, " if when else ""
        claims = self._claims(self.defaults, *when, outcome)
        premises = self._claims(self.defaults, *when)
        return Rule(name, f"{words}{word} {shown}", [claims], premises=premises)

    def _around(self, name: str, entry: Mapping[str, Any], table: Table) -> Rule:
        require("when" not in entry, "around takes no when: leave those rows out of its table")
        require("within" in entry, "around needs within: how far each input may move")
        with within("within"):
            reach = self._reach(entry["within"])
        parts, predictions = [], []
        for row, point in zip(table.layout.body, self._points(table), strict=True):
            with within(f"{table.name}, line {row.line}"):
                self._require_allowed(point)
                near = [
                    {j: x + sign * reach.get(j, 0) for j, x in enumerate(point)} for sign in (-1, 1)
                ]
                predictions.append(self.outcomes.predicted(point))
                parts.append(self._claims(Ends(*near), self.outcomes.changed(predictions[-1])))
        amounts = given = entry["within"]
        if isinstance(given, Mapping):
            amounts = listed([f"{x} in {key}" for key, x in given.items()]) or 0
        words = f"each row of {table.name} keeps its prediction within {amounts}"
        return Rule(name, words, parts, predictions)

    def _reach(self, given: Any) -> dict[int, Number]:
        """How far each input may move."""
        if not isinstance(given, Mapping):
            each = self.inputs.variables.items()
            given = {name: given for name, x in each if not x.column.categories}
        reach: dict[int, Number] = {}
        for name, amount in table_of(given).items():
            variable = self.inputs.named(name)
            require(not variable.column.categories, f"{quoted(name)} has categories, which stay")
            require(exact(amount) >= 0, f"{amount} is negative")
            reach[variable.positions[0]] = exact(amount)
        return reach

    def _points(self, table: Table) -> list[list[Number]]:
        names, layout = list(self.inputs.variables), table.layout
        header = layout.names or names
        require(
            len(header) == layout.width, f"{table.name} has no header, and not {len(names)} columns"
        )
        points: list[list[Number]] = [[0] * self.inputs.count for _ in layout.body]
        for place in order_of(header, names, table.name):
            variable = self.inputs.named(header[place])
            if not variable.column.categories:
                for point, number in zip(points, table.numbers(place), strict=True):
                    point[variable.positions[0]] = number
                continue
            for point, row in zip(points, layout.body, strict=True):
                with within(f"{table.name}, line {row.line}"):
                    point[variable.position_of(row.cells[place].strip())] = 1
        return points

    def _require_allowed(self, point: list[Number]) -> None:
        """Or else a row could be called stable, and not be among the inputs that were examined."""
        lower, upper = self.inputs.lower, self.inputs.upper
        for j, x in enumerate(point):
            if not lower.get(j, x) <= x <= upper.get(j, x) or (j in self.whole and x % 1):
                raise InputError(
                    f"{quoted(self.inputs.names[j])} is {float(x):g}, which [inputs] rules out"
                )
        for text, condition in zip(self.assumed, self.frame.parts[1:], strict=True):
            require(is_met(condition, point), f"the row does not meet the assumption {text!r}")


def _entries(given: Any) -> dict[str, Mapping[str, Any]]:
    """The rules by name."""
    require(isinstance(given, list | tuple) and given, "it has no rules: begin each with [[rule]]")
    entries: dict[str, Mapping[str, Any]] = {}
    for number, entry in enumerate(given, 1):
        with within(f"rule {number}"):
            name = table_of(entry).get("name", f"rule {number}")
            require(isinstance(name, str) and name.strip(), "its name must be text")
        with within(f"the rule {quoted(name)}"):
            require(name not in entries, "an earlier rule has the same name")
            entries[name] = table_of(entry, "name", "when", *_DEMANDS, "within")
            require(
                len(entry.keys() & _DEMANDS) == 1, "it needs just one of never, always and around"
            )
    return entries
