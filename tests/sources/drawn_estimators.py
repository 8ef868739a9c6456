"""Seeded small scikit-learn models, with random options on their steps."""

import random

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

NUMBERS, CATEGORIES = ["age", "height", "debt"], ["smoker", "rooms", "member"]
ROWS = 60


def table(seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": random.uniform(18, 90, ROWS),
            "smoker": random.permutation(
                ["never"] * 35 + ["former"] * 20 + ["now"] * 3 + ["?"] * 2
            ),
            "height": random.normal(170, 10, ROWS),
            "rooms": random.permutation(np.arange(ROWS) % 3 + 1),
            "member": random.permutation(np.arange(ROWS) % 2 > 0),
            "debt": random.normal(size=ROWS),
        }
    )


def numeric_step(draw):
    one, other = draw.random() < 0.5, draw.random() < 0.5
    steps = [
        preprocessing.StandardScaler(with_mean=one, with_std=other),
        preprocessing.RobustScaler(with_centering=one, with_scaling=other, unit_variance=one),
        preprocessing.MinMaxScaler((-1, 2) if one else (0, 1), clip=other),
        preprocessing.MaxAbsScaler(),
        preprocessing.Normalizer(draw.choice(["l1", "l2", "max"])),
        preprocessing.FunctionTransformer(np.tanh if one and other else None),
        draw.choice([preprocessing.Binarizer(), preprocessing.PolynomialFeatures()]),
        SimpleImputer(missing_values=0 if one and other else np.nan, add_indicator=one),
        PCA(2, whiten=one),
        TruncatedSVD(2, random_state=0),
        SelectKBest(k=2) if one else VarianceThreshold(),
        "passthrough",
    ]
    return draw.choice(steps)


def encoder(draw):
    step = preprocessing.OneHotEncoder(
        drop=draw.choice([None, None, "first", "if_binary"]),
        sparse_output=draw.random() < 0.5,
        handle_unknown=draw.choice(["error", "ignore", "infrequent_if_exist"]),
        min_frequency=draw.choice([None, None, 5]),
        max_categories=draw.choice([None, None, 2]),
    )
    imputer = SimpleImputer(strategy="most_frequent")
    return make_pipeline(imputer, step) if draw.random() < 0.3 else step


def by_column(draw, frame, by_name):
    def some(names):
        chosen = draw.sample(names, draw.randint(1, len(names)))
        return chosen if by_name else [list(frame).index(name) for name in chosen]

    parts = [(numeric_step(draw), some(NUMBERS))]
    parts += [(make_pipeline(numeric_step(draw), numeric_step(draw)), some(NUMBERS))][
        : draw.randint(0, 1)
    ]
    if "smoker" in frame:
        parts.append((encoder(draw), some(CATEGORIES)))
        parts += [(numeric_step(draw), some(["rooms"]))] * (draw.random() < 0.1)
    draw.shuffle(parts)
    return ColumnTransformer(
        [(f"part{k}", *part) for k, part in enumerate(parts)],
        remainder=draw.choice(["drop", "passthrough", preprocessing.StandardScaler()]),
        transformer_weights={"part0": 2} if draw.random() < 0.05 else None,
    )


def classifier(draw):
    def linear():
        intercept = draw.random() < 0.8
        loss = draw.choice(["log_loss", "log_loss", "hinge", "modified_huber"])
        return draw.choice(
            [
                LogisticRegression(max_iter=10, fit_intercept=intercept),
                LogisticRegression(solver="liblinear", random_state=0),
                SGDClassifier(loss, max_iter=5, alpha=1, average=not intercept, random_state=0),
                LinearSVC(max_iter=10, fit_intercept=intercept, random_state=0),
                RidgeClassifier(fit_intercept=intercept),
                LinearDiscriminantAnalysis(draw.choice(["svd", "lsqr"])),
                SVC(kernel="linear", max_iter=20),
            ]
        )

    activation = draw.choice(["relu", "tanh", "logistic", "identity"])
    return draw.choice(
        [
            *(linear(), linear(), linear(), OneVsRestClassifier(linear())),
            *(OneVsRestClassifier(linear()), MultiOutputClassifier(linear())),
            MLPClassifier((4, 3)[: draw.randint(0, 2)], activation, max_iter=3, random_state=0),
            draw.choice([MultinomialNB(), ComplementNB(norm=True), DecisionTreeClassifier()]),
        ]
    )


def draw_estimator(seed):
    """A fitted pipeline, and rows that it has not seen."""
    draw, random_targets = random.Random(seed), np.random.default_rng(seed)
    while True:
        columns = draw.choice([NUMBERS, NUMBERS, CATEGORIES, *[list(table(0))] * 3])
        frame, unseen, by_name = table(seed)[columns], table(seed + 1)[columns], draw.random() < 0.7
        steps = [numeric_step(draw) for _ in range(draw.randint(0, 2))]
        if columns == CATEGORIES:
            steps.insert(0, encoder(draw))
        elif columns != NUMBERS or draw.random() < 0.5:
            steps.insert(0, by_column(draw, frame, by_name))
        classes = np.array(list("abcd"))[random_targets.integers(draw.randint(2, 4), size=ROWS)]
        labels = random_targets.random((ROWS, 3)) < [draw.choice([0, 0.5, 0.5, 1]), 0.5, 0.5]
        target = classes if draw.random() < 0.75 else labels.astype(int)
        if not by_name:
            frame, unseen = frame.to_numpy(), unseen.to_numpy()
        # scikit-learn itself says which options fit together.
        try:
            model = make_pipeline(*steps, classifier(draw)).fit(frame, target)
            model.predict(unseen)
        except (ValueError, TypeError, IndexError, AttributeError):
            continue
        return model, unseen
