"""scikit-learn models, against their own predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE, SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    Perceptron,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import certify
from certify.kernel.errors import InputError
from certify.model.head import Head
from certify.model.operators import Activation, Column
from certify.sources import load
from certify.sources.live import sklearn_classifiers
from tests.sources.folders import refusal
from tests.sources.recorded import from_features, from_inputs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def samples(classes):
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 4)) + 0.5
    names = np.array(["cat", "dog", "eel", "ant"])
    return features, names[(features @ random.normal(size=(4, classes))).argmax(axis=1)]


def perceptron(activation="relu"):
    return MLPClassifier((6, 5), activation, solver="lbfgs", max_iter=20, random_state=0)


def assert_predicts_alike(model, features):
    before = pickle.dumps(model)
    head = load(model)
    assert pickle.dumps(model) == before
    predicted = np.array(head.labels)[from_inputs(head, np.asarray(features)).astype(int)]
    assert len(set(predicted)) > 1
    assert list(predicted) == list(model.predict(features))
    assert head.chain.self_test.ran
    return head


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
        OneVsRestClassifier(LogisticRegression()),
        OneVsRestClassifier(SVC(kernel="linear")),
        make_pipeline(MinMaxScaler(), MultinomialNB(fit_prior=False)),
        make_pipeline(MinMaxScaler(), ComplementNB()),
        RFE(LogisticRegression(), n_features_to_select=2),
        GridSearchCV(make_pipeline(StandardScaler(), LinearSVC()), {"linearsvc__C": [1]}, cv=2),
        *map(perceptron, ["relu", "tanh", "logistic", "identity"]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_classifiers(model, classes):
    assert_predicts_alike(model.fit(*samples(classes)), samples(classes)[0])


def test_sparse_coefficients_and_binary_svc():
    assert_predicts_alike(LogisticRegression().fit(*samples(3)).sparsify(), samples(3)[0])
    assert_predicts_alike(SVC(kernel="linear").fit(*samples(2)), samples(2)[0])


def test_the_head_is_the_coefficients_as_they_are():
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(*samples(3))
    expected = Head(model[-1].coef_, model[-1].intercept_).sha256
    assert load(model).sha256 == load(model[-1]).sha256 == expected
    assert not load(model[-1]).origin.warnings


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler(copy=False)],
        [StandardScaler(with_mean=False)],
        [StandardScaler(with_std=False), "passthrough"],
        [preprocessing.RobustScaler(), preprocessing.MaxAbsScaler()],
        [MinMaxScaler((-1, 2), clip=True)],
        [SimpleImputer(), make_pipeline(StandardScaler(), PCA(3, whiten=True))],
        [TruncatedSVD(3), preprocessing.Normalizer()],
        [SelectKBest(k=3), preprocessing.FunctionTransformer()],
        [make_column_transformer((StandardScaler(), [2, 0]), remainder="passthrough")],
    ],
    ids=lambda steps: type(steps[0]).__name__,
)
def test_pipelines_are_whole_chains(steps):
    features, names = samples(3)
    raw = features * [1, 10, 100, 1] + 50
    model = make_pipeline(*steps, LogisticRegression(C=1e4)).fit(raw.copy(), names)
    head = load(model)
    assert head.chain.input_shape == (4,) and "whole model" in head.chain.self_test.note
    scores = head.graph.forward(raw, stop=head.graph.logits)
    np.testing.assert_allclose(scores, model.decision_function(raw.copy()), atol=1e-8)


def test_a_scaler_before_the_head_is_pointed_out():
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(*samples(3))
    [warning] = load(model).origin.warnings
    assert "standardscaler" in warning and "--input-lower" in warning


def test_columns_that_are_chosen_by_name():
    features, names = samples(3)
    frame = pd.DataFrame(features, columns=list("abcd"))
    columns = make_column_transformer((MinMaxScaler(), ["d", "a"]), ("passthrough", ["b"]))
    assert_predicts_alike(make_pipeline(columns, LinearSVC()).fit(frame, names), frame)


def test_the_head_after_steps_that_are_not_understood():
    features, names = samples(3)
    squares = preprocessing.PolynomialFeatures()
    model = make_pipeline(squares, StandardScaler(), LogisticRegression()).fit(features, names)
    head = load(model)
    assert list(
        np.take(head.labels, from_features(head, model[:-1].transform(features)).astype(int))
    ) == list(model.predict(features))
    assert "PolynomialFeatures" in str(head.chain.layers[0]) and head.chain.self_test.ran

    texts = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(["aa bb", "bb cc", "dd"], [0, 1, 2])
    head = load(texts)
    assert (set(head.own_range.lower), set(head.own_range.upper)) == ({0}, {1})
    assert head.chain.self_test.ran


@pytest.mark.parametrize(
    "model",
    [
        RidgeClassifier(),
        perceptron(),
        OneVsRestClassifier(LinearSVC()),
        make_pipeline(StandardScaler(), MultiOutputClassifier(LogisticRegression())),
    ],
    ids=lambda model: type(model).__name__,
)
def test_multi_label(model):
    features = samples(3)[0]
    head = load(model.fit(features, (features[:, :3] > 0.4).astype(int)))
    assert head.multi_label and head.shape[0] == 3 and head.chain.self_test.ran
    assert np.array_equal(from_inputs(head, features), model.predict(features))


def test_one_label_alone_and_labels_that_never_change():
    features = samples(3)[0]
    tags = np.column_stack([features[:, 0] > 0, np.zeros(200), np.ones(200)]).astype(int)
    for model in (
        OneVsRestClassifier(LogisticRegression()).fit(features, tags),
        MultiOutputClassifier(LogisticRegression()).fit(features, tags[:, :1]),
    ):
        assert np.array_equal(from_inputs(load(model), features), model.predict(features))


def test_a_subclass_that_predicts_otherwise_is_refused():
    class Cautious(LogisticRegression):
        def predict(self, x):
            return self.classes_[(self.decision_function(x) + np.array([3, 0, 0])).argmax(axis=1)]

    class Warm(LogisticRegression):
        def decision_function(self, x):
            return super().decision_function(x) / 2

    for model in (Cautious(), Warm()):
        assert "disagree" in refusal(model.fit(*samples(3)))


def test_estimators_that_are_no_head():
    features, names = samples(3)
    for model, cause in [
        (SVC(kernel="linear"), "pairs of classes"),
        (DecisionTreeClassifier(), "not a linear classifier"),
        (OneVsOneClassifier(LinearSVC()), "not a linear classifier"),
        (CalibratedClassifierCV(LinearSVC(), cv=2), "not a linear classifier"),
        (OneVsRestClassifier(SVC()), "each class has a SVC"),
        (GridSearchCV(LinearSVC(), {"C": [1]}, cv=2, refit=False), "refit=True"),
    ]:
        assert cause in refusal(model.fit(features, names))
    assert "not a linear classifier" in refusal(SVC().fit(*samples(2)))
    assert "not a fitted classifier" in refusal(LogisticRegression())
    assert "not a fitted classifier" in refusal(make_pipeline(StandardScaler(), LinearSVC()))
    assert "not a fitted classifier" in refusal(LinearRegression().fit(features, features))
    fitted = LinearSVC().fit(features, names)
    assert "not fitted" in refusal(make_pipeline(StandardScaler(), fitted))


def test_a_method_of_its_own_is_refused_even_where_no_sample_shows_it():
    model = LogisticRegression().fit(*samples(3))
    model.predict = lambda x: np.where(x[:, 0] > 1e6, "cat", LogisticRegression.predict(model, x))
    assert "a predict of its own" in refusal(model)


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (LogisticRegression(), 2),
        (LogisticRegression(), 3),
        (LogisticRegressionCV(Cs=1, cv=2), 3),
        (LinearDiscriminantAnalysis(), 2),
        (SGDClassifier("log_loss", alpha=1, random_state=0), 2),
        (OneVsRestClassifier(LogisticRegression()), 2),
        (perceptron(), 2),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probabilities_that_are_a_softmax(model, classes):
    features, names = samples(classes)
    head = load(model.fit(features, names))
    assert head.origin.unknown_probability is None
    logits = head.graph.forward(features, stop=head.graph.logits) / head.origin.temperature
    np.testing.assert_allclose(softmax(logits, axis=1), model.predict_proba(features), atol=1e-9)


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (OneVsRestClassifier(LogisticRegression()), 3),
        (SGDClassifier("log_loss", random_state=0), 3),
        (SGDClassifier("modified_huber", random_state=0), 2),
        (SGDClassifier(random_state=0), 2),
        (LinearSVC(), 3),
    ],
)
def test_other_probabilities_are_refused(model, classes):
    head = load(model.fit(*samples(classes)))
    with pytest.raises(InputError, match="probabilit"):
        certify.prove(head, min_probability=0.5)


def test_the_self_test_compares_probabilities(monkeypatch):
    monkeypatch.setattr(sklearn_classifiers, "_link", lambda _: [Activation("softmax")])
    assert "disagree" in refusal(SGDClassifier("log_loss", alpha=1).fit(*samples(3)))


def patients():
    features, names = samples(3)
    frame = pd.DataFrame({"age": 50 + 9 * features[:, 0], "smoker": names, "dose": features[:, 1]})
    return frame, np.where(features[:, 0] > 0.5, names, "none")


def test_an_encoded_column_is_an_entry_for_each_category():
    frame, names = patients()
    columns = make_column_transformer(
        (preprocessing.OneHotEncoder(drop="first"), ["smoker"]),
        (StandardScaler(), ["age"]),
        remainder="passthrough",
    )
    model = make_pipeline(columns, LogisticRegression()).fit(frame, names)
    graph = load(model).graph
    assert graph.input_names == ["age", "smoker=cat", "smoker=dog", "smoker=eel", "dose"]
    assert graph.inputs[0].operator.columns[1] == Column("smoker", ("cat", "dog", "eel"))
    rows = np.column_stack([frame.age, pd.get_dummies(frame.smoker), frame.dose])
    for predicted in (graph.forward(rows), graph.run(rows)):
        assert list(model.classes_[predicted.astype(int)]) == list(model.predict(frame))


@pytest.mark.parametrize("options", [{}, {"max_categories": 2}])
def test_encoded_columns_alone_lie_between_0_and_1(options):
    frame, names = patients()
    model = make_pipeline(preprocessing.OneHotEncoder(**options), LinearSVC())
    head = load(model.fit(frame[["smoker"]], names))
    assert (set(head.own_range.lower), set(head.own_range.upper)) == ({0}, {1})


def test_a_box_of_inputs_is_not_taken_for_categories():
    frame, names = patients()
    model = make_pipeline(preprocessing.OneHotEncoder(max_categories=2), LinearSVC())
    head = load(model.fit(frame[["smoker"]], names))
    with pytest.raises(InputError, match="one-hot"):
        certify.prove(head, domain=certify.InputBox(0, 1))


def test_a_parameter_that_nobody_knows_makes_its_step_opaque():
    model = make_pipeline(StandardScaler(), LinearSVC()).fit(*samples(3))
    known = model[0].get_params()
    model[0].get_params = lambda deep: known | {"winsorise": True}
    assert "StandardScaler with winsorise" in str(load(model).graph.layers[0])
