"""Which class wins where, for a head with two features. It is drawn in floats."""

from dataclasses import dataclass

import numpy as np

from certify.audit.findings import Findings
from certify.kernel.floats import Floats, Indices, row_slices
from certify.kernel.problem import Problem
from certify.reporting.names import Names, Parts
from certify.search.geometry import Geometry

GRID, MOST_NAMED = 200, 12
# Blues, greens and violets. Red and amber are kept for findings.
HUES = (215, 110, 280, 175)
# Steps of lightness, in percent, for when the hues run out.
SHADES = (0, -9, 8)
_NOBODY, _OUTSIDE = -1, -2


@dataclass(frozen=True)
class Region:
    index: int
    path: str
    style: str
    # Only the largest regions have these.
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
        k, name, label_at = int(classes[position]), None, None
        if rank < MOST_NAMED:
            ys, xs = np.nonzero(grid == k)
            name, label_at = names.of_class(k), (round(xs.mean()), round(ys.mean()))
        hue, shade = HUES[rank % len(HUES)], SHADES[rank // len(HUES) % len(SHADES)]
        regions.append(Region(k, paths[k], f"--hue: {hue}; --shade: {shade}%", name, label_at))
    gain, shift = findings.statement.domain.gain_and_shift(2)
    corners = gain * (geometry.origin + geometry.stretch * np.array([low, high])) + shift
    x_ends, y_ends = ((f"{a:.3g}", f"{b:.3g}") for a, b in corners.T)
    return RegionPlot(regions, paths.get(_NOBODY, ""), paths.get(_OUTSIDE, ""), x_ends, y_ends)


def _winners(geometry: Geometry, x: Floats) -> Indices:
    offsets = np.where(geometry.problem.contenders, geometry.offsets, -np.inf)
    scores, each = x * geometry.gain @ geometry.weights.T + offsets, np.arange(len(x))
    winners = scores.argmax(axis=1)
    if geometry.need <= 0:
        return winners
    best = scores[each, winners]
    scores[each, winners] = -np.inf
    return np.where(best - scores.max(axis=1) > geometry.need, winners, _NOBODY)


def _paths(grid: Indices) -> dict[int, str]:
    """For each value in the grid, an SVG path of the runs that have it."""
    runs: dict[int, list[str]] = {}
    for y, row in enumerate(grid):
        starts = np.flatnonzero(np.diff(row, prepend=row[0] - 1))
        for start, length in zip(starts, np.diff(starts, append=GRID), strict=True):
            runs.setdefault(int(row[start]), []).append(f"M{start} {y}h{length}v1h-{length}z")
    return {k: "".join(parts) for k, parts in runs.items()}
