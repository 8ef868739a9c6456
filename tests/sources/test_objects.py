"""Sources in memory."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    Perceptron,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from certify.base.head import Head
from certify.sources import load
from tests.sources.folders import refusal


def samples(classes):
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 4)) + 0.5
    names = np.array(["cat", "dog", "eel", "ant"])
    return features, names[(features @ random.normal(size=(4, classes))).argmax(axis=1)]


def assert_predicts_alike(model, features):
    head = load(model)
    predicted = np.array(head.labels)[(features @ head.weights.T + head.bias).argmax(axis=1)]
    assert len(set(predicted)) > 1
    assert list(predicted) == list(model.predict(features))


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LinearSVC(),
        LinearSVC(fit_intercept=False),
        RidgeClassifier(),
        SGDClassifier(random_state=0),
        Perceptron(),
        LinearDiscriminantAnalysis(),
    ],
    ids=repr,
)
def test_scikit_learn_against_predict(model, classes):
    assert_predicts_alike(model.fit(*samples(classes)), samples(classes)[0])


def test_sparse_coefficients_and_binary_svc():
    assert_predicts_alike(LogisticRegression().fit(*samples(3)).sparsify(), samples(3)[0])
    assert_predicts_alike(SVC(kernel="linear").fit(*samples(2)), samples(2)[0])


def test_estimators_that_are_no_head():
    features, names = samples(3)
    assert "pairs of classes" in refusal(SVC(kernel="linear").fit(features, names))
    assert "not a linear classifier" in refusal(SVC().fit(*samples(2)))
    assert "not a linear classifier" in refusal(DecisionTreeClassifier().fit(features, names))
    assert "not a fitted classifier" in refusal(LogisticRegression())
    assert "not a fitted classifier" in refusal(LinearRegression().fit(features, features))
    assert "several labels" in refusal(RidgeClassifier().fit(features, features > 0))
    assert "pipeline[-1]" in refusal(make_pipeline(LogisticRegression()).fit(features, names))


def test_arrays_lists_tensors_and_layers(weights, bias):
    layer = torch.nn.Linear(3, 5)
    layer.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(bias)})
    heads = [
        load(weights, bias=bias),
        load(weights.T, bias=list(bias), transpose=True),
        load(weights.tolist(), bias=bias),
        load(layer.weight, bias=layer.bias),
        load(layer),
        load(torch.nn.Sequential(torch.nn.ReLU(), layer)),
        load({"W": weights, "b": bias}),
    ]
    expected = Head(weights, bias).sha256
    weights += 1
    layer.weight.data += 1
    assert {head.sha256 for head in heads} == {expected}
    assert all(head.origin.source is None for head in heads)


def test_a_head_is_returned_as_it_is(weights):
    head = Head(weights)
    assert load(head) is head
    assert "does not apply" in refusal(head, transpose=True)


@pytest.mark.parametrize("source", [None, 3, [[1, 2], [3]], [1, 2], [["a"], ["b"]], b"x", ""])
def test_other_objects_are_refused(source):
    assert refusal(source)
