import json

import numpy as np
import pytest

from certify.cli.main import run
from tests.cases import FIVE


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
