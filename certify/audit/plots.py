"""The geometry of the report's two pictures. The template draws them as inline SVG."""

import math
from dataclasses import dataclass

import numpy as np

from certify.audit.findings import Findings
from certify.kernel.floats import Floats, row_slices
from certify.kernel.problem import Problem
from certify.search.geometry import Geometry

# The plotted area, in pixels. Classes are counted in cells, so size does not grow with n.
WIDTH, HEIGHT, CELL = 720, 280, 4
GRID, REGION_PIXELS, MOST_REGION_LABELS = 200, 400, 24

Tick = tuple[float, str]


@dataclass(frozen=True)
class MarginPlot:
    # x, y and opacity.
    dots: list[tuple[int, int, float]]
    dot_radius: float
    # The x of unargmaxable classes, which have no margin to plot.
    dead: list[int]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


@dataclass(frozen=True)
class Region:
    index: int
    path: str
    hue: int
    label_at: tuple[float, float] | None


@dataclass(frozen=True)
class RegionPlot:
    regions: list[Region]
    x_ends: tuple[str, str]
    y_ends: tuple[str, str]


def margin_plot(findings: Findings, norms: Floats, margins: Floats) -> MarginPlot:
    # At the very ends of the float range, an axis cannot be padded or divided.
    norms = np.where(norms < 1e-300, 0, norms.clip(max=1e300))
    live = np.flatnonzero(~np.isnan(margins))
    positive = margins[margins > 0]
    floor = math.floor(np.log10(positive.min())) if len(positive) else -1
    top = math.floor(np.log10(positive.max())) + 1 if len(positive) else 0
    padding = 0.03 * (np.ptp(norms) or norms.max() or 1)
    left, right = max(0, norms.min() - padding), norms.max() + padding

    def across(values: Floats) -> Floats:
        return (values - left) / (right - left) * WIDTH

    def down(exponents: Floats) -> Floats:
        return (top - exponents) / (top - floor) * HEIGHT

    heights = down(np.log10(margins[live].clip(min=5e-324)).clip(min=floor))
    cells = (np.column_stack([across(norms[live]), heights]) / CELL).round().astype(int) * CELL
    cells, counts = np.unique(cells, axis=0, return_counts=True)
    opacity = 0.45 + 0.55 * np.log(counts) / np.log(counts.max(initial=2))
    x_ticks = _round_ticks(left, right)
    y_ticks = np.arange(floor, top + 1, 1 + (top - floor) // 8, dtype=float)
    return MarginPlot(
        dots=[
            (x, y, round(o, 2)) for (x, y), o in zip(cells.tolist(), opacity.tolist(), strict=True)
        ],
        dot_radius=2.2 if len(live) > 300 else 4,
        dead=np.unique(across(norms[list(findings.result.unargmaxable)]).astype(int)).tolist(),
        x_ticks=[(x, f"{tick:.6g}") for x, tick in zip(across(x_ticks), x_ticks, strict=True)],
        y_ticks=[(y, _power(int(tick))) for y, tick in zip(down(y_ticks), y_ticks, strict=True)],
    )


def _round_ticks(low: float, high: float) -> Floats:
    unit = 10.0 ** math.floor(math.log10(high - low) - 1)
    step = next(unit * times for times in (1, 2, 5, 10, 20) if (high - low) / (unit * times) <= 8)
    return np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step


def _power(exponent: int) -> str:
    return f"{10.0**exponent:g}" if abs(exponent) <= 4 else f"1e{exponent}"


@np.errstate(all="ignore")
def region_plot(findings: Findings) -> RegionPlot:
    """The float winner at each point of a grid, for a head with two features."""
    geometry = Geometry(Problem(findings.head, findings.statement))
    reach = 1.0 if geometry.round else 3.0
    low = np.where(np.isfinite(geometry.lower), geometry.lower, -reach)
    high = np.where(np.isfinite(geometry.upper), geometry.upper, reach)
    steps = (np.arange(GRID) + 0.5) / GRID
    x = low + (high - low) * np.stack(np.meshgrid(steps, steps[::-1]), axis=-1).reshape(-1, 2)
    x = geometry.centre(x)
    offsets = np.where(geometry.problem.contenders, geometry.offsets, -np.inf)
    winners = np.concatenate(
        [
            (x[part] * geometry.gain @ geometry.weights.T + offsets).argmax(axis=1)
            for part in row_slices(len(x), len(offsets))
        ]
    )
    if geometry.round:
        winners[np.linalg.norm(x, axis=1) > 1] = -1
    # Floats break ties, which would give a region to a class that never wins.
    if not findings.statement.margin:
        winners[np.isin(winners, findings.result.unargmaxable)] = -1
    grid, pixel = winners.reshape(GRID, GRID), REGION_PIXELS / GRID
    paths: dict[int, list[str]] = {}
    for y, row in enumerate(grid):
        starts = np.flatnonzero(np.diff(row, prepend=-2))
        for start, length in zip(starts, np.diff(starts, append=GRID), strict=True):
            paths.setdefault(int(row[start]), []).append(f"M{start} {y}h{length}v1h-{length}z")
    classes, areas = np.unique(winners[winners >= 0], return_counts=True)
    regions = []
    for rank, position in enumerate(np.argsort(-areas)):
        k, label_at = int(classes[position]), None
        if rank < MOST_REGION_LABELS and areas[position] > GRID**2 / 200:
            ys, xs = np.nonzero(grid == k)
            label_at = (round(xs.mean() * pixel), round(ys.mean() * pixel))
        regions.append(Region(k, "".join(paths[k]), rank * 137 % 360, label_at))
    corners = geometry.origin + geometry.stretch * np.array([low, high])
    x_ends, y_ends = ((f"{a:.3g}", f"{b:.3g}") for a, b in corners.T)
    return RegionPlot(regions, x_ends, y_ends)
