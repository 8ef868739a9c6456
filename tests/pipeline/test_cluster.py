"""A real scheduler and worker processes, on loopback."""

import os
import signal
import socket
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, LocalCluster

from certify import Ball, InputError, Rejected, check, load, prove
from certify.kernel.checker import Checker
from certify.pipeline import cluster
from certify.pipeline.campaign import Ledger
from tests.cases import LOOPBACK, gaussian_head

HEAD = gaussian_head(600, 4)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **LOOPBACK) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def plain():
    return prove(HEAD, Ball(3))


@pytest.fixture
def source(here):
    np.savez("h.npz", W=HEAD.weights, b=HEAD.bias)
    return "h.npz"


def test_prove_and_check_run_on_the_workers_alone(client, plain, source, certify, monkeypatch):
    monkeypatch.setattr(Checker, "__init__", lambda *_, **__: pytest.fail("the coordinator checks"))
    flags = ["--scheduler", client.scheduler.address, "--json"]
    proved = certify("prove", source, "--radius", 3, "-o", "c", *flags)
    checked = certify("check", "c", source, *flags)
    assert proved["unargmaxable"] == checked["unargmaxable"] == list(plain.unargmaxable)
    assert proved["argmaxable"] == checked["argmaxable"] == len(plain.argmaxable)


def test_a_head_in_memory_is_sent_to_the_workers(client, plain):
    assert prove(HEAD, Ball(3), client=client).argmaxable == plain.argmaxable
    assert not any(client.run(lambda: len(cluster._open)).values())


def test_workers_reject_false_evidence(client, plain):
    wider = replace(plain.certificate.statement, domain=Ball(30))
    with pytest.raises(Rejected, match="inequality does not hold"):
        check(replace(plain.certificate, statement=wider), HEAD, client=client)


def test_workers_open_the_source_and_confirm_its_hash(client, source):
    head = load(source)
    np.savez(source, W=HEAD.weights + 1)
    with pytest.raises(InputError, match="hash differs"):
        prove(head, client=client)


def test_a_worker_killed_in_mid_run_changes_no_verdict(client, plain, source):
    victims = list(client.run(os.getpid).values())[:1]

    def kill_one(stage, done, total):
        if victims and 0 < done < total:
            os.kill(victims.pop(), signal.SIGKILL)

    result = prove(source, Ball(3), screen=False, client=client, progress=kill_one)
    assert not victims
    assert (result.unargmaxable, result.undecided) == (plain.unargmaxable, ())
    assert check(result, source, client=client).argmaxable == plain.argmaxable


def test_no_scheduler_is_one_line(certify, here, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        said = certify("prove", "five.npz", "--scheduler", address, code=2)
    assert said.startswith("error: cannot use the scheduler") and said.count("\n") == 1


def test_the_time_limit_holds_without_any_worker():
    with LocalCluster(n_workers=0, **LOOPBACK) as empty:
        assert len(prove(HEAD, time_limit=1, client=empty.scheduler_address).undecided) == 600


def test_a_lost_scheduler_is_one_line_and_the_work_is_resumed(source, certify, monkeypatch):
    record, flags = Ledger.record, ["--radius", 3, "-o", "c"]
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK) as local:

        def record_and_cut(ledger, outcome):
            record(ledger, outcome)
            for stream in list(local.scheduler.client_comms.values()):
                local.loop.add_callback(stream.comm.abort)

        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "record", record_and_cut)
            address = ["--scheduler", local.scheduler_address]
            said = certify("prove", source, *flags, "--no-screen", *address, code=2)
    assert said.splitlines()[-1] == (
        "error: the connection to the scheduler was lost (the same command resumes from c.work)"
    )
    assert "Traceback" not in said
    assert certify("prove", source, *flags, "--json")["decided_by"]["resumed"]
