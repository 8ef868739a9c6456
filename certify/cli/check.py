"""`certify check`."""

from typing import Annotated, Literal

from certify.audit.findings import Findings
from certify.cli.command import (
    AsJson,
    CertificatePath,
    Classes,
    Data,
    Exit,
    Jobs,
    Panel,
    Scheduler,
    SourceName,
    TextFile,
    command,
    option,
)
from certify.cli.flags import GateOptions, SourceOptions, StatementOptions
from certify.cli.output import (
    progress_bar,
    warn,
)
from certify.cli.records import RecordOptions
from certify.cli.summary import summarise
from certify.pipeline import checking
from certify.text import plural

Device = Annotated[
    Literal["cpu", "cuda"],
    option("--device", "With cuda, sweep on the GPU and trust it.", "cpu|cuda", Panel.RUNNING),
]


@command
def check(
    path: CertificatePath,
    name: SourceName,
    statement: StatementOptions,
    gating: GateOptions,
    records: RecordOptions,
    reading: SourceOptions,
    classes: Classes = None,
    all_classes: Annotated[
        bool, option("--all-classes", "Reject a certificate that covers fewer.")
    ] = False,
    exact: Annotated[bool, option("--exact", "Use integers only: slow on a large head.")] = False,
    data: Data = None,
    text: TextFile = None,
    as_json: AsJson = False,
    device: Device = "cpu",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> Exit:
    """Verify a certificate, with no solver.

    With any statement or gate flag, its statement must be the one that `prove` makes from them.
    """
    source = reading.source(name)
    with records.watching(name, has_rules=bool(statement.rules)):
        result = checking.check(
            path,
            source,
            classes=classes,
            exact=exact,
            all_classes=all_classes,
            data=data,
            text=text,
            device=device,
            jobs=jobs,
            client=scheduler,
            progress=progress_bar(),
            **vars(gating),
            **statement.keywords(),
        )
        records.write(name, source.head, result)
    warn(result.warnings)
    findings = Findings(source.head, result)
    scope = "" if classes is None else f" for these {plural(findings.question.noun)}"
    method = ", checked in integers only" if exact else ""
    method += ", trusting torch's float64 on CUDA" if device == "cuda" else ""
    fields = {"Certificate": f"{path} is valid{scope}{method}"}
    extra = {"valid": True, "exact": exact, "device": device}
    return summarise(findings, as_json=as_json, fields=fields, extra=extra)
