"""Chains and trees written by hand."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import certify
from certify import InputBox
from certify.kernel.certificate import Certificate
from certify.kernel.evidence import Evidence
from certify.kernel.network.bends import Rectifier
from certify.kernel.network.graph import Network, Step
from certify.kernel.network.linear import Diagonal, Matrix
from certify.kernel.network.tree import LEAF, LISTS, Lists, Tree
from certify.kernel.rules.split import TreeRefutation
from certify.pipeline.asking import state
from certify.pipeline.storing import serialise
from tests.kernel.checkers import agreed
from tests.network.networks import dense_model


def chain(inputs, *layers):
    """Each layer is weights, a bias and a leak. A vector of weights is a diagonal."""
    steps = []
    for weights, bias, leak in layers:
        linear = (Matrix if weights.ndim == 2 else Diagonal)(weights, bias)
        for operator in [linear] if leak == 1 else [linear, Rectifier(leak)]:
            steps.append(Step(operator, (len(steps),), len(bias)))
    return Network(inputs, tuple(steps))


# Variable 0 is x, and the units 1 and 2 are both x. Class 0 scores h1, and class 1 scores h2.
TWINS = [np.array([[1.0, 0], [1, 0]]), np.array([[1.0, 0, 0], [0, 1, 0]])]
BOX = InputBox(-1, 1)
ROOT_BOUNDS = {2: -1, 3: 1, 4: -1, 5: 1}


def node(split=LEAF, cut=0, **lists):
    """Each list is a dictionary of its ids and values."""
    return (
        {"split": split, "cut": cut} | {name: dict(lists.pop(name, ())) for name in LISTS} | lists
    )


def tree(*nodes, claim=0):
    def packed(name):
        entries = [each[name] for each in nodes]
        starts = np.cumsum([0, *map(len, entries)])
        ids = np.array([i for entry in entries for i in entry], np.int64)
        dtype = np.float32 if LISTS[name] is np.float32 else object
        return Lists(starts, ids, np.array([x for entry in entries for x in entry.values()], dtype))

    splits, cuts = ([each[name] for each in nodes] for name in ("split", "cut"))
    whole = Tree(np.array(splits), np.array(cuts, np.float32), *map(packed, LISTS))
    return TreeRefutation(claim, whole)


def judged(item, matrices=TWINS, domain=BOX, leak=0.0, margin=0.0):
    return judged_on(dense_model(matrices, leak), item, domain, margin=margin)


def judged_on(head, item, domain=BOX, **asked):
    with tempfile.TemporaryDirectory() as folder:
        return agreed(*written(Path(folder, "net"), head, item, domain, **asked))


def written(stem, head, item, domain=BOX, **asked):
    """The paths of a certificate that holds just this item, and of the model's export."""
    statement = replace(state(head, domain, **asked), claims=item.covered)
    paths = stem.with_suffix(".cert"), stem.with_suffix(".npz")
    paths[0].write_bytes(serialise(Certificate(statement, Evidence.of([item]))))
    certify.export(head, paths[1])
    return paths


def by_unit(weight=1, multiplier=1):
    """Where h1 is 0, h2 is at least 0. Where h1 is x, h2 is at least x."""
    below, above = node(weights={1: weight}), node(weights={1: weight}, multipliers={5: multiplier})
    return [node(split=1, bounds=ROOT_BOUNDS), below, above]
