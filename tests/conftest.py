import json
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from certify.cli.application import run
from tests.cases import FIVE
from tests.sources.hub import DOWNLOADED

# The same examples in every run, however busy the machine is.
settings.register_profile(
    "certify",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("certify")


@pytest.fixture(scope="session", autouse=True)
def some_real_model_is_read():
    """Skipping one model is fine, but in CI a run that skips them all has tested nothing."""
    yield
    if os.environ.get("CI") and DOWNLOADED:
        assert any(DOWNLOADED.values()), "no real model could be read"


@pytest.fixture
def certify(capsys):
    """Runs a command, requires its exit code, and returns its JSON or all that it printed."""

    def call(*arguments, code=0):
        status = run(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert status == code, out + err
        return json.loads(out) if "--json" in arguments else out + err

    return call


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, but for five.npz, whose class 4 never wins."""
    monkeypatch.chdir(tmp_path)
    np.savez("five.npz", W=FIVE)
    return tmp_path
