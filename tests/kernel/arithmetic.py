"""The floats' side of the checker: its written bounds, its slices and its subnormal numbers."""

import contextlib
import sys

import numpy as np
import pytest

from certify.kernel.floats import row_slices


def size(x, limit=2.0**150):
    return np.abs(x) + 1 / limit


def t(d):
    return 4 * (3 * d + 16) * 2.0**-52


def slice_by_twos(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("certify.kernel.") and hasattr(module, "row_slices"):
            monkeypatch.setattr(module, "row_slices", lambda n, *_, **__: row_slices(n, 1, 2))


@contextlib.contextmanager
def flushing_with_torch():
    import torch

    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormal numbers")
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
