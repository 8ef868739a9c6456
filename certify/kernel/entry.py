"""The kernel's entry: bytes, a model and what is expected go in; verdicts or a broken rule out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from certify.kernel.certificate import Certificate, Verdicts, despite_rounding, tally
from certify.kernel.checker import Checker, Judgement
from certify.kernel.domains import Domain
from certify.kernel.errors import InputError, Rejected, Unreadable, printable
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices
from certify.kernel.model import Model
from certify.kernel.reader import parse_certificate
from certify.kernel.requirements import WITHOUT_RULES, Rules
from certify.kernel.statement import Statement

# Has the Checker judge evidence in portions, on threads or other machines. It must be trusted to.
Share = Callable[[Statement, Evidence], Iterable[Judgement]]


@dataclass(frozen=True, kw_only=True)
class Expected:
    """What the person who checks asks for. By default, whatever the certificate is about."""

    statement: Statement | None = None
    # Check and report on these alone.
    claims: Indices | None = None
    # The certificate must cover every claim of its question.
    complete: bool = False
    # Domains that are known to describe the model, besides its own range.
    ranges: tuple[Domain, ...] = ()


def verify(data: bytes, model: Model, expected: Expected, share: Share | None = None) -> Verdicts:
    """Raises Unreadable for a file of the wrong form, and Rejected for one that breaks a rule."""
    try:
        certificate = parse_certificate(data)
    except InputError as error:
        raise Unreadable(str(error)) from error
    statement, noun = certificate.statement, certificate.statement.question.noun
    _require_model(certificate, model, expected)
    if expected.statement and (differences := statement.differences(expected.statement)):
        raise Rejected(
            f"the certificate proves another statement: {'; '.join(differences)} "
            "(name its question, domain, margin and exclusions if you mean to accept them)"
        )
    if statement.of_rules:
        # The file holds only their digest, which has just been compared.
        rules = expected.statement and expected.statement.question
        if not isinstance(rules, Rules):
            raise InputError(WITHOUT_RULES)
        statement = replace(statement, question=rules)
        certificate = replace(certificate, statement=statement)
    _require_coverage(certificate)
    asked = _asked(statement, expected)

    def judge(statement: Statement, evidence: Evidence, asked: Indices) -> Verdicts:
        evidence, judgements = evidence.about(asked), []
        parts = share(statement, evidence) if share else [Checker(model, statement).judge(evidence)]
        for part in parts:
            if part.faults:
                raise Rejected(f"{noun} {min(part.faults)}: {part.faults[min(part.faults)]}")
            judgements.append(part)
        verdicts = tally(certificate, asked, judgements)
        if len(lost := verdicts.undecided[np.isin(verdicts.undecided, evidence.claims)]):
            raise RuntimeError(f"the evidence for {noun} {lost[0]} was never judged")
        return verdicts

    first = judge(statement, certificate.evidence, asked)
    if not statement.two_parts:
        return first
    lenient = replace(statement, lenient=True)
    return despite_rounding(first, judge(lenient, certificate.second, first.refuted))


def _require_model(certificate: Certificate, model: Model, expected: Expected) -> None:
    statement = certificate.statement
    named = expected.statement.domain if expected.statement else None
    problem = statement.mismatch(model)
    if not problem and not statement.domain.vouched_for((model.own_range, named, *expected.ranges)):
        problem = "its norm layer (kind, gain or shift) is not one that the source has"
    if problem:
        made_from = " ".join(certificate.hints.get(key, "") for key in ("source", "flags")).strip()
        hint = f"; it says that it was made from: {printable(made_from[:500])}" if made_from else ""
        raise Rejected(f"the certificate is about another head: {problem}{hint}")


def _require_coverage(certificate: Certificate) -> None:
    """Every claim of the statement, and no other, has evidence or is called undecided, once."""
    undecided = np.array(list(certificate.undecided), np.int64)
    listed, times = np.unique(np.append(certificate.evidence.claims, undecided), return_counts=True)
    covered = certificate.statement.claims
    for broken, rule in (
        (listed[times > 1], "it is listed more than once"),
        (listed[~np.isin(listed, covered)], "it is listed, but the statement does not cover it"),
        (covered[~np.isin(covered, listed)], "it has no evidence and is not listed as undecided"),
    ):
        if len(broken):
            raise Rejected(f"{certificate.statement.question.noun} {broken[0]}: {rule}")
    refuted, second = certificate.evidence.showing(holds=False).claims, certificate.second.claims
    if certificate.statement.two_parts and sorted(refuted) != sorted(second):
        raise Rejected("its second part does not cover exactly what its first part refutes")


def _asked(statement: Statement, expected: Expected) -> Indices:
    covered, question = statement.claims, statement.question
    if expected.complete and len(covered) < question.count:
        nouns = "classes" if question.about_classes else f"{question.noun}s"
        raise Rejected(f"the file covers only {len(covered):,} of {question.count:,} {nouns}")
    asked = covered if expected.claims is None else expected.claims
    if len(missing := asked[~np.isin(asked, covered)]):
        raise Rejected(f"{question.noun} {missing[0]}: the certificate does not cover it")
    return asked
