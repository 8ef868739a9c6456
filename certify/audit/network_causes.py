"""Where in a network a class is lost, and which features never change. All of it is checked."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from certify.audit.findings import Findings
from certify.kernel.domains import Box
from certify.kernel.errors import Rejected
from certify.kernel.filters import rounded
from certify.kernel.integers import integers
from certify.kernel.network.bends import Rectifier
from certify.kernel.network.forward import ever_closer
from certify.kernel.network.numbers import nearest_floats
from certify.kernel.network.target import Target
from certify.kernel.network.tree import Tree
from certify.kernel.network.walk import walk
from certify.machine.budget import Budget, OutOfTime
from certify.machine.children import SolveFailed
from certify.model.lowering import before_head
from certify.model.whole import point_ends
from certify.pipeline.proving import Run, decide
from certify.search.network.ascent import PRODUCTS_FOR_SAMPLES
from certify.search.network.deciding import input_or_tree
from certify.search.network.executions import Execution
from certify.search.network.goal import Goal
from certify.search.network.passes import on_the_cpu, products_of
from certify.search.network.root import Unprovable

# What each of the two questions may take, and the size of a tree about one feature.
SECONDS, MOST_NODES = 30, 500
LEAST_SAMPLES, SAMPLES = 4, 2048
# Being constant is a tie, which takes rationals to prove. In a larger network they take gigabytes.
MOST_VARIABLES = 2**15

CAUSES = {
    "head": "the head alone buries it, whatever its features are",
    "layers": "the head could let it win, but the other layers never do",
    "unknown": "whether the head alone buries it was not decided",
}


def buried_by(findings: Findings, claims: Sequence[int]) -> dict[int, str]:
    """A key of CAUSES for each refuted claim, from asking the same of the head in its own range."""
    head = findings.head
    if not claims:
        return {}
    statement = replace(
        findings.statement,
        sha256=head.sha256,
        shape=head.shape,
        scale=head.scale,
        domain=head.own_range or Box().sized(head.shape[1]),
        claims=np.array(sorted(claims)),
        precision=None,
    )
    alone = decide(head, statement, Run(time_limit=findings.patience))
    causes = dict.fromkeys(alone.unargmaxable, "head") | dict.fromkeys(alone.argmaxable, "layers")
    return {claim: causes.get(claim, "unknown") for claim in claims}


@dataclass(frozen=True)
class ConstantFeatures:
    # The head's features that have one value all over the box, with that value.
    values: dict[int, float]
    # Those that had one value at every input tried, but for which no proof was found in time.
    unproved: tuple[int, ...]


def constant_features(findings: Findings) -> ConstantFeatures | None:
    """None where the network is too large for a few samples to say anything."""
    head = findings.head
    assert head.graph
    network = before_head(head.graph)
    lower, upper = point_ends(findings.statement.domain, network.inputs)
    if (count := min(SAMPLES, PRODUCTS_FOR_SAMPLES // (1 + products_of(network)))) < LEAST_SAMPLES:
        return None
    shares = np.random.default_rng(0).uniform(-0.5, 1.5, (count, network.inputs)).clip(0, 1)
    # Winning inputs wake features that noise leaves dead.
    winning = [
        nearest_floats(*findings.witness(k).point) for k in findings.result.argmaxable[:count]
    ]
    passes, points = (
        on_the_cpu(network),
        np.vstack([lower * (1 - shares) + upper * shares, *winning]),
    )
    with np.errstate(all="ignore"):
        features = Execution(passes, points).features
        # Equal rows of a product may round differently.
        still = np.isclose(features, features[0], rtol=1e-12, atol=0).all(axis=0)
    if not still.any() or network.variables > MOST_VARIABLES:
        return ConstantFeatures({}, tuple(np.flatnonzero(still).tolist()))
    # The last enclosure is exact if any is. A value that is a little off is simply not proved.
    *_, (values, denominator, _) = ever_closer(network, integers(lower))
    budget, constant, unproved = Budget(time.time() + SECONDS), {}, []
    ends = np.column_stack([lower, upper])
    for j in np.flatnonzero(still).tolist():
        row = np.zeros((1, len(values) + 1), object)
        row[0, j], row[0, -1] = denominator, -values[j]
        # A ReLU is never below 0.
        is_dead = not values[j] and network.steps and network.steps[-1].operator == Rectifier()
        sides = [row] if is_dead else [row, -row]
        targets = (Target(network, ends, np.array([0]), side, 1) for side in sides)
        answers = {_never_met(Goal(target, passes), budget) for target in targets}
        if answers == {True}:
            constant[j] = rounded(Fraction(values[j], denominator))
        elif False not in answers:
            unproved.append(j)
    return ConstantFeatures(constant, tuple(unproved))


def _never_met(goal: Goal, budget: Budget) -> bool | None:
    with suppress(OutOfTime, SolveFailed, Rejected, Unprovable):
        budget.check()
        found = input_or_tree(goal, budget, MOST_NODES)
        if isinstance(found, Tree):
            walk(goal.target, found)
        return isinstance(found, Tree)
    return None
