"""What a reader hands over. It only translates; the passes find the head. The reader's duties:

- Write every step as a node, and leave out only what does nothing at inference, such as dropout.
  An activation that is fused into a layer is a node of its own.
- Write whatever it does not understand as `Opaque`, with its real inputs, and never guess. Read
  a step's options through `Attributes`, so that none goes unnoticed.
- Drop the batch axis. Put a Transpose on each side of a channels-last convolution or pool.
- Dequantise weights, set `quantised`, and put a `Quantise` wherever activations are rounded.
- Compute constants only entry by entry in float64, which every machine rounds alike. A matrix
  product would make the hash depend on the BLAS.
- Give a model with one score for two classes a zero row for the first class, and a softmax in
  place of its sigmoid. One output and a sigmoid is read as one label that is on or off.
- Hand over the model's probabilities too, as it computes them, under a name with "prob" in it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from certify.model.graph import Node
from certify.model.runtime import Runtime


@dataclass(frozen=True, eq=False, kw_only=True)
class Translation:
    outputs: Mapping[str, Node]
    # Or the reason that there is none.
    runtime: Runtime | str = "this format has no runtime at hand"
    # The names of the classes, for each output that has them.
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # One for each entry of the flattened input.
    input_names: Sequence[str] | None = None
    quantised: bool = False
    # Whether the file shows that each sample has one class, even if the model ends in a sigmoid.
    categorical: bool = False
    # Why the model has no probabilities, if a softmax of its scores would mean nothing.
    no_probability: str | None = None
