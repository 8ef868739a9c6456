"""Hands a certificate's bytes to the kernel. Nothing of the search is imported."""

import os
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from certify.kernel.certificate import Certificate
from certify.kernel.checker import Checker, Judgement
from certify.kernel.domains import Box
from certify.kernel.entry import Expected, verify
from certify.kernel.errors import InputError, Rejected, Unreadable, require
from certify.kernel.evidence import Evidence
from certify.kernel.model import Model
from certify.kernel.reader import parse_certificate, parse_statement
from certify.kernel.requirements import WITHOUT_RULES
from certify.kernel.statement import Statement
from certify.machine.devices import blas_threads
from certify.machine.walking import Walkers
from certify.model.head import Head
from certify.model.lowering import NotANetwork
from certify.model.passes.ranges import partial_ranges
from certify.model.passes.self_test import without_slow_runtimes
from certify.model.whole import model_for
from certify.pipeline.asking import (
    Request,
    SomeClasses,
    SomeDomain,
    cautions,
    require_known_logits,
    rescaled,
)
from certify.pipeline.gate import Gate, Watch
from certify.pipeline.label_order import LABELS_MOVED, labels_moved
from certify.pipeline.observing import Observation
from certify.pipeline.result import Result, result_of
from certify.pipeline.runners import Progress, job_count, judge_on_threads, open_runner, portions
from certify.pipeline.storing import naming, read_bytes, serialise
from certify.pipeline.worker import Settings, judging, sweep_for
from certify.sources import load
from certify.sources.choices import Choices
from certify.sources.rules.vnnlib import is_vnnlib
from certify.sources.texts import data_or_text

# The name of a certificate that has no path.
IN_MEMORY = "in memory"
# The hint by which a certificate admits that the model's own range was known, and was not used.
PASSED_OVER = "own_range"


@dataclass(frozen=True, eq=False)
class CertificateFile:
    name: str
    data: bytes
    # A first look, to make sense of the names that a user gives. The kernel reads `data` itself.
    statement: Statement


CertificateLike = str | os.PathLike[str] | Result | Certificate | CertificateFile


@dataclass
class Source:
    """A source with the options that say how to read it. It is loaded when the work needs it."""

    name: str
    choices: Choices
    # Is given the head once it is loaded, and whether a certificate is about its inputs.
    announce: Callable[[Head, bool], None]
    head: Head = field(init=False)


def load_for(
    source: object, *, multi_label: bool = False, from_inputs: bool = False, rules: object = None
) -> Head:
    """With `multi_label`, a source may have a single output. VNN-LIB is about its raw output."""
    implied: dict[str, Any] = {"multi_label": multi_label, "raw_output": is_vnnlib(rules)}
    if not isinstance(source, Source):
        return source if isinstance(source, Head) else load(source, **implied)
    source.head = load(source.name, **implied | source.choices.given())
    source.announce(source.head, from_inputs)
    return source.head


def opened(
    certificate: CertificateLike, source: object, rules: object = None
) -> tuple[CertificateFile, Head]:
    """The certificate first, so that a bad path is found before any download."""
    file = open_certificate(certificate)
    # A head with one output must be multi-label. No other is taken to be on a certificate's word.
    one_output, inputs = file.statement.shape[0] == 1, file.statement.domain.inputs
    require(rules is not None or not file.statement.of_rules, WITHOUT_RULES)
    return file, load_for(source, multi_label=one_output, from_inputs=bool(inputs), rules=rules)


