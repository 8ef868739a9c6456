"""What lies between the head and the prediction.

Each node is folded into the head, keeps the order, changes the question, or is refused.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, widen
from certify.model import operators as ops
from certify.model.graph import HeadedGraph, Node
from certify.model.operators import Operator
from certify.model.origin import HeadOnly
from certify.model.passes.class_axis import ClassAxis

MULTI_LABEL = (
    "a sigmoid follows the logits, so the model is read as multi-label: each label is on or off by "
    "itself; if its highest score is the prediction, pass --argmax"
)
# What the values are at some point of the tail. "shares" are the softmax of the logits, up to a
# common factor, and "log shares" their logarithms. "ranks" are only known to be in their order.
_Stage = Literal[
    "logits", "shares", "log shares", "tanh", "sigmoids", "positive ranks", "ranks", "decision"
]
_NEXT_STAGE: dict[_Stage, dict[str, _Stage]] = {
    "logits": {
        "tanh": "tanh",
        "sigmoid": "sigmoids",
        "softmax": "shares",
        "log_softmax": "log shares",
    },
    "shares": {
        "l1_normalise": "shares",
        "log": "log shares",
        "softmax": "positive ranks",
        "log_softmax": "ranks",
    },
    "log shares": {"exp": "shares", "softmax": "shares", "log_softmax": "log shares"},
    "sigmoids": {"l1_normalise": "positive ranks"},
    "positive ranks": {
        "l1_normalise": "positive ranks",
        "log": "ranks",
        "softmax": "positive ranks",
        "log_softmax": "ranks",
    },
    "ranks": {"exp": "positive ranks", "softmax": "positive ranks", "log_softmax": "ranks"},
}


class FoundHead:
    """A linear layer, and what the nodes after it make of it. The first of `nodes` is the layer."""

    def __init__(self, nodes: Sequence[Node], weights: Floats, source: str) -> None:
        layer = nodes[0].operator
        assert isinstance(layer, ops.Dense | ops.Convolution)
        self.layer, self.weights, self.bias, self.scale = layer, weights, layer.bias, 1.0
        self.bias_names = [layer.bias_name] if layer.bias_name else []
        self.soft_cap: float | None = None
        self.argmin = self.multi_label = False
        self.warnings: list[str] = []
        # The output's probabilities are the softmax of the logits over `temperature`, unless
        # `distortion` makes them something else. An output of bare scores has no `softmax`.
        self.temperature, self.softmax = 1.0, False
        self.distortion: Operator | None = None
        # A layer whose roundings are not those of the head that it was folded into.
        self.rounds_apart: Operator | None = None
        # A sum that adds one number, which depends on the input, to every class.
        self.shift: Operator | None = None

        self._source, self._axis = source, ClassAxis(len(weights))
        self._stage: _Stage = "logits"
        self._clipping: Operator | None = None
        # The grid of the logits before their scale, if they are rounded to one.
        self._logit_step = 0.0
        self._threshold: tuple[float, ...] = (0.0,)
        self._logits = self._previous = nodes[0]
        for node in nodes[1:]:
            self._follow(node)
        self._conclude()
        self.graph = HeadedGraph(
            nodes[-1],
            head=nodes[0],
            logits=self._logits,
            tail=tuple(nodes[nodes.index(self._logits) + 1 :]),
            clipping=self._clipping,
            logit_threshold=self._threshold,
        )

    def _follow(self, node: Node) -> None:
        if not self._understands(node):
            # A reader names the Transpose that it puts before an operator along another axis.
            before = self._previous.operator
            moved = isinstance(before, ops.Transpose) and before.name
            culprit = before if moved else node.operator
            raise self._refusal(self.distortion if self._stage == "tanh" else culprit)
        if self._stage == "sigmoids" and self._opposed():
            # The sigmoids of (-s, s) are the softmax of (-s/2, s/2).
            self.temperature, self.softmax = 2.0, True
        elif self._stage in ("shares", "log shares"):
            self.softmax = True
        elif self._stage not in ("logits", "decision") and not self.soft_cap:
            self.distortion = self.distortion or node.operator
        self._previous = node

    def _conclude(self) -> None:
        if self._stage == "tanh":
            raise self._refusal(self.distortion)
        if self._stage == "sigmoids":
            self.multi_label = True
            self.warnings.append(MULTI_LABEL)

    def _refusal(self, layer: Operator | None) -> InputError:
        return InputError(
            f"{self._source} has no head that decides its output: {layer} follows the last linear "
            "layer, and is not known to keep the order of the classes; export the model without it "
            "to ask about the scores before it"
        )

    @property
    def _plain(self) -> bool:
        """Whether the values are the logits themselves, with no unknown number added."""
        return self._stage == "logits" and not self.shift

    def _understands(self, node: Node) -> bool:
        shape = self._previous.shape
        classes_last = self._axis.is_last(shape)
        match layer := node.operator:
            case ops.Opaque():
                return layer.keeps == "rows" and classes_last
            case ops.Select():
                return layer.keeps_rows(shape) and classes_last
            case ops.Reshape() | ops.Transpose():
                return self._stage == "decision" or self._axis.follow(layer, shape)
            case ops.AveragePool() if self._stage == "logits":
                # The mean of the logits is the head at the mean of the features, and every
                # domain of features is convex.
                return self._axis.follow(layer, shape)
            case _ if self._stage == "decision":
                return False
            case ops.Sum() if classes_last and self._stage in ("logits", "log shares"):
                # The line to an output only passes a sum that adds one number to every class.
                self.shift = self.rounds_apart = layer
                return True
            case ops.Scale():
                return self._scale(node, layer)
            case ops.Quantise() if layer.lower != 0 or self._stage != "logits":
                self._round(layer.step or 0.0)
                return True
            case ops.Relu() | ops.Clip():
                return self._clip(layer)
            case ops.LeakyRelu() if layer.slope > 0 and self._stage == "logits":
                self.warnings.append(
                    f"{layer} follows the logits; margins are those before it, unless the model "
                    "rounds after it and is proved from its inputs"
                )
                self._stage = "ranks"
                return True
            case ops.Activation() if classes_last or layer.function == "sigmoid":
                return self._activation(layer)
            case ops.Pick() if classes_last and self._stage != "tanh":
                self.argmin, self._stage = layer.least, "decision"
                return True
            case ops.Threshold():
                level = self._axis.by_class(layer.level, shape)
                return level is not None and self._compare(level)
        return False

    def _scale(self, node: Node, layer: ops.Scale) -> bool:
        shape = self._previous.shape
        if self._plain and len(self.weights) == 1 and shape and node.shape:
            # One score is spread over several classes, as in ordinal regression.
            n, shape = node.shape[-1], (*shape[:-1], node.shape[-1])
            if n > 1 and self._previous.shape == (*shape[:-1], 1):
                self.weights, self.bias = self.weights.repeat(n, axis=0), self.bias.repeat(n)
                self._axis = ClassAxis(n)
        factor, shift = (self._axis.by_class(x, shape) for x in (layer.factor, layer.shift))
        if factor is None or shift is None:
            return False
        common = float(factor[0]) if (factor == factor[0]).all() and factor[0] > 0 else None
        if self._stage == "logits" and (common or self._plain):
            self._fold(layer, common, factor, shift)
            self._logits = node
        elif not common or shift.any() or self._stage in ("logits", "sigmoids"):
            return False
        elif self._stage == "tanh":
            # c tanh(l) is the soft cap c tanh(c l / c).
            self.soft_cap, self.scale = common, self.scale * common
            self._stage, self._logits, self.distortion = "ranks", node, None
        elif self._stage == "log shares":
            self.temperature /= common
        return True

    def _fold(self, layer: ops.Scale, common: float | None, factor: Floats, shift: Floats) -> None:
        # Two shifts can cancel, and the first is rounded at its full size.
        if not common or layer.shift_terms is not None or (shift.any() and self.bias.any()):
            self.rounds_apart = layer
        if common:
            # A temperature stays out of the weights, which then keep their exact ties.
            self.scale *= common
        else:
            self.weights, self.bias = widen(self.weights) * factor[:, None], self.bias * factor
        if shift.any():
            self.bias = self.bias + shift / self.scale
            self.bias_names.append(layer.name or "a constant")

    def _round(self, step: float) -> None:
        """Warns if probabilities are rounded so coarsely that unequal logits can tie."""
        if self._stage == "logits":
            self._logit_step = step / self.scale
        elif self._stage in ("sigmoids", "log shares") and step:
            self.warnings.append(
                f"the verdict is about the scores before the {self._previous.operator.operation}, "
                "whose results the model rounds: there a class may tie with another, or with its "
                "threshold"
            )
        elif self._stage in ("shares", "positive ranks"):
            # The narrowest win is by one step of the logits, over all the other classes at once.
            rival, classes = math.exp(-self._logit_step * self.scale), len(self.weights)
            if (1 - rival) / (1 + (classes - 1) * rival) < step:
                self.warnings.append(
                    f"the verdict is about the scores before the softmax: the model rounds its "
                    f"{classes:,} probabilities to steps of {step:.2g}, so a class that wins may "
                    "only tie there, and one that loses may tie on top"
                )

    def _clip(self, layer: Operator) -> bool:
        if self._clipping or not self._plain:
            return self._clipping is not None and isinstance(layer, ops.Quantise)
        self._clipping, self._stage = layer, "ranks"
        warning = (
            f"{layer} follows the logits and clips them, so a class that wins at the head may "
            "only tie in the model; only a proof from the inputs takes that into account"
        )
        self.warnings.append(HeadOnly(warning))
        return True

    def _activation(self, layer: ops.Activation) -> bool:
        stage = _NEXT_STAGE.get(self._stage, {}).get(layer.function)
        if stage is None or (stage in ("tanh", "sigmoids") and not self._plain):
            return False
        # Sigmoids that are a softmax already sum to 1, so normalising them changes nothing.
        self._stage = "shares" if self._stage == "sigmoids" and self.softmax else stage
        return True

    def _opposed(self) -> bool:
        """Whether there are two classes, and each one's logit is minus the other's."""
        return len(self.bias) == 2 and not (self.weights.sum(axis=0).any() or self.bias.sum())

    def _compare(self, level: Floats) -> bool:
        if self._stage == "sigmoids" and ((level > 0) & (level < 1)).all():
            level = np.log(level / (1 - level))
        elif not self._plain:
            return False
        self._stage, self.multi_label = "decision", True
        uniform = (level == level[0]).all()
        self._threshold = tuple(level[:1].tolist() if uniform else level.tolist())
        return True
