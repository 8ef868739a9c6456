"""Gradient steps on what a leaf may choose: weights on the rows, and multipliers on the units."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from certify.search.network.bounds import LEAST_SIZE, Bounds
from certify.search.network.tensors import row_values

# The first step on each part of a choice, and the share of it that the last step is.
WEIGHT_STEP, TILT_STEP, PULL_STEP, LAST_STEP = 0.2, 0.4, 0.05, 0.15
TINY = 1e-300


class Choice(NamedTuple):
    """By node. Children start from their parent's."""

    # On the rows.
    weights: Tensor
    # For an undecided unit, where its lower line lies between `leak * z` (0) and z (1).
    tilts: Tensor
    # For a unit that was split, the multiplier on its sign.
    pulls: Tensor


@dataclass(frozen=True, eq=False)
class Trial:
    """What a choice leads to, by node."""

    ceiling: Tensor
    # By variable: the coefficient on each input and on each unit's output.
    coefficients: Tensor
    # By variable: the corner of the box where the ceiling is reached, and each z there if the
    # units follow their lines.
    values: Tensor
    # The rows at that point.
    row_values: Tensor


class Objective:
    """The ceiling of each node of a batch, as a function of the choice."""

    def __init__(self, bounds: Bounds, rows: Tensor, signs: Tensor) -> None:
        """`signs` is 1 or -1 for the units that were split, and 0 for other variables."""
        self.bounds, self.rows, self.signs, self.net = bounds, rows, signs, bounds.net
        self.floor, steeper, self.lift = lines = rows.new_zeros(3, *signs.shape)
        for depth, layer_lines in bounds.lines.items():
            lines[:, :, self.net.layers[depth].units] = torch.stack(layer_lines)
        self.roof = self.floor + steeper
        self.flattest = torch.where(bounds.undecided, self.net.leaks, self.floor)
        self.play = bounds.undecided * (1 - self.net.leaks)
        # The tilts of the lower lines that the checker draws.
        self.plain_tilts = (self.floor == 1).to(rows.dtype)
        # The coefficients at each step of `improve`.
        self.tried: list[Tensor] = []

    def evaluate(self, choice: Choice) -> Trial:
        floor = torch.addcmul(self.flattest, self.play, choice.tilts)
        pulls = choice.pulls * self.signs
        c, coefficients, lines = choice.weights @ self.rows[:, :-1], [], []
        for layer in reversed(self.net.layers):
            if layer.bends:
                rising, units = c > 0, layer.units
                slope = torch.where(rising, self.roof[:, units], floor[:, units])
                coefficients.append(c)
                lines.append((rising * self.lift[:, units], slope))
                c = torch.addcmul(pulls[:, units], c, slope)
            c = layer.pull_back(c)
        h = torch.addcmul(self.bounds.middle, c.sign(), self.bounds.radius)
        visited = [h]
        for layer in self.net.layers:
            h = layer.affine(h)
            if layer.bends:
                visited.append(h)
                h = torch.addcmul(*lines.pop(), h)
        at_corner, values = row_values(self.rows, h), torch.cat(visited, dim=1)
        ceiling = (at_corner * choice.weights).sum(dim=1) + (pulls * values).sum(dim=1)
        return Trial(ceiling, torch.cat([c, *reversed(coefficients)], dim=1), values, at_corner)

    def improve(self, choice: Choice, steps: int) -> tuple[Choice, Trial]:
        """The best choice met in some steps like Adam's. A trial holds the gradients."""
        trial = self.evaluate(choice)
        best, lowest = choice, trial.ceiling
        pull_scale = trial.coefficients.abs()
        pull_scale = pull_scale + pull_scale[:, self.net.inputs :].mean(dim=1, keepdim=True)
        on_rows, on_units = _Momentum(), _Momentum()
        for step in range(steps):
            if (lowest < 0).all():
                break
            rate = LAST_STEP ** (step / steps)
            gaps = trial.row_values - (trial.row_values * choice.weights).sum(dim=1, keepdim=True)
            square = (gaps**2 * choice.weights).sum(1, keepdim=True) + gaps.amin(1, True) ** 2
            row_move = on_rows.move(gaps, square) * rate
            unit_move = on_units.move(trial.values, trial.values**2) * rate
            choice = Choice(
                _onto_simplex(choice.weights - WEIGHT_STEP * row_move),
                (choice.tilts + TILT_STEP * unit_move * (trial.coefficients < 0)).clamp(0, 1),
                (choice.pulls - PULL_STEP * unit_move * self.signs * pull_scale).clamp(min=0),
            )
            trial = self.evaluate(choice)
            self.tried.append(trial.coefficients)
            better = (trial.ceiling < lowest)[:, None]
            best = Choice(*(torch.where(better, *pair) for pair in zip(choice, best, strict=True)))
            lowest = torch.fmin(lowest, trial.ceiling)
        return best, trial if best is choice else self.evaluate(best)

    def multipliers(self, choice: Choice, trial: Trial) -> Tensor:
        """The same choice as the checker takes it: [nodes, variables, LEAKING or PASSING]."""
        falling = (-trial.coefficients).clamp(min=0) * self.bounds.undecided
        pulls = choice.pulls * self.signs / (1 - self.net.leaks)
        # Positive for a flatter line or an active unit, and negative for the opposite.
        leaking = falling * (self.plain_tilts - choice.tilts) + pulls
        return torch.stack([leaking, -leaking], dim=2).clamp(min=0)

    def padding(self, choice: Choice, multipliers: Tensor) -> Tensor:
        """How far below zero a ceiling must be for the checker's filter to see it."""
        sizes, bounds = choice.weights @ self.rows.abs(), self.bounds
        of_rows = ((sizes[:, :-1] + LEAST_SIZE) * bounds.size).sum(dim=1) + sizes[:, -1]
        of_units = (multipliers.sum(dim=2) * (2 * bounds.unit_sizes + self.lift)).sum(dim=1)
        return (of_rows + of_units) * bounds.tolerance

    def losses(self, choice: Choice, trial: Trial) -> Tensor:
        """By variable: how much of the ceiling is due to a unit's lines at the corner."""
        z, c = trial.values, trial.coefficients
        lower_line = torch.addcmul(self.flattest, self.play, choice.tilts) * z
        line = torch.where(c > 0, torch.addcmul(self.lift, self.roof, z), lower_line)
        error = line - torch.maximum(z, self.net.leaks * z)
        return (c * error).clamp(min=0) * self.bounds.undecided


class _Momentum:
    def __init__(self) -> None:
        self.mean: Tensor | float = 0.0
        self.square: Tensor | float = 0.0

    def move(self, gradient: Tensor, square: Tensor) -> Tensor:
        self.mean = mean = 0.5 * (gradient + self.mean)
        self.square = mean_square = 0.2 * square + 0.8 * self.square
        return mean / (mean_square.sqrt() + TINY)


def _onto_simplex(points: Tensor) -> Tensor:
    ordered = points.sort(dim=1, descending=True).values
    counts = torch.arange(1, points.shape[1] + 1, device=points.device)
    level = ((ordered.cumsum(dim=1) - 1) / counts).amax(dim=1, keepdim=True)
    return (points - level).clamp(min=0)
