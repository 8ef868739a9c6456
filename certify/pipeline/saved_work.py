"""Finished blocks, kept beside the output so that an interrupted run can go on.

The folder holds `statement.cert`, which has no evidence, and one small certificate a block.
"""

import contextlib
import secrets
from dataclasses import replace
from pathlib import Path

import numpy as np

from certify.base.certificates import merged_blocks, read_certificate, write_certificate
from certify.kernel.certificate import Certificate
from certify.kernel.errors import CertifyError, InputError
from certify.kernel.evidence import Evidence
from certify.kernel.floats import same_number
from certify.kernel.rules.point import WitnessBlock
from certify.kernel.statement import Statement


class SavedWork:
    def __init__(self, output: Path, statement: Statement) -> None:
        self.folder = output.with_name(output.name + ".work")
        self.marker = self.folder / "statement.cert"
        self.statement = statement
        self.warnings: list[str] = []

    def load(self) -> Evidence:
        """What earlier runs saved. It is as untrusted as any proposal."""
        if not self.marker.exists():
            if self.folder.exists() and not self.folder.is_dir():
                raise InputError(f"cannot save work in {self.folder}: it is not a folder")
            return Evidence()
        try:
            problems = self._differences(read_certificate(self.marker).statement)
        except CertifyError as error:
            problems = [str(error)]
        if problems:
            raise InputError(
                f"{self.folder} holds saved work from another statement ({problems[0]}): "
                "delete that folder or choose another output"
            )
        parts = []
        for path in sorted(self.folder.glob("block-*.cert")):
            try:
                parts.append(read_certificate(path).evidence)
            except CertifyError as error:
                self.warnings.append(f"redoing a saved block: {error}")
        evidence = Evidence.join(parts)
        others = [item for item in evidence.items if not isinstance(item, WitnessBlock)]
        return Evidence.of([*merged_blocks(evidence.of_kind(WitnessBlock)), *others])

    def _differences(self, saved: Statement) -> list[str]:
        wanted = self.statement
        if saved.sha256 != wanted.sha256 or not same_number(saved.scale, wanted.scale):
            return ["it is about another head"]
        same_claims = np.array_equal(saved.claims, wanted.claims)
        return saved.differences(wanted) + ([] if same_claims else ["it covers other classes"])

    def save(self, evidence: Evidence) -> None:
        if not self.marker.exists():
            try:
                self.folder.mkdir(exist_ok=True)
            except OSError as error:
                raise InputError(f"cannot save work in {self.folder}: {error.strerror}") from error
            write_certificate(Certificate(self.statement, Evidence()), self.marker)
        part = Certificate(replace(self.statement, claims=np.sort(evidence.claims)), evidence)
        write_certificate(part, self.folder / f"block-{secrets.token_hex(8)}.cert")

    def discard(self) -> None:
        """Remove the files that were saved here, and nothing else."""
        with contextlib.suppress(OSError):
            for pattern in ("block-*.cert", ".certify-*.tmp", self.marker.name):
                for path in list(self.folder.glob(pattern)):
                    path.unlink()
            self.folder.rmdir()
