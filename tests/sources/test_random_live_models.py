"""Random modules and estimators are read as they compute, or refused by name.

CERTIFY_RANDOM_MODELS sets how many of each are drawn; `pytest -s` prints how they fared.
"""

import os
import re
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from certify.kernel.errors import InputError
from certify.model.graph import ancestors, evaluate
from certify.model.operators import Opaque
from certify.sources import load
from tests.sources.drawn_estimators import draw_estimator
from tests.sources.drawn_modules import draw_module

COUNT = int(os.environ.get("CERTIFY_RANDOM_MODELS", "40"))
HIDDEN = {"relu": lambda x: x.clip(0), "tanh": np.tanh, "logistic": expit, "identity": np.array}
# Both libraries warn of options that are odd, and of fits that are cut short.
pytestmark = pytest.mark.filterwarnings("ignore")


def require_few_refusals(check):
    outcomes = Counter()
    for seed in range(COUNT):
        try:
            outcomes[check(seed)] += 1
        except Exception as error:
            error.add_note(f"with the seed {seed}")
            raise
    print(dict(outcomes))
    assert outcomes["agreed"] > COUNT / 3 > outcomes["refused by name"]


def outcome_of_the_body(head, inputs, expected):
    """The graph must give the features that the runtime does, unless it has an opaque node."""
    if head.own_range is not None and hasattr(head.own_range, "lower"):
        assert (head.own_range.lower - 1e-9 <= expected).all()
        assert (expected <= head.own_range.upper + 1e-9).all()
    if any(isinstance(node.operator, Opaque) for node in ancestors([head.graph.features])):
        return "agreed after an opaque node"
    found = head.graph.forward(inputs(), stop=head.graph.features)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)
    return "agreed"


def check_module(seed):
    module, shape = draw_module(seed)
    try:
        head = load(module, input_shape=shape)
    except InputError as error:
        if not re.search("has no head.*(gelu|softmax across the batch|product)", str(error)):
            raise
        return "refused by name"
    assert head.graph.self_test.ran
    x = 2 * torch.randn(11, *shape, dtype=torch.float64)
    with torch.no_grad():
        features, outputs = module.double()[:-2](x).numpy(), module(x).numpy()
    logits = head.scale * (features @ head.weights.T + head.bias)
    if outputs.ndim == 1:
        assert np.array_equal(outputs, logits.argmin(1) if head.argmin else logits.argmax(1))
    else:
        (found,) = evaluate({head.graph.logits: logits}, [head.graph.output])
        np.testing.assert_allclose(found, outputs, rtol=1e-6, atol=1e-6)
    return outcome_of_the_body(head, x.numpy, features)


def entries(columns, rows):
    """Raw rows as the graph takes them. A column of text that the model drops is any number."""
    blocks = []
    for column, values in zip(columns, np.asarray(rows, object).T, strict=True):
        if column.categories:
            # An imputer may have turned True into 1 before the encoder saw it.
            texts = [str(x) if str(x) in column.categories else str(int(x)) for x in values]
            blocks += [[text == category for text in texts] for category in column.categories]
        else:
            blocks.append([7 if isinstance(x, str) else x for x in values])
    return np.array(blocks, float).T


def features_of(model, rows):
    x = model[:-1].transform(rows) if len(model) > 1 else rows
    x = np.asarray(x.toarray() if hasattr(x, "toarray") else x, float)
    for k in range(len(getattr(model[-1], "coefs_", ())) - 1):
        x = HIDDEN[model[-1].activation](x @ model[-1].coefs_[k] + model[-1].intercepts_[k])
    return x


def check_estimator(seed):
    model, rows = draw_estimator(seed)
    try:
        head = load(model)
    except InputError as error:
        if not re.search("DecisionTreeClassifier is not|SVC are votes|not labels that", str(error)):
            raise
        return "refused by name"
    assert head.graph.self_test.ran
    features = features_of(model, rows)
    logits = head.scale * (features @ head.weights.T + head.bias)
    predicted = model.predict(rows)
    if head.multi_label:
        gaps = logits - head.graph.logit_threshold
        assert ((gaps > 0) == predicted)[np.abs(gaps) > 1e-9].all()
    else:
        chosen = logits[range(len(logits)), [head.labels.index(label) for label in predicted]]
        np.testing.assert_allclose(chosen, logits.max(axis=1), atol=1e-9)
        if head.origin.unknown_probability is None:
            probabilities = softmax(logits / head.origin.temperature, axis=1)
            np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=1e-7)
    columns = head.graph.inputs[0].operator.columns
    return outcome_of_the_body(head, lambda: entries(columns, rows), features)


def test_random_modules():
    require_few_refusals(check_module)


def test_random_estimators():
    require_few_refusals(check_estimator)
