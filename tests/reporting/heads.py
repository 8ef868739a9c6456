"""Heads whose reports are known, and one statement of every kind."""

import numpy as np
import torch

from certify import Ball, Box, Head, InputBox, load
from certify.model.origin import Origin

# Four classes at the compass points, and one in their middle.
COMPASS = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])
NAMES = ["east", "west", "north", "south", "middle"]
# The middle class loses by exactly 0.5 at best.
BURIED = Head(COMPASS, [0, 0, 0, 0, -0.5], labels=NAMES, own_range=Ball(2))
HEALTHY = Head(COMPASS[:4], own_range=Ball(2))
LABELS = Head(COMPASS[:3], [0, 0, -5], labels=NAMES[:3], own_range=Ball(2), multi_label=True)


def _network(*after):
    """Its head alone lets every class win, but in INPUTS no feature is ever above 1."""
    first, last = torch.nn.Linear(2, 2, bias=False), torch.nn.Linear(2, 3)
    first.weight.data, last.weight.data = torch.eye(2), torch.tensor(COMPASS[[0, 2, 4]]).float()
    last.bias.data = torch.tensor([0, -3, 0.5])
    return load(torch.nn.Sequential(first, torch.nn.ReLU(), last, *after).eval())


NETWORK, INPUTS = _network(), InputBox(-1, 1)
HOSTILE = [
    "<script>document.title='run'</script>",
    "=1+1",
    "<img src=x>",
    "`` [x](http://localhost) | *y* ``` <b>",
    "-2",
    "1/2\n# h",
]

# A head, a domain and a question, with the verdict after its scope and some of the chief caveat.
STATEMENTS = {
    "argmax": (
        (BURIED, None, {}),
        "1 of this model's 5 classes can never be its top prediction.",
        "exact arithmetic",
    ),
    "healthy": (
        (HEALTHY, None, {}),
        "each of this model's 4 classes can be its top prediction.",
        "not that any real input",
    ),
    "tie": (
        (Head(COMPASS), None, {}),
        "1 of this model's 5 classes can never be its top prediction.",
        "may tie for first place",
    ),
    "limits": (
        (Head(COMPASS, BURIED.bias), Box(0, 1), {}),
        "3 of this model's 5 classes can never be its top prediction within the limits that were "
        "set.",
        "whoever chose the limits",
    ),
    "other-range": (
        (HEALTHY, Box(), {}),
        "each of this model's 4 classes can be its top prediction.",
        "not the model's own",
    ),
    "some": (
        (BURIED, None, {"classes": [0, 4]}),
        "1 of the 2 classes examined can never be this model's top prediction, and the other 3 "
        "are not covered.",
        "exact arithmetic",
    ),
    "excluded": (
        (BURIED, None, {"exclude": [0, 2]}),
        "each of this model's 5 classes can be its top prediction with 2 outputs left out of the "
        "comparison.",
        "No comparison was made with 2 outputs",
    ),
    "argmin": (
        (Head(COMPASS, -BURIED.bias, own_range=Ball(2)), None, {"argmin": True}),
        "1 of this model's 5 classes can never have the lowest score.",
        "exact arithmetic",
    ),
    "margin": (
        (HEALTHY, None, {"margin": 3}),
        "4 of this model's 4 classes can never be its top prediction with a lead of more than 3 "
        "in score.",
        "may still win, with a lead of 3 or less",
    ),
    "slack": (
        (BURIED, None, {"margin": -0.75}),
        "each of this model's 5 classes can be its top prediction, given 0.75 of slack in the "
        "scores.",
        "may only come close",
    ),
    "first": (
        (Head(COMPASS[[0, 0, 1]]), None, {"duplicates": "first"}),
        "1 of this model's 3 classes can never be its top prediction.",
        "exact arithmetic",
    ),
    "each-label": (
        (LABELS, None, {}),
        "1 of this model's 6 label states can never occur.",
        "impossible together",
    ),
    "label-sets": (
        (LABELS, None, {"label_sets": [[0], [0, 1], []], "logit_threshold": [0.5, 0.25, 0]}),
        "1 of the 3 label sets asked about can never be this model's output.",
        "other combinations",
    ),
    "top-sets": (
        (BURIED, None, {"top_sets": [[0, 2], [0, 1]]}),
        "1 of the 2 top sets asked about can never have this model's highest scores.",
        "may still win alone",
    ),
    "rankings": (
        (BURIED, None, {"rankings": [[2, 0], [0, 1], [1, 3]]}),
        "1 of the 3 rankings asked about can never be this model's order of preference.",
        "in another order",
    ),
    "top-k": (
        (BURIED, None, {"top_k": 2}),
        "1 of this model's 5 classes can never be among its 2 highest scores.",
        "keeps more than 2",
    ),
    "probability": (
        (BURIED, None, {"min_probability": 0.3, "temperature": 0.5}),
        "1 of this model's 5 classes can never get a probability above 30%.",
        "may even be the top prediction",
    ),
    "precision": (
        (Head(COMPASS[[0, 0, 1, 4]], [0, 0, 0, -5]), Ball(2), {"precision": "bf16"}),
        "run with 16-bit numbers (bf16), 1 of this model's 4 classes can never be its top "
        "prediction within the limits that were set, and rounding could tip 2 either way.",
        "do not rely on it to win, or to fail",
    ),
    "clipped": (
        (_network(torch.nn.ReLU()), None, {}),
        "each of this model's 3 classes can be its top prediction.",
        "clips its scores afterwards",
    ),
    "network": (
        (NETWORK, INPUTS, {}),
        "1 of this model's 3 classes can never be its top prediction for any input within the "
        "limits that were set.",
        "while the inputs stay",
    ),
}


def vocabulary(labels, weights):
    return Head(weights, labels=labels, own_range=Ball(2), origin=Origin(vocabulary=True))
