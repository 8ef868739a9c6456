import contextlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

PARENT = """
import sys
sys.path.insert(0, sys.argv[2])
from certify.machine.budget import Budget
from certify.machine.children import isolated
from tests.pipeline.liars import spins_holding_the_gil
isolated(spins_holding_the_gil, sys.argv[1], budget=Budget())
"""


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
def test_a_child_in_mid_solve_ends_with_its_parent(tmp_path, sent):
    note = tmp_path / "pid"
    note.touch()
    command = [sys.executable, "-c", PARENT, note, Path(__file__).parents[2]]
    with subprocess.Popen(command) as parent:
        while not note.read_text() and parent.poll() is None:
            time.sleep(0.02)
        child = psutil.Process(int(note.read_text()))
        parent.send_signal(sent)
    give_up = time.monotonic() + 20
    with contextlib.suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > give_up:
                child.kill()
                pytest.fail("the child outlived its parent")
            time.sleep(0.02)
