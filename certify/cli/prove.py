"""`certify prove`."""

import time
from pathlib import Path
from typing import Annotated, Literal

from certify.audit.findings import Findings
from certify.audit.rounding_notice import rounding_notice
from certify.cli.command import (
    AsJson,
    Classes,
    Data,
    Exit,
    Jobs,
    Panel,
    Scheduler,
    Source,
    command,
    option,
)
from certify.cli.opening import open_head
from certify.cli.output import STAGE_NAMES, file_size, progress_bar, warn
from certify.cli.question_options import QuestionFlags
from certify.cli.source_options import SourceOptions
from certify.cli.statement_options import GateOptions, StatementOptions, asked_claims
from certify.cli.summary import summarise
from certify.machine.files import require_distinct, require_writable
from certify.pipeline import proving
from certify.pipeline.asking import asks_about_labels, covering, draft

Output = Annotated[Path | None, option("-o --output", "Write the certificate here.", "CERT")]
Solver = Annotated[
    Literal["auto", "highs", "ecos", "clarabel", "scs"],
    option(
        "--solver", "For hard classes: auto, highs, ecos, clarabel or scs.", "NAME", Panel.RUNNING
    ),
]
NoScreen = Annotated[
    bool, option("--no-screen", "Send every class to the solver.", None, Panel.RUNNING)
]
Device = Annotated[
    Literal["auto", "cpu", "cuda", "mps"],
    option("--device", "For the sweep and the searches.", "auto|cpu|cuda|mps", Panel.RUNNING),
]
TimeLimit = Annotated[
    float | None,
    option("--time-limit", "Then stop, with a partial proof.", "SECONDS", Panel.RUNNING),
]


@command
def prove(
    source: Source,
    statement: StatementOptions,
    question: QuestionFlags,
    gating: GateOptions,
    reading: SourceOptions,
    output: Output = None,
    classes: Classes = None,
    data: Data = None,
    as_json: AsJson = False,
    solver: Solver = "auto",
    no_screen: NoScreen = False,
    device: Device = "auto",
    time_limit: TimeLimit = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> Exit:
    """Decide which classes can ever be the argmax, with evidence for each."""
    started = time.monotonic()
    settings, options = proving.settings_for(solver, device, time_limit), question.options()
    if output:
        require_writable(output)
        named = [value for group in (question, gating, reading) for value in vars(group).values()]
        require_distinct(output, source, data, *statement.files, *named)
    from_inputs = statement.input_lower is not None
    head = open_head(source, reading, multi_label=asks_about_labels(options), whole=from_inputs)
    domain, excluded = statement.domain(head), statement.excluded(head) or ()
    if domain is None and head.own_range is None and head.origin.range_note:
        warn([f"range unknown, so unbounded unless a domain is given: {head.origin.range_note}"])
    whole = draft(head, domain, margin=statement.margin or 0.0, exclude=excluded, **options)
    asked = asked_claims(classes, head, whole.question)
    gate = gating.gate(head, whole.question, asked)
    with progress_bar() as progress:
        result = proving.decide(
            head,
            covering(whole, asked),
            settings,
            data=data,
            output=output,
            screen=not no_screen,
            jobs=jobs,
            client=scheduler,
            progress=progress,
        )
    findings = Findings(head, result)
    warn([*result.warnings, *rounding_notice(findings, time.monotonic() - started)])
    seconds = time.monotonic() - started
    stages = [f"{STAGE_NAMES.get(s, s)} {n:,}" for s, n in result.decided_by.items() if n]
    saved = "not saved; add -o FILE to keep it"
    if output:
        saved = f"{output} ({file_size(output.stat().st_size)})"
        saved += "; the same command goes on from here" if result.undecided else ""
    return summarise(
        findings,
        gate,
        as_json=as_json,
        fields={
            "Decided by": f"{', '.join(stages) or 'nothing'} in {seconds:.1f} s",
            "Certificate": saved,
        },
        extra={
            "decided_by": dict(result.decided_by),
            "certificate": str(output) if output else None,
            "seconds": round(seconds, 3),
        },
    )
