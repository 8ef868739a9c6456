"""The sections "Lines" and "The ceiling" of docs/specification/split-rule.md.

Exact ceilings multiply the denominators of all the chords that they use. So a ceiling is first
taken with those quotients rounded, which moves it by a known amount, and exactly only if that
leaves its sign in doubt.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, cached_property, lru_cache, partial
from itertools import compress
from typing import NamedTuple

from .arithmetic import split
from .intervals import Ends, Interval, ranges_of
from .network import CURVE, MAXIMUM, Network, Step
from .scaled import Scaled
from .verdicts import Unproved

FEW_DENOMINATORS = 4
DOUBT_PLACES = 64  # Rounding at one bend moves a ceiling by less than 2^-64.

StoredLines = dict[int, float]  # By the ids of the list `lines`.
Multipliers = dict[int, int]  # By their ids.


class Line(NamedTuple):
    """(slope z + offset) / unit"""

    slope: int
    offset: int
    unit: int

    @staticmethod
    def of(slope: Fraction | float, offset: Fraction | float = 0) -> "Line":
        both = Scaled.of([slope, offset])
        return Line(both.whole[0], both.whole[1], both.unit)


@lru_cache(2**16)
def chord(lower: float, upper: float, leak: Fraction) -> Line:
    low, high = Fraction(lower), Fraction(upper)
    slope = (high - leak * low) / (high - low)
    return Line.of(slope, (1 - slope) * high)


@cache
def tilted_lines(leak: Fraction) -> list[Line]:
    return [Line.of(leak + (1 - leak) * Fraction(k, 255)) for k in range(256)]


class Bend:
    """The lines of one step's units."""

    def __init__(self, step: Step, variables: range, ends: Ends, stored: StoredLines) -> None:
        self.step, self.variables, self.ends = step, variables, ends
        self.below: list[Line] = []
        self.above: list[Line] = []
        self.undecided: list[int] = []
        self.tilted = tilted_lines(step.leak)
        inactive, active = self.tilted[0], self.tilted[-1]
        for j, v in enumerate(variables):
            lower, upper = ends[2 * v], ends[2 * v + 1]
            if step.kind != CURVE and (lower >= 0 or upper <= 0):
                below = above = active if lower >= 0 else inactive
            elif lower == -math.inf or upper == math.inf:
                raise Unproved("S2", f"unit {v} has no lines")
            elif step.kind != CURVE:
                below, above = (
                    active if upper > -lower else inactive,
                    chord(lower, upper, step.leak),
                )
                self.undecided.append(j)
            elif all(4 * v + i in stored for i in range(4)):
                p, o, q, r = (stored[4 * v + i] for i in range(4))
                below, above = Line.of(p, o), Line.of(q, r)
            else:
                raise Unproved("S2", f"unit {v} has no lines")
            self.below.append(below)
            self.above.append(above)

    def lower_lines(self, tilts: bytes | None) -> list[Line]:
        if not tilts:
            return self.below
        lines = list(self.below)
        for j, tilt in zip(self.undecided, tilts, strict=True):
            lines[j] = self.tilted[tilt]
        return lines

    def pull_back(
        self,
        g: Scaled,
        multipliers: Multipliers,
        tilts: bytes | None,
        grid: Callable[[], int] | None,
    ) -> tuple[Scaled, Fraction, bool]:
        """The row y on the units, the addition to e0, and whether they were rounded to the grid."""
        variables, leak, is_curve = self.variables, self.step.leak, self.step.kind == CURVE
        used = {i // 2 for i in multipliers if i // 2 in variables}
        pairs = [(v, multipliers.get(2 * v, 0), multipliers.get(2 * v + 1, 0)) for v in used]
        sums = list(g.whole)
        for v, mu, nu in [] if is_curve else pairs:
            sums[v - variables.start] += (mu + nu) * g.unit
        sides = zip(sums, self.lower_lines(tilts), self.above, strict=True)
        lines = [above if s > 0 else below for s, below, above in sides]
        units = {line.unit for line in compress(lines, sums)}
        rounded = grid is not None and len(units) > FEW_DENOMINATORS
        common = (grid() if grid and rounded else math.lcm(*units)) * leak.denominator
        y, offsets = [], 0
        for s, (slope, offset, unit) in zip(sums, lines, strict=True):
            y.append(s and s * slope * common // unit)
            if offset:
                offsets += s * offset * common // unit
        whole_unit = g.unit * common
        addition = Fraction(offsets, whole_unit)
        for v, mu, nu in pairs:
            y[v - variables.start] += int(whole_unit * (mu - nu if is_curve else -leak * mu - nu))
            if is_curve:
                addition += nu * Fraction(self.ends[2 * v + 1]) - mu * Fraction(self.ends[2 * v])
        return Scaled(y, whole_unit), addition, rounded

    def on_what_it_reads(self, y: Scaled, g: Scaled) -> Scaled:
        return Scaled.joined([y, g - y]) if self.step.kind == MAXIMUM else y


class Affine(NamedTuple):
    """Rows on some values, by their numbers, and an offset."""

    rows: dict[int, Scaled]
    offset: Fraction


class Relaxation:
    """The network as one node's ranges, lines and noise enclose it."""

    def __init__(
        self, network: Network, ends: Ends, stored: StoredLines, noise: list[Scaled | None]
    ) -> None:
        self.network, self.noise = network, noise
        self.box = Interval(*map(Scaled.of, ranges_of(range(network.inputs), ends)))
        self.bends = {
            k: Bend(network.steps[k - 1], variables, ends, stored)
            for k, variables in network.units.items()
        }

    @cached_property
    def sensitivities(self) -> list[int]:
        """For each value, the most that a ceiling moves when one entry of its row moves by 1.

        What is left of a ceiling is continuous and piecewise linear in that entry. Its slope is the
        noise, plus a bias or a line's offset, plus weights or a line's slope times earlier ones.
        """
        found = [math.ceil(max(self.box.low.peak(), self.box.high.peak()))]
        for k, (step, noise) in enumerate(zip(self.network.steps, self.noise, strict=True), 1):
            slope, offset = Fraction(1), Fraction(0)
            if step.linear:
                slope, offset = step.linear.gain, step.bias.peak()
            elif bend := self.bends.get(k):
                lines = bend.below + bend.above
                # Three times, as a maximum moves the rows on a and b through y, and on b directly.
                slope = Fraction(3 * max(abs(line.slope) // line.unit + 1 for line in lines))
                offset = Fraction(max(abs(line.offset) // line.unit + 1 for line in lines))
            read = max(found[i] for i in step.reads)
            found.append(math.ceil(slope * read + offset + (noise.peak() if noise else 0)))
        return found

    def grid(self, step: Step) -> int:
        """Each unit rounds one term of e0, and one y that goes into at most two rows."""
        moved = step.size * (1 + 2 * max(self.sensitivities[i] for i in step.reads))
        return 1 << moved.bit_length() + DOUBT_PLACES

    def add_to_rows(self, rows: dict[int, Scaled], step: Step, g: Scaled) -> None:
        sizes = [self.network.sizes[i] for i in step.reads]
        for i, part in zip(step.reads, g.parts(sizes), strict=True):
            rows[i] = rows[i] + part if i in rows else part

    def ceiling(
        self, f: Affine, multipliers: Multipliers, tilts: dict[int, bytes], exactly: bool
    ) -> tuple[Fraction, Fraction]:
        """The ceiling of f, and how far that may be from the exact one."""
        rows, total, roundings = dict(f.rows), f.offset, 0
        for k in range(max(rows), 0, -1):
            if k not in rows:
                continue
            g, step, noise = rows.pop(k), self.network.steps[k - 1], self.noise[k - 1]
            if noise:
                total += abs(g).dot(noise)
            if step.linear:
                total += g.dot(step.bias)
                g = step.linear.transposed_times(g)
            elif bend := self.bends.get(k):
                grid = None if exactly else partial(self.grid, step)
                y, addition, rounded = bend.pull_back(g, multipliers, tilts.get(k), grid)
                g = bend.on_what_it_reads(y, g)
                total += addition
                roundings += rounded
            self.add_to_rows(rows, step, g)
        best = rows[0].times_each(self.box.low).paired(rows[0].times_each(self.box.high), max)
        return total + Fraction(sum(best.whole), best.unit), Fraction(roundings, 2**DOUBT_PLACES)

    def sign_of_ceiling(self, f: Affine, multipliers: Multipliers, tilts: dict[int, bytes]) -> int:
        ceiling, doubt = self.ceiling(f, multipliers, tilts, exactly=False)
        if doubt and abs(ceiling) <= doubt:
            ceiling, _ = self.ceiling(f, multipliers, tilts, exactly=True)
        return (ceiling > 0) - (ceiling < 0)

    def tilts_by_bend(self, tilts: bytes | None, before: float = math.inf) -> dict[int, bytes]:
        """One ceiling's tilts, shared out among the steps before this one."""
        if tilts is None:
            return {}
        counts = {k: len(bend.undecided) for k, bend in self.bends.items() if k < before}
        if len(tilts) != sum(counts.values()):
            raise Unproved("S1", "tilts have the wrong length")
        return dict(zip(counts, split(tilts, list(counts.values())), strict=True))

    def proves(self, end: int, value: float, tilts: bytes | None) -> bool:
        """S3, for the bound with this id."""
        v, sign = end // 2, 1 if end % 2 else -1
        bend = self.bends[k := self.network.bend_of[v]]
        y = Scaled.basis(v - bend.variables.start, bend.step.size, sign)
        f = Affine({}, -sign * Fraction(value))
        self.add_to_rows(f.rows, bend.step, bend.on_what_it_reads(y, y.times(0)))
        return self.sign_of_ceiling(f, {}, self.tilts_by_bend(tilts, before=k)) <= 0
