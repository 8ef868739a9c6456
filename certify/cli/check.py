"""`certify check`."""

from typing import Annotated, Literal

from certify.cli.command import (
    AsJson,
    CertificatePath,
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
from certify.cli.opening import open_pair
from certify.cli.question_options import QuestionFlags
from certify.cli.source_options import SourceOptions
from certify.cli.statement_options import GateOptions, StatementOptions, asked_claims
from certify.cli.summary import summarise

Device = Annotated[
    Literal["cpu", "cuda"],
    option("--device", "With cuda, sweep on the GPU and trust it.", "cpu|cuda", Panel.RUNNING),
]


@command
def check(
    path: CertificatePath,
    source: Source,
    statement: StatementOptions,
    question: QuestionFlags,
    gating: GateOptions,
    reading: SourceOptions,
    classes: Classes = None,
    all_classes: Annotated[
        bool, option("--all-classes", "Reject a certificate that covers fewer.")
    ] = False,
    exact: Annotated[bool, option("--exact", "Use integers only: slow on a large head.")] = False,
    data: Data = None,
    as_json: AsJson = False,
    device: Device = "cpu",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> Exit:
    """Verify a certificate, with no solver.

    With any statement or gate flag, its statement must be the one that `prove` makes from them.
    """
    pair = open_pair(path, source, reading)
    asked = asked_claims(classes, pair.head, pair.question)
    gate = gating.gate(pair.head, pair.question, asked)
    findings = pair.checked(
        statement,
        question,
        gated=gate is not None,
        classes=asked,
        exact=exact,
        all_classes=all_classes,
        data=data,
        device=device,
        jobs=jobs,
        client=scheduler,
    )
    scope = "" if asked is None else f" for these {findings.words.nouns}"
    method = ", checked in integers only" if exact else ""
    method += ", trusting torch's float64 on CUDA" if device == "cuda" else ""
    fields = {"Certificate": f"{path} is valid{scope}{method}"}
    extra = {"valid": True, "exact": exact, "device": device}
    return summarise(findings, gate, as_json=as_json, fields=fields, extra=extra)
