"""The sections "Rules" and "Around" of docs/specification/rule-certificate.md."""

import tomllib
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cache, cached_property
from typing import Any

from .columns import Columns, named_columns, only_keys, toml_number
from .conditions import Condition
from .formulas import INPUT, SCORE, AllOf, AnyOf, Claim, Formula, Sum, bound, claims_of, compared
from .head import Head
from .ideal import features_at, scores_from
from .rulebook import Rulebook, RuleFile
from .tables import Table, number, read_table
from .tensors import Vector
from .traits import Traits
from .verdicts import form

KINDS = ("never", "always", "around")


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def written(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key} = {x}' for key, x in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    return f'"{value}"' if isinstance(value, str) else str(value)


def holds_at(formula: Formula, x: Vector) -> bool:
    """Of a formula without scores."""
    if isinstance(formula, AllOf | AnyOf):
        quantifier = all if isinstance(formula, AllOf) else any
        return quantifier(holds_at(part, x) for part in formula.parts)
    value = formula.sum.constant + sum(a * x[j] for j, a in formula.sum.on(INPUT).items())
    return value > 0 if formula.strict else value >= 0


class TomlRules:
    def __init__(self, file: RuleFile, head: Head, traits: Traits) -> None:
        assert head.network
        document = tomllib.loads(file.data.decode("utf-8-sig"), parse_float=Decimal)
        only_keys(document, "data", "assume", "inputs", "rule")
        self.head, self.traits, self.inputs = head, traits, head.network.inputs
        self.network = head.network
        self.table = cache(lambda path: read_table(file.beside(path)))
        self.rules, entries = as_list(document.get("rule", [])), document.get("inputs", {})
        form(self.rules, "the rule file has no rule")
        self.data = self.table(document["data"]) if "data" in document else None
        around = next((self.table(x["around"]) for x in self.rules if "around" in x), None)
        columns = named_columns(traits.table, self.inputs, entries, self.data, around)
        self.columns = Columns(columns, self.inputs, entries)
        assumed = as_list(document.get("assume", []))
        self.frame = AllOf([*self.columns.frame(), *map(self.condition, assumed)])
        one_hot = [column.inputs for column in self.columns.used if column.categories]
        self.book = Rulebook(self.columns.input_names(), self.columns.whole, one_hot, assumed)

    def read(self) -> Rulebook:
        for count, rule in enumerate(self.rules, 1):
            name = rule.get("name", f"rule {count}")
            words = ", ".join(f"{key} {written(x)}" for key, x in rule.items() if key != "name")
            try:
                form(sum(kind in rule for kind in KINDS) == 1, f"it needs just one of {KINDS}")
                if "around" in rule:
                    self.book.add(name, words, list(self.claims_by_row(rule)), around=True)
                else:
                    self.book.add(name, words, [self.claims_of_rule(rule)])
            except (ValueError, SyntaxError) as error:
                raise ValueError(f"{name}: {error}") from None
        return self.book

    def condition(self, text: str) -> Formula:
        return Condition(text, self.columns).formula

    def claims(self, *parts: Formula) -> list[Claim]:
        claims = claims_of(AllOf([self.frame, *parts]), self.inputs, self.columns.whole)
        form(claims, "no input meets its conditions")
        return claims

    def classes_named(self, item: object) -> list[int]:
        labels = self.traits.labels
        having = [k for k, label in enumerate(labels) if label == str(item)]
        if isinstance(item, str):
            form(having, f"no class has the label {item!r}")
            self.book.labels.update(dict.fromkeys(having, item))
            return having
        if type(item) is not int or not 0 <= item < self.head.n:
            raise ValueError(f"{item} is no class")
        form(set(having) <= {item}, f"{item} is also another class's label")
        return [item]

    def on_top(self, forbidden: list[int]) -> Formula:
        sign = "<=" if self.traits.argmin else ">="
        others = sorted(set(range(self.head.n)).difference(forbidden))
        form(forbidden and others, "it must forbid some classes, and not all")
        return AnyOf(
            [
                AllOf([compared(Sum.of(SCORE, k), sign, Sum.of(SCORE, j)) for j in others])
                for k in forbidden
            ]
        )

    def always(self, classes: list[int]) -> Formula:
        return self.on_top([k for k in range(self.head.n) if k not in classes])

    def label_is(self, k: int, on: bool) -> Formula:
        threshold = Sum.number(self.traits.thresholds[k])
        return compared(Sum.of(SCORE, k), ">=" if on else "<=", threshold)

    def outcome(self, never: bool, classes: list[int]) -> Formula:
        form(classes, "it lists no class")
        if self.traits.multi_label:
            labels = [self.label_is(k, on=never) for k in classes]
            return AnyOf(labels) if never else AllOf(labels)
        return self.on_top(classes) if never else self.always(classes)

    def claims_of_rule(self, rule: dict[str, Any]) -> list[Claim]:
        only_keys(rule, "name", "when", "never", "always")
        listed = as_list(rule["never" if "never" in rule else "always"])
        classes = sorted({k for item in listed for k in self.classes_named(item)})
        when = [self.condition(rule["when"])] if "when" in rule else []
        return self.claims(*self.defaults, *when, self.outcome("never" in rule, classes))

    @cached_property
    def defaults(self) -> list[Formula]:
        return self.columns.defaults(self.data)

    def points(self, table: Table) -> list[Vector]:
        cells = self.columns.cells_in(table)
        points = [[Fraction(0)] * self.inputs for _ in table.columns[0]]
        for column in self.columns.used:
            form(column.name in cells, f"its table has no column {column.name!r}")
            for point, cell in zip(points, cells[column.name], strict=True):
                if column.categories:
                    point[column.input_of(cell)] = Fraction(1)
                else:
                    point[column.inputs[0]] = number(cell)
        return points

    def reach(self, within: object) -> Vector:
        if not isinstance(within, dict):
            within = {column.name: within for column in self.columns.used if not column.categories}
        reach = [Fraction(0)] * self.inputs
        for name, value in within.items():
            column, distance = self.columns[name], toml_number(value)
            form(not column.categories and distance >= 0, f"{name!r} cannot move by {value}")
            reach[column.inputs[0]] = distance
        return reach

    def prediction_changes(self, point: Vector) -> Formula:
        scores = scores_from(self.head, features_at(self.network, point), range(self.head.n))
        if self.traits.multi_label:
            pairs = enumerate(zip(scores, self.traits.thresholds, strict=True))
            return AnyOf([self.label_is(k, on=not score > t) for k, (score, t) in pairs])
        return self.always([scores.index(min(scores) if self.traits.argmin else max(scores))])

    def claims_by_row(self, rule: dict[str, Any]) -> Iterator[list[Claim]]:
        only_keys(rule, "name", "around", "within")
        reach = self.reach(rule.get("within"))
        for row, point in enumerate(self.points(self.table(rule["around"]))):
            whole = all(point[j].denominator == 1 for j in self.columns.whole)
            form(whole and holds_at(self.frame, point), f"row {row} is not a possible input")
            pairs = enumerate(zip(point, reach, strict=True))
            near = [bound(j, *end) for j, (p, r) in pairs for end in ((">=", p - r), ("<=", p + r))]
            yield self.claims(*near, self.prediction_changes(point))
