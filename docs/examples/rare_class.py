"""Trains a network that has hardly seen one species, and saves it with its inputs and ranges."""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

iris = load_iris()
# Only 4 of the flowers are versicolor, to 50 of each other species.
chosen = np.r_[0:54, 100:150]
flowers, species = iris.data[chosen].astype(np.float32), iris.target_names[iris.target[chosen]]
network = MLPClassifier((16, 16), solver="lbfgs", alpha=8, max_iter=2000, random_state=0)
model = make_pipeline(StandardScaler(), network).fit(flowers, species)
print(f"accuracy {model.score(flowers, species):.0%}")

Path("flowers.onnx").write_bytes(to_onnx(model, flowers[:1]).SerializeToString())
np.save("flowers.npy", flowers)
np.savetxt("lower.txt", flowers.min(axis=0))
np.savetxt("upper.txt", flowers.max(axis=0))
