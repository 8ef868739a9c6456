"""`certify diff`."""

from pathlib import Path
from typing import Annotated

from certify.audit import difference
from certify.audit.difference import Difference
from certify.audit.findings import Findings
from certify.cli.command import AsJson, Classes, Exit, argument, command, option
from certify.cli.flags import SourceOptions, StatementOptions
from certify.cli.output import progress_bar, say, say_apart, say_fields, say_json, say_table, warn
from certify.cli.summary import LISTED, say_classes
from certify.pipeline.gate import require_unclipped
from certify.text import counted, shown_class, shown_ranges

_MEMBERS_SHOWN = 4


@command
def diff(
    old_path: Annotated[Path, argument("OLD_CERT", "The certificate from before.")],
    old_source: Annotated[str, argument("OLD_SOURCE", "The head from before.")],
    new_path: Annotated[Path, argument("NEW_CERT", "The certificate from after.")],
    new_source: Annotated[str, argument("NEW_SOURCE", "The head from after.")],
    statement: StatementOptions,
    reading: SourceOptions,
    gated: Annotated[bool, option("--fail-on-died", "Exit 1 if any class died.")] = False,
    classes: Classes = None,
    as_json: AsJson = False,
) -> Exit:
    """Verify two certificates, and show which classes died or came back.

    Source and statement flags apply to both.
    """
    old, new = reading.source(old_source), reading.source(new_source)
    changes = difference.diff(
        old_path,
        old,
        new_path,
        new,
        classes=classes,
        progress=progress_bar(),
        **statement.keywords(),
    )
    before, after = Findings(old.head, changes.before), Findings(new.head, changes.after)
    failures = _failures(changes, before, after) if gated else []
    unknown = bool(changes.undecided or changes.uncovered)
    if as_json:
        say_json(
            {
                **vars(changes),
                "same_statement": not changes.notes,
                "gate": {"passed": not failures and not unknown} if gated else None,
                "before": before.statement_json(),
                "after": after.statement_json(),
            }
        )
    else:
        _say_changes(changes, before, after)
        if gated:
            outcome = "not passed, as some may have died unseen" if unknown else "passed"
            outcome = f"FAILED: {'; '.join(failures)}" if failures else outcome
            say()
            say_fields({"Gate": f"{outcome}, {changes.after._scope}"})
    warn(changes.warnings)
    return Exit.REJECTED if failures else Exit.UNDECIDED if unknown else Exit.DONE


def _failures(changes: Difference, before: Findings, after: Findings) -> list[str]:
    require_unclipped(after.head, after.statement)
    failures = []
    if died := list(changes.died):
        failures.append(f"{counted(len(died), after.inquiry.noun)} died ({shown_ranges(died)})")
    if close := list(changes.endangered):
        failures.append(f"{len(close):,} fell to within rounding ({shown_ranges(close)})")
    if not difference.ask_the_same(changes.before, changes.after):
        failures.append("the statements differ, which could hide a death")
    if not difference.classes_correspond(before, after):
        failures.append("the models differ in size, and nothing shows that their classes match")
    return failures


def _say_changes(changes: Difference, before: Findings, after: Findings) -> None:
    for title, side in (("Before", before), ("After", after)):
        say((title, "bold underline"))
        say_fields(side.statement_lines())
        say()
    if changes.notes:
        say(("The statements differ. ", "bold yellow"), f"After: {'; '.join(changes.notes)}.")
    if uncovered := list(changes.uncovered):
        say(
            (f"{len(uncovered):,} not covered, and may have died: ", "bold yellow"),
            f"{shown_ranges(uncovered)}. Of the rest:",
        )
    say(
        (f"{len(changes.died):,} died, {len(changes.revived):,} came back", "bold"),
        f", {len(changes.still_unargmaxable):,} stayed {after.result._in_words('unargmaxable')}",
        f", {len(changes.within_rounding):,} within rounding" * after.statement.two_parts,
        f", {len(changes.undecided):,} undecided, {len(changes.uncompared):,} not compared",
        f", {changes.after._scope}",
    )
    if changes.groups:
        _say_groups(changes, after)
    grouped = {k for group in changes.groups for k in group}
    alone = [k for k in changes.died if k not in grouped]
    say_classes("Also died" if grouped else "Died", after, alone, after.reason)
    say_classes("Won before, and now within rounding", after, changes.endangered, after.reason)
    say_classes("Came back", after, changes.revived, lambda k: f"before: {before.reason(k)}")


def _say_groups(changes: Difference, after: Findings) -> None:
    died = set(changes.died)
    deaths = [len(died.intersection(group)) for group in changes.groups]
    say_apart(
        (f"{sum(deaths):,} died in {counted(len(deaths), 'group')} with one row each", "bold")
    )
    rows = []
    for group, count in zip(changes.groups[:LISTED], deaths, strict=False):
        names = [shown_class(after.head, k, 24) for k in group[:_MEMBERS_SHOWN]]
        members = ", ".join(names + ["…"] * (len(group) > _MEMBERS_SHOWN))
        rows.append((f"{count:,} of {len(group):,}", members))
    say_table(rows)
    if len(deaths) > LISTED:
        say(f"  … and {counted(len(deaths) - LISTED, 'more group')}; --json lists them all")
