"""The files that Keras and the TFLite converter wrote, and what their runtimes computed."""

from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parent / "fixtures" / "keras"


def recorded(name):
    return np.load(FIXTURES / f"{name}.npz")


def from_features(head, features):
    """The model's outputs, by way of the head's own weights."""
    logits = head.scale * (features @ head.weights.T + head.bias)
    return head.chain.forward(logits, head.graph.logits)


def from_inputs(head, inputs):
    return from_features(head, head.chain.forward(inputs, stop=head.graph.features))
