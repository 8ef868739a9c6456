import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from certify import Ball, InputError, check, prove
from certify.kernel.evidence import Evidence
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import WitnessBlock
from certify.machine import budget
from certify.pipeline import proving, worker
from certify.pipeline.saved_work import open_saved_work
from certify.pipeline.storing import read_certificate, write_certificate
from certify.pipeline.strategies import decoders
from tests.cases import gaussian_head

HEAD = gaussian_head(400, 4)


@pytest.fixture(scope="module")
def plain():
    return prove(HEAD, Ball(3))


def interrupted(output):
    def stop_at_frank_wolfe(stage, done, total):
        if stage == "frank_wolfe":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prove(HEAD, Ball(3), output=output, progress=stop_at_frank_wolfe)
    assert not output.exists()
    return sorted(output.with_name("c.work").glob("block-*"))


def test_an_interrupted_run_goes_on_and_cleans_up(tmp_path, plain):
    interrupted(tmp_path / "c")
    result = prove(HEAD, Ball(3), output=tmp_path / "c")
    assert result.decided_by["resumed"] == plain.decided_by["starts"] > 0
    assert check(tmp_path / "c", HEAD).unargmaxable == plain.unargmaxable
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


def test_saved_work_is_checked_again(tmp_path, plain):
    first, second, *_ = interrupted(tmp_path / "c")
    saved = read_certificate(first)
    [block] = saved.evidence.of_kind(WitnessBlock)
    forged = [replace(block, claims=np.array(plain.unargmaxable[: len(block.claims)]))]
    forged += [Refutation(k, (k - 1,), (1,)) for k in plain.argmaxable[1:]]
    write_certificate(replace(saved, evidence=Evidence.of(forged)), first)
    second.write_bytes(second.read_bytes()[:-9])
    result = prove(HEAD, Ball(3), output=tmp_path / "c")
    assert (result.unargmaxable, result.undecided) == (plain.unargmaxable, ())
    assert "redoing a saved block" in result.warnings[0]


def test_work_saved_twice_counts_once(tmp_path, plain):
    first, *_ = interrupted(tmp_path / "c")
    first.with_name("block-copy.cert").write_bytes(first.read_bytes())
    result = prove(HEAD, Ball(3), output=tmp_path / "c")
    assert sum(result.decided_by.values()) == 400
    assert check(tmp_path / "c", HEAD).argmaxable == plain.argmaxable


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"domain": Ball(4)}, "domain"),
        ({"margin": 1}, "margin"),
        ({"exclude": [3]}, "rival 3"),
        ({"classes": [3]}, "other classes"),
        ({"source": gaussian_head(400, 4, seed=1)}, "another head"),
    ],
)
def test_saved_work_from_another_statement_is_refused_and_kept(tmp_path, change, cause):
    blocks = interrupted(tmp_path / "c")
    with pytest.raises(InputError, match=f"another statement.*{cause}"):
        prove(**{"source": HEAD, "domain": Ball(3), **change}, output=tmp_path / "c")
    assert all(block.exists() for block in blocks)


