"""Runs both checkers on the same files, and puts their answers in one form."""

import contextlib
import io
import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from certify import second_checker
from certify.proof.certificate import Certificate, require_coverage, require_subject
from certify.proof.checker import Checker
from certify.proof.evidence import Evidence
from certify.proof.reader import read_certificate
from certify.proof.writer import serialise
from certify.statement.domains import LayerNormRange, NormRange, RMSNormRange
from certify.statement.errors import InputError, Rejected
from certify.statement.head import Head
from certify.statement.statement import state

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format1"
KINDS = ["ball", "box", "rmsnorm", "layernorm"]
VALID, REJECTED, UNREADABLE, UNDECIDED = 0, 1, 2, 3


@dataclass(frozen=True)
class Answer:
    code: int
    argmaxable: int = 0
    unargmaxable: tuple = ()
    always_loses: tuple = ()
    undecided: tuple = ()
    message: str = field(default="", compare=False)


def load_head(path):
    with np.load(path) as arrays:
        own_range = None
        if "range" in arrays:
            norm = {"rmsnorm": RMSNormRange, "layernorm": LayerNormRange}[str(arrays["range"])]
            own_range = norm(arrays["gain"], arrays["shift"])
        return Head(arrays["W"], arrays["b"], own_range=own_range, scale=arrays.get("scale", 1))


def save_head(head, domain, path):
    arrays = {"W": head.weights, "b": head.bias, "scale": head.scale}
    if isinstance(domain, NormRange):
        arrays |= {"range": domain.kind, **domain.arrays()}
    np.savez(path, **arrays)


def first(certificate_path, head_path, *, exact=False):
    head = load_head(head_path)
    try:
        c = read_certificate(certificate_path)
        require_subject(c, head)
        require_coverage(c)
        j = Checker(head, c.statement, use_floats=not exact).judge(c.evidence)
        for k, fault in j.faults.items():
            raise Rejected(f"class {k}: {fault}")
    except Rejected as error:
        return Answer(REJECTED, message=str(error))
    except InputError as error:
        return Answer(UNREADABLE, message=str(error))
    refuted = tuple(sorted(r.index for r in j.accepted.refutations))
    return Answer(
        UNDECIDED if c.undecided else VALID,
        len(j.accepted.classes) - len(refuted),
        refuted,
        () if c.statement.margin else tuple(sorted(j.strict)),
        tuple(sorted(c.undecided)),
    )


def second(certificate_path, head_path, *flags):
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        code = second_checker.main([str(certificate_path), str(head_path), "--json", *flags])
    report = json.loads(out.getvalue())
    if code in (REJECTED, UNREADABLE):
        return Answer(code, message=report["rejected" if code == REJECTED else "unreadable"])
    lists = (tuple(report[name]) for name in ("unargmaxable", "always_loses", "undecided"))
    return Answer(code, report["argmaxable"], *lists)


def agreed(certificate_path, head_path):
    """The answer of the checker, which its exact mode and the second checker must share."""
    answer = first(certificate_path, head_path)
    for other in (
        first(certificate_path, head_path, exact=True),
        second(certificate_path, head_path),
    ):
        assert other == answer, (other.message, answer.message)
    return answer


def judged(head, domain, *items, margin=0.0, exclude=()):
    """The agreed answer on a certificate that holds just this evidence."""
    evidence = Evidence.of(items)
    statement = state(head, domain, classes=evidence.classes, margin=margin, exclude=exclude)
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "proof.cert"), Path(folder, "head.npz")
        paths[0].write_bytes(serialise(Certificate(statement, evidence)))
        save_head(head, domain, paths[1])
        return agreed(*paths)
