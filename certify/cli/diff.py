"""`certify diff`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from certify.audit.difference import difference
from certify.cli.command import AsJson, Exit, argument, command
from certify.cli.opening import open_pair
from certify.cli.output import say, say_fields, say_json
from certify.cli.question_options import QuestionFlags
from certify.cli.source_options import SourceOptions
from certify.cli.statement_options import StatementOptions
from certify.cli.summary import say_classes
from certify.kernel.errors import Rejected


@command
def diff(
    old_path: Annotated[Path, argument("OLD_CERT", "The certificate from before.")],
    old_source: Annotated[str, argument("OLD_SOURCE", "The head from before.")],
    new_path: Annotated[Path, argument("NEW_CERT", "The certificate from after.")],
    new_source: Annotated[str, argument("NEW_SOURCE", "The head from after.")],
    statement: StatementOptions,
    question: QuestionFlags,
    reading: SourceOptions,
    as_json: AsJson = False,
) -> Exit:
    """Verify two certificates, and show which classes died or came back.

    Source and statement flags apply to both.
    """
    pairs = [(old_path, old_source), (new_path, new_source)]
    sides = []
    for path, pair in [(path, open_pair(path, source, reading)) for path, source in pairs]:
        try:
            sides.append(pair.checked(statement, question))
        except Rejected as error:
            raise Rejected(f"{path}: {error}") from error
    before, after = sides
    changes = difference(before, after)
    if as_json:
        statements = {"before": before.statement_json(), "after": after.statement_json()}
        say_json({**asdict(changes), "same_statement": not changes.notes, **statements})
    else:
        for title, side in (("Before", before), ("After", after)):
            say((title, "bold underline"))
            say_fields(side.statement_lines())
            say()
        if changes.notes:
            say(("The statements differ. ", "bold yellow"), f"After: {'; '.join(changes.notes)}.")
        say(
            (f"{len(changes.died):,} died, {len(changes.revived):,} came back", "bold"),
            f", {len(changes.still_unargmaxable):,} stayed unargmaxable",
            f", {len(changes.undecided):,} undecided, {len(changes.uncompared):,} not compared",
        )
        say_classes("Died", after, changes.died, after.reason)
        say_classes("Came back", after, changes.revived, lambda k: f"before: {before.reason(k)}")
    return Exit.UNDECIDED if changes.undecided else Exit.DONE
