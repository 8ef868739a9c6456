"""Writes a certificate where another may be, without losing what that one proves."""

import hashlib
import os
from pathlib import Path

import numpy as np

from certify.kernel.certificate import Certificate
from certify.kernel.errors import CertifyError
from certify.kernel.floats import same_number
from certify.kernel.reader import parse_certificate
from certify.kernel.statement import Statement
from certify.machine.files import atomic_write, require_writable
from certify.machine.outputs import CERTIFICATE
from certify.pipeline.asking import rescaled
from certify.pipeline.storing import read_bytes, write_certificate


def replace_certificate(certificate: Certificate, path: str | os.PathLike[str]) -> list[str]:
    """An old one that says more, or something else, is first copied. Returns a warning of that."""
    path, warnings = Path(path), []
    require_writable(path, CERTIFICATE)
    old = read_bytes(path) if path.exists() else b""
    if old and (reason := _worth_keeping(old, certificate)):
        # Named by its contents, so that no copy replaces another proof, and none is made twice.
        copy = path.with_stem(f"{path.stem}.old-{hashlib.sha256(old).hexdigest()[:12]}")
        with atomic_write(copy, CERTIFICATE) as file:
            file.write(old)
        warnings.append(f"the certificate that was in {path} is kept as {copy}, since {reason}")
    write_certificate(certificate, path)
    return warnings


def differences(old: Statement, new: Statement) -> list[str]:
    """Why evidence for `old` is of no use to `new`, whichever claims each covers."""
    old = rescaled(old, new.scale)
    if old.sha256 != new.sha256 or not same_number(old.scale, new.scale):
        return ["it is about another head"]
    return old.differences(new)


def _worth_keeping(data: bytes, new: Certificate) -> str | None:
    try:
        old = parse_certificate(data)
    except CertifyError:
        return "it cannot be read, and may come from a later release"
    if not len(old.evidence.claims):
        return None
    if notes := differences(old.statement, new.statement):
        return notes[0]
    for before, after in ((old.evidence, new.evidence), (old.second, new.second)):
        if len(lost := np.setdiff1d(before.claims, after.claims)):
            return f"it decides {old.statement.question.noun} {lost[0]}, and the new one does not"
    return None
