"""Random Keras models are either read as Keras runs them, or refused by name."""

import re

import numpy as np
import pytest

from certify.model.operators import Opaque
from certify.sources import load
from tests.sources.random_keras import UNREAD, draw_model, keras
from tests.sources.recorded import from_inputs
from tests.sources.tally import share_agreed

# Keras's own use of NumPy, torch and HDF5.
pytestmark = pytest.mark.filterwarnings("ignore:::keras")


def outcome(seed, path):
    random = np.random.default_rng(seed)
    model = draw_model(random)
    model.save(path)
    head = load(path)
    if opaque := [layer.operator for layer in head.graph.layers if isinstance(layer, Opaque)]:
        assert all(re.search(UNREAD, name) for name in opaque), opaque
        return "refused by name"
    samples = random.normal(0, 1.5, (6, *model.input_shape[1:])).astype(np.float32)
    wanted = keras.ops.convert_to_numpy(model(samples, training=False))
    np.testing.assert_allclose(from_inputs(head, samples), wanted, atol=5e-4, rtol=5e-4)
    assert head.graph.self_test.ran, head.graph.self_test.note
    return "agreed"


def test_random_models(tmp_path):
    assert share_agreed(outcome, tmp_path / "model.keras", usually=20) > 0.7
