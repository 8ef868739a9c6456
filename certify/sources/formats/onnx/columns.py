"""Rules for scores that are put together from columns, as skl2onnx does.

One-against-rest has a linear layer for each class, and a binary classifier makes two columns of
its one score. Joined, they are one linear layer, which can be a head.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify.model import operators as ops
from certify.model.graph import Node
from certify.sources.formats.onnx import entrywise, moving
from certify.sources.formats.onnx.classifiers import after_zero_row
from certify.sources.formats.onnx.step import Rule, Step

# A column of scores is never more nodes than this away from its linear layer.
_DEEPEST_COLUMN = 12
_BINARY = "of zero and one score"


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
    if not (depth and isinstance(layer, ops.Scale | ops.Select | ops.Activation)):
        return None
    before = _columns(node.inputs[0], depth - 1)
    match layer:
        case _ if before is None:
            return None
        case ops.Select() if layer.positions.ndim == 1 and layer.positions.min() >= 0:
            return before.rows(layer.positions) if node.inputs[0].size == len(before.bias) else None
        case ops.Scale() if before.sigmoid:
            # 1 - sigmoid(s) is sigmoid(-s).
            complement = (layer.factor.tolist(), layer.shift.tolist()) == (-1, 1)
            return before.times(-1) if complement else None
        case ops.Scale() if layer.factor.tolist() in (1, -1) and layer.shift.shape in (
            (),
            before.bias.shape,
        ):
            return before.times(layer.factor, layer.shift)
        case ops.Activation("sigmoid") if not before.sigmoid:
            return replace(before, sigmoid=True)
        case ops.Activation("softmax") if layer.name == _BINARY:
            return replace(before.rows([1, 1]).times([-1, 1]), sigmoid=True)
    return None


def _concatenate(step: Step) -> Node:
    nodes = [step.value(k).node for k in range(len(step.call.input))]
    joins_scores = step.axis(step.options["axis"]) == -1 and len(step.dims or ()) == 2
    parts = list(filter(None, map(_columns, nodes))) if joins_scores else []
    if len(parts) < len(nodes) or len({(part.x, part.sigmoid) for part in parts}) > 1:
        return moving.concatenate(step)
    weights, bias = np.vstack([x.weights for x in parts]), np.concatenate([x.bias for x in parts])
    last = [ops.Activation("sigmoid")] if parts[0].sigmoid else []
    if last and len(bias) == 2 and not (weights.sum(axis=0).any() or bias.sum()):
        (weights, bias), last = (
            after_zero_row(weights[1:], bias[1:]),
            [ops.Activation("softmax", name=_BINARY)],
        )
    return parts[0].x.then(
        ops.Dense(weights, bias, name="joined scores", bias_name="intercepts"), *last
    )


def _divide(step: Step) -> Node:
    """p / sum(p) for positive p, perhaps with terms that are zero unless the sum is."""
    program, (top, bottom) = step.program, step.call.input
    guards = program.maker(top, "Add"), program.maker(bottom, "Add")
    if all(guards):
        (top, is_zero), (bottom, multiple) = (guard.input for guard in guards)
        test = program.behind(is_zero, "Cast", "Not", "Cast")
        times = program.maker(multiple, "Mul")
        if not (test and times and test[2].input[0] == bottom and times.input[0] == is_zero):
            return entrywise.arithmetic(step)
    total = program.maker(bottom, "ReduceSum")
    if total and total.input[0] == top and top in step.values:
        shares, sums = step.values[top].node, step.values[bottom].node
        # Only a sum along the classes is understood, and keeps the shape of one number a sample.
        over_classes = len(shares.shape or ()) == 1 and program.dims.get(bottom) == (
            program.batch,
            1,
        )
        over_classes &= not isinstance(sums.operator, ops.Opaque)
        if over_classes and shares.operator.operation in ("sigmoid", "softmax"):
            return shares.then(ops.Activation("l1_normalise"))
    return entrywise.arithmetic(step)


RULES: dict[str, Rule] = {"Concat": _concatenate, "Div": _divide}
