import numpy as np
import pytest


@pytest.fixture
def weights():
    return np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


@pytest.fixture
def bias():
    return np.random.default_rng(1).normal(size=5).astype(np.float32)
