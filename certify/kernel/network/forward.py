"""The features at one input, in integers."""

import math
from collections.abc import Sequence

import numpy as np

from certify.kernel.integers import Ratios, integers
from certify.kernel.network.graph import Network
from certify.kernel.network.linear import Linear


def exact_features(network: Network, point: Ratios) -> Ratios:
    values = [point]
    for step in network.steps:
        parts, denominator = _aligned([values[value] for value in step.reads])
        operator, x = step.operator, np.concatenate(parts)
        if isinstance(operator, Linear):
            (product,), scale = operator.exactly(operator.product, x[None])
            parts, denominator = _aligned([(product, denominator * scale), integers(operator.bias)])
            values.append((parts[0] + parts[1], denominator))
        else:
            values.append(operator.forward_exactly(x, denominator))
    return values[-1]


def _aligned(values: Sequence[Ratios]) -> tuple[list[np.ndarray], int]:
    """The same numbers over one denominator."""
    common = math.lcm(*(denominator for _, denominator in values))
    return [x if q == common else x * (common // q) for x, q in values], common
