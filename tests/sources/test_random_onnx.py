"""A random ONNX model is read as onnxruntime runs it, or what stands in the way is named.

CERTIFY_RANDOM_MODELS sets how many are drawn. With -s, the outcomes are counted.
"""

import os
import re
from collections import Counter

import numpy as np
import onnx
import pytest

from certify.kernel.errors import InputError
from certify.model.graph import Graph, evaluate
from certify.model.operators import Opaque, Quantise
from certify.sources import load
from certify.sources.formats.onnx import translate
from tests.sources.onnx_files import logits_of
from tests.sources.random_onnx import RandomModel, run

COUNT = int(os.environ.get("CERTIFY_RANDOM_MODELS", "100"))


def with_rounding(layer, inputs):
    y = layer.apply(*inputs)
    return np.round(y / layer.step) * layer.step if isinstance(layer, Quantise) else y


def require_same_function(graph, model):
    """On the first sample of each batch. The others differ, so a mixing of samples would show."""
    (found,) = evaluate({graph.inputs[0]: model.feeds[:, 0]}, [graph.output], with_rounding)
    found = found.reshape(len(found), -1)
    runs = run(model.proto(), model.feeds)
    expected = np.array([y.reshape(model.feeds.shape[1], -1)[0] for (y,) in runs])
    close = np.isclose(found, expected, rtol=2e-3, atol=2e-4, equal_nan=True).all(axis=1)
    # float32 may put a value on the other side of a step, or make a tie.
    has_steps = expected.dtype.kind == "i" or any(isinstance(x, Quantise) for x in graph.layers)
    assert close.mean() >= (0.75 if has_steps else 1)


def require_same_winners(head, model):
    for features, output in run(model.proto([model.features, model.output]), model.feeds):
        if features.shape != (model.feeds.shape[1], head.shape[1]) or head.multi_label:
            continue
        logits = logits_of(head, features)[0] * (-1 if head.argmin else 1)
        if head.graph.clipping:
            logits = head.graph.clipping.apply(logits)
        winner = output.flat[0] if output.dtype.kind == "i" else output[0].argmax()
        assert logits[winner] >= logits.max() - 1e-3 * (1 + np.abs(logits).max())


def outcome(model, path):
    onnx.save(model.proto(), path)
    graph = Graph(translate(path).outputs[model.output])
    opaque = [layer.operator for layer in graph.layers if isinstance(layer, Opaque)]
    ops = {node.op_type for node in model.nodes}
    assert all(name.split()[0] in ops for name in opaque)
    if not opaque and graph.input_shape == model.shape:
        require_same_function(graph, model)
    try:
        head = load(path)
    except InputError as error:
        assert re.search(r"has no head.*( follows |output comes from)", str(error))
        return "refused by name"
    assert head.graph.self_test.ran, head.graph.self_test.note
    require_same_winners(head, model)
    return "head agreed, after a named opaque node" if opaque else "agreed"


@pytest.mark.parametrize(
    ("seed", "expected"),
    [(1464, "refused by name"), (1900, "agreed")],
    ids=["dilated pool with auto_pad", "rounded twice"],
)
def test_rare_models(seed, expected, tmp_path):
    assert outcome(RandomModel(seed), tmp_path / "model.onnx") == expected


def test_agrees_or_refuses_by_name(tmp_path):
    outcomes, failures = Counter(), []
    for seed in range(COUNT):
        model = RandomModel(seed)
        try:
            outcomes[outcome(model, tmp_path / "model.onnx")] += 1
        except (AssertionError, InputError, ValueError) as error:
            failures.append(f"seed {seed}: {error}")
    print(dict(outcomes), f"failed: {len(failures)}")
    assert not failures
    assert outcomes["agreed"] > COUNT / 2
