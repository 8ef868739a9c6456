"""Reads a certificate's bytes. This checks their form only, and none of their claims."""

import re
from typing import Any

import numpy as np

from certify.kernel.arrays import MAX_CLASSES, MAX_FEATURES, Arrays, field_types, parse_json
from certify.kernel.certificate import Certificate
from certify.kernel.decoders import Probability, TopK
from certify.kernel.domains import Ball, Box, Domain, InputBox, LayerNormRange, RMSNormRange
from certify.kernel.errors import Rejected, require
from certify.kernel.evidence import RULES, Evidence
from certify.kernel.floats import Indices, finite_number, positive_number
from certify.kernel.precision import PRECISIONS
from certify.kernel.questions import Argmax, EachLabel, LabelSets, Question, Rankings, TopSets
from certify.kernel.requirements import SealedRules
from certify.kernel.statement import Statement

FORMAT, VERSIONS = "certify", (1, 2, 3)
_DOMAINS: list[type[Domain]] = [Ball, Box, RMSNormRange, LayerNormRange, InputBox]
# Besides the argmax, which a manifest does not name.
_QUESTIONS: list[type[Question]] = [EachLabel, LabelSets, TopSets, Rankings, TopK, Probability]
_QUESTIONS += [SealedRules]
DOMAINS, QUESTIONS = {x.kind: x for x in _DOMAINS}, {x.kind: x for x in _QUESTIONS}

_MANIFEST_FIELDS = {"format": str, "version": int, "sha256": str, "rows": int, "features": int}
_MANIFEST_FIELDS |= {"domain": str, "reasons": list, "hints": dict}
# The values that each optional field may have.
_OPTIONAL_FIELDS: dict[str, list[Any]] = {
    "question": list(QUESTIONS),
    "argmin": [True],
    "duplicates": ["first"],
    "precision": list(PRECISIONS),
    "rounding": ["each-gap"],
}


def parse_statement(data: bytes) -> Statement:
    """The statement alone, whatever the rest of the file holds."""
    arrays = Arrays(data)
    return _statement(_manifest(arrays), arrays)


def parse_certificate(data: bytes) -> Certificate:
    arrays = Arrays(data)
    manifest = _manifest(arrays)
    statement = _statement(manifest, arrays)
    evidence = Evidence(tuple(item for rule in RULES for item in rule.read(arrays, statement)))
    with arrays.section("second.") as rest:
        rules = RULES if statement.two_parts else ()
        second = Evidence(tuple(item for rule in rules for item in rule.read(rest, statement)))
    listed = _undecided(arrays, manifest["reasons"])
    require(not arrays.left, f"it has an unknown array, {next(iter(arrays.left), '')[:40]!r}")
    undecided: dict[int, str] = {}
    certificate = Certificate(statement, evidence, undecided, manifest["hints"], second)
    version, needed = manifest["version"], certificate.version
    require(version == needed, f"its version is {version}, but what it holds is of format {needed}")
    for claim, reason in listed:
        # A mapping would hide a repeat from the rule on coverage.
        if claim in undecided:
            raise Rejected(f"{statement.question.noun} {claim}: it is listed more than once")
        undecided[claim] = reason
    return certificate


def _manifest(arrays: Arrays) -> dict[str, Any]:
    manifest = parse_json(arrays.take("manifest", "U8", None).tobytes())
    require(manifest.get("format") == FORMAT, "it is not a certificate")
    version = repr(manifest.get("version"))[:20]
    known = version in map(str, VERSIONS)
    require(known, f"its version is {version}, and this release reads up to {VERSIONS[-1]}")
    optional = {name: values for name, values in _OPTIONAL_FIELDS.items() if name in manifest}
    types = _MANIFEST_FIELDS | {name: type(values[0]) for name, values in optional.items()}
    require(field_types(manifest) == types, "its manifest has a missing, unknown or mistyped field")
    for name, values in optional.items():
        require(manifest[name] in values, f"its manifest has an unknown value for {name!r}")
    require(re.fullmatch("[0-9a-f]{64}", manifest["sha256"]), "its hash is not 64 hex digits")
    texts = [*manifest["reasons"], *manifest["hints"].values()]
    require(all(isinstance(text, str) for text in texts), "a reason or a hint is not text")
    return manifest


def _statement(manifest: dict[str, Any], arrays: Arrays) -> Statement:
    n, d, domain = manifest["rows"], manifest["features"], manifest["domain"]
    require(1 <= n <= MAX_CLASSES, "its number of classes is outside the limits, 1 to 2^24")
    require(1 <= d <= MAX_FEATURES, "its number of features is outside the limits, 1 to 2^20")
    require(domain in DOMAINS, f"unknown domain {domain[:40]!r}")
    rounds_head = "precision" in manifest and domain != InputBox.kind
    require(rounds_head or "rounding" not in manifest, "its field 'rounding' does not apply")
    question = QUESTIONS.get(manifest.get("question", ""), Argmax).read(arrays, n)

    def index_set(name: str, count: int) -> Indices:
        indices = arrays.take(name, "I64", None)
        require(((indices >= 0) & (indices < count)).all(), f"{name!r} names a class out of range")
        require((np.diff(indices) > 0).all(), f"{name!r} is not in strictly increasing order")
        return indices

    return Statement(
        sha256=manifest["sha256"],
        shape=(n, d),
        scale=positive_number(arrays.take("scale", "F64", 1), "the logit scale"),
        domain=DOMAINS[domain].read(arrays, d),
        question=question,
        margin=finite_number(arrays.take("margin", "F64", 1), "the margin"),
        claims=index_set("classes", question.count),
        excluded=index_set("excluded", n),
        argmin="argmin" in manifest,
        first_duplicate_wins="duplicates" in manifest,
        precision=PRECISIONS.get(manifest.get("precision", "")),
        single_bound=rounds_head and "rounding" not in manifest,
    ).validated()


def _undecided(arrays: Arrays, reasons: list[str]) -> list[tuple[int, str]]:
    claims = arrays.take("undecided.classes", "I64", None)
    chosen = arrays.take("undecided.reasons", "I64", len(claims))
    require(((chosen >= 0) & (chosen < len(reasons))).all(), "a reason's number is out of range")
    return [(k, reasons[i]) for k, i in zip(claims.tolist(), chosen.tolist(), strict=True)]