def test_a_full_disk_loses_neither_the_work_nor_the_old_file(tmp_path, plain, monkeypatch):
    prove(HEAD, Ball(2), classes=[0], output=tmp_path / "c")
    old = (tmp_path / "c").read_bytes()
    writes = []

    def fills_up(descriptor):
        writes.append(descriptor)
        if len(writes) > 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fills_up)
        with pytest.raises(InputError, match=r"No space left.*same command resumes"):
            prove(HEAD, Ball(3), output=tmp_path / "c")
    assert (tmp_path / "c").read_bytes() == old
    result = prove(HEAD, Ball(3), output=tmp_path / "c")
    assert result.decided_by["resumed"] and result.unargmaxable == plain.unargmaxable


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_in_mid_run(sent, code, here, certify, plain):
    np.savez("h.npz", W=HEAD.weights, b=HEAD.bias)
    arguments = ["prove", "h.npz", "--radius", "3", "-o", "c"]
    with subprocess.Popen(
        [sys.executable, "-m", "certify", *arguments, "--no-screen"],
        stderr=subprocess.PIPE,
        text=True,
        # A job in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while not list(here.glob("c.work/block-*")) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(sent)
        assert process.wait(60) == code
        assert "Traceback" not in process.stderr.read()
    found = certify(*arguments, "--json")
    assert 0 < found["decided_by"]["resumed"] < 400
    assert found["unargmaxable"] == list(plain.unargmaxable)


def test_work_saved_by_the_first_release_is_resumed(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "saved_work", tmp_path / "old")
    head, output = tmp_path / "old" / "head.npz", tmp_path / "old" / "proof"
    result = prove(head, Ball(2), output=output)
    assert (result.decided_by["resumed"], result.decided_by["duplicates"]) == (5, 0)
    assert check(output, head, all_classes=True).unargmaxable == (4, 5, 6)


def test_a_time_limit_keeps_what_the_output_proves(tmp_path, plain):
    plain.save(tmp_path / "c")
    result = prove(HEAD, Ball(3), output=tmp_path / "c", time_limit=1e-9)
    assert check(tmp_path / "c", HEAD).always_loses == plain.always_loses
    assert not check(tmp_path / "c", HEAD).undecided
    # Only a stalled machine runs out of grace.
    assert result.decided_by["resumed"] == 400 or "left as it was" in result.warnings[0]


def test_an_output_that_there_is_no_time_to_check_is_left_alone(tmp_path, plain, monkeypatch):
    for module in (proving, worker):
        monkeypatch.setattr(module, "RESUME_GRACE_SECONDS", 0)
    plain.save(tmp_path / "c")
    before = (tmp_path / "c").read_bytes()
    result = prove(HEAD, Ball(3), output=tmp_path / "c", time_limit=1e-9)
    assert len(result.undecided) == 400 and "left as it was" in result.warnings[0]
    assert (tmp_path / "c").read_bytes() == before


def test_the_second_part_of_an_output_is_kept_too(tmp_path):
    head, output = gaussian_head(30, 2), tmp_path / "c"
    whole = prove(head, Ball(3), precision="bf16", output=output).certificate
    before = output.read_bytes()
    with open_saved_work(output, whole.statement) as saved:
        saved.rechecked = False
        saved.finish(replace(whole, second=Evidence()))
    assert len(whole.second.claims) and output.read_bytes() == before


@pytest.mark.parametrize(
    "question", [{"top_k": 2}, {"min_probability": 0.3}, {"precision": "bf16"}]
)
def test_every_kind_of_evidence_in_an_output_is_reused(tmp_path, question):
    head, output = gaussian_head(10, 2), tmp_path / "c"
    first = prove(head, Ball(2), output=output, **question)
    again = prove(head, Ball(2), output=output, **question)
    assert again.decided_by["resumed"] == 10
    assert check(output, head).unargmaxable == first.unargmaxable != ()


def test_failures_that_save_nothing_leave_time_for_branching(monkeypatch):
    """Each attempt at a witness takes a fifth of the limit, however fast the machine is."""
    visits, counting = [], decoders.propose_by_counting
    clock = SimpleNamespace(time=lambda: time.time() + 1000 * len(visits))
    monkeypatch.setattr(budget, "time", clock)

    def slow(geometry, claim, limit):
        visits.append(claim)
        return counting(geometry, claim, limit)

    monkeypatch.setattr(decoders, "propose_by_counting", slow)
    result = prove(gaussian_head(30, 2), Ball(3), top_k=2, time_limit=5000, jobs=1)
    assert len(visits) == 2 and result.decided_by["branching"] > 5 and not result.undecided


def test_an_output_for_some_classes_is_reused_for_more(tmp_path, plain):
    prove(HEAD, Ball(3), classes=range(50), output=tmp_path / "c")
    assert (
        prove(HEAD, Ball(3), classes=range(60), output=tmp_path / "c").decided_by["resumed"] == 50
    )
    result = prove(HEAD, Ball(2), classes=range(60), output=tmp_path / "c")
    assert not result.decided_by["resumed"]
    assert check(tmp_path / "c", HEAD, domain=Ball(2)).argmaxable == result.argmaxable


def test_an_output_is_checked_again(tmp_path, plain):
    forged = [Refutation(k, (k - 1,), (1,)) for k in plain.argmaxable[1:]]
    block = plain.certificate.evidence.of_kind(WitnessBlock)[0]
    forged.append(block.select(np.array([0, 0])))
    write_certificate(replace(plain.certificate, evidence=Evidence.of(forged)), tmp_path / "c")
    # At most the true point, which is there twice, is reused.
    assert prove(HEAD, Ball(3), output=tmp_path / "c", jobs=1).decided_by["resumed"] <= 1
    assert check(tmp_path / "c", HEAD).argmaxable == plain.argmaxable


@pytest.mark.parametrize("name", ["c", "link"])
def test_a_second_run_with_the_same_output_is_refused(here, certify, name):
    Path("link").symlink_to("c")
    refusals = []

    def second_run(*_):
        refusals.append(certify("prove", "five.npz", "-o", name, code=2))

    prove("five.npz", output="c", progress=second_run)
    assert len(refusals) > 1 and all(f"another run is writing {name}" in x for x in refusals)
    assert sorted(path.name for path in here.iterdir()) == ["c", "five.npz", "link"]
    certify("prove", "five.npz", "-o", name)