def open_certificate(certificate: CertificateLike) -> CertificateFile:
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
    certificate: CertificateLike,
    source: object,
    *,
    classes: SomeClasses = None,
    exact: bool = False,
    domain: SomeDomain = None,
    margin: float | None = None,
    exclude: SomeClasses = None,
    all_classes: bool = False,
    data: object = None,
    text: object = None,
    device: str = "cpu",
    jobs: int | None = None,
    client: Any = None,
    progress: Progress | None = None,
    **question: Any,
) -> Result:
    """Recompute the verdicts from a certificate's evidence, or raise `Rejected`.

    If any of `domain`, `margin`, `exclude` and the keywords of a question is given, the statement
    must be the one that `prove` would make from them. `classes` checks and reports on those alone.
    `exact` uses no floats. `device="cuda"` sweeps on the GPU, and so trusts it and torch.
    `data`, `text` and gates are as for `prove`, and change no verdict; a gate pins the statement.
    """
    require(device in ("cpu", "cuda"), f"the device of a check must be cpu or cuda, not {device!r}")
    require(device == "cpu" or not exact, "an exact check uses no floats, and so no GPU")
    settings = Settings(device=device, use_floats=not exact)
    (gate, question), data = Gate.among(question), data_or_text(data, text)
    request = Request(domain, classes, margin, exclude, question)
    with without_slow_runtimes():
        file, head = opened(certificate, source, request.given.get("rules"))
    found, request = file.statement, request.about(head)
    claims = request.claims(head, found)
    require(claims is None or len(claims), f"no {found.question.noun} is asked about")
    watch = gate and Watch(gate, head, found, claims, data)
    wanted = _meant(request, head, file) if gate or request.pins_statement else None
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
            checker = Checker(
                stated, statement, use_floats=not exact, sweep=sweep, walker=Walkers(threads)
            )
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
    with blas_threads(1), naming(file.name, Unreadable):
        verdicts = verify(file.data, stated, expected, share)
    statement = rescaled(verdicts.certificate.statement, model.scale)
    verdicts = replace(verdicts, certificate=replace(verdicts.certificate, statement=statement))
    warnings = cautions(head, statement) + request.cautions
    if labels_moved(head, verdicts.certificate.hints):
        if gate or statement.of_rules:
            raise Rejected(f"{LABELS_MOVED}, so a gate may mean other classes: prove it again")
        warnings.append(LABELS_MOVED)
    if failure := getattr(sweep, "failure", None):
        warnings.append(failure)
    if wanted and request.domain is None and _predates_own_range(file, head):
        warnings.append(
            f"the certificate's domain ({found.domain}) is wider than the model's own range "
            f"({head.own_range}), which its release did not know: prove it again to use that"
        )
    result = result_of(head, verdicts, warnings=warnings)
    if data is not None:
        result = Observation(head, statement, data, settings, progress).added_to(result)
    return watch.judged(result) if watch else result


def _meant(request: Request, head: Head, file: CertificateFile) -> Statement:
    """The statement that `prove` would make, or would have made in an earlier release."""
    found = file.statement
    if head.multi_label and found.version == 1 and not request.given:
        # It could ask a multi-label head nothing else.
        request = replace(request, question={"argmax": True})
    # It rounded some own ranges otherwise.
    if request.domain in (None, head.own_range) and found.domain in head.origin.former_ranges:
        request = replace(request, domain=found.domain)
    if request.domain is None and _predates_own_range(file, head):
        request = replace(request, domain=found.domain)
    unbounded = Box().sized(head.shape[1])
    is_wider = found.sha256 == head.sha256 and found.domain == unbounded != head.own_range
    if request.domain is None and head.own_range is not None and is_wider:
        raise Rejected(
            f"the certificate proves another statement: its domain is unbounded, not the model's "
            f"own range ({head.own_range}); prove it again, or pass --unbounded to accept it"
        )
    return request.draft(head)


def _predates_own_range(file: CertificateFile, head: Head) -> bool:
    """Whether its domain is the default of a release that knew less about the model's layers."""
    domain = file.statement.domain
    if not head.graph or head.own_range in (None, domain):
        return False
    if domain not in partial_ranges(head.graph.features, head.shape[1]):
        return False
    with naming(file.name):
        return PASSED_OVER not in parse_certificate(file.data).hints


def _with_scale(model: Model, scale: float) -> Model:
    if scale != model.scale:
        model = copy(model)
        vars(model).update(scale=scale)
    return model


def _on_cluster(
    client: Any, head: Head, settings: Settings, statement: Statement, evidence: Evidence
) -> Iterator[Judgement]:
    with open_runner(head, statement, settings, None, client) as runner:
        for group in portions(evidence, statement, runner.jobs, exact=not settings.use_floats):
            for _, outcome in runner.run(judging("check", group)):
                yield from (judgement for _, judgement in outcome.judgements)
