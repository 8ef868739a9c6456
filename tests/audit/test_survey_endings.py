"""However a survey ends, it leaves no process behind and loses no row."""

import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from certify import InputError, survey
from certify.audit import surveying
from certify.cli.application import run
from tests.cases import FIVE

# Holds still at its first row, so that the workers are idle when the signal comes.
SURVEY = """
import time, certify, numpy as np
def hold(stage, done, total):
    if done:
        print("started", flush=True)
        time.sleep(600)
certify.survey([np.eye(2)] * 200, jobs=2, progress=hold)
"""


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.skipif(sys.platform == "win32", reason="no such signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_workers_end_with_the_survey(name):
    with subprocess.Popen(
        [sys.executable, "-c", SURVEY], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout.readline() == b"started\n"
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(getattr(signal, name))
    give_up = time.monotonic() + 30
    while (alive := list(filter(is_alive, children))) and time.monotonic() < give_up:
        time.sleep(0.05)
    for child in alive:
        child.kill()
    assert len(children) >= 2 and not alive


def test_rows_outlive_a_table_that_cannot_be_written(here, certify, capsys, monkeypatch):
    write = surveying.write_csv

    def after_its_folder_has_gone(found, path):
        Path(path).parent.rmdir()
        write(found, path)

    monkeypatch.setattr(surveying, "write_csv", after_its_folder_has_gone)
    command = ["survey", "five.npz", "--csv", "gone/rows.csv"]
    Path("gone").mkdir()
    text = certify(*command, code=2)
    assert "1 with findings" in text and "cannot write gone/rows.csv" in text
    Path("gone").mkdir()
    assert run([*command, "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["rows"][0]["findings"] == [4]
    Path("gone").mkdir()
    with pytest.raises(InputError, match="cannot write") as raised:
        survey([FIVE], csv="gone/rows.csv")
    assert raised.value.survey.rows()[0]["findings"] == (4,)
