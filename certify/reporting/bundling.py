"""Writes one file with which an assessor verifies a proof, needing only Python and the model."""

import hashlib
import json
import os
import tempfile
from copy import copy
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from certify import second_checker
from certify.audit.findings import Findings, unstated
from certify.kernel.errors import InputError, require
from certify.machine.files import atomic_write, require_distinct, require_writable
from certify.machine.outputs import BUNDLE
from certify.model.head import Head
from certify.pipeline.asking import SomeClasses
from certify.pipeline.checking import CertificateFile, CertificateLike, Source, check, opened
from certify.pipeline.gate import Gate, Watch
from certify.pipeline.result import Result
from certify.pipeline.runners import Progress
from certify.reporting.bundled_rules import BundledRules
from certify.reporting.examples import examples_of
from certify.reporting.publishing import bundled_report, own_version
from certify.second_checker import bundle as layout
from certify.second_checker.archive import checker_files, zipped
from certify.second_checker.certificate import Inspection
from certify.second_checker.gates import CAUSES
from certify.second_checker.shipped import sha256_of, weights_among
from certify.second_checker.traits import Traits
from certify.second_checker.wording import as_ranges, describe
from certify.sources import export, load
from certify.sources.choices import flag
from certify.sources.guards import accessing, listed
from certify.sources.parts import ModelFiles, model_files

# Python cannot run a larger zip file before version 3.13.
LARGEST_BUNDLE = 2**31 - 2**20
DATA_GATES = ("require_seen", "min_recall")


def bundle(
    certificate: CertificateLike,
    source: object,
    output: str | os.PathLike[str],
    *,
    classes: SomeClasses = None,
    all_classes: bool = False,
    data: object = None,
    text: object = None,
    progress: Progress | None = None,
    **expected: Any,
) -> Result:
    """Verify a certificate as `check` does, and write a zip that `python3 -I -S` runs.

    It is written even if a gate fails or a rule is broken. The model and any rules must be files.
    """
    rules = expected.get("rules")
    is_file = rules is None or isinstance(rules, str | os.PathLike)
    require(is_file, "a bundle holds the rules as a file: write them as TOML, and give its path")
    require_distinct(output, certificate, source, data, text, *expected.values())
    require_writable(output, BUNDLE)
    file, head = opened(certificate, _read_again(source), rules)
    parts = list(map(model_files, head.origin.files))
    head = _renamed(head, parts[0].name if not head.origin.revision else head.origin.name)
    result = check(
        file,
        head,
        classes=classes,
        all_classes=all_classes,
        progress=progress,
        data=data,
        text=text,
        **expected,
    )
    if progress:
        progress("bundle", 0, 0)
    # A time limit would make the bytes depend on the clock.
    findings = Findings(head, result, patience=None)
    held = BundledRules(Path(rules)) if rules else None
    gates = _gates(findings, Gate.among(expected)[0], classes is not None)
    members = {layout.CERTIFICATE: file.data, layout.EXPORT: _exported(head)}
    choices = _choices(file, head)
    inspection = _inspected(members, choices, findings, held)
    members |= _descriptions(findings, inspection, members[layout.EXPORT], gates)
    members |= bundled_report(findings, layout.CERTIFICATE, held)
    members |= held.members if held else {}
    manifest = {
        "format": layout.FORMAT,
        "version": layout.VERSION,
        "model": list(map(_hashed, parts)),
        "claims": as_ranges(findings.verdicts),
        "choices": choices,
        "rules": held and {"file": held.member, "tables": held.tables},
        "reported": [held.with_own_paths(x) if held else x for x in _reported(findings)],
        "members": {name: hashlib.sha256(x).hexdigest() for name, x in sorted(members.items())},
    }
    _require_runnable(sum(map(len, members.values())))
    with atomic_write(output, BUNDLE) as target:
        target.write(
            zipped(members | {layout.MANIFEST: _json(manifest)} | checker_files("sys.argv"))
        )
    stated = {name: x for name, x in expected.items() if x is not False}
    warnings = [*unstated(findings, stated), *_warnings(inspection, gates, held)]
    return replace(result, warnings=(*result.warnings, *warnings))


def _read_again(source: object) -> object:
    """A Head's files may have changed since it was loaded, and it is those that are hashed."""
    if isinstance(source, Head) and source.origin.source:
        return load(source.origin.source, **source.origin.options)
    is_saved = isinstance(source, str | os.PathLike | Source)
    require(is_saved, "a bundle is tied to a model's files: save the model, and give its path")
    return source


def _renamed(head: Head, name: str) -> Head:
    """So that the bytes do not depend on where the model lies."""
    origin, renamed = head.origin, copy(head)
    path = origin.name if Path(origin.name).name == name else name
    warnings = tuple(type(x)(x.replace(path, name)) for x in origin.warnings)
    vars(renamed).update(origin=replace(origin, name=name, warnings=warnings))
    return renamed


