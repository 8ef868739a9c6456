"""`certify explain`."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from certify.audit import explanation
from certify.audit.explanation import Explanation, refinement_json, refinement_lines
from certify.audit.findings import Findings, leaves, shares
from certify.audit.network_causes import CAUSES, ConstantFeatures
from certify.audit.observed import Observed, observed
from certify.audit.pictures import winning_picture
from certify.audit.refinement import Refinement
from certify.cli.command import (
    OUTPUT,
    AsJson,
    CertificatePath,
    Classes,
    Data,
    Exit,
    RefiningLimit,
    SourceName,
    TextFile,
    command,
    option,
)
from certify.cli.flags import SourceOptions, StatementOptions
from certify.cli.output import progress_bar, say, say_apart, say_fields, say_json, say_table, warn
from certify.cli.rule_lines import rules_json, say_rules
from certify.cli.summary import exit_code
from certify.kernel.errors import require
from certify.kernel.filters import rounded
from certify.kernel.rules.spanning import Spanning
from certify.machine.files import atomic_write
from certify.machine.outputs import INPUTS, PICTURE
from certify.pipeline.asking import Written
from certify.pipeline.replay import replayed
from certify.sources.guards import extra
from certify.text import counted, shown_ranges

SHOWN = 8


@command
def explain(
    path: CertificatePath,
    name: SourceName,
    statement: StatementOptions,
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
    time_limit: RefiningLimit = None,
    data: Data = None,
    text: TextFile = None,
    save_input: Annotated[
        Path | None,
        option("--save-input", "Write their winning inputs as .npy, or one as .png.", "FILE"),
        OUTPUT,
    ] = None,
    as_json: AsJson = False,
) -> Exit:
    """Show why classes can or cannot win: those named, or else the findings."""
    source = reading.source(name)
    explained = explanation.explain(
        path,
        source,
        classes=Written(classes.ranges if classes else None, named) if named else classes,
        refine=refining,
        save_bounds=save_bounds,
        time_limit=time_limit,
        data=data,
        text=text,
        progress=progress_bar(),
        **statement.keywords(),
    )
    warn(explained.result.warnings)
    findings = Findings(source.head, explained.result)
    chosen, refined = explained.classes, explained._refinements
    causes = {row["class"]: row["buried_by"] for row in explained.rows() if row.get("buried_by")}
    written = save_input and save_inputs(findings, explained, save_input)
    if (rules := findings.result.rules) and as_json:
        say_json({"statement": findings.statement_json(), "rules": rules_json(rules)})
    elif rules:
        say_rules(findings, SHOWN)
        if written:
            say(written)
    elif as_json:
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
            say_apart(written)
        if save_bounds and refined:
            say_apart(
                f"{save_bounds} has a certificate for each bound, which `certify check` verifies."
            )
        if not chosen:
            say_apart(
                f"There are no findings. Name a {findings.inquiry.noun} with --classes or --label."
            )
    return exit_code(findings.result, gating=False)


def _say_class(findings: Findings, k: int, refinement: Refinement | None) -> None:
    words, verdict = findings.inquiry, findings.verdicts[k]
    claim = f"{words.noun.capitalize()} {k} {words.shown_label(k)}".rstrip()
    stated = f"{claim} is {findings.result._in_words(verdict)}"
    say_apart((stated, "bold"), _why(findings, k))
    if verdict == "unargmaxable":
        rows = shares(findings.refutations[k])
        if tree := findings.trees.get(k):
            parts = leaves(tree)
            where = "All over the box" if parts == 1 else f"In each of {parts:,} parts of the box"
            say(f"  {where}, a mix of these defeats it. Their mean shares:")
        else:
            say(f"  {words.mixture}")
        say_table([(_percent(share), words.shown_row(k, i)) for i, share in rows[:SHOWN]], "    ")
        if rest := rows[SHOWN:]:
            more = counted(
                len(rest), "more rival" if findings.question.about_classes else "more row"
            )
            say(f"    … and {more} with {_percent(sum(share for _, share in rest))}; see --json")
        if isinstance(findings.refutations[k], Spanning):
            say("  These weights are rounded. The proof shows that exact ones lie next to them.")
    if findings.result._record(k):
        _say_observed(observed(findings.result, k))
    if refinement:
        for name, text in refinement_lines(findings, refinement).items():
            say((f"  {name:<16} ", "bold"), text)


def _say_observed(row: Observed) -> None:
    place = f"on line {row.line}, after {row.context}" if row.context else f"in row {row.line}"
    lines = {
        "Observed": row.observed,
        "Highest seen": row.line and f"a probability of {row.best_probability}, {place}",
        "Where due": row.when_due,
    }
    for name, text in lines.items():
        if text:
            say((f"  {name:<16} ", "bold"), text)


def _why(findings: Findings, k: int) -> str:
    scope = findings.result._scope
    if findings.verdicts[k] != "argmaxable":
        return f" ({findings.reason(k)}), {scope}"
    witness = findings.witness(k)
    values = [
        f"{rounded(Fraction(p, witness.denominator)):.4g}" for p in witness.numerators[:SHOWN]
    ]
    more = ", …" if len(witness.numerators) > SHOWN else ""
    point = f"{findings.statement.domain.point_name} ≈ ({', '.join(values)}{more})"
    never_seen = findings.result.data and k in findings.result.data.never_seen
    start = ", but never seen in the data: it" if never_seen else ": it"
    return f"{start} {findings.inquiry.verb} at {point}, {scope}; --json has the exact point"


def _percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else "<0.01%"


def constants_json(constants: ConstantFeatures | None) -> dict[str, Any]:
    if constants is None:
        return {}
    proved = [{"feature": j, "value": value} for j, value in constants.values.items()]
    return {"constant_features": proved, "perhaps_constant_features": constants.unproved}


def say_constants(constants: ConstantFeatures) -> None:
    zero = [j for j, value in constants.values.items() if not value]
    others = [j for j, value in constants.values.items() if value]
    kinds = (
        (zero, "always 0"),
        (others, "always at one other value"),
        (list(constants.unproved), "unchanged at every input tried, which is no proof"),
    )
    parts = [f"{counted(len(x), 'feature')} {what} ({shown_ranges(x)})" for x, what in kinds if x]
    say_fields({"Constant": "; ".join(parts) or "no feature is constant over the box"})


def save_inputs(findings: Findings, explained: Explanation, path: Path) -> str:
    """Returns what was written, in words."""
    inputs, suffix = explained.inputs(), path.suffix.lower()
    require(suffix not in (".jpg", ".jpeg"), "JPEG would change the pixels: save it as .png")
    if suffix == ".png":
        require(not findings.result.rules, "a rule's counterexamples are saved as .npy")
        require(len(inputs) == 1, "a picture holds one input: name one class with --classes")
        (claim,) = set(explained.classes).intersection(findings.result.argmaxable)
        return _save_picture(findings, claim, path)
    with atomic_write(path, INPUTS) as file:
        np.save(file, inputs)
    if inputs.dtype != np.float32:
        warn([f"{path} is in float64, as no winning input was found that float32 holds"])
    return f"{path} holds {counted(len(inputs), 'winning input')}: {inputs.dtype}, {inputs.shape}"


def _save_picture(findings: Findings, claim: int, path: Path) -> str:
    image, notes = extra("png", "PIL.Image"), extra("png", "PIL.PngImagePlugin").PngInfo()
    notes.add_text("Software", "certify")
    pixels, witness = winning_picture(findings, claim)
    with atomic_write(path, PICTURE) as file:
        image.fromarray(pixels).save(file, "PNG", pnginfo=notes)
    replay = replayed(findings.head, findings.statement, [witness])[claim]
    if replay.confirmed is False:
        warn([f"{path}: {replay.note}"])
    height, width = pixels.shape[:2]
    return (
        f"{path} is a picture of {width} by {height} pixels, at which {findings.inquiry.noun} "
        f"{claim} was checked to win; {replay.note}"
    )
