"""`certify explain`."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated

from certify.audit import explanation
from certify.audit.findings import Findings, shares
from certify.audit.network_causes import CAUSES
from certify.audit.refinement import Refinement
from certify.audit.refinement_output import refinement_json, refinement_lines
from certify.audit.trees import tree_sentence
from certify.cli.command import (
    AsJson,
    CertificatePath,
    Classes,
    Data,
    Exit,
    Source,
    command,
    option,
)
from certify.cli.network_lines import constants_json, save_inputs, say_constants
from certify.cli.opening import open_pair
from certify.cli.output import progress_bar, say, say_fields, say_json, say_table, warn
from certify.cli.question_options import QuestionFlags
from certify.cli.source_options import SourceOptions
from certify.cli.statement_options import StatementOptions, asked_claims
from certify.kernel.filters import rounded
from certify.kernel.rules.spanning import Spanning
from certify.machine.files import require_distinct, require_writable
from certify.pipeline.asking import named_claims
from certify.sources.class_lists import ClassNames
from certify.text import counted

SHOWN = 8


@command
def explain(
    path: CertificatePath,
    source: Source,
    statement: StatementOptions,
    question: QuestionFlags,
    reading: SourceOptions,
    classes: Classes = None,
    named: Annotated[
        list[str] | None, option("--label", "A class by its label; may be repeated.", "TEXT")
    ] = None,
    refining: Annotated[
        bool, option("--refine", "Also bound margin, radius and probability. Uses solvers.")
    ] = False,
    save_bounds: Annotated[
        Path | None,
        option("--save-bounds", "Refine, and write a certificate for each bound.", "DIR"),
    ] = None,
    data: Data = None,
    save_input: Annotated[
        Path | None, option("--save-input", "Write their winning inputs, as a batch.", "NPY")
    ] = None,
    as_json: AsJson = False,
) -> Exit:
    """Show why classes can or cannot win: those named, or else the findings."""
    if save_input:
        require_writable(save_input)
        others = [*statement.files, *vars(question).values(), *vars(reading).values()]
        require_distinct(save_input, path, source, data, *others)
    pair = open_pair(path, source, reading)
    asked = set(asked_claims(classes, pair.head, pair.question) or ())
    labelled = [k for x in named or () for k in ClassNames(pair.head, pair.question).labelled(x)]
    asked.update(named_claims(labelled, pair.question).tolist())
    with progress_bar() as progress:
        explained = explanation.explain(
            pair.file,
            pair.head,
            classes=sorted(asked) or None,
            refine=refining,
            save_bounds=save_bounds,
            data=data,
            progress=progress,
            **pair.expected(statement, question),
        )
    warn(explained.result.warnings)
    findings = Findings(pair.head, explained.result)
    chosen, refined = explained.classes, explained._refinements
    causes = {row["class"]: row["buried_by"] for row in explained.rows() if row.get("buried_by")}
    written = save_input and save_inputs(explained, save_input)
    if as_json:
        entries = [
            findings.entry(k)
            | (refinement_json(findings, refined[k]) if k in refined else {})
            | ({"buried_by": causes[k]} if k in causes else {})
            for k in chosen
        ]
        constants = constants_json(explained.constant_features)
        say_json({"statement": findings.statement_json(), "classes": entries, **constants})
    else:
        say_fields(findings.statement_lines())
        if explained.constant_features:
            say_constants(explained.constant_features)
        for k in chosen:
            _say_class(findings, k, refined.get(k))
            if k in causes:
                say(f"  {CAUSES[causes[k]].capitalize()}.")
        if written:
            say()
            say(written)
        if save_bounds and refined:
            say()
            say(f"{save_bounds} has a certificate for each bound, which `certify check` verifies.")
        if not chosen:
            say()
            say(f"There are no findings. Name a {findings.words.noun} with --classes or --label.")
    return Exit.UNDECIDED if findings.result.undecided else Exit.DONE


def _say_class(findings: Findings, k: int, refinement: Refinement | None) -> None:
    words, verdict = findings.words, findings.verdicts[k].replace("_", " ")
    say()
    say((f"{words.noun.capitalize()} {words.shown(k)} is {verdict}", "bold"), _why(findings, k))
    if verdict == "unargmaxable":
        rows = shares(findings.refutations[k])
        tree = findings.trees.get(k)
        say(f"  {tree_sentence(tree) if tree else words.mixture}")
        say_table([(_percent(share), words.shown_row(k, i)) for i, share in rows[:SHOWN]], "    ")
        if rest := rows[SHOWN:]:
            more = counted(
                len(rest), "more rival" if findings.question.about_classes else "more row"
            )
            say(f"    … and {more} with {_percent(sum(share for _, share in rest))}; see --json")
        if isinstance(findings.refutations[k], Spanning):
            say("  These weights are rounded. The proof shows that exact ones lie next to them.")
    if refinement:
        for name, text in refinement_lines(findings, refinement).items():
            say((f"  {name:<16} ", "bold"), text)


def _why(findings: Findings, k: int) -> str:
    if findings.verdicts[k] != "argmaxable":
        return f" ({findings.reason(k)})"
    witness = findings.witness(k)
    values = [
        f"{rounded(Fraction(p, witness.denominator)):.4g}" for p in witness.numerators[:SHOWN]
    ]
    name = findings.statement.domain.point_name
    more = ", …" if len(witness.numerators) > SHOWN else ""
    point = f"{name} ≈ ({', '.join(values)}{more})"
    never_seen = findings.result.data and k in findings.result.data.never_seen
    start = ", but never seen in the data: it" if never_seen else ": it"
    return f"{start} {findings.words.verb} at {point}; --json has the exact point"


def _percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else "<0.01%"
