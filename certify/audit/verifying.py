"""How every function that takes a certificate verifies it first."""

from collections.abc import Iterable
from typing import Unpack

from certify.audit.findings import Findings
from certify.kernel.domains import Domain
from certify.model.head import Head
from certify.pipeline.asking import QuestionOptions, draft
from certify.pipeline.checking import (
    CertificateFile,
    CertificateLike,
    check,
    load_for,
    open_certificate,
)
from certify.pipeline.runners import Progress
from certify.sources.class_lists import Names


class Expectation(QuestionOptions, total=False):
    """If any is given, the statement must be the one that `prove` would make from them."""

    domain: Domain | None
    margin: float | None
    exclude: Names | None


def opened(
    certificate: CertificateLike | CertificateFile, source: object
) -> tuple[CertificateFile, Head]:
    file = open_certificate(certificate)
    return file, load_for(source, multi_label=file.one_output)


def verified(
    certificate: CertificateLike | CertificateFile,
    source: object,
    *,
    classes: Names | None = None,
    data: object = None,
    progress: Progress | None = None,
    **expected: Unpack[Expectation],
) -> Findings:
    file, head = opened(certificate, source)
    result = check(file, head, classes=classes, data=data, progress=progress, **expected)
    return Findings(head, result)


def unstated(findings: Findings, expected: Expectation) -> Iterable[str]:
    """A warning if the certificate chose a statement that nobody would assume."""
    if any(value is not None for value in expected.values()):
        return
    head, found = findings.head, findings.statement
    usual = draft(head, findings.model.own_range or found.domain, margin=0, exclude=())
    if notes := found.differences(usual):
        yield (
            f"this is about the certificate's own statement, which is not the usual one: "
            f"{'; '.join(notes)}. Give the statement that you mean, such as --margin 0, "
            "and any other is rejected"
        )
