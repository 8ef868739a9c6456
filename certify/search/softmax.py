"""A class's best softmax probability, by Newton's method on a growing set of rivals.

At a search point x, the rivals' odds against the class, as a share of the odds that P allows, are
`exp(slopes @ x + offsets)`. The *excess* is the log of their sum, and the claim holds where it is
below 0. The softmax α of those exponents bounds it from below everywhere, and so refutes.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from certify.kernel.decoders import Probability
from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.rules.entropy import Entropy
from certify.kernel.rules.point import WitnessBlock
from certify.machine.budget import Budget
from certify.search.geometry import Geometry
from certify.search.newton import Interior
from certify.search.refutations import balanced_weights, refutation

FEW_RIVALS = 32
# How fast the excess sharpens, and then how fast and how far the barrier fades.
GROWTH, LEAST_BARRIER = 8.0, 1e-13
# An excess this small may be the noise of floats, or an exact tie.
NOISE = 1e-11
# Entries of v below this share of the slopes are meant to be zero.
ZERO = 1e-5
# Short weights make short certificates, and make equal what should be equal in a tie.
# The shortest recur from class to class, and so do the checker's logarithms of them.
WEIGHT_BITS = (4, 7, 23, 47)


@dataclass(frozen=True, eq=False)
class _Iterate:
    x: Floats
    alpha: Floats
    # The least excess on the working set lies between these.
    floor: float
    excess: float


class SoftmaxSearch:
    def __init__(self, geometry: Geometry, claim: int, rows: Indices, budget: Budget) -> None:
        question = geometry.problem.question
        assert isinstance(question, Probability)
        self.geometry, self.claim, self.budget = geometry, claim, budget
        self.rate = geometry.logit_unit / question.temperature
        # The geometry's rows allow for a crowd of close rivals, which this takes off again.
        self.crowd = math.log(geometry.crowd)
        rows = rows[geometry.problem.has_rows(claim, rows)]
        if not len(rows):
            rows = geometry.worst_rows(claim, geometry.first_guess(claim), FEW_RIVALS)
        self._use(np.unique(rows))

    def propose(self) -> Iterator[WitnessBlock | Entropy]:
        """Candidates of either kind, until floats can tell no more."""
        while True:
            for step in self._path():
                if step.floor > -NOISE:
                    yield from self._refutations(step.alpha)
                elif step.excess < min(step.floor / 2, -NOISE) or step.excess < -self.crowd - 1:
                    break
            excess, grown = self._price(step.x)
            if excess < 0:
                yield WitnessBlock(np.array([self.claim]), self.geometry.points(step.x[None]))
            if not grown and (step.floor > -NOISE or step.excess >= -NOISE or excess < 0):
                return

    def propose_from(self, rows: Indices, alpha: Floats) -> Iterator[Entropy]:
        """A screen's weights on atoms of length 1 refute most classes, with no Newton step."""
        summed = np.bincount(np.searchsorted(self.rows, rows), alpha, len(self.rows))
        weights = summed / self.geometry.atoms(self.claim, self.rows)[1]
        for bits in WEIGHT_BITS:
            short = np.round(weights / weights.max() * (2**bits - 1))
            if self._floor(short / short.sum()) > -NOISE:
                yield self._refutation(np.flatnonzero(short), short)
                return

    def least_excess(self, width: float, enough: float) -> float:
        """An estimate to within `width`, or any that is below `enough`."""
        while True:
            for step in self._path():
                if step.excess - step.floor < width / 2 or step.excess < enough - self.crowd:
                    break
            excess, grown = self._price(step.x)
            if excess - step.floor < width or excess < enough or not grown:
                return excess

    def _use(self, rows: Indices) -> None:
        atoms, lengths = self.geometry.atoms(self.claim, rows)
        exponents = -self.rate * atoms * lengths[:, None]
        self.rows, self.slopes, self.offsets = (
            rows,
            exponents[:, :-1],
            exponents[:, -1] - self.crowd,
        )

    def _path(self) -> Iterator[_Iterate]:
        """Ever better points on the working set."""
        if not np.isfinite(self.slopes).all() or not np.isfinite(self.offsets).all():
            raise ArithmeticError("the numbers are beyond the range of floats")
        interior = Interior.of(self.geometry, self.slopes)
        slopes, offsets, x, barrier = (
            self.slopes @ interior.span,
            self.offsets,
            interior.inner_point(),
            1.0,
        )
        # At a high temperature the excess is nearly flat, and so easy to minimise.
        sharpness = 1 / max(1.0, np.linalg.norm(slopes, axis=1).max() / GROWTH)
        while barrier >= LEAST_BARRIER:
            self.budget.check()
            x = interior.minimise(
                partial(_excess, sharpness * slopes, sharpness * offsets), barrier, x
            )
            exponents = slopes @ x + offsets
            alpha = _softmax(sharpness * exponents)
            yield _Iterate(interior.span @ x, alpha, self._floor(alpha), _log_sum_exp(exponents))
            barrier /= GROWTH if sharpness == 1 else 1
            sharpness = min(1.0, sharpness * GROWTH)

    def _price(self, x: Floats) -> tuple[float, bool]:
        """The excess over all rivals, and whether the working set gained some that matter."""
        geometry, rivals = self.geometry, self.geometry.problem.rows(self.claim)
        logits = geometry.times(geometry.gain * geometry.centre(x)) + geometry.offsets
        level = logits[self.claim] - geometry.handicaps[self.claim] - geometry.need
        exponents = self.rate * (logits[rivals] - level) - self.crowd
        outside = ~np.isin(rivals, self.rows)
        order = np.argsort(-exponents[outside])[: max(FEW_RIVALS, len(self.rows))]
        if len(order):
            self._use(np.append(self.rows, rivals[outside][order]))
        return _log_sum_exp(exponents), len(order) > 0

    def _floor(self, alpha: Floats) -> float:
        """What these weights show, if the entries of v that are meant to vanish do."""
        v = -(alpha @ self.slopes)
        v[self._vanishing(v)] = 0
        entropy = -alpha @ np.log(alpha.clip(min=1e-300))
        return float(alpha @ self.offsets + entropy - self.geometry.support(v))

    def _vanishing(self, v: Floats) -> Mask:
        if self.geometry.round:
            return np.zeros(len(v), bool)
        endless = np.isinf(self.geometry.lower) | np.isinf(self.geometry.upper)
        return endless & (np.abs(v) <= ZERO * np.abs(self.slopes).max(axis=0))

    def _refutations(self, alpha: Floats) -> Iterator[Entropy]:
        """From the fewest of the heaviest rivals that seem to do, and then from more."""
        order = np.argsort(-alpha)
        counts = np.unique(np.geomspace(1, len(order), 24).round().astype(int))
        for count in counts:
            heavy = order[:count]
            for bits in WEIGHT_BITS:
                weights = np.zeros(len(alpha))
                weights[heavy] = np.round(alpha[heavy] / alpha.max() * (2**bits - 1))
                if self._floor(weights / weights.sum()) > -NOISE:
                    yield self._refutation(heavy[weights[heavy] > 0], weights)
                    break

    def _refutation(self, used: Indices, weights: Floats) -> Entropy:
        rows, guess = self.rows[used], [int(weight) for weight in weights[used]]
        zero = self._vanishing(weights @ self.slopes / weights.sum())
        if zero.any():
            guess = balanced_weights(self.geometry, self.claim, rows, guess, zero, self.budget)
        tidy = refutation(self.claim, rows.tolist(), guess)
        return Entropy(self.claim, tidy.rows, tidy.weights)


def propose_entropy(
    geometry: Geometry, claim: int, rows: Indices, alpha: Floats, budget: Budget
) -> Iterator[Entropy]:
    if len(rows):
        yield from SoftmaxSearch(geometry, claim, rows, budget).propose_from(rows, alpha)


def _excess(
    slopes: Floats, offsets: Floats, x: Floats
) -> tuple[float, Callable[[], tuple[Floats, Floats]]]:
    exponents = slopes @ x + offsets

    def derivatives() -> tuple[Floats, Floats]:
        alpha = _softmax(exponents)
        mean, matter = alpha @ slopes, alpha > 1e-18
        return mean, (slopes[matter] - mean) * np.sqrt(alpha[matter])[:, None]

    return _log_sum_exp(exponents), derivatives


def _log_sum_exp(exponents: Floats) -> float:
    top = exponents.max()
    return float(top + np.log(np.exp(exponents - top).sum()))


def _softmax(exponents: Floats) -> Floats:
    return np.exp(exponents - _log_sum_exp(exponents))