def _exported(head: Head) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        export(head, path := Path(folder, layout.EXPORT))
        _require_runnable(path.stat().st_size)
        return path.read_bytes()


def _require_runnable(size: int) -> None:
    require(
        size < LARGEST_BUNDLE,
        f"the bundle would be over {size / 1e9:.1f} GB, which Python cannot run: hand over the "
        "certificate, and the checker from `python -m certify.second_checker --save-checker`",
    )


def _choices(file: CertificateFile, head: Head) -> dict[str, Any]:
    """How the second checker is to read the export, where an earlier release read it otherwise."""
    choices: dict[str, Any] = {}
    if file.statement.domain in head.origin.former_ranges:
        choices["norm_gain"] = "former_gain"
    if file.statement.scale != head.scale and not file.statement.domain.inputs:
        choices["scale"] = file.statement.scale
    return choices


def _inspected(
    members: dict[str, bytes],
    choices: dict[str, Any],
    findings: Findings,
    rules: BundledRules | None,
) -> Inspection:
    """All of the second checker's work but the evidence, so that the assessor gets no surprise."""
    try:
        return Inspection(
            members[layout.CERTIFICATE],
            members[layout.EXPORT],
            second_checker.Choices(**choices),
            findings.verdicts,
            rules=rules.file if rules else None,
        )
    except (second_checker.Rejected, ValueError) as error:
        advice = "; save the rules and their tables as plain UTF-8 TOML and CSV" * bool(rules)
        raise InputError(f"the second checker would not accept this ({error}){advice}") from error


def _descriptions(
    findings: Findings, inspection: Inspection, exported: bytes, gates: dict[str, Any] | None
) -> dict[str, bytes]:
    traits = Traits(exported, inspection.head.n)
    statement = describe(inspection.statement, inspection.head, inspection.chosen, None)
    readme = resources.files("certify.reporting") / "templates" / "bundle.txt"
    return {
        "README.txt": readme.read_text("utf-8").encode(),
        layout.STATEMENT: _json(statement),
        layout.LABELS: _json(traits.labels),
        layout.GATES: _json(gates, indent=None),
        layout.EXAMPLES: _json(examples_of(findings, inspection, traits), indent=None),
    }


def _gates(findings: Findings, gate: Gate | None, some_classes: bool) -> dict[str, Any] | None:
    """With their lists read. What does not follow from the verdicts is only reported."""
    if gate is None:
        return None
    result = findings.result
    asked = np.array(sorted(findings.verdicts)) if some_classes else None
    watch = Watch(gate, findings.head, findings.statement, asked, result.data)
    lists = {"require": watch.required, "forbid": watch.forbidden, "watch": watch.watched}
    lists |= {"allow": watch.allowed if watch.watched else set(), "require_seen": watch.seen}
    failures = result.failures or {}
    return {
        **{name: sorted(claims - watch.rowless) for name, claims in lists.items()},
        "on_data": [flag(name) for name in DATA_GATES if getattr(gate, name) is not None],
        "reported_failures": {why: ks for why, ks in failures.items() if why not in CAUSES},
    }


def _hashed(part: ModelFiles) -> dict[str, Any]:
    digests = {}
    for name, path in part.paths.items():
        with accessing(path):
            digests[name] = sha256_of(path)
    unread = sorted(weights_among(part.others))
    return {"name": part.name, "main": part.main, "files": digests, "unread": unread}


def _reported(findings: Findings) -> list[str]:
    """What only the reader can say."""
    head, result = findings.head, findings.result
    from_inputs = bool(result.domain.inputs)
    notes = [f"read by certify {own_version()} {head.origin.flags}".rstrip()]
    notes.append(f"self-test: {head.graph.self_test.note if head.graph else 'none was run'}")
    if not from_inputs:
        own = "is the model's own range" if result.own_range else "is not the model's own range"
        notes.append(f"the domain {own}" if head.own_range else "the model's own range is unknown")
    warnings = head.origin.warnings_for(from_inputs=from_inputs) + result.warnings
    return notes + [f"warning: {warning}" for warning in warnings]


def _warnings(
    inspection: Inspection, gates: dict[str, Any] | None, rules: BundledRules | None
) -> list[str]:
    warnings = []
    if forecast := inspection.progress.forecast:
        warnings.append(
            f"the assessor's check may take about {forecast}: --classes bundles fewer claims"
        )
    if gates and gates["on_data"]:
        warnings.append(
            f"the assessor cannot verify {' or '.join(gates['on_data'])}, which rests on data: "
            "the bundle says so, and never exits 0"
        )
    if rules and rules.tables:
        warnings.append(f"the bundle holds every row of {listed(sorted(rules.tables))}")
    return warnings


def _json(document: object, indent: int | None = 1) -> bytes:
    return f"{json.dumps(document, indent=indent, allow_nan=False)}\n".encode()
