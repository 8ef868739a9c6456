"""Trains a classifier that can never answer "versicolor", and saves its head and feature ranges."""

import numpy as np
from sklearn.datasets import load_iris
from sklearn.linear_model import RidgeClassifier

iris = load_iris()
# Versicolor lies between the other two species, and here it is also rarer: 30 flowers to their 50.
flowers = np.r_[0:80, 100:150]
lengths = iris.data[flowers][:, [0, 2]]
model = RidgeClassifier().fit(lengths, iris.target[flowers])
print(f"accuracy {model.score(lengths, iris.target[flowers]):.0%}")

np.savez("iris.npz", W=model.coef_, b=model.intercept_, labels=iris.target_names)
np.savetxt("lower.txt", lengths.min(axis=0))
np.savetxt("upper.txt", lengths.max(axis=0))
