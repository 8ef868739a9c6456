"""Files that skl2onnx, onnxruntime's quantiser and its optimiser wrote, against onnxruntime."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from skl2onnx import to_onnx
from sklearn import linear_model, naive_bayes
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC
from torch import nn

from certify.sources import load
from tests.sources.folders import refusal
from tests.sources.onnx_files import export, features_of, logits_of, outputs_of
from tests.sources.random_models import Step

_random = np.random.default_rng(0)
X = np.maximum(_random.normal(size=(120, 5)), 0).astype(np.float32)
_scores = (X - X.mean(axis=0)) @ _random.normal(size=(5, 4))
TARGETS = {
    "multiclass": np.array(["ant", "bee", "cat", "dog"])[_scores.argmax(axis=1)],
    "binary": np.where(_scores[:, 0] > 0, 7, 3),
    "multi-label": (_scores > 0).astype(int),
}
ESTIMATORS = {
    "logistic": linear_model.LogisticRegression,
    "ridge": linear_model.RidgeClassifier,
    "multinomial": naive_bayes.MultinomialNB,
    "bernoulli": naive_bayes.BernoulliNB,
    "complement": naive_bayes.ComplementNB,
    "sgd": lambda: linear_model.SGDClassifier(random_state=0),
    "sgd log": lambda: linear_model.SGDClassifier("log_loss", alpha=0.1, random_state=0),
    "mlp": lambda: MLPClassifier(6, max_iter=20, learning_rate_init=0.1, random_state=0),
    "one against rest": lambda: OneVsRestClassifier(linear_model.LogisticRegression()),
    "svc against rest": lambda: OneVsRestClassifier(LinearSVC()),
}


def converted(tmp_path, estimator, target):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        onnx.save(to_onnx(estimator.fit(X, TARGETS[target]), X[:1]), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("target", ["multiclass", "binary"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_classifier_predicts_its_labels(name, target, tmp_path):
    path = converted(tmp_path, ESTIMATORS[name](), target)
    head = load(path)
    predicted = [head.labels[k] for k in logits_of(head, features_of(head, X)).argmax(axis=1)]
    assert predicted == list(map(str, outputs_of(path, X)[0]))
    assert len(set(predicted)) > 1
    assert head.graph.self_test.ran
    assert not head.multi_label
    assert "left out" not in " ".join(head.origin.warnings)


@pytest.mark.parametrize("name", ["ridge", "mlp", "one against rest"])
def test_multi_label_classifier(name, tmp_path):
    path = converted(tmp_path, ESTIMATORS[name](), "multi-label")
    head = load(path)
    assert head.multi_label
    assert head.graph.logit_threshold == (0,)
    assert np.array_equal(logits_of(head, features_of(head, X)) > 0, outputs_of(path, X)[0])


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler])
@pytest.mark.parametrize("name", ["logistic", "mlp"])
def test_scaler_first_is_warned_of(scaler, name, tmp_path):
    pipeline = make_pipeline(scaler(), ESTIMATORS[name]())
    head = load(converted(tmp_path, pipeline, "multiclass"))
    assert "--input-lower" in " ".join(head.origin.warnings)
    np.testing.assert_allclose(head.graph.forward(X), pipeline.predict_proba(X).argmax(axis=1))


def test_clipped_probabilities_are_refused(tmp_path):
    estimator = linear_model.SGDClassifier("modified_huber", random_state=0)
    assert "has no head" in refusal(converted(tmp_path, estimator, "binary"))


IMAGES = np.random.default_rng(1).normal(size=(40, 1, 6, 6)).astype(np.float32)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": IMAGES}])

    def get_next(self):
        return next(self.batches, None)


def network(*ending):
    torch.manual_seed(0)
    front = nn.Conv2d(1, 3, 3), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten()
    return nn.Sequential(*front, nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 4), *ending)


def quantised(tmp_path, model, form, per_channel=False):
    plain, path = export(tmp_path / "float.onnx", model, (1, 1, 6, 6)), tmp_path / "int8.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(plain, path, per_channel=per_channel)
    else:
        kind = quantization.QuantType.QInt8 if form == "QDQ" else quantization.QuantType.QUInt8
        options = {"quant_format": quantization.QuantFormat[form], "activation_type": kind}
        quantization.quantize_static(plain, path, Calibration(), per_channel=per_channel, **options)
    return path


def optimised(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimised.onnx"))
    onnxruntime.InferenceSession(str(path), options)
    return path.with_name("optimised.onnx")


@pytest.mark.parametrize("optimise", [False, True])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_quantised_network(form, per_channel, optimise, tmp_path):
    model = network()
    path = quantised(tmp_path, model, form, per_channel)
    path = optimised(path) if optimise else path
    head, weights = load(path), model[-1].weight.detach().numpy()
    assert 0 < np.abs(head.weights - weights).max() <= np.abs(weights).max() / 127
    assert "dequantised weights" in head.origin.warnings[0]
    assert head.graph.self_test.note.startswith("the whole model")
    # The quantiser drops the ReLU where the range of the integers implies it.
    assert (head.own_range.lower == 0).all()
    logits = logits_of(head, features_of(head, IMAGES))
    np.testing.assert_allclose(logits, outputs_of(path, IMAGES)[0], atol=0.01)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_quantised_endings(form, tmp_path):
    assert load(quantised(tmp_path, network(nn.ReLU()), form)).graph.clipping
    assert load(quantised(tmp_path, network(nn.Sigmoid()), form)).multi_label
    assert not load(quantised(tmp_path, network(nn.Softmax(1)), form)).graph.clipping


@pytest.mark.parametrize("varying", [(), (0, 1)])
def test_optimiser_keeps_the_head(varying, tmp_path):
    last_token = nn.Sequential(nn.LayerNorm(5), nn.Linear(5, 4), Step(lambda x: x[:, -1]))
    for model, shape, axes in ((network(), (1, 1, 6, 6), ()), (last_token, (2, 3, 5), varying)):
        path = export(tmp_path / "m.onnx", model, shape, varying=axes)
        before, after = load(path), load(optimised(path))
        assert (after.sha256, after.own_range) == (before.sha256, before.own_range)
        assert after.own_range is not None
        assert after.graph.self_test.ran


@pytest.mark.parametrize("accuracy", [0, 4])
@pytest.mark.parametrize("symmetric", [False, True])
def test_weights_in_blocks_of_four_bits(symmetric, accuracy, tmp_path):
    """The quantiser's own kernel packs them. The last of three blocks is cut short."""
    weights, x = _random.normal(size=(2, 40, 5)).astype(np.float32)
    stored = {
        "codes": np.zeros((5, 3, 8), np.uint8),
        "scales": np.zeros(5 * 3, np.float32),
        "zeros": np.zeros(5 * 2, np.uint8),
    }
    quantize_matmul_4bits(
        stored["codes"], weights, *list(stored.values())[1:], 16, 5, 40, symmetric
    )
    helper, options = onnx.helper, {"K": 40, "N": 5, "bits": 4, "block_size": 16}
    inputs = ["x", "codes", "scales", "" if symmetric else "zeros", "", "bias"]
    node = helper.make_node(
        "MatMulNBits", inputs, ["y"], domain="com.microsoft", accuracy_level=accuracy, **options
    )
    graph = helper.make_graph(
        [node],
        "blocks",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 40])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 5])],
        [onnx.numpy_helper.from_array(v, k) for k, v in (stored | {"bias": x[0]}).items()],
    )
    versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=versions, ir_version=9), tmp_path / "m.onnx")
    head, (logits,) = load(tmp_path / "m.onnx"), outputs_of(tmp_path / "m.onnx", x.T.copy())
    assert 0 < np.abs(head.weights - weights.T).max() <= np.abs(weights).max() / 7
    np.testing.assert_allclose(logits_of(head, x.T), logits, atol=0.2 if accuracy else 1e-4)
    assert head.graph.self_test.ran and "dequantised weights" in head.origin.warnings[0]


@pytest.mark.parametrize("target", ["multiclass", "binary"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_probabilities_are_the_files_own_or_unknown(name, target, tmp_path):
    path = converted(tmp_path, ESTIMATORS[name](), target)
    head, (_, rows) = load(path), outputs_of(path, X)
    is_softmax = name in ("logistic", "multinomial", "bernoulli", "complement", "mlp")
    if is_softmax or (target == "binary" and name in ("sgd log", "one against rest")):
        assert head.origin.unknown_probability is None
        logits = logits_of(head, features_of(head, X)) / head.origin.temperature
        expected = [list(row.values()) for row in rows]
        np.testing.assert_allclose(torch.tensor(logits).softmax(1), expected, atol=1e-4)
    else:
        assert head.origin.unknown_probability
