"""Small networks, and an oracle for them that shares nothing with the product."""

import itertools
from fractions import Fraction

import numpy as np
from scipy.optimize import linprog

from certify.model.graph import Node
from certify.model.operators import Dense, LeakyRelu, Relu
from certify.model.origin import Origin
from certify.model.translation import Translation
from certify.sources.choices import Choices
from certify.sources.finishing import finish
from certify.sources.graphs import read_translation

exactly = np.vectorize(Fraction, otypes=[object])


def model(shape, *layers, **choices):
    return model_of(Node.input(shape).then(*layers), **choices)


def model_of(output, **choices):
    translation = Translation(outputs={"y": output})
    reading = read_translation(translation, Choices(), "net")
    return finish(reading, Choices(**choices), Origin(name="net"))


def dense_model(matrices, leak=0.0, *, bent_logits=False, **choices):
    """Each matrix has its bias as a last column."""
    bend = LeakyRelu(leak) if leak else Relu()
    layers = [x for m in matrices for x in (Dense(m[:, :-1], m[:, -1]), bend)]
    return model((matrices[0].shape[1] - 1,), *layers[: None if bent_logits else -1], **choices)


def random_matrices(widths, seed, *, whole=False):
    """Small whole numbers make exact ties, copies of units and units that are always zero."""
    random = np.random.default_rng(seed)
    shapes = [(outputs, inputs + 1) for inputs, outputs in itertools.pairwise(widths)]
    if whole:
        return [random.choice([-1.0, 0, 0, 1], shape) for shape in shapes]
    return [random.normal(size=shape).astype(np.float32).astype(float) for shape in shapes]


def exact_logits(matrices, leak, point, *, bent_logits=False):
    x = np.array(point, object)
    for k, matrix in enumerate(matrices, 1):
        x = exactly(matrix) @ np.append(x, 1)
        if k < len(matrices) or bent_logits:
            x = np.maximum(x, Fraction(leak) * x)
    return x


def linear_pieces(matrices, leak, box, *, bent_logits=False):
    """For each sign pattern that some input has: its conditions, and the logits on it."""
    inputs = matrices[0].shape[1] - 1
    one = np.eye(inputs + 1)[-1]
    pieces = [(np.zeros((0, inputs + 1)), np.eye(inputs + 1)[:-1])]
    for k, matrix in enumerate(matrices, 1):
        pieces = [(conditions, matrix @ np.vstack([h, one])) for conditions, h in pieces]
        for unit in range(len(matrix)) if k < len(matrices) or bent_logits else ():
            parts = []
            for (conditions, z), sign in itertools.product(pieces, (1, -1)):
                more, h = np.vstack([conditions, sign * z[unit]]), z.copy()
                h[unit] *= 1 if sign > 0 else leak
                if (sign > 0 or z[unit].any()) and best_least(one[None], more, box) > 0:
                    parts.append((more, h))
            pieces = parts
    return pieces


def best_least(rows, conditions, box):
    """The greatest value of the least row, where the conditions are at least zero."""
    functions = np.vstack([rows, conditions])
    is_row = np.arange(len(functions)) < len(rows)
    inputs = functions.shape[1] - 1
    found = linprog(
        -np.eye(inputs + 1)[-1],
        A_ub=np.column_stack([-functions[:, :-1], is_row]),
        b_ub=functions[:, -1],
        bounds=[box] * inputs + [(None, None)],
    )
    assert found.status in (0, 2)
    return -np.inf if found.status else -found.fun


def best_margins(matrices, leak, box, **shape):
    pieces = linear_pieces(matrices, leak, box, **shape)
    return np.array(
        [
            max(best_least(np.delete(h[k] - h, k, 0), conditions, box) for conditions, h in pieces)
            for k in range(len(matrices[-1]))
        ]
    )
