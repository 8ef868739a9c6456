"""Small models whose verdicts can be told by eye."""

import numpy as np

import certify
from certify.model.operators import Dense, Relu
from tests.network.networks import model

INPUTS = {
    "age": {"min": 18, "max": 90, "integer": True},
    "body weight": {"min": 40, "max": 150},
    "smoker": {"one_of": ["never", "former", "current"]},
}
TOML = """
[inputs]
age = { min = 18, max = 90, integer = true }
"body weight" = { min = 40, max = 150 }
smoker = { one_of = ["never", "former", "current"] }

[[rule]]
name = "Old smokers"
when = "age >= 70 and smoker == 'current'"
never = "low"
"""


def risk(labels=("low", "high")):
    """The second class leads by age - 70, plus 10 for a former smoker and 20 for a current one."""
    hidden = Dense(np.array([[1.0, 0, 0, 10, 20], [0, 1, 0, 0, 0]]), np.zeros(2))
    head = Dense(np.array([[0.0, 0], [1, 0]]), np.array([0.0, -70]))
    return model((5,), hidden, Relu(), head, labels=labels)


def line(**choices):
    """Of one input x, with the scores 0 and x - 1/4."""
    return model((1,), Dense(np.array([[0.0], [1]]), np.array([0, -0.25])), **choices)


def decided(head, *rules, **document):
    """The verdicts on the rules, which a check in integers must repeat."""
    document = {"inputs": INPUTS, **document, "rule": list(rules)}
    result = certify.prove(head, rules=document, jobs=1)
    checked = certify.check(result, head, rules=document, exact=True, jobs=1)
    assert checked.rules == result.rules
    assert result.passed == all(rule.verdict == "holds" for rule in result.rules)
    return result.rules
