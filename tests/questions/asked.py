"""Every linear question, with its conditions written out plainly from the logits."""

import itertools

import numpy as np


def subsets(n, sizes):
    return [list(s) for size in sizes for s in itertools.combinations(range(n), size)]


def questions(n):
    """The keywords of each question, for a head of at least three classes."""
    thresholds = np.resize([0.5, -1, 0], n)
    return {
        "argmin": {"argmin": True},
        "negative-margin": {"margin": -0.5},
        "duplicates-first": {"duplicates": "first"},
        "each-label": {"logit_threshold": 3 * thresholds},
        "label-sets": {"label_sets": subsets(n, (0, 1, 2, n))[:14], "logit_threshold": thresholds},
        "top-sets": {"top_sets": subsets(n, (2, n - 1))[:12], "exclude": [n - 1]},
        "rankings": {"rankings": [[2, 0, 1], *itertools.permutations(range(n), 2)][:12]},
        "lowest-rankings": {"rankings": subsets(n, (1, 2))[:12], "argmin": True, "margin": 0.25},
    }


NAMES = list(questions(3))


def conditions(head, logits, asked):
    """For each claim, the expressions that must all exceed the margin."""
    n = head.shape[0]
    logits = [-logits[i] if asked.get("argmin") else logits[i] for i in range(n)]
    rest = [i for i in range(n) if i not in asked.get("exclude", ())]
    above = [x - t for x, t in zip(logits, asked.get("logit_threshold", [0] * n), strict=True)]
    if "label_sets" in asked:
        return [
            [above[i] for i in on] + [-above[i] for i in rest if i not in on]
            for on in asked["label_sets"]
        ]
    if "logit_threshold" in asked:
        return [[x] for x in above] + [[-x] for x in above]
    if "top_sets" in asked:
        return [
            [logits[a] - logits[b] for a in top for b in rest if b not in top]
            for top in asked["top_sets"]
        ]
    if "rankings" in asked:
        return [
            [logits[a] - logits[b] for a, b in itertools.pairwise(order)]
            + [logits[order[-1]] - logits[b] for b in rest if b not in order]
            for order in asked["rankings"]
        ]
    table = np.column_stack([head.weights, head.bias])

    def spared(k, i):
        return i == k or ("duplicates" in asked and i > k and (table[i] == table[k]).all())

    return [[logits[k] - logits[i] for i in rest if not spared(k, i)] for k in range(n)]
