"""Rewrites the forms in which skl2onnx writes classifiers as plain operators.

The rules work as those of `fused` do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify.sources.formats.onnx.graph import Graph, Node, names, operator

_TRANSFORMS = {b"NONE": "Identity", b"LOGISTIC": "Sigmoid", b"SOFTMAX": "Softmax"}
# A column of scores is never more nodes than this away from its linear layer.
_DEEPEST_COLUMN = 12


def _linear_classifier(graph: Graph, node: Node) -> bool:
    options = graph.attributes(node)
    labels = names(options.get("classlabels_strings") or options.get("classlabels_ints", []))
    bias = np.array(options.get("intercepts") or [0] * len(labels), np.float32)
    weights = np.array(options["coefficients"], np.float32).reshape(len(bias), -1)
    transform = _TRANSFORMS.get(options.get("post_transform", b"NONE"))
    if len(bias) == 1:
        # One score, for the second of two classes. Runtimes differ in what they give the first.
        weights, bias, transform = *_after_zero_row(weights, bias), None
    scores = _gemm(graph, node.input[0], weights, bias, node.name or "coefficients")
    best = graph.emit("ArgMax", [scores], axis=1, keepdims=0)
    table = np.array(labels or names(range(len(bias))), object)
    graph.emit("Gather", [graph.store("labels", table), best], node.output[0])
    for output in node.output[1:]:
        if transform is None:
            graph.add(graph.onnx.helper.make_node("post_transform", [scores], [output]))
        else:
            graph.emit(transform, [scores], output)
    return True


def _after_zero_row(weights: Any, bias: Any) -> tuple[Any, Any]:
    return np.vstack([np.zeros_like(weights), weights]), np.concatenate([np.zeros_like(bias), bias])


def _gemm(graph: Graph, x: str, weights: Any, bias: Any, name: str) -> str:
    constants = graph.store(name, weights), graph.store("intercepts", bias)
    return graph.emit("Gemm", [x, *constants], transB=1)


@dataclass(frozen=True)
class _Columns:
    """`weights @ x + bias`, perhaps under a sigmoid."""

    x: str
    weights: Any
    bias: Any
    sigmoid: bool = False

    def negated(self) -> "_Columns":
        return replace(self, weights=-self.weights, bias=-self.bias)


def _joined_scores(graph: Graph, node: Node) -> bool:
    """One-against-rest, and the two columns that a binary classifier makes of its one score."""
    joined = _columns(graph, node)
    if joined is None:
        return False
    weights, bias = joined.weights, joined.bias
    last = "Sigmoid" if joined.sigmoid else "Identity"
    if (
        joined.sigmoid
        and len(bias) == 2
        and bias[0] == -bias[1]
        and (weights[0] == -weights[1]).all()
    ):
        (weights, bias), last = _after_zero_row(weights[1:], bias[1:]), "Softmax"
    graph.emit(last, [_gemm(graph, joined.x, weights, bias, "joined scores")], node.output[0])
    return True


def _columns(graph: Graph, node: Node, depth: int = _DEEPEST_COLUMN) -> _Columns | None:
    if node is None or not depth or not (variables := graph.variables(node)):
        return None
    op = operator(node)
    if op in ("Gemm", "MatMul"):
        return _linear_columns(graph, node) if variables == node.input[:1] else None
    if op == "Concat":
        return _concatenated(graph, node, depth)
    rule = _COLUMN_RULES.get(op) if len(variables) == 1 else None
    before = rule and _columns(graph, graph.maker(variables[0]), depth - 1)
    return rule(graph, node, before) if rule and before else None


def _linear_columns(graph: Graph, node: Node) -> _Columns | None:
    options = graph.attributes(node)
    if options.get("transA") or {options.get("alpha", 1), options.get("beta", 1)} != {1}:
        return None
    weights, bias = graph.operand(node, 1), graph.operand(node, 2, default=0.0)
    if weights is None or bias is None or weights.ndim != 2:
        return None
    weights = weights if options.get("transB") else weights.T
    if bias.size not in (1, len(weights)):
        return None
    return _Columns(node.input[0], weights, np.zeros(len(weights)) + bias.ravel())


def _concatenated(graph: Graph, node: Node, depth: int) -> _Columns | None:
    parts: list[_Columns] = []
    for value in node.input:
        part = _columns(graph, graph.maker(value), depth - 1)
        if part is None or (parts and (part.x, part.sigmoid) != (parts[0].x, parts[0].sigmoid)):
            return None
        parts.append(part)
    if graph.attribute(node, "axis") not in (1, -1) or not _is_matrix(graph, node):
        return None
    weights, bias = np.vstack([p.weights for p in parts]), np.concatenate([p.bias for p in parts])
    return replace(parts[0], weights=weights, bias=bias)


def _is_matrix(graph: Graph, node: Node) -> bool:
    """Whether a Concat joins (batch, scores), so that its axis 1 is that of the classes."""
    gemms = [graph.maker(value, "Gemm", "MatMul") for value in graph.ancestors(node.input[0])]
    nearest = next(filter(None, gemms))
    dims = graph.dims.get(nearest.output[0], ())
    return operator(nearest) == "Gemm" or len(dims) == 2


def _constant(graph: Graph, node: Node) -> Any:
    """The constant operand of a node that has one variable, flattened."""
    (name,) = set(node.input) - set(graph.variables(node))
    values = graph.array(name)
    return np.full(1, np.nan) if values is None else values.astype(np.float64).ravel()


def _add(graph: Graph, node: Node, before: _Columns) -> _Columns | None:
    shift = _constant(graph, node)
    fits = not before.sigmoid and len(shift) in (1, len(before.bias)) and not np.isnan(shift).any()
    return replace(before, bias=before.bias + shift) if fits else None


def _negate(graph: Graph, node: Node, before: _Columns) -> _Columns | None:
    negates = operator(node) == "Neg" or _constant(graph, node).tolist() == [-1]
    return before.negated() if negates and not before.sigmoid else None


def _complement(graph: Graph, node: Node, before: _Columns) -> _Columns | None:
    """1 - s, or 1 - sigmoid(s), which is sigmoid(-s)."""
    if not _is(graph, node.input[0], 1):
        return None
    return before.negated() if before.sigmoid else replace(before.negated(), bias=1 - before.bias)


def _select(graph: Graph, node: Node, before: _Columns) -> _Columns | None:
    if operator(node) == "Slice":
        fields = enumerate(("starts", "ends", "axes"), start=1)
        starts, ends, axes = (graph.operand(node, *field) for field in fields)
        if len(node.input) > 4 or np.ravel(axes).tolist() not in ([1], [-1]):
            return None
        rows = np.arange(len(before.bias))[starts.item() : ends.item()]
    elif (rows := graph.operand(node, 1)) is None:
        return None
    return replace(before, weights=before.weights[rows.ravel()], bias=before.bias[rows.ravel()])


_COLUMN_RULES: dict[str, Callable[[Graph, Node, _Columns], _Columns | None]] = {
    "Identity": lambda graph, node, before: None if node.doc_string else before,
    "Sigmoid": lambda graph, node, before: (
        None if before.sigmoid else replace(before, sigmoid=True)
    ),
    "Add": _add,
    "Neg": _negate,
    "Mul": _negate,
    "Sub": _complement,
    "Slice": _select,
    "ArrayFeatureExtractor": _select,
}


def _is(graph: Graph, value: str, number: float) -> bool:
    values = graph.array(value)
    return values is not None and values.size == 1 and values.item() == number


def _back(graph: Graph, value: str, *operators: str) -> list[Node]:
    """The nodes behind `value` by first inputs, if they are `operators`; otherwise none."""
    nodes = []
    for op in operators:
        if (node := graph.maker(value, op)) is None:
            return []
        nodes.append(node)
        value = node.input[0]
    return nodes


def _written_out_sigmoid(graph: Graph, node: Node) -> bool:
    """1 / (exp(s * -1) + 1)."""
    steps = _back(graph, node.input[0], "Add", "Exp", "Mul")
    if not (steps and _is(graph, steps[0].input[1], 1) and _is(graph, steps[2].input[1], -1)):
        return False
    graph.emit("Sigmoid", steps[2].input[:1], node.output[0])
    return True


def _shares(graph: Graph, node: Node) -> bool:
    """p / sum(p) for sigmoids p, perhaps with terms that are zero unless the sum is."""
    top, bottom = node.input
    guards = graph.maker(top, "Add"), graph.maker(bottom, "Add")
    if all(guards):
        (top, is_zero), (bottom, multiple) = (guard.input for guard in guards)
        test = _back(graph, is_zero, "Cast", "Not", "Cast")
        times = graph.maker(multiple, "Mul")
        if not (test and times and test[2].input[0] == bottom and times.input[0] == is_zero):
            return False
    total = graph.maker(bottom, "ReduceSum")
    if not (total and total.input[0] == top and graph.maker(top, "Sigmoid")):
        return False
    axes = np.ravel(graph.operand(total, 1, "axes")).tolist()
    if axes not in ([1], [-1]) or not graph.attribute(total, "keepdims", 1):
        return False
    graph.emit("LpNormalization", [top], node.output[0], p=1, axis=axes[0])
    return True


def _clipped_sign(graph: Graph, node: Node) -> bool:
    """max(sign(p - t), 0) is p > t."""
    steps = _back(graph, node.input[0], "Cast", "Sign", "Sub")
    if not (steps and len(node.input) == 2 and _is(graph, node.input[1], 0)):
        return False
    above = graph.emit("Greater", steps[2].input)
    graph.emit("Cast", [above], node.output[0], **graph.attributes(steps[0]))
    return True


RULES: dict[str, Callable[[Graph, Node], bool]] = {
    "LinearClassifier": _linear_classifier,
    "Concat": _joined_scores,
    "Reciprocal": _written_out_sigmoid,
    "Div": _shares,
    "Clip": _clipped_sign,
}
