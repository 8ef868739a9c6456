"""A witness's true gaps, in plain fractions."""

from fractions import Fraction

import numpy as np

from certify.kernel.domains import Ball, Box, LayerNormRange, NormRange, RMSNormRange

exactly = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])


def true_logits(head, domain, point):
    """`point` holds fractions."""
    if isinstance(domain, LayerNormRange):
        point = point - point.sum() / len(point)
    if isinstance(domain, NormRange):
        point = exactly(domain.gain) * point + exactly(domain.shift)
    return exactly(head.weights) @ point + exactly(head.bias)


def random_domain(kind, d, random):
    """A domain that holds the cube from -1 to 1."""
    if kind in ("ball", "box"):
        return Ball(2 * d) if kind == "ball" else Box(-2, 2).sized(d)
    norm = RMSNormRange if kind == "rmsnorm" else LayerNormRange
    return norm(random.normal(size=d), random.normal(size=d))
