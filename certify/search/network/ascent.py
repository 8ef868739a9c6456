"""Winning inputs by sampling and gradient ascent, among the inputs that float32 holds."""

import numpy as np
import torch
from torch import Tensor

from certify.kernel.integers import Ratios
from certify.search.network.goal import Goal
from certify.search.network.tensors import DeviceNetwork, row_values

SAMPLES, STARTS, STEPS = 1024, 32, 40
# A large network gets fewer starts.
PRODUCTS_A_STEP = 2**24
# As shares of the box's width.
FIRST_STEP, LAST_STEP = 0.2, 0.001
# The slope that a flat ReLU is given, so that a point on a plateau still has a direction.
FAINT_SLOPE = 1e-3


def best_samples(goal: Goal) -> Tensor:
    points, features = goal.net.shared(_samples)
    count = max(2, min(STARTS, PRODUCTS_A_STEP // (1 + goal.net.weight_count)))
    return points[row_values(goal.rows, features).amin(dim=1).topk(count).indices]


def _samples(net: DeviceNetwork) -> tuple[Tensor, Tensor]:
    """The same points on every run, ever more of them on the box's faces, and their features."""
    uniform = np.random.default_rng(0).uniform(-0.5, 0.5, (SAMPLES, net.inputs))
    shares = np.clip(0.5 + uniform * np.geomspace(0.5, 8, SAMPLES)[:, None], 0, 1)
    points = torch.lerp(net.lower, net.upper, net.tensor(shares))
    return points, net.features(points)


def as_float32(net: DeviceNetwork, points: Tensor) -> Tensor:
    """Nearby points of the box. An entry stays in float64 if its interval holds no float32."""
    near = points.float()
    near = torch.where(near < net.lower, near.nextafter(near.new_tensor(torch.inf)), near)
    near = torch.where(near > net.upper, near.nextafter(near.new_tensor(-torch.inf)), near)
    return torch.where(near < net.lower, points.clamp(net.lower, net.upper), near.double())


def climb(goal: Goal, x: Tensor, first_step: float = FIRST_STEP) -> Ratios | None:
    """Climbs from each point, and returns the highest point met if it wins."""
    net, path, leads, momentum = goal.net, [], [], torch.zeros_like(x)
    for step in np.geomspace(first_step, first_step * LAST_STEP / FIRST_STEP, STEPS):
        lead, gradient = _lead_and_gradient(goal, x)
        path.append(x)
        leads.append(lead)
        momentum = torch.lerp(gradient, momentum, 0.5)
        x = torch.addcmul(x, momentum.sign(), net.upper - net.lower, value=step)
        x = x.clamp(net.lower, net.upper)
    highest = as_float32(net, torch.cat(path)[torch.cat(leads).topk(STARTS).indices])
    lead, best = goal.leads(highest).max(dim=0)
    return goal.met_at(highest[best]) if lead > 0 else None


def _lead_and_gradient(goal: Goal, x: Tensor) -> tuple[Tensor, Tensor]:
    """Of the least row."""
    outputs = list(goal.net.outputs(x))
    lead, least = row_values(goal.rows, outputs[-1]).min(dim=1)
    gradient = goal.rows[least, :-1]
    for layer, h in zip(reversed(goal.net.layers), reversed(outputs[1:]), strict=True):
        if layer.bends:
            gradient = torch.where(h > 0, gradient, gradient * max(layer.leak, FAINT_SLOPE))
        gradient = layer.pull_back(gradient)
    return lead, gradient
