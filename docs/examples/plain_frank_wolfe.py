"""An approximate scanner: plain Frank–Wolfe, which flags each class that it finds no win for.

usage: python plain_frank_wolfe.py HEAD.npz ITERATIONS CLAIMS.json
"""

import json
import sys
from pathlib import Path

import numpy as np

with np.load(sys.argv[1]) as head:
    weights, bias, radius = head["W"], head["b"], head["radius"].item()

# For all classes at once, minimise r‖v‖ + β over the rivals' weights. Only v needs to be kept.
v = weights - weights.mean(axis=0)
witnesses: dict[int, list[float]] = {}
for iteration in range(int(sys.argv[2])):
    points = 0.999999 * radius * v / np.linalg.norm(v, axis=1, keepdims=True).clip(min=1e-300)
    logits = points @ weights.T + bias
    own = logits.diagonal().copy()
    np.fill_diagonal(logits, -np.inf)
    for k in np.flatnonzero(own > logits.max(axis=1)).tolist():
        witnesses.setdefault(k, points[k].tolist())
    step = 2 / (iteration + 2)
    v = (1 - step) * v + step * (weights - weights[logits.argmax(axis=1)])

flagged = [k for k in range(len(weights)) if k not in witnesses]
Path(sys.argv[3]).write_text(json.dumps({"unargmaxable": flagged, "witnesses": witnesses}))
