"""All that an assessor's run of a bundle verifies and prints, as its README.txt says."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from .bundle import CERTIFICATE, EXAMPLES, EXPORT, GATES, LABELS, STATEMENT, Bundle
from .certificate import Inspection
from .claims import claim_in_words, verdict_in_words
from .examples import require_as_exported
from .gates import FAILED, NOT_DECIDED, PASSED, exit_code, failures
from .head import Choices
from .progress import Progress
from .rulebook import RuleFile
from .shipped import require_same_model, sha256_of
from .traits import Traits
from .verdicts import Rejected, form
from .wording import as_ranges, class_list, describe, rule_lines, scope_of

MOST_LINES = 50  # For each verdict.
TRUST = (
    "The proofs are about export.npz. That it is faithful to the model's files rests on certify's "
    "reader, and is not verified here. To test that, run the inputs in examples.json on the real "
    "device, and compare the outputs."
)
OUTCOMES = {FAILED: "FAILED", NOT_DECIDED: "NOT DECIDED"}


def audit(
    bundle: Bundle,
    model: list[Path],
    classes: set[int] | None,
    rules: Path | None,
    progress_to: TextIO | None,
) -> dict[str, Any]:
    """The document that --json prints. The quick checks come first."""
    manifest, export = bundle.manifest, bundle.members[EXPORT]
    require_same_model(manifest["model"], model, Progress(progress_to))
    asked = class_list(manifest["claims"])
    chosen = asked if classes is None else classes
    form(chosen <= asked, f"--classes: the bundle is only about {manifest['claims']}")
    inspection = Inspection(
        bundle.members[CERTIFICATE],
        export,
        Choices(**manifest["choices"]),
        chosen,
        progress_to,
        RuleFile.at(rules) if rules else bundle.rule_file(),
    )
    statement, traits = inspection.statement, Traits(export, inspection.head.n)
    if describe(statement, inspection.head, asked, None) != bundle.json(STATEMENT):
        raise Rejected(f"the certificate and the rules do not give what {STATEMENT} says")
    if traits.labels != bundle.json(LABELS):
        raise Rejected(f"the export's labels are not those of {LABELS}")
    examples = bundle.json(EXAMPLES)["examples"]
    require_as_exported(inspection, traits, examples)

    verdicts, largest_error = inspection.verdicts()
    report = inspection.report(verdicts, largest_error)
    if "rules" not in report:
        report["verdicts"] = [
            {
                "claim": k,
                "words": claim_in_words(statement, traits.labels, k),
                "verdict": verdict_in_words(verdict),
            }
            for k, verdict in sorted(verdicts.items())
        ]
    if gates := bundle.json(GATES):
        failing = failures(gates, statement.question, verdicts, asked - chosen)
        report["gate"] = gate_report(gates, failing, complete=chosen == asked)
    return report | {
        "valid": True,
        "bundle_sha256": sha256_of(bundle.path),
        "model": manifest["model"],
        "scope": scope_of(statement),
        "examples": len(examples),
        "trust": TRUST,
        "reported": manifest["reported"],
        "exit": exit_code(report),
    }


def gate_report(
    gates: dict[str, Any], failing: dict[str, list[int]], complete: bool
) -> dict[str, Any]:
    """`passed` is None where this run cannot tell."""
    unverified = [f"{flag} rests on data, which this cannot run" for flag in gates["on_data"]]
    if not complete:
        unverified.append("--classes left some claims unchecked")
    demands = {name: as_ranges(gates[name]) for name in ("require", "forbid", "watch", "allow")}
    return {
        "passed": False if failing else None if unverified else True,
        "demands": {name: claims for name, claims in demands.items() if claims},
        "failures": failing,
        "reported": list(gates["reported_failures"]),
        "unverified": unverified,
    }


def model_lines(parts: list[dict[str, Any]]) -> Iterator[str]:
    for part in parts:
        yield f"Model: {part['name']}, whose files match"
        yield from (f"  {digest}  {name}" for name, digest in part["files"].items())
        if part["unread"]:
            yield f"  The proofs say nothing of {', '.join(part['unread'])}"


def verdict_lines(report: dict[str, Any]) -> Iterator[str]:
    counts, scope = Counter[str](), report["scope"]
    for claim in sorted(report["verdicts"], key=lambda claim: claim["verdict"] == "possible"):
        counts[verdict := claim["verdict"]] += 1
        if counts[verdict] <= MOST_LINES:
            link = "that" if verdict in ("possible", "impossible") else "whether"
            yield f"{verdict:<10}  {link} {claim['words']}  ({scope})"
    more = "; --json lists them all" * (max(counts.values()) > MOST_LINES)
    yield f"{', '.join(f'{n} {x}' for x, n in sorted(counts.items()))} ({scope}){more}"


def gate_lines(gate: dict[str, Any], scope: str) -> Iterator[str]:
    outcome = {True: "passed", False: "FAILED", None: "NOT VERIFIED"}[gate["passed"]]
    yield f"Gate: {outcome} ({scope})"
    words = {"require": "must be possible", "forbid": "must be impossible, even as a tie"}
    words |= {"watch": "must be decided, and possible unless allowed", "allow": "allowed"}
    yield from (f"  {words[name]}: {claims}" for name, claims in gate["demands"].items())
    for cause, claims in gate["failures"].items():
        source = ", as certify reported" * (cause in gate["reported"])
        yield f"  failed, {cause.replace('_', ' ')}{source}: {as_ranges(claims)}"
    yield from (f"  not verified: {reason}" for reason in gate["unverified"])


def audit_lines(report: dict[str, Any]) -> Iterator[str]:
    yield f"Bundle: sha256 {report['bundle_sha256']}"
    yield from model_lines(report["model"])
    yield "The certificate is valid, for this statement:"
    yield from (f"  {name}: {text}" for name, text in report["statement"].items())
    yield ""
    yield from rule_lines(report["rules"]) if "rules" in report else verdict_lines(report)
    if "gate" in report:
        yield ""
        yield from gate_lines(report["gate"], report["scope"])
    yield ""
    yield report["trust"]
    yield f"The export gives the scores that are listed for all {report['examples']} of them."
    yield "As certify reported when it read the model:"
    yield from (f"  {note}" for note in report["reported"])
    yield ""
    passed = "valid, with no gate" if not {"rules", "gate"} & report.keys() else "passed"
    outcome = passed if report["exit"] == PASSED else OUTCOMES[report["exit"]]
    yield f"Result: {outcome} ({report['scope']})"
