"""`certify inspect`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from certify.audit.findings import domain_json
from certify.audit.inspection import Inspection, inspect_head
from certify.audit.probe import Probe, probe, read_probe
from certify.cli.command import OUTPUT, AsJson, Exit, SourceName, command, option
from certify.cli.flags import SourceOptions
from certify.cli.output import say_fields, say_json, say_table, warn
from certify.kernel.domains import Box
from certify.kernel.errors import require
from certify.model.graph import HeadedGraph, Node, ancestors
from certify.model.head import Head
from certify.model.operators import Opaque, Shape
from certify.model.passes.lines import from_last_linear
from certify.sources import export, load
from certify.text import counted, shown_class, shown_label, shown_ranges

Export = Annotated[
    Path | None, option("--export", "Write the head and its range here.", "NPZ"), OUTPUT
]
ProbeFile = Annotated[
    Path | None, option("--probe", "Test the head on the model's own features and logits.", "FILE")
]

_LISTED = 3

_BEFORE = "before the head"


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


def graph_json(graph: HeadedGraph) -> dict[str, Any]:
    """A layer's `inputs` are positions among the layers. The model's own are -1, -2 and so on."""
    roles = _roles(graph)
    nodes = [node for node in graph.nodes if node not in graph.inputs]
    position = {node: k for k, node in enumerate(nodes)}
    position |= {node: -k for k, node in enumerate(graph.inputs, 1)}
    layers = [
        {
            "kind": node.operator.kind,
            "operation": node.operator.operation,
            "name": node.operator.name or None,
            "shape": node.shape,
            "role": roles[node],
            "inputs": [position[x] for x in node.inputs],
        }
        for node in nodes
    ]
    return {
        "input_shape": graph.input_shape,
        "layers": layers,
        "head": position[graph.head],
        "quantised": graph.quantised,
        "self_test": asdict(graph.self_test),
    }


def say_graph(graph: HeadedGraph) -> None:
    """One line a node. One that takes anything but the line above names its inputs by number."""
    nodes, roles = graph.nodes, _roles(graph)
    jumps = [x for k, x in enumerate(nodes) if x.inputs and x.inputs != nodes[k - 1 : k]]
    named = {x for node in jumps for x in node.inputs}
    marks = {node: f"[{k}]" for k, node in enumerate((x for x in nodes if x in named), 1)}
    rows = []
    for node in nodes:
        sources = f" of {', '.join(marks[x] for x in node.inputs)}" if node in jumps else ""
        notes = [
            roles[node] if roles[node] != _BEFORE else "",
            "opaque" if roles[node] == _BEFORE and isinstance(node.operator, Opaque) else "",
            "<- the domain applies here" if node is graph.features else "",
        ]
        name, note = f"{node.operator}{sources}", ", ".join(filter(None, notes))
        rows.append((marks.get(node, ""), name, _shown(node.shape), note))
    say_fields({"Layers": "each layer, and the shape of what it puts out"})
    say_table(rows, indent=" " * 12)
    test = graph.self_test
    say_fields({"Self-test": f"{'passed' if test.ran else 'not run'}: {test.note}"})


def _roles(graph: HeadedGraph) -> dict[Node, str]:
    """Later entries overrule earlier ones."""
    roles = dict.fromkeys(graph.nodes, "the same for every class")
    roles |= dict.fromkeys(from_last_linear(graph.logits), "folded into the head")
    roles |= dict.fromkeys((*graph.inputs, *ancestors([graph.features])), _BEFORE)
    for node in graph.tail:
        roles[node] = "clips the logits" if node.operator is graph.clipping else "after the head"
    return roles | {graph.head: "the head"}


def _shown(shape: Shape | None) -> str:
    return "?" if shape is None else " × ".join(map(str, shape)) or "1"
