"""What lies between the head and the prediction.

Each layer is folded into the head, keeps the order, changes the question, or is refused.
"""

from typing import Literal

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, widen
from certify.model import operators as layers
from certify.model.operators import Operator, Shape
from certify.model.origin import HeadOnly
from certify.sources.chains.class_axis import ClassAxis

# What the values are at some point of the tail. "ranks" are only known to be in the logits' order.
_Stage = Literal["logits", "tanh", "sigmoids", "positive ranks", "ranks", "decision"]
_NEXT_STAGE: dict[tuple[_Stage, str], _Stage] = {
    ("logits", "tanh"): "tanh",
    ("logits", "sigmoid"): "sigmoids",
    ("sigmoids", "l1_normalise"): "positive ranks",
    ("positive ranks", "l1_normalise"): "positive ranks",
    ("positive ranks", "log"): "ranks",
    ("ranks", "exp"): "positive ranks",
    ("logits", "softmax"): "positive ranks",
    ("ranks", "softmax"): "positive ranks",
    ("positive ranks", "softmax"): "positive ranks",
    ("logits", "log_softmax"): "ranks",
    ("ranks", "log_softmax"): "ranks",
    ("positive ranks", "log_softmax"): "ranks",
}


class Tail:
    """Starts as the head's Dense, and is then shown each later layer in turn."""

    def __init__(self, dense: layers.Dense, source: str) -> None:
        self.weights, self.bias, self.scale = dense.weights, dense.bias, 1.0
        self.bias_names = [dense.bias_name] if dense.bias_name else []
        self.soft_cap: float | None = None
        self.argmin = False
        self.clipping: Operator | None = None
        self.logit_threshold: tuple[float, ...] = (0.0,)
        # How many layers after the Dense are part of the weights, bias, scale and soft cap.
        self.folded = 0
        self._source, self._axis, self._seen = source, ClassAxis(len(dense.weights)), 0
        self._stage: _Stage = "logits"
        self._thresholded = False
        self._notes: list[str] = []
        self._tanh: Operator | None = None
        self._previous: Operator = dense

    @property
    def multi_label(self) -> bool:
        return self._thresholded or self._stage == "sigmoids"

    @property
    def warnings(self) -> list[str]:
        if self._stage == "tanh":
            raise self._refusal(self._tanh)
        if self._stage != "sigmoids":
            return self._notes
        return [
            *self._notes,
            "a sigmoid follows the logits, so the model is read as multi-label: each label is on "
            "or off by itself",
        ]

    def follow(self, layer: Operator, shape: Shape | None) -> None:
        """`shape` is that of the layer's input."""
        self._seen += 1
        if not self._understands(layer, shape):
            # A reader names the Transpose that it puts before an operator along another axis.
            moved = isinstance(self._previous, layers.Transpose) and self._previous.name
            culprit = self._previous if moved else layer
            raise self._refusal(self._tanh if self._stage == "tanh" else culprit)
        self._previous = layer

    def _refusal(self, layer: Operator | None) -> InputError:
        return InputError(
            f"{self._source} has no head that decides its output: {layer} follows the last linear "
            "layer, and is not known to keep the order of the classes; export the model without it "
            "to ask about the scores before it"
        )

    def _understands(self, layer: Operator, shape: Shape | None) -> bool:
        classes_last = self._axis.is_last(shape)
        match layer:
            case layers.Opaque():
                return layer.keeps == "rows" and classes_last
            case layers.Reshape() | layers.Transpose():
                return self._stage == "decision" or self._axis.follow(layer, shape)
            case layers.AveragePool() if self._stage == "logits":
                # The mean of the logits is the head at the mean of the features, and every
                # domain of features is convex.
                return self._axis.follow(layer, shape)
            case _ if self._stage == "decision":
                return False
            case layers.Scale():
                factor, shift = (self._axis.by_class(x, shape) for x in (layer.factor, layer.shift))
                return (
                    factor is not None and shift is not None and self._scale(layer, factor, shift)
                )
            case layers.Quantise() if layer.lower != 0 or self._stage != "logits":
                return True
            case layers.Relu() | layers.Clip():
                return self._clip(layer)
            case layers.LeakyRelu() if layer.slope > 0 and self._stage == "logits":
                self._notes.append(f"{layer} follows the logits; margins are those before it")
                self._stage = "ranks"
                return True
            case layers.Activation() if classes_last or layer.function == "sigmoid":
                return self._activation(layer)
            case layers.Pick() if classes_last and self._stage != "tanh":
                self.argmin, self._stage = layer.least, "decision"
                return True
            case layers.Threshold():
                level = self._axis.by_class(layer.level, shape)
                return level is not None and self._threshold(level)
        return False

    def _scale(self, layer: Operator, factor: Floats, shift: Floats) -> bool:
        uniform = bool((factor == factor[0]).all() and factor[0] > 0)
        if self._stage == "tanh" and uniform and not shift.any():
            # c tanh(l) is the soft cap c tanh(c l / c).
            self.soft_cap, self._stage = float(factor[0]), "ranks"
            self.scale *= self.soft_cap
            self.folded = self._seen
            return True
        if self._stage != "logits":
            return self._stage.endswith("ranks") and uniform and not shift.any()
        if uniform:
            # A temperature stays out of the weights, which then keep their exact ties.
            self.scale *= float(factor[0])
        else:
            self.weights, self.bias = widen(self.weights) * factor[:, None], self.bias * factor
        if shift.any():
            self.bias = self.bias + shift / self.scale
            self.bias_names.append(layer.name or "a constant")
        self.folded = self._seen
        return True

    def _clip(self, layer: Operator) -> bool:
        if self._stage != "logits" and self.clipping is None:
            return False
        if self.clipping is None:
            self.clipping, self._stage = layer, "ranks"
            warning = (
                f"{layer} follows the logits and clips them, so a class that wins at the head may "
                "only tie in the model; only a proof from the inputs takes that into account"
            )
            self._notes.append(HeadOnly(warning))
            return True
        return isinstance(layer, layers.Quantise)

    def _activation(self, layer: layers.Activation) -> bool:
        stage = _NEXT_STAGE.get((self._stage, layer.function))
        if stage == "tanh":
            self._tanh = layer
        self._stage = stage or self._stage
        return stage is not None

    def _threshold(self, level: Floats) -> bool:
        if self._stage == "sigmoids" and ((level > 0) & (level < 1)).all():
            level = np.log(level / (1 - level))
        elif self._stage != "logits":
            return False
        self._stage, self._thresholded = "decision", True
        uniform = (level == level[0]).all()
        self.logit_threshold = tuple(level[:1].tolist() if uniform else level.tolist())
        return True
