"""The ideal function at one input, in integers."""

import math
from collections.abc import Iterator

from certify.kernel.integers import Ratios
from certify.kernel.network.curves import Curve
from certify.kernel.network.enclosures import Effort, Enclosure, side_by_side
from certify.kernel.network.graph import Network

# Binary places that should be left at the features, in the first pass and in the second.
SPARE_PLACES = 32, 256


def enclosed_features(network: Network, point: Ratios, effort: Effort) -> Enclosure:
    def apply(k: int, read: list[Enclosure]) -> Enclosure:
        return network.step(k).operator.enclose(side_by_side(read), effort).shortened(effort.places)

    return network.run(Enclosure(*point).shortened(effort.places), apply)


def ever_closer(network: Network, point: Ratios, *, use_floats: bool = True) -> Iterator[Enclosure]:
    """Enclosures of the features. The last one is exact, unless the network has a curve."""

    def widened(k: int, read: list[int]) -> int:
        """The radius, in units of the last place."""
        return math.ceil(max(read) * network.step(k).operator.gain) + 1

    lost = network.run(1, widened).bit_length()
    efforts = [Effort(lost + spare, use_floats) for spare in SPARE_PLACES]
    for effort in efforts if network.values_of(Curve) else [*efforts, Effort(None, use_floats)]:
        yield (features := enclosed_features(network, point, effort))
        if not features.radius:
            return
