"""`certify prove`."""

import time
from pathlib import Path
from typing import Annotated, Literal

from certify.audit.class_lists import parse_classes
from certify.audit.findings import Findings
from certify.base.files import require_distinct, require_writable
from certify.cli.command import AsJson, Classes, Exit, Jobs, Scheduler, Source, command, option
from certify.cli.output import STAGE_NAMES, file_size, progress_bar, warn
from certify.cli.source_options import SourceOptions
from certify.cli.statement_options import GateOptions, StatementOptions
from certify.cli.summary import summarise
from certify.pipeline import proving

Output = Annotated[Path | None, option("-o --output", "Write the certificate here.", "CERT")]
Solver = Annotated[
    Literal["auto", "highs", "ecos", "scs"],
    option("--solver", "For ambiguous classes.", "auto|highs|ecos|scs", "Running"),
]
NoScreen = Annotated[
    bool, option("--no-screen", "Send every class to the solver.", None, "Running")
]
Device = Annotated[
    Literal["auto", "cpu", "cuda", "mps"],
    option("--device", "For the Frank–Wolfe screen.", "auto|cpu|cuda|mps", "Running"),
]
TimeLimit = Annotated[
    float | None, option("--time-limit", "Then stop, with a partial proof.", "SECONDS", "Running")
]


@command
def prove(
    source: Source,
    statement: StatementOptions,
    gating: GateOptions,
    reading: SourceOptions,
    output: Output = None,
    classes: Classes = None,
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
    if output:
        require_writable(output)
        inputs = [source, *statement.files, *vars(gating).values(), *vars(reading).values()]
        require_distinct(output, *inputs)
    head = reading.load(source)
    warn(head.origin.warnings)
    asked = None if classes is None else parse_classes(classes, head, "--classes")
    gate = gating.gate(head, asked)
    with progress_bar() as progress:
        result = proving.prove(
            head,
            statement.domain(head),
            classes=asked,
            margin=statement.margin or 0.0,
            exclude=statement.excluded(head) or (),
            output=output,
            solver=solver,
            screen=not no_screen,
            device=device,
            time_limit=time_limit,
            jobs=jobs,
            client=scheduler,
            progress=progress,
        )
    warn(result.warnings)
    seconds = time.monotonic() - started
    stages = [f"{STAGE_NAMES.get(s, s)} {n:,}" for s, n in result.decided_by.items() if n]
    saved = "not saved; add -o FILE to keep it"
    if output:
        saved = f"{output} ({file_size(output.stat().st_size)})"
        saved += "; the same command goes on from here" if result.undecided else ""
    return summarise(
        Findings(head, result),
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
