"""Seeded small torch modules with merges, and with random options on their layers."""

import random

import torch
import torch.nn.functional as F
from torch import nn

CLASSES = 4


class Apply(nn.Module):
    """A function of the input and of what each branch makes of it."""

    def __init__(self, function, *branches):
        super().__init__()
        self.function, self.branches = function, nn.ModuleList(branches)

    def forward(self, x):
        return self.function(x, *(branch(x) for branch in self.branches))


def activation(draw, shape):
    coin = draw.random() < 0.5
    return draw.choice(
        [
            *(nn.ReLU(), nn.ReLU6(), nn.Tanh(), nn.Sigmoid(), nn.SiLU(), nn.Mish(), nn.SELU()),
            *(nn.Hardswish(), nn.Hardsigmoid(), nn.Softsign(), nn.Dropout(), nn.CELU(0.7)),
            nn.LeakyReLU(draw.uniform(-1, 2)),
            nn.Hardtanh(-draw.random(), draw.random()),
            nn.PReLU(shape[0] if coin else 1),
            nn.GELU("tanh" if coin else "none"),
            nn.ELU(1.0 if coin else draw.uniform(0.1, 2)),
            nn.Softplus(draw.choice([1, 0.5, 3]), draw.choice([20, 20, 1])),
            nn.Softmax(draw.randint(1, len(shape))),
            Apply(lambda x: x.clamp(min=-0.5) if coin else x.clip(None, 0.5)),
            Apply(lambda x: (x * 1).relu_()),
        ]
    )


def norm(draw, shape):
    eps, affine = draw.choice([1e-5, 0.1]), draw.random() < 0.7
    batch_norm = getattr(nn, f"BatchNorm{max(len(shape) - 1, 1)}d")
    return draw.choice(
        [
            batch_norm(shape[0], eps, affine=affine, track_running_stats=draw.random() < 0.9),
            nn.LayerNorm(shape[-draw.randint(1, 2) :], eps, affine, bias=draw.random() < 0.5),
            nn.RMSNorm(shape[-1], eps, affine),
            Apply(lambda x: F.normalize(x, 1 + affine, -1, eps if affine else 1e-12)),
        ]
    )


def sizes(draw, shape, *choices):
    return tuple(draw.choice(choices) for _ in shape[1:])


def linear(draw, shape):
    bias = draw.random() < 0.7
    if len(shape) == 1 or draw.random() < 0.15:
        return nn.Linear(shape[-1], draw.randint(2, 6), bias)
    groups = draw.choice([1, 1, shape[0]])
    return getattr(nn, f"Conv{len(shape) - 1}d")(
        shape[0],
        groups * draw.randint(1, 3),
        sizes(draw, shape, 1, 2, 3),
        stride=sizes(draw, shape, 1, 1, 2),
        padding=draw.choice(["same", "valid", sizes(draw, shape, 0, 1, 2)]),
        dilation=sizes(draw, shape, 1, 1, 2),
        groups=groups,
        bias=bias,
        padding_mode=draw.choice(["zeros", "zeros", "reflect", "replicate", "circular"]),
    )


def pool(draw, shape):
    kind = draw.choice(["Max", "Avg", "AdaptiveMax", "AdaptiveAvg"])
    layer = getattr(nn, f"{kind}Pool{len(shape) - 1}d")
    if "Adaptive" in kind:
        return layer(sizes(draw, shape, 1, 2, 3, 5))
    options = {"ceil_mode": draw.random() < 0.5, "padding": sizes(draw, shape, 0, 1)}
    options["stride"] = draw.choice([None, sizes(draw, shape, 1, 2, 3)])
    if kind == "Max":
        options["dilation"] = sizes(draw, shape, 1, 1, 2)
    else:
        options["count_include_pad"] = draw.random() < 0.5
        options |= {"divisor_override": 3} if draw.random() < 0.1 else {}
    return layer(sizes(draw, shape, 2, 3), **options)


def move(draw, shape):
    axis, other, keep = (
        draw.randint(1, len(shape)),
        draw.randint(1, len(shape)),
        draw.random() < 0.5,
    )
    pads = [draw.randint(-1, 2) for _ in range(2 * draw.randint(1, len(shape)))]
    functions = [
        lambda x: F.pad(x, pads, value=0.5 * keep),
        lambda x: x[..., 1:] if keep else x[:, ::2],
        lambda x: x.select(axis, -1),
        lambda x: x.chunk(2, axis)[keep],
        lambda x: torch.split(x, 2, dim=axis)[-1],
        lambda x: x.transpose(axis, other),
        lambda x: x.movedim(axis, -1),
        lambda x: x.flip(axis).roll(1, other),
        lambda x: x.view(len(x), -1) if keep else x.unsqueeze(axis),
        lambda x: x.mean(axis, keep),
        lambda x: x.sum((axis, other), keepdim=keep),
        lambda x: x.amax(axis, keep),
        lambda x: x.max(axis, keep).values,
        lambda x: x - x.mean(0),
    ]
    return Apply(draw.choice(functions))


def merge(draw, shape):
    axis, constant = draw.randint(1, len(shape)), torch.randn(shape[-1])
    mixer = nn.Sequential(nn.Linear(shape[-1], shape[-1]), activation(draw, shape))
    squeeze = Apply(lambda x: x.mean(axis, keepdim=True))
    functions = [
        *(torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, torch.max),
        lambda x, y: torch.sub(x, y, alpha=0.5),
        lambda x, y: (x + 0).add_(y).mul_(constant),
        lambda x, y: (x * 2).mul_(y.sigmoid()),
        lambda x, y: x * y.expand_as(x),
        lambda x, y: constant - y + x / 3,
        lambda x, y: x / (1 + y.sigmoid()),
        lambda x, y: torch.maximum(x, constant) + y,
        lambda x, y: torch.cat([x, y, x], axis),
        lambda x, y: torch.stack([x, y], axis).mean(axis),
    ]
    return Apply(draw.choice(functions), draw.choice([mixer, mixer, squeeze]))


def tail(draw):
    prior = torch.randn(CLASSES)
    functions = [
        *[lambda y: y, lambda y: y.softmax(1), lambda y: F.log_softmax(y / 2 + prior, -1)] * 3,
        *(lambda y: y.argmax(1), lambda y: y.min(1).indices, torch.sigmoid, torch.relu),
        *(lambda y: y - y.logsumexp(1, True), lambda y: y * y, F.gelu, lambda y: y.softmax(0)),
    ]
    return Apply(draw.choice(functions))


def draw_module(seed):
    """A module in eval mode, and the shape of its input."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    start = draw.choice([(5,), (3, 7), (2, 6, 5), (2, 6, 5), (2, 2, 2), (2, 3, 4, 3)])
    x, layers, count = torch.randn(2, *start), [], draw.randint(1, 6)
    while len(layers) < count:
        kind = draw.choice([activation, norm, linear, linear, pool, pool, move, merge, merge])
        # torch itself says which options fit together.
        try:
            layer = kind(draw, tuple(x.shape[1:])).eval()
            y = layer(x)
        except (RuntimeError, ValueError, AttributeError, TypeError, IndexError):
            continue
        if y.ndim > 1 and 0 < y.numel() < 2000 and y.isfinite().all():
            x, layers = y, [*layers, layer]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(x[0].numel(), CLASSES), tail(draw))
    for name, tensor in module.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 2)
        elif tensor.ndim == 1:
            tensor.normal_()
    return module.eval(), start
