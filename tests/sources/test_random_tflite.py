"""Random TFLite models are either read as LiteRT runs them, or refused by name."""

import numpy as np

from certify.model.graph import evaluate
from certify.model.operators import Opaque, Quantise
from certify.sources import load
from tests.sources.random_tflite import draw_model
from tests.sources.recorded import from_inputs
from tests.sources.tally import share_agreed

FORMS = ("float", "int8", "int8 weights")


def outcome(seed, path):
    random, form = np.random.default_rng(seed), FORMS[seed % len(FORMS)]
    model = draw_model(random)
    samples = random.normal(0, 1.5, (12, *model.shape(model.input)[1:])).astype(np.float32)
    per_channel = random.random() < 0.5
    if form == "int8":
        model = model.quantised(samples[:8], per_channel)
    elif form == "int8 weights":
        model = model.with_int8_weights(per_channel)
    path.write_bytes(model.content())
    head = load(path)
    assert head.graph.self_test.ran, head.graph.self_test.note
    if opaque := [layer.operator for layer in head.graph.layers if isinstance(layer, Opaque)]:
        assert set(opaque) == {"ABS"}
        return "refused by name"
    # The twin has the same real weights and ends, and rounds nothing, so the match is close.
    twin = model.unrounded()
    wanted = twin.run(samples)[twin.output][:, 0]
    # The head's own logits do not saturate, as int8 ones do.
    found = head.graph.forward(samples) if form == "int8" else from_inputs(head, samples)
    np.testing.assert_allclose(found, wanted, atol=2e-4, rtol=2e-4)
    if form == "int8":
        assert_grids_hold_the_runtimes_values(model, head.graph, samples)
    return "agreed"


def assert_grids_hold_the_runtimes_values(model, graph, samples):
    values, keys = model.run(samples), graph.runtime.keys
    rounded = [node for node in graph.nodes if isinstance(node.operator, Quantise) and node in keys]
    assert rounded[0].inputs == graph.inputs and rounded[-1] is graph.output
    for node in rounded:
        grid = node.operator
        given = {x: values[keys[x]] for x in graph.nodes if x in keys and x is not node}
        [ideal] = evaluate({graph.inputs[0]: samples} | given, [node])
        found = values[keys[node]].reshape(ideal.shape)
        assert grid.upper - grid.lower == 255 * grid.step
        assert np.array_equal(np.round(found / grid.step) * grid.step, found)
        assert np.abs(found - ideal).max() <= 2 * grid.step, node.inputs[0].operator


def test_random_models(tmp_path):
    assert share_agreed(outcome, tmp_path / "model.tflite", usually=24) > 0.8
