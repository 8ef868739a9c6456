"""Random Keras models are either read as Keras runs them, or refused by name."""

import os
import re
from collections import Counter

import numpy as np
import pytest

from certify.kernel.errors import InputError
from certify.model.operators import Opaque
from certify.sources import load
from tests.sources.random_keras import UNREAD, draw_model, keras
from tests.sources.recorded import from_inputs

COUNT = int(os.environ.get("CERTIFY_RANDOM_MODELS", "20"))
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
    counts, failures = Counter(), []
    for seed in range(COUNT):
        try:
            counts[outcome(seed, tmp_path / "model.keras")] += 1
        except (AssertionError, InputError) as error:
            failures.append(f"seed {seed}: {error}")
    print(f"{dict(counts)}, failed: {len(failures)}")
    if failures:
        pytest.fail("\n".join(failures))
    assert counts["agreed"] > 0.7 * COUNT
