import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster

from certify import Ball, Head, InputError, check, export, prove, survey
from certify.pipeline import spreading
from tests.cases import FIVE, LOOPBACK
from tests.cli.certificates import forget

RANDOM = np.random.default_rng(0)
STACK, BIASES = RANDOM.standard_normal((5, 9, 2)), RANDOM.standard_normal((5, 9))


@pytest.fixture(scope="module")
def alone():
    return [
        prove(Head(*arrays), Ball(2)).unargmaxable for arrays in zip(STACK, BIASES, strict=True)
    ]


def column(found, name):
    return [row[name] for row in found.rows()]


def read(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_row_for_each_head_in_order_and_one_for_each_failure(certify, here):
    Path("runs/inner").mkdir(parents=True)
    Path("empty").mkdir()
    for name in ("epoch10.npz", "epoch2.npz", "inner/x.npz"):
        shutil.copy("five.npz", f"runs/{name}")
    for name in ("broken.npz", "README.md", ".hidden"):
        Path("runs", name).write_text("text")
    Path("runs/loop").symlink_to(here / "runs")
    np.save("stack.npy", STACK[:2])
    sources = ["stack.npy", "absent.npz", "runs", "empty", "five.npz"]
    for _ in range(2):
        text = certify("survey", *sources, "--csv", "runs/all.csv", "-o", "runs/proofs", code=2)
    rows = read("runs/all.csv")
    assert [(row["source"], bool(row["error"])) for row in rows] == [
        ("stack.npy[0]", False),
        ("stack.npy[1]", False),
        ("absent.npz", True),
        ("runs/broken.npz", True),
        ("runs/epoch2.npz", False),
        ("runs/epoch10.npz", False),
        ("runs/inner/x.npz", False),
        ("empty", True),
        ("five.npz", False),
    ]
    counts = [[row[x] for x in ("argmaxable", "unargmaxable", "undecided")] for row in rows[-2:]]
    assert counts == [["", "", ""], ["4", "1", "0"]]
    assert "error: absent.npz: no such file" in text and "9 heads" in text and "3 failed" in text


def test_a_model_folder_is_one_head(here):
    Path("models/m").mkdir(parents=True)
    Path("models/m/config.json").write_text('{"model_type": "gpt2"}')
    for name in ("model.safetensors", "merges.txt"):
        Path("models/m", name).touch()
    assert column(survey("models"), "source") == ["models/m"]


def test_each_matrix_has_its_own_bias(certify, here, alone):
    np.savez("stack.npz", W=STACK, b=BIASES)
    np.save("W.npy", STACK)
    np.save("b.npy", BIASES)
    assert len(set(alone)) > 1
    for source in (["stack.npz"], ["W.npy", "--bias", "b.npy"]):
        rows = certify("survey", *source, "--radius", 2, "--json")["rows"]
        assert [tuple(row["findings"]) for row in rows] == alone
    assert column(survey(STACK, Ball(2), load={"bias": BIASES}), "findings") == alone


def test_the_statement_may_depend_on_the_head(certify, here):
    steps = []
    found = survey(
        {"five": FIVE, "line": Head([[0], [1]], [0, -1.5])},
        lambda head: Ball(head.shape[1]),
        classes=iter([1]),
        progress=lambda *step: steps.append(step),
    )
    assert column(found, "domain") == ["ball of radius 2", "ball of radius 1"]
    assert column(found, "findings") == [(), (1,)]
    assert steps == [("survey", done, 2) for done in range(3)]
    flags = ["--exclude", "1,2", "--classes", "3-4", "--json"]
    assert certify("survey", "five.npz", *flags)["rows"][0]["argmaxable"] == 2


def test_only_what_is_proved_is_skipped(here, monkeypatch):
    def again(**asked):
        [row] = survey(["five.npz"], certificates="proofs", **asked).rows()
        assert check(row["certificate"], "five.npz", **asked).unargmaxable == row["findings"]
        assert row["undecided"] == 0
        return row["reused"]

    path = Path("proofs/five.npz.cert")
    assert [again(), again(), again(margin=1), again(), again(classes=[0]), again()] == [
        False,
        True,
        *[False] * 4,
    ]
    forget(path, 0)
    assert not again()
    path.write_bytes(path.read_bytes()[:-1])
    assert not again()
    np.savez("five.npz", W=FIVE[::-1])
    assert not again()
    monkeypatch.setattr(spreading, "decide", None)
    assert again()


def test_sources_with_like_names_keep_their_own_certificates(here):
    heads = {"../a b": FIVE, "A/b": FIVE[::-1], "=1+1\x1b": FIVE, "é": FIVE}
    found = survey(heads, certificates="proofs", csv="all.csv")
    assert len(list(Path("proofs").iterdir())) == 4
    for path, head in zip(column(found, "certificate"), heads.values(), strict=True):
        assert len(check(path, head).unargmaxable) == 1
    assert [row["source"] for row in read("all.csv")][2:] == ["'=1+1\\x1b", "é"]


def test_undecided_classes_are_exit_3(certify, here):
    [row] = certify("survey", "five.npz", "--time-limit", 1e-9, "--json", code=3)["rows"]
    assert row["undecided"] == 5


def test_bad_usage_stops_before_any_proof(certify, here):
    assert "also an input" in certify("survey", "five.npz", "--csv", "five.npz", code=2)
    assert "cannot keep" in certify("survey", "five.npz", "-o", "five.npz", code=2)
    assert "combined" in certify("survey", "five.npz", "--argmin", "--argmax", code=2)
    with pytest.raises(InputError, match="nothing to survey"):
        survey([])


def test_a_head_in_a_folder_is_not_taken_for_the_table(certify, here):
    Path("heads").mkdir()
    Path("heads/a.csv").write_text("1,2\n2,1\n")
    assert "also an input" in certify("survey", "heads", "--csv", "heads/a.csv", code=2)
    assert Path("heads/a.csv").read_text() == "1,2\n2,1\n"


def test_processes_give_the_same_rows(here, alone, monkeypatch):
    monkeypatch.setattr(spreading, "HEADS_PER_PROCESS", 1)
    # So nothing can be proved in this process.
    monkeypatch.setattr(spreading, "decide", None)
    heads = [*map(Head, STACK, BIASES)]
    heads.insert(2, "absent.npz")
    found = survey(heads, Ball(2), jobs=2, screen=False, certificates="proofs")
    assert column(found, "findings") == [*alone[:2], None, *alone[2:]]
    assert check(column(found, "certificate")[-1], heads[-1]).unargmaxable == alone[-1]


def test_a_crash_on_one_head_is_a_row(monkeypatch):
    def decide(head, *arguments, **keywords):
        return real(head, *arguments, **keywords) if head.shape[0] == 5 else 1 / 0

    real = spreading.decide
    monkeypatch.setattr(spreading, "decide", decide)
    crashed, proved = survey([FIVE[:4], FIVE]).rows()
    assert "ZeroDivisionError" in crashed["error"] and proved["findings"] == (4,)


def test_a_cluster_gives_the_same_rows(certify, here, alone, monkeypatch):
    np.savez("stack.npz", W=STACK, b=BIASES)
    export(Head(FIVE), "large.npz")
    with (
        LocalCluster(
            n_workers=1, processes=False, protocol="tcp", silence_logs=50, **LOOPBACK
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        flags = ["--radius", 2, "--scheduler", local.scheduler_address, "--json"]
        rows = certify("survey", "stack.npz", *flags)["rows"]
        assert json.dumps([row["findings"] for row in rows]) == json.dumps(alone)
        assert sum(worker.state.executed_count for worker in local.workers.values()) == 5
        monkeypatch.setattr(spreading, "SMALL_HEAD", 1)
        assert column(survey(["large.npz"], client=client), "findings") == [(4,)]
        assert sum(worker.state.executed_count for worker in local.workers.values()) > 6
