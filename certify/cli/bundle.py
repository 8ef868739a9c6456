"""`certify bundle`."""

from pathlib import Path
from typing import Annotated

from certify.audit.findings import Findings
from certify.cli.command import (
    AsJson,
    CertificatePath,
    Classes,
    Data,
    Exit,
    SourceName,
    TextFile,
    command,
    option,
)
from certify.cli.flags import GateOptions, SourceOptions, StatementOptions
from certify.cli.output import file_size, progress_bar, warn
from certify.cli.summary import summarise
from certify.reporting import bundling
from certify.second_checker.shipped import sha256_of


@command
def bundle(
    path: CertificatePath,
    name: SourceName,
    output: Annotated[Path, option("-o --output", "Write the bundle here.", "ZIP")],
    statement: StatementOptions,
    gating: GateOptions,
    reading: SourceOptions,
    classes: Classes = None,
    all_classes: Annotated[
        bool, option("--all-classes", "Reject a certificate that covers fewer.")
    ] = False,
    data: Data = None,
    text: TextFile = None,
    as_json: AsJson = False,
) -> Exit:
    """Verify a certificate, then write one file for an assessor.

    `python3 -I -S ZIP MODEL` verifies it offline, and applies the gates and rules given here.
    """
    source = reading.source(name)
    result = bundling.bundle(
        path,
        source,
        output,
        classes=classes,
        all_classes=all_classes,
        data=data,
        text=text,
        progress=progress_bar(),
        **vars(gating),
        **statement.keywords(),
    )
    warn(result.warnings)
    digest = sha256_of(output)
    fields = {"Bundle": f"{output}, {file_size(output.stat().st_size)}, sha256 {digest}"}
    extra = {"bundle": str(output), "bundle_sha256": digest}
    findings = Findings(source.head, result)
    return summarise(findings, as_json=as_json, fields=fields, extra=extra, gating=False)
