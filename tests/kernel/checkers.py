"""Runs both checkers on the same files, and puts their answers in one form."""

import contextlib
import io
import json
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

import certify
from certify import second_checker
from certify.kernel.certificate import Certificate
from certify.kernel.domains import NormRange
from certify.kernel.evidence import Evidence
from certify.pipeline.asking import Request
from certify.pipeline.storing import serialise
from certify.sources import export

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
FORMAT_2 = FIXTURES.with_name("format2")
KINDS = ["ball", "box", "rmsnorm", "layernorm"]
VALID, REJECTED, UNREADABLE, UNDECIDED = 0, 1, 2, 3


@dataclass(frozen=True)
class Answer:
    code: int
    argmaxable: int = 0
    unargmaxable: tuple = ()
    always_loses: tuple = ()
    undecided: tuple = ()
    within_rounding: tuple = ()
    message: str = field(default="", compare=False)


def answer_of(result):
    return Answer(
        UNDECIDED if result.undecided else VALID,
        len(result.argmaxable),
        result.unargmaxable,
        result.always_loses,
        result.undecided,
        result.within_rounding,
    )


def first(certificate_path, head_path, *, exact=False):
    head = certify.load(head_path)
    try:
        return answer_of(certify.check(certificate_path, head, exact=exact, jobs=1))
    except certify.Rejected as error:
        return Answer(REJECTED, message=str(error))
    except certify.InputError as error:
        return Answer(UNREADABLE, message=str(error))


def reported(certificate_path, head_path, *flags):
    """The second checker's exit code and JSON."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        code = second_checker.main([str(certificate_path), str(head_path), "--json", *flags])
    return code, json.loads(out.getvalue())


def second(certificate_path, head_path, *flags):
    code, report = reported(certificate_path, head_path, *flags)
    if code in (REJECTED, UNREADABLE):
        return Answer(code, message=report["rejected" if code == REJECTED else "unreadable"])
    lists = (tuple(report[name]) for name in ("unargmaxable", "always_loses", "undecided"))
    return Answer(code, report["argmaxable"], *lists, tuple(report.get("within_rounding", ())))


def agreed(certificate_path, head_path):
    """The answer of the checker, which its exact mode and the second checker must share."""
    answer = first(certificate_path, head_path)
    for other in (
        first(certificate_path, head_path, exact=True),
        second(certificate_path, head_path),
    ):
        assert other == answer, (other.message, answer.message)
    return answer


def judged(head, domain, *items, margin=0.0, exclude=(), **question):
    """The agreed answer on a certificate that holds just this evidence."""
    evidence = Evidence.of(items)
    asked = Request(domain, None, margin, exclude, question).draft(head)
    statement = replace(asked, claims=np.unique(evidence.claims))
    return agreed_on(Certificate(statement, evidence), head)


def agreed_on(certificate, head):
    domain = certificate.statement.domain
    own_range = domain if isinstance(domain, NormRange) else None
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "proof.cert"), Path(folder, "head.npz")
        paths[0].write_bytes(serialise(certificate))
        kept = {"scale": head.scale, "multi_label": head.multi_label, "argmin": head.argmin}
        export(certify.Head(head.weights, head.bias, own_range=own_range, **kept), paths[1])
        return agreed(*paths)
