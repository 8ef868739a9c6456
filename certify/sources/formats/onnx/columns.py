"""Rules for the scores and probabilities that skl2onnx puts together from pieces.

One-against-rest has a linear layer for each class, and a binary classifier makes two columns of
its one score. Joined, they are one linear layer, which can be a head.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify.model import building
from certify.model import operators as ops
from certify.model.graph import Node, ancestors, require
from certify.sources.formats.onnx import entrywise
from certify.sources.formats.onnx.classifiers import after_zero
from certify.sources.formats.onnx.step import OnnxStep, Rule

# A column of scores is never more nodes than this away from its linear layer.
_DEEPEST_COLUMN = 12
_OF_ZERO_AND_A_SCORE = ops.Activation("softmax")


@dataclass(frozen=True)
class _Columns:
    """`weights @ x + bias`, perhaps under a sigmoid."""

    x: Node
    weights: Any
    bias: Any
    sigmoid: bool = False

    def times(self, signs: Any, plus: Any = 0) -> "_Columns":
        weights = self.weights * np.reshape(signs, (-1, 1)).astype(self.weights.dtype)
        return replace(self, weights=weights, bias=self.bias * signs + plus)

    def rows(self, rows: Any) -> "_Columns":
        return replace(self, weights=self.weights[rows], bias=self.bias[rows])


def _columns(node: Node, depth: int = _DEEPEST_COLUMN) -> _Columns | None:
    layer = node.operator
    if isinstance(layer, ops.Dense):
        return _Columns(node.inputs[0], layer.weights, layer.bias)
    follows = depth and isinstance(layer, ops.Scale | ops.Select | ops.Activation)
    if not (follows and (before := _columns(node.inputs[0], depth - 1))):
        return None
    is_vector = node.inputs[0].shape == before.bias.shape
    match layer:
        case ops.Select() if is_vector and layer.positions.ndim == 1 and layer.positions.min() >= 0:
            return before.rows(layer.positions)
        case ops.Scale() if before.sigmoid:
            # 1 - sigmoid(s) is sigmoid(-s).
            complement = (layer.factor.tolist(), layer.shift.tolist()) == (-1, 1)
            return before.times(-1) if complement else None
        case ops.Scale() if layer.factor.tolist() in (1, -1):
            fits = layer.shift.shape in ((), before.bias.shape)
            return before.times(layer.factor, layer.shift) if fits else None
        case ops.Activation("sigmoid") if not before.sigmoid:
            return replace(before, sigmoid=True)
        case _ if layer is _OF_ZERO_AND_A_SCORE:
            return replace(before.rows([1, 1]).times([-1, 1]), sigmoid=True)
    return None


def _operand(step: OnnxStep, position: int) -> Node:
    """A constant becomes a node: zeros taken from an operand that varies, plus its numbers."""
    varying = [step.values[name].node for name in step.call.input if name in step.values]
    if step.varies(position) or not varying or step.program.batch > 1:
        return step.value(position).node
    numbers, shape = step.numbers(position), step.program.sample(step.name(position))
    require(shape and numbers.size, "of an empty constant")
    zeros = varying[0].then(ops.Select(np.full(shape or (), -1), name=step.op))
    return building.arithmetic("add", zeros, numbers.reshape(shape), step.op)


def _concatenate(step: OnnxStep) -> Node:
    nodes = [_operand(step, k) for k in range(len(step.call.input))]
    axis = step.axis(step.options["axis"])
    joins_scores = axis == -1 and len(step.dims or ()) == 2
    parts = list(filter(None, map(_columns, nodes))) if joins_scores else []
    if len(parts) < len(nodes) or len({(part.x, part.sigmoid) for part in parts}) > 1:
        return building.concatenate(nodes, axis)
    weights, bias = np.vstack([x.weights for x in parts]), np.concatenate([x.bias for x in parts])
    last = [ops.Activation("sigmoid")] if parts[0].sigmoid else []
    if last and len(bias) == 2 and not (weights.sum(axis=0).any() or bias.sum()):
        weights, bias, last = after_zero(weights[1:]), after_zero(bias[1:]), [_OF_ZERO_AND_A_SCORE]
    dense = ops.Dense(weights, bias, name="joined scores", bias_name="intercepts")
    return parts[0].x.then(dense, *last)


def _divide(step: OnnxStep) -> Node:
    """By a constant; or p / sum(p) for positive p, with terms that are zero unless the sum is."""
    if not (step.varies(0) and step.varies(1)):
        return entrywise.arithmetic(step)
    program, (top, bottom) = step.program, step.call.input
    if program.maker(top, "Add"):
        top, is_zero = program.maker(top).input
        bottom, multiple = program.behind(bottom, "Add")[0].input
        require(program.behind(is_zero, "Cast", "Not", "Cast")[-1].input[0] == bottom)
        require(program.behind(multiple, "Mul")[0].input[0] == is_zero)
    require(program.behind(bottom, "ReduceSum")[0].input[0] == top and top in step.values)
    shares = step.values[top].node
    over_classes = len(shares.shape or ()) == 1 and program.dims.get(bottom) == (program.batch, 1)
    require(over_classes and not isinstance(step.values[bottom].made_by, ops.Opaque))
    require(shares.operator.operation in ("sigmoid", "softmax"))
    return shares.then(ops.Activation("l1_normalise"))


def _exp(step: OnnxStep) -> Node:
    """Naive Bayes writes the softmax of a vector s as exp(s - logsumexp(s))."""
    x, minus = step.x, step.program.maker(step.name(0), "Sub")
    if minus and isinstance(x.operator, ops.Sum) and x.shape == (x.size,):
        scores, total = (step.values[name].node for name in minus.input)
        between = [node.operator for node in ancestors([total], [scores]) if node is not scores]
        steps = [layer.operation for layer in between if not isinstance(layer, ops.Reshape)]
        if steps == ["logsumexp"] and total.size == 1 and scores.shape == x.shape:
            return scores.then(ops.Activation("softmax"))
    return x.then(ops.Activation("exp"))


RULES: dict[str, Rule] = {"Exp": _exp, "Concat": _concatenate, "Div": _divide}
