"""`certify check`."""

from pathlib import Path
from typing import Annotated

from certify.audit.class_lists import parse_classes
from certify.audit.findings import Findings
from certify.base.head import Head
from certify.cli.command import (
    AsJson,
    CertificatePath,
    Classes,
    Exit,
    Jobs,
    Scheduler,
    Source,
    command,
    option,
)
from certify.cli.output import progress_bar, warn
from certify.cli.source_options import SourceOptions
from certify.cli.statement_options import GateOptions, StatementOptions
from certify.cli.summary import summarise
from certify.kernel.certificate import Certificate
from certify.kernel.reader import read_certificate
from certify.pipeline import checking


@command
def check(
    path: CertificatePath,
    source: Source,
    statement: StatementOptions,
    gating: GateOptions,
    reading: SourceOptions,
    classes: Classes = None,
    all_classes: Annotated[
        bool, option("--all-classes", "Reject a certificate that covers fewer.")
    ] = False,
    exact: Annotated[bool, option("--exact", "Use integers only: slow on a large head.")] = False,
    as_json: AsJson = False,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> Exit:
    """Verify a certificate, with no solver.

    With any statement or gate flag, its statement must be the one that `prove` makes from them.
    """
    certificate, head = open_pair(path, source, reading)
    asked = None if classes is None else parse_classes(classes, head, "--classes")
    gate = gating.gate(head, asked)
    # Naming a margin holds the certificate to the defaults of the other flags too.
    margin = 0.0 if gate and statement.margin is None else statement.margin
    with progress_bar() as progress:
        result = checking.check(
            certificate,
            head,
            classes=asked,
            exact=exact,
            domain=statement.domain(head),
            margin=margin,
            exclude=statement.excluded(head),
            all_classes=all_classes,
            jobs=jobs,
            client=scheduler,
            progress=progress,
        )
    scope = "" if asked is None else " for these classes"
    method = ", checked in integers only" if exact else ""
    fields = {"Certificate": f"{path} is valid{scope}{method}"}
    extra = {"valid": True, "exact": exact}
    return summarise(Findings(head, result), gate, as_json=as_json, fields=fields, extra=extra)


def open_pair(path: Path, source: str, reading: SourceOptions) -> tuple[Certificate, Head]:
    """The certificate first, so that a bad path is found before any download."""
    certificate, head = read_certificate(path), reading.load(source)
    warn(head.origin.warnings)
    return certificate, head


def checked(certificate: Certificate, head: Head, classes: list[int] | None = None) -> Findings:
    """Findings for the commands that verify before they do anything else."""
    with progress_bar() as progress:
        return Findings(head, checking.check(certificate, head, classes=classes, progress=progress))
