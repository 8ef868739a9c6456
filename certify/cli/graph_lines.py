"""How `inspect` shows a model's graph."""

from dataclasses import asdict
from typing import Any

from certify.cli.output import say_fields, say_table
from certify.model.graph import HeadedGraph, Node, ancestors
from certify.model.operators import Opaque, Shape
from certify.model.passes.lines import from_last_linear

_BEFORE = "before the head"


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
