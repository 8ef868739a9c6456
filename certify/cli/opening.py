"""How every command that takes a certificate opens and verifies it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from certify.audit.findings import Findings
from certify.cli.output import progress_bar, warn
from certify.cli.question_options import QuestionFlags
from certify.cli.source_options import SourceOptions
from certify.cli.statement_options import StatementOptions
from certify.kernel.questions import Question
from certify.model.head import Head
from certify.pipeline.checking import CertificateFile, check, open_certificate


@dataclass(frozen=True)
class Pair:
    """A certificate and the head that it is said to be about."""

    file: CertificateFile
    head: Head

    @property
    def question(self) -> Question:
        return self.file.statement.question

    def expected(self, statement: StatementOptions, flags: QuestionFlags) -> dict[str, Any]:
        """The keywords that hold the certificate to these flags."""
        return {
            "domain": statement.domain(self.head),
            "margin": statement.margin,
            "exclude": statement.excluded(self.head),
            **flags.options(),
        }

    def checked(
        self, statement: StatementOptions, flags: QuestionFlags, *, gated: bool = False, **how: Any
    ) -> Findings:
        """Any flag of the statement, and any gate, holds it to the defaults of the other flags."""
        expected = self.expected(statement, flags)
        if gated and statement.margin is None:
            expected["margin"] = 0.0
        with progress_bar() as progress:
            result = check(self.file, self.head, progress=progress, **expected, **how)
        warn(result.warnings)
        return Findings(self.head, result)


def open_pair(path: Path, source: str, reading: SourceOptions) -> Pair:
    """The certificate first, so that a bad path is found before any download."""
    file = open_certificate(path)
    whole = bool(file.statement.domain.inputs)
    return Pair(file, open_head(source, reading, multi_label=file.one_output, whole=whole))


def open_head(source: str, reading: SourceOptions, *, multi_label: bool, whole: bool) -> Head:
    """`whole` says that it will be asked about from its inputs."""
    head = replace(reading, multi_label=reading.multi_label or multi_label).load(source)
    warn(head.origin.warnings_for(from_inputs=whole))
    return head
