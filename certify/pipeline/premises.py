"""Refuses a rule that no input is subject to."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.model import Model
from certify.kernel.network.graph import Network
from certify.kernel.network.tree import Tree
from certify.kernel.network.walk import walk
from certify.kernel.requirements import Breach, Rules
from certify.machine.budget import Budget, OutOfTime
from certify.machine.children import SolveFailed
from certify.search.network.deciding import by_ascent, input_or_tree
from certify.search.network.goal import Goal
from certify.search.network.passes import on_the_cpu
from certify.search.network.root import Unprovable
from certify.sources.guards import quoted
from certify.sources.rules.book import RuleBook
from certify.sources.rules.logic import TRUE
from certify.sources.rules.toml_rules import NOTHING_MEETS

MOST_NODES = 100_000


def require_premises(book: RuleBook, budget: Budget) -> list[str]:
    """Returns a warning for each rule of which that could not be decided."""
    warnings = []
    for rule in (rule for rule in book.rules if rule.premises):
        refuted = True
        for premise in rule.premises:
            if met := _is_met(premise, book.whole, budget):
                break
            refuted &= met is False
        else:
            where = f"{book.notes.path or 'the rules'}: the rule {quoted(rule.name)}"
            if refuted:
                raise InputError(f"{where}: {NOTHING_MEETS}")
            warnings.append(f"{where}: no input was found that meets its conditions")
    return warnings


def _is_met(premise: Breach, whole: tuple[int, ...], budget: Budget) -> bool | None:
    """As the kernel judges it in a network without steps. None if the search fails."""
    if any(list(case) == [TRUE] for case in premise.cases):
        return True
    network = Network(len(premise.lower), ())
    model = Model(np.zeros((1, network.inputs)), np.zeros(1), None, 1.0, None, network=network)
    # Beside a row that has room, the search asks for none in the others, which may be equations.
    premise = replace(premise, cases=[[*case, TRUE] for case in premise.cases])
    goal = Goal(Rules(1, [premise], whole).target(0, model), on_the_cpu(network))
    with suppress(OutOfTime, SolveFailed, Unprovable):
        found = by_ascent(goal, budget) or input_or_tree(goal, budget, MOST_NODES)
        if isinstance(found, Tree):
            walk(goal.target, found)
            return False
        return goal.is_met(found) or None
    return None
