"""The fixtures of format 2, and the verdicts that each must give."""

from tests.kernel.checkers import FORMAT_2

VERDICTS = {
    "each-label": (4, (1, 2), (2,)),
    "label-sets": (3, (1,), (1,)),
    "top-sets": (2, (1,), ()),
    "rankings": (1, (1, 2), (2,)),
    "argmin": (4, (4,), (4,)),
    "duplicates": (3, (2,), ()),
    "negative-margin": (4, (4,), (4,)),
    "rmsnorm-radius": (1, (0, 1, 2, 3), ()),
    "layernorm-radius": (1, (0, 1, 2, 3), (0, 1, 2, 3)),
    "one-output": (1, (0,), (0,)),
    "network": (3, (1, 3), (1, 3)),
    "top-k": (4, (4,), ()),
    "probability": (4, (4,), ()),
    "precision": (3, (4,), (4,), (), (1, 5)),
    "spanning": (0, (4,), ()),
}


def files(name):
    return FORMAT_2 / f"{name}.cert", FORMAT_2 / f"{name}.npz"
