"""Finds the open nodes of a saved tree again. It is not trusted, but checked in the end."""

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.network.bends import LOWER, UPPER
from certify.kernel.network.tree import Tree
from certify.search.network.branching import Growth
from certify.search.network.builder import ROOT, UNFINISHED, TreeBuilder, spans
from certify.search.network.goal import Goal
from certify.search.network.nodes import Frontier, like_the_root
from certify.search.network.space import Space


def resumed(goal: Goal, shoots: list[Tree]) -> Growth:
    target, network, builder = goal.target, goal.target.network, TreeBuilder()
    for shoot in shoots:
        builder.graft(shoot)
    tree, numbers = builder.tree(builder.tips)
    ranges = np.full((1, target.variables, 2), (-np.inf, np.inf))
    ranges[0, : network.inputs] = target.box
    stored = np.full((1, target.variables, 4 * network.curved.any()), np.nan)
    _apply_entries(tree, np.array([ROOT]), ranges, stored)
    own = slice(network.variables)
    space = Space.bounded(goal.passes, target.whole, ranges[0, own].copy(), stored[0, own].copy())
    frontier, leads_on = Frontier(), _leads_to_unfinished(tree)
    nodes, signs = np.array([ROOT]), np.zeros(ranges.shape[:2], np.float32)
    shares, last_split = np.ones(1), np.array([-1])
    while len(nodes):
        found = tree.splits[nodes] == UNFINISHED
        switches = np.pad(ranges[found, network.variables :, LOWER], ((0, 0), (0, 1)))
        fresh = like_the_root(goal, space, (switches >= 1).argmax(axis=1))
        frontier.push(
            fresh._replace(
                numbers=numbers[nodes[found]],
                shares=fresh.shares * shares[found],
                ranges=ranges[found][:, space.columns],
                stored=stored[found][:, space.units],
                signs=signs[found][:, space.units],
                last_split=np.where(last_split < network.variables, last_split, -1)[found],
            )
        )
        parents, sides = np.nonzero((tree.splits[nodes] >= 0)[:, None] & np.ones(2, bool))
        children = tree.first_child[nodes[parents]] + sides
        parents, sides, children = (x[leads_on[children]] for x in (parents, sides, children))
        last_split, cuts = tree.splits[nodes[parents]], tree.cuts[nodes[parents]].astype(float)
        nodes, ranges, stored, signs = children, ranges[parents], stored[parents], signs[parents]
        shares = shares[parents] / np.where(last_split < network.variables, 2, 1)
        each = np.arange(len(nodes))
        ranges[each, last_split, UPPER - sides] = cuts + sides * target.is_whole(last_split)
        signs[each, last_split] = 2 * sides - 1
        _apply_entries(tree, nodes, ranges, stored)
    return Growth(space.ranges, space.stored, builder, frontier)


def _leads_to_unfinished(tree: Tree) -> Mask:
    leads_on, inner = tree.splits == UNFINISHED, np.flatnonzero(tree.splits >= 0)
    nodes = np.flatnonzero(leads_on)
    while len(nodes := np.unique(inner[(nodes[nodes != ROOT] - 1) // 2])):
        leads_on[nodes] = True
    return leads_on


def _apply_entries(tree: Tree, nodes: Indices, ranges: Floats, stored: Floats) -> None:
    for lists, table in ((tree.bounds, ranges), (tree.intervals, ranges), (tree.lines, stored)):
        firsts, counts = lists.starts[nodes], lists.starts[nodes + 1] - lists.starts[nodes]
        owners, own = np.arange(len(nodes)).repeat(counts), spans(firsts, counts)
        by_id = table.reshape(len(nodes), -1 if len(nodes) else 0)
        by_id[owners, lists.ids[own]] = lists.values[own]
