"""The page's two plots. Both are drawn in floats.

One has each class's estimated lead against the size of its row, at positions that are percentages.
The other shows which class wins where, for a head with two features.
"""

import math
from dataclasses import dataclass

import numpy as np

from certify.audit.findings import Findings
from certify.kernel.floats import Floats, Indices, row_slices
from certify.kernel.problem import Problem
from certify.reporting.names import MOST_ROWS, Names, Parts
from certify.search.geometry import Geometry
from certify.text import counted

# Classes are counted in cells, so the page does not grow with their number.
COLUMNS, ROWS = 125, 50
# A strip's marks each bear a count, and must not overlap on a phone.
STRIP_COLUMNS = 6
MOST_X_TICKS, MOST_Y_TICKS = 6, 8

Tick = tuple[float, str]

# The map's side, and the least area that has room for a number.
GRID, NUMBERED_AREA = 200, 100
# Blues, greens and violets. Red and amber are kept for findings.
HUES = (215, 110, 280, 175)
# Steps of lightness, in percent, for when the hues run out.
SHADES = (0, -9, 8)
_NOBODY, _OUTSIDE = -1, -2


@dataclass(frozen=True)
class Strip:
    """Classes that have no lead to plot."""

    title: str
    tone: str
    # Where they lie, and how many.
    marks: list[tuple[float, int]]


