"""A model as a chain of layers, whatever format it came in.

A reader builds `Chain(input_shape, layers)` from certify.model.graph import HeadedGraph, Node
from certify.model.graph import SelfTest as SelfTest
from certify.model.operators, tests it with
certify.sources.chains.self_test where it has a runtime, and hands it to
certify.sources.chains.several, which chooses an output and finds its head. The reader's duties:

- List every step from the input to one output, in order. Leave out only what does nothing at
  inference, such as dropout. An activation that is fused into a layer is a layer of its own.
- Write whatever it does not understand as `Opaque`, and never guess. Where the model is no
  chain (a residual sum, several inputs), one Opaque stands for everything up to that point.
- Drop the batch axis. Put a Transpose on each side of a channels-last convolution or pool.
- Dequantise weights, set `quantised`, and put a `Quantise` wherever activations are rounded.
- Compute constants only entry by entry in float64, which every machine rounds alike. A matrix
  product would make the hash depend on the BLAS.
- Give a model with one score for two classes a zero row for the first class, and a softmax in
  place of its sigmoid. One output and a sigmoid is read as one label that is on or off.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.model.graph import HeadedGraph, Node
from certify.model.graph import SelfTest as SelfTest
from certify.model.operators import Operator, Shape


@dataclass(frozen=True, eq=False)
class Chain:
    """In a Head, the model is `before_head`, the Head with its soft cap, then `after_head`."""

    # Of one sample; None if it is unknown or varies. A flattened input is in C order.
    input_shape: Shape | None
    layers: Sequence[Operator]
    quantised: bool = field(default=False, kw_only=True)
    self_test: SelfTest = field(default=SelfTest(), kw_only=True)

    # The rest is filled in by `read_last_layer`.
    # The positions of the head's Dense and of the layers after it that are folded into the Head.
    head: range = field(default=range(0), kw_only=True)
    # A ReLU or clip in `after_head`. It makes ties, so the head alone does not say who wins.
    clipping: Operator | None = field(default=None, kw_only=True)
    # What a multi-label model compares its logits with: one number, or one for each class.
    logit_threshold: tuple[float, ...] = field(default=(0.0,), kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))

    @property
    def before_head(self) -> Sequence[Operator]:
        """From the model's input to the head's features."""
        return self.layers[: self.head.start]

    @property
    def after_head(self) -> Sequence[Operator]:
        """From the logits to the output. All but `clipping` keep the order, or decide by it."""
        return self.layers[self.head.stop :]

    @cached_property
    def shapes(self) -> tuple[Shape | None, ...]:
        """The shape of each layer's input, and then of the output."""
        shapes = [self.input_shape]
        for layer in self.layers:
            try:
                shapes.append(layer.shape_after(shapes[-1]))
            except (ValueError, IndexError) as error:
                raise InputError(
                    f"{layer} does not fit an input of shape {shapes[-1]}: {error}"
                ) from error
        return tuple(shapes)

    def forward(self, batch: Floats, start: int = 0, stop: int | None = None) -> Floats:
        """Runs `layers[start:stop]` in float64. Samples of a known shape may come flattened."""
        x: Floats = np.asarray(batch, np.float64)
        shape = self.shapes[start]
        x = x if shape is None else x.reshape(len(x), *shape)
        with np.errstate(all="ignore"):
            for layer in self.layers[start:stop]:
                x = layer.apply(x)
        return x

    def graph(self) -> HeadedGraph:
        nodes = [Node.input(self.input_shape)]
        for layer, shape in zip(self.layers, self.shapes[1:], strict=True):
            nodes.append(Node(layer, (nodes[-1],), shape))
        return HeadedGraph(
            nodes[-1],
            head=nodes[self.head.start + 1],
            logits=nodes[self.head.stop],
            tail=tuple(nodes[self.head.stop + 1 :]),
            clipping=self.clipping,
            logit_threshold=self.logit_threshold,
            quantised=self.quantised,
            self_test=self.self_test,
        )
