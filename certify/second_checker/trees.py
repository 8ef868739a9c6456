"""Trees for whole networks."""

import math
from collections import deque
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

from .arithmetic import dot, split
from .combinations import combined, rows_of
from .files import Arrays
from .head import Head
from .network import Network
from .statement import Statement
from .tensors import Vector, denominator, numerators
from .verdicts import Rejected, form, rule

# The ranges of all variables: l of v at 2v, and u at 2v + 1. Only an infinite end is a float.
Ends = list[Any]
Entries = list[tuple[int, int]]  # Ids and their values.


class Node(NamedTuple):
    """The cut and the bounds' values are bit patterns."""

    variable: int
    cut: int
    bounds: Entries
    weights: Entries
    multipliers: Entries


def read_trees(arrays: Arrays, statement: Statement) -> list[tuple[int, list[Node]]]:
    if not arrays.has("tree."):
        return []
    claims = arrays.indices("tree.classes")
    sizes = arrays.indices("tree.sizes", len(claims))
    form(claims and min(sizes) >= 1 and sum(sizes) <= 2**26, "a tree's size is out of bounds")

    def entries(name: str) -> list[Entries]:
        counts = arrays.indices(f"{name}.counts", sum(sizes))
        form(min(counts) >= 0 and sum(counts) <= 2**26, f"{name} has a bad count")
        ids = arrays.indices(f"{name}.ids", sum(counts))
        if name == "tree.bounds":
            values = arrays.take(f"{name}.values", "F32", len(ids)).words()
        else:
            values = arrays.integers(f"{name}.values", len(ids))
        return split(list(zip(ids, values, strict=True)), counts)

    variables = arrays.indices("tree.splits", sum(sizes))
    cuts = arrays.take("tree.cuts", "F32", sum(sizes)).words()
    lists = map(entries, ("tree.bounds", "tree.weights", "tree.multipliers"))
    nodes = list(map(Node, variables, cuts, *lists))
    return list(zip(claims, split(nodes, sizes), strict=True))


def normal_float32(word: int, k: int) -> Fraction:
    exponent, magnitude = word >> 23 & 0xFF, word & 0x7FFFFFFF
    rule(0 < exponent < 0xFF or magnitude == 0, "S1", f"class {k}: an end is not a normal float32")
    return Fraction(numerators([word], "F32")[0], denominator("F32"))


def check_shape(network: Network, k: int, nodes: list[Node]) -> None:
    """S1, but for the rows of the weights and the kinds of the floats."""
    inner = [place for place, node in enumerate(nodes) if node.variable != -1]
    whole = len(nodes) == 2 * len(inner) + 1 and all(at <= 2 * i for i, at in enumerate(inner))
    rule(whole, "S1", f"class {k}: the nodes do not form a tree")
    for node in nodes:
        rule(-1 <= node.variable < network.variable_count, "S1", f"class {k}: no such variable")
        for entries in (node.bounds, node.multipliers):
            ids = [2 * network.inputs - 1, *(i for i, _ in entries), 2 * network.variable_count]
            rule(all(a < b for a, b in pairwise(ids)), "S1", f"class {k}: not units in order")
        in_order = all(a < b for (a, _), (b, _) in pairwise(node.weights))
        rule(in_order, "S1", f"class {k}: not rows in order")
        factors = [value for _, value in node.weights + node.multipliers]
        rule(node.variable == -1 or not factors, "S1", f"class {k}: an inner node has weights")
        rule(min(factors, default=0) >= 0, "S1", f"class {k}: a weight or a multiplier is < 0")


Lines = tuple[Fraction, Fraction, Fraction]  # p, q and r.


def lines_of(lower: Any, upper: Any, leak: Fraction, k: int) -> Lines:
    if lower >= 0 or upper <= 0:
        slope = Fraction(1) if lower >= 0 else leak
        return slope, slope, Fraction(0)
    rule(-math.inf < lower and upper < math.inf, "S2", f"class {k}: a unit has no lines")
    chord = (upper - leak * lower) / (upper - lower)
    return Fraction(1) if upper > -lower else leak, chord, (1 - chord) * upper


class Relaxation:
    """The network as one node's ranges enclose it."""

    def __init__(self, network: Network, ends: Ends, k: int) -> None:
        self.layers, self.ends = network.layers, ends
        self.lines = {
            v: lines_of(ends[2 * v], ends[2 * v + 1], layer.leak, k)
            for layer in network.layers
            for v in layer.variables
        }

    def ceiling(self, depth: int, g: Vector, e: Fraction, multipliers: dict[int, int]) -> Fraction:
        """Of g h + e, where h is what the first `depth` layers put out."""
        g = list(g)
        for layer in reversed(self.layers[:depth]):
            for j, v in enumerate(layer.variables):
                p, q, r = self.lines[v]
                mu, nu = multipliers.get(2 * v, 0), multipliers.get(2 * v + 1, 0)
                s = g[j] + mu + nu
                if s > 0:
                    e += s * r
                g[j] = s * (q if s > 0 else p) - (layer.leak * mu + nu)
            e += dot(g, layer.bias)
            g = layer.times(g, transposed=True)
        return e + sum(max(x * self.ends[2 * j], x * self.ends[2 * j + 1]) for j, x in enumerate(g))

    def proves(self, end: int) -> bool:
        """S3, for the end with this id."""
        v, sign = end // 2, 1 if end % 2 else -1
        depth, layer = next((i, x) for i, x in enumerate(self.layers) if v in x.variables)
        j = layer.variables.index(v)
        g, e = [sign * x for x in layer.row(j)], sign * (layer.bias[j] - self.ends[end])
        return self.ceiling(depth, g, e, {}) <= 0


def split_rule(statement: Statement, head: Head, k: int, nodes: list[Node]) -> str:
    if (network := head.network) is None:
        raise Rejected(f"rule S1: class {k}: a tree needs the domain inputs")
    check_shape(network, k, nodes)
    box = zip(statement.domain.lower, statement.domain.upper, strict=True)
    root: Ends = [end for pair in box for end in pair]
    root += [-math.inf, math.inf] * (network.variable_count - network.inputs)
    inherited, strict = deque([root]), True
    for node in nodes:
        ends, cut = inherited.popleft(), normal_float32(node.cut, k)
        for end, word in node.bounds:
            ends[end] = normal_float32(word, k)
        relaxation = Relaxation(network, ends, k)
        for end, _ in node.bounds:
            rule(relaxation.proves(end), "S3", f"class {k}: bound {end} is not proved")
        if node.variable != -1:
            below, above = list(ends), list(ends)
            below[2 * node.variable + 1] = above[2 * node.variable] = cut
            inherited += [below, above]
            continue
        weights = [weight for _, weight in node.weights]
        rows = rows_of(statement, head, k, [number for number, _ in node.weights], "S1")
        v, constant = combined(statement, head, rows, weights)
        g = [x / statement.scale for x in v]
        e = (constant - statement.margin * sum(weights)) / statement.scale
        ceiling = relaxation.ceiling(len(network.layers), g, e, dict(node.multipliers))
        rule(ceiling < 0 or (ceiling == 0 and any(weights)), "S4", f"class {k}: a leaf fails")
        strict &= ceiling < 0
    return statement.refuted(strict)
