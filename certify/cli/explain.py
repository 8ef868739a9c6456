"""`certify explain`."""

from fractions import Fraction
from typing import Annotated

from certify.audit.class_lists import ClassNames, parse_classes
from certify.audit.findings import Findings, shares
from certify.audit.refinement import Refinement, refine_classes
from certify.audit.refinement_output import refinement_json, refinement_lines
from certify.base.text import counted, shown_class
from certify.cli.check import checked, open_pair
from certify.cli.command import AsJson, CertificatePath, Classes, Exit, Source, command, option
from certify.cli.output import progress_bar, say, say_fields, say_json, say_table
from certify.cli.source_options import SourceOptions
from certify.kernel.domains import NormRange
from certify.kernel.filters import rounded

SHOWN = 8


@command
def explain(
    path: CertificatePath,
    source: Source,
    reading: SourceOptions,
    classes: Classes = None,
    named: Annotated[
        list[str] | None, option("--label", "A class by its label; may be repeated.", "TEXT")
    ] = None,
    refining: Annotated[
        bool, option("--refine", "Also bound margin, radius and probability. Uses solvers.")
    ] = False,
    as_json: AsJson = False,
) -> Exit:
    """Show why classes can or cannot win: those named, or else the findings."""
    certificate, head = open_pair(path, source, reading)
    asked = set() if classes is None else set(parse_classes(classes, head, "--classes"))
    asked.update(k for label in named or () for k in ClassNames(head).labelled(label))
    findings = checked(certificate, head, sorted(asked) or None)
    chosen = sorted(asked or findings.result.unargmaxable + findings.result.undecided)
    refined = {}
    if refining:
        decided = [k for k in chosen if findings.verdicts[k] != "undecided"]
        with progress_bar() as progress:
            refined = refine_classes(findings, decided, progress)
    if as_json:
        entries = [
            findings.entry(k) | (refinement_json(head, refined[k]) if k in refined else {})
            for k in chosen
        ]
        say_json({"statement": findings.statement_json(), "classes": entries})
    else:
        say_fields(findings.statement_lines())
        for k in chosen:
            _say_class(findings, k, refined.get(k))
        if not chosen:
            say()
            say("There are no findings. Name a class with --classes or --label.")
    return Exit.UNDECIDED if findings.result.undecided else Exit.DONE


def _say_class(findings: Findings, k: int, refinement: Refinement | None) -> None:
    head, verdict = findings.head, findings.verdicts[k]
    say()
    say((f"Class {shown_class(head, k)} is {verdict}", "bold"), _why(findings, k))
    if verdict == "unargmaxable":
        rivals = shares(findings.refutations[k])
        say("  Its logit never beats this weighted mean of its rivals' logits by enough to win:")
        say_table(
            [(_percent(share), f"class {shown_class(head, i)}") for i, share in rivals[:SHOWN]],
            "    ",
        )
        if rest := rivals[SHOWN:]:
            share = sum(share for _, share in rest)
            say(f"    … and {counted(len(rest), 'more rival')} with {_percent(share)}; see --json")
    if refinement:
        for name, text in refinement_lines(head, findings.statement.domain, refinement).items():
            say((f"  {name:<16} ", "bold"), text)


def _why(findings: Findings, k: int) -> str:
    if findings.verdicts[k] != "argmaxable":
        return f" ({findings.reason(k)})"
    witness = findings.witness(k)
    values = [
        f"{rounded(Fraction(p, witness.denominator)):.4g}" for p in witness.numerators[:SHOWN]
    ]
    name = "u" if isinstance(findings.statement.domain, NormRange) else "z"
    more = ", …" if len(witness.numerators) > SHOWN else ""
    return f": it wins at {name} ≈ ({', '.join(values)}{more}); --json has the exact point"


def _percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else "<0.01%"
