"""What earlier runs left, and what this one leaves: the output, and finished blocks beside it.

The folder of blocks holds `statement.cert`, which has no evidence, and a small certificate a block.
So is each shoot of a large tree, in which -3 marks the nodes that are still to be searched.
"""

import contextlib
import itertools
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from certify.kernel.certificate import Certificate
from certify.kernel.errors import CertifyError, InputError, require
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices
from certify.kernel.network.tree import Tree
from certify.kernel.rules.point import WitnessBlock
from certify.kernel.rules.split import TreeRefutation
from certify.kernel.statement import Statement
from certify.machine.files import require_folder, require_writable, sole_writer
from certify.machine.outputs import CERTIFICATE
from certify.pipeline.replacing import differences, replace_certificate
from certify.pipeline.storing import merged_blocks, read_certificate, write_certificate
from certify.sources.rules.book import ALREADY_BROKEN


@contextlib.contextmanager
def open_saved_work(output: Path, statement: Statement) -> Iterator["SavedWork"]:
    """One run at a time has an output."""
    require_writable(output, CERTIFICATE)
    with sole_writer(output):
        saved = SavedWork(output, statement)
        try:
            yield saved
        except InputError as error:
            if not saved.marker.exists():
                raise
            raise InputError(f"{error} (the same command resumes from {saved.folder})") from error


class SavedWork:
    def __init__(self, output: Path, statement: Statement) -> None:
        self.output, self.statement = output, statement
        self.folder = output.with_name(output.name + ".work")
        self.marker = self.folder / "statement.cert"
        self.warnings: list[str] = []
        blocks, proved = self._read_blocks(), self._read_output()
        self._in_output = _claims_by_part(proved)
        # It is as untrusted as any proposal.
        self.evidence = _once_each(part.evidence for part in [proved, *blocks])
        self.second = _once_each(part.second for part in [proved, *blocks])
        # Whether there was time to check all of it again.
        self.rechecked = True

    def _read_output(self) -> Certificate:
        """A certificate for the same question, whichever claims it covers."""
        with contextlib.suppress(CertifyError):
            old = read_certificate(self.output)
            if not differences(old.statement, self.statement):
                return old
        return Certificate(self.statement, Evidence())

    def _read_blocks(self) -> list[Certificate]:
        if not self.marker.exists():
            require(
                self.folder.is_dir() or not self.folder.exists(),
                f"cannot save work in {self.folder}: it is not a folder",
            )
            return []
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
                parts.append(read_certificate(path))
            except CertifyError as error:
                self.warnings.append(f"redoing a saved block: {error}")
        return parts

    def _differences(self, saved: Statement) -> list[str]:
        same_claims = np.array_equal(saved.claims, self.statement.claims)
        return differences(saved, self.statement) + ["it covers other classes"] * (not same_claims)

    def shoots(self, claim: int) -> list[Tree]:
        """Of the claim's tree, up to the first that is missing or cannot be read."""
        shoots = []
        with contextlib.suppress(CertifyError, ValueError):
            for number in itertools.count():
                evidence = read_certificate(self._shoot_path(claim, number)).evidence
                (item,) = evidence.of_kind(TreeRefutation)
                shoots.append(item.tree)
        return shoots

    def save_shoot(self, claim: int, number: int, shoot: Tree) -> None:
        # Any that follow are of another tree.
        self.drop_shoots(claim, number + 1)
        self._write(Evidence.of([TreeRefutation(claim, shoot)]), self._shoot_path(claim, number))

    def drop_shoots(self, claim: int, first: int = 0) -> None:
        with contextlib.suppress(OSError):
            for number in itertools.count(first):
                self._shoot_path(claim, number).unlink()

    def _shoot_path(self, claim: int, number: int) -> Path:
        return self.folder / f"tree-{claim}-{number}.cert"

    def save(self, evidence: Evidence, *, second: bool = False) -> None:
        self._write(evidence, self.folder / f"block-{secrets.token_hex(8)}.cert", second=second)

    def _write(self, evidence: Evidence, path: Path, *, second: bool = False) -> None:
        if not self.marker.exists():
            require_folder(self.folder, "save work")
            write_certificate(Certificate(self.statement, Evidence()), self.marker)
        part = Certificate(replace(self.statement, claims=np.sort(evidence.claims)), evidence)
        if second:
            part = replace(part, evidence=Evidence(), second=evidence)
        write_certificate(part, path)

    def finish(self, certificate: Certificate) -> None:
        """Write the output, unless it has evidence that this run had no time to look at."""
        if not self.rechecked and self._lacks_old_evidence(certificate):
            self.warnings.append(
                f"{self.output} is left as it was: it holds more than could be checked again "
                "within the time limit"
            )
            return
        self.warnings += replace_certificate(certificate, self.output)
        if set(certificate.undecided.values()) <= {ALREADY_BROKEN}:
            self._discard()

    def _lacks_old_evidence(self, certificate: Certificate) -> bool:
        parts = zip(self._in_output, _claims_by_part(certificate), strict=True)
        return any(
            np.isin(np.setdiff1d(old, new), self.statement.claims).any() for old, new in parts
        )

    def _discard(self) -> None:
        """Remove the files that were saved here, and nothing else."""
        with contextlib.suppress(OSError):
            for pattern in ("block-*.cert", "tree-*.cert", ".certify-*.tmp", self.marker.name):
                for path in list(self.folder.glob(pattern)):
                    path.unlink()
            self.folder.rmdir()


def _claims_by_part(certificate: Certificate) -> tuple[Indices, Indices]:
    return certificate.evidence.claims, certificate.second.claims


def _once_each(parts: Iterable[Evidence]) -> Evidence:
    """The first evidence for each claim, with points that share a basis in one block."""
    seen: set[int] = set()
    kept = []
    for part in parts:
        unseen = set(part.claims.tolist()) - seen
        kept.append(Evidence.of(item.about(unseen) for item in part.items))
        seen |= unseen
    evidence = Evidence.join(kept)
    others = [item for item in evidence.items if not isinstance(item, WitnessBlock)]
    return Evidence.of([*merged_blocks(evidence.of_kind(WitnessBlock)), *others])
