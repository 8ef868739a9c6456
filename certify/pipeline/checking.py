"""Hands a certificate's bytes to the kernel. Nothing of the search is imported."""

import os
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Unpack

from threadpoolctl import threadpool_limits

from certify.kernel.certificate import Certificate
from certify.kernel.checker import Checker, Judgement
from certify.kernel.domains import Box, Domain
from certify.kernel.entry import Expected, verify
from certify.kernel.errors import InputError, Rejected, Unreadable, require
from certify.kernel.evidence import Evidence
from certify.kernel.model import Model
from certify.kernel.reader import parse_statement
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.model.lowering import NotANetwork
from certify.model.whole import model_for
from certify.pipeline.asking import (
    QuestionOptions,
    cautions,
    draft,
    given_options,
    named_claims,
    require_known_logits,
    rescaled,
)
from certify.pipeline.observing import observe
from certify.pipeline.portions import judge_on_threads, portions
from certify.pipeline.result import Result, result_of
from certify.pipeline.runners import Progress, job_count, open_runner
from certify.pipeline.storing import naming, read_bytes, serialise
from certify.pipeline.worker import Settings, judging, sweep_for
from certify.sources import load
from certify.sources.class_lists import ClassNames, Names

CertificateLike = str | os.PathLike[str] | Result | Certificate
# The name of a certificate that has no path.
IN_MEMORY = "in memory"


@dataclass(frozen=True, eq=False)
class CertificateFile:
    name: str
    data: bytes
    # A first look, to make sense of the names that a user gives. The kernel reads `data` itself.
    statement: Statement

    @property
    def one_output(self) -> bool:
        """Such a head must be multi-label. No other is taken to be on a certificate's word."""
        return self.statement.shape[0] == 1


def open_certificate(certificate: CertificateLike | CertificateFile) -> CertificateFile:
    if isinstance(certificate, CertificateFile):
        return certificate
    if isinstance(certificate, Result):
        certificate = certificate.certificate
    if isinstance(certificate, Certificate):
        name, data = IN_MEMORY, serialise(certificate)
    elif isinstance(certificate, str | os.PathLike):
        name, data = os.fspath(certificate), read_bytes(certificate)
    else:
        raise InputError(f"the certificate must be a path or a Result, not {type(certificate)}")
    with naming(name):
        return CertificateFile(name, data, parse_statement(data))


def check(
    certificate: CertificateLike | CertificateFile,
    source: object,
    *,
    classes: Names | None = None,
    exact: bool = False,
    domain: Domain | None = None,
    margin: float | None = None,
    exclude: Names | None = None,
    all_classes: bool = False,
    data: object = None,
    device: str = "cpu",
    jobs: int | None = None,
    client: Any = None,
    progress: Progress | None = None,
    **question: Unpack[QuestionOptions],
) -> Result:
    """Recompute the verdicts from a certificate's evidence, or raise `Rejected`.

    If any of `domain`, `margin`, `exclude` and the keywords of a question is given, the statement
    must be the one that `prove` would make from them. `classes` checks and reports on those alone.
    `exact` uses no floats. `device="cuda"` sweeps on the GPU, and so trusts it and torch.
    `data` is as for `prove`, and changes no verdict.
    """
    require(device in ("cpu", "cuda"), f"the device of a check must be cpu or cuda, not {device!r}")
    require(device == "cpu" or not exact, "an exact check uses no floats, and so no GPU")
    settings = Settings(device=device, use_floats=not exact)
    file = open_certificate(certificate)
    head = load_for(source, multi_label=file.one_output)
    found, wanted, claims = file.statement, None, None
    if any(x is not None for x in (domain, margin, exclude, *question.values())):
        if head.multi_label and found.version == 1 and not given_options(question):
            # Format 1 could ask a multi-label head nothing else.
            question = {"argmax": True}
        excluded = () if exclude is None else exclude
        domain = _meant_domain(head, found, domain)
        wanted = draft(head, domain, margin=margin or 0, exclude=excluded, **question)
    if classes is not None:
        claims = named_claims(ClassNames(head, found.question).numbered(classes), found.question)
        require(len(claims), f"no {found.question.noun} is asked about")
    require_known_logits(head, found)
    try:
        model = model_for(head, found.domain)
    except NotANetwork as error:
        raise Rejected(f"the certificate is about a whole network: {error}") from error
    expected = Expected(
        statement=wanted, claims=claims, complete=all_classes, ranges=head.origin.former_ranges
    )
    stated_scale = found.scale if rescaled(found, model.scale).scale == model.scale else model.scale
    stated, threads = _with_scale(model, stated_scale), job_count(jobs)
    sweep = sweep_for(device, found) if client is None else None

    def share(statement: Statement, evidence: Evidence) -> Iterator[Judgement]:
        if client is None:
            checker = Checker(stated, statement, use_floats=not exact, sweep=sweep)
            judgements = judge_on_threads(checker, evidence, threads)
        else:
            judgements = _on_cluster(
                client, head, settings, rescaled(statement, model.scale), evidence
            )
        done = 0
        for judgement in judgements:
            yield judgement
            done += len(judgement.accepted.claims)
            if progress:
                progress("check", done, len(evidence.claims))

    # Those threads use the cores.
    with threadpool_limits(1, user_api="blas"), naming(file.name, Unreadable):
        verdicts = verify(file.data, stated, expected, share)
    statement = rescaled(verdicts.certificate.statement, model.scale)
    verdicts = replace(verdicts, certificate=replace(verdicts.certificate, statement=statement))
    result = result_of(head, verdicts, warnings=cautions(head, statement))
    return result if data is None else observe(head, statement, data).added_to(result)


def _meant_domain(head: Head, found: Statement, named: Domain | None) -> Domain | None:
    """Version 0.1.0 rounded some own ranges otherwise, and did not know others."""
    if named in (None, head.own_range) and found.domain in head.origin.former_ranges:
        return found.domain
    unbounded = Box().sized(head.shape[1])
    is_wider = found.sha256 == head.sha256 and found.domain == unbounded != head.own_range
    if named is None and head.own_range is not None and is_wider:
        raise Rejected(
            f"the certificate proves another statement: its domain is unbounded, not the model's "
            f"own range ({head.own_range}); prove it again, or pass --unbounded to accept it"
        )
    return named


def _with_scale(model: Model, scale: float) -> Model:
    if scale != model.scale:
        model = copy(model)
        vars(model).update(scale=scale)
    return model


def load_for(source: object, *, multi_label: bool) -> Head:
    """With `multi_label`, a source may have a single output."""
    return source if isinstance(source, Head) else load(source, multi_label=multi_label)


def _on_cluster(
    client: Any, head: Head, settings: Settings, statement: Statement, evidence: Evidence
) -> Iterator[Judgement]:
    with open_runner(head, statement, settings, None, client) as runner:
        for group in portions(evidence, statement, runner.jobs, exact=not settings.use_floats):
            for _, outcome in runner.run(judging("check", group)):
                yield from (judgement for _, judgement in outcome.judgements)
