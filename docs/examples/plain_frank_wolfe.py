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
flagged, v = np.arange(len(weights)), weights - weights.mean(axis=0)
witnesses: dict[int, list[float]] = {}
for iteration in range(int(sys.argv[2])):
    points = 0.999999 * radius * v / np.linalg.norm(v, axis=1, keepdims=True).clip(min=1e-300)
    logits, own = points @ weights.T + bias, (np.arange(len(flagged)), flagged)
    own_logits, logits[own] = logits[own], -np.inf
    won = own_logits > logits.max(axis=1)
    witnesses.update(zip(flagged[won].tolist(), points[won].tolist(), strict=True))
    step = 2 / (iteration + 2)
    v = (1 - step) * v + step * (weights[flagged] - weights[logits.argmax(axis=1)])
    flagged, v = flagged[~won], v[~won]

claims = {"unargmaxable": flagged.tolist(), "witnesses": witnesses}
Path(sys.argv[3]).write_text(json.dumps(claims))
