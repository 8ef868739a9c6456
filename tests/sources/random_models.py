"""Seeded small torch classifiers, with all sorts of things before and after the head."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

CLASSES = 5


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


ACTIVATIONS = [
    *(nn.ReLU, nn.ReLU, nn.ReLU6, nn.Tanh, nn.Sigmoid, nn.GELU, nn.ELU, nn.SELU, nn.Hardtanh),
    *(nn.Hardswish, nn.Hardsigmoid, nn.Softplus, nn.SiLU, nn.PReLU, nn.Dropout),
    lambda: nn.LeakyReLU(0.2),
]
# These are folded into the head.
AFFINE = [
    lambda: Step(lambda x: x / 1.7),
    lambda: Step(lambda x: x * -2),
    lambda: Step(lambda x: x + torch.tensor([1.0, -2, 0.5, 0, 3])),
    lambda: Step(lambda x: torch.tensor([1.0, -2, 0.5, 0, 3]) - x),
    lambda: Step(lambda x: x * torch.tensor([1.0, -2, 0.5, 4, 3])),
    lambda: nn.BatchNorm1d(CLASSES),
]
ENDINGS = {
    "argmax": [
        nn.Identity,
        lambda: nn.Softmax(-1),
        lambda: nn.LogSoftmax(1),
        lambda: Step(lambda x: x.softmax(1).log()),
        lambda: Step(lambda x: x.argmax(1)),
        lambda: Step(lambda x: x.sigmoid().argmax(-1)),
        lambda: Step(lambda x: 30 * torch.tanh(x / 30)),
    ],
    "argmin": [lambda: Step(lambda x: x.argmin(1))],
    "multi-label": [nn.Sigmoid, lambda: Step(lambda x: x.sigmoid() > 0.7)],
    "clipped": [nn.ReLU, nn.ReLU6],
    "refused": [
        *(nn.GELU, nn.SiLU, lambda: nn.Softmax(0), lambda: nn.LayerNorm(CLASSES)),
        lambda: Step(torch.abs),
        lambda: Step(lambda x: x * x),
        lambda: Step(lambda x: x.flip(1)),
        lambda: Step(lambda x: x[:, 1:]),
        lambda: Step(lambda x: x.softmax(1) * torch.arange(1.0, 6)),
        lambda: Step(lambda x: -x.softmax(1)),
    ],
}


@dataclass
class RandomModel:
    body: nn.Sequential
    # The head, and all that follows it.
    top: nn.Sequential
    input_shape: tuple
    features: int
    # A key of ENDINGS.
    ending: str


def random_model(seed):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)

    def one_of(options):
        return options[random.integers(len(options))]

    shape, body = one_of([(6,), (2, 7, 6), (2, 9)]), []
    if len(shape) > 1:
        kind = f"{len(shape) - 1}d"
        options = {name: one_of([1, 2]) for name in ("stride", "dilation", "groups")}
        body += [getattr(nn, f"Conv{kind}")(2, 4, 2, padding=one_of([0, 1]), **options)]
        body += [one_of(ACTIVATIONS)(), getattr(nn, f"BatchNorm{kind}")(4)][: one_of([1, 2])]
        pools = [
            getattr(nn, f"AvgPool{kind}")(2, padding=1, count_include_pad=one_of([True, False])),
            getattr(nn, f"AvgPool{kind}")(2, ceil_mode=True),
            getattr(nn, f"AdaptiveAvgPool{kind}")(1),
            getattr(nn, f"MaxPool{kind}")(2),
            Step(lambda x: x.mean(-1)),
            Step(lambda x: x.transpose(1, 2)),
        ]
        body += [one_of(pools), one_of([nn.Flatten(), Step(lambda x: x.reshape(x.size(0), -1))])]
    width = nn.Sequential(*body).eval()(torch.zeros(1, *shape)).shape[1]
    for _ in range(random.integers(3)):
        body += [nn.Linear(width, width := int(random.integers(3, 8))), one_of(ACTIVATIONS)()]
        body += one_of([[], [], [nn.BatchNorm1d(width)], [nn.LayerNorm(width)]])
    ending = one_of(["argmax", "argmax", "refused", *ENDINGS])
    top = [nn.Linear(width, CLASSES, bias=one_of([True, False]))]
    top += [one_of(AFFINE)() for _ in range(random.integers(3))] + [one_of(ENDINGS[ending])()]
    for layer in body + top:
        if "Norm" in type(layer).__name__:
            for name, values in layer.state_dict().items():
                if values.ndim:
                    values.uniform_(0.5, 2) if name == "running_var" else values.normal_()
    return RandomModel(
        nn.Sequential(*body).eval(), nn.Sequential(*top).eval(), shape, width, ending
    )
