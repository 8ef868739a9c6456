"""Broken solvers. Child processes import them from here."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from certify.search import solvers


def random_answer(program):
    random = np.random.default_rng(len(program.atoms))
    return solvers.Answer(random.normal(size=len(program.lower)), random.random(len(program.atoms)))


def far_outside(program):
    return solvers.Answer(1e6 * program.atoms[:, :-1].mean(axis=0), -np.ones(len(program.atoms)))


def not_a_number(program):
    return solvers.Answer(np.full(len(program.lower), np.nan), np.full(len(program.atoms), np.nan))


def nonsense(program):
    return "optimal"


def raises(*arguments, **options):
    raise ArithmeticError("broken on purpose")


def crashes(*arguments):
    os._exit(1)


def hangs(*arguments):
    time.sleep(600)


def spins_holding_the_gil(path):
    """As python-flint does in a long solve. It gives up by itself after a minute."""
    signal.alarm(60)
    Path(path).write_text(str(os.getpid()))
    sum(range(2**62))
