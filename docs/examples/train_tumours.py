"""Trains a small network on the Wisconsin breast cancer data that comes with scikit-learn."""

from pathlib import Path

from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

cancer = load_breast_cancer(as_frame=True)
rows = cancer.data[["mean radius", "mean texture", "mean smoothness"]].astype("float32")
network = MLPClassifier((8,), solver="lbfgs", alpha=1.0, max_iter=1000, random_state=0)
model = make_pipeline(StandardScaler(), network).fit(rows, cancer.target_names[cancer.target])

Path("tumours.onnx").write_bytes(to_onnx(model, rows[:1]).SerializeToString())
rows.to_csv("tumours.csv", index=False)
rows[:50].to_csv("patients.csv", index=False)
