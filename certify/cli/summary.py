"""The verdicts of `prove` and `check`, as text or JSON."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from certify.audit.findings import Findings
from certify.audit.observed import observed_table
from certify.cli.command import Exit
from certify.cli.output import say, say_apart, say_fields, say_json, say_table
from certify.cli.rule_lines import rules_json, say_rules
from certify.pipeline.gate import gate_line
from certify.pipeline.result import Result
from certify.pipeline.rule_verdicts import BROKEN, UNDECIDED
from certify.text import counted

LISTED = 10
# How often JSON repeats one reason for being undecided.
MOST_REPEATS = 10_000
_STYLES = {
    "argmaxable": "bold green",
    "unargmaxable": "bold red",
    "within_rounding": "bold red",
    "undecided": "bold yellow",
}


def summarise(
    findings: Findings,
    *,
    as_json: bool,
    fields: Mapping[str, str],
    extra: Mapping[str, Any],
    gating: bool = True,
) -> Exit:
    """Print the result with `fields` below it, or as JSON with `extra`."""
    result, failures = findings.result, findings.result.failures
    if as_json:
        document = {
            "argmaxable": len(result.argmaxable),
            "unargmaxable": result.unargmaxable,
            "within_rounding": result.within_rounding,
            "can_tie": result.can_tie,
            "undecided": result.undecided,
            "always_loses": result.always_loses,
            **_reasons(findings),
            "statement": findings.statement_json(),
            "self_test": asdict(graph.self_test) if (graph := findings.head.graph) else None,
            "gate": None if failures is None else {"passed": not failures, **failures},
        }
        if result.rules:
            document["rules"] = rules_json(result.rules)
        if result.data:
            counts = {name: x for name, x in vars(result.data).items() if name != "_details"}
            document["data"] = {**counts, "impossible": result.unargmaxable}
            document["observed"] = result.rows() if result.data._details.tally else None
        say_json({**document, **extra})
    else:
        (say_rules if result.rules else _say_verdicts)(findings)
        say_fields(fields)
        if failures is not None:
            say_fields({"Gate": gate_line(result, findings.head.origin)})
    return exit_code(result, gating=gating)


def exit_code(result: Result, *, gating: bool) -> Exit:
    """A broken rule needs no more of its claims decided. It fails a command that is `gating`."""
    verdicts = {rule.verdict for rule in result.rules}
    if result.failures or (gating and BROKEN in verdicts):
        return Exit.REJECTED
    undecided = UNDECIDED in verdicts if result.rules else result.undecided
    return Exit.UNDECIDED if undecided else Exit.DONE


def _reasons(findings: Findings) -> dict[str, Any]:
    """A reason for each class, but that of a great many undecided ones is given once."""
    undecided, reasons = findings.result.undecided, findings.result.certificate.undecided
    commonest = Counter(map(reasons.get, undecided)).most_common(1)
    left_out = [k for reason, _ in commonest for k in undecided if reasons[k] == reason]
    left_out = left_out[MOST_REPEATS:]
    unlisted = set(left_out)
    return {
        "reasons": {k: findings.reason(k) for k in findings.flagged if k not in unlisted},
        "other_reason": findings.reason(left_out[0]) if left_out else None,
    }


def say_classes(
    title: str, findings: Findings, classes: Sequence[int], note: Callable[[int], str]
) -> None:
    """The first few classes, if there are any, with their labels and a note each."""
    if not classes:
        return
    say_apart((title, "bold"))
    say_table([(str(k), findings.inquiry.shown_label(k, 24), note(k)) for k in classes[:LISTED]])
    if len(classes) > LISTED:
        say(f"  … and {len(classes) - LISTED:,} more; --json lists them all")


def _say_verdicts(findings: Findings) -> None:
    result = findings.result
    say_fields(findings.statement_lines())
    counts = []
    for verdict, style in _STYLES.items():
        if verdict != "within_rounding" or findings.statement.two_parts:
            number = len(getattr(result, verdict))
            text = f"{number:,} {result._in_words(verdict)}"
            counts += [(text, style if number else ""), (", ", "")]
    say_apart(*counts, result._scope)
    if result.can_tie:
        say(f"{len(result.can_tie):,} of those within rounding can tie on top, or win, in a replay")
    if data := result.data:
        rows = counted(data.rows, data._details.noun)
        outside = f", of which {data.outside:,} outside the domain" if data.outside else ""
        say(
            f"{len(data.seen):,} seen in the data, {len(data.never_seen):,} possible but never "
            f"seen, {len(result.unargmaxable):,} impossible ({rows}{outside})"
        )
        if data._details.tally:
            _say_observed(findings)
        else:
            say_classes("Possible but never seen", findings, data.never_seen, lambda _: "")
    for verdict in "unargmaxable", "within_rounding", "undecided":
        title = result._in_words(verdict).capitalize()
        say_classes(title, findings, getattr(result, verdict), findings.reason)
    say()


def _say_observed(findings: Findings) -> None:
    table, name = observed_table(findings.result, LISTED), findings.inquiry.shown_label
    place = "Line" if any(row.context for row in table) else "Row"
    titles = ["Proved", "Observed", "Where due", "Best p", place, "After"]
    rows = [
        [x.proved, x.observed, x.when_due, x.best_probability, x.line, x.context] for x in table
    ]
    used = [j for j in range(len(titles)) if any(row[j] for row in rows)]
    lines = [["", " " * bool(findings.head.labels), *(titles[j] for j in used)]]
    for x, row in zip(table, rows, strict=True):
        lines.append([str(x.number), name(x.number, 24), *(row[j] for j in used)])
    say_apart(("What is proved, beside what was only observed", "bold"))
    say_table(lines)
    if (more := len(findings.verdicts) - len(table)) > 0:
        say(f"  … and {more:,} more; --json lists them all")
