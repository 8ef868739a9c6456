"""Gathers what the templates say."""

from importlib.metadata import PackageNotFoundError, version
from typing import Any

from certify.audit.findings import Findings
from certify.audit.refinement_output import refinement_lines
from certify.reporting.causes import in_common, traits_of, usual_causes
from certify.reporting.commands import Commands
from certify.reporting.figures import Figures
from certify.reporting.margin_plot import margin_plot
from certify.reporting.names import Names
from certify.reporting.region_plot import region_plot
from certify.reporting.tables import MOST_ROWS, Revival, against, finding_rows
from certify.reporting.verdict import caveats, counts, hashed, headline, is_bounded, scope

MOST_GROUPS, MOST_ROWS_OF_A_CARD = 20, 10


def card_content(figures: Figures, commands: Commands) -> dict[str, Any]:
    return _content(figures, commands, MOST_ROWS_OF_A_CARD)


def page_content(figures: Figures, commands: Commands) -> dict[str, Any]:
    content, findings = _content(figures, commands, MOST_ROWS), figures.findings
    names, is_argmax = content["names"], findings.inquiry.plain
    # Without a bound on the features, the lead at one point says nothing of a class.
    has_leads = is_argmax and is_bounded(findings) and not findings.head.origin.unknown_scale
    limited = {k: refinement for k, refinement in figures.weakest.items() if not refinement.ray}
    return content | {
        "counts": counts(findings),
        "weakest": [(names.of_claim(k), refinement_lines(findings, r)) for k, r in limited.items()],
        "unlimited": len(figures.weakest) - len(limited),
        "duplicates": [names.of_classes(group) for group in figures.duplicates[:MOST_GROUPS]],
        "groups": len(figures.duplicates),
        "unit": findings.unit,
        "plot": margin_plot(findings, figures.norms, figures.margins) if has_leads else None,
        "regions": region_plot(findings, names) if is_argmax and _is_flat(findings) else None,
        "bounded": is_bounded(findings),
    }


def _content(figures: Figures, commands: Commands, most: int) -> dict[str, Any]:
    """What the page and the card share. A table has at most `most` rows."""
    findings, result = figures.findings, figures.findings.result
    names, traits = Names(findings), traits_of(findings, figures.duplicates)
    revival = Revival(findings, figures.revived)
    rows = finding_rows(findings, names, traits, revival, figures.duplicates, most)
    undecided = [(names.of_claim(k), findings.reason(k)) for k in result.undecided[:most]]
    close = [
        (names.of_claim(k), against(findings, names, k)) for k in result.within_rounding[:most]
    ]
    listed = sum(row.listed for row in rows)
    named = listed + len(close) + len(undecided)
    return {
        "findings": findings,
        "head": findings.head,
        "result": result,
        "statement": findings.statement,
        "goal": findings.goal,
        "names": names,
        "headline": headline(findings),
        "in_common": in_common(findings, traits, names) if findings.found else None,
        "caveats": caveats(findings),
        "scope": scope(findings),
        "warnings": findings.head.origin.warnings_for(from_inputs=bool(findings.model.network))
        + result.warnings,
        "rows": rows,
        "unlisted": len(result.unargmaxable) - listed,
        "close": close,
        "unseen": [
            names.of_claim(k) for k in (result.data.never_seen if result.data else ())[:most]
        ],
        "undecided": undecided,
        "others_pass": named + len(result.argmaxable) == findings.question.count,
        "causes": usual_causes(findings, traits),
        "hashed": hashed(findings),
        "commands": commands,
        "version": _version(),
    }


def _is_flat(findings: Findings) -> bool:
    """Whether the domain fills a part of the plane of features."""
    model = findings.model
    return model.shape[1] == 2 and not (findings.statement.domain.centred or model.network)


def _version() -> str:
    try:
        return version("argmax-certify")
    except PackageNotFoundError:
        return "(not installed, so of unknown version)"
