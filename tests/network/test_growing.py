"""One tree, grown in rounds: shown, shared among cores, saved, and taken up again."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

from certify import InputBox, InputError, Rejected, check, export, prove
from certify.kernel.evidence import Evidence
from certify.machine import walking
from certify.machine.children import SolveFailed
from certify.pipeline.saved_work import SavedWork
from certify.pipeline.storing import read_certificate, write_certificate
from certify.pipeline.strategies import growing, network
from certify.search.network import branching, deciding
from certify.search.network.builder import UNFINISHED
from tests.cases import LOOPBACK
from tests.network.networks import dense_model, random_matrices

MODEL, BOX = dense_model(random_matrices((4, 16, 16, 6), seed=2)), InputBox(-1, 1)
# It never wins, and its tree has some hundred nodes.
HARD = [5]

KILLED_AFTER_SOME_ROUNDS = f"""
import itertools, math, os, signal
from certify import InputBox, prove
from certify.pipeline.strategies import growing, network
network.ROUND_SECONDS, growing.SAVING_SHARE = 0, math.inf
rounds, handed_out = itertools.count(), growing.GrowingTrees.handed_out
def fatal(*arguments):
    if next(rounds) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return handed_out(*arguments)
growing.GrowingTrees.handed_out = fatal
prove("net.npz", InputBox(-1, 1), classes={HARD}, output="c", jobs=1)
"""


@pytest.fixture(autouse=True)
def searched(monkeypatch):
    """Makes each round one batch, and lists the sizes of those searched in this process."""
    sizes, batch = [], branching.Batch

    def spy(search, nodes):
        sizes.append(len(nodes.numbers))
        return batch(search, nodes)

    monkeypatch.setattr(network, "ROUND_SECONDS", 0)
    monkeypatch.setattr(branching, "Batch", spy)
    return sizes


def proved(source=MODEL, **options):
    return prove(source, BOX, classes=HARD, **{"jobs": 1, **options})


def tree_of(certificate):
    return certificate.evidence.items[0].tree


def cut_short(monkeypatch, output, batches=7):
    halves, count = branching._halves, iter(range(batches))

    def stop(closing):
        if next(count, None) is None:
            closing.budget.cancel()
        return halves(closing)

    with monkeypatch.context() as patch:
        patch.setattr(branching, "_halves", stop)
        return proved(output=output)


def saved_tree(folder):
    (path,) = Path(folder).glob("**/tree-*.cert")
    return path


def test_progress_shows_how_much_of_the_box_is_closed():
    shown = []
    proved(progress=lambda *step: shown.append(step))
    closed = [done for stage, done, _ in shown if stage == "% of the box closed"]
    assert closed[0] == 0 and closed[-1] == 100 and len(set(closed)) > 6


def test_a_run_that_is_out_of_time_says_how_far_it_got_and_goes_on(tmp_path, monkeypatch, searched):
    partial = cut_short(monkeypatch, tmp_path / "c")
    assert "% of the box closed" in partial.certificate.undecided[HARD[0]]
    assert check(tmp_path / "c", MODEL).undecided == tuple(HARD)
    earlier = sum(searched)
    searched.clear()
    whole = proved(output=tmp_path / "c")
    # No node was searched twice.
    assert earlier > 10 and earlier + sum(searched) == len(tree_of(whole.certificate).splits)
    assert check(tmp_path / "c", MODEL).unargmaxable == tuple(HARD)
    assert [path.name for path in tmp_path.iterdir()] == ["c"]
    assert proved(output=tmp_path / "c").decided_by["resumed"] == 1


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_run_that_is_killed_has_saved_its_tree(here, searched):
    export(MODEL, "net.npz")
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_SOME_ROUNDS], check=False)
    assert killed.returncode == -signal.SIGKILL
    done = np.count_nonzero(tree_of(read_certificate(saved_tree("."))).splits != UNFINISHED)
    whole = proved("net.npz", output="c")
    assert done > 10 and done + sum(searched) == len(tree_of(whole.certificate).splits)
    assert check("c", "net.npz").unargmaxable == tuple(HARD)


def test_a_tree_that_was_checked_is_resumed_as_any_evidence_is(tmp_path, monkeypatch):
    def crash(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SavedWork, "finish", crash)
        proved(output=tmp_path / "c")
    assert not list(tmp_path.glob("**/tree-*.cert"))
    assert proved(output=tmp_path / "c").decided_by["resumed"] == 1


def test_a_tree_that_cannot_be_saved_ends_the_run(tmp_path, monkeypatch):
    def full(*_):
        raise InputError("no space left")

    monkeypatch.setattr(SavedWork, "save_tree", full)
    with pytest.raises(InputError, match="no space left"):
        proved(output=tmp_path / "c")


def test_an_unfinished_tree_is_no_proof(tmp_path, monkeypatch):
    cut_short(monkeypatch, tmp_path / "c")
    with pytest.raises(Rejected):
        check(saved_tree(tmp_path), MODEL)


@pytest.mark.parametrize("damage", ["bytes", "calls every open node a leaf", "false bounds"])
def test_a_damaged_tree_is_grown_again(tmp_path, monkeypatch, damage):
    cut_short(monkeypatch, tmp_path / "c")
    saved = read_certificate(path := saved_tree(tmp_path))
    (item,), tree = saved.evidence.items, tree_of(saved)
    if damage == "false bounds":
        tree.bounds.values = tree.bounds.values / 2
    else:
        item = replace(item, tree=replace(tree, splits=np.maximum(tree.splits, -1)))
    write_certificate(replace(saved, evidence=Evidence.of([item])), path)
    if damage == "bytes":
        path.write_bytes(path.read_bytes()[:-9])
    assert proved(output=tmp_path / "c").unargmaxable == tuple(HARD)
    assert check(tmp_path / "c", MODEL).unargmaxable == tuple(HARD)


def test_two_jobs_share_one_tree_in_processes_of_their_own(monkeypatch, searched):
    sent, isolated = [], deciding.isolated

    def spy(function, target, growth, *rest, budget):
        sent.append(growth.builder.nodes)
        return isolated(function, target, growth, *rest, budget=budget)

    monkeypatch.setattr(deciding, "isolated", spy)
    result = proved(jobs=2)
    assert len(sent) > len(set(sent)) and sum(searched) < len(tree_of(result.certificate).splits)
    assert check(result, MODEL, jobs=2).unargmaxable == tuple(HARD)


@contextmanager
def dask_client(workers, threads):
    """Its workers are in this process, and so see what a test has patched."""
    options = {"processes": False, "protocol": "tcp", "silence_logs": 50}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=threads, **options, **LOOPBACK) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def test_dask_workers_share_one_tree(monkeypatch):
    counts, handed_out = [], growing.GrowingTrees.handed_out

    def spy(trees, jobs):
        counts.append(len(shares := handed_out(trees, jobs)))
        return shares

    monkeypatch.setattr(growing.GrowingTrees, "handed_out", spy)
    with dask_client(2, 1) as client:
        result = prove(MODEL, BOX, classes=HARD, client=client)
    assert max(counts) == 2 and check(result, MODEL).unargmaxable == tuple(HARD)


def test_dask_workers_share_the_check_of_a_tree_and_miss_no_node(monkeypatch):
    certificate, walked, walk = proved().certificate, {}, walking.Walkers.in_children

    def spy(walkers, target, tree, shares):
        walked.update(dict.fromkeys(shares, get_worker().address))
        return walk(walkers, target, tree, shares)

    monkeypatch.setattr(walking, "LEAST_BOUNDS", 0)
    monkeypatch.setattr(walking.Walkers, "in_children", spy)
    with dask_client(2, 1) as client:
        assert check(certificate, MODEL, client=client).always_loses == tuple(HARD)
        assert sorted(walked) == [(0, 2), (1, 2)] and len(set(walked.values())) == 2
        assert_each_leaf_is_needed(certificate, client=client)


def test_the_threads_of_a_dask_worker_get_processes_of_their_own(in_shares, searched):
    with dask_client(1, 2) as client:
        result = prove(MODEL, BOX, classes=HARD, client=client)
    assert sorted(in_shares) == [(0, 2), (1, 2)]
    assert sum(searched) < len(tree_of(result.certificate).splits)


def assert_each_leaf_is_needed(certificate, **options):
    weights = tree_of(certificate).weights
    # The leaves lie at many depths, and so in all shares.
    for leaf in np.unique(weights.owners)[::6]:
        own, kept = weights.owners == leaf, weights.values.copy()
        weights.values[own] = 0
        with pytest.raises(Rejected, match=f"leaf {leaf} is not closed"):
            check(certificate, MODEL, **options)
        weights.values[:] = kept


@pytest.fixture
def in_shares(monkeypatch):
    """Lists the shares that other processes were given."""
    shares, isolated = [], walking.isolated

    def spy(function, both, share, budget):
        shares.append(share)
        return isolated(function, both, share, budget=budget)

    monkeypatch.setattr(walking, "LEAST_BOUNDS", 0)
    monkeypatch.setattr(walking, "isolated", spy)
    return shares


def test_processes_share_the_check_of_a_tree_and_miss_no_node(in_shares):
    certificate = proved().certificate
    assert check(certificate, MODEL, jobs=3).always_loses == tuple(HARD)
    assert sorted(in_shares) == [(0, 3), (1, 3), (2, 3)]
    assert_each_leaf_is_needed(certificate, jobs=3)


def test_a_share_whose_process_fails_is_checked_here(in_shares, monkeypatch):
    def crash(*_, **__):
        raise SolveFailed("it crashed")

    monkeypatch.setattr(walking, "isolated", crash)
    certificate = proved().certificate
    assert check(certificate, MODEL, jobs=2).unargmaxable == tuple(HARD)
    tree_of(certificate).weights.values[:] = 0
    with pytest.raises(Rejected, match="is not closed"):
        check(certificate, MODEL, jobs=2)


def test_a_search_that_crashes_leaves_the_saved_tree(tmp_path, monkeypatch):
    def crash(closing):
        raise MemoryError

    cut_short(monkeypatch, tmp_path / "c")
    before = saved_tree(tmp_path).read_bytes()
    monkeypatch.setattr(branching, "_halves", crash)
    assert "MemoryError" in proved(output=tmp_path / "c").certificate.undecided[HARD[0]]
    assert saved_tree(tmp_path).read_bytes() == before
