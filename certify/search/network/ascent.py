"""Winning inputs by sampling and gradient ascent, among the inputs that float32 holds."""

import numpy as np
import torch
from torch import Tensor

from certify.kernel.integers import Ratios
from certify.search.network.goal import Goal
from certify.search.network.tensors import DeviceNetwork, row_values

SAMPLES, STARTS, STEPS = 1024, 32, 40
# As shares of the box's width.
FIRST_STEP, LAST_STEP = 0.2, 0.001
# The slope that a flat ReLU is given, so that a point on a plateau still has a direction.
FAINT_SLOPE = 1e-3


def samples(net: DeviceNetwork, count: int = SAMPLES) -> Tensor:
    """The same points on every run, with more and more of their entries on the box's faces."""
    uniform = np.random.default_rng(0).uniform(-0.5, 0.5, (count, net.inputs))
    shares = np.clip(0.5 + uniform * np.geomspace(0.5, 8, count)[:, None], 0, 1)
    return torch.lerp(net.lower, net.upper, net.tensor(shares))


def as_float32(net: DeviceNetwork, points: Tensor) -> Tensor:
    """Nearby points of the box. An entry stays in float64 if its interval holds no float32."""
    near = points.float()
    near = torch.where(near < net.lower, near.nextafter(near.new_tensor(torch.inf)), near)
    near = torch.where(near > net.upper, near.nextafter(near.new_tensor(-torch.inf)), near)
    return torch.where(near < net.lower, points.clamp(net.lower, net.upper), near.double())


def climb(goal: Goal, points: Tensor, first_step: float = FIRST_STEP) -> Ratios | None:
    """Climbs from the best of `points`, and returns the highest point met if it wins."""
    net = goal.net
    x = points[goal.leads(points).topk(min(STARTS, len(points))).indices]
    path, momentum = [x], torch.zeros_like(x)
    for step in np.geomspace(first_step, first_step * LAST_STEP / FIRST_STEP, STEPS):
        momentum = torch.lerp(_gradient(goal, x), momentum, 0.5)
        x = torch.addcmul(x, momentum.sign(), net.upper - net.lower, value=step)
        path.append(x := x.clamp(net.lower, net.upper))
    visited = as_float32(net, torch.cat(path))
    lead, best = goal.leads(visited).max(dim=0)
    return goal.met_at(visited[best]) if lead > 0 else None


def _gradient(goal: Goal, x: Tensor) -> Tensor:
    """Of the least row."""
    outputs = list(goal.net.outputs(x))
    gradient = goal.rows[row_values(goal.rows, outputs[-1]).argmin(dim=1), :-1]
    for layer, h in zip(reversed(goal.net.layers), reversed(outputs[1:]), strict=True):
        if layer.bends:
            gradient = torch.where(h > 0, gradient, gradient * max(layer.leak, FAINT_SLOPE))
        gradient = layer.pull_back(gradient)
    return gradient
