"""Bounds on the units of a batch of nodes, by the checker's own back-substitution."""

import numpy as np
import torch
from torch import Tensor

from certify.kernel.floats import RANGE_64, row_slices
from certify.kernel.layers import rows_of
from certify.kernel.substitution import LOWER, UPPER, exact_ceilings, tolerance
from certify.search.network.tensors import DeviceNetwork, on_host

# In the filter's slacks: one for the slack itself, and the rest for its rounding and ours.
PADDING = 2.5
# A bound that narrows a range by less than this share is not worth storing and checking.
LEAST_GAIN = 0.02
# The floor on sizes in the filter.
LEAST_SIZE = 1 / RANGE_64
SMALLEST_BOUND = 2.0**-120


class Bounds:
    """Tightens `ranges` in place, layer by layer. All tensors are nodes by variables."""

    def __init__(self, net: DeviceNetwork, ranges: Tensor, stale: Tensor, *, track_inputs: bool):
        self.net, self.ranges = net, ranges
        self.tolerance = PADDING * tolerance(net.network, 0)
        box = ranges[:, : net.inputs]
        self.middle, self.radius = box.mean(dim=2), (box[..., UPPER] - box[..., LOWER]) / 2
        self.changed = torch.zeros_like(ranges, dtype=torch.bool)
        # By layer that bends: `floor * z ≤ h ≤ (floor + steeper) * z + lift`.
        self.lines: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        # For some pairs of a node and a unit, how much of the unit's range is due to each input.
        self.spreads: list[tuple[Tensor, Tensor, Tensor]] | None = [] if track_inputs else None
        # The filter's sizes: of the last layer's outputs, and of each unit.
        self.size = box.abs().amax(dim=2) + LEAST_SIZE
        self.unit_sizes = torch.zeros_like(ranges[..., 0])
        for depth, layer in enumerate(net.layers):
            self.size = net.magnitudes[depth].affine(self.size) + LEAST_SIZE
            if layer.bends:
                self.unit_sizes[:, layer.units] = self.size
                self._tighten(depth, stale <= layer.units.start)
                self._draw_lines(depth)
        self.undecided = (ranges[..., LOWER] < 0) & (ranges[..., UPPER] > 0)
        self.undecided[:, : net.inputs] = False

    def _tighten(self, depth: int, stale: Tensor) -> None:
        layer = self.net.layers[depth]
        ranges = self.ranges[:, layer.units]
        undecided = (ranges[..., LOWER] < 0) & (ranges[..., UPPER] > 0) & stale[:, None]
        all_nodes, all_units = undecided.nonzero(as_tuple=True)
        for part in row_slices(len(all_nodes), 1, cells=512 if ranges.is_cpu else 2**14):
            nodes, units = all_nodes[part], all_units[part]
            # Both ends are handled as ceilings: on -z and on z.
            signs = self.net.tensor(np.array([-1.0, 1.0]))
            rows = layer.rows(units)[:, None] * signs[:, None]
            ceilings, spread = self._ceilings(nodes, depth, rows)
            ceilings += layer.bias[units, None] * signs
            padding = self.tolerance * (self.size[nodes, units, None] + ceilings.abs())
            new = _rounded_up(ceilings + padding)
            for i, side in (ceilings.abs() < padding).nonzero().tolist():
                if self._never_passes_zero(int(nodes[i]), depth, int(units[i]), side):
                    new[i, side] = 0
            old = ranges[nodes, units] * signs
            decides = new <= 0
            gains = ~(old - new <= LEAST_GAIN * old.sum(dim=1, keepdim=True)) | old.isinf()
            keep = torch.where(decides.any(dim=1, keepdim=True), decides, gains)
            ranges[nodes, units] = torch.where(keep, new.clamp(min=0), old) * signs
            self.changed[:, layer.units][nodes, units] = keep
            if self.spreads is not None:
                self.spreads.append((nodes, units + layer.units.start, spread.sum(dim=1)))

    def _ceilings(self, nodes: Tensor, depth: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Rows are [len(nodes), 2, width]. Also returns each input's part in the ceilings."""
        offsets = rows.new_zeros(rows.shape[:2])
        for k in reversed(range(depth)):
            layer = self.net.layers[k]
            if layer.bends:
                floor, steeper, lift = (x.index_select(0, nodes)[:, None] for x in self.lines[k])
                rising = rows.clamp(min=0)
                rows = rows.mul_(floor).addcmul_(rising, steeper)
                offsets += rising.mul_(lift).sum(dim=2)
            offsets += rows @ layer.bias
            rows = layer.pull_back(rows)
        spread = rows.abs() * self.radius[nodes, None]
        return offsets + spread.addcmul(rows, self.middle[nodes, None]).sum(dim=2), spread

    def _never_passes_zero(self, node: int, depth: int, unit: int, side: int) -> bool:
        """Floats cannot tell for a unit that only touches zero, such as a sum of dead ones."""
        network, sign = self.net.network, 1 if side == UPPER else -1
        weights, bias, _ = network.layers[depth].exact
        function = sign * np.column_stack([rows_of(weights, np.array([unit])), bias[[unit]]])
        return bool(exact_ceilings(network, on_host(self.ranges[node]), depth, function)[0] <= 0)

    def _draw_lines(self, depth: int) -> None:
        layer = self.net.layers[depth]
        low, high = self.ranges[:, layer.units].unbind(dim=2)
        undecided = (low < 0) & (high > 0)
        # For a ReLU. A leaky one is `leak * z` plus `1 - leak` times a ReLU.
        floor = ((low >= 0) | (undecided & (high > -low))).to(low.dtype)
        roof = torch.where(undecided, high / (high - low), floor)
        lift = torch.where(undecided, -low * roof, 0)
        bent = 1 - layer.leak
        self.lines[depth] = (layer.leak + bent * floor, bent * (roof - floor), bent * lift)
        alive = (low >= 0) | (high > 0)
        self.size = torch.where(alive, self.size, layer.leak * self.size) + lift + LEAST_SIZE


def _rounded_up(values: Tensor) -> Tensor:
    """Normal float32 numbers that are no smaller."""
    above = (values + values.abs() * 2.0**-22).float().double()
    return torch.where(above > 0, above.clamp(min=SMALLEST_BOUND), above)
