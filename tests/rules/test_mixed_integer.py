"""Random rules on random networks, against a mixed-integer program."""

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

import certify
from tests.network.networks import dense_model, random_matrices

INPUTS = {
    "a": {"min": -2, "max": 2, "integer": True},
    "b": {"min": 0, "max": 3, "integer": True},
    "u": {"min": -1, "max": 1},
    "v": {"min": -0.5, "max": 1.5},
    "c": {"one_of": ["p", "q", "r"]},
}
LOWER, UPPER = np.array([-2, 0, -1, -0.5, 0, 0, 0]), np.array([2, 3, 1, 1.5, 1, 1, 1])
WHOLE, CLASSES, BIG = [1, 1, 0, 0, 1, 1, 1], 3, 200


def condition(random):
    """Its text, and the same as `row @ x >= bound`."""
    row, kind = np.zeros(7), random.integers(3)
    if kind == 0:
        k, sign = random.integers(3), random.choice([1, -1])
        row[4 + k] = sign
        return f"c {'==' if sign > 0 else '!='} '{'pqr'[k]}'", row, max(sign, 0)
    if kind == 1:
        row[:2], bound = random.integers(-2, 3, 2), random.integers(-2, 3)
        return f"not {row[0]} * a + {row[1]} * b <= {bound}", row, bound + 1
    row[:4], bound = random.normal(size=4).round(1), round(random.normal(0.5), 2)
    return f"{row[0]} * a + {row[1]} * b + {row[2]} * u >= {bound} - v * {row[3]}", row, bound


def best_lead(matrices, conditions, k, rivals):
    """The most by which k beats all its rivals where the conditions hold; None if they never do."""
    units = sum(len(matrix) for matrix in matrices[:-1])
    variables = np.eye(7 + 2 * units + 1)
    value, lead, free = variables[:7], variables[-1], 7
    rows = [LinearConstraint(row @ value, bound) for _, row, bound in conditions]
    rows.append(LinearConstraint(value[4:].sum(axis=0), 1, 1))
    for matrix in matrices[:-1]:
        before, bias, count = matrix[:, :-1] @ value, matrix[:, -1], len(matrix)
        value, on = variables[free : free + count], variables[free + units : free + units + count]
        rows.append(LinearConstraint(value - before, bias))
        rows.append(LinearConstraint(value - before + BIG * on, ub=bias + BIG))
        rows.append(LinearConstraint(value - BIG * on, ub=0))
        free += count
    gaps = matrices[-1][k] - matrices[-1][rivals]
    rows.append(LinearConstraint(gaps[:, :-1] @ value - lead, -gaps[:, -1]))
    ends = Bounds([*LOWER, *[0] * 2 * units, -np.inf], [*UPPER, *[BIG] * units, *[1] * units, 1])
    whole = WHOLE + [0] * units + [1] * units + [0]
    found = milp(-lead, constraints=rows, bounds=ends, integrality=whole)
    assert found.status in (0, 2)
    return None if found.status else -found.fun


def drawn(random, matrices):
    """A rule, and the lead of the best input against it."""
    cases = [[condition(random) for _ in range(3)] for _ in range(random.integers(1, 3))]
    when = " or ".join(" and ".join(text for text, _, _ in case) for case in cases)
    word, k = random.choice(["never", "always"]), int(random.integers(CLASSES))
    others = [j for j in range(CLASSES) if j != k]
    contests = [(k, others)] if word == "never" else [(j, [k]) for j in others]
    leads = [best_lead(matrices, case, *contest) for case in cases for contest in contests]
    return {"when": when, str(word): k}, max((x for x in leads if x is not None), default=None)


def agreed_verdicts(seed):
    random = np.random.default_rng(seed)
    matrices = random_matrices([7, *[[], [6], [5, 4]][seed % 3], CLASSES], seed)
    head, verdicts = dense_model(matrices), []
    for rule, lead in (drawn(random, matrices) for _ in range(6)):
        rules = {"inputs": INPUTS, "rule": [rule]}
        if lead is None:
            with pytest.raises(certify.InputError, match="no input meets"):
                certify.prove(head, rules=rules, jobs=1)
            verdicts.append("vacuous")
        elif abs(lead) > 1e-4:
            result = certify.check(certify.prove(head, rules=rules, jobs=1), head, rules=rules)
            verdicts.append(result.rules[0].verdict)
            assert verdicts[-1] == ("broken" if lead > 0 else "holds"), (seed, rule, result.rules)
    return verdicts


def test_verdicts_agree():
    verdicts = [verdict for seed in range(9) for verdict in agreed_verdicts(seed)]
    assert min(map(verdicts.count, ("holds", "broken", "vacuous"))) >= 4
