"""A statement with its evidence, and the rules that tie it to a head."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from certify.kernel.domains import Domain, NormRange
from certify.kernel.errors import Rejected, printable
from certify.kernel.evidence import Evidence
from certify.kernel.floats import canonical_bytes
from certify.kernel.model import Model
from certify.kernel.statement import Statement


@dataclass(frozen=True, eq=False)
class Certificate:
    statement: Statement
    evidence: Evidence
    # Why each class without evidence has none.
    undecided: Mapping[int, str] = field(default_factory=dict)
    # For people only: nothing is ever chosen by a hint.
    hints: Mapping[str, str] = field(default_factory=dict)


def require_subject(certificate: Certificate, head: Model, named: Domain | None = None) -> None:
    """Reject a certificate about another head. `named` is a domain that the caller vouches for."""
    statement = certificate.statement
    if statement.shape != head.shape:
        sizes = "{} by {}, and the source's is {} by {}".format(*statement.shape, *head.shape)
        problem = f"its head is {sizes}"
    elif statement.sha256 != head.sha256:
        problem = f"its hash is {statement.sha256[:16]}…, and the source's is {head.sha256[:16]}…"
    elif not same_number(statement.scale, head.scale):
        problem = f"its logit scale is {statement.scale!r}, and the source's is {head.scale!r}"
    elif isinstance(statement.domain, NormRange) and statement.domain not in (
        head.own_range,
        named,
    ):
        problem = "its norm layer (kind, gain or shift) is not one that the source has"
    else:
        return
    made_from = " ".join(certificate.hints.get(key, "") for key in ("source", "flags")).strip()
    hint = f"; it says that it was made from: {printable(made_from[:500])}" if made_from else ""
    raise Rejected(f"the certificate is about another head: {problem}{hint}")


def require_coverage(certificate: Certificate) -> None:
    """Every class of the statement, and no other, has evidence or is called undecided, once."""
    undecided = np.array(list(certificate.undecided), np.int64)
    listed, times = np.unique(
        np.append(certificate.evidence.classes, undecided), return_counts=True
    )
    covered = certificate.statement.classes
    for broken, rule in (
        (listed[times > 1], "it is listed more than once"),
        (np.setdiff1d(listed, covered), "it is listed, but the statement does not cover it"),
        (np.setdiff1d(covered, listed), "it has no evidence and is not listed as undecided"),
    ):
        if len(broken):
            raise Rejected(f"class {broken[0]}: {rule}")


def same_number(a: float, b: float) -> bool:
    return canonical_bytes(np.array([a])) == canonical_bytes(np.array([b]))
