"""`certify inspect`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from certify.audit.findings import domain_json
from certify.audit.inspection import Inspection, inspect_head
from certify.audit.probe import Probe, probe, read_probe
from certify.cli.command import OUTPUT, AsJson, Exit, SourceName, command, option
from certify.cli.graph_lines import graph_json, say_graph
from certify.cli.options import SourceOptions
from certify.cli.output import say_fields, say_json, warn
from certify.kernel.domains import Box
from certify.kernel.errors import require
from certify.model.head import Head
from certify.sources import export, load
from certify.text import counted, shown_class, shown_label, shown_ranges

Export = Annotated[
    Path | None, option("--export", "Write the head and its range here.", "NPZ"), OUTPUT
]
ProbeFile = Annotated[
    Path | None, option("--probe", "Test the head on the model's own features and logits.", "FILE")
]

_LISTED = 3


@command
def inspect(
    name: SourceName,
    reading: SourceOptions,
    export_to: Export = None,
    probe_file: ProbeFile = None,
    as_json: AsJson = False,
) -> Exit:
    """Show which head and range a source gives, and why."""
    is_npz = export_to is None or export_to.suffix.lower() == ".npz"
    require(is_npz, f"--export writes an npz file, so {export_to} must end in .npz")
    head = load(name, **reading.given())
    warn(head.origin.warnings)
    probed = probe(head, *read_probe(probe_file, head)) if probe_file else None
    failed = probed is not None and not probed.passed
    if export_to and not failed:
        export(head, export_to)
    inspection = inspect_head(head)
    if as_json:
        outcome = {
            "probe": asdict(probed) | {"passed": probed.passed} if probed else None,
            "export": str(export_to) if export_to and not failed else None,
        }
        say_json(_document(head, inspection) | outcome)
    else:
        say_fields(_source_lines(head) | _row_lines(head, inspection))
        if head.graph:
            say_graph(head.graph)
        if probed:
            say_fields({"Probe": _probe_line(probed)})
        if export_to:
            say_fields({"Export": "not written, as the probe failed" if failed else str(export_to)})
    return Exit.REJECTED if failed else Exit.DONE


def _document(head: Head, inspection: Inspection) -> dict[str, Any]:
    origin = head.origin
    return {
        "source": origin.name,
        "revision": origin.revision,
        "weight": origin.weight,
        "bias": origin.bias,
        "why": origin.why,
        "shape": list(head.shape),
        "dtype": origin.dtype,
        "tied": origin.tied,
        "range": domain_json(head.own_range) if head.own_range else None,
        "range_note": origin.range_note,
        "scale": head.scale,
        "soft_cap": head.soft_cap,
        "multi_label": head.multi_label,
        "argmin": head.argmin,
        "chain": graph_json(head.graph) if head.graph else None,
        "labelled": head.labels is not None,
        "padding_rows": list(inspection.padding_rows),
        "suppressed": origin.suppressed,
        "suppressed_first": origin.suppressed_first,
        "duplicates": inspection.duplicates,
        "zero_rows": inspection.zero_rows,
        "row_norms": {
            "least": inspection.shortest[1],
            "median": inspection.median_norm,
            "greatest": inspection.longest[1],
        },
        "sha256": head.sha256,
        "warnings": origin.warnings,
    }


def _source_lines(head: Head) -> dict[str, str]:
    origin, (n, d) = head.origin, head.shape
    note = f" ({origin.range_note})" if origin.range_note else ""
    logits = [f"times {head.scale:.6g}"] if head.scale != 1 else []
    logits += [f"soft-capped at {head.soft_cap:g}"] if head.soft_cap else []
    lines = {
        "Source": origin.name + (f" at {origin.revision}" if origin.revision else ""),
        "Weight": ": ".join(filter(None, [origin.weight, origin.why])),
        "Bias": origin.bias or "none",
        "Size": f"{counted(n, 'class')} by {counted(d, 'feature')}, stored as {origin.dtype}",
        "Tied": {True: "yes", False: "no", None: ""}[origin.tied],
        "Range": f"{_range(head)}{note}",
        "Logits": ", ".join(logits),
        "Predicts": "each label by itself" * head.multi_label or "the lowest logit" * head.argmin,
        "sha256": head.sha256,
    }
    return {name: value for name, value in lines.items() if value}


def _range(head: Head) -> str:
    if head.own_range == Box(0).sized(head.shape[1]):
        return "z ≥ 0, with no upper bound"
    return str(head.own_range or "unknown, so unbounded by default")


def _row_lines(head: Head, inspection: Inspection) -> dict[str, str]:
    (short, least), (long, greatest) = inspection.shortest, inspection.longest
    labels = [shown_label(label, 24) for label in (head.labels or ())[: _LISTED + 1]]
    groups = [
        _some([shown_class(head, k) for k in group[: _LISTED + 1]], " = ")
        for group in inspection.duplicates[: _LISTED + 1]
    ]
    lines = {
        "Labels": _some(labels, ", ") or "none",
        "Row norms": f"{least:.4g} (class {short}) to {greatest:.4g} (class {long}), "
        f"median {inspection.median_norm:.4g}",
        "Duplicates": f"{counted(len(inspection.duplicates), 'group')}: {_some(groups, '; ')}"
        if groups
        else "none",
    }
    lists = {
        "Zero rows": inspection.zero_rows,
        "Padding": list(inspection.padding_rows),
        "Suppressed": list(head.origin.suppressed),
        "Never first": list(head.origin.suppressed_first),
    }
    return lines | {
        name: f"{counted(len(rows), 'class')}: {shown_ranges(rows)}"
        for name, rows in lists.items()
        if rows
    }


def _some(items: list[str], separator: str) -> str:
    return separator.join(items[:_LISTED] + ["…"] * (len(items) > _LISTED))


def _probe_line(probed: Probe) -> str:
    error = f"largest error {probed.largest_error:.3g}, {probed.precision} rounding allowed"
    samples = counted(probed.samples, "sample")
    if probed.passed:
        features = "no range to test" if probed.outside is None else "the features lie in the range"
        return f"passed on {samples}: the logits match ({error}); {features}"
    faults = []
    if probed.mismatched:
        faults.append(f"the logits differ in {shown_ranges(probed.mismatched)} ({error})")
    if probed.outside:
        faults.append(f"the features lie outside the range in {shown_ranges(probed.outside)}")
    return f"FAILED on {samples}: {'; '.join(faults)}"