@dataclass(frozen=True)
class MarginPlot:
    # x, y and opacity.
    dots: list[tuple[float, float, float]]
    dot_radius: float
    strips: list[Strip]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def margin_plot(findings: Findings, norms: Floats, margins: Floats) -> MarginPlot:
    # At the very ends of the float range, an axis cannot be padded or divided.
    norms = np.where(norms < 1e-300, 0, norms.clip(max=1e300))
    spare = (margins - findings.statement.margin).clip(max=1e300)
    live = np.flatnonzero(spare > 0)
    exponents = np.log10(spare[live])
    floor = math.floor(exponents.min()) if len(live) else -1
    top = math.floor(exponents.max()) + 1 if len(live) else 0
    padding = 0.06 * (np.ptp(norms) or norms.max() or 1)
    left, right = norms.min() - padding, norms.max() + padding

    def across(values: Floats) -> Floats:
        return (values - left) / (right - left) * 100

    def down(exponents: Floats) -> Floats:
        return (top - exponents) / (top - floor) * 100

    cell = 100 / np.array([COLUMNS, ROWS])
    cells = (np.column_stack([across(norms[live]), down(exponents)]) / cell).round() * cell
    cells, counts = np.unique(cells.round(1), axis=0, return_counts=True)
    opacity = (
        1 - 0.5 * np.log(counts.max(initial=1) / counts) / np.log(counts.max(initial=2))
    ).round(2)
    result, goal = findings.result, findings.goal
    strips = (
        (np.flatnonzero(spare <= 0).tolist(), f"can {goal.verb}, but no clear lead was found", ""),
        (result.undecided, "undecided", "open"),
        (result.within_rounding, "within rounding", "open"),
        (result.unargmaxable, f"can never {goal.verb}", "bad"),
    )
    x_ticks = _round_ticks(max(left, 0), right)
    y_ticks = np.arange(floor, top + 1, 1 + (top - floor) // MOST_Y_TICKS, dtype=float)
    return MarginPlot(
        dots=[(x, y, o) for (x, y), o in zip(cells.tolist(), opacity.tolist(), strict=True)],
        dot_radius=2.4 if len(live) > 300 else 4,
        strips=[
            Strip(f"{counted(len(ks), goal.noun)} {text}", tone, _marks(across(norms[list(ks)])))
            for ks, text, tone in strips
            if ks
        ],
        x_ticks=[(x, f"{tick:.6g}") for x, tick in zip(across(x_ticks), x_ticks, strict=True)],
        y_ticks=[(y, _power(int(tick))) for y, tick in zip(down(y_ticks), y_ticks, strict=True)],
    )


def _marks(xs: Floats) -> list[tuple[float, int]]:
    """Each mark stands at the first of the classes that it counts."""
    xs, marks = np.sort(xs), []
    while len(xs):
        count = int(np.searchsorted(xs, xs[0] + 100 / STRIP_COLUMNS))
        marks.append((round(float(xs[0]), 1), count))
        xs = xs[count:]
    return marks


def _round_ticks(low: float, high: float) -> Floats:
    unit = 10.0 ** math.floor(math.log10(high - low) - 1)
    steps = (unit * times for times in (1, 2, 5, 10, 20, 50))
    step = next(step for step in steps if (high - low) / step <= MOST_X_TICKS)
    return np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step


def _power(exponent: int) -> str:
    return f"{10.0**exponent:g}" if abs(exponent) <= 4 else f"1e{exponent}"


@dataclass(frozen=True)
class Region:
    index: int
    path: str
    style: str
    # The smallest regions may lack these.
    name: Parts | None
    label_at: tuple[int, int] | None


@dataclass(frozen=True)
class RegionPlot:
    regions: list[Region]
    # Paths, which may be empty: where no class wins, and what is not in the domain.
    nobody: str
    outside: str
    x_ends: tuple[str, str]
    y_ends: tuple[str, str]
    # The classes that have no region, after the reason why.
    absent: list[tuple[str, Parts]]
    side: int = GRID


@np.errstate(all="ignore")
def region_plot(findings: Findings, names: Names) -> RegionPlot:
    geometry = Geometry(Problem(findings.model, findings.statement))
    reach = 1.0 if geometry.round else 3.0
    low = np.where(np.isfinite(geometry.lower), geometry.lower, -reach)
    high = np.where(np.isfinite(geometry.upper), geometry.upper, reach)
    steps = (np.arange(GRID) + 0.5) / GRID
    x = low + (high - low) * np.stack(np.meshgrid(steps, steps[::-1]), axis=-1).reshape(-1, 2)
    parts = row_slices(len(x), len(geometry.offsets))
    winners = np.concatenate([_winners(geometry, x[part]) for part in parts])
    # Floats break ties, which would give a region to a class that never wins.
    winners[np.isin(winners, findings.found)] = _NOBODY
    if geometry.round:
        winners[np.linalg.norm(x, axis=1) > 1] = _OUTSIDE
    grid = winners.reshape(GRID, GRID)
    paths = _paths(grid)
    classes, areas = np.unique(winners[winners >= 0], return_counts=True)
    regions = []
    for rank, position in enumerate(np.argsort(-areas, kind="stable")):
        k, label_at = int(classes[position]), None
        name = names.of_class(k) if rank < MOST_ROWS else None
        if areas[position] >= NUMBERED_AREA:
            ys, xs = np.nonzero(grid == k)
            label_at = round(xs.mean()), round(ys.mean())
        hue, shade = HUES[rank % len(HUES)], SHADES[rank // len(HUES) % len(SHADES)]
        regions.append(Region(k, paths[k], f"--hue: {hue}; --shade: {shade}%", name, label_at))
    gain, shift = findings.statement.domain.gain_and_shift(2)
    corners = gain * (geometry.origin + geometry.stretch * np.array([low, high])) + shift
    x_ends, y_ends = ((f"{a:.3g}", f"{b:.3g}") for a, b in corners.T)
    result, verb = findings.result, findings.goal.verb
    reasons = {
        f"can never {verb}": list(result.unargmaxable),
        "within rounding": list(result.within_rounding),
        "too thin a region, or too far out": sorted(set(result.argmaxable) - paths.keys()),
    }
    absent = [(reason, names.of_classes(ks)) for reason, ks in reasons.items() if ks]
    nobody, outside = paths.get(_NOBODY, ""), paths.get(_OUTSIDE, "")
    return RegionPlot(regions, nobody, outside, x_ends, y_ends, absent)


def _winners(geometry: Geometry, x: Floats) -> Indices:
    offsets = np.where(geometry.problem.contenders, geometry.offsets, -np.inf)
    scores, each = x * geometry.gain @ geometry.weights.T + offsets, np.arange(len(x))
    winners = scores.argmax(axis=1)
    needs = geometry.need + geometry.handicaps[winners]
    if needs.max() <= 0:
        return winners
    best = scores[each, winners]
    scores[each, winners] = -np.inf
    return np.where(best - scores.max(axis=1) > needs, winners, _NOBODY)


def _paths(grid: Indices) -> dict[int, str]:
    """For each value in the grid, an SVG path of the runs that have it."""
    runs: dict[int, list[str]] = {}
    for y, row in enumerate(grid):
        starts = np.flatnonzero(np.diff(row, prepend=row[0] - 1))
        for start, length in zip(starts, np.diff(starts, append=GRID), strict=True):
            runs.setdefault(int(row[start]), []).append(f"M{start} {y}h{length}v1h-{length}z")
    return {k: "".join(parts) for k, parts in runs.items()}
