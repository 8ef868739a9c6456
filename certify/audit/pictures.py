"""A winning input as a picture. Eight bits round it, so the picture itself is checked."""

import time
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.audit.findings import Findings
from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats
from certify.kernel.integers import integers
from certify.kernel.problem import Problem
from certify.kernel.rules.point import Witness
from certify.machine.budget import Budget, OutOfTime
from certify.model.operators import Shape
from certify.search.network.ascent import Climber
from certify.search.network.candidates import Candidates
from certify.search.network.goal import Goal
from certify.search.network.passes import on_the_cpu

WHITE, CHANNELS = 255, (1, 3)
# For the search, if the witness does not survive the rounding.
SECONDS, ATTEMPTS = 60, 4


class _Pixels(Candidates):
    """The inputs that a picture can hold: its bytes in float32, perhaps divided by 255."""

    def __init__(self, goal: Goal) -> None:
        super().__init__(goal)
        (lower, upper), self.grid = goal.target.box.T, None
        require(
            lower.min() >= 0 and upper.max() <= WHITE,
            "a picture needs inputs from 0 to 1 or from 0 to 255: save these as .npy",
        )
        self.divisor = WHITE if upper.max() <= 1 else 1
        self.levels = (np.arange(WHITE + 1, dtype=np.float32) / self.divisor).astype(float)
        self.darkest = np.searchsorted(self.levels, lower)
        self.lightest = np.searchsorted(self.levels, upper, "right") - 1
        require((self.darkest <= self.lightest).all(), "the box holds no picture of 8 bits")
        self.lower, self.upper = self.levels[self.darkest], self.levels[self.lightest]

    def as_bytes(self, points: Floats) -> NDArray[np.uint8]:
        return np.rint(points * self.divisor).clip(self.darkest, self.lightest).astype(np.uint8)

    def whole_where_needed(self, points: Floats) -> Floats:
        return self.levels[self.as_bytes(points)]


@np.errstate(all="ignore")
def winning_picture(findings: Findings, claim: int) -> tuple[NDArray[Any], Witness]:
    """Bytes by height, width and any colours; and the input that they stand for, which wins."""
    shape = findings.head.graph and findings.head.graph.input_shape
    channels = _channel_axis(shape or ())
    target = Problem(findings.model, findings.statement).target(claim)
    goal = Goal(target, on_the_cpu(target.network))
    climber, pixels = Climber(goal, Budget(time.time() + SECONDS)), _Pixels(goal)
    climber.candidates = pixels
    point = pixels.whole_where_needed(np.array(findings.result.witness(claim), float))
    with suppress(OutOfTime):
        for attempt in range(ATTEMPTS + 1):
            if attempt:
                climber.again(point, attempt - 1)
                point = pixels.whole_where_needed(climber.best)
            if goal.is_met(integers(point)):
                image = pixels.as_bytes(point).reshape(shape or ())
                image = image[..., None] if channels is None else np.moveaxis(image, channels, -1)
                numerators, denominator = integers(point)
                witness = Witness(claim, tuple(numerators), denominator)
                return image[..., 0] if image.shape[-1] == 1 else image, witness
    raise InputError(
        f"the input of {findings.inquiry.noun} {claim} stops winning once it is rounded to 8 bits, "
        "and no picture was found that wins: save it as .npy"
    )


def _channel_axis(shape: Shape) -> int | None:
    if len(shape) == 2:
        return None
    axes = [axis for axis in (0, -1) if len(shape) == 3 and shape[axis] in CHANNELS]
    require(
        len(axes) == 1,
        "a picture needs a height, a width and 1 or 3 channels, either first or last, and this "
        f"input has the shape {shape}: save it as .npy",
    )
    return axes[0]
