"""The arrays of trees, and their shape (S1): docs/specification/split-rule.md."""

import struct
from itertools import pairwise
from typing import Any, NamedTuple

from .arithmetic import split
from .files import Arrays
from .network import CURVE, Network
from .statement import FORMAT_3_EVIDENCE, INTERIOR_LEAF, LEAF, Statement
from .targets import Target
from .verdicts import demand, form

FLOAT_LISTS, INTEGER_LISTS = ("bounds", "intervals", "lines"), ("weights", "multipliers")
Entries = list[tuple[int, Any]]  # Ids and their values.


class Node(NamedTuple):
    """A float32 is held as its bits."""

    variable: int
    cut: int
    bounds: Entries
    intervals: Entries
    lines: Entries
    weights: Entries
    multipliers: Entries
    tilts: Entries

    @property
    def is_leaf(self) -> bool:
        return self.variable in (LEAF, INTERIOR_LEAF)


def read_list(arrays: Arrays, kind: str, node_count: int, index_types: str) -> list[Entries]:
    name = f"tree.{kind}"
    optional = f"{name}." in FORMAT_3_EVIDENCE
    if optional and not arrays.has(f"{name}."):
        return [[]] * node_count
    counts = arrays.indices(f"{name}.counts", node_count, index_types)
    form(min(counts) >= 0 and sum(counts) <= 2**26, f"{name} has a bad count")
    form(any(counts) or not optional, f"{name} is there, but has no entry")
    ids = arrays.indices(f"{name}.ids", sum(counts), index_types)
    values: list[Any]
    if kind in FLOAT_LISTS:
        values = arrays.take(f"{name}.values", "F32", len(ids)).words()
    else:
        read = arrays.integers if kind in INTEGER_LISTS else arrays.strings
        values = read(f"{name}.values", len(ids), index_types)
    return split(list(zip(ids, values, strict=True)), counts)


def read_trees(arrays: Arrays, statement: Statement) -> list[tuple[int, list[Node]]]:
    if not arrays.has("tree."):
        return []
    claims = arrays.indices("tree.classes")
    sizes = arrays.indices("tree.sizes", len(claims))
    form(claims and min(sizes) >= 1 and sum(sizes) <= 2**26, "a tree's size is out of bounds")
    variables = arrays.indices("tree.splits", sum(sizes))
    cuts = arrays.take("tree.cuts", "F32", sum(sizes)).words()
    index_types = "I64 U8 U16" if any(map(arrays.has, FORMAT_3_EVIDENCE)) else "I64"
    lists = [read_list(arrays, kind, sum(sizes), index_types) for kind in Node._fields[2:]]
    nodes = list(map(Node, variables, cuts, *lists))
    return list(zip(claims, split(nodes, sizes), strict=True))


def normal_float32(word: int) -> float:
    exponent, magnitude = word >> 23 & 0xFF, word & 0x7FFFFFFF
    demand(0 < exponent < 0xFF or magnitude == 0, "S1", "a number is not a normal float32")
    return struct.unpack("<f", struct.pack("<I", word))[0]


def switch_count(target: Target) -> int:
    return 0 if target.cases == 1 else target.cases


def check_shape(network: Network, target: Target, nodes: list[Node]) -> None:
    """S1, but for the floats and the lengths of tilts, which are seen to where they are used."""
    inner = [place for place, node in enumerate(nodes) if not node.is_leaf]
    whole = len(nodes) == 2 * len(inner) + 1 and all(at <= 2 * i for i, at in enumerate(inner))
    demand(whole, "S1", "the nodes do not form a tree")
    units = range(network.inputs, network.variable_count)
    for node in nodes:
        demand(
            node.is_leaf or 0 <= node.variable < units.stop + switch_count(target),
            "S1",
            "no such variable",
        )
        for entries in node[2:]:
            demand(all(a < b for (a, _), (b, _) in pairwise(entries)), "S1", "ids are not in order")
        ends = node.bounds + node.intervals + node.multipliers
        demand(all(i // 2 in units for i, _ in ends), "S1", "an id is not that of a unit")
        for v in (i // 4 for i, _ in node.lines):
            is_curve = v in units and network.steps[network.bend_of[v] - 1].kind == CURVE
            demand(is_curve, "S1", "a line is not that of a curve")
        demand(all(i in target.rows for i, _ in node.weights), "S1", "not rows of its claim")
        bounded = {i for i, _ in node.bounds}
        demand(all(i not in bounded for i, _ in node.intervals), "S1", "an end is given twice")
        has_ceiling = node.variable == LEAF
        tilted = all(i in bounded or (i == 0 and has_ceiling) for i, _ in node.tilts)
        demand(tilted, "S1", "tilts belong to no ceiling")
        factors = [value for _, value in node.weights + node.multipliers]
        demand(has_ceiling or not factors, "S1", "a node without a ceiling has weights")
        demand(min(factors, default=0) >= 0, "S1", "a weight or a multiplier is < 0")
