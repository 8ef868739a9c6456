"""The files that Keras and the TFLite converter wrote, and what their runtimes computed."""

from pathlib import Path

import numpy as np

from certify.model.operators import Convolution

FIXTURES = Path(__file__).parent / "fixtures" / "keras"


def recorded(name):
    return np.load(FIXTURES / f"{name}.npz")


def from_features(head, features):
    """The model's outputs, by way of the head's own weights."""
    if isinstance(head.graph.head.operator, Convolution):
        features = features.reshape(len(features), -1)
    logits = head.scale * (features @ head.weights.T + head.bias)
    return head.graph.forward(logits, head.graph.logits)


def from_inputs(head, inputs):
    return from_features(head, head.graph.forward(inputs, stop=head.graph.features))
