"""The program that runs a user's model as it is: onnxruntime, LiteRT, Keras or the live object."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel.floats import Floats
from certify.model.graph import Node


@dataclass(frozen=True, eq=False, kw_only=True)
class Runtime:
    name: str
    # The nodes whose values it can show, each with whatever the reader knows it by.
    keys: Mapping[Node, Any]
    # From an entry, a float32 batch for it and some keys, to a batch of real numbers for each key.
    # A label is given as the index of its class. It starts the runtime when it is first called.
    evaluate: Callable[[Node, Floats, list[Any]], Sequence[ArrayLike]]
    # The nodes at which it can be fed, best first.
    entries: Sequence[Node]
    # The same from real inputs of any type and size, by name, for a model that has several.
    evaluate_named: Callable[[Mapping[str, Any], list[Any]], Sequence[ArrayLike]] | None = None
    # Whether it makes up values for the model's other inputs, so that any one entry will do.
    fills_inputs: bool = False
    # Whether it takes seconds to start, however small the model is.
    starts_slowly: bool = False
    # The narrowest float type that it computes in.
    precision: str = "float32"

    def values(self, entry: Node, batch: ArrayLike, wanted: Sequence[Node]) -> list[Floats]:
        """Samples may come flattened. Raises whatever the runtime does."""
        samples = np.asarray(batch, np.float32)
        samples = samples.reshape(len(samples), *(entry.shape or samples.shape[1:]))
        found = self.evaluate(entry, samples, [self.keys[node] for node in wanted])
        return [np.asarray(values, np.float64) for values in found]


def as_integers(values: Floats) -> Floats:
    """A sample of whole numbers stays. Any other becomes zeros and ones, which are safe indices."""
    return (values > 0).astype(float) if (values % 1).any() else values
