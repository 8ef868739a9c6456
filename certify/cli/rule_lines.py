"""The verdicts on rules, as text or JSON."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from certify.audit.findings import Findings, exact_text
from certify.cli.output import say, say_apart, say_fields
from certify.pipeline.rule_verdicts import (
    BROKEN,
    HOLDS,
    UNDECIDED,
    Counterexample,
    RuleVerdict,
)
from certify.sources.guards import listed
from certify.sources.rules.book import RuleBook

MOST_INPUTS = 64
_STYLES = {HOLDS: "bold green", BROKEN: "bold red", UNDECIDED: "bold yellow"}
_INDENT = " " * 12


def say_rules(findings: Findings, examples: int = 1) -> None:
    """With up to this many counterexamples for each rule."""
    rules = findings.result.rules
    say_fields(findings.statement_lines() | _input_lines(findings))
    for rule in rules:
        say_apart((f"{rule.verdict:<11} ", _STYLES[rule.verdict]), (rule.name, "bold"))
        say(_INDENT, rule.words)
        for line in details(rule, examples):
            say(_INDENT, line)
    say_apart((findings.result._headline(), "bold"))
    say()


def _input_lines(findings: Findings) -> dict[str, str]:
    """A rule that holds says nothing beyond these, which may have come from a table."""
    book = findings.statement.question
    assert isinstance(book, RuleBook)
    ranges = [f"{name} ({words})" for name, words in book.notes.ranges.items()]
    lines = {"Inputs": listed(ranges), "Assumed": "; ".join(book.notes.assumed)}
    return {name: text for name, text in lines.items() if text}


def details(rule: RuleVerdict, examples: int) -> list[str]:
    lines = [f"rows: {rule.counts_in_words()}"] if rule.rows else []
    for example in rule.counterexamples[:examples]:
        cells = [f"{name} = {value}" for name, value in example.shown_inputs().items()]
        rest = [f"… and {len(cells) - MOST_INPUTS:,} more"] * (len(cells) > MOST_INPUTS)
        near = "" if example.row is None else f" near row {example.row}"
        lines.append(f"counterexample{near}: {', '.join(cells[:MOST_INPUTS] + rest)}")
        lines.append(example.replay.note)
    if (left := len(rule.counterexamples) - examples) > 0:
        lines.append(f"… and {left:,} more; --counterexamples FILE saves them all")
    return lines + [f"undecided: {rule.reason}"] * bool(rule.reason)


def rules_json(rules: Sequence[RuleVerdict]) -> list[dict[str, Any]]:
    return list(map(_rule_json, rules))


def _rule_json(rule: RuleVerdict) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": rule.name, "verdict": rule.verdict, "words": rule.words}
    examples = list(map(_example_json, rule.counterexamples))
    if examples:
        entry |= examples[0]
    if rule.reason:
        entry["reason"] = rule.reason
    if rule.rows:
        entry |= {"counts": rule.counts, "rows": rule.rows, "counterexamples": examples}
    return entry


def _example_json(example: Counterexample) -> dict[str, Any]:
    near = {} if example.row is None else {"row": example.row}
    point = list(map(exact_text, example.point))
    return {
        **near,
        "point": point,
        "inputs": dict(example.inputs),
        "replay": asdict(example.replay),
    }
