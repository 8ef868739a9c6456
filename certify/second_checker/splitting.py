"""The conditions of docs/specification/split-rule.md, node by node."""

import math
from collections import deque
from fractions import Fraction
from functools import cached_property
from itertools import chain

from .ceilings import Affine, Relaxation, StoredLines
from .curves import line_clears
from .head import Head
from .intervals import Ends, Intervals, ranges_of, rounding_noise
from .network import PRODUCT, Network
from .progress import WORK_PER_CURVE, WORK_PER_ENTRY, Progress
from .scaled import Scaled
from .statement import INTERIOR_LEAF, Statement
from .targets import Target, target_of
from .trees import Node, check_shape, normal_float32, switch_count
from .verdicts import Rejected, Unproved, demand

LARGEST_TERM, MOST_OPERATIONS, LARGEST_WHOLE_CUT = 2**126, 2**20, 2**52
INTERVAL_PASSES = 4  # Intervals and noise cost about as much as this many ceilings.


class Walk:
    """Holds one tree to its target."""

    def __init__(self, network: Network, target: Target, float32: bool) -> None:
        self.network, self.target, self.float32 = network, target, float32
        self.switches = range(network.variable_count, network.variable_count + switch_count(target))
        self.rounding_noise = list(map(rounding_noise, network.steps))

    def refutes_strictly(self, nodes: list[Node], progress: Progress) -> bool:
        """Raises Unproved if the tree does not refute the target at all."""
        demand(not self.network.has(PRODUCT), "S1", "a multiplication has no lines")
        check_shape(self.network, self.target, nodes)
        root: Ends = list(chain(*zip(self.target.lower, self.target.upper, strict=True)))
        root += [-math.inf, math.inf] * (self.switches.stop - self.network.inputs)
        inherited: deque[tuple[Ends, StoredLines]] = deque([(root, {})])
        strict = True
        for place, node in enumerate(nodes):
            (ends, lines), cut = inherited.popleft(), normal_float32(node.cut)
            for end, word in node.bounds + node.intervals:
                ends[end] = normal_float32(word)
            if node.lines:
                lines = lines | {i: normal_float32(word) for i, word in node.lines}
            noise = self.check_intervals(node, ends, is_root=place == 0)
            relaxation = Relaxation(self.network, ends, lines, noise)
            tilts = dict(node.tilts)
            for end, _ in node.bounds:
                proved = relaxation.proves(end, ends[end], tilts.get(end))
                demand(proved, "S3", f"bound {end} is not proved")
                progress.advance(bound_work(self.network, end))
            self.check_lines(node, ends, lines)
            if node.variable == INTERIOR_LEAF:
                self.check_interior(ends)
                strict = False
            elif node.is_leaf:
                strict &= self.closes_strictly(node, ends, relaxation)
            else:
                inherited += [(child, lines) for child in self.children(ends, node.variable, cut)]
            progress.advance(node_work(self.network, node, self.float32))
        return strict

    def children(self, ends: Ends, v: int, cut: float) -> tuple[Ends, Ends]:
        below, above = list(ends), list(ends)
        below[2 * v + 1] = above[2 * v] = cut
        if v in self.target.whole or v in self.switches:
            fits = cut.is_integer() and abs(cut) <= LARGEST_WHOLE_CUT
            demand(fits, "S1", "a whole variable is not cut at a whole number")
            above[2 * v] = Fraction(cut) + 1
        return below, above

    def check_intervals(self, node: Node, ends: Ends, is_root: bool) -> list[Scaled | None]:
        """S3 for the list `intervals`, and S6. Returns the noise of each step."""
        if not (self.float32 or node.intervals):
            return self.rounding_noise
        found = Intervals(self.network, ends, self.float32)
        for end, _ in node.intervals:
            k = self.network.bend_of[end // 2]
            j, (low, high) = end // 2 - self.network.units[k].start, found.units[k]
            proved = high.at(j) <= ends[end] if end % 2 else low.at(j) >= ends[end]
            demand(proved, "S3", f"interval {end} is not proved")
        if self.float32 and is_root:
            demand(found.greatest_term <= LARGEST_TERM, "S6", "float32 can overflow")
            demand(max(found.operations) <= MOST_OPERATIONS, "S6", "a sum is too long")
        return found.noise

    def check_lines(self, node: Node, ends: Ends, lines: StoredLines) -> None:
        """S5."""
        for v in sorted({i // 4 for i, _ in node.lines}):
            formula = self.network.steps[self.network.bend_of[v] - 1].formula
            p, o, q, r = (lines[4 * v + i] for i in range(4))
            span = ends[2 * v], ends[2 * v + 1]
            clear = line_clears(formula, -1, (p, o), span) and line_clears(formula, 1, (q, r), span)
            demand(clear, "S5", f"a line of unit {v} is not clear of its curve")

    @cached_property
    def scales(self) -> bool:
        return not self.float32 and self.network.scales() and self.target.scales()

    def check_interior(self, ends: Ends) -> None:
        """S7."""
        demand(self.scales, "S7", "an interior leaf, but the target does not scale")
        for j, (lower, upper) in enumerate(zip(self.target.lower, self.target.upper, strict=True)):
            inside = (lower >= 0 or ends[2 * j] > lower) and (upper <= 0 or ends[2 * j + 1] < upper)
            demand(inside, "S7", f"an interior leaf reaches an end of input {j}")

    def closes_strictly(self, leaf: Node, ends: Ends, relaxation: Relaxation) -> bool:
        """S4."""
        weighted = [(weight, self.target.rows[number]) for number, weight in leaf.weights]
        if self.target.cases != 1:
            lower, upper = ranges_of(self.switches, ends)
            on = all(lower[row.case] >= 1 for _, row in weighted)
            demand(on, "S4", "a weight is on a case that is not on")
            if all(end <= 0 for end in upper):
                return True
        last, offset = len(self.network.steps), Fraction(0)
        rows = {k: Scaled([0] * self.network.sizes[k]) for k in (0, last)}
        for weight, row in weighted:
            rows[last] += row.on_features.times(weight)
            if row.on_inputs:
                rows[0] += row.on_inputs.times(weight)
            offset += weight * row.constant
        tilts = relaxation.tilts_by_bend(dict(leaf.tilts).get(0))
        sign = relaxation.sign_of_ceiling(Affine(rows, offset), dict(leaf.multipliers), tilts)
        tie_suffices = any(weight and row.strict for weight, row in weighted)
        demand(sign < 0 or (sign == 0 and tie_suffices), "S4", "a leaf fails")
        return sign < 0


def bound_work(network: Network, end: int) -> int:
    """The id need not have been checked yet."""
    known = network.inputs <= end // 2 < network.variable_count
    return network.work_up_to[network.bend_of[end // 2]] if known else 0


def node_work(network: Network, node: Node, float32: bool) -> int:
    """Without that of its bounds."""
    passes = node.is_leaf + (INTERVAL_PASSES if float32 or node.intervals else 0)
    lines = WORK_PER_CURVE * len(node.lines) // 2
    return passes * network.work_up_to[-1] + lines + WORK_PER_ENTRY * network.variable_count


def tree_work(statement: Statement, head: Head, nodes: list[Node]) -> int:
    if (network := head.network) is None:
        return 0
    bounds = sum(bound_work(network, end) for node in nodes for end, _ in node.bounds)
    return bounds + sum(node_work(network, node, bool(statement.precision)) for node in nodes)


def split_rule(
    statement: Statement, head: Head, trees: dict[int, list[Node]], progress: Progress
) -> dict[int, str]:
    verdicts = {}
    for k, nodes in trees.items():
        try:
            if head.network is None:
                raise Unproved("S1", "a tree needs the domain inputs")
            target, float32 = target_of(statement, head, k), bool(statement.precision)
            walk = Walk(head.network, target, float32)
            verdicts[k] = statement.refuted(walk.refutes_strictly(nodes, progress))
        except Unproved as fault:
            condition, problem = fault.args
            raise Rejected(f"rule {condition}: class {k}: {problem}") from None
    return verdicts
